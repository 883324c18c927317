"""Estimate the white noise between the camera's pose and the IMU's.

Vibration of the mounting and jitter of the exposure time cause it. It makes consecutive differences
of the two rotations negatively correlated, whereas a bias or a wrong mounting makes them positively
correlated, so the estimate cannot absorb those faults.
"""

import math

import numpy as np

MAX_JITTER_RAD = math.radians(0.4)
_INITIAL_JITTER_RAD = math.radians(0.1)
_MEMORY_FRAMES = 20
_SAFETY_FACTOR = 1.5  # on the variance, whose estimate is noisy
_LEVER_ARM_M = 0.5  # converts the angle to a translation


class JitterEstimator:
    def __init__(self) -> None:
        self._variance = _INITIAL_JITTER_RAD**2
        self._sample_count = 1
        self._last_difference = np.zeros(3)

    @property
    def variance(self) -> float:
        """Of the angle about one axis."""
        return min(_SAFETY_FACTOR * max(self._variance, 0.0), MAX_JITTER_RAD**2)

    def add_difference(self, difference: np.ndarray) -> None:
        """The camera's rotation vector minus the gyroscope's, over one frame."""
        sample, limit = -float(difference @ self._last_difference) / 3.0, 4.0 * MAX_JITTER_RAD**2
        self._sample_count = min(self._sample_count + 1, _MEMORY_FRAMES)
        self._variance += (min(max(sample, -limit), limit) - self._variance) / self._sample_count
        self._variance, self._last_difference = max(self._variance, 0.0), difference


def add_jitter(covariance: np.ndarray, variance: float, metres_per_unit: float) -> None:
    """Add an angular `variance` to the 6x6 `covariance` of a visual pose, in place."""
    covariance.flat[::7] += [variance * (_LEVER_ARM_M / metres_per_unit) ** 2] * 3 + [variance] * 3
