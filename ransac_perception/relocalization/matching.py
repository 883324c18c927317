"""Match binary descriptors by Hamming distance, and keypoints along the rows of a stereo pair."""

import math

import numpy as np

from ransac_perception.jit import helper, kernel
from ransac_perception.jit.intrinsics import make_elementwise_emitter, register_intrinsic
from ransac_perception.relocalization.descriptors import DESCRIPTOR_WORDS, interpolate_extremum

_INDEX_BITS = 16  # a search key holds the distance above the index, so that one minimum finds both
_NO_MATCH = 256 << _INDEX_BITS
_PATCH_HALF_WIDTH_PX = 4
_PATCH_COLUMNS = (0, 2, 3, 4, 5, 6, 8)
_PATCH_HALF_HEIGHT_PX = 3  # every second row is sampled
_MAX_COST_RATIO = 0.6  # of the best disparity's cost to that of any other minimum
_MAX_RELATIVE_COST = 0.5  # of the patch's variance
_MIN_DISPARITY_PX = 0.7  # below it the depth's relative error exceeds about 20 %


def count_bits(word: np.uint64) -> np.uint64:
    """The number of set bits; one instruction in a kernel."""
    return np.uint64(int(word).bit_count())


register_intrinsic(count_bits, lambda word: (word, word), make_elementwise_emitter("ctpop"))


@kernel
def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Hamming distances (N, M) between two sets of descriptors."""
    distances = np.empty((len(first), len(second)), np.int16)
    words = second.ravel()
    for i in range(len(first)):
        a, b, c, d = first[i, 0], first[i, 1], first[i, 2], first[i, 3]
        row = distances[i]
        for j in range(len(second)):
            start = DESCRIPTOR_WORDS * j
            row[j] = (
                count_bits(a ^ words[start])
                + count_bits(b ^ words[start + 1])
                + count_bits(c ^ words[start + 2])
                + count_bits(d ^ words[start + 3])
            )
    return distances


@helper
def _find_min_key(
    distances: np.ndarray, positions: np.ndarray, x: float, y: float, radius: float, inside: bool
) -> int:
    """The smallest search key among the `positions` (2, M) inside or outside a circle."""
    xs, ys, best = positions[0], positions[1], np.int32(_NO_MATCH)
    center_x, center_y, limit = np.float32(x), np.float32(y), np.float32(radius * radius)
    for j in range(len(distances)):
        dx, dy = xs[j] - center_x, ys[j] - center_y
        key = np.int32((np.int32(distances[j]) << _INDEX_BITS) | j)
        best = min(best, key if (dx * dx + dy * dy <= limit) == inside else np.int32(_NO_MATCH))
    return int(best)


@kernel
def select_matches(
    distances: np.ndarray,
    pixels: np.ndarray,
    predictions: np.ndarray,
    radius: float,
    max_distance: int,
    max_ratio: float,
) -> np.ndarray:
    """Rows of (row, column, distance) of `distances`, with each column used at most once.

    Row i takes its nearest descriptor among the columns' `pixels` within `radius` of
    `predictions[i]`. With `max_ratio` below 1 it must also pass the ratio test, against keypoints
    other than the same corner on another pyramid level.
    """
    positions = np.empty((2, len(pixels)), np.float32)
    for j in range(len(pixels)):
        positions[0, j], positions[1, j] = pixels[j, 0], pixels[j, 1]
    column_keys = np.full(len(pixels), _NO_MATCH)
    for i in range(len(distances)):
        row = distances[i]
        key = _find_min_key(row, positions, predictions[i, 0], predictions[i, 1], radius, True)
        distance, j = key >> _INDEX_BITS, key & ((1 << _INDEX_BITS) - 1)
        if distance > max_distance:
            continue
        if max_ratio < 1.0:
            second = _find_min_key(row, positions, pixels[j, 0], pixels[j, 1], 4.0, False)
            if distance >= max_ratio * (second >> _INDEX_BITS):
                continue
        column_keys[j] = min(column_keys[j], (distance << _INDEX_BITS) | i)
    matches, count = np.empty((len(pixels), 3), np.int64), 0
    for j, key in enumerate(column_keys):
        if key < _NO_MATCH:
            matches[count, 0], matches[count, 1] = key & ((1 << _INDEX_BITS) - 1), j
            matches[count, 2] = key >> _INDEX_BITS
            count += 1
    return matches[:count]


@helper
def _find_min_index(cost_bits: np.ndarray, count: int, excluded: int) -> int:
    """The index of the lowest of `count` (at most 1024) costs over 2 entries from `excluded`."""
    best = largest = np.int32(0x7FFFFC00)
    for k in range(count):
        key = np.int32(cost_bits[k] & largest | k)
        best = min(best, key if np.uint32(k - excluded + 2) > np.uint32(4) else largest)
    return int(best & 1023)


@kernel
def measure_disparities(left: np.ndarray, right: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The disparity at each of `pixels` by zero-mean SSD along its row; NaN if it is not unique."""
    height, width = left.shape
    half_width, half_height = _PATCH_HALF_WIDTH_PX, _PATCH_HALF_HEIGHT_PX
    area = len(_PATCH_COLUMNS) * (half_height + 1)
    disparities = np.full(len(pixels), math.nan)
    sums, costs = np.empty(width, np.float32), np.empty(width, np.float32)
    cost_bits = costs.view(np.int32)  # ordered as the costs are, and integer minima vectorise
    strip = np.empty(width, np.float32)
    for i in range(len(pixels)):
        x, y = int(pixels[i, 0] + 0.5), int(pixels[i, 1] + 0.5)
        if not (
            half_width < x < width - half_width - 1 and half_height <= y < height - half_height
        ):
            continue
        stop = x + 2  # candidate columns; their count is a multiple of the vector loop's step
        count = min(width // 4 // 32 * 32 + 32, stop - half_width)
        start = stop - count
        for k in range(count):
            sums[k], costs[k] = 0.0, 0.0
        patch_sum, patch_squares = np.float32(0.0), np.float32(0.0)
        for row in range(y - half_height, y + half_height + 1, 2):
            source, patch = right[row, start - half_width :], left[row, x - half_width :]
            for k in range(count + 2 * half_width):
                strip[k] = source[k]
            values = (
                np.float32(patch[0]),
                np.float32(patch[2]),
                np.float32(patch[3]),
                np.float32(patch[4]),
                np.float32(patch[5]),
                np.float32(patch[6]),
                np.float32(patch[8]),
            )
            for k in range(count):
                row_sum, row_cost = sums[k], costs[k]
                for tap in range(len(values)):
                    difference = strip[k + _PATCH_COLUMNS[tap]] - values[tap]
                    row_sum, row_cost = row_sum + difference, row_cost + difference * difference
                sums[k], costs[k] = row_sum, row_cost
            for value in values:
                patch_sum, patch_squares = patch_sum + value, patch_squares + value * value
        for k in range(count):
            costs[k] = abs(costs[k] - sums[k] * sums[k] * np.float32(1.0 / area))
        best = _find_min_index(cost_bits, count, -3)
        best_cost, second_cost = costs[best], costs[_find_min_index(cost_bits, count, best)]
        variance = patch_squares - patch_sum * patch_sum / area
        max_cost = min(_MAX_COST_RATIO * second_cost, _MAX_RELATIVE_COST * variance)
        if 0 < best < count - 1 and best_cost < max_cost:
            column = (
                start + best + interpolate_extremum(costs[best - 1], best_cost, costs[best + 1])
            )
            if x - column > _MIN_DISPARITY_PX:
                disparities[i] = x - column
    return disparities
