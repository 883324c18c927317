"""Separate the drops from the reflections under the ground, and mark the edges above them."""

import numpy as np

from ransac_perception.ground.binning import Cells, compute_sample_weight
from ransac_perception.ground.edges import (
    DROP_EDGE,
    MAX_INTERPOLATED_RANGE_M,
    NO_EDGE,
    VOID_EDGE,
    Edges,
    interpolate_edges,
)
from ransac_perception.ground.grid import (
    CELLS,
    FIRST_ROW,
    ROW_RANGE,
    ROW_START,
    SECTOR_ANGLE,
    SECTOR_COS,
    SECTOR_SIN,
    SECTORS,
    SUBROW_RANGE,
    Image,
    IntegerImage,
    find_subrow,
    get_cell,
    get_offsets,
    get_subrow,
)
from ransac_perception.ground.labeling import DROP, GROUND, INVALID, Lookup, has_ground_return
from ransac_perception.ground.numeric_types import f32, i64
from ransac_perception.ground.records import make_record_type
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import Surface
from ransac_perception.ground.visibility import (
    MIN_ORIGIN_HEIGHT_M,
    compute_max_edge_range,
    find_voids,
    is_far_valley,
)
from ransac_perception.jit import helper, inline, kernel, noinline
from ransac_perception.jit.stack_arrays import allocate_integers

_MIN_UNCONFIRMED_HEIGHT_M = 0.45  # without tf, a lower origin may be a base_link on an axle
_MIN_LOWER_FIELD_TANGENT = 0.11  # every lidar sees at least this far below its horizon
_MAX_SENSOR_HEIGHT_M = 2.5  # assumed if the origin is unknown; a high value keeps more drops
_RETURNS_PER_DROP_POINT = 6000  # a dense sensor must have more, up to twice as many
_MIN_DROP_POINTS = 5  # in 3 x 3 cells; twice as many beside ground returns
_MIN_UNOBSTRUCTED_FRACTION = 0.35  # of the points in 3 x 3 cells whose rays cross no ground
_MAX_ACCURATE_RANGE_M = 15.0
_DEPTH_GROWTH = 0.03  # the surface's error for each metre beyond that
_MAX_DEPTH_TOLERANCE_M = 0.5
_VOID_RIM_M = 0.3
_VOID_SLOPE_FRACTION = 0.8  # of the slope limit; a flatter line of sight may hide a drivable slope

# The values of `DropCells.verdict`.
_UNDECIDED = 0
_REFLECTION = 1
_DROP = 2
_DROP_UNDER_GROUND = 3


class DropCells:
    below_count: IntegerImage  # the points under the ground
    crossing_count: IntegerImage  # the rays to such points that pass the ground's level here
    unobstructed_count: IntegerImage  # those of `below_count` that pass it where no ground is
    verdict: IntegerImage
    crossing: Image  # the nearest range at which one of those passes it
    lower: Image  # the range of the last surface before that; negative for an obstacle
    z: Image  # the ground's height there


DROP_CELLS_TYPE = make_record_type(DropCells)


@kernel
def locate_drops(
    indices: np.ndarray,
    cell_records: np.ndarray,
    surfaces: np.ndarray,
    lookups: np.ndarray,
    drop_records: np.ndarray,
    edge_records: np.ndarray,
    streaks: np.ndarray,
    subcells: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    option_records: np.ndarray,
    reports: np.ndarray,
) -> np.ndarray:
    """Correct `labels`, and return a mark in the level frame for each drop.

    `indices` starts with those of the points under the ground.
    """
    cells, surface, lookup = cell_records[0], surfaces[0], lookups[0]
    drops, edges, options, report = drop_records[0], edge_records[0], option_records[0], reports[0]
    origin_z, count = _get_origin_z(options, report), 0
    for sector in range(SECTORS):
        edges.kind[sector], edges.lower[sector] = NO_EDGE, 0
    _keep_deep_points(indices, subcells, labels, heights, options, report)
    if report.below_count:
        _trace_rays(indices, subcells, heights, cells, surface, lookup, drops, origin_z, report)
    for k in range(report.below_count):
        i = indices[k]
        cell = i64(get_cell(subcells[i]))
        if drops.verdict[cell] == _UNDECIDED:
            drops.verdict[cell] = _classify_cell(cells, lookup, drops, cell, report)
            if drops.verdict[cell] != _REFLECTION:
                _bound_edge(surface, lookup, drops, edges, cell, options, report)
        is_drop = drops.verdict[cell] != _REFLECTION
        report.mirrored_count += drops.verdict[cell] == _DROP_UNDER_GROUND
        labels[i], indices[count], count = DROP if is_drop else INVALID, i, count + is_drop
    find_voids(surface, lookup, edges, streaks, options, report)
    if count or report.void_count:
        interpolate_edges(edges)
    void_sectors = allocate_integers(SECTORS)
    void_count = _list_steep_voids(edges, options, report, void_sectors)
    rim_count, min_height = 0, -0.9 * options.drop_height  # the other drops are lower
    if void_count:
        count, rim_count = _label_rim(edges, subcells, labels, heights, min_height, indices)
    marks, rim_index = np.empty((count, 3), f32), 0
    for k in range(count):
        i = indices[k]
        cell, lateral = i64(get_cell(subcells[i])), get_offsets(subcells[i])[1]
        sector = cell % SECTORS
        if edges.kind[sector] == VOID_EDGE and heights[i] > min_height:
            # The rim's marks are spread along the edge, which also crosses the blind circle.
            position = (rim_index + 0.5) / rim_count * void_count
            sector, lateral, rim_index = (
                void_sectors[int(position)],
                position % 1 - 0.5,
                rim_index + 1,
            )
            distance, z = edges.distance[sector], edges.z[sector]
        elif edges.kind[sector] == DROP_EDGE and drops.lower[cell] == edges.lower[sector]:
            distance, z = edges.distance[sector], edges.z[sector]
        else:
            distance, z = drops.crossing[cell], drops.z[cell]
        angle = lateral * SECTOR_ANGLE
        marks[k, 0] = distance * (SECTOR_COS[sector] - angle * SECTOR_SIN[sector])
        marks[k, 1], marks[k, 2] = distance * (SECTOR_SIN[sector] + angle * SECTOR_COS[sector]), z
    return marks


@helper
def _keep_deep_points(
    indices: np.ndarray,
    subcells: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    options: ScanOptions,
    report: ScanReport,
) -> None:
    """Far away the surface is less accurate, so points slightly under it are ground."""
    count = 0
    for k in range(report.below_count):
        i = indices[k]
        excess_range = SUBROW_RANGE[get_subrow(subcells[i])] - _MAX_ACCURATE_RANGE_M
        is_deep = heights[i] < -0.9 * options.drop_height - min(
            _DEPTH_GROWTH * excess_range, _MAX_DEPTH_TOLERANCE_M
        )
        labels[i], indices[count], count = DROP if is_deep else GROUND, i, count + is_deep
    report.below_count = count


@inline
def _get_origin_z(options: ScanOptions, report: ScanReport) -> float:
    """The z at which the rays start, or an upper bound if the cloud's origin may be elsewhere."""
    min_height = MIN_ORIGIN_HEIGHT_M if options.has_ray_origin else _MIN_UNCONFIRMED_HEIGHT_M
    min_height = max(min_height, _MIN_LOWER_FIELD_TANGENT * report.floor_range)
    return 0.0 if -report.floor_c > min_height else report.floor_c + _MAX_SENSOR_HEIGHT_M


@inline
def _compute_crossing(surface: Surface, subcell: int, height: float, origin_z: float) -> float:
    """The range at which the ray to a point under the ground passes the ground's level."""
    cell, distance = get_cell(subcell), SUBROW_RANGE[get_subrow(subcell)]
    clearance = origin_z - surface.z[cell] + surface.radial_slope[cell] * distance
    return f32(distance * clearance / (clearance - height) if clearance > 0.05 else distance)


@helper
def _trace_rays(
    indices: np.ndarray,
    subcells: np.ndarray,
    heights: np.ndarray,
    cells: Cells,
    surface: Surface,
    lookup: Lookup,
    drops: DropCells,
    origin_z: float,
    report: ScanReport,
) -> None:
    """Fill the counts of `drops`. A ray that crosses observed ground was reflected by it."""
    for cell in range(CELLS):
        drops.below_count[cell] = drops.crossing_count[cell] = drops.unobstructed_count[cell] = 0
        drops.verdict[cell], drops.crossing[cell] = _UNDECIDED, np.inf
    for is_counted in (False, True):
        for k in range(report.below_count):
            subcell, height = subcells[indices[k]], heights[indices[k]]
            cell, crossing = (
                i64(get_cell(subcell)),
                _compute_crossing(surface, subcell, height, origin_z),
            )
            subrow = find_subrow(crossing)
            crossed = subrow // 4 * SECTORS + cell % SECTORS
            if not is_counted:
                drops.below_count[cell] += 1
                drops.crossing_count[crossed] += 1
            elif not (
                is_far_valley(ROW_RANGE[cell // SECTORS], height)
                or _is_obstructed(lookup, drops, subrow, cell % SECTORS)
                or 5 * drops.crossing_count[crossed] < _count_ground(cells, lookup, crossed, report)
            ):
                drops.unobstructed_count[cell] += 1
                drops.crossing[cell] = min(drops.crossing[cell], crossing)


@noinline
def _is_obstructed(lookup: Lookup, drops: DropCells, subrow: int, sector: int) -> bool:
    """Whether there is ground at a crossing, unless it ends there, as at an edge."""
    if not has_ground_return(lookup, subrow, sector):
        return False
    cell = subrow // 4 * SECTORS + sector
    for other in (cell - 1, cell + 1):
        if drops.crossing_count[other] and not _has_ground(lookup, other):
            return False
    before_count = after_count = 0
    for offset in range(2, 6):
        before_count += offset < 4 and has_ground_return(lookup, subrow - offset, sector)
        after_count += has_ground_return(lookup, subrow + offset, sector)
    return after_count > 0 or before_count == 0


@helper
def _has_ground(lookup: Lookup, cell: int) -> bool:
    has_ground = False
    for subrow in range(4):
        has_ground |= has_ground_return(lookup, cell // SECTORS * 4 + subrow, cell % SECTORS)
    return has_ground


@helper
def _count_ground(cells: Cells, lookup: Lookup, cell: int, report: ScanReport) -> float:
    """About how many ground returns a cell has, or more if it also has points under the ground."""
    if not _has_ground(lookup, cell):
        return 0.0
    weight = compute_sample_weight(ROW_RANGE[cell // SECTORS], report.thinning)
    return weight * (cells.count[cell] - lookup.above_count[cell])


@noinline
def _classify_cell(
    cells: Cells, lookup: Lookup, drops: DropCells, cell: int, report: ScanReport
) -> int:
    """Whether a cell's points under the ground are a drop or a reflection."""
    below_count = unobstructed_count = above_count = 0
    ground_count, crossing = 0.0, drops.crossing[cell]
    for row in range(-1, 2):
        for other in range(cell + row * SECTORS - 1, cell + row * SECTORS + 2):
            below_count += drops.below_count[other]
            unobstructed_count += drops.unobstructed_count[other]
            if cells.count[other] > 0:
                above_count += lookup.above_count[other]
                ground_count += _count_ground(cells, lookup, other, report)
    own_ground_count = _count_ground(cells, lookup, cell, report)
    min_count = min(
        max(report.return_count / _RETURNS_PER_DROP_POINT, _MIN_DROP_POINTS), 2 * _MIN_DROP_POINTS
    )
    if (
        crossing == np.inf
        or unobstructed_count < min_count * (2 if own_ground_count else 1)
        or unobstructed_count < _MIN_UNOBSTRUCTED_FRACTION * below_count
        or 15 * below_count < ground_count
        or 7 * drops.below_count[cell] < own_ground_count
    ):
        return _REFLECTION
    # Rays that cross before the first ground return, and pass under it, started somewhere higher.
    row, sector, crossed_row = cell // SECTORS, cell % SECTORS, find_subrow(crossing) // 4
    first_row = row
    for other in range(sector - 1, sector + 2):
        first_row = _find_ground_row(lookup, other, FIRST_ROW, first_row)
    if crossed_row <= first_row < row and unobstructed_count == below_count:
        drops.crossing[cell] = ROW_START[row] * 0.99
        return _DROP
    # A ray that runs under observed ground went through a hatch, or else a puddle mirrored it.
    for side in (-1, 1):  # the outermost sector of a field of view has too little ground to test
        if above_count and _is_out_of_view(cells, sector + side, row):
            return _REFLECTION
    for other in range(sector - 1, sector + 2):
        if _find_ground_row(lookup, other, crossed_row + 1, row) == row:
            return _DROP
    return _REFLECTION if above_count else _DROP_UNDER_GROUND


@noinline
def _is_out_of_view(cells: Cells, sector: int, end_row: int) -> bool:
    count = 0
    for row in range(FIRST_ROW, end_row + 2):
        count += cells.count[row * SECTORS + sector]
    return count == 0


@noinline
def _find_ground_row(lookup: Lookup, sector: int, start: int, end: int) -> int:
    """The first row from `start` in which a sector has ground, or else `end`."""
    for row in range(start, end):
        if _has_ground(lookup, row * SECTORS + sector):
            return row
    return end


@noinline
def _bound_edge(
    surface: Surface,
    lookup: Lookup,
    drops: DropCells,
    edges: Edges,
    cell: int,
    options: ScanOptions,
    report: ScanReport,
) -> None:
    """Find the last surface before a drop's crossing, and keep the sector's nearest edge."""
    sector, lower, z, is_occluded = cell % SECTORS, 0.0, report.floor_c, False
    for subrow in range(find_subrow(drops.crossing[cell]), 4 * FIRST_ROW - 1, -1):
        other = subrow // 4 * SECTORS + sector
        height = surface.level[other] - surface.z[other]
        is_occluded |= other < cell and height < 1 and lookup.above_count[other] > 1
        if has_ground_return(lookup, subrow, sector):
            lower = SUBROW_RANGE[subrow]
            z = surface.z[other]
            break
    is_located = lower < MAX_INTERPOLATED_RANGE_M and not is_occluded
    drops.lower[cell], drops.z[cell] = lower if is_located else -1.0, z
    upper = max(min(drops.crossing[cell], compute_max_edge_range(lower)), lower)
    if is_located and (edges.kind[sector] == NO_EDGE or upper < edges.upper[sector]):
        edges.kind[sector], edges.lower[sector], edges.upper[sector] = DROP_EDGE, lower, upper
        edges.z[sector] = z


@noinline
def _list_steep_voids(
    edges: Edges, options: ScanOptions, report: ScanReport, sectors: np.ndarray
) -> int:
    """List the sectors of the voids that are too near to be a drivable slope behind a crest."""
    nearest, count = np.inf, 0
    for sector in range(SECTORS if report.void_count else 0):
        if edges.kind[sector] == VOID_EDGE:
            nearest = min(nearest, edges.distance[sector])
    max_range = -report.floor_c / (_VOID_SLOPE_FRACTION * options.max_slope)
    for sector in range(SECTORS if nearest < min(max_range, 4.0) else 0):
        if edges.kind[sector] == VOID_EDGE:
            sectors[count], count = sector, count + 1
    return count


@noinline
def _label_rim(
    edges: Edges,
    subcells: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    min_height: float,
    indices: np.ndarray,
) -> tuple[int, int]:
    """Label the ground at a void's edge as drops. Lists all drops; returns both counts."""
    count = rim_count = 0
    for i in range(len(labels)):
        sector = get_cell(subcells[i]) % SECTORS
        offset = SUBROW_RANGE[get_subrow(subcells[i])] - edges.distance[sector]
        is_level = labels[i] == GROUND and heights[i] > min_height
        if is_level and edges.kind[sector] == VOID_EDGE and abs(offset) < _VOID_RIM_M:
            labels[i], rim_count = DROP, rim_count + 1
        indices[count], count = i, count + (labels[i] == DROP)
    return count, rim_count
