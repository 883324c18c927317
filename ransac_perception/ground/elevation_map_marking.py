"""Mark the obstacles and drops of a scan in the map."""

import math

import numpy as np

from ransac_perception.geometry.point_blocks import apply_matrix_row, get_matrix_row
from ransac_perception.ground.elevation_map_binning import (
    MAX_Z,
    MIN_HEIGHT,
    MIN_Z,
    ScanCells,
    reset_hits,
)
from ransac_perception.ground.elevation_map_cells import (
    DROP_LAYER,
    HIT_CONFIDENCE,
    LOW_LAYER,
    MAX_CONFIDENCE,
    TALL_LAYER,
    MapCells,
    MapGrid,
    ScanContext,
    get_cell_index,
    get_row_and_column,
    list_flagged_cells,
    locate_cell,
)
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.jit import helper, inline

_MAX_LOW_HEIGHT_M = 0.4  # what a person steps over
_MAX_GROUNDED_HEIGHT_M = 0.16  # an obstacle with a lower return extends down to the floor
_MAX_STRAY_RETURNS = 2
_MIN_FACE_HEIGHT_M = 0.6
_STRAY_RADIUS_CELLS = 3  # twice the range noise of a depth camera at 6 m
_EDGE_SEARCH_M = 2.0
_MAX_FLOOR_GAP_M = 0.35  # between the rings of consecutive scans
_EDGE_LEVEL_TOLERANCE_M = 0.06


@helper
def mark_obstacles(cells: MapCells, grid: MapGrid, context: ScanContext, scan: ScanCells) -> None:
    """A cell's vertical extent includes its neighbours', since noise splits a face among them."""
    hits, flags = scan.hits, scan.flags
    count = list_flagged_cells(flags, scan.indices)
    for k in range(count):
        cell = u64(scan.indices[k])
        row, column = get_row_and_column(grid, cell)
        bottom, top = hits[cell, MIN_Z], hits[cell, MAX_Z]
        ground = bottom - min(hits[cell, MIN_HEIGHT], f32(context.clearance))
        lowest, highest = _compute_extent(hits, grid, row, column, 1)
        # Rays that return pass low, so they clear a person's outline only if it reaches the floor.
        # A thin overhang, which a ring may miss while others pass under it, keeps its extent.
        is_outline = flags[cell] <= _MAX_STRAY_RETURNS or highest - lowest > _MIN_FACE_HEIGHT_M
        if is_outline and lowest - ground > _MAX_GROUNDED_HEIGHT_M:
            lowest = _compute_extent(hits, grid, row, column, _STRAY_RADIUS_CELLS)[0]
        is_low = highest - ground < _MAX_LOW_HEIGHT_M
        if not is_low:
            bottom, top = lowest, highest
        if bottom - ground < _MAX_GROUNDED_HEIGHT_M:
            bottom = min(bottom, ground)
        _mark_layer(cells, LOW_LAYER if is_low else TALL_LAYER, cell, bottom, top, context)
    for k in range(count):
        flags[scan.indices[k]] = 0
        reset_hits(hits, scan.indices[k])


@inline
def _compute_extent(
    hits: np.ndarray, grid: MapGrid, row: int, column: int, radius: int
) -> tuple[float, float]:
    """The lowest and highest obstacle return within `radius` cells."""
    lowest, highest = f32(np.inf), f32(-np.inf)
    for row_step in range(-radius, radius + 1):
        for column_step in range(-radius, radius + 1):
            neighbour = get_cell_index(grid, row + row_step, column + column_step)
            low, high = hits[neighbour, MIN_Z], hits[neighbour, MAX_Z]
            lowest, highest = low if low < lowest else lowest, high if high > highest else highest
    return lowest, highest


@helper
def mark_drops(
    marks: np.ndarray,
    grid_from_sensor: np.ndarray,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
) -> None:
    """Mark the floor that rays have passed through, and the segmenter's (M, 3) `marks`."""
    outside = u64(grid.side * grid.side)
    for cell in range(outside):
        level = scan.drop_z[cell]
        if not np.isnan(level):
            scan.drop_z[cell] = cells.floor_z[cell] = np.nan
            _mark_layer(cells, DROP_LAYER, cell, level, level, context)
    for i in range(len(marks)):
        a, b, c = marks[i, 0], marks[i, 1], marks[i, 2]
        x = apply_matrix_row(get_matrix_row(grid_from_sensor, 0), a, b, c)
        y = apply_matrix_row(get_matrix_row(grid_from_sensor, 1), a, b, c)
        z = apply_matrix_row(get_matrix_row(grid_from_sensor, 2), a, b, c)
        if not (0 <= x < grid.side and 0 <= y < grid.side):
            continue
        cell = locate_cell(grid, x, y)
        if not scan.flags[cell]:  # one search for each cell
            scan.flags[cell] = 1
            edge = _find_floor_edge(cells, grid, context, x, y, z)
            if edge != outside:
                _mark_layer(cells, DROP_LAYER, edge, z, z, context)
    for cell in range(outside if len(marks) else u64(0)):
        scan.flags[cell] = 0


@inline
def _find_floor_edge(
    cells: MapCells, grid: MapGrid, context: ScanContext, x: float, y: float, z: float
) -> int:
    """The first cell along a mark's ray that is beyond the known floor at the mark's level.

    One scan brackets an edge only between two rings. Earlier scans have seen the floor there.
    """
    dx, dy = x - context.origin_x, y - context.origin_y
    length = math.sqrt(dx * dx + dy * dy) + 1e-9
    dx, dy, edge_step = dx / length, dy / length, 0
    for step in range(int(_EDGE_SEARCH_M / grid.resolution) + 2):
        cell = locate_cell(grid, x + step * dx, y + step * dy)
        if abs(cells.floor_z[cell] - z) < _EDGE_LEVEL_TOLERANCE_M:
            edge_step, z = step + 1, cells.floor_z[cell]
        elif (step - edge_step) * grid.resolution > _MAX_FLOOR_GAP_M or (
            cells.confidence[DROP_LAYER, cell] and cells.hit_scan[cell] == context.scan_index
        ):
            return locate_cell(grid, x + edge_step * dx, y + edge_step * dy)
    return u64(grid.side * grid.side)


@inline
def _mark_layer(
    cells: MapCells, layer: int, cell: int, bottom: float, top: float, context: ScanContext
) -> None:
    confidence = cells.confidence[layer, cell]
    if confidence and layer != DROP_LAYER:
        bottom, top = min(bottom, cells.bottom_z[layer, cell]), max(top, cells.top_z[layer, cell])
    cells.bottom_z[layer, cell], cells.top_z[layer, cell] = bottom, top
    cells.confidence[layer, cell] = min(confidence + HIT_CONFIDENCE, MAX_CONFIDENCE)
    cells.hit_scan[cell] = context.scan_index
