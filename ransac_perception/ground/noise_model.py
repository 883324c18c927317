"""The sensor's height noise as a function of range, and the cells that are flat within it."""

import math

import numpy as np

from ransac_perception.ground.binning import EMPTY, Cells
from ransac_perception.ground.grid import (
    END_ROW,
    FIRST_ROW,
    ROW_DEPTH,
    ROW_RANGE,
    SECTOR_ANGLE,
    SECTORS,
    get_index,
    get_offsets,
)
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.seed_plane import get_expected_range
from ransac_perception.jit import helper, inline
from ransac_perception.jit.stack_arrays import allocate_floats

_MAX_NOISE_RANGE_M = 12.0  # farther out, the roughness of the ground dominates
_MAX_NOISE_GROWTH = 0.025  # a depth camera 1 m high with 0.5 px of disparity noise
_MAX_NOISE_STEPS = 0.4  # the noise that is independent of range, in step heights
_MIN_ROW_CELLS = 8
_MAX_CAMERA_AZIMUTH_FRACTION = 0.5
_MIN_NOISE_GROWTH = 0.003  # slopes and uneven ground alone give less
_AVERAGED_ROWS = 5
_MAX_CLEAN_RATIO = 3.0
_QUANTILE = 0.3
_QUANTILE_TO_SIGMA = 2.2  # calibrated on disparity noise that is correlated over 4 px
_BISECTIONS = 6
_MAX_SLOPE_BASELINE_M = 0.6  # a slope explains a cell's z range over at most this distance


@inline
def get_noise(row: int, report: ScanReport) -> float:
    """The standard deviation of the ground's heights in a row."""
    return f32(max(report.noise, get_range_noise(row, report)))


@inline
def get_range_noise(row: int, report: ScanReport) -> float:
    return f32(report.noise_growth * min(_get_ray_length(row, report), _MAX_NOISE_RANGE_M))


@inline
def _get_ray_length(row: int, report: ScanReport) -> float:
    return math.sqrt(ROW_RANGE[row] ** 2 + min(report.floor_c**2, 4.0))


@helper
def estimate_noise_growth(cells: Cells, options: ScanOptions, report: ScanReport) -> None:
    """Estimate the noise that is proportional to range, as that of a depth camera is.

    It is the minimum over the rows, since clutter raises the variance only in some. Grass raises
    it equally at every range, so the variance must also grow from the nearer rows to the farther.
    """
    variances, squares, count = allocate_floats(END_ROW), allocate_floats(END_ROW), 0
    is_camera = report.floor_azimuth_fraction <= _MAX_CAMERA_AZIMUTH_FRACTION
    for row in range(FIRST_ROW, report.end_row if is_camera else 0):
        if ROW_RANGE[row] < _MAX_NOISE_RANGE_M:
            variances[count], cell_count = _measure_row_variance(cells, row, report)
            squares[count] = _get_ray_length(row, report) ** 2
            count += cell_count >= _MIN_ROW_CELLS
    ratio = np.inf
    for first in range(max(count - _AVERAGED_ROWS, 0) + 1):
        total, length = 0.0, min(count, _AVERAGED_ROWS)
        for index in range(first, first + length):
            total += variances[index] / squares[index] / length
        ratio = min(ratio, total)
    if count >= 3:
        total = weight = 1e-12  # the minimum itself is noisy, so average the rows that are near it
        for index in range(count):
            is_clean = variances[index] < _MAX_CLEAN_RATIO * ratio * squares[index]
            total, weight = total + is_clean * variances[index] / squares[index], weight + is_clean
        ratio = total / weight
        rise = span = 0.0
        for index in range(count // 2):
            rise += variances[count - 1 - index] - variances[index]
            span += squares[count - 1 - index] - squares[index]
        ratio = min(ratio, 1.5 * rise / span)
        growth = _QUANTILE_TO_SIGMA * math.sqrt(max(ratio, 0.0))
        report.noise_growth = min(growth, _MAX_NOISE_GROWTH) if growth > _MIN_NOISE_GROWTH else 0.0
    report.noise = min(report.noise, _MAX_NOISE_STEPS * max(options.step_height, 0.1))


@helper
def _measure_row_variance(cells: Cells, row: int, report: ScanReport) -> tuple[float, float]:
    """A low quantile of the variance in a row's cells, and the number of those cells.

    Sensor noise is in every cell, whereas kerbs and vegetation are in some. Correlated noise hardly
    shows within a cell, so the lateral second difference is added.
    """
    variances = cells.flat_z  # not in use yet
    a, b, c = f32(report.floor_a), f32(report.floor_b), f32(report.floor_c)
    max_height = f32(0.1 + 0.2 * ROW_RANGE[row])
    for sector in range(u64(SECTORS)):
        cell = get_index(row, sector)
        z, left, right = cells.z[cell], cells.z[cell - u64(2)], cells.z[cell + u64(2)]
        within = cells.z_range[cell] / max(get_expected_range(cells.count[cell]), f32(1))
        between = f32(2 / 3) * (z - f32(0.5) * (left + right)) ** 2
        variance = between + min(within * within, f32(4) * between)  # a slope is not noise
        height = z - a * cells.x[cell] - b * cells.y[cell] - c
        variances[cell] = variance if abs(height) < max_height else EMPTY
    low, high = f32(0.002), f32(0.05 + 0.04 * ROW_RANGE[row])
    count = _count_below(variances, row, high * high)
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        is_low = _count_below(variances, row, middle * middle) < f32(_QUANTILE) * count
        low, high = (middle, high) if is_low else (low, middle)
    return low * high, count


@helper
def _count_below(values: np.ndarray, row: int, limit: float) -> float:
    count = f32(0)
    for sector in range(u64(SECTORS)):
        count += f32(1) if values[get_index(row, sector)] < limit else f32(0)
    return count


@helper
def select_flat_cells(cells: Cells, options: ScanOptions, report: ScanReport) -> None:
    """Set `flat_z` where noise and a slope within the limit explain a cell's z range."""
    slope = f32(options.max_slope)
    for row in range(FIRST_ROW, END_ROW):
        tolerance = f32(0.5 * options.step_height + 3 * get_noise(row, report))
        tolerance += f32(0.003) * ROW_RANGE[row]
        depth, width = ROW_DEPTH[row], ROW_RANGE[row] * f32(SECTOR_ANGLE)
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            low_radial, low_lateral = get_offsets(cells.low_key[cell])
            top_radial, top_lateral = get_offsets(cells.top_key[cell])
            radial, lateral = (top_radial - low_radial) * depth, (top_lateral - low_lateral) * width
            baseline = min(np.sqrt(radial * radial + lateral * lateral), f32(_MAX_SLOPE_BASELINE_M))
            is_flat = cells.z_range[cell] < tolerance + slope * baseline
            cells.flat_z[cell] = cells.z[cell] if is_flat else EMPTY
