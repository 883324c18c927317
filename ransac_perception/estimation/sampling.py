"""Minimal samples: uniform, by PROSAC (Chum and Matas, 2005) or by the user's weights."""

import math

import numpy as np

from ransac_perception.estimation.model_interface import MAX_SAMPLE_SIZE, ModelDimensions
from ransac_perception.estimation.ransac_state import RESIDUAL_ROW, Ransac
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import WIDTH, load_lanes, store_lanes
from ransac_perception.jit.stack_arrays import allocate_integers

# The rows of a `column_table`, an int32 array with one column for each point.
INPUT_ROW = 0  # the index of the point in the user's array
DRAW_COUNT = 1  # each column's count minus the previous column's
IS_EXCLUDED = DRAW_COUNT  # until the search starts
RANKING = 2  # column indices, best first
CUMULATIVE_WEIGHT = 3

INLIER_SUBSET_SIZE = 64  # inliers that inner samples are drawn from
_PROSAC_GROWTH_TRIALS = 20_000  # after which PROSAC samples from all points
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
_HIGH_WORD_SHIFT = np.uint64(32)


@helper
def advance_generator(state: np.uint64) -> np.uint64:
    """One step of Knuth's 64-bit linear congruential generator. Use only its high bits."""
    return state * _MULTIPLIER + _INCREMENT


@helper
def seed_generator(seed: int) -> np.uint64:
    """A generator state, such that consecutive seeds give uncorrelated streams."""
    state = np.uint64(seed)
    for _ in range(3):
        state = advance_generator(state ^ (state >> _HIGH_WORD_SHIFT))
    return state


@inline
def convert_to_index(state: np.uint64, count: int) -> int:
    """The uniform integer in [0, `count`) for a generator state."""
    return int(np.int64(state >> _HIGH_WORD_SHIFT) * count) >> 32


@inline
def draw_index(ransac: Ransac, count: int) -> int:
    ransac.state.generator = advance_generator(ransac.state.generator)
    return convert_to_index(ransac.state.generator, count)


@inline
def draw_distinct_indices(ransac: Ransac, count: int, size: int, indices: np.ndarray) -> None:
    """Write `size` distinct integers in [0, `count`) to `indices`, by Floyd's algorithm."""
    for slot in range(size):
        last = count - size + slot
        index = draw_index(ransac, last + 1)
        for earlier in range(slot):
            index = last if indices[earlier] == index else index
        indices[slot] = index


@helper
def compute_prosac_pool_size(ransac: Ransac, trials: float) -> int:
    """The number of best-ranked points that PROSAC samples from after `trials` trials."""
    count, size = ransac.dataset.point_count, ransac.dataset.sample_size
    fraction = min(trials / _PROSAC_GROWTH_TRIALS, 1.0) ** (1.0 / size)
    return count if fraction == 1.0 else max(size, int(min(size + 0.5 * trials, count * fraction)))


@inline
def draw_samples(
    points: np.ndarray,
    column_table: np.ndarray | None,
    ransac: Ransac,
    dimensions: ModelDimensions,
    lane_count: int,
    is_inner: bool,
    samples: np.ndarray,
) -> None:
    """Fill the first `lane_count` lanes of `samples`, and set the others to NaN.

    With a `column_table` the columns are fully shuffled, so lane k takes lane 0's sample shifted by
    k columns. Each lane is then uniform, and a batch costs one vector load for each coordinate.
    """
    count, columns = ransac.dataset.point_count, allocate_integers(MAX_SAMPLE_SIZE)
    if column_table is None:  # Numba prunes this branch or the other
        for lane in range(lane_count):
            draw_distinct_indices(ransac, count, dimensions.sample_size, columns)
            for slot in range(dimensions.sample_size):
                for row in range(dimensions.coordinate_count):
                    samples[row, slot * WIDTH + lane] = points[row, np.uint64(columns[slot])]
    if column_table is not None:
        draw_distinct_indices(ransac, count, dimensions.sample_size, columns)
        for slot in range(dimensions.sample_size):
            first = columns[slot]
            if first + WIDTH <= count:
                for row in range(dimensions.coordinate_count):
                    store_lanes(samples, row, slot * WIDTH, load_lanes(points, row, first))
            else:
                _copy_wrapped_columns(points, first, count, samples, slot * WIDTH)
        _guide_and_count_samples(
            points, column_table, ransac, columns, lane_count, is_inner, samples
        )
    for lane in range(lane_count, WIDTH):
        for slot in range(dimensions.sample_size):
            samples[0, slot * WIDTH + lane] = math.nan


@noinline
def _copy_wrapped_columns(
    points: np.ndarray, column: int, count: int, samples: np.ndarray, start: int
) -> None:
    for lane in range(start, start + WIDTH):
        copy_column(points, column, samples, lane)
        column = column + 1 if column + 1 < count else 0


@inline
def copy_column(points: np.ndarray, column: int, output: np.ndarray, output_column: int) -> None:
    """Copy one point's coordinates. Unsigned indices avoid Numba's test for negative ones."""
    for row in range(np.uint64(points.shape[0] - 1)):
        output[row, np.uint64(output_column)] = points[row, np.uint64(column)]


@noinline
def _guide_and_count_samples(
    points: np.ndarray,
    column_table: np.ndarray,
    ransac: Ransac,
    first_columns: np.ndarray,
    lane_count: int,
    is_inner: bool,
    samples: np.ndarray,
) -> None:
    """Replace the lanes that a ranking or weights control, and update `DRAW_COUNT`."""
    if column_table.shape[1] == 0:
        return
    count, size = ransac.dataset.point_count, ransac.dataset.sample_size
    columns = allocate_integers(MAX_SAMPLE_SIZE)
    is_guided, increment = ransac.options.is_ranked or ransac.options.is_weighted, 1 - is_inner
    for lane in range(lane_count if is_guided else 0):
        if draw_guided_sample(column_table, ransac, ransac.report.trials + lane, columns):
            for slot in range(size):
                copy_column(points, columns[slot], samples, slot * WIDTH + lane)
        else:
            for slot in range(size):
                columns[slot] = (first_columns[slot] + lane) % count
        for slot in range(size):
            count_draws(column_table, columns[slot], columns[slot] + 1, increment)
    for slot in range(0 if is_guided else size):
        first, end = first_columns[slot], first_columns[slot] + lane_count
        while end > count:
            count_draws(column_table, first, count, increment)
            first, end = 0, end - count
        count_draws(column_table, first, end, increment)


@inline
def count_draws(column_table: np.ndarray, first: int, end: int, increment: int) -> None:
    """Add `increment` to the draw count of the columns in [`first`, `end`)."""
    column_table[DRAW_COUNT, np.uint64(first)] += increment
    column_table[DRAW_COUNT, np.uint64(end)] -= increment


@inline
def draw_guided_sample(
    column_table: np.ndarray, ransac: Ransac, trial: int, columns: np.ndarray
) -> bool:
    """Write the sample of `trial` to `columns`, or return False if it is a uniform one.

    PROSAC draws only every second sample, so a misleading ranking at most doubles the trials.
    """
    if ransac.options.is_ranked and trial % 2 == 0:
        pool_size = compute_prosac_pool_size(ransac, float(trial))
        draw_distinct_indices(ransac, pool_size, ransac.dataset.sample_size, columns)
        for slot in range(ransac.dataset.sample_size):
            columns[slot] = column_table[RANKING, columns[slot]]
        return True
    if ransac.options.is_weighted:
        _draw_weighted_sample(column_table, ransac, columns)
    return ransac.options.is_weighted


@inline
def get_weight(column_table: np.ndarray, column: int) -> int:
    """The quantised sampling weight of `column`."""
    previous = column_table[CUMULATIVE_WEIGHT, column - 1] if column > 0 else 0
    return column_table[CUMULATIVE_WEIGHT, column] - previous


@noinline
def _draw_weighted_sample(column_table: np.ndarray, ransac: Ransac, columns: np.ndarray) -> None:
    """Draw without replacement, by inverting the cumulative weights. `columns` ends sorted."""
    remaining = int(column_table[CUMULATIVE_WEIGHT, ransac.dataset.point_count - 1])
    for slot in range(ransac.dataset.sample_size):
        target, position = draw_index(ransac, remaining), 0
        while position < slot:  # skip the intervals of the columns already drawn
            weight = get_weight(column_table, columns[position])
            if target < column_table[CUMULATIVE_WEIGHT, columns[position]] - weight:
                break
            target, position = target + weight, position + 1
        low, high = 0, ransac.dataset.point_count - 1
        while low < high:
            middle = (low + high) // 2
            is_above = column_table[CUMULATIVE_WEIGHT, middle] > target
            low, high = (low, middle) if is_above else (middle + 1, high)
        for later in range(slot, position, -1):
            columns[later] = columns[later - 1]
        columns[position] = low
        remaining = max(remaining - get_weight(column_table, low), 0)


@noinline
def copy_inliers(points: np.ndarray, ransac: Ransac, output: np.ndarray) -> int:
    """Copy the first inliers to the columns of `output`, until it is full; return their count."""
    count, limit = 0, ransac.options.threshold * ransac.options.threshold
    for column in range(ransac.dataset.point_count):
        if 0.0 <= points[RESIDUAL_ROW, column] < limit:
            copy_column(points, column, output, count)
            count += 1
            if count == output.shape[1]:
                break
    return count


@noinline
def schedule_inner_samples(
    points: np.ndarray, ransac: Ransac, previous_inlier_count: int, subset: np.ndarray
) -> None:
    """Request samples from the inliers of a new best model, if it may fit only part of its set."""
    data, inlier_count = ransac.dataset, ransac.report.inlier_count
    has_grown = 1.05 * previous_inlier_count < inlier_count < 0.85 * data.point_count
    if data.sample_size >= 4 and has_grown and inlier_count > data.sample_size + 2:
        ransac.state.subset_size = copy_inliers(points, ransac, subset)
        # A wrong epipolar geometry can fit most inliers, so a long search draws more batches.
        extra = min(ransac.report.required_trials / 80.0, 3.0) * (data.residual_dimension == 1)
        ransac.state.inner_batches = 1 + min(150 // data.point_count, 3) + int(extra)


@noinline
def draw_inner_samples(
    subset: np.ndarray, ransac: Ransac, coordinate_count: int, samples: np.ndarray
) -> None:
    """Replace all but one or two points of each sample by inliers of the best model.

    A model that fits part of the inliers then improves without a new all-inlier sample.
    """
    ransac.state.inner_batches -= 1
    stratum = ransac.state.subset_size // (ransac.dataset.sample_size - 1)
    for lane in range(WIDTH):
        for slot in range(ransac.dataset.sample_size - 1 - lane % 2):
            column = slot * stratum + draw_index(ransac, stratum)  # strata keep points distinct
            for row in range(coordinate_count):
                samples[row, slot * WIDTH + lane] = subset[row, column]
