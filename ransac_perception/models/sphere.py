"""A sphere through 3D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import (
    exclude_explained_points,
    get_degeneracy_tolerance,
    is_remainder_significant,
)
from ransac_perception.estimation.inner_search import configure_inner_search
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
from ransac_perception.estimation.ransac import run_ransac
from ransac_perception.estimation.ransac_state import DEGENERATE, OK, RANSAC_DTYPE, Ransac
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.sampling import INLIER_SUBSET_SIZE, copy_inliers
from ransac_perception.estimation.validation import Loss, Score, validate_options, validate_prior
from ransac_perception.geometry.small_matrices import (
    add_vectors,
    compute_cofactors,
    dot,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_record
from ransac_perception.models.plane import NO_PLANE, PlaneProblem
from ransac_perception.validation import validate_rows

_PLANE_TRIALS = 32


class Sphere(NamedTuple):
    center: np.ndarray
    radius: float


class SphereProblem(NamedTuple):
    """The model is (x, y, z, radius)."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=3, sample_size=4, degrees_of_freedom=4, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """The circumsphere."""
        origin = load_point3(samples, 0, 0)
        a = subtract_vectors(load_point3(samples, 0, WIDTH), origin)
        b = subtract_vectors(load_point3(samples, 0, 2 * WIDTH), origin)
        c = subtract_vectors(load_point3(samples, 0, 3 * WIDTH), origin)
        cofactors, squared_lengths = compute_cofactors((a, b, c)), (dot(a, a), dot(b, b), dot(c, c))
        volume = dot(a, cofactors[0])
        offset = transform_vector(transpose_matrix(cofactors), squared_lengths)
        offset = scale_vector(offset, 0.5 / volume)
        x, y, z = add_vectors(origin, offset)
        is_valid = volume * volume > 1e-12 * dot(a, a) * dot(b, b) * dot(c, c)
        store_solution(solutions, 0, (x, y, z, sqrt(dot(offset, offset))), is_valid)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        offset = subtract_vectors(load_point3(points, 0, start), model[:3])
        residual = sqrt(dot(offset, offset)) - model[3]
        return residual * residual

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        offset = subtract_vectors(load_point3(points, 0, start), model[:3])
        distance = sqrt(dot(offset, offset))
        x, y, z = scale_vector(offset, -1.0 / distance)
        return ((x, y, z, -1.0, distance - model[3]),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        return model[0] + step[0], model[1] + step[1], model[2] + step[2], model[3] + step[3]

    @helper
    def is_admissible(self, model: Model) -> bool:
        return model[3] > 0.0


@helper
def are_inliers_coplanar(points: np.ndarray, ransac: Ransac) -> bool:
    """Whether all but chance inliers lie in a plane. It overwrites the stored residuals."""
    problem, tolerance = PlaneProblem((0.0, 0.0, 1.0), -1.0), get_degeneracy_tolerance(ransac)
    subset, inner = allocate_floats(4, INLIER_SUBSET_SIZE), allocate_record(RANSAC_DTYPE)
    configure_inner_search(ransac, inner, 0.5 * tolerance, _PLANE_TRIALS)
    inner.dataset.point_count, inner.options.deadline = (
        copy_inliers(points, ransac, subset),
        math.inf,
    )
    plane = run_ransac(problem, subset, inner, NO_PLANE)
    if 2 * inner.report.inlier_count <= inner.dataset.point_count:
        return False
    for start in range(0, ransac.dataset.point_count, WIDTH):
        squared = problem.compute_squared_residuals(plane, points, start)
        exclude_explained_points(points, start, squared, tolerance)
    return not is_remainder_significant(points, ransac, 1)


@kernel
def _fit_sphere(rows: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = SphereProblem(), allocate_record(RANSAC_DTYPE)
    point_set, normalization = prepare_point_set(problem.get_dimensions(), rows, call, ransac)
    x, y, z = normalize_position(prior[:3], normalization)
    prior = x, y, z, prior[3] / normalization.scale
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    if ransac.report.verdict == OK and are_inliers_coplanar(point_set.points, ransac):
        ransac.report.verdict = DEGENERATE
    center = denormalize_position(model[:3], normalization)
    return center, model[3] * normalization.scale, summarize_estimate(ransac)


def estimate_sphere(
    points: ArrayLike,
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
) -> Estimate[Sphere]:
    """Fit a sphere to (N, 3) points."""
    rows = validate_rows("points", points, 3)
    prior = (math.nan,) * 4 if prior is None else validate_prior(prior, center=(3,), radius=())
    call = validate_options(len(rows), locals())
    center, radius, summary = _fit_sphere(rows, prior, call)
    return make_estimate(Sphere(np.array(center), radius), call, summary)
