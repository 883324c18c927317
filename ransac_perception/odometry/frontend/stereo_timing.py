"""Estimate the delay between the exposures of a stereo pair.

A delay of t frame intervals displaces each right pixel by t times its optical flow. The horizontal
part biases the disparity. The vertical part moves the match off its row, which measures t.
"""

import math

import numpy as np

from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.jit import kernel
from ransac_perception.jit.stack_arrays import allocate_floats

# The vertical offset is regressed on the calibration terms 1, x, y, xy and y^2, then on the flow
# (a delay that the stamps omit) and on the flow times the stamps' delay (an error of the stamps).
_TERM_COUNT = 7
_PRIOR_WEIGHTS = (1.0, 1.0, 1.0, 1.0, 1.0, 20.0, 1.0)  # squared pixels
_FORGETTING_FACTOR = 0.9  # a frame
_LOSS_SCALE_PX = 1.0
# A delay that the stamps do not show must explain this much vertical disparity. Less can also
# come from a calibration error along the optical axis.
_MIN_UNSTAMPED_EFFECT_PX = 0.15
# Noise in the left image enters both the flow and the offset, which imitates a delay.
_MIN_EFFECT_PER_RESIDUAL = 2.5
_MIN_UNSTAMPED_DELAY = 0.05  # frame intervals; synchronised pairs reach 0.02
_STAMP_AGREEMENT = 0.3  # the estimate's error, as a fraction of the stamps' delay


class StereoDelayEstimator:
    """Recursive least squares over the vertical offsets of the stereo matches."""

    def __init__(self, width: int, height: int) -> None:
        self._half_size = width / 2, height / 2
        self._normal_equations = np.zeros((_TERM_COUNT + 1, _TERM_COUNT))
        self._coefficients = np.zeros(_TERM_COUNT)
        self._has_unstamped_delay = False

    @property
    def has_evidence(self) -> bool:
        return bool(self._normal_equations[0, 0] > 0)

    def predict_delay(self, stamp_delay: float) -> float:
        """The delay of the right exposure, given that of its stamp; both in frame intervals."""
        if not (stamp_delay or self._has_unstamped_delay):
            return 0.0
        delay = float(self._coefficients[5] + stamp_delay * (1.0 + self._coefficients[6]))
        for exact_delay in (0.0, stamp_delay):  # a common trigger, or stamps of the exposures
            if abs(delay - exact_delay) < _STAMP_AGREEMENT * abs(stamp_delay):
                return exact_delay
        return delay

    def reset(self) -> None:
        self._normal_equations[:] = 0.0

    def add_matches(
        self, records: np.ndarray, slots: np.ndarray, offsets: np.ndarray, stamp_delay: float
    ) -> None:
        """Update with the left-minus-right `offsets` (N, 2) of the features in `slots`."""
        flow_rms, mean_residual = _update_regression(
            records,
            slots,
            offsets,
            stamp_delay,
            *self._half_size,
            self._normal_equations,
            self._coefficients,
        )
        delay = abs(self._coefficients[5])
        min_effect = max(_MIN_UNSTAMPED_EFFECT_PX, _MIN_EFFECT_PER_RESIDUAL * mean_residual)
        has_effect = self._has_unstamped_delay or delay * flow_rms > min_effect
        self._has_unstamped_delay = has_effect and delay > _MIN_UNSTAMPED_DELAY


@kernel
def _update_regression(
    records: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    stamp_delay: float,
    half_width: float,
    half_height: float,
    normal_equations: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[float, float]:
    """One reweighted update. Returns the RMS vertical flow and the mean residual, in pixels."""
    terms, hessian = allocate_floats(_TERM_COUNT), allocate_floats(_TERM_COUNT, _TERM_COUNT)
    for j in range(_TERM_COUNT + 1):
        for k in range(_TERM_COUNT):
            normal_equations[j, k] *= _FORGETTING_FACTOR
    count, squared_flow, total_residual = 0, 0.0, 0.0
    for i in range(len(slots)):
        feature = records[slots[i]]
        if math.isnan(offsets[i, 1] + feature["flow"][0]):
            continue
        x, y = feature["warp"][0] / half_width - 1.0, feature["warp"][1] / half_height - 1.0
        flow = feature["flow"][1]
        terms[0], terms[1], terms[2], terms[3], terms[4] = 1.0, x, y, x * y, y * y
        terms[5], terms[6] = flow, flow * stamp_delay
        residual = target = -offsets[i, 1] - terms[6]
        for j in range(_TERM_COUNT):
            residual -= terms[j] * coefficients[j]
        weight = 1.0 / max(abs(residual) / _LOSS_SCALE_PX, 1.0)  # Huber
        for j in range(_TERM_COUNT):
            normal_equations[_TERM_COUNT, j] += weight * terms[j] * target
            for k in range(j + 1):
                normal_equations[j, k] += weight * terms[j] * terms[k]
        total_residual += min(abs(residual), _LOSS_SCALE_PX)
        count, squared_flow = count + 1, squared_flow + flow * flow
    for j in range(_TERM_COUNT):
        coefficients[j] = normal_equations[_TERM_COUNT, j]
        for k in range(j + 1):
            hessian[j, k] = normal_equations[j, k]
        hessian[j, j] += _PRIOR_WEIGHTS[j]
    factor_cholesky(hessian, _TERM_COUNT)
    solve_cholesky(hessian, coefficients, _TERM_COUNT)
    return math.sqrt(squared_flow / max(count, 1)), total_residual / max(count, 1)
