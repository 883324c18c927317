"""The rays of a scan, sorted by azimuth, and the test of whether they pass through a cell.

Only occupied cells that the scan did not hit need the test, which is far less work than tracing
every ray through the grid.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.ground.elevation_map_cells import MapGrid, ScanContext
from ransac_perception.ground.numeric_types import f32, i32, u32, u64
from ransac_perception.jit import helper, inline

MAX_RAY_COUNT = 33_000  # 32 x 1024 are all used; a larger cloud gives at least a third as many
_BIN_COUNT = 512
_FULL_TURN = 4.0  # of the diamond angle
_RANGE_NOISE_M = 0.05
_THROUGH_HALF_WIDTH_CELLS = 0.5
_BLOCKING_HALF_WIDTH_CELLS = 0.9  # the whole cell at any bearing, plus drift
_MIN_HALF_WIDTH_RAD = 0.004  # a lidar's azimuth step is up to 0.4 degrees


class Rays(NamedTuple):
    ends: np.ndarray  # (3, rays): x, y and z; then azimuth, slope and range
    sorted_ends: np.ndarray  # the latter, by azimuth bin
    bin_starts: np.ndarray

    @classmethod
    def allocate(cls) -> "Rays":
        shape = 3, MAX_RAY_COUNT + 1
        return cls(np.zeros(shape, f32), np.zeros(shape, f32), np.zeros(_BIN_COUNT + 2, u32))


@inline
def _compute_diamond_angle(x: float, y: float) -> float:
    """A monotonic function of the azimuth, from 0 to 4, that needs no trigonometry."""
    ratio = x / (abs(x) + abs(y) + f32(1e-9))
    return f32(1) - ratio if y >= f32(0) else f32(3) + ratio


@inline
def _get_bin(azimuth: float) -> int:
    return u64(u32(i32(azimuth * f32(_BIN_COUNT / _FULL_TURN)) & i32(_BIN_COUNT - 1)))


@helper
def sort_rays(rays: Rays, count: int, origin_z: float, grid: MapGrid, context: ScanContext) -> None:
    """Convert `rays.ends` to polar coordinates about the origin, and counting-sort them."""
    ends, starts = rays.ends, rays.bin_starts
    x0, y0, z0 = f32(context.origin_x), f32(context.origin_y), f32(origin_z)
    resolution = f32(grid.resolution)
    for i in range(u64(count)):
        x, y = ends[0, i] - x0, ends[1, i] - y0
        distance = np.sqrt(f32(x * x + y * y)) * resolution
        slope = (ends[2, i] - z0) / distance
        ends[0, i], ends[1, i], ends[2, i] = _compute_diamond_angle(x, y), slope, distance
    for index in range(len(starts)):
        starts[index] = 0
    for i in range(u64(count)):
        starts[_get_bin(ends[0, i]) + u64(2)] += u32(1)
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    for i in range(u64(count)):
        cursor = _get_bin(ends[0, i]) + u64(1)
        position = starts[cursor]
        starts[cursor] = position + u32(1)
        for axis in range(3):
            rays.sorted_ends[axis, position] = ends[axis, i]


@helper
def is_volume_traversed(
    rays: Rays,
    x: float,
    y: float,
    resolution: float,
    through_z: tuple[float, float],
    blocking_z: tuple[float, float],
) -> bool:
    """Whether a ray passes a cell within `through_z`, and none ends there within `blocking_z`.

    `x` and `y` (in cells) and the heights are relative to the rays' origin.
    """
    distance_cells = max(math.sqrt(x * x + y * y), 1.0)
    distance, margin = distance_cells * resolution, 0.71 * resolution + _RANGE_NOISE_M
    azimuth = _compute_diamond_angle(f32(x), f32(y))
    units_per_rad = min((distance_cells / (abs(x) + abs(y) + 1e-9)) ** 2, 1.0)
    through_rad = max(_THROUGH_HALF_WIDTH_CELLS / distance_cells, _MIN_HALF_WIDTH_RAD)
    through_width = f32(units_per_rad * through_rad)
    blocking_width = f32(through_width * _BLOCKING_HALF_WIDTH_CELLS / _THROUGH_HALF_WIDTH_CELLS)
    through_low, through_high = f32(through_z[0] / distance), f32(through_z[1] / distance)
    blocking_low, blocking_high = f32(blocking_z[0]), f32(blocking_z[1])
    near, far = f32(distance - margin), f32(distance + margin)
    ends, through_count, blocking_count = rays.sorted_ends, f32(0), f32(0)
    first_bin = math.floor((azimuth - blocking_width) * (_BIN_COUNT / _FULL_TURN))
    last_bin = math.floor((azimuth + blocking_width) * (_BIN_COUNT / _FULL_TURN))
    for turn in range(first_bin // _BIN_COUNT, last_bin // _BIN_COUNT + 1):
        centre = f32(azimuth - turn * _FULL_TURN)
        start = rays.bin_starts[max(first_bin - turn * _BIN_COUNT, 0)]
        stop = rays.bin_starts[min(last_bin - turn * _BIN_COUNT + 1, _BIN_COUNT)]
        for i in range(u64(start), u64(stop)):
            offset, slope, end = abs(ends[0, i] - centre), ends[1, i], ends[2, i]
            passes = (offset < through_width) & (end > far)
            passes &= (slope >= through_low) & (slope <= through_high)
            blocks = (offset < blocking_width) & (end > near) & (end <= far)
            blocks &= (slope * end >= blocking_low) & (slope * end <= blocking_high)
            through_count += f32(1) if passes else f32(0)
            blocking_count += f32(1) if blocks else f32(0)
    return through_count > 0 and blocking_count == 0
