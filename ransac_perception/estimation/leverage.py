"""A covariance that does not rely on the few inliers that may be outliers which fit by chance.

When the true inliers leave a direction weakly determined, the search moves the model along it until
some distant outliers fit. Those have a high leverage, and make the covariance look small.
"""

import math

import numpy as np

from ransac_perception.estimation.degeneracy import compute_max_standard_error
from ransac_perception.estimation.model_interface import Model, Problem
from ransac_perception.estimation.noise_estimation import compute_chance_probability
from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.estimation.refinement import (
    MAX_LEVERAGE_RATIO,
    SYSTEM_SIZE,
    build_normal_equations,
    invert_normal_matrix,
)
from ransac_perception.estimation.robust_fit import make_final_refinement_options
from ransac_perception.jit import helper, noinline
from ransac_perception.jit.simd_float64 import WIDTH, compute_quadratic_form, store_lanes, where
from ransac_perception.jit.stack_arrays import allocate_floats

_MAX_ROUNDS = 6  # leverages are recomputed, since outliers that share a direction mask each other
_MAX_TRIMMED_POINTS = 2048  # a prefix of this size has the same ratio of chance inliers
_MIN_CHANCE_INLIERS = 0.02  # expected
_MIN_TRIMMED_LEVERAGE = 0.15  # below it, the chance inliers cannot determine a direction
_MIN_ERROR_RATIO = 1.5  # trimming true inliers raises the standard error by less


@helper
def trim_high_leverage_points(
    problem: Problem, points: np.ndarray, ransac: Ransac, model: Model, system: np.ndarray
) -> None:
    """Replace `system` by that without the highest-leverage inliers, if it is much weaker.

    The residual must be scalar.
    """
    data, report = ransac.dataset, ransac.report
    _, cutoff, loss, _, _, _ = make_final_refinement_options(ransac)
    count = min(ransac.state.refined_point_count, _MAX_TRIMMED_POINTS)
    fraction = count / data.point_count
    chance = compute_chance_probability(ransac, 0.5 * cutoff / ransac.options.threshold)
    expected = fraction * (data.point_count - report.inlier_count) * chance
    if expected < _MIN_CHANCE_INLIERS or 0.0 < ransac.state.max_leverage < _MIN_TRIMMED_LEVERAGE:
        return
    inverse = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    trimmed = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    work = np.empty((points.shape[0], count + WIDTH))  # the coordinates, then the leverages
    for row in range(points.shape[0] - 1):
        for column in range(np.uint64(count + WIDTH)):
            work[row, column] = points[row, column]
    invert_normal_matrix(system, data.degrees_of_freedom, 1.0 / fraction, 1e-12, inverse)
    trimmed_count = 0
    for _ in range(_MAX_ROUNDS):
        for start in range(0, count, WIDTH):
            is_inlier = problem.compute_squared_residuals(model, work, start) < cutoff * cutoff
            row = problem.compute_jacobian(model, work, start)[0]
            store_lanes(
                work, -1, start, where(is_inlier, compute_quadratic_form(inverse, row), 0.0)
            )
        previous_count = trimmed_count
        trimmed_count = _trim_points(work, count, ransac, expected, fraction, trimmed_count)
        if trimmed_count == previous_count:
            break
        inverse[0, 0] = 0.0
        build_normal_equations(problem, work, count, model, cutoff, loss, inverse, trimmed)
        invert_normal_matrix(trimmed, data.degrees_of_freedom, 1.0, 1e-12, inverse)
    if trimmed_count > 0:
        _select_weaker_system(ransac, trimmed, ransac.state.refined_point_count / count, system)


@noinline
def _trim_points(
    work: np.ndarray,
    count: int,
    ransac: Ransac,
    expected: float,
    fraction: float,
    trimmed_count: int,
) -> int:
    """Set the highest-leverage points of `work` to NaN; return the new `trimmed_count`.

    Chance gives a fixed model about `typical_count` inliers, and the best of many `max_count`.
    """
    typical_count = 1.0 + expected + math.sqrt(expected)
    max_count = 6.0 + 2.0 * expected + 4.0 * math.sqrt(expected)
    inlier_count = fraction * ransac.report.inlier_count
    high_leverage = MAX_LEVERAGE_RATIO * ransac.dataset.degrees_of_freedom / inlier_count
    max_leverage = 0.0
    for column in range(count):
        max_leverage = max(max_leverage, work[-1, column])
    if max_leverage < high_leverage:
        max_count = typical_count
    # The points that are removed hold at most the sum of their leverages in any direction.
    if trimmed_count == 0 and max_leverage * max_count < 1.0 - _MIN_ERROR_RATIO**-2:
        return 0
    for min_leverage in (max_leverage, 0.5 * max(max_leverage, high_leverage)):
        for column in range(count):
            if work[-1, column] >= min_leverage and trimmed_count + 1 <= max_count:
                work[0, column], work[-1, column] = math.nan, 0.0
                trimmed_count += 1
    return trimmed_count


@noinline
def _select_weaker_system(
    ransac: Ransac, trimmed: np.ndarray, scale: float, system: np.ndarray
) -> None:
    size = ransac.dataset.degrees_of_freedom
    standard_error = compute_max_standard_error(ransac, system)
    if compute_max_standard_error(ransac, trimmed) > _MIN_ERROR_RATIO * standard_error * scale**0.5:
        for row in range(size):
            for column in range(row + 1):
                system[row, column] = scale * trimmed[row, column]
