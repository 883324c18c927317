"""Find the surface that the robot stands on, among ceilings, table tops and lower levels."""

import math

import numpy as np

from ransac_perception.ground.binning import EMPTY, Cells, get_key_z, get_sampled_point
from ransac_perception.ground.grid import (
    FIRST_ROW,
    ROW_DEPTH,
    ROW_RANGE,
    SECTOR_ANGLE,
    SECTORS,
    SEED_ROW,
    SQUARE_STRIDE,
    compute_position,
    get_index,
    get_offsets,
)
from ransac_perception.ground.numeric_types import f32, i64
from ransac_perception.ground.plane_fitting import (
    NO_PLANE,
    Plane,
    PlaneFit,
    Window,
    compute_residual,
    evaluate_plane,
    is_within_slope,
    refit_plane,
    score_plane,
    search_plane,
    set_threshold,
)
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_integers

THRESHOLD_M = 0.06
MAX_BASE_HEIGHT_M = 0.6  # base_link is on the floor, or on an axle or a legged robot's body
_MIN_WIDTH_M = 0.08  # RMS across the inliers; narrower ones are a line
_MAX_Z_RANGE_M = 0.25  # of a cell that may be ground, while the noise is not known yet
_WALL_Z_RANGE_M = 0.7  # of a cell that is no slope either
_START = SEED_ROW * SECTORS
_MAX_CELLS = 3 * SECTORS  # the first 128 flat cells, then every second, then every third
_MIN_INLIERS = 6
_OVERHEAD_M = 0.1  # a surface this far above the origin is a floor only with strong evidence
_MAX_SURFACES = 5
_NEAREST_CELLS = 64
_MAX_TRIALS = 120
_DIRECTIONS = 32
_MAX_FURNITURE_DEPTH_M = 2.5  # no table, and no roof of the robot, is deeper
_CHECKED_POINTS = 600


@noinline
def find_seed_plane(
    sample: np.ndarray, cells: Cells, previous: Plane, options: ScanOptions, report: ScanReport
) -> bool:
    """Report the ground under the robot, if there is any. `previous` is the last scan's.

    The largest near surfaces are fitted and removed in turn. That of the nearest cells is tried
    last, since a plane through two levels may have more inliers than either.
    """
    sources, extents = allocate_integers(_MAX_CELLS), allocate_floats(_MAX_SURFACES, _DIRECTIONS, 2)
    total = count = remaining = _select_near_cells(cells, report.end_row, sources)
    window = searched = _load_cells(cells, sources, count)
    floor, chosen, min_inliers = PlaneFit(previous, 0, 0.0, 0.0, 0.0, 0.0), -1, _MIN_INLIERS
    for index in range(_MAX_SURFACES):
        prior, is_last = previous, index == _MAX_SURFACES - 1
        if is_last and chosen >= 0:
            count = min(count, SECTORS)
            window = _load_cells(cells, sources, count)
            searched = Window(_START, 1, _NEAREST_CELLS, 0.5 * THRESHOLD_M)
            if score_plane(cells, searched, floor.plane, NO_PLANE) > 0.75 * _NEAREST_CELLS:
                break
            prior = floor.plane if math.isnan(options.base_z) else (0.0, 0.0, options.base_z)
        elif is_last or remaining < min_inliers:
            continue
        trials = _MAX_TRIALS // (index + 1)
        plane = search_plane(cells, searched, (NO_PLANE, NO_PLANE), prior, trials, options, report)
        fit = refit_plane(cells, searched, plane, NO_PLANE, plane, 0.0)
        # tf gives the slope of a strip of floor that is too narrow to show it.
        is_confirmed = (
            is_last
            and abs(evaluate_plane(fit.plane, fit.x, fit.y) - options.base_z) < searched.threshold
        )
        if is_confirmed:
            fit = refit_plane(cells, searched, plane, NO_PLANE, prior, 3.0)
        if fit.inlier_count < min_inliers:
            remaining = 0
            continue
        _measure_extents(cells, sources, count, fit.plane, extents[index])
        if (
            (
                chosen < 0
                or _is_support_surface(fit, extents[index], floor, extents[chosen], options)
            )
            and (index == 0 or fit.plane[2] < _OVERHEAD_M)
            and (is_confirmed or _is_level(cells, window, fit, options.max_slope))
            and not _cuts_steep_surface(cells, sources, count, fit.plane, options.max_slope)
            and _has_floor_profile(fit, sample, cells, options.step_height, report.sample_size)
        ):
            floor, chosen, min_inliers = fit, index, 2 * _MIN_INLIERS
        for cell in range(_START, _START + count):
            if abs(compute_residual(cells, cell, fit.plane)) < THRESHOLD_M:
                cells.flat_z[cell] = EMPTY
                remaining -= 1
    if chosen < 0:
        return False
    count = min(total, 2 * SECTORS)
    window = _load_cells(cells, sources, count)
    if chosen < _MAX_SURFACES - 1:
        fit = refit_plane(cells, window, floor.plane, NO_PLANE, floor.plane, 0.1)
        floor = fit if fit.inlier_count >= min_inliers else floor
    _report_floor(cells, sources, count, floor, extents[chosen], report)
    return True


@helper
def _select_near_cells(cells: Cells, end_row: int, sources: np.ndarray) -> int:
    """List flat cells, equally spaced and thinned with distance so that the nearest decide."""
    count = flat_count = skip = 0
    for row in range(FIRST_ROW, end_row):
        for sector in range(0, SECTORS, i64(SQUARE_STRIDE[row])):
            cell = sources[count] = get_index(row, sector)
            is_flat = cells.z_range[cell] < _MAX_Z_RANGE_M
            flat_count, skip = flat_count + is_flat, skip - is_flat
            is_taken = skip < 0
            count, skip = count + is_taken, flat_count // SECTORS if is_taken else skip
            if count == _MAX_CELLS:
                return count
    return count


@noinline
def _load_cells(cells: Cells, sources: np.ndarray, count: int) -> Window:
    """Copy the first `count` of `sources` to the rows that the grid reserves for them."""
    for index in range(_MAX_CELLS):
        source = sources[index] if index < count else 0
        cells.x[_START + index], cells.y[_START + index] = cells.x[source], cells.y[source]
        cells.flat_z[_START + index] = cells.z[source] if index < count else EMPTY
    return Window(_START, (count + SECTORS - 1) // SECTORS, SECTORS, THRESHOLD_M)


@noinline
def _report_floor(
    cells: Cells,
    sources: np.ndarray,
    count: int,
    floor: PlaneFit,
    extents: np.ndarray,
    report: ScanReport,
) -> None:
    z_ranges = squares = 0.0
    expected_ranges = inlier_count = 1e-9
    for index in range(count):
        residual = compute_residual(cells, _START + index, floor.plane)
        if abs(residual) < THRESHOLD_M:
            squares, inlier_count = squares + residual**2, inlier_count + 1
            z_ranges += cells.z_range[sources[index]]
            expected_ranges += get_expected_range(cells.count[sources[index]])
    report.noise = z_ranges / expected_ranges
    unevenness = math.sqrt(max(squares / inlier_count - report.noise**2, 0.0))
    report.slope_tolerance = 2 * unevenness / max(floor.length, 1.0)
    report.floor_a, report.floor_b, report.floor_c = floor.plane
    report.floor_x, report.floor_y = floor.x, floor.y
    report.floor_range = np.inf
    for direction in range(_DIRECTIONS):
        report.floor_range = min(report.floor_range, extents[direction, 0])
        report.floor_azimuth_fraction += (extents[direction, 1] > 0) / _DIRECTIONS


@inline
def get_expected_range(count: int) -> float:
    """The mean range of `count` standard normal values, approximately."""
    return f32(4.6) * f32(count - 1) / (f32(count) + f32(2.8))


@noinline
def _is_level(cells: Cells, window: Window, fit: PlaneFit, max_slope: float) -> bool:
    """False for a line, and for a slice through a steep surface, to which a wider fit converges."""
    plane, wide = fit.plane, set_threshold(window, 3 * THRESHOLD_M)
    for _ in range(6):
        plane = refit_plane(cells, wide, plane, NO_PLANE, plane, 0.0).plane
    return fit.width > _MIN_WIDTH_M and is_within_slope(plane, max_slope)


@inline
def _compute_monotonic_step(cells: Cells, cell: int, stride: int) -> float:
    """The smaller of the steps to and from a cell if both have one sign (minmod), or else 0."""
    before, after = cells.z[cell] - cells.z[cell - stride], cells.z[cell + stride] - cells.z[cell]
    return min(abs(before), abs(after)) if 0 < before * after < 10 else f32(0)


@noinline
def _cuts_steep_surface(
    cells: Cells, sources: np.ndarray, count: int, plane: Plane, max_slope: float
) -> bool:
    """Whether many of the plane's inliers lie on a steep surface, by their neighbours' heights.

    The robot's own body can hold such a slice level, so that `_is_level` accepts it.
    """
    inlier_count = steep_count = 0
    for index in range(count):
        cell = sources[index]
        if abs(cells.z[cell] - evaluate_plane(plane, cells.x[cell], cells.y[cell])) < THRESHOLD_M:
            row = cell // SECTORS
            stride = i64(SQUARE_STRIDE[row])
            radial = _compute_monotonic_step(cells, cell, SECTORS) / ROW_DEPTH[row]
            lateral = _compute_monotonic_step(cells, cell, stride)
            lateral /= stride * ROW_RANGE[row] * SECTOR_ANGLE
            inlier_count += 1
            steep_count += radial**2 + lateral**2 > (1.1 * max_slope) ** 2
    return 5 * steep_count > inlier_count


@noinline
def _has_floor_profile(
    fit: PlaneFit, sample: np.ndarray, cells: Cells, step_height: float, sample_size: int
) -> bool:
    """False where the heights do not peak at the plane, as in clutter, and for a ceiling."""
    peak_count = band_count = above_count = below_count = 0
    band = max(4 * THRESHOLD_M, 2 * step_height)
    stride = sample_size // _CHECKED_POINTS + 1
    for first in range(min(stride, 8)):  # more rounds where the near ground has few of the points
        for index in range(first, sample_size, stride):
            cell, key = get_sampled_point(sample, index)
            radial, lateral = get_offsets(key)
            x, y = compute_position(cell // SECTORS, cell % SECTORS, radial, lateral)
            height = get_key_z(key) - evaluate_plane(fit.plane, x, y)
            above_count += height > 2 * THRESHOLD_M
            below_count += height < -2 * THRESHOLD_M
            is_counted = cells.z_range[cell] < _WALL_Z_RANGE_M
            is_counted &= (x - fit.x) ** 2 + (y - fit.y) ** 2 < 4 * fit.length**2
            peak_count += is_counted & (abs(height) < band / 4)
            band_count += is_counted & (abs(height) < band)
        if band_count > _CHECKED_POINTS // 6:
            break
    has_peak = peak_count > 0.3 * band_count + 1.5 * math.sqrt(band_count)
    return has_peak and (fit.plane[2] < _OVERHEAD_M or above_count > 2 * below_count)


@noinline
def _measure_extents(
    cells: Cells, sources: np.ndarray, count: int, plane: Plane, extents: np.ndarray
) -> None:
    """The minimum and the maximum range of the plane's inliers in each direction."""
    for direction in range(_DIRECTIONS):
        extents[direction, 0], extents[direction, 1] = np.inf, 0.0
    for index in range(count):
        if abs(compute_residual(cells, _START + index, plane)) < THRESHOLD_M:
            direction = sources[index] % SECTORS // (SECTORS // _DIRECTIONS)
            distance = ROW_RANGE[sources[index] // SECTORS]
            extents[direction, 0] = min(extents[direction, 0], distance)
            extents[direction, 1] = max(extents[direction, 1], distance)


@noinline
def _meet_in_crease(one: PlaneFit, other: PlaneFit, step_height: float) -> bool:
    """Whether the gap between the planes at the robot closes before either's centroid."""
    sign, closes = math.copysign(1.0, one.plane[2] - other.plane[2]), False
    for fit in (one, other):
        gap = evaluate_plane(one.plane, fit.x, fit.y) - evaluate_plane(other.plane, fit.x, fit.y)
        closes |= sign * gap < step_height
    return closes


@noinline
def _is_support_surface(
    fit: PlaneFit,
    extents: np.ndarray,
    floor: PlaneFit,
    floor_extents: np.ndarray,
    options: ScanOptions,
) -> bool:
    """Whether the robot stands on `fit` rather than on `floor`.

    Surfaces that meet in a crease are one ground, so their extents are merged.
    """
    max_offset = min(options.step_height, 0.8 * options.drop_height)
    if abs(fit.plane[2] - floor.plane[2]) < max_offset or _meet_in_crease(
        fit, floor, 0.5 * options.step_height
    ):
        for direction in range(_DIRECTIONS):
            start = min(extents[direction, 0], floor_extents[direction, 0])
            end = max(extents[direction, 1], floor_extents[direction, 1])
            extents[direction, 0] = floor_extents[direction, 0] = start
            extents[direction, 1] = floor_extents[direction, 1] = end
        is_nearer = fit.x**2 + fit.y**2 < floor.x**2 + floor.y**2
        floor_slope = math.hypot(floor.plane[0], floor.plane[1])
        return is_nearer and floor_slope > 0.02 and is_within_slope(fit.plane, floor_slope / 2)
    level, floor_level = fit.plane[2] - options.base_z, floor.plane[2] - options.base_z
    if fit.plane[2] > floor.plane[2]:
        return _stands_on_upper(extents, floor_extents, level, floor_level)
    return not _stands_on_upper(floor_extents, extents, floor_level, level)


@noinline
def _stands_on_upper(
    upper: np.ndarray, lower: np.ndarray, upper_level: float, lower_level: float
) -> bool:
    """Tell a dock above a yard from a table above a floor, by tf or else by their extents.

    The levels are heights above the base's origin, and NaN if that is unknown.
    """
    if upper_level > THRESHOLD_M and lower_level > -MAX_BASE_HEIGHT_M:
        return False
    deep_count, lower_first_count, bounded_count = 0.0, 0, 0
    for direction in range(_DIRECTIONS):
        if lower[direction, 0] < upper[direction, 0]:
            lower_first_count += 1
        elif upper[direction, 1] - upper[direction, 0] > _MAX_FURNITURE_DEPTH_M:
            deep_count += 1
        elif lower[direction, 1] > 0:
            bounded_count += 1
        elif upper[direction, 1] > 0:
            deep_count += 0.25  # it may end at a wall
    if bounded_count > _DIRECTIONS / 2 and deep_count < _DIRECTIONS / 8:
        return False  # a small surface with the lower one on every side is the robot itself
    if upper_level < THRESHOLD_M and lower_level < -MAX_BASE_HEIGHT_M:
        return True
    # On an axle, base_link may be level with a low obstacle, which spans few directions.
    if abs(upper_level) < THRESHOLD_M and lower_first_count < 2 * (4 * deep_count + bounded_count):
        return True
    return deep_count > lower_first_count or bounded_count > 8 * lower_first_count
