"""Compose the smoother's relative poses into odom_from_base, with its covariance (REP 105).

The pose is kept as a linear function of the newest state plus independent noise. A later revision
of a bias, a scale or a velocity therefore corrects the distance that was travelled with it.
"""

import math

import numpy as np

from ransac_perception.geometry.se3 import (
    compose_poses,
    compute_relative_pose,
    compute_so3_right_jacobian,
    get_rotation,
    get_translation,
    make_pose,
    se3_log,
    so3_exp,
    store_block,
)
from ransac_perception.geometry.small_matrices import (
    Matrix,
    add_vectors,
    cross,
    dot,
    load_vector,
    make_skew_matrix,
    multiply_matrices,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import noinline
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.backend.factors.imu import GRAVITY_M_S2
from ransac_perception.odometry.backend.smoother_state import (
    GRAVITY,
    GRAVITY_FACTOR,
    ROTATION,
    STATE_SIZE,
    TRANSLATION,
    Node,
)

MIN_VARIANCE = 1e-12
_MAX_TILT_SIGMA_RAD = 0.035
_MAX_ACCELERATION_TILT_RAD = 0.3  # the apparent tilt of a vehicle that accelerates
PLANAR_AXES = (1.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@noinline
def integrate_pose(previous: Node, node: Node, states: np.ndarray, factor: np.ndarray) -> None:
    """Set the node's pose and base motion, from both `states` and their Cholesky `factor`."""
    revision, old_jacobian = allocate_floats(6), previous["pose_by_state"]
    for i in range(6):
        revision[i] = 0.0
        for j in range(STATE_SIZE):
            revision[i] += old_jacobian[i, j] * (states[j] - previous["state"][j])
    start = make_pose(
        multiply_matrices(so3_exp(load_vector(revision, 3)), get_rotation(previous["pose"])),
        add_vectors(get_translation(previous["pose"]), load_vector(revision, 0)),
    )
    motion_by_state = allocate_floats(6, STATE_SIZE)
    pose = compose_poses(start, _compute_base_motion(node, motion_by_state))
    if node["is_planar"]:
        pose = _flatten_pose(pose)
    displacement = subtract_vectors(get_translation(pose), get_translation(start))
    _propagate_error(previous, node, make_skew_matrix(displacement), factor)
    jacobian, rotation = node["pose_by_state"], get_rotation(pose)
    for i in range(6):
        for j in range(TRANSLATION, TRANSLATION + 6):
            for k in range(3):
                jacobian[i, j] += rotation[i % 3][k] * motion_by_state[i // 3 * 3 + k, j]
    if node["factors"] & GRAVITY_FACTOR and node["is_level"] and not node["is_planar"]:
        was_level = previous["factors"] & GRAVITY_FACTOR != 0
        pose = make_pose(_level_rotation(node, rotation, was_level), get_translation(pose))
    for i in range(4):
        for j in range(4):
            node["pose"][i, j] = pose[i, j]
    _transform_covariance(jacobian, node["covariance"], node["pose_covariance"])
    for i in range(6):
        for j in range(6):
            node["pose_covariance"][i, j] += node["independent_covariance"][i, j]


@noinline
def _compute_base_motion(node: Node, jacobian: np.ndarray) -> np.ndarray:
    """The base's previous_from_current. `jacobian` is that of its error on the right."""
    state, mounting = node["state"], node["base_from_camera"]
    angle, axes = load_vector(state, ROTATION), get_rotation(mounting)
    camera_motion = make_pose(so3_exp(angle), load_vector(state, TRANSLATION))
    motion = compute_relative_pose(compose_poses(mounting, camera_motion), mounting)
    for i in range(6):
        for j in range(STATE_SIZE):
            jacobian[i, j] = 0.0
    by_rotation = multiply_matrices(axes, compute_so3_right_jacobian(angle))
    by_lever_arm = multiply_matrices(make_skew_matrix(get_translation(mounting)), by_rotation)
    by_translation = multiply_matrices(axes, transpose_matrix(so3_exp(angle)))
    store_block(jacobian, 0, TRANSLATION, by_translation, 1.0)
    store_block(jacobian, 0, ROTATION, by_lever_arm, 1.0)
    store_block(jacobian, 3, ROTATION, by_rotation, 1.0)
    if node["is_planar"]:
        motion = _flatten_pose(motion)
        for i in range(6):
            for j in range(STATE_SIZE):
                jacobian[i, j] *= PLANAR_AXES[i]
    logarithm = se3_log(motion)
    for i in range(6):
        node["base_motion"][i] = logarithm[i]
    _transform_covariance(jacobian, node["covariance"], node["base_motion_covariance"])
    return motion


@noinline
def _propagate_error(previous: Node, node: Node, displacement: Matrix, factor: np.ndarray) -> None:
    """Move the previous pose's error to the new position, and eliminate the previous state.

    `displacement` is the skew matrix of the translation, in odom axes.
    """
    transition, whitened = allocate_floats(6, 6), allocate_floats(6, STATE_SIZE)
    for i in range(6):
        for j in range(6):
            transition[i, j] = 1.0 if i == j else 0.0
    store_block(transition, 0, 3, displacement, -1.0)
    old_jacobian, jacobian = previous["pose_by_state"], node["pose_by_state"]
    for i in range(6):
        for j in range(STATE_SIZE):
            total = 0.0
            for k in range(6):
                total += transition[i, k] * old_jacobian[k, j]
            for k in range(j):
                total -= factor[j, k] * whitened[i, k]
            whitened[i, j] = total / factor[j, j]
        for j in range(STATE_SIZE):
            total = 0.0
            for k in range(STATE_SIZE):
                total -= whitened[i, k] * factor[STATE_SIZE + j, k]
            jacobian[i, j] = total
    covariance = node["independent_covariance"]
    _transform_covariance(transition, previous["independent_covariance"], covariance)
    for i in range(6):
        for j in range(i + 1):
            total = covariance[i, j]
            for k in range(STATE_SIZE):
                total += whitened[i, k] * whitened[j, k]
            covariance[i, j] = covariance[j, i] = total


@noinline
def _level_rotation(node: Node, rotation: Matrix, was_level: bool) -> Matrix:
    """`rotation`, tilted so that gravity points down. Roll and pitch get gravity's error."""
    mounting, variance = get_rotation(node["base_from_camera"]), 0.0
    for index in range(GRAVITY, GRAVITY + 3):
        variance = max(variance, node["covariance"][index, index] / GRAVITY_M_S2**2)
    gravity = transform_vector(mounting, load_vector(node["state"], GRAVITY))
    gravity = transform_vector(rotation, gravity)
    axis = cross(gravity, (0.0, 0.0, -1.0))
    axis = axis[0] + 1e-15, axis[1], axis[2]  # any axis serves when exactly upside down
    sine = math.sqrt(dot(axis, axis))
    angle = math.atan2(sine, -gravity[2])
    levelled = multiply_matrices(so3_exp(scale_vector(axis, angle / sine)), rotation)
    jacobian, covariance = node["pose_by_state"], node["independent_covariance"]
    if variance > _MAX_TILT_SIGMA_RAD**2:
        # Following a poor estimate back and forth would add up to an error in yaw.
        covariance[3, 3] = covariance[4, 4] = variance
        is_evident = node["is_at_rest"] or angle > _MAX_ACCELERATION_TILT_RAD
        return levelled if is_evident and not was_level else rotation
    odom_from_camera = multiply_matrices(levelled, mounting)
    for row in range(3, 5):
        for j in range(STATE_SIZE):
            jacobian[row, j] = 0.0
        for j in range(6):
            covariance[row, j] = covariance[j, row] = 0.0
    for j in range(3):
        jacobian[3, GRAVITY + j] = -odom_from_camera[1][j] / GRAVITY_M_S2
        jacobian[4, GRAVITY + j] = odom_from_camera[0][j] / GRAVITY_M_S2
    return levelled


@noinline
def _transform_covariance(jacobian: np.ndarray, covariance: np.ndarray, result: np.ndarray) -> None:
    """Write jacobian covariance jacobian', symmetric and positive definite despite rounding."""
    size, product = jacobian.shape[1], allocate_floats(STATE_SIZE)
    for i in range(6):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += jacobian[i, k] * covariance[j, k]
            product[j] = total
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += product[k] * jacobian[j, k]
            result[i, j] = result[j, i] = total
        result[i, i] = (1.0 + 1e-7) * abs(result[i, i]) + MIN_VARIANCE


@noinline
def _flatten_pose(pose: np.ndarray) -> np.ndarray:
    yaw = math.atan2(pose[1, 0] - pose[0, 1], pose[0, 0] + pose[1, 1])
    return make_pose(so3_exp((0.0, 0.0, yaw)), (pose[0, 3], pose[1, 3], 0.0))
