"""The ground-height factor: the map's scale, from the camera's height above the ground plane."""

import numpy as np

from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.smoother_state import CURRENT, LOG_SCALE, RESIDUAL, Node


@noinline
def linearize_ground_height(
    _previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    rows[0, CURRENT + LOG_SCALE] = 1.0 / node["log_scale_sigma"]
    rows[0, RESIDUAL] = (state[LOG_SCALE] - node["measured_log_scale"]) / node["log_scale_sigma"]
    return 1
