"""Clear the occupied cells that a scan contradicts.

There are two kinds of evidence: a ray through the remembered volume, and continuous floor in and
around the cell. A ray above or below the volume is neither.
"""

import math

import numpy as np

from ransac_perception.ground.elevation_map_binning import ScanCells
from ransac_perception.ground.elevation_map_cells import (
    DROP_LAYER,
    HIT_CONFIDENCE,
    LOW_LAYER,
    MapCells,
    MapGrid,
    ScanContext,
    get_cell_index,
    get_row_and_column,
    is_occupied,
    list_flagged_cells,
)
from ransac_perception.ground.elevation_map_rays import Rays, is_volume_traversed, sort_rays
from ransac_perception.ground.numeric_types import i32, u64
from ransac_perception.jit import helper, inline

_HEIGHT_TOLERANCE_M = 0.02  # of the alignment between a scan and the map
_SPECKLE_TOLERANCE_M = 0.2  # about the gap between two beams at 5 m
_LOW_FLOOR_BAND_M = 0.035  # a return above it may be the obstacle's face, whatever its label
_TALL_FLOOR_BAND_M = 0.1
_GROUNDED_TOLERANCE_M = 0.06
_FLOOR_SEARCH_M = 0.2  # the travel between two scans at 2 m/s and 10 Hz


@helper
def clear_cells(
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
    rays: Rays,
    ray_count: int,
    origin_z: float,
) -> None:
    flags, confidence, hit_scan = scan.flags, cells.confidence, cells.hit_scan
    scan_index = i32(context.scan_index)
    for cell in range(u64(grid.side * grid.side)):
        any_layer = confidence[0, cell] | confidence[1, cell] | confidence[2, cell]
        flags[cell] = (any_layer != 0) & (hit_scan[cell] != scan_index)
    count = list_flagged_cells(flags, scan.indices)
    if count:
        sort_rays(rays, ray_count, origin_z, grid, context)
    for k in range(count):
        flags[scan.indices[k]] = 0
        row, column = get_row_and_column(grid, scan.indices[k])
        _clear_cell(cells, grid, context, rays, origin_z, row, column)


@inline
def _clear_cell(
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    rays: Rays,
    origin_z: float,
    row: int,
    column: int,
) -> None:
    cell = get_cell_index(grid, row, column)
    for layer in range(3):
        confidence, bottom = cells.confidence[layer, cell], cells.bottom_z[layer, cell]
        if not confidence:
            continue
        if layer == DROP_LAYER:
            if _is_surrounded_by_floor(cells, grid, context, row, column, bottom, 0):
                cells.confidence[layer, cell] = 0
        elif (
            cells.floor_scan[cell] == context.scan_index
            and bottom < cells.floor_z[cell] + _GROUNDED_TOLERANCE_M
            and _is_surrounded_by_floor(
                cells, grid, context, row, column, cells.floor_z[cell], cells.hit_scan[cell]
            )
        ):
            cells.confidence[layer, cell] = max(confidence - HIT_CONFIDENCE, 0)
        elif _is_layer_traversed(cells, grid, context, rays, origin_z, row, column, layer):
            cells.confidence[layer, cell] = confidence - 1


@inline
def _is_layer_traversed(
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    rays: Rays,
    origin_z: float,
    row: int,
    column: int,
    layer: int,
) -> bool:
    cell = get_cell_index(grid, row, column)
    x, y = column + 0.5 - context.origin_x, row + 0.5 - context.origin_y
    bottom, top = cells.bottom_z[layer, cell] - origin_z, cells.top_z[layer, cell] - origin_z
    # The second term is the change of a ray's height over half a cell.
    tolerance = _HEIGHT_TOLERANCE_M + 0.5 * abs(top) / max(math.sqrt(x * x + y * y), 1.0)
    floor_band = _LOW_FLOOR_BAND_M if layer == LOW_LAYER else _TALL_FLOOR_BAND_M
    blocking_z = bottom + min(floor_band, 0.5 * (top - bottom)), top + tolerance
    if cells.confidence[layer, cell] <= HIT_CONFIDENCE and _is_isolated(cells, grid, row, column):
        # Dust or rain has no extent, so hardly any ray would pass through it.
        bottom -= _SPECKLE_TOLERANCE_M
        top += 0.0 if layer == LOW_LAYER else _SPECKLE_TOLERANCE_M
    if cells.hit_scan[cell] >= context.stationary_since:  # the rays that hit it are repeated
        through_z = bottom - tolerance, top + tolerance
    else:
        through_z = bottom, top - min(tolerance, 0.5 * (top - bottom))
    return is_volume_traversed(rays, x, y, grid.resolution, through_z, blocking_z)


@inline
def _is_isolated(cells: MapCells, grid: MapGrid, row: int, column: int) -> bool:
    count = 0
    for index in range(9):
        count += is_occupied(
            cells, get_cell_index(grid, row + index // 3 - 1, column + index % 3 - 1)
        )
    return count == 1


@inline
def _is_surrounded_by_floor(
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    row: int,
    column: int,
    z: float,
    since: int,
) -> bool:
    """Whether, on all four sides, floor seen after the scan `since` continues the height `z`."""
    max_distance = max(round(_FLOOR_SEARCH_M / grid.resolution), 1)
    for row_step, column_step in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        difference, distance = np.nan, 0
        while np.isnan(difference) and distance < max_distance:
            distance += 1
            cell = get_cell_index(grid, row + distance * row_step, column + distance * column_step)
            if cells.floor_scan[cell] > since:
                difference = abs(cells.floor_z[cell] - z)
        if not difference < distance * grid.resolution * context.max_slope + _HEIGHT_TOLERANCE_M:
            return False
    return True
