"""The terrain map: simulated drives, real sequences, time and memory.

`python -m benchmark.terrain [APPROACHES]` sets the number of drives for each sensor and case.
"""

import math
import resource
import sys
import time

import numpy as np

import ransac_perception as rp
from benchmark.common import print_table, time_interleaved
from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.messages import builders
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.pipelines.ground_removal import GroundRemoval, GroundRemovalConfig
from ransac_perception.simulation.world import World, make_pose_deg, make_room
from support import terrain_drives as drives
from support.data import DATA_DIRECTORY
from support.ground_scenes import compute_f1

KERB_DEPTHS_M = (0.15, 0.18, 0.25)
DOCK_DEPTHS_M = (1.2, 45.0)  # the second is beyond the range of the steep rays: no returns
SLOPES_DEG = (0, 8, -8)


def report_drives(count):
    rows = []
    for name, sensor in drives.SENSORS.items():
        seeds = range(100, 100 + count)
        boxes = sum(drives.is_box_retained(sensor, seed) for seed in seeds)
        kerbs = sum(drives.is_kerb_retained(sensor, s, KERB_DEPTHS_M[s % 3]) for s in seeds)
        free = max(
            drives.measure_dock_overshoot(sensor, s, DOCK_DEPTHS_M[s % 2]) for s in seeds[::3]
        )
        delay = np.max([drives.measure_clearing_delay(sensor, s, s % 3) for s in seeds[::2]])
        counts = [drives.count_drivable_cells(sensor, 100, slope) for slope in SLOPES_DEG]
        occupied = " / ".join(f"{100 * occupied / known:.3f}" for occupied, known in counts)
        rows.append((name, f"{boxes} of {count}", f"{kerbs} of {count}", free, delay, occupied))
    header = "sensor", "box kept", "kerb kept", "free beyond a dock (m)", "clearing delay (s)"
    print_table("Simulated drives", (*header, "occupied % level / up / down"), rows)


def load_sequence(name):
    return [
        dict(np.load(path)) for path in sorted(DATA_DIRECTORY.glob(f"lidar/drive_{name}_*.npz"))
    ]


def report_real_sequences():
    rows = []
    for name in ("kitti05", "panda001"):
        plain, mapping, scores, changed_count = rp.GroundSegmenter(), rp.GroundSegmenter(), [], 0
        for scan in load_sequence(name):
            points, stamp = scan["points"], float(scan["stamp"])
            results = (
                plain.segment(points),
                mapping.segment(points, odom_from_base=scan["pose"], stamp=stamp),
            )
            scores.append([compute_f1(result.ground, scan["ground"]) for result in results])
            changed_count += int((results[0].labels != results[1].labels).sum())
        rows.append((name, *np.mean(scores, axis=0), changed_count))
    print_table("Real sequences", ("sequence", "F1", "F1 with poses", "changed labels"), rows)
    error = drives.compute_deskew_error(dict(np.load(DATA_DIRECTORY / "lidar/skewed_newer_0.npz")))
    print(f"\nskewed_newer_0: {1e3 * error:.1f} mm RMS from its reference")


def time_python(scans):
    plain, mapping, rows = rp.GroundSegmenter(), rp.GroundSegmenter(), []
    motion = np.array([np.eye(4), se3_exp(np.array([0.2, 0, 0, 0, 0, 0.157]))])
    for scan in scans * 6:
        points, pose, stamp = scan["points"], scan["pose"], float(scan["stamp"])
        calls = {
            "single": lambda p=points: plain.segment(p),
            "deskew": lambda s=scan: rp.deskew_points(s["points"], s["time"], [0, 0.1], motion, 0),
            "map": lambda p=points, o=pose, s=stamp: mapping.segment(p, odom_from_base=o, stamp=s),
        }
        rows.append(list(time_interleaved(calls, repeats=1).values()))
    single, deskew, with_map = np.median(rows, axis=0)
    return single, deskew, with_map - single


def time_pipeline(scans, requested, deskew):
    """Median milliseconds of a frame, and of building each of the `requested` outputs."""
    pipeline = GroundRemoval(GroundRemovalConfig(deskew=deskew, deadline_ms=0), live=True)
    pipeline.requested_outputs, rows = frozenset(requested), []
    mounting = builders.make_tf_message(0, {("base_link", "lidar"): make_pose_deg(z=1.73)})
    pipeline.push_message("/tf_static", mounting, 0.0)
    for index, scan in enumerate(scans * 6):
        stamp = (index + 1) * 10**8
        for offset in (0, 1):
            edges = {("odom", "base_link"): make_pose_deg(0.2 * (index + offset))}
            pipeline.push_message("/tf", builders.make_tf_message(stamp + offset * 10**8, edges), 0)
        columns = dict(zip(("x", "y", "z", "intensity"), scan["points"].T, strict=True))
        cloud = make_cloud(builders.make_header(stamp, "lidar"), columns | {"time": scan["time"]})
        pipeline.push_message("points", cloud, 0.0)
        start = time.process_time()
        outputs = pipeline.process_next_frame(math.inf).outputs
        frame_ms = 1e3 * (time.process_time() - start)
        rows.append([frame_ms, *time_interleaved({p: outputs[p] for p in requested}, 1).values()])
    return np.median(rows, axis=0)


def report_time():
    scans, rows = load_sequence("kitti05"), []
    for scan in scans:
        azimuths = np.arctan2(scan["points"][:, 1], scan["points"][:, 0])
        scan["time"] = (azimuths / math.tau % 1 * 0.1).astype(np.float32)
    ports = "~/occupancy", "~/scan", "~/elevation"
    for step in (1, 5):
        thinned = [s | {key: s[key][::step].copy() for key in ("points", "time")} for s in scans]
        frame_ms, *output_ms = time_pipeline(thinned, ports, deskew=True)
        added_ms = frame_ms - time_pipeline(thinned, (), deskew=False)[0]
        rows.append((len(thinned[0]["time"]), *time_python(thinned), added_ms, *output_ms))
    header = "points", "single scan", "deskewing", "map", "both, in the node's pipeline"
    print_table("Milliseconds", (*header, *ports), rows)


def report_memory():
    sensor, segmenter, peaks = drives.SENSORS["16 beams"], rp.GroundSegmenter(), []
    (sweep,) = drives.simulate_drive(sensor, World(make_room(14, 12, 3)), [np.eye(4)] * 2)
    for index in range(4001):
        pose = make_pose_deg(2.5 * index, 0.01 * index, 0.02 * index)
        segmenter.segment(sweep.points[::4], sensor.mounting, odom_from_base=pose, stamp=index / 10)
        if index in (100, 4000):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(f"\nPeak memory: {peaks[0]:.1f} MB after 0.25 km, {peaks[1]:.1f} MB after 10 km")


if __name__ == "__main__":
    report_memory()  # first, while the process has no earlier peak
    if DATA_DIRECTORY.is_dir():
        report_time()
        report_real_sequences()
    report_drives(int(sys.argv[1]) if len(sys.argv) > 1 else 24)
