"""The IMU factors: preintegrated rotation, velocity and position, and the gravity vector."""

import math

import numpy as np

from ransac_perception.geometry.se3 import (
    so3_exp,
    store_block,
)
from ransac_perception.geometry.small_matrices import (
    IDENTITY,
    Vector,
    add_vectors,
    dot,
    load_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
)
from ransac_perception.jit import noinline
from ransac_perception.motion.imu_preintegration import (
    DELTA_POSITION,
    DELTA_ROTATION,
    DELTA_VELOCITY,
    PARAMETER_COUNT,
)
from ransac_perception.odometry.backend.factors.rows import (
    compute_rotation_jacobian,
    compute_rotation_residual,
    scale_rows,
    store_residual,
)
from ransac_perception.odometry.backend.smoother_state import (
    CURRENT,
    GRAVITY,
    IMU_PARAMETERS,
    RESIDUAL,
    ROTATION,
    TRANSLATION,
    VELOCITY,
    Node,
)

GRAVITY_M_S2 = 9.81
_GRAVITY_WALK_M_S2 = 3e-4  # per square root of a second; covers the Earth's rotation
_GRAVITY_NORM_DENSITY_M_S2 = 0.1  # times the square root of a second


@noinline
def linearize_gyroscope(
    previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    """The rotation against the preintegrated one."""
    imu, correction = node["imu"], _compute_correction(previous, node, DELTA_ROTATION)
    measured = so3_exp(load_vector(imu["delta"], DELTA_ROTATION))
    residual, by_rotation = compute_rotation_residual(measured, load_vector(state, ROTATION))
    store_residual(rows, 0, subtract_vectors(residual, correction))
    store_block(rows, 0, CURRENT + ROTATION, by_rotation, 1.0)
    _store_parameter_jacobian(rows, 0, node, DELTA_ROTATION)
    scale_rows(rows, 0, 3, 1.0 / imu["rotation_sigma"])
    return 3


@noinline
def linearize_accelerometer(
    previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray
) -> int:
    """The velocity and the translation of the IMU's origin against the preintegrated ones."""
    imu, interval, angle = node["imu"], node["interval"], load_vector(state, ROTATION)
    rotation, velocity = so3_exp(angle), load_vector(state, VELOCITY)
    lever_arm = load_vector(node["imu_position"], 0)
    new_velocity = transform_vector(rotation, velocity)
    new_position = add_vectors(
        load_vector(state, TRANSLATION), transform_vector(rotation, lever_arm)
    )
    velocity_correction = _compute_correction(previous, node, DELTA_VELOCITY)
    position_correction = _compute_correction(previous, node, DELTA_POSITION)
    for axis in range(3):
        old_velocity, by_gravity = previous[VELOCITY + axis], previous[GRAVITY + axis] * interval
        rows[axis, RESIDUAL] = (new_velocity[axis] - old_velocity - by_gravity) - (
            imu["delta"][DELTA_VELOCITY + axis] + velocity_correction[axis]
        )
        rows[3 + axis, RESIDUAL] = (
            new_position[axis] - lever_arm[axis] - (old_velocity + 0.5 * by_gravity) * interval
        ) - (imu["delta"][DELTA_POSITION + axis] + position_correction[axis])
        rows[axis, VELOCITY + axis], rows[axis, GRAVITY + axis] = -1.0, -interval
        rows[3 + axis, VELOCITY + axis] = -interval
        rows[3 + axis, GRAVITY + axis] = -0.5 * interval * interval
        rows[3 + axis, CURRENT + TRANSLATION + axis] = 1.0
    store_block(rows, 0, CURRENT + VELOCITY, rotation, 1.0)
    store_block(rows, 0, CURRENT + ROTATION, compute_rotation_jacobian(angle, velocity), 1.0)
    store_block(rows, 3, CURRENT + ROTATION, compute_rotation_jacobian(angle, lever_arm), 1.0)
    _store_parameter_jacobian(rows, 0, node, DELTA_VELOCITY)
    _store_parameter_jacobian(rows, 3, node, DELTA_POSITION)
    for axis in range(3):  # decorrelate: white acceleration noise enters both residuals
        for column in range(RESIDUAL + 1):
            rows[3 + axis, column] -= 0.5 * interval * rows[axis, column]
    scale_rows(rows, 0, 3, 1.0 / imu["velocity_sigma"])
    scale_rows(rows, 3, 3, math.sqrt(12.0) / (imu["velocity_sigma"] * interval))
    return 6


@noinline
def linearize_gravity(previous: np.ndarray, state: np.ndarray, node: Node, rows: np.ndarray) -> int:
    """Gravity is constant in the world, and its norm is `GRAVITY_M_S2`."""
    angle, gravity = load_vector(state, ROTATION), load_vector(state, GRAVITY)
    rotation, root_interval = so3_exp(angle), math.sqrt(node["interval"])
    residual = subtract_vectors(transform_vector(rotation, gravity), load_vector(previous, GRAVITY))
    store_residual(rows, 0, residual)
    store_block(rows, 0, GRAVITY, IDENTITY, -1.0)
    store_block(rows, 0, CURRENT + GRAVITY, rotation, 1.0)
    store_block(rows, 0, CURRENT + ROTATION, compute_rotation_jacobian(angle, gravity), 1.0)
    scale_rows(rows, 0, 3, 1.0 / (_GRAVITY_WALK_M_S2 * root_interval))
    norm = math.sqrt(dot(gravity, gravity)) + 1e-12
    rows[3, RESIDUAL] = norm - GRAVITY_M_S2
    for axis in range(3):
        rows[3, CURRENT + GRAVITY + axis] = gravity[axis] / norm
    scale_rows(rows, 3, 1, root_interval / _GRAVITY_NORM_DENSITY_M_S2)
    return 4


@noinline
def _compute_correction(previous: np.ndarray, node: Node, first: int) -> Vector:
    """The change of three entries of the delta, since the parameters that it was integrated at."""
    imu, correction = node["imu"], (0.0, 0.0, 0.0)
    jacobian = imu["jacobian"]
    for index in range(PARAMETER_COUNT):
        column = jacobian[first, index], jacobian[first + 1, index], jacobian[first + 2, index]
        change = previous[IMU_PARAMETERS + index] - imu["parameters"][index]
        correction = add_vectors(correction, scale_vector(column, change))
    return correction


@noinline
def _store_parameter_jacobian(rows: np.ndarray, row: int, node: Node, first: int) -> None:
    jacobian = node["imu"]["jacobian"]
    for axis in range(3):
        for index in range(PARAMETER_COUNT):
            rows[row + axis, IMU_PARAMETERS + index] = -jacobian[first + axis, index]
