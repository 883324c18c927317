"""The wheel factor: the base's relative pose, with a scale on distance and one on yaw."""

import numpy as np

from ransac_perception.geometry.se3 import (
    get_rotation,
    get_translation,
    so3_exp,
    store_block,
)
from ransac_perception.geometry.small_matrices import (
    add_vectors,
    load_vector,
    multiply_matrices,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import noinline
from ransac_perception.odometry.backend.factors.rows import (
    compute_rotation_jacobian,
    scale_rows,
    store_residual,
)
from ransac_perception.odometry.backend.smoother_state import (
    CURRENT,
    RESIDUAL,
    ROTATION,
    TRANSLATION,
    WHEEL_SCALE,
    Node,
)


@noinline
def linearize_wheels(previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray) -> int:
    """The residual is in the base's axes. Where `wheel_scale_mask` is 0 the scale is held."""
    mounting, angle = get_rotation(node["base_from_camera"]), load_vector(state, ROTATION)
    base_origin = scale_vector(
        transform_vector(transpose_matrix(mounting), get_translation(node["base_from_camera"])),
        -1.0,
    )
    lever_motion = subtract_vectors(transform_vector(so3_exp(angle), base_origin), base_origin)
    translation = add_vectors(load_vector(state, TRANSLATION), lever_motion)
    store_residual(rows, 0, transform_vector(mounting, translation))
    store_residual(rows, 3, transform_vector(mounting, angle))
    by_rotation = multiply_matrices(mounting, compute_rotation_jacobian(angle, base_origin))
    store_block(rows, 0, CURRENT + TRANSLATION, mounting, 1.0)
    store_block(rows, 0, CURRENT + ROTATION, by_rotation, 1.0)
    store_block(rows, 3, CURRENT + ROTATION, mounting, 1.0)
    for axis in range(6):
        measured = node["wheel_motion"][axis]
        if axis < 3 or axis == 5:
            index = axis // 5
            rows[axis, WHEEL_SCALE + index] = -measured * node["wheel_scale_mask"][index]
            measured *= previous[WHEEL_SCALE + index]
        rows[axis, RESIDUAL] -= measured
        scale_rows(rows, axis, 1, 1.0 / node["wheel_sigma"][axis])
    return 6
