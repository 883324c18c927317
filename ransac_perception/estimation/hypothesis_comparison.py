"""Compare a fitted model with an alternative hypothesis that explains the same inliers."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import Model, Problem
from ransac_perception.estimation.ransac_state import AMBIGUOUS, RESIDUAL_ROW, Ransac
from ransac_perception.estimation.refinement import (
    SYSTEM_SIZE,
    RefinementOptions,
    run_levenberg_marquardt,
    run_local_optimization,
)
from ransac_perception.estimation.robust_fit import (
    make_final_refinement_options,
    refine_final_model,
)
from ransac_perception.estimation.termination import is_deadline_exceeded
from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import WIDTH, load_lanes, sum_lanes, where
from ransac_perception.jit.stack_arrays import allocate_floats

_DECISIVE_SIGMAS = 3.0


class ComparisonOptions(NamedTuple):
    min_distance: float  # the difference in any entry from which two models are distinct
    min_cutoff_thresholds: float  # of the truncated cost
    margin_sigmas: float  # standard errors by which the cost difference must exceed its limit


class CostComparison(NamedTuple):
    difference: float  # the alternative's truncated cost minus that of the stored residuals
    standard_error: float
    inlier_count: float  # of the alternative


@helper
def compare_hypotheses(
    problem: Problem,
    points: np.ndarray,
    ransac: Ransac,
    model: Model,
    alternative: Model,
    options: ComparisonOptions,
    system: np.ndarray,
) -> tuple[Model, Model]:
    """The better and the worse of `model` and the refined `alternative`.

    If they are distinct and their costs do not differ significantly, the verdict is AMBIGUOUS.
    """
    threshold, inlier_count = ransac.options.threshold, ransac.report.inlier_count
    is_same = _compute_distance(model, alternative) < 0.3 * options.min_distance < math.inf
    if is_same or math.isnan(alternative[0]):
        return model, alternative
    costs = _compare_costs(problem, points, ransac, alternative, 5.0 * threshold)
    if costs.inlier_count < 0.5 * inlier_count:
        return model, alternative
    alternative = run_local_optimization(problem, points, ransac, alternative, 0.5 * inlier_count)
    costs = _compare_costs(problem, points, ransac, alternative, threshold)
    if costs.inlier_count < 0.7 * inlier_count:
        return model, alternative
    count, final_cutoff, loss, tolerance, limit_leverage, target = make_final_refinement_options(
        ransac
    )
    cutoff, scratch = math.inf, allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    # The cutoff decreases in stages, since the threshold may be far above the noise.
    while cutoff > final_cutoff and not is_deadline_exceeded(ransac):
        cutoff = max(final_cutoff, min(0.2 * cutoff, 0.4 * threshold))
        stage = RefinementOptions(count, cutoff, loss, tolerance, limit_leverage, target)
        alternative = run_levenberg_marquardt(problem, points, ransac, stage, alternative, scratch)
    cutoff = max(final_cutoff, options.min_cutoff_thresholds * threshold)
    costs = _compare_costs(problem, points, ransac, alternative, cutoff)
    limit = max((_DECISIVE_SIGMAS * ransac.report.sigma / cutoff) ** 2, 0.1)
    # Few points never give a large paired statistic, but can still fit one model far better.
    margin = min(options.margin_sigmas * costs.standard_error, limit * inlier_count)
    is_distinct = _compute_distance(model, alternative) > options.min_distance
    if is_distinct and abs(costs.difference) <= limit + margin:
        ransac.report.verdict = AMBIGUOUS
    if costs.difference >= 0.0:
        return model, alternative
    return refine_final_model(problem, points, ransac, alternative, system), model


@helper
def _compute_distance(model: Model, other: Model) -> float:
    """The largest difference of two entries, relative to the entry if that exceeds 1."""
    distance = 0.0
    for index in range(len(model)):
        distance = max(distance, abs(model[index] - other[index]) / max(abs(model[index]), 1.0))
    return distance


@helper
def _compare_costs(
    problem: Problem, points: np.ndarray, ransac: Ransac, alternative: Model, cutoff: float
) -> CostComparison:
    total = squared_total = inliers = 0.0
    scale = 1.0 / (cutoff * cutoff)
    for start in range(0, ransac.dataset.point_count, WIDTH):
        stored = load_lanes(points, RESIDUAL_ROW, start) * scale
        squared = problem.compute_squared_residuals(alternative, points, start) * scale
        difference = where(squared < 1.0, squared, 1.0) - where(stored < 1.0, stored, 1.0)
        total, squared_total = total + difference, squared_total + difference * difference
        inliers += where(squared < 1.0, 1.0, 0.0)
    return CostComparison(sum_lanes(total), math.sqrt(sum_lanes(squared_total)), sum_lanes(inliers))
