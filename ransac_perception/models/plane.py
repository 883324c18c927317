"""A plane through 3D points, with an optional limit on its tilt."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_point3,
    store_solution,
)
from ransac_perception.estimation.normalization import prepare_point_set
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac import run_ransac
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import (
    Loss,
    Score,
    validate_number,
    validate_options,
    validate_prior,
)
from ransac_perception.geometry.small_matrices import (
    Vector,
    add_vectors,
    compute_perpendicular,
    cross,
    dot,
    normalize_vector,
    scale_vector,
    subtract_vectors,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.validation import validate_finite, validate_rows

NO_PLANE = (math.nan,) * 4
_MIN_SAMPLE_SINE = 1e-6  # of a sample's angle; below it the three points are collinear


class Plane(NamedTuple):
    """The points p with `normal @ p + offset == 0`. The unit normal points to the side of `up`."""

    normal: np.ndarray
    offset: float


class PlaneProblem(NamedTuple):
    """The model is (nx, ny, nz, offset)."""

    up: Vector  # of unit length
    min_up_cosine: float  # between the normal and `up`; -1 allows any plane

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=3, sample_size=3, degrees_of_freedom=3, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        vertex = load_point3(samples, 0, 0)
        a = subtract_vectors(load_point3(samples, 0, WIDTH), vertex)
        b = subtract_vectors(load_point3(samples, 0, 2 * WIDTH), vertex)
        normal = cross(a, b)
        squared_area = dot(normal, normal)
        normal = scale_vector(
            normal, where(dot(normal, self.up) < 0.0, -1.0, 1.0) / sqrt(squared_area)
        )
        is_triangle = squared_area > _MIN_SAMPLE_SINE**2 * dot(a, a) * dot(b, b)
        model = normal[0], normal[1], normal[2], -dot(normal, vertex)
        store_solution(
            solutions, 0, model, is_triangle & (dot(normal, self.up) > self.min_up_cosine)
        )
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        height = dot(model[:3], load_point3(points, 0, start)) + model[3]
        return height * height

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        normal, point = model[:3], load_point3(points, 0, start)
        tangent = compute_perpendicular(normal)
        height = dot(normal, point) + model[3]
        return ((dot(tangent, point), dot(cross(normal, tangent), point), 1.0, height),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        tangent = compute_perpendicular(model[:3])
        normal = add_vectors(
            model[:3],
            add_vectors(
                scale_vector(tangent, step[0]), scale_vector(cross(model[:3], tangent), step[1])
            ),
        )
        return _orient_plane(normal, model[3] + step[2], self.up)

    @helper
    def is_admissible(self, model: Model) -> bool:
        return dot(model[:3], self.up) > self.min_up_cosine


@helper
def _orient_plane(normal: Vector, offset: float, up: Vector) -> Model:
    factor = math.copysign(1.0, dot(normal, up)) / math.sqrt(dot(normal, normal))
    return normal[0] * factor, normal[1] * factor, normal[2] * factor, offset * factor


class PlaneSearchResult(NamedTuple):
    model: Model
    trials: int
    trials_needed: float
    random_state: np.uint64


@inline
def search_level_plane(
    points: np.ndarray,
    count: int,
    prior: Model,
    threshold: float,
    min_up_cosine: float,
    confidence: float,
    max_trials: int,
    random_state: np.uint64,
) -> PlaneSearchResult:
    """The bare RANSAC loop for other kernels: no normalisation, final refinement or verdict.

    `points` has rows x, y, z and a scratch row, with `count` columns in random order and room to
    pad them to a multiple of `SCORING_BLOCK_SIZE`. The normal's z exceeds `min_up_cosine`.
    """
    ransac = allocate_record(RANSAC_DTYPE)
    ransac.dataset.point_count, ransac.options.threshold, ransac.options.confidence = (
        count,
        threshold,
        confidence,
    )
    ransac.options.max_trials, ransac.options.deadline, ransac.state.generator = (
        max_trials,
        math.inf,
        random_state,
    )
    model = run_ransac(PlaneProblem((0.0, 0.0, 1.0), min_up_cosine), points, ransac, prior)
    return PlaneSearchResult(
        model, ransac.report.trials, ransac.report.required_trials, ransac.state.generator
    )


@kernel
def _fit_plane(
    rows: np.ndarray, up: Any, min_up_cosine: float, prior: Model, call: EstimatorCall
) -> Any:
    problem, ransac = (
        PlaneProblem(normalize_vector(up), min_up_cosine),
        allocate_record(RANSAC_DTYPE),
    )
    point_set, (center, scale, _) = prepare_point_set(problem.get_dimensions(), rows, call, ransac)
    prior = _orient_plane(prior[:3], (prior[3] + dot(prior[:3], center[:3])) / scale, up)
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    return model[:3], model[3] * scale - dot(model[:3], center[:3]), summarize_estimate(ransac)


def estimate_plane(
    points: ArrayLike,
    *,
    up: ArrayLike | None = None,
    max_tilt_deg: float | None = None,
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
) -> Estimate[Plane]:
    """Fit a plane to (N, 3) points, with its normal within `max_tilt_deg` of `up` (default z)."""
    rows = validate_rows("points", points, 3)
    axis = (0.0, 0.0, 1.0) if up is None else validate_finite("up", up, (3,))
    if not any(axis):
        raise InputError("up must not be zero")
    cosine = -1.0
    if max_tilt_deg is not None:
        cosine = math.cos(math.radians(validate_number("max_tilt_deg", max_tilt_deg, 0.0, 180.0)))
    prior = NO_PLANE if prior is None else validate_prior(prior, normal=(3,), offset=())
    call = validate_options(len(rows), locals())
    normal, offset, summary = _fit_plane(rows, axis, cosine, prior, call)
    return make_estimate(Plane(np.array(normal), offset), call, summary)
