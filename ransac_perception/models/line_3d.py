"""A line through 3D points, and the parameterisation of an axis that the cylinder shares."""

import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_point3,
    store_solution,
)
from ransac_perception.estimation.normalization import (
    denormalize_position,
    normalize_position,
    prepare_point_set,
)
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import validate_options, validate_prior
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    compute_perpendicular,
    cross,
    dot,
    normalize_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes
from ransac_perception.jit.stack_arrays import allocate_record


class Line3D(NamedTuple):
    """The points `point + s * direction`. `point` is near the data, `direction` has unit length."""

    point: np.ndarray
    direction: np.ndarray


class Line3DProblem(NamedTuple):
    """The model is an axis: its point closest to the origin, then its unit direction."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=3, sample_size=2, degrees_of_freedom=4, residual_dimension=2
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        point = load_point3(samples, 0, 0)
        direction = subtract_vectors(load_point3(samples, 0, WIDTH), point)
        store_solution(solutions, 0, make_axis(point, direction), dot(direction, direction) > 1e-24)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        u, v, _ = compute_axis_coordinates(model, points, start)
        return u * u + v * v

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        u, v, along = compute_axis_coordinates(model, points, start)
        return (-1.0, 0.0, -along, 0.0, u), (0.0, -1.0, 0.0, -along, v)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        return apply_axis_step(model, step)

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def make_axis(point: Vector, direction: Vector) -> Model:
    direction = normalize_vector(direction)
    return subtract_vectors(point, scale_vector(direction, dot(point, direction))) + direction


@inline
def _compute_axis_basis(model: Model) -> Matrix:
    normal = compute_perpendicular(model[3:6])
    return normal, cross(model[3:6], normal), model[3:6]


@inline
def compute_axis_coordinates(model: Model, points: np.ndarray, start: int) -> Vector:
    """The points' two coordinates normal to the axis, and their coordinate along it."""
    offset = subtract_vectors(load_point3(points, 0, start), model[:3])
    return transform_vector(_compute_axis_basis(model), offset)


@helper
def apply_axis_step(model: Model, step: np.ndarray) -> Model:
    """The axis after a translation by `step[:2]` and a tilt by `step[2:4]`, both normal to it."""
    basis = transpose_matrix(_compute_axis_basis(model))
    point = add_vectors(model[:3], transform_vector(basis, (step[0], step[1], 0.0)))
    return make_axis(point, transform_vector(basis, (step[2], step[3], 1.0)))


@kernel
def _fit_line_3d(rows: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = Line3DProblem(), allocate_record(RANSAC_DTYPE)
    point_set, normalization = prepare_point_set(problem.get_dimensions(), rows, call, ransac)
    prior = make_axis(normalize_position(prior[:3], normalization), prior[3:])
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    return (denormalize_position(model[:3], normalization), model[3:]), summarize_estimate(ransac)


def estimate_line_3d(points: np.ndarray, keywords: dict[str, Any]) -> Estimate[Line3D]:
    """`estimate_line` for validated (N, 3) points."""
    prior, call = keywords["prior"], validate_options(len(points), keywords)
    prior = (math.nan,) * 6 if prior is None else validate_prior(prior, point=(3,), direction=(3,))
    line, summary = _fit_line_3d(points, prior, call)
    return make_estimate(Line3D(*np.array(line)), call, summary)
