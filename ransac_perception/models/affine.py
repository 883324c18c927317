"""The affine map between two sets of matched 2D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    Problem,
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
from ransac_perception.estimation.result import (
    Estimate,
    EstimateSummary,
    make_estimate,
    summarize_estimate,
)
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.small_matrices import (
    Matrix,
    add_vectors,
    compute_cofactors,
    dot,
    load_vector,
    multiply_matrices,
    scale_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import Lanes
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.validation import validate_finite, validate_rows


class AffineProblem(NamedTuple):
    """A point is x0, then x1. The model is the 2x3 matrix, row by row."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=3, degrees_of_freedom=6, residual_dimension=2
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        cofactors = compute_cofactors(load_homogeneous_triangle(samples, 0))
        area = cofactors[0][2] + cofactors[1][2] + cofactors[2][2]
        rows = multiply_matrices(transpose_matrix(load_homogeneous_triangle(samples, 2)), cofactors)
        model = scale_vector(rows[0], 1.0 / area) + scale_vector(rows[1], 1.0 / area)
        store_solution(solutions, 0, model, abs(area) > 1e-12)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        x, y = compute_affine_residuals(model, points, start)
        return x * x + y * y

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        x, y, _ = load_homogeneous(points, 0, start)
        residual_x, residual_y = compute_affine_residuals(model, points, start)
        return (x, y, 1.0, 0.0, 0.0, 0.0, residual_x), (0.0, 0.0, 0.0, x, y, 1.0, residual_y)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        top = add_vectors(model[:3], load_vector(step, 0))
        return top + add_vectors(model[3:], load_vector(step, 3))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@inline
def compute_affine_residuals(model: Model, points: np.ndarray, start: int) -> tuple[Lanes, Lanes]:
    source, target = load_homogeneous(points, 0, start), load_homogeneous(points, 2, start)
    return dot(model[:3], source) - target[0], dot(model[3:], source) - target[1]


@helper
def _change_affine_basis(model: Model, left: Matrix, right: Matrix) -> Model:
    matrix = (model[:3], model[3:], (0.0, 0.0, 1.0))
    rows = multiply_matrices(left, multiply_matrices(matrix, right))
    return scale_vector(rows[0], 1.0 / rows[2][2]) + scale_vector(rows[1], 1.0 / rows[2][2])


@helper
def fit_affine_model(
    problem: Problem, x0: np.ndarray, x1: np.ndarray, prior: Model, call: EstimatorCall
) -> tuple[Model, EstimateSummary]:
    """Fit a problem whose model is a 2x3 matrix, in the input's units."""
    ransac, dimensions = allocate_record(RANSAC_DTYPE), problem.get_dimensions()
    point_set, first, second = prepare_matches(dimensions, x0, x1, call, ransac, False, 2.0**0.5)
    prior = _change_affine_basis(
        prior, make_normalizing_matrix(second), make_denormalizing_matrix(first)
    )
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    model = _change_affine_basis(
        model, make_denormalizing_matrix(second), make_normalizing_matrix(first)
    )
    return model, summarize_estimate(ransac)


@kernel
def _fit_affine(x0: np.ndarray, x1: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    return fit_affine_model(AffineProblem(), x0, x1, prior, call)


def estimate_affine(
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
    """The 2x3 matrix A with `x1 = A @ [x0, 1]`, from two (N, 2) arrays."""
    x0 = validate_rows("x0", x0, 2)
    x1 = validate_rows("x1", x1, 2, len(x0))
    prior = (math.nan,) * 6 if prior is None else validate_finite("prior", prior, (2, 3))
    call = validate_options(len(x0), locals())
    model, summary = _fit_affine(x0, x1, prior, call)
    return make_estimate(np.array(model).reshape(2, 3), call, summary)
