"""The arrays of the elevation map, and the grid that indexes them.

The map is a square window on a ring buffer, so following the robot moves no data. Kernels work
in grid coordinates: x and y in cells from the window's corner, and z in metres.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from ransac_perception.ground.numeric_types import f32, i64, u32, u64
from ransac_perception.jit import helper, inline, kernel


class CellState(enum.IntEnum):
    UNKNOWN = 0
    FREE = 1
    OBSTACLE = 2
    DROP = 3


# A cell has one layer of each kind. A low obstacle has its own, so that it is kept when a person
# who stepped over it is cleared.
LOW_LAYER = 0
TALL_LAYER = 1
DROP_LAYER = 2
HIT_CONFIDENCE = 2  # added by a scan with a hit; a scan with a ray through the cell subtracts 1
MAX_CONFIDENCE = 4  # so anything that has left is cleared within 4 scans
_MAX_INTERPOLATED_STEP_M = 0.08
_UNKNOWN, _FREE, _OBSTACLE, _DROP = map(int, CellState)


class MapCells(NamedTuple):
    """The last axis is the cell's index. Its final entry stands for every cell outside the map."""

    floor_z: np.ndarray  # NaN if no floor is known
    floor_variance: np.ndarray
    floor_scan: np.ndarray  # the index of the last scan with a floor return
    hit_scan: np.ndarray  # the same for an obstacle or a drop
    confidence: np.ndarray  # (3, cells) by layer; 0 if the layer is empty
    bottom_z: np.ndarray  # (3, cells)
    top_z: np.ndarray  # (3, cells)

    @classmethod
    def allocate(cls, side: int) -> "MapCells":
        count = side * side + 1
        return cls(
            np.full(count, np.nan, f32),
            np.zeros(count, f32),
            np.zeros(count, np.int32),
            np.zeros(count, np.int32),
            np.zeros((3, count), np.uint8),
            np.zeros((3, count), f32),
            np.zeros((3, count), f32),
        )


class MapGrid(NamedTuple):
    side: int
    resolution: float
    row_offset: int  # of the window's corner in the ring buffer
    column_offset: int


class ScanContext(NamedTuple):
    """What the kernels know of the current scan, in grid coordinates."""

    scan_index: int
    stationary_since: int  # the index of the first scan from the current viewpoint
    row_shift: int  # of the window since the last scan
    column_shift: int
    origin_x: float  # of the rays
    origin_y: float
    origin_height: float  # above the ground
    min_range: float
    max_range: float
    clearance: float  # points higher above the ground are no obstacles
    max_slope: float
    drop_height: float
    measurement_variance: float
    process_variance: float


class CellSummary(NamedTuple):
    """(side, side) arrays, indexed by y and then x."""

    state: np.ndarray
    height: np.ndarray
    variance: np.ndarray
    is_retained: np.ndarray  # occupied with high confidence, but not hit by the latest scans


@inline
def get_cell_index(grid: MapGrid, row: int, column: int) -> int:
    side = grid.side
    if u64(row) >= u64(side) or u64(column) >= u64(side):
        return u64(side * side)
    row, column = row + grid.row_offset, column + grid.column_offset
    row, column = row - (side if row >= side else 0), column - (side if column >= side else 0)
    return u64(row * side + column)


@inline
def get_row_and_column(grid: MapGrid, cell: int) -> tuple[int, int]:
    """The inverse of `get_cell_index`."""
    ring_row = i64(u32(cell) // u32(grid.side))
    row, column = ring_row - grid.row_offset, i64(cell) - ring_row * grid.side - grid.column_offset
    return row + (grid.side if row < 0 else 0), column + (grid.side if column < 0 else 0)


@helper
def list_flagged_cells(flags: np.ndarray, indices: np.ndarray) -> int:
    """Write the positions of the nonzero `flags` to `indices`, and return their number."""
    words, count = flags.view(np.uint64), u64(0)
    for word in range(u64(len(words))):
        if words[word]:
            for cell in range(u64(8) * word, u64(8) * word + u64(8)):
                indices[count] = cell
                count += u64(flags[cell] != 0)
    return count


@helper
def erase_entering_cells(cells: MapCells, grid: MapGrid, row_shift: int, column_shift: int) -> None:
    """Erase the cells that a shift of the window has brought into it."""
    side = grid.side
    for row in range(side):
        first, stop = (
            (max(side - column_shift, 0), side) if column_shift > 0 else (0, -column_shift)
        )
        if not 0 <= row + row_shift < side:
            first, stop = 0, side
        for column in range(first, min(stop, side)):
            cell = get_cell_index(grid, row, column)
            cells.floor_z[cell] = np.nan
            for layer in range(3):
                cells.confidence[layer, cell] = 0


@inline
def locate_cell(grid: MapGrid, x: float, y: float) -> int:
    """The index of the cell at a finite position."""
    return get_cell_index(grid, math.floor(y), math.floor(x))


@inline
def is_occupied(cells: MapCells, cell: int) -> bool:
    confidence = cells.confidence
    return (
        confidence[LOW_LAYER, cell] | confidence[TALL_LAYER, cell] | confidence[DROP_LAYER, cell]
    ) > 0


@kernel
def summarize_cells(
    cells: MapCells,
    grid: MapGrid,
    offset_plane: np.ndarray,
    first_recent_scan: int,
    hit_variance: float,
    summary: CellSummary,
) -> None:
    """Fill `summary`. Heights get the plane a x + b y + c of `offset_plane` added."""
    for row in range(grid.side):
        for column in range(grid.side):
            cell = get_cell_index(grid, row, column)
            z, variance = cells.floor_z[cell], cells.floor_variance[cell]
            state, is_retained = _FREE, False
            if is_occupied(cells, cell):
                state, z, variance = _DROP, cells.top_z[DROP_LAYER, cell], f32(hit_variance)
                for layer in range(2):
                    if cells.confidence[layer, cell]:
                        state, z = _OBSTACLE, cells.top_z[layer, cell]
                for layer in range(3):
                    is_retained |= cells.confidence[layer, cell] >= HIT_CONFIDENCE
                is_retained &= cells.hit_scan[cell] < first_recent_scan
            elif np.isnan(z):
                z, variance = _interpolate_floor(cells, grid, row, column)
                state = _UNKNOWN if np.isnan(z) else _FREE
            offset = offset_plane[0] * (column + 0.5) + offset_plane[1] * (row + 0.5)
            summary.state[row, column] = state
            summary.height[row, column] = z + offset + offset_plane[2]
            summary.variance[row, column] = variance
            summary.is_retained[row, column] = is_retained


@inline
def _interpolate_floor(
    cells: MapCells, grid: MapGrid, row: int, column: int
) -> tuple[float, float]:
    """The height and variance in a gap of one cell between two free cells, or NaN."""
    for axis in range(2):
        before = get_cell_index(grid, row - axis, column - 1 + axis)
        after = get_cell_index(grid, row + axis, column + 1 - axis)
        step = cells.floor_z[after] - cells.floor_z[before]
        if abs(step) < _MAX_INTERPOLATED_STEP_M and not (
            is_occupied(cells, before) or is_occupied(cells, after)
        ):
            variance = cells.floor_variance[before] + cells.floor_variance[after]
            return cells.floor_z[before] + f32(0.5) * step, variance
    return f32(np.nan), f32(np.nan)
