"""The a-contrario test: whether a model has more support than outliers alone would give it.

The null hypothesis is that all points are outliers with a smooth residual density. A model is
significant if the expected number of models with its support is below `FALSE_ALARM_RATE`.
"""

import math

import numpy as np

from ransac_perception.estimation.noise_estimation import (
    HALF_STEP_SIGMAS,
    bound_log_binomial_tail,
    compute_chance_probability,
    get_statistics_sample_size,
)
from ransac_perception.estimation.normalization import MAX_BAND_RATIO
from ransac_perception.estimation.ransac_state import RESIDUAL_ROW, Ransac
from ransac_perception.estimation.residual_histogram import BIN_COUNT, count_within, fill_histogram
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    broadcast_scalar,
    load_lanes,
    sum_lanes,
    where,
)
from ransac_perception.jit.stack_arrays import allocate_integers

FALSE_ALARM_RATE = 1e-3  # the bound on `ok` results for each call, under the null hypothesis
# A mean of n values in [0, 1] exceeds its expectation by this over sqrt(n) at most at that rate.
_HOEFFDING_MARGIN = math.sqrt(-0.5 * math.log(FALSE_ALARM_RATE))
_LOG_RADIUS_COUNT = math.log(8.0)  # Bonferroni's correction for the radii besides the threshold
_MIN_OUTLIER_SIGMA_RATIO = 0.4  # of the spread: the narrowest Gaussian in the null hypothesis
_MAX_MATCH_DENSITY_RATIO = 2.0  # wrong matches are correlated, so their density varies this much
_MIN_SHELL_COUNT = 40.0
_MAX_PROBED_INLIERS = 96
_PREFIX_INLIER_COUNT = 128  # usually enough to decide


@helper
def has_significant_support(points: np.ndarray, ransac: Ransac) -> bool:
    """Whether the model whose residuals are stored passes the a-contrario test."""
    count, size = get_statistics_sample_size(ransac), ransac.dataset.sample_size
    prefix_count = (
        _PREFIX_INLIER_COUNT * ransac.dataset.point_count // max(ransac.report.inlier_count, 1)
    )
    if 2 * prefix_count < count and is_significant(points, ransac, prefix_count, size):
        return True
    return is_significant(points, ransac, count, size)


@noinline
def is_significant(points: np.ndarray, ransac: Ransac, count: int, free_count: int) -> bool:
    """Test the first `count` stored residuals, of which any `free_count` can be fitted exactly.

    Radii other than the threshold are tested too, since it may be far from the noise. Points with
    a residual of -inf are excluded.
    """
    histogram, data = allocate_integers(BIN_COUNT), ransac.dataset
    fill_histogram(histogram, points, ransac, count)
    tested_count = count
    for column in range(count if free_count < data.sample_size else 0):
        tested_count -= points[RESIDUAL_ROW, column] == -math.inf
    log_limit = compute_log_probability_limit(ransac, free_count)
    max_radius = min(data.max_threshold, MAX_BAND_RATIO * data.spread) / ransac.options.threshold
    radius, is_first = min(1.0, MAX_BAND_RATIO * data.spread / ransac.options.threshold), True
    while is_first or (count_within(histogram, radius) > free_count and radius > 1e-4):
        if _test_radius(points, ransac, histogram, tested_count, free_count, radius, log_limit):
            return True
        log_limit -= _LOG_RADIUS_COUNT * is_first
        radius, is_first = max(radius, min(4.0, max_radius)) if is_first else 0.5 * radius, False
    return False


@helper
def compute_log_probability_limit(ransac: Ransac, free_count: int) -> float:
    """The log of `FALSE_ALARM_RATE` over the models tested: each trial's, and refinement's."""
    subset_count = 1.0
    for drawn in range(free_count):
        subset_count *= (ransac.dataset.point_count - drawn) / (drawn + 1.0)
    searched_count = ransac.dataset.degrees_of_freedom**2 * (ransac.report.trials + 100.0)
    return math.log(FALSE_ALARM_RATE / (3.0 * min(subset_count, searched_count)))


@noinline
def _test_radius(
    points: np.ndarray,
    ransac: Ransac,
    histogram: np.ndarray,
    count: int,
    free_count: int,
    radius: float,
    log_limit: float,
) -> bool:
    """Test one radius. Coincident inliers count once, so it probes inliers until it can decide."""
    if _bound_log_probability(histogram, ransac, count, free_count, radius, 1.0) >= log_limit:
        return False
    distance, probed_count, distinct_count = radius * ransac.options.threshold, 0, 0.0
    column_count = histogram[BIN_COUNT - 1]
    for column in range(column_count):
        if 0.0 <= points[RESIDUAL_ROW, column] < distance * distance:
            copies = _count_coincident_inliers(points, ransac, column_count, column, distance)
            if copies > max(0.5 * count_within(histogram, radius), 3.0):
                return False  # this one point determines the model
            probed_count, distinct_count = probed_count + 1, distinct_count + 1.0 / copies
            if probed_count == _MAX_PROBED_INLIERS:
                break
            ratio = distinct_count / probed_count - _HOEFFDING_MARGIN / math.sqrt(probed_count)
            if ratio > 0.0 and (
                _bound_log_probability(histogram, ransac, count, free_count, radius, ratio)
                < log_limit
            ):
                return True
    ratio = distinct_count / max(probed_count, 1)
    return _bound_log_probability(histogram, ransac, count, free_count, radius, ratio) < log_limit


@noinline
def _count_coincident_inliers(
    points: np.ndarray, ransac: Ransac, count: int, column: int, distance: float
) -> float:
    """The inliers that coincide with the one in `column`, on either side of a match."""
    data = ransac.dataset
    first_end = data.second_row or points.shape[0] - 1
    limit = distance * distance * (1.0 if data.second_row == 2 else 1e-6)
    copies = broadcast_scalar(0.0)
    for start in range(0, count, WIDTH):
        is_close = _compute_squared_distances(points, 0, first_end, column, start) < limit
        if data.geometry_rows > first_end:
            second = _compute_squared_distances(
                points, first_end, data.geometry_rows, column, start
            )
            is_close = is_close | (second < limit)
        is_inlier = abs(load_lanes(points, RESIDUAL_ROW, start)) < distance * distance
        copies += where(is_close & is_inlier, 1.0, 0.0)
    return max(sum_lanes(copies), 1.0)


@inline
def _compute_squared_distances(
    points: np.ndarray, first_row: int, end_row: int, column: int, start: int
) -> Lanes:
    squared = broadcast_scalar(0.0)
    for row in range(first_row, end_row):
        difference = load_lanes(points, row, start) - points[np.uint64(row), np.uint64(column)]
        squared += difference * difference
    return squared


@noinline
def _bound_log_probability(
    histogram: np.ndarray,
    ransac: Ransac,
    count: int,
    free_count: int,
    radius: float,
    distinct_ratio: float,
) -> float:
    """Chernoff's bound on the log probability that outliers give the support within `radius`.

    It is the larger of two binomial tails: among all points for uniform outliers, and among the
    points in a surrounding shell, which adapts to outliers that are clustered.
    """
    data, threshold = ransac.dataset, ransac.options.threshold
    inside, outer_radius = count_within(histogram, radius), 4.0 * radius
    support, candidates = distinct_ratio * inside - free_count, distinct_ratio * count - free_count
    if candidates < 0.5 or support < min(2.5, 0.5 * candidates):
        return 0.0
    while count_within(histogram, outer_radius) - inside < _MIN_SHELL_COUNT:
        if outer_radius * threshold > MAX_BAND_RATIO * data.spread:
            break
        outer_radius *= 2.0
    shell = distinct_ratio * (count_within(histogram, outer_radius) - inside)
    # The null density inside `radius` exceeds its mean within `outer_radius` by up to this ratio.
    outer_sigmas = outer_radius * threshold / (_MIN_OUTLIER_SIGMA_RATIO * data.spread)
    density_ratio = (
        outer_sigmas * math.sqrt(2.0 / math.pi) / math.erf(outer_sigmas / math.sqrt(2.0))
    )
    density_ratio = density_ratio**data.residual_dimension
    if data.second_row > 0:
        density_ratio = _MAX_MATCH_DENSITY_RATIO
    inner_radius = max(radius, HALF_STEP_SIGMAS * data.resolution / threshold)
    volume_ratio = min(inner_radius / outer_radius, 0.5) ** data.residual_dimension
    uniform = _MAX_MATCH_DENSITY_RATIO * compute_chance_probability(ransac, radius)
    log_probability = bound_log_binomial_tail(support, candidates, uniform)
    if shell < 0.5:
        return log_probability
    local = bound_log_binomial_tail(support, support + shell, density_ratio * volume_ratio)
    return max(log_probability, local)


@noinline
def exceeds_permuted_support(points: np.ndarray, permuted: np.ndarray, ransac: Ransac) -> bool:
    """Whether the stored residuals have significantly more inliers than those in `permuted`.

    `permuted` holds the same model's residuals for rows whose columns are shuffled independently.
    """
    observed, null = allocate_integers(BIN_COUNT), allocate_integers(BIN_COUNT)
    count, size, null_count = (
        ransac.dataset.point_count,
        ransac.dataset.sample_size,
        permuted.shape[1],
    )
    fill_histogram(observed, points, ransac, count)
    fill_histogram(null, permuted, ransac, null_count)
    log_limit = compute_log_probability_limit(ransac, size) - math.log(2.0)
    distance, probed_count, distinct_count = ransac.options.threshold, 0, 0.0
    for column in range(min(count, _MAX_PROBED_INLIERS)):
        if points[RESIDUAL_ROW, column] < distance * distance:
            probed_count += 1
            distinct_count += 1.0 / _count_coincident_inliers(
                points, ransac, count, column, distance
            )
    if 2 * probed_count < min(count, _MAX_PROBED_INLIERS):
        return False  # this test is for noise, and the shell test for a majority of outliers
    distinct_ratio = distinct_count / probed_count
    for radius in (1.0, 0.5):
        null_ratio = (count_within(null, radius) + 1.0) / null_count
        null_ratio += _HOEFFDING_MARGIN * math.sqrt(
            abs(null_ratio * (1.0 - null_ratio)) / null_count
        )
        support = distinct_ratio * count_within(observed, radius) - size
        if (
            support > 0.0
            and bound_log_binomial_tail(support, distinct_ratio * count - size, null_ratio)
            < log_limit
        ):
            return True
    return False
