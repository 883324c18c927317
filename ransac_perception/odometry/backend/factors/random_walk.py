"""The process factor: a random walk for each parameter, or a new prior where it is reset."""

import numpy as np

from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.smoother_state import CURRENT, RESIDUAL, STATE_SIZE, Node


@noinline
def linearize_random_walk(
    previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    for index in range(STATE_SIZE):
        weight, persistence = 1.0 / node["process_sigma"][index], node["persistence"][index]
        expected = persistence * previous[index] + node["process_mean"][index]
        rows[index, index], rows[index, CURRENT + index] = -weight * persistence, weight
        rows[index, RESIDUAL] = weight * (state[index] - expected)
    return STATE_SIZE
