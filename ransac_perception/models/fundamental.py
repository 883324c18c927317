"""The fundamental matrix between two uncalibrated views."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import classify_estimate
from ransac_perception.estimation.hypothesis_comparison import ComparisonOptions, compare_hypotheses
from ransac_perception.estimation.leverage import trim_high_leverage_points
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    store_solution,
)
from ransac_perception.estimation.normalization import (
    make_denormalizing_matrix,
    make_normalizing_matrix,
    prepare_matches,
)
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac import compute_msac_score
from ransac_perception.estimation.ransac_state import DEGENERATE, OK, RANSAC_DTYPE
from ransac_perception.estimation.refinement import SYSTEM_SIZE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_model, store_inliers
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.polynomials import solve_singular_pencil
from ransac_perception.geometry.small_matrices import (
    Matrix,
    add_weighted,
    compute_cofactors,
    compute_outer_product,
    cross,
    dot,
    flatten_matrix,
    make_orthonormal_basis,
    multiply_matrices,
    normalize_frobenius,
    select_largest_row,
    transform_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, Mask, broadcast_scalar
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_lanes, allocate_record
from ransac_perception.models.homography import NO_MATRIX
from ransac_perception.models.solvers.degensac import run_plane_and_parallax
from ransac_perception.models.solvers.dominant_plane import (
    DOMINANT_PLANE_RATIO,
    find_dominant_plane,
    has_parallax,
)
from ransac_perception.models.solvers.epipolar import (
    UNIT_VARIANCES,
    compute_null_space,
    compute_squared_sampson,
    correct_match,
    enforce_rank_two,
    load_basis_matrix,
)
from ransac_perception.validation import validate_finite, validate_rows

# A wrong epipole can absorb a lens's distortion on the plane, so the cost's cutoff is wide.
_DEGENSAC_COMPARISON = ComparisonOptions(
    min_distance=math.inf, min_cutoff_thresholds=2.5, margin_sigmas=3.0
)


class FundamentalProblem(NamedTuple):
    """A point is x0, then x1."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=7, degrees_of_freedom=7, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """The seven-point method."""
        basis = allocate_lanes(2, 9)
        is_independent = compute_null_space(samples, 7, basis)
        first, second = load_basis_matrix(basis, 0), load_basis_matrix(basis, 1)
        weights = solve_singular_pencil(first, second)
        for solution in range(3):
            matrix = add_weighted(first, weights[solution][0], second, weights[solution][1])
            store_solution(
                solutions,
                solution,
                flatten_matrix(normalize_frobenius(matrix, 1.0)),
                is_independent & _satisfies_oriented_constraint(matrix, samples),
            )
        return 3

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return compute_squared_sampson(
            unflatten_matrix(model),
            load_homogeneous(points, 0, start),
            load_homogeneous(points, 2, start),
            UNIT_VARIANCES,
        )

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """A step changes the seven entries, in the singular bases, that keep scale and rank."""
        matrix = unflatten_matrix(model)
        x0, x1, distance = correct_match(
            matrix,
            load_homogeneous(points, 0, start),
            load_homogeneous(points, 2, start),
            UNIT_VARIANCES,
        )
        left, right = _compute_singular_bases(matrix)
        jacobian = flatten_matrix(
            compute_outer_product(transform_vector(left, x1), transform_vector(right, x0))
        )
        return (jacobian[1:8] + (distance,),)  # noqa: RUF005

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        left, right = _compute_singular_bases(unflatten_matrix(model))
        change = (0.0, step[0], step[1]), (step[2], step[3], step[4]), (step[5], step[6], 0.0)
        change = multiply_matrices(transpose_matrix(left), multiply_matrices(change, right))
        return enforce_rank_two(add_weighted(unflatten_matrix(model), 1.0, change, 1.0))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def _satisfies_oriented_constraint(matrix: Matrix, samples: np.ndarray) -> Mask:
    """Whether all seven points can be in front of both cameras (Chum, Werner and Matas, 2004)."""
    epipole = select_largest_row(transpose_matrix(compute_cofactors(matrix)))
    signed = unsigned = broadcast_scalar(0.0)
    for start in range(0, 7 * WIDTH, WIDTH):
        side = dot(
            cross(epipole, load_homogeneous(samples, 2, start)),
            transform_vector(matrix, load_homogeneous(samples, 0, start)),
        )
        signed, unsigned = signed + side, unsigned + abs(side)
    return abs(signed) > 0.999 * unsigned


@inline
def _compute_singular_bases(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """Orthonormal rows for both images: the dominant direction first and the epipole last."""
    cofactors, largest_row = compute_cofactors(matrix), select_largest_row(matrix)
    right = make_orthonormal_basis(largest_row, cross(select_largest_row(cofactors), largest_row))
    image = transform_vector(matrix, largest_row)
    return make_orthonormal_basis(
        image, cross(select_largest_row(transpose_matrix(cofactors)), image)
    ), right


@kernel
def _fit_fundamental(x0: np.ndarray, x1: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = FundamentalProblem(), allocate_record(RANSAC_DTYPE)
    dimensions, system = problem.get_dimensions(), allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    point_set, first, second = prepare_matches(dimensions, x0, x1, call, ransac, True, 1.0)
    matrix = multiply_matrices(unflatten_matrix(prior), make_denormalizing_matrix(first))
    matrix = multiply_matrices(transpose_matrix(make_denormalizing_matrix(second)), matrix)
    model, points = (
        fit_model(problem, point_set, ransac, enforce_rank_two(matrix), system),
        point_set.points,
    )
    plane, plane_ratio = find_dominant_plane(points, ransac)
    if plane_ratio > DOMINANT_PLANE_RATIO:
        other = run_plane_and_parallax(points, ransac, plane, model)
        model, _ = compare_hypotheses(
            problem, points, ransac, model, other, _DEGENSAC_COMPARISON, system
        )
        ransac.report.verdict = OK if has_parallax(points, ransac, plane) else DEGENERATE
        compute_msac_score(problem, points, ransac, model, False)
    if ransac.report.verdict == OK and ransac.report.score > -math.inf:
        trim_high_leverage_points(problem, points, ransac, model, system)
    store_inliers(problem, point_set, ransac, model, call)
    classify_estimate(points, ransac, system)
    matrix = multiply_matrices(unflatten_matrix(model), make_normalizing_matrix(first))
    matrix = multiply_matrices(transpose_matrix(make_normalizing_matrix(second)), matrix)
    return flatten_matrix(normalize_frobenius(matrix, 1.0)), summarize_estimate(ransac)


def estimate_fundamental(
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
    """The 3x3 matrix of rank 2 and unit norm with `x1 @ F @ x0 == 0`, from two (N, 2) arrays."""
    x0 = validate_rows("x0", x0, 2)
    x1 = validate_rows("x1", x1, 2, len(x0))
    prior = NO_MATRIX if prior is None else validate_finite("prior", prior, (3, 3))
    call = validate_options(len(x0), locals())
    model, summary = _fit_fundamental(x0, x1, prior, call)
    return make_estimate(np.array(model).reshape(3, 3), call, summary)
