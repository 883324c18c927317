"""The vanishing point of a set of line segments."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import are_inliers_collinear
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    store_solution,
)
from ransac_perception.estimation.normalization import (
    ORIGIN,
    Normalization,
    compute_normalization,
    make_denormalizing_matrix,
    make_normalizing_matrix,
    normalize_points,
    set_units,
)
from ransac_perception.estimation.point_set import EstimatorCall, prepare_points
from ransac_perception.estimation.ransac_state import DEGENERATE, OK, RANSAC_DTYPE, Ransac
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.small_matrices import (
    Vector,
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
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, load_lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_record
from ransac_perception.validation import validate_finite, validate_rows

_MIN_LENGTH_RATIO = 0.1  # to the median: shorter segments do not lower the length scale further
_INITIAL_THRESHOLD_RAD = 0.03  # for a segment of the harmonic mean length


class VanishingPointProblem(NamedTuple):
    """A point is a segment's midpoint, then half of its vector. The model is a unit 3-vector.

    The residual is an end point's distance from the line through the midpoint and the model.
    """

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=2, degrees_of_freedom=2, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        point = cross(_load_line(samples, 0), _load_line(samples, WIDTH))
        store_solution(solutions, 0, normalize_vector(point), dot(point, point) > 1e-30)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        x, y = _compute_direction(model, points, start)
        area = dot(model, _load_line(points, start))
        return area * area / (x * x + y * y)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        (x, y), line = _compute_direction(model, points, start), _load_line(points, start)
        midpoint, factor = load_homogeneous(points, 0, start), 1.0 / sqrt(x * x + y * y)
        residual = dot(model, line) * factor
        by_length = scale_vector((x, y, -x * midpoint[0] - y * midpoint[1]), residual * factor)
        gradient = scale_vector(subtract_vectors(line, by_length), factor)
        tangent = compute_perpendicular(model)
        return ((dot(gradient, tangent), dot(gradient, cross(model, tangent)), residual),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        tangent = compute_perpendicular(model)
        basis = transpose_matrix((tangent, cross(model, tangent), model))
        return normalize_vector(transform_vector(basis, (step[0], step[1], 1.0)))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@inline
def _load_line(points: np.ndarray, start: int) -> Vector:
    half_vector = load_lanes(points, 2, start), load_lanes(points, 3, start), 0.0
    return cross(load_homogeneous(points, 0, start), half_vector)


@inline
def _compute_direction(model: Model, points: np.ndarray, start: int) -> tuple[Lanes, Lanes]:
    """The direction from the midpoints to the vanishing point, of any length."""
    x, y, _ = load_homogeneous(points, 0, start)
    return model[0] - model[2] * x, model[1] - model[2] * y


@helper
def _compute_length_scale(points: np.ndarray, count: int) -> float:
    """The harmonic mean of the half lengths, which sets the residual density of outliers."""
    floor = _MIN_LENGTH_RATIO * compute_normalization(points, count, 2, 2).scale
    total = 0.0
    for column in range(count):
        total += 1.0 / max(math.hypot(points[2, column], points[3, column]), floor)
    return count / total if count > 0 else 1.0


@helper
def _are_segments_collinear(points: np.ndarray, ransac: Ransac) -> bool:
    """Whether the inliers lie on one line, which leaves the position along it undetermined."""
    ransac.dataset.geometry_rows, ransac.dataset.sample_size = 2, 3  # test the midpoints for a line
    return are_inliers_collinear(points, ransac)


@kernel
def _fit_vanishing_point(
    rows: np.ndarray, is_integer: bool, prior: Model, call: EstimatorCall
) -> Any:
    problem, ransac = VanishingPointProblem(), allocate_record(RANSAC_DTYPE)
    point_set = prepare_points(problem.get_dimensions(), rows, allocate_floats(0, 0), call, ransac)
    points, count = point_set.points, ransac.dataset.point_count
    image, length = compute_normalization(points, count, 0, 2), _compute_length_scale(points, count)
    normalize_points(points, 0, 2, image)
    normalize_points(points, 2, 2, Normalization(ORIGIN, image.scale, False))
    set_units(ransac, Normalization(ORIGIN, length, is_integer), image.scale, 0.5**0.5)
    threshold = _INITIAL_THRESHOLD_RAD * ransac.dataset.spread
    ransac.dataset.initial_threshold = max(threshold, ransac.dataset.initial_threshold)
    prior = normalize_vector(transform_vector(make_normalizing_matrix(image), prior))
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    if ransac.report.verdict == OK and _are_segments_collinear(points, ransac):
        ransac.report.verdict = DEGENERATE
    point = normalize_vector(transform_vector(make_denormalizing_matrix(image), model))
    return scale_vector(point, math.copysign(1.0, point[2])), summarize_estimate(ransac)


def estimate_vanishing_point(
    segments: ArrayLike,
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
    """The homogeneous unit vector (x, y, w) where the (N, 4) segments (x0, y0, x1, y1) meet.

    The pixel is (x / w, y / w), and w is near 0 for parallel segments.
    """
    ends = validate_rows("segments", segments, 4)
    with np.errstate(invalid="ignore"):
        rows = 0.5 * np.hstack([ends[:, :2] + ends[:, 2:], ends[:, 2:] - ends[:, :2]])
    rows[~rows[:, 2:].any(axis=1)] = np.nan  # a segment of length 0 fits every model
    prior = (math.nan,) * 3 if prior is None else validate_finite("prior", prior, (3,))
    call, is_integer = (
        validate_options(len(rows), locals()),
        np.array_equal(ends[:8], ends[:8].round()),
    )
    point, summary = _fit_vanishing_point(rows, is_integer, prior, call)
    return make_estimate(np.array(point), call, summary)
