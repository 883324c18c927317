"""A polar grid around the sensor, whose rows deepen with range as a lidar's ring spacing does.

A row is 0.2 m deep at the sensor and 0.6 m at 10 m, and any range fits. A cell has 4 x 4 subcells,
and a subcell's centre stands for the x and y of its points. An image holds the rows end to end,
with empty rows before and after them, so filters need no bounds checks. Across the seam behind
the sensor, a cell's lateral neighbour is therefore in the adjacent row.
"""

import math
from typing import Annotated

import numpy as np

from ransac_perception.ground.numeric_types import f32, i32, u32, u64
from ransac_perception.jit import inline

SECTORS = 128
SECTOR_ANGLE = 2 * math.pi / SECTORS
FIRST_ROW = 5  # the padding covers the margin of a region's window
RANGE_ROWS = 64
END_ROW = FIRST_ROW + RANGE_ROWS
SEED_ROW = END_ROW + FIRST_ROW + 1  # the three rows from here hold the seed plane's cells
ROWS = SEED_ROW + 3
CELLS = ROWS * SECTORS
SUBCELLS = 16  # in a cell: 4 subrows of 4
NOWHERE = 0  # the subcell and the cell of invalid points
_HALF_ROWS_RANGE_M = 14.0  # half of the rows are nearer than this
_IMAGE_LENGTH = CELLS + 80  # so that images start on different cache sets

Image = Annotated[np.ndarray, np.float32, _IMAGE_LENGTH]
IntegerImage = Annotated[np.ndarray, np.int32, _IMAGE_LENGTH]
SectorValues = Annotated[np.ndarray, np.float32, SECTORS]


def _compute_ranges(rows: np.ndarray) -> np.ndarray:
    fraction = np.clip((rows - FIRST_ROW) / RANGE_ROWS, 0.001, 0.999)
    return (_HALF_ROWS_RANGE_M * fraction / (1 - fraction)).astype(f32)


ROW_RANGE = _compute_ranges(np.arange(ROWS) + 0.5)
ROW_START = _compute_ranges(np.arange(ROWS + 1))
ROW_DEPTH = (ROW_RANGE + _HALF_ROWS_RANGE_M) ** 2 / f32(_HALF_ROWS_RANGE_M * RANGE_ROWS)
SUBROW_RANGE = _compute_ranges((np.arange(4 * ROWS) + 0.5) / 4)
# The number of sectors that are as wide as the row is deep.
SQUARE_STRIDE = np.clip(np.round(ROW_DEPTH / (ROW_RANGE * SECTOR_ANGLE)), 1, 8).astype(u64)
_AZIMUTHS = (np.arange(SECTORS) + 0.5) * SECTOR_ANGLE - math.pi
SECTOR_COS = np.cos(_AZIMUTHS).astype(f32)
SECTOR_SIN = np.sin(_AZIMUTHS).astype(f32)


@inline
def find_subrow(distance: float) -> int:
    """The subrow at a horizontal range of at most some kilometres."""
    fraction = distance / (distance + f32(_HALF_ROWS_RANGE_M))
    return i32(fraction * f32(4 * RANGE_ROWS) + f32(4 * FIRST_ROW))


@inline
def find_subcell(x: float, y: float, distance: float) -> int:
    """The azimuth is a polynomial approximation of atan2, with an error under 0.001 rad."""
    t = (abs(y) - abs(x)) / (abs(x) + abs(y) + f32(1e-9))
    arctangent = t * (f32(81.12) + t * t * (f32(-23.6) + t * t * f32(6.47)))
    in_half = f32(64) + arctangent if x >= f32(0) else f32(192) - arctangent
    column = i32(f32(256) + in_half if y >= f32(0) else f32(256) - in_half)
    subrow = find_subrow(distance)
    return u32(
        (subrow >> 2) * (SECTORS * SUBCELLS)
        + (subrow & 3) * 4
        + (column >> 2) * SUBCELLS
        + (column & 3)
    )


@inline
def get_cell(subcell: int) -> int:
    return u32(u32(subcell) // u32(SUBCELLS))


@inline
def get_subrow(subcell: int) -> int:
    return subcell // (SECTORS * SUBCELLS) * 4 + (subcell >> 2 & 3)


@inline
def get_offsets(subcell: int) -> tuple[float, float]:
    """From a cell's centre to a subcell's, in rows and in sectors. Only four bits are read."""
    return f32(i32(subcell & 12)) / f32(16) - f32(0.375), f32(i32(subcell & 3)) / f32(4) - f32(
        0.375
    )


@inline
def compute_position(row: int, sector: int, radial: float, lateral: float) -> tuple[float, float]:
    """The x and y at offsets from a cell's centre, in rows and in sectors."""
    distance, angle = ROW_RANGE[row] + radial * ROW_DEPTH[row], lateral * f32(SECTOR_ANGLE)
    cos, sin = SECTOR_COS[sector], SECTOR_SIN[sector]
    return distance * (cos - angle * sin), distance * (sin + angle * cos)


@inline
def get_index(row: int, sector: int) -> int:
    """The cell, unsigned so that loops over the sectors vectorise."""
    return u64(u64(row) * u64(SECTORS) + u64(sector))
