"""A complete fit: the search, the estimate of an unknown noise, and the final refinement."""

import math

import numpy as np

from ransac_perception.estimation.degeneracy import classify_estimate
from ransac_perception.estimation.model_interface import Model, Problem
from ransac_perception.estimation.noise_estimation import compute_chance_probability, estimate_sigma
from ransac_perception.estimation.point_set import EstimatorCall, PointSet, store_row_outputs
from ransac_perception.estimation.ransac import compute_msac_score, run_ransac
from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.estimation.refinement import (
    SYSTEM_SIZE,
    RefinementOptions,
    run_levenberg_marquardt,
)
from ransac_perception.estimation.scoring import count_inliers
from ransac_perception.estimation.termination import is_deadline_exceeded
from ransac_perception.estimation.threshold_schedule import (
    KEEP_MODEL,
    MAX_REFITS,
    RESTORE_MODEL,
    SAVE_MODEL,
    STOP,
    finish_schedule,
    plan_next_round,
    start_schedule,
)
from ransac_perception.jit import helper, noinline
from ransac_perception.jit.stack_arrays import allocate_floats

# By residual dimension. A band contains more outliers than a disc; 3D matches have heavy tails.
_CUTOFF_SIGMAS = (6.0, 8.5, 6.0)
_MIN_CHANCE_INLIERS = 0.2  # expected; with fewer, leverage need not be limited
_PAST_DEADLINE_POINT_COUNT = 4096  # in the one refit that the covariance needs


@helper
def fit_model(
    problem: Problem, point_set: PointSet, ransac: Ransac, prior: Model, system: np.ndarray
) -> Model:
    """Search and refine. It stores the residuals, and the normal equations in `system`."""
    (points, column_table), model, saved_model, action = point_set, prior, prior, KEEP_MODEL
    start_schedule(ransac)
    while action != STOP:
        model = run_ransac(problem, points, ransac, model, column_table)
        if ransac.schedule.is_active and ransac.report.score > -math.inf:
            compute_msac_score(problem, points, ransac, model, False)
        action = plan_next_round(points, ransac)
        saved_model = model if action == SAVE_MODEL else saved_model
        model = saved_model if action == RESTORE_MODEL else model
    if ransac.report.score > -math.inf:
        model = refine_final_model(problem, points, ransac, model, system)
    return model


@helper
def store_inliers(
    problem: Problem, point_set: PointSet, ransac: Ransac, model: Model, call: EstimatorCall
) -> None:
    """Set the final threshold, and fill `call.inliers` and `call.sample_counts`.

    The residuals of `model` must be stored. Those of the excluded columns are added here.
    """
    data, count = ransac.dataset, ransac.dataset.point_count
    if data.column_count > count:
        data.point_count = data.column_count
        compute_msac_score(problem, point_set.points, ransac, model, False)
        data.point_count = count
    finish_schedule(point_set.points, ransac)
    store_row_outputs(point_set, ransac, call.inliers, call.sample_counts)


@helper
def fit_and_classify(
    problem: Problem, point_set: PointSet, ransac: Ransac, prior: Model, call: EstimatorCall
) -> Model:
    """`fit_model`, the inlier mask and the verdict, for a model with no alternative hypothesis."""
    system = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    model = fit_model(problem, point_set, ransac, prior, system)
    store_inliers(problem, point_set, ransac, model, call)
    classify_estimate(point_set.points, ransac, system)
    return model


@noinline
def make_final_refinement_options(ransac: Ransac) -> RefinementOptions:
    """A loss whose cutoff follows the measured noise, however tight or loose the threshold is."""
    data, report, threshold = ransac.dataset, ransac.report, ransac.options.threshold
    is_scalar = data.residual_dimension == 1
    sigma_margin = 1.0 + 20.0 / max(report.inlier_count * data.residual_dimension, 1)
    cutoff_sigmas = _CUTOFF_SIGMAS[data.residual_dimension - 1]
    cutoff = min(cutoff_sigmas * report.sigma * sigma_margin, 3.5 * threshold)
    outlier_count = data.point_count - report.inlier_count
    chance_inliers = outlier_count * compute_chance_probability(ransac, cutoff / threshold)
    limit_leverage = is_scalar and chance_inliers > _MIN_CHANCE_INLIERS
    loss = ransac.options.loss
    # With a scalar residual, chance inliers make the steps converge slowly.
    tolerance = 0.3 if is_scalar else 8.0
    return RefinementOptions(data.point_count, cutoff, loss, tolerance, limit_leverage, math.inf)


@helper
def refine_final_model(
    problem: Problem, points: np.ndarray, ransac: Ransac, model: Model, system: np.ndarray
) -> Model:
    """Refit and reclassify until the noise, and with it the loss cutoff, is stable."""
    cutoff = 0.0
    for refit_count in range(MAX_REFITS + 1):
        compute_msac_score(problem, points, ransac, model, False)
        options = _plan_final_refinement(points, ransac, cutoff, refit_count)
        if options.point_count == 0:
            break
        model = run_levenberg_marquardt(problem, points, ransac, options, model, system)
        cutoff, ransac.state.refined_point_count = options.cutoff, options.point_count
    return model


@noinline
def _plan_final_refinement(
    points: np.ndarray, ransac: Ransac, previous_cutoff: float, refit_count: int
) -> RefinementOptions:
    """Update the inlier count and the noise. The options have no points if no refit is due."""
    ransac.report.inlier_count = count_inliers(points, ransac)
    ransac.report.sigma = estimate_sigma(points, ransac, False)
    count, cutoff, loss, tolerance, limit_leverage, target = make_final_refinement_options(ransac)
    is_past_deadline = is_deadline_exceeded(ransac)
    is_stable = 0.75 * previous_cutoff < cutoff < 1.2 * previous_cutoff
    if refit_count > 0 and (is_past_deadline or is_stable or refit_count == MAX_REFITS):
        count = 0
    count = min(count, _PAST_DEADLINE_POINT_COUNT) if is_past_deadline else count
    return RefinementOptions(count, cutoff, loss, tolerance, limit_leverage, target)
