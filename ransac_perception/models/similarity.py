"""The similarity transform between two sets of matched 2D or 3D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    load_point3,
    store_solution,
)
from ransac_perception.estimation.normalization import prepare_matches
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options, validate_prior
from ransac_perception.geometry.small_matrices import (
    add_weighted,
    dot,
    subtract_vectors,
    transform_vector,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.models.affine import (
    AffineProblem,
    compute_affine_residuals,
    fit_affine_model,
)
from ransac_perception.models.rigid import RigidProblem, align_triangles, load_triangle
from ransac_perception.models.solvers.pose_parameterization import (
    convert_pose_model,
    denormalize_translation,
    make_pose_model,
    normalize_translation,
)
from ransac_perception.validation import validate_positions, validate_rows


class Similarity(NamedTuple):
    """Maps a point a to `scale * R @ a + t`."""

    scale: float
    R: np.ndarray
    t: np.ndarray


class Similarity2DProblem(NamedTuple):
    """A point is a, then b. The model is the 2x3 matrix, as in `AffineProblem`."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=2, degrees_of_freedom=4, residual_dimension=2
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        source, target = load_homogeneous(samples, 0, 0), load_homogeneous(samples, 2, 0)
        a = subtract_vectors(load_homogeneous(samples, 0, WIDTH), source)
        b = subtract_vectors(load_homogeneous(samples, 2, WIDTH), target)
        cosine, sine = dot(a, b) / dot(a, a), (a[0] * b[1] - a[1] * b[0]) / dot(a, a)
        x = target[0] - cosine * source[0] + sine * source[1]
        y = target[1] - sine * source[0] - cosine * source[1]
        is_valid = dot(a, a) * dot(b, b) > 1e-24
        store_solution(solutions, 0, (cosine, -sine, x, sine, cosine, y), is_valid)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return AffineProblem().compute_squared_residuals(model, points, start)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        x, y, _ = load_homogeneous(points, 0, start)
        residual_x, residual_y = compute_affine_residuals(model, points, start)
        return (x, -y, 1.0, 0.0, residual_x), (y, x, 0.0, 1.0, residual_y)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        cosine, sine = model[0] + step[0], model[3] + step[1]
        return cosine, -sine, model[2] + step[2], sine, cosine, model[5] + step[3]

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


class Similarity3DProblem(NamedTuple):
    """A point is a, then b. The model is `scale * R` row by row, then t."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=6, sample_size=3, degrees_of_freedom=7, residual_dimension=3
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        source, target = load_triangle(samples, 0), load_triangle(samples, 3)
        _, a, b = source
        _, c, d = target
        scale = sqrt((dot(c, c) + dot(d, d)) / (dot(a, a) + dot(b, b)))
        model, is_valid = align_triangles(source, target, scale, threshold)
        store_solution(solutions, 0, model, is_valid)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return RigidProblem().compute_squared_residuals(model, points, start)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """A step is that of `RigidProblem`, then the log of a scale factor."""
        x, y, z = transform_vector(unflatten_matrix(model), load_point3(points, 0, start))
        a, b, c = RigidProblem().compute_jacobian(model, points, start)
        return a[:6] + (x, a[6]), b[:6] + (y, b[6]), c[:6] + (z, c[6])  # noqa: RUF005

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        return _scale_model(RigidProblem().apply_step(model, step), math.exp(step[6]))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def _scale_model(model: Model, factor: float) -> Model:
    matrix = unflatten_matrix(model)
    return make_pose_model(add_weighted(matrix, factor, matrix, 0.0), model[9:])


@kernel
def _fit_similarity_2d(a: np.ndarray, b: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    return fit_affine_model(Similarity2DProblem(), a, b, prior, call)


@kernel
def _fit_similarity_3d(a: np.ndarray, b: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = Similarity3DProblem(), allocate_record(RANSAC_DTYPE)
    dimensions = problem.get_dimensions()
    point_set, first, second = prepare_matches(dimensions, a, b, call, ransac, False, 2.0**0.5)
    prior = _scale_model(normalize_translation(prior, first, second), first.scale / second.scale)
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    model = denormalize_translation(_scale_model(model, second.scale / first.scale), first, second)
    return model, summarize_estimate(ransac)


def estimate_similarity(
    a: ArrayLike,
    b: ArrayLike,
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
) -> Estimate[Similarity]:
    """The transform with `b = scale * R @ a + t`, from two (N, 2) or two (N, 3) arrays."""
    a = validate_positions("a", a)
    size = a.shape[1]
    b = validate_rows("b", b, size, len(a))
    call, matrix = validate_options(len(a), locals()), np.full((size, size + 1), np.nan)
    if prior is not None:
        entries = np.array(validate_prior(prior, scale=(), R=(size, size), t=(size,)))
        matrix = np.column_stack(
            [entries[0] * entries[1:-size].reshape(size, size), entries[-size:]]
        )
    if size == 2:
        model, summary = _fit_similarity_2d(a, b, tuple(matrix.ravel().tolist()), call)
        matrix = np.array(model).reshape(2, 3)
        linear, translation = matrix[:, :2], matrix[:, 2].copy()
    else:
        prior = (*matrix[:, :3].ravel().tolist(), *matrix[:, 3].tolist())
        model, summary = _fit_similarity_3d(a, b, prior, call)
        linear, translation = convert_pose_model(model)
    scale = math.hypot(*model[:size]) or math.nan
    return make_estimate(Similarity(scale, linear / scale, translation), call, summary)
