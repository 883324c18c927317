"""The visual factor: the relative pose that remains when the landmarks are eliminated.

The error of a visual pose has two parts. Its error against the map is a state, independent in each
frame, and cancels in the next relative pose. The map's drift accumulates.
"""

import math

import numpy as np

from ransac_perception.geometry.se3 import (
    get_rotation,
    get_translation,
    store_block,
)
from ransac_perception.geometry.small_matrices import (
    load_vector,
    make_skew_matrix,
    multiply_matrices,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.factors.rows import (
    compute_rotation_residual,
    store_residual,
    whiten_rows,
)
from ransac_perception.odometry.backend.smoother_state import (
    CURRENT,
    LOG_SCALE,
    RESIDUAL,
    ROTATION,
    TRANSLATION,
    VISUAL_ERROR,
    Node,
)


@noinline
def linearize_visual_motion(
    previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    """The residual is in map units and in the current camera's axes."""
    measured = get_rotation(node["visual_motion"])
    inverse, translation = transpose_matrix(measured), get_translation(node["visual_motion"])
    units_per_metre = math.exp(-state[LOG_SCALE])
    estimated = scale_vector(load_vector(state, TRANSLATION), units_per_metre)
    store_residual(rows, 0, transform_vector(inverse, subtract_vectors(estimated, translation)))
    store_block(rows, 0, CURRENT + TRANSLATION, inverse, units_per_metre)
    by_scale = transform_vector(inverse, estimated)
    residual, by_rotation = compute_rotation_residual(measured, load_vector(state, ROTATION))
    store_residual(rows, 3, residual)
    store_block(rows, 3, CURRENT + ROTATION, by_rotation, 1.0)
    store_block(rows, 0, VISUAL_ERROR, inverse, -1.0)
    store_block(rows, 3, VISUAL_ERROR + 3, inverse, -1.0)
    coupling = multiply_matrices(inverse, make_skew_matrix(translation))
    store_block(rows, 0, VISUAL_ERROR + 3, coupling, 1.0)
    for row in range(6):
        if row < 3:
            rows[row, CURRENT + LOG_SCALE] = -by_scale[row]
        rows[row, CURRENT + VISUAL_ERROR + row] = 1.0
        rows[row, RESIDUAL] += state[VISUAL_ERROR + row]
        for column in range(VISUAL_ERROR, VISUAL_ERROR + 6):
            rows[row, RESIDUAL] += rows[row, column] * previous[column]
    whiten_rows(rows, 0, node["visual_drift"])
    return 6


@noinline
def linearize_visual_noise(
    _previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    """The zero-mean prior on the visual pose's error against its map."""
    for row in range(6):
        rows[row, CURRENT + VISUAL_ERROR + row] = 1.0
        rows[row, RESIDUAL] = state[VISUAL_ERROR + row]
    whiten_rows(rows, 0, node["visual_noise"])
    return 6
