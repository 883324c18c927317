"""Find the directions in which ground should be visible and is not.

Outward in a sector, the returns cover ever smaller depression angles. If that coverage ends on the
ground at a steep angle, the next rays returned nothing: there is water, a void or a black surface.
"""

import math

import numpy as np

from ransac_perception.ground.binning import EMPTY
from ransac_perception.ground.edges import NO_EDGE, UNOBSERVED, VOID_EDGE, Edges
from ransac_perception.ground.grid import (
    FIRST_ROW,
    ROW_RANGE,
    ROW_START,
    SECTORS,
    SUBROW_RANGE,
    get_index,
)
from ransac_perception.ground.labeling import Lookup, has_ground_return
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import GROUND_CELL, Surface
from ransac_perception.jit import helper, inline, noinline

MIN_ORIGIN_HEIGHT_M = 0.1  # an origin nearer to the ground is not where the rays start
_ASSUMED_HEIGHT_M = 0.5  # of the sensor in that case; a low value reports fewer voids
_MIN_VOID_TANGENT = 0.14  # at smaller depression angles, real ground often returns nothing
_MIN_BEAM_RATIO = 0.55  # of the depression angles of adjacent beams, on the sparsest lidars
_MIN_UPPER_FIELD_RAD = 0.17  # a tilted sensor sees at least this far above its axis
_MIN_SENSOR_RANGE_M = 5.0
_MAX_VOID_RANGE_FRACTION = 0.6  # of the farthest return; beyond it the sensor's range may end
_MIN_RUN_SECTORS = 5  # 14 degrees
_BASELINE_SCANS = 5  # in a row with ground, after which a sector is known to be in view
_FAR_VALLEY_RANGE_M = 25.0
_FAR_VALLEY_DEPTH_M = 2.0


@inline
def is_far_valley(distance: float, height: float) -> bool:
    """Such a return may be the foot of a drivable slope that the crest hides."""
    return (distance > f32(_FAR_VALLEY_RANGE_M)) & (height < f32(-_FAR_VALLEY_DEPTH_M))


@inline
def compute_max_edge_range(lower: float) -> float:
    """The range by which the ring after the one at `lower` would have reached the ground."""
    return lower / _MIN_BEAM_RATIO if lower > 0 else np.inf


@helper
def find_voids(
    surface: Surface,
    lookup: Lookup,
    edges: Edges,
    streaks: np.ndarray,
    options: ScanOptions,
    report: ScanReport,
) -> None:
    """Add voids to `edges`, and report them and the blocked sectors.

    `streaks` counts, for each sector, the consecutive scans with ground in it.
    """
    floor_z = report.floor_c
    origin_z = 0.0 if floor_z < -MIN_ORIGIN_HEIGHT_M else floor_z + _ASSUMED_HEIGHT_M
    _trace_coverage(surface, f32(origin_z), f32(options.step_height), report.end_row)
    covered, slopes, rows = surface.state_0, surface.state_1, surface.state_2
    ground_rows, return_counts = surface.state_3, surface.state_4
    field_limit = min(options.sensor_tilt - _MIN_UPPER_FIELD_RAD, 1.2)
    min_tangent = max(math.tan(field_limit), _MIN_VOID_TANGENT)
    max_range = _MAX_VOID_RANGE_FRACTION * max(report.max_range, _MIN_SENSOR_RANGE_M)
    is_void, is_blocked = np.zeros(SECTORS, np.bool_), np.zeros(SECTORS, np.bool_)
    view_count = 0
    for sector in range(SECTORS):
        view_count += return_counts[sector] > 0
        is_blocked[sector] = streaks[sector] >= _BASELINE_SCANS and return_counts[sector] == 0
        if streaks[sector] < _BASELINE_SCANS:
            streaks[sector] = streaks[sector] + 1 if ground_rows[sector] else 0
    # The side of a pitched camera's view ends on the ground too.
    margin = view_count // 5 if view_count < SECTORS // 2 else 0
    for sector in range(SECTORS):
        is_void[sector] = (
            edges.kind[sector] == NO_EDGE
            and 0 < ROW_RANGE[int(rows[sector])] * (rows[sector] > 0) < max_range
            and covered[sector] + min(slopes[sector], 0) > min_tangent
            and return_counts[sector - margin] * return_counts[(sector + margin) % SECTORS] > 0
        )
    report.blocked_sector, report.blocked_count = _keep_long_runs(is_blocked)
    report.void_sector, report.void_count = _keep_long_runs(is_void)
    for sector in range(SECTORS):
        if is_void[sector]:
            _add_void_edge(surface, lookup, edges, int(rows[sector]), sector)
        elif edges.kind[sector] == NO_EDGE and not ground_rows[sector]:
            edges.kind[sector], edges.upper[sector] = UNOBSERVED, np.inf
    report.void_range = edges.lower[report.void_sector]


@helper
def _trace_coverage(surface: Surface, origin_z: float, step: float, end_row: int) -> None:
    """Fill the surface's state for each sector, as `find_voids` names them.

    `covered` is the tangent of the smallest depression that the returns reach without a gap, and
    `rows` has the row of that return if it is ground, or else 0.
    """
    covered, slopes, rows = surface.state_0, surface.state_1, surface.state_2
    ground_rows, return_counts = surface.state_3, surface.state_4
    for sector in range(u64(SECTORS)):
        covered[sector] = EMPTY
        slopes[sector] = rows[sector] = ground_rows[sector] = return_counts[sector] = 0
    for row in range(FIRST_ROW, end_row):
        distance, start, end = ROW_RANGE[row], ROW_START[row], ROW_START[row + 1]
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            level, top, z = surface.level[cell], surface.top[cell], surface.z[cell]
            bottom_tangent, top_tangent = (origin_z - level) / start, (origin_z - top) / end
            is_return = (level < EMPTY) & (not is_far_valley(distance, level - z))
            is_ground = surface.role[cell] == GROUND_CELL
            tangent, slope = covered[sector], min(slopes[sector], f32(0))
            is_adjacent = bottom_tangent + slope > f32(_MIN_BEAM_RATIO) * (tangent + slope)
            is_first = is_ground & (ground_rows[sector] == 0)
            extends = is_return & (
                is_adjacent | is_first | ((tangent == EMPTY) & (top_tangent < 0))
            )
            extends &= top_tangent < tangent
            is_bare = is_ground & (top - z < f32(2) * step)
            covered[sector] = top_tangent if extends else tangent
            rows[sector] = (f32(row) if is_bare else f32(0)) if extends else rows[sector]
            slopes[sector] = surface.radial_slope[cell] if extends else slopes[sector]
            ground_rows[sector] += f32(1) if is_ground else f32(0)
            return_counts[sector] += f32(1) if level < EMPTY else f32(0)


@noinline
def _keep_long_runs(flags: np.ndarray) -> tuple[int, int]:
    """Clear the short circular runs. Returns the longest run's middle sector and its length."""
    length = best_sector = best_length = 0
    for index in range(2 * SECTORS):
        if flags[index % SECTORS]:
            length += 1
            if length > best_length and length <= SECTORS:
                best_sector, best_length = (index - length // 2) % SECTORS, length
            continue
        if length < _MIN_RUN_SECTORS and index > length:
            for other in range(index - length, index):
                flags[other % SECTORS] = False
        length = 0
    return best_sector, best_length if best_length >= _MIN_RUN_SECTORS else 0


@noinline
def _add_void_edge(surface: Surface, lookup: Lookup, edges: Edges, row: int, sector: int) -> None:
    cell, subrow = row * SECTORS + sector, 3
    while subrow and not has_ground_return(lookup, 4 * row + subrow, sector):
        subrow -= 1
    edges.kind[sector], edges.z[sector] = VOID_EDGE, surface.z[cell]
    edges.lower[sector] = SUBROW_RANGE[4 * row + subrow]
    edges.upper[sector] = compute_max_edge_range(edges.lower[sector])
