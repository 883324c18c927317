"""Estimate the measurement noise, within fixed bounds.

`sigma` is the pixel noise. `depth_gain` scales a depth residual to the same noise, and
`depth_coupling` is the fraction of the u residual in it: a disparity has the errors of both images
if they are measured independently.
"""

import math

import numpy as np

from ransac_perception.geometry.small_matrices import Vector
from ransac_perception.jit import helper
from ransac_perception.odometry.backend.landmark_store import MapState

_INITIAL_SIGMA_PX = 0.5
MIN_SIGMA_PX = 0.05
MAX_SIGMA_PX = 1.25  # a larger estimate would accept dynamic objects as inliers
_MIN_DEPTH_GAIN = 0.02
_MAX_DEPTH_GAIN = 3.0
_MIN_SAMPLES = 10
_CAUCHY_CONSISTENCY = 0.95  # compensates for Cauchy weights below 1 on Gaussian inliers
_COMMON_NOISE_PX = 0.055  # tracker error common to all features, which residuals omit
# Geometric means, which are robust to outliers, of a unit Gaussian's norm in 2D and in 1D.
_MEAN_RADIUS = 1.0597
_MEAN_MAGNITUDE = 0.5298

# The entries of an accumulator of innovations.
_PIXELS, _LOG_RADII, _DEPTHS, _LOG_MAGNITUDES, _PRODUCTS, _SQUARES = range(6)
ACCUMULATOR_SIZE = 6


def initialize_noise(map_state: MapState) -> None:
    map_state["sigma"], map_state["depth_gain"] = _INITIAL_SIGMA_PX, 1.0


@helper
def compute_inlier_limit(sigma: float) -> float:
    """The largest innovation of an inlier, in pixels."""
    return max(4.0 * sigma, 1.0)


def compute_ransac_threshold(sigma: float) -> float:
    """Pixels; above the inlier limit, since RANSAC ignores the landmarks' own errors."""
    return max(5.0 * sigma, 2.0)


@helper
def compute_loss_scale(sigma: float) -> float:
    return 3.0 * sigma


@helper
def compute_pose_variance(sigma: float) -> float:
    """The factor from the inverse of the robustly weighted normal equations to a covariance."""
    return _CAUCHY_CONSISTENCY * (sigma * sigma + _COMMON_NOISE_PX**2)


@helper
def accumulate_innovation(
    accumulator: np.ndarray, innovation: Vector, has_depth: bool, limit: float
) -> None:
    """Add a (u, v, depth) innovation to `accumulator`, unless it exceeds 1.5 times `limit`."""
    u, v, depth = innovation
    if not u * u + v * v < (1.5 * limit) ** 2:
        return
    accumulator[_PIXELS] += 1.0
    accumulator[_LOG_RADII] += 0.5 * math.log(u * u + v * v + 1e-6)
    if has_depth:
        accumulator[_DEPTHS] += 1.0
        accumulator[_LOG_MAGNITUDES] += math.log(abs(depth) + 1e-3)
        accumulator[_PRODUCTS] += u * depth if abs(depth) < limit else 0.0
        accumulator[_SQUARES] += u * u


@helper
def get_sample_count(accumulator: np.ndarray) -> float:
    return accumulator[_PIXELS]


@helper
def update_noise_estimate(
    map_state: MapState, accumulator: np.ndarray, is_triangulated: bool
) -> None:
    """Unless `is_triangulated`, innovations contain only the noise across epipolar lines."""
    if accumulator[_PIXELS] < _MIN_SAMPLES:
        return
    map_state["pixel_update_count"] += 1
    radius = math.exp(accumulator[_LOG_RADII] / accumulator[_PIXELS])
    sigma, measured = (
        map_state["sigma"],
        radius / (_MEAN_RADIUS if is_triangulated else _MEAN_MAGNITUDE),
    )
    sigma += (measured - sigma) / min(map_state["pixel_update_count"], 2)
    map_state["sigma"] = sigma = min(max(sigma, MIN_SIGMA_PX), MAX_SIGMA_PX)
    if not is_triangulated or accumulator[_DEPTHS] < _MIN_SAMPLES:
        return
    map_state["depth_update_count"] += 1
    rate, gain = 1.0 / min(map_state["depth_update_count"], 5), map_state["depth_gain"]
    depth_sigma = max(
        math.exp(accumulator[_LOG_MAGNITUDES] / accumulator[_DEPTHS]) / _MEAN_MAGNITUDE,
        MIN_SIGMA_PX,
    )
    slope = accumulator[_PRODUCTS] / (accumulator[_SQUARES] + 1e-9)
    map_state["depth_gain"] = min(
        max(gain * (sigma / depth_sigma) ** rate, _MIN_DEPTH_GAIN), _MAX_DEPTH_GAIN
    )
    map_state["depth_coupling"] = min(
        max(map_state["depth_coupling"] + 0.5 * rate * slope / gain, 0.0), 1.0
    )
