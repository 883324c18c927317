"""A cumulative histogram of the residuals on a logarithmic scale around the threshold.

One pass builds it. Medians, mixtures and significance tests then take constant time.
"""

import math

import numpy as np

from ransac_perception.estimation.ransac_state import RESIDUAL_ROW, Ransac
from ransac_perception.jit import helper, noinline

_BINS_PER_OCTAVE = 4  # of the squared residual: the top two bits of a float's fraction
_OCTAVES = 32  # on either side of the threshold
BIN_COUNT = 2 * _OCTAVES * _BINS_PER_OCTAVE + 2  # the first and the last are unbounded
_FIRST_BIN_CODE = (1023 - _OCTAVES) * _BINS_PER_OCTAVE - 1


@helper
def _get_bin(ratio: float) -> int:
    """The bin of a squared residual over the squared threshold; NaN goes to the last."""
    code = (np.float64(ratio).view(np.int64) >> 50) & 0x1FFF
    return min(max(int(code) - _FIRST_BIN_CODE, 0), BIN_COUNT - 1)


@helper
def get_upper_edge(index: int) -> float:
    """The upper edge of a bin, as a squared residual over the squared threshold."""
    return np.int64((index + 1 + _FIRST_BIN_CODE) << 50).view(np.float64) if index >= 0 else 0.0


@helper
def fill_histogram(histogram: np.ndarray, points: np.ndarray, ransac: Ransac, count: int) -> None:
    """Fill `histogram` from the first `count` stored residuals."""
    for index in range(BIN_COUNT):
        histogram[index] = 0
    scale = 1.0 / (ransac.options.threshold * ransac.options.threshold)
    for index in range(count):
        histogram[_get_bin(points[RESIDUAL_ROW, index] * scale)] += 1
    total = 0
    for index in range(BIN_COUNT):
        total += histogram[index]
        histogram[index] = total


@noinline
def count_within(histogram: np.ndarray, radius: float) -> float:
    """The number of residuals below `radius` thresholds."""
    index = min(_get_bin(radius * radius), BIN_COUNT - 2)
    previous = histogram[index - 1] if index > 0 else 0
    low, high = get_upper_edge(index - 1), get_upper_edge(index)
    return previous + (histogram[index] - previous) * min(
        (radius * radius - low) / (high - low), 1.0
    )


@noinline
def find_radius(histogram: np.ndarray, count: float) -> float:
    """The radius, in thresholds, that holds `count` residuals."""
    index, last = 0, BIN_COUNT - 1
    while index < last:
        middle = (index + last) // 2
        index, last = (middle + 1, last) if histogram[middle] < count else (index, middle)
    previous = histogram[index - 1] if index > 0 else 0
    low, high = get_upper_edge(index - 1), get_upper_edge(index)
    return math.sqrt(low + (high - low) * (count - previous) / max(histogram[index] - previous, 1))
