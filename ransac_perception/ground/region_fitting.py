"""Fit one or two planes to each region of the grid, outward from the seed plane.

A region's planes are fitted to a window that overlaps its neighbours. They describe slopes and
creases. Steps between cells are handled later, by `surface_tracking`.
"""

import math

import numpy as np

from ransac_perception.estimation.sampling import seed_generator
from ransac_perception.ground.binning import EMPTY, Cells
from ransac_perception.ground.grid import (
    FIRST_ROW,
    RANGE_ROWS,
    ROW_RANGE,
    SECTOR_COS,
    SECTOR_SIN,
    SECTORS,
    get_index,
)
from ransac_perception.ground.noise_model import (
    estimate_noise_growth,
    get_noise,
    select_flat_cells,
)
from ransac_perception.ground.plane_fitting import (
    NO_PLANE,
    Plane,
    PlaneFit,
    Window,
    count_cells_between,
    count_flat_cells,
    evaluate_plane,
    is_within_slope,
    refit_plane,
    score_plane,
    search_plane,
    set_threshold,
    skip_search_past_deadline,
)
from ransac_perception.ground.records import make_record_type
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.seed_plane import THRESHOLD_M, find_seed_plane
from ransac_perception.ground.surface_cells import NEAR_FIELD_M
from ransac_perception.jit import helper, inline, kernel, noinline

MAX_KERB_STEPS = 2.5  # the ground may rise by this many step heights; the edge is an obstacle
_MAX_TRIALS = 16
_MARGIN_ROWS = 2
_SPARSE_MARGIN_ROWS = 4
_SPARSE_CELL_COUNT = 12
_TRACKING_RIDGE = 0.3  # holds an inherited slope where the inliers do not constrain it
_MIN_NEW_INLIERS = 6
_MIN_NEW_LENGTH_M = 0.6  # RMS; a pallet or a lying person is shorter
_MIN_OUTLIER_RATIO = 0.15  # to the inliers; fewer outliers are not searched
_MAX_RETRY_RANGE_M = 20.0
_THRESHOLD_GROWTH = 0.0015  # for each metre of range
_NEW_RIDGE = 0.02  # weak, since the curvature of a single ring shows its slope
_NEW_RIDGE_GROWTH = 0.001  # for each square metre of range
_MIN_ADOPTED_SCORE = 1.5
_MIN_ADOPTED_FRACTION = 0.25  # of the outliers
_MIN_CREASE_SLOPE = 0.025  # planes whose slopes differ less are parallel
_MIN_KERB_PLANE_RANGE_M = 7.0  # nearer kerbs need no plane, and boxes may line up to form one
_HIDDEN_RISE = 0.01  # how far unobserved far ground may bend upward, for each metre
_HIDDEN_DESCENT = 0.03
_MAX_SLICE_RATIO = 2.5  # of the cells near a plane to its inliers
_MAX_BURIED_RATIO = 0.5  # of the cells under a plane to its inliers
# A plane that may join the rings on a kerb's face and top is this low, narrow and steep.
_MAX_FACE_HEIGHT_M = 0.45
_MAX_FACE_WIDTH_M = 0.6
_MIN_FACE_SLOPE = 0.08

# The rings of regions: their rows, and the sectors in each of their regions.
_RING_ROWS = FIRST_ROW + np.array([0, 8, 14, 20, 26, 32, 38, 44, 50, RANGE_ROWS])
_RING_SECTORS = np.array([32, 16, 16, 8, 8, 8, 8, 8, 8])
_RING = np.repeat(np.arange(len(_RING_SECTORS)), SECTORS // _RING_SECTORS)
REGIONS = len(_RING)
REGION_FIRST_ROW = _RING_ROWS[_RING]
REGION_END_ROW = _RING_ROWS[_RING + 1]
REGION_SECTORS = _RING_SECTORS[_RING]
REGION_FIRST_SECTOR = np.concatenate([np.arange(0, SECTORS, count) for count in _RING_SECTORS])
_MIDDLE_ROW = (REGION_FIRST_ROW + REGION_END_ROW) // 2
_MIDDLE_SECTOR = REGION_FIRST_SECTOR + REGION_SECTORS // 2
_MIDDLE_X = ROW_RANGE[_MIDDLE_ROW] * SECTOR_COS[_MIDDLE_SECTOR]
_MIDDLE_Y = ROW_RANGE[_MIDDLE_ROW] * SECTOR_SIN[_MIDDLE_SECTOR]
_NEAR_REGIONS = int((_RING < 2).sum())
_SEED = 2 * REGIONS  # the seed plane's slot; a region has the slots 2 * region and the next


def _list_neighbours() -> np.ndarray:
    """For each region, the adjacent ones in ascending order, followed by -1."""
    offsets = (_MIDDLE_SECTOR[:, None] - _MIDDLE_SECTOR + SECTORS // 2) % SECTORS - SECTORS // 2
    is_adjacent = 2 * np.abs(offsets) <= REGION_SECTORS[:, None] + REGION_SECTORS
    is_adjacent &= (np.abs(_RING[:, None] - _RING) <= 1) & ~np.eye(REGIONS, dtype=bool)
    table = np.full((REGIONS, is_adjacent.sum(axis=1).max() + 1), -1)
    for row, mask in zip(table, is_adjacent, strict=True):
        row[: mask.sum()] = np.flatnonzero(mask)
    return table


_NEIGHBOURS = _list_neighbours()


class PlaneSlot:
    a: float
    b: float
    c: float
    x: float  # the centroid of the nearest cells that the plane was fitted to
    y: float
    is_used: bool
    outlier_count: int  # the flat cells in the region's window that it does not explain


def allocate_planes() -> np.ndarray:
    """The regions' planes. Between scans they are the priors."""
    return np.zeros(_SEED + 1, make_record_type(PlaneSlot))


@inline
def get_plane(slot: PlaneSlot) -> Plane:
    return slot.a, slot.b, slot.c


@kernel
def fit_planes(
    sample: np.ndarray,
    cell_records: np.ndarray,
    planes: np.ndarray,
    option_records: np.ndarray,
    reports: np.ndarray,
    deadline: float,
) -> bool:
    """Fill `planes`, and return whether there is any ground."""
    cells, options, report = cell_records[0], option_records[0], reports[0]
    report.random_state, report.deadline = seed_generator(options.seed), deadline
    if not find_seed_plane(sample, cells, get_plane(planes[_SEED]), options, report):
        return False
    floor = report.floor_a, report.floor_b, report.floor_c
    report.is_planar = _is_planar_scan(cells, floor, report.end_row)
    estimate_noise_growth(cells, options, report)
    select_flat_cells(cells, options, report)
    if options.single_plane:
        window = Window(FIRST_ROW * SECTORS, RANGE_ROWS - 10, SECTORS, THRESHOLD_M)
        for _ in range(3):
            floor = refit_plane(cells, window, floor, NO_PLANE, floor, _TRACKING_RIDGE).plane
        report.floor_a, report.floor_b, report.floor_c = floor
    _store_plane(planes[_SEED], floor, 0.0, 0.0)
    for region in range(REGIONS):
        if options.single_plane or REGION_FIRST_ROW[region] >= report.end_row:
            _store_plane(planes[2 * region], floor, 0.0, 0.0)
            planes[2 * region + 1].is_used, planes[2 * region].outlier_count = False, 0
        else:
            _fit_region(cells, planes, region, options, report)
    for region in range(REGIONS - 1, -1, -1):  # a slope may first be found farther out
        if planes[2 * region].outlier_count > 1 and not planes[2 * region + 1].is_used:
            window = _make_window(cells, region, options, report)[0]
            _adopt_crease(cells, window, planes, region, REGIONS, options)
    _prefer_level_floor(planes, report)
    return True


@noinline
def _prefer_level_floor(planes: np.ndarray, report: ScanReport) -> None:
    """If the seed plane is a ramp, report the nearer, level plane that leads to it as the floor."""
    seed, x, y = get_plane(planes[_SEED]), report.floor_x, report.floor_y
    ramp, max_slope = PlaneFit(seed, 0, x, y, 0.0, 0.0), math.hypot(seed[0], seed[1]) / 3
    nearest = math.hypot(x, y) if max_slope > 0.02 else 0.0
    for index in range(2 * _NEAR_REGIONS):
        slot = planes[index]
        distance = math.hypot(slot.x, slot.y)
        is_level = slot.is_used and is_within_slope(get_plane(slot), max_slope)
        if is_level and 0 < distance < nearest and _meets_in_crease(slot, ramp, THRESHOLD_M):
            report.floor_a, report.floor_b, report.floor_c = get_plane(slot)
            nearest = distance


@helper
def _is_planar_scan(cells: Cells, floor: Plane, end_row: int) -> bool:
    """Whether all points lie on `floor` with about one range in each direction, as in a 2D scan."""
    cell_count = outlier_count = sector_count = 0
    for sector in range(SECTORS):
        previous_count = cell_count
        for row in range(FIRST_ROW, end_row):
            cell = get_index(row, sector)
            if cells.z[cell] < EMPTY:
                height = cells.z[cell] - evaluate_plane(floor, cells.x[cell], cells.y[cell])
                cell_count += 1
                outlier_count += abs(height) + cells.z_range[cell] > THRESHOLD_M
        sector_count += cell_count > previous_count
        if cell_count > 3 * SECTORS:
            return False
    return cell_count < 3 * sector_count and outlier_count < 0.03 * cell_count


@noinline
def _make_window(
    cells: Cells, region: int, options: ScanOptions, report: ScanReport
) -> tuple[Window, int]:
    """The region's window, which is deeper where cells are sparse, and its flat cell count."""
    row, sectors = _MIDDLE_ROW[region], REGION_SECTORS[region]
    threshold = max(0.35 * options.step_height, 2 * get_noise(row, report))
    threshold += _THRESHOLD_GROWTH * min(ROW_RANGE[row], 60)
    for margin in (_MARGIN_ROWS, _SPARSE_MARGIN_ROWS):
        start = (REGION_FIRST_ROW[region] - margin) * SECTORS + REGION_FIRST_SECTOR[region]
        row_count = REGION_END_ROW[region] - REGION_FIRST_ROW[region] + 2 * margin
        window = Window(start - sectors // 2, row_count, 2 * sectors, threshold)
        count = count_flat_cells(cells, window)
        if count >= _SPARSE_CELL_COUNT:
            break
    return window, count


@noinline
def _fit_region(
    cells: Cells, planes: np.ndarray, region: int, options: ScanOptions, report: ScanReport
) -> None:
    """Inherit a neighbour's plane, refit it, and look for a second plane among its outliers."""
    window, count = _make_window(cells, region, options, report)
    first, second = planes[2 * region], planes[2 * region + 1]
    previous = get_plane(first), get_plane(second)
    parent = planes[_select_parent(cells, window, count, planes, region)]
    plane = get_plane(parent)
    fit = refit_plane(cells, window, plane, NO_PLANE, plane, _TRACKING_RIDGE)
    if fit.inlier_count >= 3 and is_within_slope(fit.plane, options.max_slope):
        _store_plane(first, fit.plane, fit.x, fit.y)
    else:
        _store_plane(first, plane, parent.x, parent.y)
    second.is_used, first.outlier_count = False, count - fit.inlier_count
    if first.outlier_count < 2 or _adopt_crease(cells, window, planes, region, region, options):
        return
    plane, rejected, outlier_count = get_plane(first), NO_PLANE, first.outlier_count
    # The best plane may be a table's, and the second best the ground's.
    for _ in range(2 if ROW_RANGE[_MIDDLE_ROW[region]] < _MAX_RETRY_RANGE_M else 1):
        if outlier_count < max(_MIN_NEW_INLIERS, _MIN_OUTLIER_RATIO * fit.inlier_count):
            return
        if skip_search_past_deadline(report, _MAX_TRIALS):
            return
        prior = previous[1] if rejected[2] == NO_PLANE[2] else previous[0]
        model = search_plane(cells, window, (plane, rejected), prior, _MAX_TRIALS, options, report)
        ridge = _NEW_RIDGE + _NEW_RIDGE_GROWTH * ROW_RANGE[_MIDDLE_ROW[region]] ** 2
        # Any two strips span a plane, such as a dock's edge and the yard: fit the new one alone.
        new = refit_plane(cells, window, model, plane, plane, ridge)
        if new.inlier_count < _MIN_NEW_INLIERS:
            return
        if new.length > _MIN_NEW_LENGTH_M and _is_surface(cells, window, new, plane, options):
            if _meets_in_crease(first, new, window.threshold):
                _store_plane(second, new.plane, new.x, new.y)
                return
            if new.inlier_count > fit.inlier_count and _is_drivable_step(first, new, options):
                _store_plane(first, new.plane, new.x, new.y)
                return
        rejected, outlier_count = model, outlier_count - new.inlier_count


@noinline
def _select_parent(
    cells: Cells, window: Window, count: int, planes: np.ndarray, region: int
) -> int:
    """The slot of the earlier plane with the best score, or else with the nearest inliers."""
    best, best_score, wide = _SEED, -np.inf, set_threshold(window, 2 * window.threshold)
    for other in _NEIGHBOURS[region]:
        is_end = other < 0 or other > region
        for slot in (
            range(2 * other, 2 * other + 2)
            if not is_end
            else range(_SEED, _SEED + (_RING[region] == 0))
        ):
            if planes[slot].is_used:
                dx, dy = planes[slot].x - _MIDDLE_X[region], planes[slot].y - _MIDDLE_Y[region]
                score = -0.02 * math.sqrt(dx * dx + dy * dy)
                if count:
                    score += score_plane(cells, wide, get_plane(planes[slot]), NO_PLANE)
                best, best_score = (slot, score) if score > best_score else (best, best_score)
        if is_end:
            break
    return best


@noinline
def _adopt_crease(
    cells: Cells,
    window: Window,
    planes: np.ndarray,
    region: int,
    end_region: int,
    options: ScanOptions,
) -> bool:
    """Take as second plane one of a neighbour before `end_region`, if it fits the outliers."""
    first = planes[2 * region]
    plane, best = get_plane(first), NO_PLANE
    best_score = max(_MIN_ADOPTED_SCORE, _MIN_ADOPTED_FRACTION * first.outlier_count)
    for other in _NEIGHBOURS[region]:
        if not 0 <= other < end_region:
            break
        for slot in range(2 * other, 2 * other + 2):
            candidate = get_plane(planes[slot])
            if planes[slot].is_used and _forms_angle(plane, candidate):
                score = score_plane(cells, window, candidate, plane)
                best, best_score = (candidate, score) if score > best_score else (best, best_score)
    if best[2] == NO_PLANE[2]:
        return False
    fit = refit_plane(cells, window, best, plane, best, _TRACKING_RIDGE)
    if not (
        _meets_in_crease(first, fit, window.threshold)
        and is_within_slope(fit.plane, options.max_slope)
    ):
        return False
    _store_plane(planes[2 * region + 1], fit.plane, fit.x, fit.y)
    return True


@inline
def _forms_angle(one: Plane, other: Plane) -> bool:
    return (one[0] - other[0]) ** 2 + (one[1] - other[1]) ** 2 > _MIN_CREASE_SLOPE**2


@inline
def _compute_gaps(ground: PlaneSlot, fit: PlaneFit) -> tuple[float, float]:
    """The height of `fit` above `ground` at the centroid of `ground`, and at its own."""
    plane, x, y = get_plane(ground), ground.x, ground.y
    return (
        evaluate_plane(fit.plane, x, y) - evaluate_plane(plane, x, y),
        evaluate_plane(fit.plane, fit.x, fit.y) - evaluate_plane(plane, fit.x, fit.y),
    )


@noinline
def _meets_in_crease(ground: PlaneSlot, fit: PlaneFit, tolerance: float) -> bool:
    """Whether the planes intersect between their centroids."""
    at_ground, at_fit = _compute_gaps(ground, fit)
    intersects = at_ground * math.copysign(1.0, at_fit) < min(tolerance, 0.3 * abs(at_fit))
    return intersects and _forms_angle(get_plane(ground), fit.plane)


@noinline
def _is_drivable_step(ground: PlaneSlot, fit: PlaneFit, options: ScanOptions) -> bool:
    """Whether `fit` is at most a kerb above `ground`, or less than a drop below it."""
    at_ground, at_fit = _compute_gaps(ground, fit)
    separation = math.hypot(fit.x - ground.x, fit.y - ground.y)
    # Far ground that is not observed may bend away from its plane.
    is_far = math.hypot(ground.x, ground.y) > NEAR_FIELD_M or separation > 12
    hidden_length = min(separation, 25) * is_far
    if at_fit > 0:
        is_near = math.hypot(fit.x, fit.y) < _MIN_KERB_PLANE_RANGE_M
        limit = MAX_KERB_STEPS * options.step_height * (not is_near) + _HIDDEN_RISE * hidden_length
    else:
        limit = 0.9 * options.drop_height + _HIDDEN_DESCENT * hidden_length
    return min(abs(at_ground), abs(at_fit)) < limit


@noinline
def _is_surface(
    cells: Cells, window: Window, fit: PlaneFit, excluded: Plane, options: ScanOptions
) -> bool:
    """False for a slice through stairs, a bank or vehicles, which has cells around or under it.

    Also false for a short ramp that only two rings support: a kerb's face and top look the same.
    """
    height = evaluate_plane(fit.plane, fit.x, fit.y) - evaluate_plane(excluded, fit.x, fit.y)
    slope = math.hypot(fit.plane[0] - excluded[0], fit.plane[1] - excluded[1])
    is_low = 0 < height < _MAX_FACE_HEIGHT_M - 1.7 * slope * fit.width
    is_sparse = fit.inlier_count < 2.5 * window.sector_count and fit.width < _MAX_FACE_WIDTH_M
    if is_low and is_sparse and slope > _MIN_FACE_SLOPE:
        return False
    band = max(3 * window.threshold, MAX_KERB_STEPS * options.step_height)
    wide = refit_plane(cells, set_threshold(window, band), fit.plane, excluded, fit.plane, 0.3)
    return (
        wide.inlier_count <= _MAX_SLICE_RATIO * fit.inlier_count
        and count_cells_between(cells, set_threshold(window, band), excluded, fit.plane)
        <= _MAX_BURIED_RATIO * fit.inlier_count
        and is_within_slope(wide.plane, options.max_slope)
        and is_within_slope(fit.plane, options.max_slope)
    )


@helper
def _store_plane(slot: PlaneSlot, plane: Plane, x: float, y: float) -> None:
    slot.a, slot.b, slot.c = plane
    slot.x, slot.y, slot.is_used = x, y, True
