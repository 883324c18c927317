"""A line through 2D or 3D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.majority import estimate_preferring_majority
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    store_solution,
)
from ransac_perception.estimation.normalization import prepare_point_set
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options, validate_prior
from ransac_perception.geometry.small_matrices import Vector, cross, dot, scale_vector
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.models.line_3d import estimate_line_3d
from ransac_perception.validation import validate_positions


class Line(NamedTuple):
    """The 2D points p with `normal @ p + offset == 0`. The unit normal has y >= 0."""

    normal: np.ndarray
    offset: float

    @property
    def direction(self) -> np.ndarray:
        return np.array([self.normal[1], -self.normal[0]])

    @property
    def point(self) -> np.ndarray:
        """The point of the line that is closest to the origin."""
        return -self.offset * self.normal


class LineProblem(NamedTuple):
    """The model is (nx, ny, offset)."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=2, sample_size=2, degrees_of_freedom=2, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        line = cross(load_homogeneous(samples, 0, 0), load_homogeneous(samples, 0, WIDTH))
        store_solution(solutions, 0, _normalize_line(line), abs(line[0]) + abs(line[1]) > 1e-12)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        distance = dot(model, load_homogeneous(points, 0, start))
        return distance * distance

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        point = load_homogeneous(points, 0, start)
        return ((model[0] * point[1] - model[1] * point[0], 1.0, dot(model, point)),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        x, y, offset = model
        return _normalize_line((x - y * step[0], y + x * step[0], offset + step[1]))

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def _normalize_line(line: Vector) -> Vector:
    return scale_vector(line, 1.0 / sqrt(line[0] * line[0] + line[1] * line[1]))


@kernel
def _fit_line(rows: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = LineProblem(), allocate_record(RANSAC_DTYPE)
    point_set, (center, scale, _) = prepare_point_set(problem.get_dimensions(), rows, call, ransac)
    prior = _normalize_line((prior[0], prior[1], (prior[2] + dot(prior, center[:3])) / scale))
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    line = model[0], model[1], model[2] * scale - dot(model, center[:3])
    return scale_vector(line, math.copysign(1.0, line[1])), summarize_estimate(ransac)


def _estimate_line_2d(points: np.ndarray, keywords: dict[str, Any]) -> Estimate[Line]:
    prior, call = keywords["prior"], validate_options(len(points), keywords)
    prior = (math.nan,) * 3 if prior is None else validate_prior(prior, normal=(2,), offset=())
    line, summary = _fit_line(points, prior, call)
    return make_estimate(Line(np.array(line[:2]), line[2]), call, summary)


def estimate_line(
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
) -> Estimate[Any]:
    """Fit a `Line` to (N, 2) points or a `Line3D` to (N, 3) points, by orthogonal distance."""
    rows = validate_positions("points", points)
    estimate: Any = _estimate_line_2d if rows.shape[1] == 2 else estimate_line_3d
    return estimate_preferring_majority(estimate, rows, locals())
