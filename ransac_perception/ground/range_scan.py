"""The range to the nearest obstacle or drop in each direction about the base."""

import math

import numpy as np

from ransac_perception.geometry.point_blocks import (
    BLOCK_LENGTH,
    apply_matrix_row,
    flatten_points,
    get_matrix_row,
    load_block,
)
from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.elevation_map_binning import INVALID, OBSTACLE, LabelledPoints
from ransac_perception.ground.numeric_types import f32, i32, u32, u64
from ransac_perception.ground.obstacle_limits import compute_heights, get_sensor_height
from ransac_perception.ground.result import Segmentation
from ransac_perception.ground.terrain_config import TerrainConfig
from ransac_perception.jit import helper, inline, kernel

BIN_COUNT = 720  # bin i is centred on the bearing -pi + i * BIN_WIDTH_RAD
BIN_WIDTH_RAD = math.tau / BIN_COUNT
_MAX_UNOBSERVED_GAP_BINS = 4  # a direction this near to a return counts as observed
_MAP_TOLERANCE_CELLS = 2  # a map cell that is less far in front of a return is the same object


class RangeScan:
    def __init__(self) -> None:
        # The final entry receives the invalid points.
        self._ranges = np.full(BIN_COUNT + 1, np.inf, f32)
        self._is_observed = np.zeros(BIN_COUNT + 1, bool)

    def add_cloud(
        self,
        points: np.ndarray,
        segmentation: Segmentation,
        base_from_sensor: np.ndarray,
        config: TerrainConfig,
    ) -> None:
        """Add the obstacles and the drop marks of one sensor, within the limits of `config`."""
        clearance = config.get_overhead_clearance(get_sensor_height(segmentation, base_from_sensor))
        limits = config.min_range, config.max_range or math.inf, clearance
        heights = compute_heights(points, segmentation, base_from_sensor)
        marks, pose = segmentation.drop_marks, np.array(base_from_sensor, np.float64, order="C")
        for cloud, labels, cloud_heights in (
            (points, segmentation.labels, heights),
            (marks, np.full(len(marks), OBSTACLE), np.zeros(len(marks), f32)),
        ):
            labelled = LabelledPoints(*flatten_points(cloud), labels, cloud_heights)
            _add_points(labelled, pose, limits, self._ranges, self._is_observed)

    def add_map(self, elevation_map: ElevationMap) -> None:
        """Add the occupied cells that the clouds do not show. Call it after `add_cloud`."""
        pose = elevation_map.odom_from_base
        cells = elevation_map.get_cell_points(elevation_map.get_summary().is_retained)
        positions = np.ascontiguousarray((cells - pose[:3, 3]) @ pose[:3, :3])
        _add_cells(positions, elevation_map.resolution, self._ranges)

    def get_ranges(self, max_range: float) -> np.ndarray:
        """As in REP 117: infinite if a direction is clear to `max_range`, and NaN if unobserved."""
        # A morphological closing: a surface that is sampled less densely than the bins has no gaps.
        ranges = self._ranges[:-1].take(np.arange(-2, BIN_COUNT + 2), mode="wrap")
        for reduce in (np.minimum, np.maximum):
            ranges = reduce(reduce(ranges[:-2], ranges[1:-1]), ranges[2:])
        gap = _MAX_UNOBSERVED_GAP_BINS
        padded = self._is_observed[:-1].take(np.arange(-gap, BIN_COUNT + gap), mode="wrap")
        is_observed = np.convolve(padded, np.ones(2 * gap + 1), "valid") > 0
        ranges[ranges > max_range] = np.inf
        ranges[np.isinf(ranges) & ~is_observed] = np.nan
        return ranges


def warm_up() -> None:
    """Load or compile the kernels."""
    ranges, limits = np.zeros(BIN_COUNT + 1, f32), (0.0, 1.0, 1.0)
    points = LabelledPoints(*flatten_points(np.ones((1, 3))), np.zeros(1, np.uint8), ranges[:1])
    _add_points(points, np.eye(4), limits, ranges, np.zeros(BIN_COUNT + 1, bool))
    _add_cells(np.ones((1, 3)), 1.0, ranges)


@inline
def _compute_bearing_bins(x: float, y: float) -> float:
    """The bearing in bins from -pi. The polynomial arctangent vectorises, and errs by 0.01 deg."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + f32(1e-12))
    square = ratio * ratio
    series = f32(0.999214) + square * (
        f32(-0.321175) + square * (f32(0.146264) - f32(0.038986) * square)
    )
    angle = f32(math.pi / 2) - ratio * series if abs(y) > abs(x) else ratio * series
    angle = f32(math.pi) - angle if x < f32(0) else angle
    return (f32(math.pi) + (-angle if y < f32(0) else angle)) * f32(1 / BIN_WIDTH_RAD)


@kernel
def _add_points(
    points: LabelledPoints,
    base_from_sensor: np.ndarray,
    limits: tuple[float, float, float],
    ranges: np.ndarray,
    is_observed: np.ndarray,
) -> None:
    block, bins = np.empty((3, BLOCK_LENGTH), f32), np.empty(BLOCK_LENGTH, u32)
    for block_start in range(0, len(points.labels), BLOCK_LENGTH):
        start, count = u64(block_start), u64(min(BLOCK_LENGTH, len(points.labels) - block_start))
        load_block(points.values, points.stride, start, count, block)
        _project_block(points, start, count, base_from_sensor, limits, block, bins)
        for i in range(count):
            is_observed[bins[i]] = True
            if block[0, i] < ranges[bins[i]]:
                ranges[bins[i]] = block[0, i]


@helper
def _project_block(
    points: LabelledPoints,
    start: int,
    count: int,
    base_from_sensor: np.ndarray,
    limits: tuple[float, float, float],
    block: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Fill `bins`, and set `block[0]` to the range of an obstacle or else to infinity."""
    to_x, to_y = get_matrix_row(base_from_sensor, 0), get_matrix_row(base_from_sensor, 1)
    min_squared, max_squared, clearance = f32(limits[0] ** 2), f32(limits[1] ** 2), f32(limits[2])
    labels, heights = points.labels, points.heights
    for i in range(count):
        a, b, c, label = block[0, i], block[1, i], block[2, i], labels[start + i]
        x, y = apply_matrix_row(to_x, a, b, c), apply_matrix_row(to_y, a, b, c)
        squared_range, distance = a * a + b * b + c * c, np.sqrt(f32(x * x + y * y))
        is_valid = (label != INVALID) & (squared_range >= min_squared) & (distance < f32(np.inf))
        is_obstacle = (label == OBSTACLE) & (squared_range <= max_squared)
        is_obstacle &= not heights[start + i] > clearance
        index = i32(_compute_bearing_bins(x, y) + f32(0.5) if is_valid else f32(0))
        index = i32(0) if index >= i32(BIN_COUNT) else index
        bins[i] = u32(index) if is_valid else u32(BIN_COUNT)
        block[0, i] = distance if is_obstacle else f32(np.inf)


@kernel
def _add_cells(positions: np.ndarray, resolution: float, ranges: np.ndarray) -> None:
    """Each of the (N, 3) cell `positions`, in the base frame, covers the bins of its width."""
    measured = ranges.copy()
    for i in range(len(positions)):
        x, y = f32(positions[i, 0]), f32(positions[i, 1])
        distance, centre = math.sqrt(x * x + y * y), _compute_bearing_bins(x, y)
        if not distance < np.inf:
            continue
        half_width = 0.5 * resolution / max(distance, resolution) / BIN_WIDTH_RAD
        for unwrapped in range(round(centre - half_width), round(centre + half_width) + 1):
            index = unwrapped % BIN_COUNT
            if distance + _MAP_TOLERANCE_CELLS * resolution < measured[index]:
                ranges[index] = min(ranges[index], distance)
