"""A cylinder of unbounded length through 3D points. It needs no normals."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.model_interface import Model, ModelDimensions, load_point3
from ransac_perception.estimation.normalization import (
    denormalize_position,
    normalize_position,
    prepare_point_set,
)
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import DEGENERATE, OK, RANSAC_DTYPE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import (
    Loss,
    Score,
    validate_number,
    validate_options,
    validate_prior,
)
from ransac_perception.geometry.small_matrices import cross, dot, subtract_vectors
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import Lanes, sqrt
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.models.line_3d import apply_axis_step, compute_axis_coordinates, make_axis
from ransac_perception.models.solvers.five_point_cylinder import solve_five_point_cylinders
from ransac_perception.models.sphere import are_inliers_coplanar
from ransac_perception.validation import validate_rows


class Cylinder(NamedTuple):
    """The points at distance `radius` from the line through `center` along the unit `axis`."""

    center: np.ndarray
    axis: np.ndarray
    radius: float


class CylinderProblem(NamedTuple):
    """The model is an axis, as in `Line3DProblem`, then the radius."""

    max_radius: float

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=3, sample_size=5, degrees_of_freedom=5, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        return solve_five_point_cylinders(samples, self.max_radius, solutions)

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        offset = cross(subtract_vectors(load_point3(points, 0, start), model[:3]), model[3:6])
        residual = sqrt(dot(offset, offset)) - model[6]
        return residual * residual

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        u, v, along = compute_axis_coordinates(model, points, start)
        distance = sqrt(u * u + v * v)
        by_u, by_v = -u / distance, -v / distance
        return ((by_u, by_v, by_u * along, by_v * along, -1.0, distance - model[6]),)

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        return apply_axis_step(model, step) + (model[6] + step[4],)  # noqa: RUF005

    @helper
    def is_admissible(self, model: Model) -> bool:
        return 0.0 < model[6] < self.max_radius


@kernel
def _fit_cylinder(rows: np.ndarray, max_radius: float, prior: Model, call: EstimatorCall) -> Any:
    dimensions, ransac = CylinderProblem(max_radius).get_dimensions(), allocate_record(RANSAC_DTYPE)
    point_set, normalization = prepare_point_set(dimensions, rows, call, ransac)
    problem = CylinderProblem(max_radius / normalization.scale)
    axis = make_axis(normalize_position(prior[:3], normalization), prior[3:6])
    prior = axis + (prior[6] / normalization.scale,)  # noqa: RUF005
    model = fit_and_classify(problem, point_set, ransac, prior, call)
    if ransac.report.verdict == OK and are_inliers_coplanar(point_set.points, ransac):
        ransac.report.verdict = DEGENERATE
    center = denormalize_position(model[:3], normalization)
    return center, model[3:6], model[6] * normalization.scale, summarize_estimate(ransac)


def estimate_cylinder(
    points: ArrayLike,
    *,
    max_radius: float | None = None,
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
) -> Estimate[Cylinder]:
    """Fit a cylinder to (N, 3) points. `max_radius` keeps a floor or a wall from being selected."""
    rows = validate_rows("points", points, 3)
    limit = (
        math.inf if max_radius is None else validate_number("max_radius", max_radius, 0, math.inf)
    )
    if prior is not None:
        prior = validate_prior(prior, center=(3,), axis=(3,), radius=())
    call = validate_options(len(rows), locals())
    center, axis, radius, summary = _fit_cylinder(rows, limit, prior or (math.nan,) * 7, call)
    return make_estimate(Cylinder(np.array(center), np.array(axis), radius), call, summary)
