"""Reduce a labelled scan to one record a map cell, and to a sample of its rays."""

from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.point_blocks import (
    BLOCK_LENGTH,
    apply_matrix_row,
    get_matrix_row,
    load_block,
)
from ransac_perception.ground.elevation_map_cells import MapCells, MapGrid, ScanContext, locate_cell
from ransac_perception.ground.elevation_map_rays import MAX_RAY_COUNT, Rays
from ransac_perception.ground.labeling import Label
from ransac_perception.ground.numeric_types import f32, i32, i64, u8, u32, u64
from ransac_perception.jit import helper, inline

INVALID, GROUND, OBSTACLE, DROP = map(u8, Label)
# Columns of `ScanCells.hits`.
MIN_Z = 0
MAX_Z = 1
MIN_HEIGHT = 2
_FLOOR_TOLERANCE_M = 0.05
_MAX_OVERSHOOT_M = 0.1
_SURFACE_TOLERANCE_M = 0.015  # the error of the segmenter's surface on a smooth floor


class LabelledPoints(NamedTuple):
    values: np.ndarray  # from `flatten_points`
    stride: int
    labels: np.ndarray
    heights: np.ndarray  # above the local ground


class ScanCells(NamedTuple):
    """What one scan shows of each cell. The update resets the entries that it consumes."""

    floor_z: np.ndarray  # of one ground return, or NaN
    flags: np.ndarray  # the number of obstacle returns; later steps reuse it, and leave zeros
    indices: np.ndarray  # scratch
    hits: np.ndarray  # (cells, 3): the extent of the obstacle returns
    drop_z: np.ndarray  # of the floor that a ray has passed through, or NaN
    # A helper that allocates keeps its reference counting, which would double the update's time.
    block: np.ndarray
    block_indices: np.ndarray

    @classmethod
    def allocate(cls, side: int) -> "ScanCells":
        count = side * side + 1
        floor_z, drop_z = np.full(count, np.nan, f32), np.full(count, np.nan, f32)
        flags, indices = np.zeros(count + -count % 8, u8), np.zeros(count + 8, u32)
        hits = np.tile(f32([np.inf, -np.inf, np.inf]), (count, 1))
        blocks = np.empty((4, BLOCK_LENGTH), f32), np.empty((2, BLOCK_LENGTH), u32)
        return cls(floor_z, flags, indices, hits, drop_z, *blocks)


@helper
def bin_points(
    points: LabelledPoints,
    grid_from_sensor: np.ndarray,
    origin_z: float,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
    rays: Rays,
) -> int:
    """Fill `scan` and `rays.ends`. Returns the number of rays."""
    block, indices, floor_z = scan.block, scan.block_indices, scan.floor_z
    point_count, ray_count = len(points.labels), u64(0)
    # An odd step does not alias with 2^n beams, and its phase changes with each scan.
    ray_step = u64(2 * point_count // MAX_RAY_COUNT | 1)
    next_ray = u64(context.scan_index) % ray_step
    outside = u32(grid.side * grid.side)
    for block_start in range(0, point_count, BLOCK_LENGTH):
        start, count = u64(block_start), u64(min(BLOCK_LENGTH, point_count - block_start))
        load_block(points.values, points.stride, start, count, block)
        _transform_block(count, grid_from_sensor, context, block)
        _locate_block(points, start, count, grid, context, block, indices)
        for i in range(count):
            floor_z[indices[0, i]] = block[2, i]
        _record_hits(points, start, count, block, indices, outside, scan)
        if _has_drop(points.labels, start, count):
            _record_crossings(points, start, count, block, origin_z, cells, grid, context, scan)
        labels, ends = points.labels, rays.ends
        while next_ray < start + count:
            for axis in range(3):
                ends[axis, ray_count] = block[axis, next_ray - start]
            ray_count += u64(labels[next_ray] != INVALID)
            next_ray += ray_step
    scan.floor_z[outside] = scan.drop_z[outside] = np.nan
    return i64(ray_count)


@helper
def _transform_block(
    count: int, grid_from_sensor: np.ndarray, context: ScanContext, block: np.ndarray
) -> None:
    """Transform `block` to grid coordinates. Its last row is x, or -1 beyond the range limits."""
    to_x, to_y = get_matrix_row(grid_from_sensor, 0), get_matrix_row(grid_from_sensor, 1)
    to_z = get_matrix_row(grid_from_sensor, 2)
    min_squared, max_squared = f32(context.min_range**2), f32(context.max_range**2)
    for i in range(count):
        a, b, c = block[0, i], block[1, i], block[2, i]
        x, squared_range = apply_matrix_row(to_x, a, b, c), a * a + b * b + c * c
        block[0, i], block[1, i] = x, apply_matrix_row(to_y, a, b, c)
        block[2, i] = apply_matrix_row(to_z, a, b, c)
        is_in_range = (squared_range >= min_squared) & (squared_range <= max_squared)
        block[3, i] = x if is_in_range else f32(-1)


@helper
def _locate_block(
    points: LabelledPoints,
    start: int,
    count: int,
    grid: MapGrid,
    context: ScanContext,
    block: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Set `indices[0]` to the cells of the ground returns and `[1]` to those of the obstacles.

    Every other entry is the outside index.
    """
    heights, labels, clearance = points.heights, points.labels, f32(context.clearance)
    side, outside = f32(grid.side), i32(grid.side * grid.side)
    row_offset, column_offset = f32(grid.row_offset), f32(grid.column_offset)
    origin_x, origin_y = f32(context.origin_x), f32(context.origin_y)
    max_product = f32((_MAX_OVERSHOOT_M * context.origin_height / grid.resolution) ** 2)
    for i in range(count):
        x, y, label, height = block[3, i], block[1, i], labels[start + i], heights[start + i]
        is_inside = (x >= f32(0)) & (x < side) & (y >= f32(0)) & (y < side)
        row, column = np.floor(y) + row_offset, np.floor(x) + column_offset
        row = row - (side if row >= side else f32(0))
        column = column - (side if column >= side else f32(0))
        cell = i32(row * side + column if is_inside else side * side)  # exact up to 2^24
        # A return under the surface at a grazing angle has a range that is too long, so the floor
        # may end before it. The excess is -height * distance / origin_height.
        squared_distance = (x - origin_x) * (x - origin_x) + (y - origin_y) * (y - origin_y)
        is_too_far = height * height * squared_distance > max_product
        is_too_far &= height < f32(-_SURFACE_TOLERANCE_M)
        indices[0, i] = cell if (label == GROUND) & (not is_too_far) else outside
        indices[1, i] = cell if (label == OBSTACLE) & (not height > clearance) else outside


@helper
def _record_hits(
    points: LabelledPoints,
    start: int,
    count: int,
    block: np.ndarray,
    indices: np.ndarray,
    outside: int,
    scan: ScanCells,
) -> None:
    hits, flags, heights, hit_count = scan.hits, scan.flags, points.heights, u64(0)
    if not _has_other_value(indices, count, outside):
        return
    for i in range(count):
        indices[0, hit_count] = i
        hit_count += u64(indices[1, i] != outside)
    for k in range(hit_count):
        point = u64(indices[0, k])
        cell, z, height = indices[1, point], block[2, point], heights[start + point]
        flags[cell] = min(flags[cell] + 1, 255)
        low, high, lowest = hits[cell, MIN_Z], hits[cell, MAX_Z], hits[cell, MIN_HEIGHT]
        hits[cell, MIN_Z], hits[cell, MAX_Z] = z if z < low else low, z if z > high else high
        hits[cell, MIN_HEIGHT] = height if height < lowest else lowest


@inline
def _has_other_value(indices: np.ndarray, count: int, value: int) -> bool:
    difference = u32(0)
    for i in range(count):
        difference = u32(difference | (indices[1, i] ^ value))
    return difference != 0


@inline
def reset_hits(hits: np.ndarray, cell: int) -> None:
    hits[cell, MIN_Z], hits[cell, MAX_Z], hits[cell, MIN_HEIGHT] = np.inf, -np.inf, np.inf


@helper
def _has_drop(labels: np.ndarray, start: int, count: int) -> bool:
    has_drop = False
    for i in range(count):
        has_drop |= labels[start + i] == DROP
    return has_drop


@helper
def _record_crossings(
    points: LabelledPoints,
    start: int,
    count: int,
    block: np.ndarray,
    origin_z: float,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
) -> None:
    """Record a drop where the ray to a lower level passes through floor that the map holds."""
    for i in range(count):
        height = points.heights[start + i]
        level = block[2, i] - height
        if points.labels[start + i] == DROP and height < -context.drop_height and origin_z > level:
            fraction = (origin_z - level) / (origin_z - block[2, i])
            x = context.origin_x + fraction * (block[0, i] - context.origin_x)
            y = context.origin_y + fraction * (block[1, i] - context.origin_y)
            cell = locate_cell(grid, x, y)
            if abs(cells.floor_z[cell] - level) < _FLOOR_TOLERANCE_M:
                scan.drop_z[cell] = level
