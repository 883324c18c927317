"""Find repeated points, which any model through them would count as many inliers.

Examples are many matches to one keypoint, and a lidar's missing returns at the origin.
"""

import math

import numpy as np

from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.estimation.sampling import IS_EXCLUDED, RANKING, advance_generator
from ransac_perception.jit import helper, noinline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    broadcast_scalar,
    is_any_lane_set,
    load_lanes,
    where,
)

_PROBED_COUNT = 96  # a point with 4 % of the rows repeats among these with probability 0.9
_MAX_KEYED_COUNT = 16_384  # later points are only looked up, so the table stays in the cache
_MAX_MATCHES_PER_POINT = 2  # the best value on real SIFT matches
_MAX_PIXEL_CELL_PX = 1.0  # matches within one cell share a keypoint
_PIXEL_CELL_RATIO = 2e-3  # to the distance between two points, for inputs in other units
_KEY, _COUNT = range(2)  # the columns of the hash table


@helper
def compute_pixel_cell(points: np.ndarray, ransac: Ransac) -> float:
    """The size of the grid on which pixels are compared; 0 if the data are not pixel matches."""
    cell = 0.0
    for column in range(1, 9 if ransac.dataset.second_row == 2 else 0):
        distance = abs(points[0, column] - points[0, 0]) + abs(points[1, column] - points[1, 0])
        cell += _PIXEL_CELL_RATIO / 8.0 * distance if distance < math.inf else 0.0
    return min(cell, _MAX_PIXEL_CELL_PX)


@helper
def probe_for_repeats(points: np.ndarray, ransac: Ransac, cell: float) -> bool:
    """Whether two of the leading points, on either side of a match, share two coordinates."""
    count, second_row = min(ransac.dataset.point_count, _PROBED_COUNT), ransac.dataset.second_row
    distance = broadcast_scalar(math.inf)
    for row in range(0, second_row + 1, max(second_row, 1)):
        next_row = min(row + 1, points.shape[0] - 2)
        tolerance = cell if row == 0 or next_row == points.shape[0] - 2 else 0.0  # 0 for 3D points
        for column in range(count):
            x, y = points[row, column], points[next_row, column]
            for start in range(column + 1, count, WIDTH):
                other = abs(load_lanes(points, row, start) - x) + abs(
                    load_lanes(points, next_row, start) - y
                )
                distance = where(other - tolerance < distance, other - tolerance, distance)
    return is_any_lane_set(distance < 1e-300)


@helper
def _hash_point(
    points: np.ndarray, first: int, end: int, column: int, inverse_cell: float
) -> np.uint64:
    """A hash of the coordinates in rows [`first`, `end`), on a grid if `inverse_cell` is finite."""
    key = np.uint64(first + 1)
    for row in range(first, end):
        value = points[np.uint64(row), np.uint64(column)]
        value = np.floor(value * inverse_cell) if inverse_cell < math.inf else value
        bits = np.float64(value).view(np.uint64)
        key = advance_generator(key ^ bits ^ (bits >> np.uint64(32)))
    return key


@helper
def _count_key(table: np.ndarray, hash_value: np.uint64, may_insert: bool) -> int:
    """Increment the count of a key in an open-addressing hash table, and return it."""
    key = np.int32(hash_value >> np.uint64(14)) | np.int32(1)
    slot = np.uint64(np.int64(hash_value >> np.uint64(45)) * len(table) >> 19)
    while table[slot, _KEY] != key and table[slot, _KEY] != 0:
        slot = np.uint64(np.int64(slot) + 1 if np.int64(slot) + 1 < len(table) else 0)
    if table[slot, _KEY] == 0 and not may_insert:
        return 1
    table[slot, _KEY] = key
    table[slot, _COUNT] += 1
    return int(table[slot, _COUNT])


@noinline
def mark_repeated_points(
    points: np.ndarray, column_table: np.ndarray, ransac: Ransac, cell: float
) -> None:
    """Set `IS_EXCLUDED` for surplus copies, in the order of `RANKING`, and set `repeated_count`.

    Of matches, identical ones count once, and each point keeps its first two. Of a point set, each
    point keeps as many copies as the (sample size + 2)-th most frequent one has. Discrete data,
    where all points repeat, then keep their frequencies.
    """
    data, end = ransac.dataset, points.shape[0] - 1
    count, second_row = data.point_count, data.second_row
    keyed_count = min(count, _MAX_KEYED_COUNT)
    table = np.empty((keyed_count * (8 if second_row > 0 else 4) + 1, 2), np.int32)
    for slot in range(len(table)):
        table[slot, _KEY] = table[slot, _COUNT] = 0
    second_inverse = 1.0 / cell if end - second_row == 2 else math.inf
    max_copies, position, is_counting = _MAX_MATCHES_PER_POINT, 0, second_row == 0
    while position < count:
        column, may_insert = column_table[RANKING, position], position < keyed_count
        if not column_table[IS_EXCLUDED, column]:
            key, copies = _hash_point(points, second_row, end, column, second_inverse), 0
            if second_row > 0:
                first_key = _hash_point(points, 0, second_row, column, 1.0 / cell)
                is_new = _count_key(table, advance_generator(first_key) + key, may_insert) == 1
                copies = _count_key(table, first_key, may_insert) if is_new else count + max_copies
            if copies <= max_copies:
                copies = _count_key(table, key, may_insert)
            if copies > max_copies and not is_counting:
                column_table[IS_EXCLUDED, column] = 1
                data.repeated_count += 1
        position += 1
        if is_counting and position == keyed_count:
            copies = _pop_kth_largest_count(table, data.sample_size + 2)
            max_copies, position, is_counting = 1 + (copies - 1) * count // keyed_count, 0, False


@helper
def _pop_kth_largest_count(table: np.ndarray, rank: int) -> int:
    """The `rank`-th largest count in `table`, at least 1. All counts are reset to 0."""
    largest = np.empty((rank, 1), np.int32)
    for index in range(rank):
        largest[index, 0] = 1
    for slot in range(len(table)):
        count, table[slot, _COUNT] = table[slot, _COUNT], 0
        for index in range(rank if count > largest[rank - 1, 0] else 0):  # an insertion sort
            if count > largest[index, 0]:
                count, largest[index, 0] = largest[index, 0], count
    return int(largest[rank - 1, 0])
