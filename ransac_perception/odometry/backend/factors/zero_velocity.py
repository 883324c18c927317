"""The zero-velocity factor, which applies while the camera is stationary."""

import numpy as np

from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.smoother_state import CURRENT, RESIDUAL, VELOCITY, Node

_VELOCITY_SIGMA_M_S = 0.02  # the stationary detector passes vibration and a slow crawl


@noinline
def linearize_zero_velocity(
    _previous: np.ndarray, state: np.ndarray, _node: Node, rows: np.ndarray
) -> int:
    for axis in range(3):
        rows[axis, CURRENT + VELOCITY + axis] = 1.0 / _VELOCITY_SIGMA_M_S
        rows[axis, RESIDUAL] = state[VELOCITY + axis] / _VELOCITY_SIGMA_M_S
    return 3
