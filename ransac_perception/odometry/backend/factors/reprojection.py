"""The reprojection factor: one observation of a landmark, with its depth, under a Cauchy loss.

A landmark is (x, y, inverse depth) in its anchor camera (Civera, Davison and Montiel), so that
points at infinity and points of unknown depth need no special case. Residuals are in pixels, and
covariances are for a noise of one pixel. Scalars here may be SIMD lanes or floats.
"""

import math

import numpy as np

from ransac_perception.geometry.se3 import get_rotation, get_translation
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_cofactors,
    compute_determinant,
    cross,
    load_vector,
    multiply_matrices,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import sqrt, where
from ransac_perception.odometry.backend.landmark_store import CALIBRATION_SIZE, Landmark, MapState

Anchor = tuple[Vector, Vector, Vector, Vector]
Observation = tuple[float, float, float, float, float]

MIN_DEPTH_RATIO = 1e-3  # the smallest depth, as a fraction of that in the anchor


@helper
def invert_symmetric_matrix(m: Matrix) -> Matrix:
    """The inverse of a symmetric matrix."""
    rows = compute_cofactors(m)
    factor = 1.0 / compute_determinant(m)
    return (
        scale_vector(rows[0], factor),
        scale_vector(rows[1], factor),
        scale_vector(rows[2], factor),
    )


@inline
def add_gram_matrix(m: Matrix, rows: Matrix) -> Matrix:
    """m + rows' rows"""
    return add_weighted(m, 1.0, multiply_matrices(transpose_matrix(rows), rows), 1.0)


@inline
def load_anchor(landmark: Landmark) -> Anchor:
    anchor = landmark["anchor"]
    return (
        load_vector(anchor, 0),
        load_vector(anchor, 3),
        load_vector(anchor, 6),
        load_vector(anchor, 9),
    )


@inline
def load_observation(observations: np.ndarray, row: int) -> Observation:
    return (
        observations[row, 0],
        observations[row, 1],
        observations[row, 2],
        observations[row, 3],
        observations[row, 4],
    )


@inline
def transform_to_camera(anchor: Anchor, state: Vector, pose: np.ndarray) -> tuple[Vector, Matrix]:
    """The point times its anchored inverse depth, and its derivative by each state."""
    rotation = get_rotation(pose)
    by_state = (
        transform_vector(rotation, anchor[0]),
        transform_vector(rotation, anchor[1]),
        add_vectors(transform_vector(rotation, anchor[3]), get_translation(pose)),
    )
    return add_vectors(
        transform_vector(transpose_matrix(by_state), state), transform_vector(rotation, anchor[2])
    ), by_state


@helper
def _compute_radial_term(x: float, y: float) -> float:
    """The squared radius, saturated so that it stays finite at the edge of a fisheye image."""
    return (x * x + y * y) / (1.0 + 0.25 * (x * x + y * y))


@inline
def compute_calibration_basis(
    predicted: Vector, map_state: MapState, slot: int
) -> tuple[Vector, ...]:
    """The derivative of a measured (x, y, inverse depth) by each calibration parameter."""
    x, y, inverse_depth = predicted
    velocity, zero = map_state["velocities"][slot], 0.0 * x
    rotational_flow = cross(load_vector(velocity, 3), (x, y, 1.0))
    dx, dy, dz = add_vectors(rotational_flow, scale_vector(load_vector(velocity, 0), inverse_depth))
    right, radial = x - map_state["baseline"] * inverse_depth, _compute_radial_term(x, y)
    # Both lenses have the same distortion, so the disparity gets the difference.
    right_radial, per_baseline = (
        _compute_radial_term(right, y),
        1.0 / (map_state["baseline"] or math.inf),
    )
    first, second = x * radial, x * radial * radial
    return (
        (y * (dx - x * dz), y * (dy - y * dz), zero),
        (first, y * radial, (first - right * right_radial) * per_baseline),
        (
            second,
            y * radial * radial,
            (second - right * right_radial * right_radial) * per_baseline,
        ),
        (x, y, zero),  # a stereo calibration determines depth better than the focal length
        (zero, zero, zero + 1.0),
        (zero, zero, right),
        (zero, zero, right * right),
        (zero, zero, right * right * right),
        (zero, zero, right * right * right * right),
        (zero, zero, y * y),
        (zero, zero, right * y),
    )


@inline
def compute_calibration_bias(predicted: Vector, map_state: MapState, slot: int) -> Vector:
    """The offset that the estimated calibration adds to a measured (x, y, inverse depth)."""
    bias, calibration = (
        scale_vector(predicted, 0.0),
        compute_calibration_basis(predicted, map_state, slot),
    )
    for i in range(CALIBRATION_SIZE):
        bias = add_vectors(bias, scale_vector(calibration[i], map_state["calibration"][i]))
    return bias


@inline
def linearize_observation(
    anchor: Anchor,
    state: Vector,
    observation: Observation,
    map_state: MapState,
    slot: int,
    loss_scale: float,
) -> tuple[Vector, Matrix, Matrix, Matrix, Vector, Vector]:
    """The (u, v, depth) residual, weighted for a Cauchy loss of scale `loss_scale`.

    Also returns its Jacobians by the landmark's state and by the camera's translation and rotation,
    the predicted observation, and the weights of a pixel, of a depth, and of u in the depth's row.
    """
    point, by_state = transform_to_camera(anchor, state, map_state["poses"][slot])
    inverse_z = where(
        point[2] > MIN_DEPTH_RATIO, 1.0 / point[2], 0.0
    )  # behind the camera, all rows vanish
    x, y, inverse_depth = predicted = (
        point[0] * inverse_z,
        point[1] * inverse_z,
        state[2] * inverse_z,
    )
    pixel = where(inverse_z > 0.0, observation[3], 0.0)
    depth = where(inverse_z > 0.0, observation[4] * map_state["depth_gain"], 0.0)
    coupled = where(
        depth > 0.0, pixel * (map_state["depth_gain"] * map_state["depth_coupling"]), 0.0
    )
    dx, dy, depth_residual = subtract_vectors(
        add_vectors(predicted, compute_calibration_bias(predicted, map_state, slot)),
        observation[:3],
    )
    depth_residual = depth * depth_residual - coupled * dx
    pixel_weight = 1.0 / sqrt(1.0 + (dx * dx + dy * dy) * pixel * pixel / (loss_scale * loss_scale))
    depth_weight = pixel_weight / sqrt(
        1.0 + depth_residual * depth_residual / (loss_scale * loss_scale)
    )
    pixel, depth, coupled = pixel * pixel_weight, depth * depth_weight, coupled * depth_weight
    gain, zero = pixel * inverse_z, 0.0 * inverse_z
    u, v = (gain, zero, -gain * x), (zero, gain, -gain * y)
    d = scale_vector((-coupled, zero, coupled * x - depth * inverse_depth), inverse_z)
    direct = (zero, zero, depth * inverse_z)
    return (
        (pixel * dx, pixel * dy, depth_weight * depth_residual),
        (
            transform_vector(by_state, u),
            transform_vector(by_state, v),
            add_vectors(transform_vector(by_state, d), direct),
        ),
        (scale_vector(u, state[2]), scale_vector(v, state[2]), scale_vector(d, state[2])),
        (cross(point, u), cross(point, v), cross(point, d)),
        predicted,
        (pixel, depth, coupled),
    )


@helper
def linearize_landmark(
    landmark: Landmark, map_state: MapState, slot: int, loss_scale: float
) -> tuple[Vector, Matrix]:
    """The residual of a landmark's stored observation, and its Jacobian by the state."""
    state, observation = (
        load_vector(landmark["state"], 0),
        load_observation(landmark["observations"], slot),
    )
    return linearize_observation(
        load_anchor(landmark), state, observation, map_state, slot, loss_scale
    )[:2]
