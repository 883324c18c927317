"""The homography between two views of a plane."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    load_homogeneous_triangle,
    store_solution,
)
from ransac_perception.estimation.normalization import (
    make_denormalizing_matrix,
    make_normalizing_matrix,
    prepare_matches,
)
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.small_matrices import (
    Matrix,
    compute_cofactors,
    flatten_matrix,
    multiply_matrices,
    normalize_frobenius,
    scale_vector,
    transform_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.validation import validate_finite, validate_rows

NO_MATRIX = (math.nan,) * 9


class HomographyProblem(NamedTuple):
    """A point is x0, then x1. The residual is the distance in the second image."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=4, degrees_of_freedom=8, residual_dimension=2
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """Map one projective basis to the other, unless the orientation of a triple changes."""
        _, dual, areas, area = _compute_projective_basis(samples, 0)
        vertices, _, target_areas, target_area = _compute_projective_basis(samples, 2)
        a, b, c = target_areas[0] / areas[0], target_areas[1] / areas[1], target_areas[2] / areas[2]
        ratio = target_area / area
        is_valid = (a * ratio > 1e-12) & (b * ratio > 1e-12) & (c * ratio > 1e-12)
        weighted = scale_vector(dual[0], a), scale_vector(dual[1], b), scale_vector(dual[2], c)
        store_solution(
            solutions,
            0,
            flatten_matrix(multiply_matrices(transpose_matrix(vertices), weighted)),
            is_valid,
        )
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        x, y, w = transform_vector(unflatten_matrix(model), load_homogeneous(points, 0, start))
        target, inverse = load_homogeneous(points, 2, start), 1.0 / w
        error_x, error_y = x * inverse - target[0], y * inverse - target[1]
        return error_x * error_x + error_y * error_y

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """A step is a homography near the identity, applied in the second image."""
        x, y, w = transform_vector(unflatten_matrix(model), load_homogeneous(points, 0, start))
        target, inverse = load_homogeneous(points, 2, start), 1.0 / w
        u, v = x * inverse, y * inverse
        return (
            (u, v, 1.0, 0.0, 0.0, 0.0, -u * u, -u * v, u - target[0]),
            (0.0, 0.0, 0.0, u, v, 1.0, -u * v, -v * v, v - target[1]),
        )

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        top, middle = (1.0 + step[0], step[1], step[2]), (step[3], 1.0 + step[4], step[5])
        return flatten_matrix(
            multiply_matrices((top, middle, (step[6], step[7], 1.0)), unflatten_matrix(model))
        )

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@inline
def _compute_projective_basis(samples: np.ndarray, row: int) -> Any:
    """Three points, their dual basis, the fourth in that basis, and their triangle's area."""
    vertices = load_homogeneous_triangle(samples, row)
    dual = compute_cofactors(vertices)
    area = dual[0][2] + dual[1][2] + dual[2][2]
    return vertices, dual, transform_vector(dual, load_homogeneous(samples, row, 3 * WIDTH)), area


@helper
def _normalize_last_entry(matrix: Matrix) -> Model:
    """Scaled so that the last entry is 1, unless it is zero."""
    unit = normalize_frobenius(matrix, 1.0)
    last_entry = unit[2][2]
    return flatten_matrix(
        normalize_frobenius(unit, 1.0 / last_entry) if abs(last_entry) > 1e-100 else unit
    )


@kernel
def _fit_homography(x0: np.ndarray, x1: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = HomographyProblem(), allocate_record(RANSAC_DTYPE)
    dimensions = problem.get_dimensions()
    point_set, first, second = prepare_matches(dimensions, x0, x1, call, ransac, False, 2.0**0.5)
    matrix = multiply_matrices(unflatten_matrix(prior), make_denormalizing_matrix(first))
    prior = flatten_matrix(multiply_matrices(make_normalizing_matrix(second), matrix))
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    matrix = multiply_matrices(unflatten_matrix(model), make_normalizing_matrix(first))
    matrix = multiply_matrices(make_denormalizing_matrix(second), matrix)
    return _normalize_last_entry(matrix), summarize_estimate(ransac)


def estimate_homography(
    x0: ArrayLike,
    x1: ArrayLike,
    *,
    sigma: float | None = None,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    deadline_ms: float | None = None,
    score: Score = "msac",
    loss: Loss = "tukey",
    local_optimisation: bool = True,
    quality: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    prior: Any = None,
    seed: int = 0,
) -> Estimate[np.ndarray]:
    """The 3x3 matrix with `x1 ~ H @ x0`, from two (N, 2) arrays."""
    x0 = validate_rows("x0", x0, 2)
    x1 = validate_rows("x1", x1, 2, len(x0))
    prior = NO_MATRIX if prior is None else validate_finite("prior", prior, (3, 3))
    call = validate_options(len(x0), locals())
    model, summary = _fit_homography(x0, x1, prior, call)
    return make_estimate(np.array(model).reshape(3, 3), call, summary)
