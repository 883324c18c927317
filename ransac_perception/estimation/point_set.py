"""Convert the user's arrays to the loop's layout: one column for each point, in random order."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import ModelDimensions
from ransac_perception.estimation.ransac_state import (
    RESIDUAL_ROW,
    SCORING_BLOCK_SIZE,
    Ransac,
    get_padded_count,
)
from ransac_perception.estimation.repeated_points import (
    compute_pixel_cell,
    mark_repeated_points,
    probe_for_repeats,
)
from ransac_perception.estimation.sampling import (
    CUMULATIVE_WEIGHT,
    DRAW_COUNT,
    INPUT_ROW,
    IS_EXCLUDED,
    RANKING,
    advance_generator,
    convert_to_index,
    draw_index,
    seed_generator,
)
from ransac_perception.jit import get_monotonic_time, helper, inline, noinline
from ransac_perception.jit.huge_pages import request_huge_pages

SHUFFLED_COUNT = 16_384  # the search uses this random prefix; other rows are read in order
_MAX_COORDINATE = 1e100  # larger values could overflow, so their rows count as not finite
_COPY_CHUNK_ROWS = 1024  # that stay in the cache while each coordinate is copied
_FINISH_TIME_S_PER_ROW = 1.5e-8  # reserved before a deadline for the mask and the verdict
_TOTAL_WEIGHT = 2.0**30  # of the quantised weights, so that their sum fits int32


class EstimatorCall(NamedTuple):
    """The validated keywords of an `estimate_*` call, and its outputs with one entry a row."""

    sigma: float  # 0 if not given
    threshold: float  # 0 if not given
    confidence: float
    max_trials: int
    score: int
    loss: int
    local_optimization: bool
    timeout_s: float
    seed: int
    ranking: np.ndarray  # row indices, best first; empty if not given
    weights: np.ndarray  # with a maximum of 1; empty if not given
    inliers: np.ndarray
    sample_counts: np.ndarray


class PointSet(NamedTuple):
    points: np.ndarray  # a row for each coordinate, then `RESIDUAL_ROW`
    column_table: np.ndarray  # see `sampling`


@noinline
def prepare_points(
    dimensions: ModelDimensions,
    first: np.ndarray,
    second: np.ndarray,
    call: EstimatorCall,
    ransac: Ransac,
) -> PointSet:
    """The rows of `first` and of `second`, which may be empty, as columns. It also sets `ransac`.

    Repeated and non-finite rows follow the padding of the first `point_count` columns.
    """
    data, options, count = ransac.dataset, ransac.options, len(first)
    options.sigma, options.threshold = call.sigma, call.threshold
    options.confidence, options.max_trials = call.confidence, call.max_trials
    options.score, options.loss = call.score, call.loss
    options.skip_local_optimization = not call.local_optimization
    options.is_ranked, options.is_weighted = len(call.ranking) > 0, len(call.weights) > 0
    options.deadline = get_monotonic_time() + call.timeout_s - _FINISH_TIME_S_PER_ROW * count
    ransac.state.generator = seed_generator(call.seed)
    _, data.sample_size, data.degrees_of_freedom, data.residual_dimension = dimensions
    data.point_count = data.column_count = count
    data.second_row = first.shape[1] * (second.shape[1] > 0)
    width = get_padded_count(count) + SCORING_BLOCK_SIZE
    points = np.empty((first.shape[1] + second.shape[1] + 1, width))
    column_table = np.empty((CUMULATIVE_WEIGHT + 1, width), np.int32)
    request_huge_pages(points)
    _shuffle_rows(column_table, ransac)
    has_excluded = _copy_rows(first, column_table, points, 0)
    has_excluded |= _copy_rows(second, column_table, points, first.shape[1])
    cell = compute_pixel_cell(points, ransac)
    if has_excluded or probe_for_repeats(points, ransac, cell):
        _rank_columns(call.ranking, column_table, count)  # the best-ranked copies are kept
        mark_repeated_points(points, column_table, ransac, cell)
        _partition_columns(points, column_table, ransac)
    if options.is_ranked:
        _rank_columns(call.ranking, column_table, data.point_count)
    if options.is_weighted:
        _accumulate_weights(call.weights, column_table, data.point_count)
    return PointSet(points, column_table)


@helper
def _shuffle_rows(column_table: np.ndarray, ransac: Ransac) -> None:
    """Initialise `column_table`, with a Fisher-Yates shuffle of the columns that are sampled."""
    count, state = ransac.dataset.point_count, ransac.state.generator
    for column in range(column_table.shape[1]):
        column_table[INPUT_ROW, column] = column if column < count else -1
        column_table[DRAW_COUNT, column] = 0
    for column in range(get_search_point_count(ransac, count, SHUFFLED_COUNT)):
        state = advance_generator(state)
        _swap_input_rows(column_table, column, column + convert_to_index(state, count - column))
    ransac.state.generator = state


@helper
def get_search_point_count(ransac: Ransac, count: int, limit: int) -> int:
    """The length of the prefix of `count` points that a search uses; `limit` unless guided."""
    is_guided = ransac.options.is_ranked or ransac.options.is_weighted
    return count if is_guided else min(count, limit)


@helper
def _copy_rows(
    source: np.ndarray, column_table: np.ndarray, points: np.ndarray, first_row: int
) -> bool:
    """Copy `source` in the order of `INPUT_ROW`. Return whether a row is excluded as not finite."""
    count, has_invalid = len(source), False
    for start in range(0, points.shape[1], _COPY_CHUNK_ROWS):
        end = min(start + _COPY_CHUNK_ROWS, points.shape[1])
        for axis in range(source.shape[1]):
            row, values, invalid_count = points[first_row + axis], source[:, axis], 0
            for column in range(start, min(end, count)):
                row[np.uint64(column)] = values[
                    np.uint32(column_table[INPUT_ROW, np.uint64(column)])
                ]
            for column in range(start, min(end, count)):  # separate, so that it is vectorised
                invalid_count += not abs(row[np.uint64(column)]) < _MAX_COORDINATE
            has_invalid |= invalid_count > 0
            for column in range(start if invalid_count else max(start, count), end):
                if column >= count or not abs(row[column]) < _MAX_COORDINATE:
                    row[column], column_table[IS_EXCLUDED, column] = math.nan, column < count
    return has_invalid


@inline
def _swap_input_rows(column_table: np.ndarray, first: int, second: int) -> None:
    rows, a, b = column_table[INPUT_ROW], np.uint64(first), np.uint64(second)
    rows[a], rows[b] = rows[b], rows[a]


@helper
def _swap_columns(points: np.ndarray, column_table: np.ndarray, first: int, second: int) -> None:
    a, b = np.uint64(first), np.uint64(second)
    for row in range(points.shape[0] - 1):
        points[row, a], points[row, b] = points[row, b], points[row, a]
    _swap_input_rows(column_table, first, second)


@noinline
def _partition_columns(points: np.ndarray, column_table: np.ndarray, ransac: Ransac) -> None:
    """Move the excluded columns behind the padding of the others, and set the column counts."""
    count, kept_count = ransac.dataset.point_count, 0
    for column in range(count):
        if not column_table[IS_EXCLUDED, column]:
            _swap_columns(points, column_table, kept_count, column)
            kept_count += 1
        column_table[IS_EXCLUDED, column] = 0
    for column in range(min(kept_count, SHUFFLED_COUNT) if count > SHUFFLED_COUNT else 0):
        _swap_columns(
            points, column_table, column, column + draw_index(ransac, kept_count - column)
        )
    padding = get_padded_count(kept_count) - kept_count
    for offset in range(min(padding, count - kept_count)):
        _swap_columns(points, column_table, kept_count + offset, count + padding - 1 - offset)
    ransac.dataset.point_count, ransac.dataset.column_count = kept_count, count + padding


@noinline
def _rank_columns(ranking: np.ndarray, column_table: np.ndarray, count: int) -> None:
    """Fill `RANKING` with the first `count` columns, in the order of `ranking` if it has rows."""
    for row in range(len(ranking)):  # `CUMULATIVE_WEIGHT` is scratch until the weights are set
        column_table[CUMULATIVE_WEIGHT, row] = -1
    for column in range(count):
        column_table[RANKING, column] = column
        if len(ranking) > 0:
            column_table[CUMULATIVE_WEIGHT, column_table[INPUT_ROW, column]] = column
    rank = 0
    for index in range(len(ranking)):
        column_table[RANKING, rank] = column = column_table[CUMULATIVE_WEIGHT, ranking[index]]
        rank += column >= 0


@noinline
def _accumulate_weights(weights: np.ndarray, column_table: np.ndarray, count: int) -> None:
    """Fill `CUMULATIVE_WEIGHT`. Each positive weight is quantised to at least 1."""
    total, cumulative = 1e-300, 0
    for column in range(count):
        total += weights[column_table[INPUT_ROW, column]]
    for column in range(count):
        weight = weights[column_table[INPUT_ROW, column]]
        cumulative += int(weight / total * _TOTAL_WEIGHT) + (weight > 0.0)
        column_table[CUMULATIVE_WEIGHT, column] = cumulative


@noinline
def store_row_outputs(
    point_set: PointSet, ransac: Ransac, inliers: np.ndarray, sample_counts: np.ndarray
) -> None:
    """Scatter the inlier flags and draw counts from columns to rows; set `inlier_row_count`."""
    points, column_table = point_set
    limit = ransac.options.threshold**2 if ransac.report.score > -math.inf else -math.inf
    inlier_count = draw_count = 0
    for index in range(ransac.dataset.column_count):
        column = np.uint64(index)
        draw_count += column_table[DRAW_COUNT, column]
        row, is_inlier = column_table[INPUT_ROW, column], points[RESIDUAL_ROW, column] < limit
        if row >= 0:
            inliers[np.uint32(row)] = is_inlier
            sample_counts[np.uint32(row)] = draw_count
            inlier_count += is_inlier
    ransac.report.inlier_row_count = inlier_count
