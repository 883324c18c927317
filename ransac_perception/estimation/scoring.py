"""Model scores. MSAC and the count are sums over points; the others need all residuals."""

import math

import numpy as np

from ransac_perception.estimation.ransac_state import (
    LMEDS,
    MAGSAC,
    RESIDUAL_ROW,
    Ransac,
    get_chi_quantile,
    get_padded_count,
)
from ransac_perception.estimation.residual_histogram import (
    BIN_COUNT,
    fill_histogram,
    find_radius,
    get_upper_edge,
)
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, load_lanes, sum_lanes, where
from ransac_perception.jit.stack_arrays import allocate_integers

_EM_ITERATIONS = 5
_MAGSAC_CUTOFF_THRESHOLDS = 2.0  # thresholds at which the largest noise's 99 % quantile lies
_MAGSAC_QUANTILE = 3.64  # of the chi distribution with 4 degrees of freedom


@inline
def compute_point_scores(squared: Lanes, squared_threshold: float, is_count: bool) -> Lanes:
    """Each point's MSAC score from 0 to 1, or with `is_count` 1 for each inlier."""
    slope = 0.0 if is_count else 1.0 / squared_threshold
    return where(squared < squared_threshold, 1.0 - slope * squared, 0.0)


@noinline
def count_inliers(points: np.ndarray, ransac: Ransac) -> int:
    inliers = 0.0
    for start in range(0, get_padded_count(ransac.dataset.point_count), WIDTH):
        inliers += where(
            load_lanes(points, RESIDUAL_ROW, start)
            < ransac.options.threshold * ransac.options.threshold,
            1.0,
            0.0,
        )
    return int(sum_lanes(inliers))


@noinline
def compute_histogram_score(points: np.ndarray, ransac: Ransac) -> float:
    """LMedS (Rousseeuw, 1984), MAGSAC++ or MLESAC for the stored residuals; higher is better."""
    histogram = allocate_integers(BIN_COUNT)
    fill_histogram(histogram, points, ransac, ransac.dataset.point_count)
    if ransac.options.score == LMEDS:
        return -find_radius(
            histogram, 0.5 * (ransac.dataset.point_count + ransac.dataset.sample_size)
        )
    return (
        _compute_magsac_score(histogram)
        if ransac.options.score == MAGSAC
        else _compute_mlesac_score(histogram, ransac)
    )


@helper
def _read_bin(histogram: np.ndarray, index: int) -> tuple[int, float]:
    """A bin's count, and its mean squared residual over the squared threshold."""
    count = histogram[index] - (histogram[index - 1] if index > 0 else 0)
    return count, 0.5 * (get_upper_edge(index - 1) + get_upper_edge(index))


@helper
def _compute_magsac_score(histogram: np.ndarray) -> float:
    """The loss marginalised over the noise (Barath et al., 2020), relative to an outlier's."""
    cutoff = 0.5 * _MAGSAC_QUANTILE**2
    score, outlier_loss = 0.0, _compute_marginal_loss(cutoff, cutoff)
    for index in range(BIN_COUNT - 1):
        count, squared = _read_bin(histogram, index)
        if count > 0 and squared < _MAGSAC_CUTOFF_THRESHOLDS**2:
            score += count * (
                outlier_loss
                - _compute_marginal_loss(cutoff * squared / _MAGSAC_CUTOFF_THRESHOLDS**2, cutoff)
            )
    return score


@helper
def _compute_marginal_loss(x: float, cutoff: float) -> float:
    lower = 1.5 * (_compute_upper_gamma(0.0) - _compute_upper_gamma(x)) - x * math.sqrt(
        x
    ) * math.exp(-x)
    return lower + x * (_compute_upper_gamma(x) - _compute_upper_gamma(cutoff))


@helper
def _compute_upper_gamma(x: float) -> float:
    """The upper incomplete gamma function of 3/2."""
    return 0.5 * math.sqrt(math.pi) * math.erfc(math.sqrt(x)) + math.sqrt(x) * math.exp(-x)


@helper
def _compute_mlesac_score(histogram: np.ndarray, ransac: Ransac) -> float:
    """The log likelihood of Gaussian inliers among uniform outliers (Torr and Zisserman, 2000).

    Expectation-maximisation estimates the inlier ratio and, unless it was given, the noise.
    """
    max_variance = 1.0 / get_chi_quantile(ransac.dataset.residual_dimension) ** 2
    uniform = (
        0.4 * ransac.options.threshold / max(ransac.dataset.spread, 4.0 * ransac.options.threshold)
    ) ** float(ransac.dataset.residual_dimension)
    inlier_ratio, variance, likelihood = 0.5, max_variance, 0.0
    for _ in range(_EM_ITERATIONS):
        peak = inlier_ratio * (2.0 * math.pi * variance) ** (
            -0.5 * ransac.dataset.residual_dimension
        )
        likelihood, inlier_count, squared_sum = 0.0, 1e-9, 0.0
        for index in range(BIN_COUNT):
            count, squared = _read_bin(histogram, index)
            if count > 0:
                inlier = peak * math.exp(-min(0.5 * squared / variance, 100.0))
                density = inlier + (1.0 - inlier_ratio) * uniform
                likelihood += count * math.log(density)
                inlier_count += count * inlier / density
                squared_sum += count * inlier / density * squared
        inlier_ratio = min(inlier_count / ransac.dataset.point_count, 0.999)
        if ransac.options.sigma == 0.0:
            redundancy = (
                max(inlier_count - ransac.dataset.sample_size, 1e-9)
                * ransac.dataset.residual_dimension
            )
            variance = min(max(squared_sum / redundancy, 0.01 * max_variance), max_variance)
    return likelihood
