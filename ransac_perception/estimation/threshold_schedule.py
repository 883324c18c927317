"""The rounds of a search that estimates its threshold from the residuals.

The search starts at `initial_threshold`. After each round, the best model's noise gives the next
threshold. A band that is significant may still contain a thinner structure, as a lidar scan
contains the road, so probe rounds search for one. These functions do not depend on the model.
"""

import math

import numpy as np

from ransac_perception.estimation.a_contrario import has_significant_support
from ransac_perception.estimation.noise_estimation import estimate_sigma
from ransac_perception.estimation.point_set import SHUFFLED_COUNT, get_search_point_count
from ransac_perception.estimation.ransac_state import (
    CONFIDENT,
    DEADLINE,
    TRIAL_CAP,
    Ransac,
    get_chi_quantile,
)
from ransac_perception.estimation.scoring import count_inliers
from ransac_perception.estimation.termination import compute_trial_count
from ransac_perception.jit import helper, noinline

# What the caller does with its best model before the next round.
STOP, KEEP_MODEL, SAVE_MODEL, RESTORE_MODEL = range(4)

MAX_REFITS = 4
_FIRST_ROUND_TRIALS = 64
_SEARCH_THRESHOLD_RATIO = 2.5  # to the 95 % quantile, since real residuals have heavy tails
_MIN_NARROW_INLIER_RATIO = 0.2  # of a narrow model, which must be found before a wide one counts
_MAX_NARROW_TRIALS = 1500.0
_MIN_CLOUD_POINTS = 2000
_MAX_CLOUD_TRIALS = 4000.0  # a large cloud can afford to search for a plane with a tenth of it
_NARROW_THRESHOLD_RATIO = 0.35  # to the initial threshold
_PROBE_THRESHOLD_SIGMAS = 0.5
_PROBE_POINT_COUNT = 512
_MAX_PROBED_MATCHES = 300  # among more, a chance inlier cannot bias an epipolar model
_MAX_PROBE_SIGMA_RATIO = 0.6  # a probe's model must have this much less noise than the saved one
_MAX_EPIPOLAR_SIGMA_RATIO = 0.25  # few matches overfit more easily
_MAX_IDLE_ROUNDS = 2  # that draw no sample


@helper
def _start_round(ransac: Ransac, trial_count: int) -> None:
    schedule = ransac.schedule
    schedule.round_start_trials, schedule.refit_count = ransac.report.trials, 0
    ransac.options.max_trials = min(schedule.max_trials, ransac.report.trials + trial_count)


@noinline
def start_schedule(ransac: Ransac) -> None:
    """Prepare the first round. With a threshold given, it is the only one."""
    schedule = ransac.schedule
    schedule.max_trials, schedule.point_count = (
        ransac.options.max_trials,
        ransac.dataset.point_count,
    )
    schedule.is_active, schedule.probed_threshold = ransac.options.threshold == 0.0, math.inf
    schedule.idle_round_count = 0
    ransac.dataset.point_count = get_search_point_count(
        ransac, schedule.point_count, SHUFFLED_COUNT
    )
    if schedule.is_active:
        ransac.options.threshold = ransac.dataset.initial_threshold
        _start_round(ransac, _FIRST_ROUND_TRIALS)
    elif schedule.point_count <= 2 * ransac.dataset.sample_size:
        # With so few points, a minimal model may have no further inlier at the given threshold.
        schedule.given_threshold = ransac.options.threshold
        ransac.options.threshold = max(schedule.given_threshold, ransac.dataset.initial_threshold)


@noinline
def plan_next_round(points: np.ndarray, ransac: Ransac) -> int:
    """Prepare the next round; or else set `stop_reason`, restore the options and return STOP.

    While the schedule is active, the best model's residuals must be stored.
    """
    options, report, schedule = ransac.options, ransac.report, ransac.schedule
    if schedule.given_threshold > 0.0:
        options.threshold, schedule.given_threshold = schedule.given_threshold, 0.0
        return KEEP_MODEL
    if schedule.is_active:
        has_model = report.score > -math.inf
        sigma = estimate_sigma(points, ransac, True) if has_model else math.inf
        is_probe, schedule.is_probing = schedule.is_probing, False
        if is_probe:
            is_finer = sigma < schedule.max_probe_sigma and has_significant_support(points, ransac)
            ransac.dataset.point_count = get_search_point_count(
                ransac, schedule.point_count, SHUFFLED_COUNT
            )
            options.threshold = (
                _compute_search_threshold(ransac, sigma) if is_finer else schedule.probed_threshold
            )
            options.max_trials, schedule.refit_count = report.trials, 1 if is_finer else MAX_REFITS
            return KEEP_MODEL if is_finer else RESTORE_MODEL
        report.sigma = sigma
        if report.stop_reason != DEADLINE and has_model and _update_threshold(ransac):
            options.max_trials = report.trials  # a round that only refits the best model
            schedule.refit_count += 1
            return KEEP_MODEL
        if report.stop_reason != DEADLINE and report.trials < schedule.max_trials:
            action = _plan_search_round(points, ransac)
            if action != STOP:
                return action
    if report.stop_reason != DEADLINE:
        report.stop_reason = CONFIDENT if report.trials >= report.required_trials else TRIAL_CAP
    options.max_trials, ransac.dataset.point_count = schedule.max_trials, schedule.point_count
    return STOP


@helper
def _compute_search_threshold(ransac: Ransac, sigma: float) -> float:
    data = ransac.dataset
    quantile = get_chi_quantile(data.residual_dimension) * sigma
    is_cloud = data.second_row == 0 and ransac.schedule.point_count > _MIN_CLOUD_POINTS
    if is_cloud and quantile > 0.99 * data.max_threshold:
        return data.initial_threshold  # this is the data's shape, not noise
    # Near misses among 3D matches inflate the noise, so their search stays below the quantile.
    threshold = quantile * (0.5 if data.residual_dimension == 3 else 1.0)
    return max(threshold, min(_SEARCH_THRESHOLD_RATIO * quantile, data.initial_threshold))


@helper
def _update_threshold(ransac: Ransac) -> bool:
    """Set the threshold from the measured noise, unless it is close already."""
    report, schedule, previous = ransac.report, ransac.schedule, ransac.options.threshold
    threshold = _compute_search_threshold(ransac, report.sigma)
    is_unfinished = report.stop_reason == TRIAL_CAP and report.trials < schedule.max_trials
    if schedule.refit_count == 0 and is_unfinished:
        threshold = max(threshold, previous)  # a poor model must not narrow the search
    if 0.7 < threshold / previous < 1.25 or schedule.refit_count == MAX_REFITS:
        return False
    ransac.options.threshold = threshold
    return True


@helper
def _plan_search_round(points: np.ndarray, ransac: Ransac) -> int:
    """Start a round with new trials or a probe, unless the model and its threshold are final."""
    data, options, report, schedule = ransac.dataset, ransac.options, ransac.report, ransac.schedule
    is_confident, threshold = report.trials >= report.required_trials, options.threshold
    is_point_set, size = data.second_row == 0, data.sample_size
    schedule.idle_round_count += report.trials == schedule.round_start_trials
    if schedule.idle_round_count > _MAX_IDLE_ROUNDS:
        return STOP
    is_wide = threshold > (1.0 if is_point_set else 2.0) * data.initial_threshold
    narrow_trials = compute_trial_count(_MIN_NARROW_INLIER_RATIO**size, options.confidence)
    narrow_trials = max(
        min(narrow_trials, _MAX_NARROW_TRIALS), min(0.25 * data.point_count, _MAX_CLOUD_TRIALS)
    )
    needs_test = threshold != data.initial_threshold and (is_wide or not is_confident)
    if needs_test and (report.score == -math.inf or not has_significant_support(points, ransac)):
        if is_wide and data.max_threshold > data.spread:  # a permutation test may support it yet
            narrow_trials = max(narrow_trials, _MAX_NARROW_TRIALS)
        else:
            options.threshold, is_confident, is_wide = data.initial_threshold, False, False
    probe_threshold, trial_count, sigma_ratio = 0.0, 3 * report.trials, _MAX_PROBE_SIGMA_RATIO
    if is_wide and report.trials < narrow_trials:
        # In a cluttered slab, a thin surface outscores an arbitrary slice only at a low threshold.
        probe_threshold = data.initial_threshold * (
            _NARROW_THRESHOLD_RATIO if is_point_set else 1.0
        )
        trial_count = int(narrow_trials) + 1 - report.trials
    elif (
        is_confident
        and not is_wide
        and threshold < 0.5 * schedule.probed_threshold
        and report.inlier_count > 4 * size
    ):
        # The initial threshold may have accepted every point, as with axes of different units.
        if is_point_set:
            probe_threshold, trial_count = (
                _PROBE_THRESHOLD_SIGMAS * report.sigma,
                _FIRST_ROUND_TRIALS,
            )
            data.point_count = get_search_point_count(ransac, data.point_count, _PROBE_POINT_COUNT)
        elif data.residual_dimension == 1 and data.point_count < _MAX_PROBED_MATCHES:
            probe_threshold, trial_count = (
                _PROBE_THRESHOLD_SIGMAS * report.sigma,
                0,
            )  # inner samples
            sigma_ratio = _MAX_EPIPOLAR_SIGMA_RATIO
    _start_round(ransac, trial_count)
    schedule.is_probing = probe_threshold > data.resolution
    if schedule.is_probing:
        schedule.probed_threshold, schedule.max_probe_sigma = threshold, sigma_ratio * report.sigma
        options.threshold = probe_threshold
        return SAVE_MODEL
    return STOP if is_confident else KEEP_MODEL


@noinline
def finish_schedule(points: np.ndarray, ransac: Ransac) -> None:
    """Set an estimated threshold to the 95 % quantile of the final model's noise."""
    if ransac.schedule.is_active and ransac.report.score > -math.inf:
        quantile = get_chi_quantile(ransac.dataset.residual_dimension) * ransac.report.sigma
        ransac.options.threshold = min(quantile, 2.0 * ransac.options.threshold)
        ransac.report.inlier_count = count_inliers(points, ransac)
