"""Ground planes z = a x + b y + c, fitted to the flat cells in a window of the grid."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.estimation.ransac_state import DEADLINE, SCORING_BLOCK_SIZE, TRIAL_CAP
from ransac_perception.ground.binning import EMPTY, Cells
from ransac_perception.ground.grid import SECTORS
from ransac_perception.ground.numeric_types import i64, u64
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.jit import get_monotonic_time, helper, inline, noinline
from ransac_perception.jit.simd_float32 import (
    WIDTH,
    Lanes,
    broadcast_scalar,
    clamp_lanes,
    load_lanes,
    store_lanes,
    sum_lanes,
)
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.models.plane import search_level_plane

Plane = tuple[float, float, float]
NO_PLANE = (0.0, 0.0, -1e5)  # it has no inliers
_MAX_SEARCHED_CELLS = 512
_SEARCH_COLUMNS = _MAX_SEARCHED_CELLS + SCORING_BLOCK_SIZE
_STEP_GAIN = 1e9  # turns a clamped difference into 0 or 1


class Window(NamedTuple):
    start: int  # the first cell
    row_count: int
    sector_count: int  # a multiple of `WIDTH`
    threshold: float  # the inlier threshold in metres


class PlaneFit(NamedTuple):
    """A plane with the number, the centroid and the RMS extents of its inliers."""

    plane: Plane
    inlier_count: int
    x: float
    y: float
    length: float
    width: float


@inline
def evaluate_plane(plane: Plane, x: float, y: float) -> float:
    return plane[0] * x + plane[1] * y + plane[2]


@inline
def is_within_slope(plane: Plane, max_slope: float) -> bool:
    return plane[0] * plane[0] + plane[1] * plane[1] <= max_slope * max_slope


@inline
def compute_residual(cells: Cells, cell: int, plane: Plane) -> float:
    return cells.flat_z[cell] - evaluate_plane(plane, cells.x[cell], cells.y[cell])


@noinline
def search_plane(
    cells: Cells,
    window: Window,
    excluded: tuple[Plane, Plane],
    prior: Plane,
    max_trials: int,
    options: ScanOptions,
    report: ScanReport,
) -> Plane:
    """Run RANSAC, within the slope limit, on the cells that are outliers of both `excluded`."""
    points = allocate_floats(4, _SEARCH_COLUMNS)
    count = _gather_cells(cells, window, excluded, points)
    normal_z = 1 / math.sqrt(1 + prior[0] ** 2 + prior[1] ** 2)
    result = search_level_plane(  # one search is too short to need a deadline
        points,
        count,
        (-prior[0] * normal_z, -prior[1] * normal_z, normal_z, -prior[2] * normal_z),
        window.threshold,
        1 / math.sqrt(1 + options.max_slope**2),
        options.confidence,
        min(max_trials, options.max_trials - report.trials),
        report.random_state,
    )
    normal_x, normal_y, normal_z, offset = result.model
    needed = int(min(result.trials_needed, max_trials)) if count >= 3 else 0
    report.random_state, report.trials = result.random_state, report.trials + result.trials
    report.trials_needed += max(needed, result.trials)
    if result.trials < needed:
        report.stop = TRIAL_CAP
        report.unfitted_count += 1
    return -normal_x / normal_z, -normal_y / normal_z, -offset / normal_z


@helper
def _gather_cells(
    cells: Cells, window: Window, excluded: tuple[Plane, Plane], points: np.ndarray
) -> int:
    """Copy the flat cells that are outliers of both `excluded` to `points`, and count them."""
    count = u64(0)
    for row in range(window.row_count):
        for sector in range(0, window.sector_count, WIDTH):
            start = u64(window.start + row * SECTORS + sector)
            x, y, z = _load_cells(cells, start)
            is_used = clamp_lanes(EMPTY - z, 0.0, 1.0)
            for plane in excluded:
                is_used = is_used * _mask_outliers(
                    _compute_residuals(plane, x, y, z), window.threshold
                )
            if sum_lanes(is_used) and count + WIDTH <= _MAX_SEARCHED_CELLS:
                store_lanes(cells.mask, (0,), is_used)
                for lane in range(u64(WIDTH)):
                    points[0, count], points[1, count] = (
                        cells.x[start + lane],
                        cells.y[start + lane],
                    )
                    points[2, count] = cells.flat_z[start + lane]
                    count += u64(cells.mask[lane] > 0)
    return i64(count)


@noinline
def skip_search_past_deadline(report: ScanReport, max_trials: int) -> bool:
    """Whether the deadline has passed, in which case the search is recorded as skipped."""
    if report.deadline == math.inf or get_monotonic_time() < report.deadline:
        return False
    report.stop = DEADLINE
    report.unfitted_count += 1
    report.trials_needed += max_trials
    return True


@inline
def _load_cells(cells: Cells, cell: int) -> tuple[Lanes, Lanes, Lanes]:
    index = (u64(cell),)
    return load_lanes(cells.x, index), load_lanes(cells.y, index), load_lanes(cells.flat_z, index)


@inline
def _compute_residuals(plane: Plane, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return z - (x * plane[0] + y * plane[1] + plane[2])


@inline
def _mask_outliers(residuals: Lanes, threshold: float) -> Lanes:
    """1 where a residual exceeds `threshold`, and 0 elsewhere."""
    return clamp_lanes((residuals * residuals - threshold * threshold) * _STEP_GAIN, 0.0, 1.0)


@helper
def score_plane(cells: Cells, window: Window, plane: Plane, excluded: Plane) -> float:
    """The MSAC score, at most 1 a cell, over the outliers of `excluded`."""
    score, scale = broadcast_scalar(0), 1 / window.threshold**2
    for row in range(window.row_count):
        for sector in range(0, window.sector_count, WIDTH):
            x, y, z = _load_cells(cells, window.start + row * SECTORS + sector)
            residuals = _compute_residuals(plane, x, y, z)
            is_used = _mask_outliers(_compute_residuals(excluded, x, y, z), window.threshold)
            score += is_used * clamp_lanes(1.0 - residuals * residuals * scale, 0.0, 1.0)
    return sum_lanes(score)


@helper
def refit_plane(
    cells: Cells, window: Window, plane: Plane, excluded: Plane, prior: Plane, ridge: float
) -> PlaneFit:
    """Ridge regression on the inliers of `plane` that are outliers of `excluded`.

    Across a single ring the data do not constrain the slope, which then stays that of `prior`.
    """
    n = sum_x = sum_y = sum_z = xx = xy = yy = xz = yz = broadcast_scalar(0)
    centre = window.start + window.row_count // 2 * SECTORS + window.sector_count // 2
    centre_x, centre_y = cells.x[centre], cells.y[centre]  # float32 sums need small values
    for row in range(window.row_count):
        for sector in range(0, window.sector_count, WIDTH):
            x, y, z = _load_cells(cells, window.start + row * SECTORS + sector)
            residuals = _compute_residuals(plane, x, y, z)
            is_used = _mask_outliers(_compute_residuals(excluded, x, y, z), window.threshold)
            is_used = is_used - is_used * _mask_outliers(residuals, window.threshold)
            x, y, z = (x - centre_x) * is_used, (y - centre_y) * is_used, residuals * is_used
            n, sum_x, sum_y, sum_z = n + is_used, sum_x + x, sum_y + y, sum_z + z
            xx, xy, yy, xz, yz = xx + x * x, xy + x * y, yy + y * y, xz + x * z, yz + y * z
    count = sum_lanes(n)
    if count < 0.5:
        return PlaneFit(plane, 0, 0.0, 0.0, 0.0, 0.0)
    mean_x, mean_y = sum_lanes(sum_x) / count, sum_lanes(sum_y) / count
    mean_z = sum_lanes(sum_z) / count
    sxx, syy = sum_lanes(xx) - count * mean_x**2, sum_lanes(yy) - count * mean_y**2
    sxy = sum_lanes(xy) - count * mean_x * mean_y
    ridge = ridge * (1 + 0.02 * (sxx + syy)) + 1e-4
    sxz = sum_lanes(xz) - count * mean_x * mean_z + ridge * (prior[0] - plane[0])
    syz = sum_lanes(yz) - count * mean_y * mean_z + ridge * (prior[1] - plane[1])
    determinant = (sxx + ridge) * (syy + ridge) - sxy * sxy
    a = (sxz * (syy + ridge) - syz * sxy) / determinant
    b = (syz * (sxx + ridge) - sxz * sxy) / determinant
    mean_x, mean_y = mean_x + centre_x, mean_y + centre_y
    length, width = compute_extents(count, sxx, sxy, syy)
    return PlaneFit(
        (plane[0] + a, plane[1] + b, plane[2] + mean_z - a * mean_x - b * mean_y),
        int(count + 0.5),
        mean_x,
        mean_y,
        length,
        width,
    )


@inline
def compute_extents(count: float, xx: float, xy: float, yy: float) -> tuple[float, float]:
    """The RMS length and width of points, from their central moments."""
    mean, gap = (xx + yy) / 2, math.sqrt((xx - yy) ** 2 / 4 + xy * xy)
    return math.sqrt(abs(mean + gap) / count), math.sqrt(abs(mean - gap) / count)


@helper
def count_flat_cells(cells: Cells, window: Window) -> int:
    count = broadcast_scalar(0)
    for row in range(window.row_count):
        for sector in range(0, window.sector_count, WIDTH):
            z = load_lanes(cells.flat_z, (u64(window.start + row * SECTORS + sector),))
            count += clamp_lanes(EMPTY - z, 0.0, 1.0)
    return int(sum_lanes(count))


@helper
def count_cells_between(cells: Cells, window: Window, lower: Plane, upper: Plane) -> int:
    """The cells whose lowest point is above `lower`, and more than the threshold under `upper`."""
    count = broadcast_scalar(0)
    for row in range(window.row_count):
        for sector in range(0, window.sector_count, WIDTH):
            index = (u64(window.start + row * SECTORS + sector),)
            x, y = load_lanes(cells.x, index), load_lanes(cells.y, index)
            z = load_lanes(cells.z, index) - load_lanes(cells.z_range, index) * 0.5
            above = _compute_residuals(lower, x, y, z) + window.threshold
            below = _compute_residuals(upper, x, y, z) + window.threshold
            count += clamp_lanes(above * _STEP_GAIN, 0.0, 1.0) * clamp_lanes(
                below * -_STEP_GAIN, 0.0, 1.0
            )
    return int(sum_lanes(count))


@inline
def set_threshold(window: Window, threshold: float) -> Window:
    return Window(window.start, window.row_count, window.sector_count, threshold)
