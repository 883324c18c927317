"""The noise model of a visual pose, which also weights vision against the IMU and the wheels.

Independent noise averages out over the features. The error that a lens, a shutter or a depth sensor
causes in a whole region does not, and its part that resembles a motion leaves no residual. It is
detected by the remaining part: the residuals of neighbouring features are then correlated.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.jit import kernel
from ransac_perception.odometry.backend.landmark_store import X, Y

# The mean cosine between neighbours' residuals is 0.01 for independent noise, and 0.05 to 0.3 on
# the real cameras that were measured. The evidence is the sum of its excess over this threshold.
_COSINE_THRESHOLD = 0.04
_DECISIVE_EVIDENCE = 20.0
_MAX_EVIDENCE = 150.0
_MAX_SAMPLES = 256
_CORRELATED_SIGMAS = 2.0  # the common error, in units of the pixel noise
_MIN_FLOW_RATIO = 0.005  # bounds on the common error, relative to the image flow
_MAX_FLOW_RATIO = 0.25
# The map drifts as its landmarks are replaced. The drift's variance, over that of a relative pose,
# is gain * turnover ** 1.5 for independent noise (fitted in simulation). Correlated errors do not
# average out along a track, so for them it is linear in the turnover.
_INDEPENDENT_DRIFT_GAIN = 4.2
_CORRELATED_DRIFT_GAIN = 2.0
_MIN_DRIFT_RATIO = 1e-4
_MIN_NOISE_RATIO = 0.1
# With few inliers, wrong tracks pass the gate; at this count the standard deviation is doubled.
_SMALL_SAMPLE_INLIERS = 24


class VisualCovariance(NamedTuple):
    noise: np.ndarray  # of the pose against the map; independent in each frame
    drift: np.ndarray  # of the map, in this frame


class CorrelatedNoiseModel:
    def __init__(self, focal: float) -> None:
        self._focal = focal
        self._evidence = 0.0

    @property
    def is_correlated(self) -> bool:
        return self._evidence > _DECISIVE_EVIDENCE

    def add_residuals(self, predicted: np.ndarray, observations: np.ndarray) -> None:
        """`predicted` holds the inliers' projections after the bundle adjustment."""
        evidence = self._evidence + _sum_neighbour_cosines(predicted, observations)
        self._evidence = min(max(evidence, -_MAX_EVIDENCE), _MAX_EVIDENCE)

    def inflate_covariance(
        self,
        covariance: np.ndarray,
        flow: float,
        inlier_count: int,
        sigma: float,
        inverse_depth: float,
        is_cautious: bool,
    ) -> np.ndarray:
        """A relative pose's covariance with the correlated error; `flow` is in focal lengths.

        If `is_cautious`, that error is included until the residuals show that there is none.
        """
        inflated = covariance * (1.0 + (_SMALL_SAMPLE_INLIERS / max(inlier_count, 1)) ** 4) ** 2
        if self.is_correlated or (is_cautious and self._evidence > -_DECISIVE_EVIDENCE):
            angle = max(_CORRELATED_SIGMAS * sigma / self._focal, _MIN_FLOW_RATIO * flow)
            angle = min(angle, _MAX_FLOW_RATIO * flow)
            inflated.flat[::7] += [(angle / inverse_depth) ** 2] * 3 + [angle**2] * 3
        return inflated


def split_covariance(
    covariance: np.ndarray, turnover: float, is_correlated: bool
) -> VisualCovariance:
    """Divide a relative pose's covariance, given the fraction of its landmarks that are new."""
    gain = _CORRELATED_DRIFT_GAIN if is_correlated else _INDEPENDENT_DRIFT_GAIN * turnover**0.5
    drift_ratio = min(max(gain * turnover, _MIN_DRIFT_RATIO), 1.0)
    noise_ratio = max(0.5 * (1.0 - drift_ratio), _MIN_NOISE_RATIO)
    return VisualCovariance(noise_ratio * covariance, drift_ratio * covariance)


@kernel
def _sum_neighbour_cosines(predicted: np.ndarray, observations: np.ndarray) -> float:
    """The sum of the cosines between residuals of nearest neighbours, each less the threshold."""
    total = 0.0
    for i in range(0, len(predicted), len(predicted) // _MAX_SAMPLES + 1):
        nearest, min_distance = i, math.inf
        for j in range(len(predicted)):
            dx, dy = (
                observations[i, X] - observations[j, X],
                observations[i, Y] - observations[j, Y],
            )
            if 0.0 < dx * dx + dy * dy < min_distance:
                nearest, min_distance = j, dx * dx + dy * dy
        u, v = predicted[i, X] - observations[i, X], predicted[i, Y] - observations[i, Y]
        x = predicted[nearest, X] - observations[nearest, X]
        y = predicted[nearest, Y] - observations[nearest, Y]
        total += (u * x + v * y) / math.sqrt((u * u + v * v) * (x * x + y * y) + 1e-60)
        total -= _COSINE_THRESHOLD
    return total
