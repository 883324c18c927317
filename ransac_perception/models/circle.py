"""A circle through 2D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.model_interface import Model, ModelDimensions, store_solution
from ransac_perception.estimation.normalization import prepare_point_set
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import Loss, Score, validate_options, validate_prior
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, load_lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.validation import validate_rows


class Circle(NamedTuple):
    center: np.ndarray
    radius: float


class CircleProblem(NamedTuple):
    """The model is (x, y, radius)."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=2, sample_size=3, degrees_of_freedom=3, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """The circumcircle."""
        origin = load_lanes(samples, 0, 0), load_lanes(samples, 1, 0)
        ax, ay, a = _compute_offset(origin, samples, WIDTH)
        bx, by, b = _compute_offset(origin, samples, 2 * WIDTH)
        area = ax * by - ay * bx
        x, y = 0.5 * (a * a * by - b * b * ay) / area, 0.5 * (b * b * ax - a * a * bx) / area
        model = origin[0] + x, origin[1] + y, sqrt(x * x + y * y)
        store_solution(solutions, 0, model, abs(area) > 1e-6 * a * b)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        residual = _compute_offset(model, points, start)[2] - model[2]
        return residual * residual

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        x, y, distance = _compute_offset(model, points, start)
        return ((-x / distance, -y / distance, -1.0, distance - model[2]),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        return model[0] + step[0], model[1] + step[1], model[2] + step[2]

    @helper
    def is_admissible(self, model: Model) -> bool:
        return model[2] > 0.0


@inline
def _compute_offset(origin: Any, points: np.ndarray, start: int) -> tuple[Lanes, Lanes, Lanes]:
    """The points' x, y and distance relative to `origin`."""
    x, y = load_lanes(points, 0, start) - origin[0], load_lanes(points, 1, start) - origin[1]
    return x, y, sqrt(x * x + y * y)


@kernel
def _fit_circle(rows: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = CircleProblem(), allocate_record(RANSAC_DTYPE)
    point_set, (center, scale, _) = prepare_point_set(problem.get_dimensions(), rows, call, ransac)
    prior = (prior[0] - center[0]) / scale, (prior[1] - center[1]) / scale, prior[2] / scale
    x, y, radius = fit_and_classify(problem, point_set, ransac, prior, call)
    position = x * scale + center[0], y * scale + center[1]
    return position, radius * scale, summarize_estimate(ransac)


def estimate_circle(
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
) -> Estimate[Circle]:
    """Fit a circle to (N, 2) points."""
    rows = validate_rows("points", points, 2)
    prior = (math.nan,) * 3 if prior is None else validate_prior(prior, center=(2,), radius=())
    call = validate_options(len(rows), locals())
    center, radius, summary = _fit_circle(rows, prior, call)
    return make_estimate(Circle(np.array(center), radius), call, summary)
