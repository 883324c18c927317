"""Estimate the inliers' noise from residuals of which most may be outliers."""

import math

import numpy as np

from ransac_perception.estimation.ransac_state import Ransac, get_chi_quantile
from ransac_perception.estimation.residual_histogram import (
    BIN_COUNT,
    count_within,
    fill_histogram,
    find_radius,
)
from ransac_perception.jit import helper, noinline
from ransac_perception.jit.stack_arrays import allocate_integers

HALF_STEP_SIGMAS = math.sqrt(3.0)  # half of a rounding step, over the rounding error's sigma
_STATISTICS_INLIER_COUNT = 1000  # gives sigma to 4 %
_WINDOW_QUANTILES = 1.8  # 95 % quantiles; a window of this radius holds 99.9 % of the inliers
_MAX_WINDOW_ITERATIONS = 10
_MIN_PEAK_RATIO = 0.05  # the smallest part of a band that can be a model of its own
_MIN_PEAK_COUNT = 8.0  # beyond a sample; a fit concentrates fewer residuals by itself
_PEAK_LOG_PROBABILITY = -16.0  # the false-alarm rate over the 10 000 models of a search
_MAX_WINDOW_EDGES = 3.5


@helper
def get_statistics_sample_size(ransac: Ransac) -> int:
    """The length of a prefix of the points that suffices for a statistic of the inliers."""
    count = ransac.dataset.point_count
    return min(count, _STATISTICS_INLIER_COUNT * count // max(ransac.report.inlier_count, 1))


@helper
def compute_chance_probability(ransac: Ransac, radius: float) -> float:
    """The approximate probability of a uniform outlier within `radius` thresholds of a model."""
    data = ransac.dataset
    distance = max(radius * ransac.options.threshold, HALF_STEP_SIGMAS * data.resolution)
    ratio, dimension = distance / data.spread, data.residual_dimension
    volume = ratio * (ratio if dimension > 1 else 1.0) * (ratio if dimension > 2 else 1.0)
    return min(0.7 * volume, 0.999)


@helper
def compute_kl_divergence(ratio: float, probability: float) -> float:
    """Minus the log probability, for each draw, of a success `ratio` given its `probability`."""
    failures = (1 - ratio) * math.log((1 - ratio) / (1 - probability))
    return ratio * math.log(ratio / probability) + failures


@helper
def bound_log_binomial_tail(successes: float, draws: float, probability: float) -> float:
    """Chernoff's bound on the log probability of at least `successes` in `draws`."""
    ratio = min(successes / draws, 1.0 - 1e-9)
    return -draws * compute_kl_divergence(ratio, probability) if ratio > probability else 0.0


@noinline
def estimate_sigma(points: np.ndarray, ransac: Ransac, search_scale: bool) -> float:
    """The noise of the stored residuals: near the threshold, or at any scale with `search_scale`.

    Of nested scales it returns the finest that holds a large part of the inliers. In a lidar scan
    that is the road's roughness, although the whole scan is also a thin slab.
    """
    histogram, threshold = allocate_integers(BIN_COUNT), ransac.options.threshold
    fill_histogram(histogram, points, ransac, get_statistics_sample_size(ransac))
    window, max_window, max_threshold = 1.5, math.inf, 4.0 * threshold
    if ransac.schedule.is_active:  # keep to the peak that the search selected
        max_window = 2.0 * _WINDOW_QUANTILES
    if search_scale:
        radius = _find_most_significant_radius(histogram, ransac)
        edge = _find_peak_edge(histogram, ransac, radius)
        window = max(1.5 * min(radius, edge), 3.0 * ransac.dataset.resolution / threshold)
        max_window, max_threshold = (
            max(window, _MAX_WINDOW_EDGES * edge),
            ransac.dataset.max_threshold,
        )
    max_sigma = max_threshold / threshold / get_chi_quantile(ransac.dataset.residual_dimension)
    sigma = _compute_median_sigma(histogram, ransac, window, max_window, max_sigma)
    return max(sigma * threshold, ransac.dataset.resolution)


@helper
def _find_peak_edge(histogram: np.ndarray, ransac: Ransac, max_radius: float) -> float:
    """The smallest radius beyond which the density falls to a third; inf if there is none.

    For Gaussian noise it is about 1.1 sigma. The fall must be significant, unless the radius holds
    half of the residuals within `max_radius`.
    """
    size, shell_volume = ransac.dataset.sample_size, 2.0**ransac.dataset.residual_dimension - 1.0
    total = count_within(histogram, max_radius) - size
    radius = find_radius(histogram, size + max(_MIN_PEAK_RATIO * total, _MIN_PEAK_COUNT))
    radius = max(
        radius, HALF_STEP_SIGMAS * ransac.dataset.resolution / ransac.options.threshold, 1e-9
    )
    while radius < max_radius:
        inside = count_within(histogram, radius) - size
        shell = count_within(histogram, 2.0 * radius) - size - inside
        if 3.0 * shell < shell_volume * inside:
            log_tail = bound_log_binomial_tail(inside, inside + shell, 1.0 / (1.0 + shell_volume))
            if log_tail < _PEAK_LOG_PROBABILITY or inside > 0.5 * total:
                return radius
        radius *= 1.3
    return math.inf


@helper
def _find_most_significant_radius(histogram: np.ndarray, ransac: Ransac) -> float:
    """The radius whose support is least probable by chance (after Moisan and Stival, 2004)."""
    data, threshold = ransac.dataset, ransac.options.threshold
    count = max(histogram[BIN_COUNT - 1] - data.sample_size, 1)
    radius = best_radius = data.max_threshold / threshold
    best_divergence = 0.0
    while radius * threshold > data.resolution:
        ratio = min((count_within(histogram, radius) - data.sample_size) / count, 0.9999)
        if ratio <= 0.0:
            break
        chance = compute_chance_probability(ransac, radius)
        divergence = compute_kl_divergence(ratio, chance) if ratio > chance else 0.0
        if divergence > best_divergence:
            best_radius, best_divergence = radius, divergence
        radius *= 0.7
    return best_radius


@helper
def _compute_median_sigma(
    histogram: np.ndarray, ransac: Ransac, window: float, max_window: float, max_sigma: float
) -> float:
    """Iterate sigma, from the median residual within `window`, and `window`, from sigma.

    The outliers' density is measured outside the window and subtracted. Lengths are in thresholds.
    """
    dimension = ransac.dataset.residual_dimension
    chi_median = 0.674490 if dimension == 1 else 1.177410 if dimension == 2 else 1.538172
    sigma, near_volume = 0.0, 2.0**dimension - 1.0
    for _ in range(_MAX_WINDOW_ITERATIONS):
        inside = count_within(histogram, window)
        near = (count_within(histogram, 2.0 * window) - inside) / near_volume
        far = count_within(histogram, 6.0 * window) - count_within(histogram, 3.0 * window)
        outliers = min(near, far / (near_volume * 3.0**dimension), 0.8 * inside)
        half = 0.5 * (inside - outliers)
        median = find_radius(histogram, half)
        median = find_radius(histogram, half + outliers * min(median / window, 1.0) ** dimension)
        # A fit absorbs part of the noise, and a robust fit to few points absorbs more.
        measurements = 2.0 * half * dimension
        redundancy = max(measurements - ransac.dataset.degrees_of_freedom, 1.0)
        sigma = min(median / chi_median * (measurements + 1.0) / redundancy, max_sigma)
        previous = window
        window = min(_WINDOW_QUANTILES * get_chi_quantile(dimension) * sigma + 1e-9, max_window)
        if abs(window - previous) < 0.1 * previous:
            break
    return sigma
