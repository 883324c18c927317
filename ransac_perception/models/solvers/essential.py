"""The essential matrix as a RANSAC problem, parameterised by its pose."""

import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    store_solution,
)
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_cofactors,
    compute_perpendicular,
    cross,
    dot,
    make_orthonormal_basis,
    make_skew_matrix,
    multiply_matrices,
    normalize_frobenius,
    normalize_vector,
    scale_vector,
    select_largest_row,
    transform_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, broadcast_scalar, where
from ransac_perception.jit.stack_arrays import allocate_lanes
from ransac_perception.models.solvers.epipolar import (
    Variances,
    compute_null_space,
    compute_squared_sampson,
    correct_match,
)
from ransac_perception.models.solvers.five_point import (
    recover_essential_matrix,
    solve_hidden_variable,
)
from ransac_perception.models.solvers.pose_parameterization import (
    apply_rotation_step,
    make_pose_model,
)

_CHEIRALITY_WEIGHT = 1.0 / 8.0  # below 1, so that noise does not put distant points behind a camera
_EXCLUDED_CONE_COSINE = math.cos(math.radians(20.0))


class EssentialProblem(NamedTuple):
    """A point is x0, then x1, both on the plane z = 1. The model is R row by row, then t."""

    variances: Variances
    excluded_heading: Vector  # t must be outside a cone around it; a zero vector excludes none

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=5, degrees_of_freedom=5, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        basis, hidden, roots = allocate_lanes(4, 9), allocate_lanes(9, 5), allocate_lanes(10)
        is_independent = compute_null_space(samples, 5, basis)
        root_count = solve_hidden_variable(basis, hidden, roots)
        for index in range(root_count):
            essential = normalize_frobenius(
                recover_essential_matrix(basis, hidden, roots[index]), 2.0**0.5
            )
            rotation, translation, cheirality_error = _decompose_essential(essential, samples)
            is_allowed = dot(translation, self.excluded_heading) < _EXCLUDED_CONE_COSINE
            is_valid = is_independent & is_allowed & (cheirality_error < threshold**2)
            store_solution(solutions, index, make_pose_model(rotation, translation), is_valid)
        return root_count

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        """The Sampson distance, or the weighted parallax of a point that is behind a camera."""
        x0, x1 = load_homogeneous(points, 0, start), load_homogeneous(points, 2, start)
        squared = compute_squared_sampson(make_essential_matrix(model), x0, x1, self.variances)
        rotated = transform_vector(unflatten_matrix(model), x0)
        penalty = -_CHEIRALITY_WEIGHT * _compute_signed_parallax(rotated, x1, model[9:])
        return where(penalty > squared, penalty, squared)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        x0, x1 = load_homogeneous(points, 0, start), load_homogeneous(points, 2, start)
        x0, x1, distance = correct_match(make_essential_matrix(model), x0, x1, self.variances)
        rotated, tangents = (
            transform_vector(unflatten_matrix(model), x0),
            compute_tangent_basis(model[9:]),
        )
        gradient = cross(rotated, x1)
        x, y, z = cross(rotated, cross(x1, model[9:]))
        return ((x, y, z, dot(tangents[0], gradient), dot(tangents[1], gradient), distance),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        tangents = transpose_matrix(compute_tangent_basis(model[9:]))
        translation = add_vectors(model[9:], transform_vector(tangents, (step[3], step[4], 0.0)))
        return make_pose_model(apply_rotation_step(model, step), normalize_vector(translation))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return dot(model[9:], self.excluded_heading) < _EXCLUDED_CONE_COSINE


@inline
def make_essential_matrix(model: Model) -> Matrix:
    rotation, translation = transpose_matrix(unflatten_matrix(model)), model[9:]
    return transpose_matrix(
        (
            cross(translation, rotation[0]),
            cross(translation, rotation[1]),
            cross(translation, rotation[2]),
        )
    )


@inline
def compute_tangent_basis(translation: Vector) -> Matrix:
    """Two orthonormal rows that are normal to the unit `translation`, and a row of zeros."""
    tangent = compute_perpendicular(translation)
    return tangent, cross(translation, tangent), (0.0, 0.0, 0.0)


@inline
def _compute_signed_parallax(rotated: Vector, x1: Vector, translation: Vector) -> Lanes:
    """The squared distance of `x1` from the point at infinity, negative if behind a camera."""
    x, y = translation[0] - translation[2] * x1[0], translation[1] - translation[2] * x1[1]
    parallax = (rotated[2] * x1[0] - rotated[0]) * x + (rotated[2] * x1[1] - rotated[1]) * y
    squared_length = x * x + y * y
    is_in_front = rotated[2] * squared_length + parallax * translation[2] > 0.0
    return where(is_in_front, parallax, -abs(parallax)) * abs(parallax) / squared_length


@helper
def _decompose_essential(essential: Matrix, samples: np.ndarray) -> tuple[Matrix, Vector, Lanes]:
    """Of the four poses (Horn, 1990), the one that fits the sample, and its cheirality error."""
    cofactors = compute_cofactors(essential)
    translation = normalize_vector(select_largest_row(transpose_matrix(cofactors)))
    orientation = forward_error = backward_error = broadcast_scalar(0.0)
    for start in range(0, 5 * WIDTH, WIDTH):
        line = transform_vector(essential, load_homogeneous(samples, 0, start))
        orientation += dot(cross(translation, load_homogeneous(samples, 2, start)), line)
    twist = multiply_matrices(make_skew_matrix(translation), essential)
    rotation = add_weighted(cofactors, 1.0, twist, where(orientation > 0.0, -1.0, 1.0))
    for start in range(0, 5 * WIDTH, WIDTH):
        rotated = transform_vector(rotation, load_homogeneous(samples, 0, start))
        x1 = load_homogeneous(samples, 2, start)
        forward = _compute_signed_parallax(rotated, x1, translation)
        backward = _compute_signed_parallax(rotated, x1, scale_vector(translation, -1.0))
        forward_error += abs(forward) - forward
        backward_error += abs(backward) - backward
    sign, error = where(
        forward_error < backward_error, (1.0, forward_error), (-1.0, backward_error)
    )
    rotation = make_orthonormal_basis(rotation[0], rotation[1])
    return rotation, scale_vector(translation, sign), 0.25 * _CHEIRALITY_WEIGHT * error
