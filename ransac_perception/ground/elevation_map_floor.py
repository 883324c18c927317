"""Fuse a scan's ground returns into the map, if they are connected to the robot's floor."""

import math

import numpy as np

from ransac_perception.ground.elevation_map_binning import ScanCells
from ransac_perception.ground.elevation_map_cells import (
    MapCells,
    MapGrid,
    ScanContext,
    get_cell_index,
    locate_cell,
)
from ransac_perception.ground.numeric_types import f32, i32, u64
from ransac_perception.jit import helper, inline

MAX_FLOOR_VARIANCE_M2 = 0.004  # reached after about 35 m of travel, when the floor is forgotten
_MIN_FLOOR_VARIANCE_M2 = 1e-5
_INNOVATION_GATE_M = 0.08  # a larger change replaces the estimate
_CONNECTED_DROP_FRACTION = 0.7  # of drop_height, so that noise does not connect a lower level
_SLOPE_BASELINE_M = 0.5
_MIN_EXTRAPOLATED_SLOPE = 0.04  # a smaller measured slope is noise


@helper
def reject_lower_levels(
    cells: MapCells, grid: MapGrid, context: ScanContext, support_plane: np.ndarray, scan: ScanCells
) -> None:
    """Discard the ground returns that lie a drop below the last floor in front of them.

    One scan cannot tell a lower level from a descent behind a crest, so neither is free until
    the floor in between has been seen. MapCells are visited outward from the sensor.
    """
    max_descent = _CONNECTED_DROP_FRACTION * context.drop_height
    side = grid.side
    centre_row = min(max(int(context.origin_y), 0), side - 1)
    centre_column = min(max(int(context.origin_x), 0), side - 1)
    is_candidate = scan.indices
    for i in range(side):
        row = centre_row - i if i <= centre_row else i
        limit = support_plane[1] * (row + 0.5) + support_plane[2] - max_descent
        if not _flag_low_cells(cells, grid, scan, row, support_plane[0], limit, is_candidate):
            continue
        for j in range(side):
            column = centre_column - j if j <= centre_column else j
            if is_candidate[u64(column)]:
                cell = get_cell_index(grid, row, column)
                expected_z = _extrapolate_floor(cells, grid, context, scan, row, column)
                if not scan.floor_z[cell] > expected_z - max_descent:
                    scan.floor_z[cell] = cells.floor_z[cell] = np.nan


@helper
def _flag_low_cells(
    cells: MapCells,
    grid: MapGrid,
    scan: ScanCells,
    row: int,
    slope: float,
    limit: float,
    flags: np.ndarray,
) -> bool:
    """Flag the new floor in `row` that is below `slope` x + `limit`. True if there is any."""
    measured_z, stored_z, has_any = scan.floor_z, cells.floor_z, False
    seam = grid.side - grid.column_offset  # of the ring buffer
    for first, stop in ((0, seam), (seam, grid.side)):
        first_cell = get_cell_index(grid, row, first)
        first_limit = f32(limit + slope * (first + 0.5))
        for i in range(u64(stop - first)):
            z = measured_z[first_cell + i]
            is_known = abs(z - stored_z[first_cell + i]) < f32(_INNOVATION_GATE_M)
            is_low = (z < first_limit + f32(slope) * f32(i32(i))) & (not is_known)
            flags[u64(first) + i] = is_low
            has_any |= is_low
    return has_any


@inline
def _extrapolate_floor(
    cells: MapCells, grid: MapGrid, context: ScanContext, scan: ScanCells, row: int, column: int
) -> float:
    """The height at a cell of the nearest floor towards the sensor, or NaN if there is none."""
    nearest_z, gap = _find_floor(cells, grid, context, scan, row, column, 0.0)
    if np.isnan(nearest_z):
        return nearest_z
    z, distance = _find_floor(cells, grid, context, scan, row, column, gap + _SLOPE_BASELINE_M)
    slope = (z - nearest_z) / (distance - gap)
    return nearest_z - (slope * gap if _MIN_EXTRAPOLATED_SLOPE < slope < context.max_slope else 0.0)


@inline
def _find_floor(
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
    row: int,
    column: int,
    min_distance: float,
) -> tuple[float, float]:
    """The height and distance of the first floor from a cell towards the sensor, or NaN."""
    x, y = column + 0.5, row + 0.5
    step_count = max(abs(context.origin_x - x), abs(context.origin_y - y), 1.0)
    dx, dy = (context.origin_x - x) / step_count, (context.origin_y - y) / step_count
    step_length = max(math.sqrt(dx * dx + dy * dy), 1.0) * grid.resolution
    for step in range(int(min_distance / step_length) + 1, int(min(step_count, grid.side)) + 1):
        cell = locate_cell(grid, x + step * dx, y + step * dy)
        z = cells.floor_z[cell] if np.isnan(scan.floor_z[cell]) else scan.floor_z[cell]
        if not np.isnan(z):
            return z * 1.0, step * step_length
    return np.nan, np.nan


@helper
def fuse_floor(cells: MapCells, context: ScanContext, scan: ScanCells) -> None:
    """One scalar Kalman filter step for every cell."""
    process, measurement = f32(context.process_variance), f32(context.measurement_variance)
    scan_index = i32(context.scan_index)
    for cell in range(u64(len(scan.floor_z))):
        measured, z = scan.floor_z[cell], cells.floor_z[cell]
        variance = cells.floor_variance[cell] + process
        is_measured, is_consistent = (
            measured == measured,
            abs(measured - z) < f32(_INNOVATION_GATE_M),
        )
        gain = variance / (variance + measurement)
        fused_z = z + gain * (measured - z) if is_consistent else measured
        fused_variance = gain * measurement if is_consistent else measurement
        predicted_z = z if variance < f32(MAX_FLOOR_VARIANCE_M2) else f32(np.nan)
        cells.floor_z[cell] = fused_z if is_measured else predicted_z
        cells.floor_variance[cell] = max(
            fused_variance if is_measured else variance, f32(_MIN_FLOOR_VARIANCE_M2)
        )
        cells.floor_scan[cell] = max(cells.floor_scan[cell], scan_index if is_measured else i32(0))
    for cell in range(u64(len(scan.floor_z))):
        scan.floor_z[cell] = f32(np.nan)
