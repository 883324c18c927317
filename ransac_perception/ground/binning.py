"""Assign a scan's points to the grid, and summarise each cell from a sample of them.

The sample has about the same size for any sensor, and is thinnest near it, where points are dense.
Few cells then have a reflection as their lowest point, as they would among hundreds of points.
Points are drawn by a hash of their position, so their order does not change the result.
"""

import numpy as np

from ransac_perception.geometry.point_blocks import (
    BLOCK_LENGTH,
    Row,
    apply_matrix_row,
    get_matrix_row,
    load_block,
)
from ransac_perception.geometry.small_matrices import Vector
from ransac_perception.ground.grid import (
    CELLS,
    END_ROW,
    FIRST_ROW,
    NOWHERE,
    ROW_RANGE,
    SECTORS,
    SUBCELLS,
    Image,
    IntegerImage,
    SectorValues,
    compute_position,
    find_subcell,
    get_cell,
    get_index,
    get_offsets,
)
from ransac_perception.ground.numeric_types import f32, i32, i64, u32, u64
from ransac_perception.ground.records import make_record_type
from ransac_perception.ground.scan_state import ScanReport
from ransac_perception.jit import helper, inline, kernel, noinline

EMPTY = f32(1e6)  # the z of a cell without points
STREAMS = 4  # the sample is read at this many positions in turn, as neighbours share a cell
# Points higher above a cell's lowest are a ceiling or a canopy. Far beams are over a metre apart.
_HEADROOM_M = np.maximum(f32(1), f32(0.05) * ROW_RANGE)
_MAX_COORDINATE_M = 8000.0
_MIN_COORDINATE_M = 1e-6  # a point nearer to the origin is a missing return
_KEY_STEPS_PER_M = 4096
_SAMPLING_RATE_PER_M = 3500  # a point is drawn with the probability (range + 2 m) * this / points
_PROBE_COUNT = 128
_EMPTY_KEY = np.iinfo(np.int32).max


class Cells:
    """The sample's points in each cell, in the level frame. See `make_key` for the keys."""

    count: IntegerImage
    low_key: IntegerImage
    top_key: IntegerImage  # of the highest point within `_HEADROOM_M` of the lowest
    x: Image  # midway between those two points
    y: Image
    z: Image  # `EMPTY` if there are none
    z_range: Image
    flat_z: Image  # z where the cell may be bare ground, or else `EMPTY`
    mask: SectorValues  # scratch memory


CELLS_TYPE = make_record_type(Cells)


@inline
def make_key(z: float) -> int:
    """A height as an integer whose lowest four bits are free for the subcell."""
    return i32(i32(z * f32(_KEY_STEPS_PER_M)) * SUBCELLS)


@inline
def get_key_z(key: int) -> float:
    return f32(i32(key >> 4)) / f32(_KEY_STEPS_PER_M)


@inline
def get_sampled_point(sample: np.ndarray, index: int) -> tuple[int, int]:
    """The cell and the key."""
    return u32(sample[u64(2) * u64(index)]), sample[u64(2) * u64(index) + u64(1)]


@inline
def get_stream_length(sample_size: int) -> int:
    return u64((i64(sample_size) + STREAMS - 1) // STREAMS)


@inline
def compute_sample_weight(distance: float, thinning: float) -> float:
    """The number of points that a sampled one represents at this range."""
    return max(f32(thinning) / (distance + f32(2)), f32(1))


@kernel
def bin_scan(
    values: np.ndarray,
    stride: int,
    level_from_cloud: np.ndarray,
    body_from_cloud: np.ndarray,
    subcells: np.ndarray,
    zs: np.ndarray,
    sample: np.ndarray,
    cell_records: np.ndarray,
    reports: np.ndarray,
) -> None:
    """Fill the last five arguments. A point's x, y, z start at every `stride`th of `values`.

    `body_from_cloud` maps the robot's body onto the cube from -1 to 1, or is zero. The sample is
    padded to a multiple of `STREAMS` with points that are `NOWHERE`.
    """
    block, entries = np.empty((3, BLOCK_LENGTH), f32), np.empty(2 * BLOCK_LENGTH, i32)
    packed_entries, packed_sample = entries.view(i64), sample.view(i64)
    report, size = reports[0], u64(0)
    _probe_points(values, stride, len(zs), report)
    for start in range(0, len(zs), BLOCK_LENGTH):
        first, count = u64(start), u64(min(BLOCK_LENGTH, len(zs) - start))
        load_block(values, stride, first, count, block)
        if body_from_cloud[0, 0] or body_from_cloud[0, 1] or body_from_cloud[0, 2]:
            _invalidate_body_points(block, count, body_from_cloud)
        _transform_points(block, first, count, level_from_cloud, zs)
        _find_subcells(block, first, count, subcells)
        _draw_points(block, first, count, f32(report.thinning), subcells, zs, entries)
        size = _append_entries(packed_entries, count, packed_sample, size)
    for index in range(u64(STREAMS)):
        packed_sample[size + index] = NOWHERE
    report.sample_size = size
    _accumulate_cells(sample, size, cell_records[0])
    report.end_row = _decode_cells(cell_records[0])
    report.max_range = ROW_RANGE[report.end_row - 1]


@noinline
def _probe_points(values: np.ndarray, stride: int, count: int, report: ScanReport) -> None:
    """Estimate the number of returns, and the fraction of points that are arbitrary bytes."""
    returns = corrupt = 0
    for probe in range(_PROBE_COUNT if count else 0):
        index = int(probe * 0.6180339887 % 1 * count) * stride
        x, y, z = abs(values[index]), abs(values[index + 1]), abs(values[index + 2])
        returns += 0 < x + y + z < np.inf
        # Some drivers mark a missing return by one huge value in all three coordinates.
        corrupt += (1e9 < x + y + z < np.inf and not x == y == z) or 0 < x + y + z < 1e-12
    report.return_count = returns * count / _PROBE_COUNT
    report.corrupt_fraction = corrupt / max(returns, 1)
    report.thinning = 1.0  # a power of 2, so that a few more returns change nothing
    while 1.5 * report.thinning * _SAMPLING_RATE_PER_M < report.return_count:
        report.thinning *= 2


@inline
def _get_rows(matrix: np.ndarray) -> tuple[Row, Row, Row]:
    return get_matrix_row(matrix, 0), get_matrix_row(matrix, 1), get_matrix_row(matrix, 2)


@inline
def _transform_point(rows: tuple[Row, Row, Row], point: Vector) -> Vector:
    x, y, z = point
    return (
        apply_matrix_row(rows[0], x, y, z),
        apply_matrix_row(rows[1], x, y, z),
        apply_matrix_row(rows[2], x, y, z),
    )


@helper
def _invalidate_body_points(block: np.ndarray, count: int, body_from_cloud: np.ndarray) -> None:
    rows = _get_rows(body_from_cloud)
    for i in range(count):
        point = block[0, i], block[1, i], block[2, i]
        x, y, z = _transform_point(rows, point)
        block[0, i] = point[0] if max(abs(x), abs(y), abs(z)) > f32(1) else f32(np.nan)


# The next three are one computation, in short loops whose iterations the processor can overlap.
@helper
def _transform_points(
    block: np.ndarray, start: int, count: int, pose: np.ndarray, zs: np.ndarray
) -> None:
    """Set the block's rows to x, y and range in the level frame. The range is NaN if invalid."""
    rows = _get_rows(pose)
    for i in range(count):
        point = block[0, i], block[1, i], block[2, i]
        x, y, z = _transform_point(rows, point)
        is_return = abs(point[0]) + abs(point[1]) + abs(point[2]) > f32(_MIN_COORDINATE_M)
        is_valid = is_return & (abs(x) + abs(y) + abs(z) < f32(_MAX_COORDINATE_M))
        block[0, i], block[1, i], zs[start + i] = x, y, z
        block[2, i] = np.sqrt(f32(x * x + y * y)) if is_valid else f32(np.nan)


@helper
def _find_subcells(block: np.ndarray, start: int, count: int, subcells: np.ndarray) -> None:
    for i in range(count):
        subcell = find_subcell(block[0, i], block[1, i], block[2, i])
        subcells[start + i] = subcell if block[2, i] >= f32(0) else u32(NOWHERE)


@helper
def _draw_points(
    block: np.ndarray,
    start: int,
    count: int,
    thinning: float,
    subcells: np.ndarray,
    zs: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Write each drawn point's cell and key to `entries`, and zeros for the other points."""
    for i in range(count):
        subcell, z = subcells[start + i], zs[start + i]
        projection = f32(73.137) * block[0, i] + f32(119.541) * block[1, i] + f32(47.713) * z
        is_drawn = (projection - np.floor(projection)) * thinning < block[2, i] + f32(2)
        key = make_key(z if is_drawn else f32(0)) | subcell % u32(SUBCELLS)
        entries[u64(2) * i] = get_cell(subcell) & -i32(is_drawn)
        entries[u64(2) * i + u64(1)] = key & -i32(is_drawn)


@helper
def _append_entries(entries: np.ndarray, count: int, sample: np.ndarray, size: int) -> int:
    for i in range(count):
        entry = sample[size] = entries[i]
        size += u64(entry != NOWHERE)
    return size


@helper
def _accumulate_cells(sample: np.ndarray, size: int, cells: Cells) -> None:
    length, low, top, ceiling = get_stream_length(size), cells.low_key, cells.top_key, cells.z
    for cell in range(CELLS):
        low[cell], cells.count[cell] = _EMPTY_KEY, 0
    for index in range(length):
        for stream in range(u64(STREAMS)):
            cell, key = get_sampled_point(sample, stream * length + index)
            low[cell] = min(low[cell], key)
            cells.count[cell] += i32(1)
    cells.count[NOWHERE] = 0
    for row in range(FIRST_ROW, END_ROW):
        headroom = f32(make_key(_HEADROOM_M[row]))
        for sector in range(SECTORS):
            cell = get_index(row, sector)
            top[cell], ceiling[cell] = low[cell], f32(low[cell]) + headroom
    for index in range(length):
        for stream in range(u64(STREAMS)):
            cell, key = get_sampled_point(sample, stream * length + index)
            top[cell] = max(top[cell], key if f32(key) < ceiling[cell] else i32(-_EMPTY_KEY))


@helper
def _decode_cells(cells: Cells) -> int:
    """Fill the float images from the keys, and return the end of the occupied rows."""
    end_row = FIRST_ROW
    for row in range(FIRST_ROW, END_ROW):
        count = i32(0)
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            low, top, is_occupied = cells.low_key[cell], cells.top_key[cell], cells.count[cell] > 0
            (low_radial, low_lateral), (top_radial, top_lateral) = (
                get_offsets(low),
                get_offsets(top),
            )
            cells.x[cell], cells.y[cell] = compute_position(
                row,
                sector,
                f32(0.5) * (low_radial + top_radial),
                f32(0.5) * (low_lateral + top_lateral),
            )
            cells.z[cell] = f32(0.5) * (get_key_z(low) + get_key_z(top)) if is_occupied else EMPTY
            cells.z_range[cell] = get_key_z(top) - get_key_z(low) if is_occupied else EMPTY
            count = i32(count | cells.count[cell])
        end_row = row + 1 if count else end_row
    return end_row


def allocate_cells() -> np.ndarray:
    """A `Cells` record whose padding rows are empty."""
    cells = np.zeros(1, CELLS_TYPE)
    cells["z"] = cells["z_range"] = cells["flat_z"] = EMPTY
    return cells
