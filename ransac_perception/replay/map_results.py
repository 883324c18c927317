"""The results of an odometer with loop closure: its optimised trajectory, loops and map."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.errors import InputError
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.replay.ground_truth import Reference, evaluate_trajectory
from ransac_perception.replay.result_files import Summary
from ransac_perception.replay.series import MAX_POINTS
from ransac_perception.replay.statistics import NodeStatistics
from ransac_perception.replay.trajectory_files import TrajectoryWriter

_STAMP_TOLERANCE_S = 1e-5


class MapResults(NamedTuple):
    summary: Summary  # further keys of the node's summary
    series: dict[str, Any]  # further keys of its series


def write_map_results(
    pipeline: Any,  # a `VisualSlamPipeline`, whose import would slow down a lidar replay
    trajectory_path: Path,
    map_path: Path,
    statistics: NodeStatistics,
    reference: Reference | None,
) -> MapResults:
    trajectory = pipeline.get_optimized_trajectory()
    if trajectory is None or not len(trajectory[0]) or not len(statistics.poses):
        return MapResults({}, {})
    (stamps, poses), loops = trajectory, pipeline.get_loops()
    is_scaled = statistics.poses.is_scaled
    writer = TrajectoryWriter(trajectory_path)
    for stamp, pose in zip(stamps, poses, strict=True):
        # A float has a resolution of 0.2 microseconds at a Unix time.
        writer.write_pose(round(stamp * 1e6) * (NANOSECONDS_PER_SECOND // 10**6), pose, is_scaled)
    writer.flush()
    pipeline.save_map(map_path)
    summary: Summary = {
        "optimized_trajectory": {"file": trajectory_path.name, "poses": len(poses)},
        "map_file": map_path.name,
        "loops": [{"first_stamp": x.first_stamp, "second_stamp": x.second_stamp} for x in loops],
    }
    positions = poses[:, :3, 3]
    if reference:
        with contextlib.suppress(InputError):  # the odometry's evaluation has reported it
            rows = np.column_stack([stamps, positions])
            summary["optimized_reference"] = evaluate_trajectory(rows, reference, not is_scaled)[0]
    scale = summary.get("optimized_reference", {}).get("scale", 1.0)
    ends = np.array([(loop.first_stamp, loop.second_stamp, np.nan) for loop in loops]).ravel()
    x, y = (scale * positions[:: len(poses) // MAX_POINTS + 1, :2]).T.round(4).tolist()
    loop_x, loop_y = (scale * _look_up_positions(stamps, positions, ends)).T.round(4).tolist()
    series = {"x": x, "y": y, "loop_x": loop_x, "loop_y": loop_y}
    return MapResults(summary, {"loop_closure": series})


def _look_up_positions(
    stamps: np.ndarray, positions: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """The (x, y) at each of `queries`; NaN for a stamp of a loaded map, or for NaN."""
    order = np.argsort(stamps)
    indices = np.searchsorted(stamps[order], queries - _STAMP_TOLERANCE_S).clip(0, len(order) - 1)
    is_known = np.abs(stamps[order[indices]] - queries) <= _STAMP_TOLERANCE_S
    return np.where(is_known[:, None], positions[order[indices], :2], np.nan)
