"""The constant-velocity factor, which applies while there is no accelerometer."""

import math

import numpy as np

from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.factors.rows import (
    scale_rows,
)
from ransac_perception.odometry.backend.smoother_state import (
    CURRENT,
    RESIDUAL,
    TRANSLATION,
    VELOCITY,
    Node,
)

# The random walk of the twist, per square root of a second. A hand-held camera must pass.
_VELOCITY_WALK_M_S = 3.0
_ANGULAR_VELOCITY_WALK_RAD_S = 3.0
_MEAN_VELOCITY_SIGMA_M_S = 0.5  # between the interval's mean velocity and that at its end


@noinline
def linearize_constant_velocity(
    previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    """The mean twist equals the previous one, and the velocity state follows it."""
    interval, previous_interval = node["interval"], node["previous_interval"]
    for axis in range(6):
        rows[axis, TRANSLATION + axis] = -1.0 / previous_interval
        rows[axis, CURRENT + TRANSLATION + axis] = 1.0 / interval
        rows[axis, RESIDUAL] = (
            state[TRANSLATION + axis] / interval - previous[TRANSLATION + axis] / previous_interval
        )
    for axis in range(3):
        rows[6 + axis, CURRENT + VELOCITY + axis] = 1.0
        rows[6 + axis, CURRENT + TRANSLATION + axis] = -1.0 / interval
        rows[6 + axis, RESIDUAL] = state[VELOCITY + axis] - state[TRANSLATION + axis] / interval
    root_time = math.sqrt(0.5 * (interval + previous_interval))
    scale_rows(rows, 0, 3, 1.0 / (_VELOCITY_WALK_M_S * root_time))
    scale_rows(rows, 3, 3, 1.0 / (_ANGULAR_VELOCITY_WALK_RAD_S * root_time))
    scale_rows(rows, 6, 3, 1.0 / _MEAN_VELOCITY_SIGMA_M_S)
    return 9
