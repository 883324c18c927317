"""The output messages of `ground_removal`. Each is built only when its host requests it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ransac_perception.ground import range_scan
from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.obstacle_limits import select_obstacles, select_voxel_points
from ransac_perception.ground.terrain_config import TerrainConfig
from ransac_perception.messages import builders, map_messages, point_cloud
from ransac_perception.messages.builders import Message
from ransac_perception.motion import deskew
from ransac_perception.pipelines.extra_clouds import SensorScan

_DEFAULT_RANGE_MAX_M = 300.0  # of ~/scan: beyond any lidar's returns from the road


class OutputOptions(NamedTuple):
    limits: TerrainConfig
    voxel_size: float
    base_frame: str
    odom_frame: str
    period_s: float


def make_output_builders(
    scans: list[SensorScan], elevation_map: ElevationMap | None, options: OutputOptions
) -> dict[str, Callable[[], Message]]:
    """The builders by port, with those that stop the robot first. `scans[0]` is the primary."""
    cloud, result = scans[0].cloud, scans[0].segmentation
    stamp = builders.get_stamp(cloud)
    outputs = {
        "~/scan": lambda: _make_scan(scans, elevation_map, options),
        "~/obstacles": lambda: _merge_clouds(scans, [_select_obstacles(s, options) for s in scans]),
        "~/drops": lambda: _merge_clouds(scans, [s.segmentation.drops for s in scans], True),
    }
    if elevation_map is not None:
        header = builders.make_header(stamp, options.odom_frame)
        outputs["~/occupancy"] = lambda: map_messages.make_occupancy_grid(header, elevation_map)
        outputs["~/elevation"] = lambda: map_messages.make_elevation_cloud(header, elevation_map)
    outputs["~/ground"] = lambda: _merge_clouds(scans, [s.segmentation.ground for s in scans])
    outputs["~/labelled"] = lambda: cloud.append_columns(
        {"height": result.height, "label": result.labels}
    )
    if result.found_ground:
        outputs["~/plane"] = lambda: builders.make_pose_stamped(
            cloud.header, np.asarray(result.plane)
        )
    return outputs


def warm_up() -> None:
    """Load or compile the kernels of deskewing and of the outputs."""
    point_cloud.warm_up()
    deskew.warm_up()
    range_scan.warm_up()
    select_voxel_points(np.ones((1, 3)), 1.0)


def _select_obstacles(scan: SensorScan, options: OutputOptions) -> np.ndarray:
    mask = select_obstacles(scan.points, scan.segmentation, scan.base_from_sensor, options.limits)
    if options.voxel_size:
        indices = np.flatnonzero(mask)
        mask[indices] = select_voxel_points(scan.points.take(indices, axis=0), options.voxel_size)
    return mask


def _merge_clouds(
    scans: list[SensorScan], masks: list[np.ndarray], use_drop_marks: bool = False
) -> Message:
    """The primary cloud's records, followed by the other sensors' points in its frame."""
    primary = scans[0]
    marks = primary.segmentation.drop_marks if use_drop_marks else None
    message = primary.cloud.select_points(masks[0], marks)
    extra_points = []
    for scan, mask in zip(scans[1:], masks[1:], strict=True):
        points = scan.segmentation.drop_marks if use_drop_marks else scan.points.compress(mask, 0)
        pose = np.linalg.solve(primary.base_from_sensor, scan.base_from_sensor)
        extra_points.append(points @ pose[:3, :3].T + pose[:3, 3])
    return (
        point_cloud.append_points(message, np.concatenate(extra_points))
        if extra_points
        else message
    )


def _make_scan(
    scans: list[SensorScan], elevation_map: ElevationMap | None, options: OutputOptions
) -> Message:
    nearest, range_max = range_scan.RangeScan(), _DEFAULT_RANGE_MAX_M
    for scan in scans:
        nearest.add_cloud(scan.points, scan.segmentation, scan.base_from_sensor, options.limits)
    if elevation_map is not None:
        nearest.add_map(elevation_map)
    if options.limits.max_range:
        offset = max(math.hypot(*scan.base_from_sensor[:2, 3]) for scan in scans)
        range_max = options.limits.max_range + offset
    header = builders.make_header(builders.get_stamp(scans[0].cloud), options.base_frame)
    ranges = nearest.get_ranges(range_max)
    return map_messages.make_laser_scan(header, ranges, range_max, options.period_s)
