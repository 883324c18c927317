"""`python -m benchmark.relocalization [TABLE...] [--kitti05 DIRECTORY]`: loop closure and maps.

`--kitti05` is a directory with `image_0` and `image_1`: frames 0 to 1379 of KITTI 05 at full size.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmark.common import print_table
from ransac_perception.process_setup import limit_thread_pools
from ransac_perception.relocalization.keyframe_database import (
    MAX_KEYFRAME_POINTS,
    Keyframe,
)
from ransac_perception.relocalization.map_file import write_map
from ransac_perception.relocalization.mapper import MapSnapshot
from ransac_perception.relocalization.optimization import optimize_graph
from ransac_perception.relocalization.warmup import warm_up_graph, warm_up_recognition
from ransac_perception.simulation.world import make_pose_deg
from support import mapping_runs as runs
from support import mapping_scenes as scenes
from support.camera_sequences import CameraSequence, load_directory, load_sequence
from support.data import DATA_DIRECTORY

_SEQUENCES = (
    "kitti05_loop_stereo_imu",
    "kitti06_stereo",
    "kitti01_stereo",
    "kitti02_lidar",
    "corridor21_rgbd_wheel_imu",
    "kitchen_rgbd",
    "tum_rpy_rgbd",
)
_LARGE_MAP_KEYFRAMES = 10_000
_LIVE_BUDGET_MS = 10


def load_keyframe_sequence() -> CameraSequence:
    return load_directory(DATA_DIRECTORY / "keyframes/euroc_v101_keyframes", "stereo")


def read_kitti_frames(directory: Path) -> Iterator[dict[str, np.ndarray]]:
    for path in sorted((directory / "image_0").iterdir()):
        paths = {"image": path, "right": directory / "image_1" / path.name}
        yield {key: cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for key, file in paths.items()}


def print_loops(arguments: argparse.Namespace) -> None:
    def measure_runs() -> Iterator[tuple[str, runs.MappingRun]]:
        if arguments.kitti05:
            sequence = load_directory(DATA_DIRECTORY / "external/kitti05", "stereo")
            for with_imu in (False, True):
                run = runs.run_mapping(sequence, read_kitti_frames(arguments.kitti05), with_imu)
                yield sequence.name + with_imu * ", IMU", run
        for sequence in itertools.chain(map(load_sequence, _SEQUENCES), [load_keyframe_sequence()]):
            yield sequence.name, runs.run_mapping(sequence)
            if sequence.imu is not None:
                yield f"{sequence.name}, IMU", runs.run_mapping(sequence, with_imu=True)

    for name in ("kitti02_lidar", "kitti06_stereo", "tum_rpy_rgbd"):  # loads the kernels
        runs.run_mapping(load_sequence(name))
    header = [
        "Sequence",
        "ATE of the odometry (m)",
        "Optimised",
        "Loops",
        "Worst loop (m)",
        "(deg)",
    ]
    header += ["Keyframes", "Localised", "Odometry (ms)", "With mapping", "Ratio"]
    rows = (
        [
            name,
            run.odometry_ate,
            run.optimized_ate,
            len(run.loop_errors),
            *np.reshape(run.loop_errors, (-1, 2)).max(axis=0, initial=0.0),
            run.keyframe_count,
            run.localized_fraction,
            run.odometry_ms,
            run.slam_ms,
            run.slam_ms / run.odometry_ms,
        ]
        for name, run in measure_runs()
    )
    print_table("Loop closure", header, rows)


def print_cold_starts(arguments: argparse.Namespace) -> None:
    path = arguments.scratch_directory / "cold.map"
    sequences = (
        load_sequence("kitchen_rgbd"),
        load_sequence("tum_rpy_rgbd"),
        load_keyframe_sequence(),
    )

    def measure_splits() -> Iterator[list[object]]:
        for sequence in sequences:
            indices = range(len(sequence.frames))
            halves = indices[: len(indices) // 2], indices[len(indices) // 2 :]
            options = {"frame_count": 1} if sequence.mode == "stereo" else {"stride": 2}
            splits = {
                "even frames": [(indices[::2], indices[1::2])],
                "each half": [halves, halves[::-1]],
            }
            for label, pairs in splits.items():
                starts = [
                    s
                    for pair in pairs
                    for s in runs.run_cold_starts(sequence, *pair, path, **options)
                ]
                errors = np.array([start.error for start in starts if start.error])
                overlapping = [start.error is not None for start in starts if start.has_overlap]
                counts = (
                    f"{sum(overlapping)} of {len(overlapping)}",
                    f"{len(errors)} of {len(starts)}",
                )
                yield [
                    sequence.name,
                    label,
                    *counts,
                    *np.median(errors, axis=0),
                    *errors.max(axis=0),
                ]

    header = [
        "Sequence",
        "Map from",
        "Overlapping",
        "All",
        "Median (m)",
        "(deg)",
        "Worst (m)",
        "(deg)",
    ]
    print_table("Cold starts that localise", header, measure_splits())

    def measure_other_maps() -> Iterator[list[object]]:
        for mapped in (*sequences, load_sequence("corridor21_rgbd_wheel_imu")):
            runs.save_sequence_map(mapped, range(len(mapped.frames)), path)
            results = [
                runs.start_in_map(sequence, range(first, first + runs.COLD_START_FRAMES), path)
                for sequence in sequences
                if sequence is not mapped
                for first in range(0, len(sequence.frames) - runs.COLD_START_FRAMES, 10)
            ]
            yield [mapped.name, len(results), len(results) - results.count(None)]

    print_table(
        "Cold starts in another location's map",
        ["Map", "Starts", "Localised"],
        measure_other_maps(),
    )


def make_large_map() -> MapSnapshot:
    """One lap of the room, then keyframes that each draw their descriptors from other rooms."""
    slam, others = scenes.make_slam(), scenes.make_slam()
    for index in range(scenes.ROOM_LAP_FRAMES):
        slam.track(index / 10, **scenes.render_room_frame(index))
        others.track(index / 10, **scenes.render_room_frame(index, seed=1 + index // 20))
    (graph, database), _ = slam.localizer.mapper.take_snapshot()
    pool, rng = others.localizer.mapper.database, np.random.default_rng(0)
    keyframes = [pool.get_keyframe(index) for index in range(len(pool))]
    points, descriptors = (np.concatenate(arrays) for arrays in zip(*keyframes, strict=True))
    step = make_pose_deg(z=1.0, pitch=0.36)  # a circle of 1000 keyframes
    while len(database) < _LARGE_MAP_KEYFRAMES:
        rows = rng.integers(len(points), size=MAX_KEYFRAME_POINTS)
        words = rng.integers(2**64, size=(2, *descriptors[rows].shape), dtype=np.uint64)
        keyframe = database.add_keyframe(
            Keyframe(points[rows], descriptors[rows] ^ (words[0] & words[1]))
        )
        node = graph.add_node(pose=np.eye(4), base_from_camera=np.eye(4), keyframe=keyframe)
        graph.add_edge(node - 1, node, step, 1e-4 * np.eye(6), is_loop=False)
        if node > 2000 and node % 50 == 0:
            graph.add_edge(node - 1000, node, np.eye(4), 1e-4 * np.eye(6), is_loop=True)
    return MapSnapshot(graph, database)


def measure_large_map(path: Path) -> list[float]:
    """Run in a new process, so that its memory is that of a user's."""
    frames = [scenes.render_room_frame(index, radius=1.3) for index in range(0, 80, 4)]
    warm_up_recognition()
    warm_up_graph()
    scenes.make_slam().track(0.0, **frames[0])
    initial_bytes, start = psutil.Process().memory_info().rss, time.process_time()
    slam = scenes.make_slam(map_file=path)
    load_s, frame_ms, localized_count = time.process_time() - start, [], 0
    for frame in frames:
        slam.reset()
        start = time.process_time()
        localized_count += slam.track(0.0, **frame).map_pose is not None
        frame_ms.append(1e3 * (time.process_time() - start))
    resident_bytes = psutil.Process().memory_info().rss
    database = slam.localizer.mapper.database
    queries = [database.get_keyframe(index).descriptors for index in range(20)]
    start = time.process_time()
    for descriptors in queries:
        list(database.compute_scores(descriptors))
    query_ms = 1e3 * (time.process_time() - start) / len(queries)
    memory_mb = (resident_bytes - initial_bytes) / 1e6, resident_bytes / 1e6
    return [load_s, *memory_mb, query_ms, float(np.median(frame_ms)), localized_count / len(frames)]


def print_large_map(arguments: argparse.Namespace) -> None:
    snapshot, path = make_large_map(), arguments.scratch_directory / "large.map"
    start = time.process_time()
    write_map(path, snapshot)
    save_s, start = time.process_time() - start, time.process_time()
    optimize_graph(snapshot.graph)
    optimization_s = time.process_time() - start
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        measurements = executor.submit(measure_large_map, path).result()
    header = ["File (MB)", "Save (s)", "Optimise (s)", "Load (s)", "Map (MB)", "Process (MB)"]
    header += ["Index query (ms)", "Relocalising frame (ms)", "Localised"]
    row = [path.stat().st_size / 1e6, save_s, optimization_s, *measurements]
    print_table(f"A map of {_LARGE_MAP_KEYFRAMES} keyframes, in CPU time", header, [row])


def print_live_deadline(_arguments: argparse.Namespace) -> None:
    from benchmark.live import TimedNode  # only this table needs rclpy
    from support.live_inputs import make_stereo_stream
    from support.live_rig import LiveRig

    sequence = load_sequence("kitti05_loop_stereo_imu")
    pairs = [(frame["image"], frame["right"]) for frame in sequence.frames]
    stream = make_stereo_stream(pairs, sequence.camera.K, sequence.rig["baseline"])

    def measure_runs() -> Iterator[list[object]]:
        for loop_closure in (False, True):
            with LiveRig() as rig:
                node = TimedNode(
                    rig,
                    "visual_odometry",
                    stream,
                    deadline_ms=_LIVE_BUDGET_MS,
                    loop_closure=loop_closure,
                )
                times = node.measure_frames(len(pairs) - 1, rate_hz=40)
            statuses = [status for status, _ in node.health]
            missed_count = sum("deadline_missed" in status.codes for status in statuses)
            counts = len(statuses), statuses[-1].values.get("loops", "-"), missed_count
            yield [loop_closure, *counts, *np.percentile(times.latency, [50, 99, 100])]

    header = [
        "loop_closure",
        "Frames",
        "Loops",
        "Missed deadlines",
        "Latency p50",
        "p99",
        "Maximum",
    ]
    print_table(
        f"kitti05_loop live at 40 Hz with a {_LIVE_BUDGET_MS} ms budget", header, measure_runs()
    )


_TABLES = {
    "loops": print_loops,
    "cold_starts": print_cold_starts,
    "large_map": print_large_map,
    "live": print_live_deadline,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(_TABLES), help=", ".join(_TABLES))
    parser.add_argument("--kitti05", type=Path)
    arguments = parser.parse_args()
    limit_thread_pools()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        arguments.scratch_directory = Path(directory)
        for table in arguments.tables:
            _TABLES[table](arguments)


if __name__ == "__main__":
    main()
