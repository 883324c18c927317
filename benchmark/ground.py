"""Ground segmentation beside Patchwork++, linefit and Open3D's single plane.

Every method runs with its defaults. Real-scan scores are means over scans, with a new instance for
each scene. Parameters were chosen with all of the real scans in view, and on other simulated scenes
than these. For timing, one instance processes a group's scans in turn, so none benefits from having
just seen the same scan; times are CPU time.
"""

import contextlib
import math
import os
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import groupby

import linefit
import numpy as np
import open3d
import pypatchworkpp

import ransac_perception as rp
from benchmark.common import print_table, time_interleaved
from benchmark.ground_faults import print_real_faults, print_real_objects, print_simulated_faults
from ransac_perception.messages import builders
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.pipelines.ground_removal import GroundRemoval, GroundRemovalConfig
from ransac_perception.simulation.lidar_simulator import make_spinning_rays
from ransac_perception.simulation.street import make_street, make_winding_route
from support.data import DATA_DIRECTORY
from support.ground_scenes import (
    compute_f1,
    make_degradations,
    make_lidar,
)

Method = Callable[[np.ndarray], np.ndarray]  # points -> the ground's mask or indices
GROUPS = {  # each with the prefix of its scans' names
    "KITTI": "kitti",
    **{f"KITTI {scene}": f"kitti{scene}" for scene in ("00", "01", "02", "05", "07", "10")},
    "KITTI 05 drive": "drive_kitti",
    "nuScenes": "nuscenes",
    "PandaSet": "pandaset",
    "RELLIS": "rellis",
}


@contextlib.contextmanager
def suppress_stdout() -> Iterator[None]:
    """The peers print from C++."""
    sys.stdout.flush()
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)


def make_ours() -> Method:
    segmenter = rp.GroundSegmenter()
    return lambda points: segmenter.segment(points).ground


def make_patchwork() -> Method:
    with suppress_stdout():
        peer = pypatchworkpp.patchworkpp(pypatchworkpp.Parameters())

    def find_ground(points: np.ndarray) -> np.ndarray:
        peer.estimateGround(points)
        return peer.getGroundIndices()

    return find_ground


def make_linefit() -> Method:
    with suppress_stdout():
        peer = linefit.ground_seg()
    return lambda points: np.array(peer.run(points[:, :3]), bool)


def make_open3d() -> Method:
    def find_ground(points: np.ndarray) -> np.ndarray:
        vectors = open3d.utility.Vector3dVector(points[:, :3].astype(float))
        return open3d.geometry.PointCloud(vectors).segment_plane(0.2, 3, 100)[1]

    open3d.utility.random.seed(0)
    return find_ground


METHODS = {
    "ours": make_ours,
    "Patchwork++": make_patchwork,
    "linefit": make_linefit,
    "Open3D": make_open3d,
}


def make_frame_processor() -> Callable[[object], object]:
    """From a message to the ground and obstacle messages."""
    pipeline = GroundRemoval(GroundRemovalConfig())

    def process_message(message: object) -> object:
        pipeline.push_message("points", message, 0.0)
        outputs = pipeline.process_next_frame(math.inf).outputs
        return outputs["~/ground"](), outputs["~/obstacles"]()

    return process_message


def score_scan(method: Method, scan: dict) -> tuple[float, float]:
    mask = np.zeros(len(scan["points"]), bool)
    mask[method(scan["points"])] = True
    objects = mask[scan["object"] > 0] if "object" in scan else []
    lost = 100 * np.mean(objects) if len(objects) else math.nan
    return compute_f1(mask, scan["ground"]), lost


def print_accuracy(scans: dict[str, dict]) -> None:
    results: dict[str, dict] = {name: {} for name in METHODS}
    for _, names in groupby(scans, key=lambda name: name.rpartition("_")[0]):
        methods = {name: make() for name, make in METHODS.items()}
        for scan in names:
            for name, method in methods.items():
                results[name][scan] = score_scan(method, scans[scan])
    means = {
        group: [
            np.mean([v for k, v in by_scan.items() if k.startswith(prefix)], 0)
            for by_scan in results.values()
        ]
        for group, prefix in GROUPS.items()
    }
    print_table(
        "Ground F1", ["scans", *METHODS], ([g, *(m[0] for m in ms)] for g, ms in means.items())
    )
    rows = ([g, *(m[1] for m in ms)] for g, ms in means.items() if g.startswith("KITTI"))
    print_table("Objects lost, %", ["scans", *METHODS], rows)


def print_robustness(scans: dict[str, dict]) -> None:
    rows, kitti = [], [scan for name, scan in scans.items() if name.startswith("kitti")]
    for name, degraded in make_degradations().items():
        copies, shared = [degraded(scan) for scan in kitti[::2] + kitti[1::2]], make_ours()
        our_f1, our_lost = np.nanmean([score_scan(shared, scan) for scan in copies], 0)
        peer_f1, peer_lost = np.nanmean([score_scan(make_patchwork(), scan) for scan in copies], 0)
        rows.append([name, our_f1, peer_f1, our_lost, peer_lost])
    header = ["copy", "F1", "Patchwork++", "objects lost, %", "Patchwork++"]
    print_table("Degraded KITTI scans, unrelated ones in a row through one segmenter", header, rows)


def print_speed(groups: dict[str, list[np.ndarray]]) -> None:
    def make_loop(function: Callable, inputs: list) -> Callable[[], object]:
        return lambda: [function(value) for value in inputs]

    rows = []
    for name, clouds in groups.items():
        names = ("x", "y", "z", "intensity")
        messages = [
            make_cloud(builders.make_header(1), dict(zip(names, p.T, strict=True))) for p in clouds
        ]
        calls = {method: make_loop(make(), clouds) for method, make in METHODS.items()}
        times = time_interleaved(calls | {"frame": make_loop(make_frame_processor(), messages)})
        speed_ups = (times["Patchwork++"] / times[ours] for ours in ("ours", "frame"))
        rows.append([name, len(clouds[0]), *(t / len(clouds) for t in times.values()), *speed_ups])
    header = ["scans", "points", *METHODS, "our whole frame", "speed-up", "whole frame's speed-up"]
    print_table("Milliseconds a scan, and the speed-up on Patchwork++", header, rows)


def simulate_street_scans(beams: int, columns: int, count: int) -> list[np.ndarray]:
    route = make_winding_route(100)
    world, sensor = make_street(route), make_lidar(make_spinning_rays(beams, columns=columns), 1.73)
    scans = (
        sensor.simulate_scan(world, route.get_pose(world, 20 + metres)) for metres in range(count)
    )
    return [np.column_stack([scan.points, scan.intensity / 255]) for scan in scans]


def print_scaling() -> None:
    rows, dense = [], simulate_street_scans(512, 4400, 1)[0]
    for count in (2_000, 20_000, 200_000, 2_000_000):
        points = dense[np.linspace(0, len(dense) - 1, count).astype(int)]
        tracemalloc.start()
        method = make_ours()
        method(points)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append(
            [count, time_interleaved({"": lambda m=method, p=points: m(p)})[""], peak / 1e6]
        )
    print_table("Growth with the cloud's size", ["points", "ms", "peak MB"], rows)


def main() -> None:
    loaded = {path.stem: dict(np.load(path)) for path in sorted(DATA_DIRECTORY.glob("lidar/*.npz"))}
    scans = {name: scan for name, scan in loaded.items() if "ground" in scan}
    groups = {"simulated street": simulate_street_scans(64, 2000, 6)}
    for source in ("kitti", "nuscenes", "pandaset", "rellis") if scans else ():
        clouds = [scan["points"] for name, scan in scans.items() if name.startswith(source)]
        # A source with few scans is mirrored, to have different ones to take in turn.
        flips = np.array([[1, 1, 1, 1], [-1, 1, 1, 1], [1, -1, 1, 1], [-1, -1, 1, 1]], np.float32)
        groups[source] = clouds if len(clouds) > 4 else [c * f for f in flips for c in clouds]
    if scans:
        print_accuracy(scans)
        print_robustness(scans)
        print_real_objects(make_patchwork, scans)
        print_real_faults(loaded)
    print_speed(groups)
    print_simulated_faults()
    print_scaling()


if __name__ == "__main__":
    main()
