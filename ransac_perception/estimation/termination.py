"""The stopping rules of the search, and the early rejection of one hypothesis."""

import math

import numpy as np

from ransac_perception.estimation.ransac_state import (
    CONFIDENT,
    DEADLINE,
    RESIDUAL_ROW,
    SCORING_BLOCK_SIZE,
    TRIAL_CAP,
    Ransac,
)
from ransac_perception.estimation.sampling import RANKING, compute_prosac_pool_size, get_weight
from ransac_perception.jit import get_monotonic_time, helper, noinline
from ransac_perception.jit.simd_float64 import WIDTH

UNBOUNDED_TRIALS = 2.0**53  # stands for infinity, and converts to an integer
_SPRT_LOG_ODDS = math.log(30.0)  # rejects at most one in 30 hypotheses as good as the best
_BAIL_OUT_SIGMAS = 2.5
_MAJORITY_CONFIDENCE = 0.9  # of finding a model with most of the points, against the ranking


@helper
def compute_trial_count(all_inlier_probability: float, confidence: float) -> float:
    """The trials that contain an all-inlier sample with probability `confidence`."""
    if all_inlier_probability >= 1.0:
        return 1.0
    if all_inlier_probability <= 1e-15:
        return UNBOUNDED_TRIALS
    trials = np.ceil(math.log1p(-confidence) / math.log1p(-all_inlier_probability))
    return max(1.0, min(trials, UNBOUNDED_TRIALS))


@helper
def compute_all_inlier_probability(inlier_count: int, count: int, sample_size: int) -> float:
    """The probability that a uniform sample without replacement has only inliers."""
    probability = 1.0
    for drawn in range(sample_size):
        probability *= max(inlier_count - drawn, 0) / (count - drawn)
    return probability


@noinline
def compute_required_trials(points: np.ndarray, column_table: np.ndarray, ransac: Ransac) -> float:
    """The trials that `confidence` requires for the stored residuals, under guided sampling.

    PROSAC's samples are credited with the lowest inlier ratio of the pools that they come from.
    Pools under a tenth of the points do not count, since a few top matches agree by chance.
    """
    count, size = ransac.dataset.point_count, ransac.dataset.sample_size
    confidence, limit = ransac.options.confidence, ransac.options.threshold**2
    unranked = compute_all_inlier_probability(ransac.report.inlier_count, count, size)
    if ransac.options.is_weighted:
        inlier_weight = total_weight = largest = 0.0
        for column in range(count):
            weight = float(get_weight(column_table, column))
            total_weight += weight
            if points[RESIDUAL_ROW, column] < limit:
                inlier_weight, largest = inlier_weight + weight, max(largest, weight)
        unranked = 1.0
        for drawn in range(size):  # a lower bound, as if the heaviest inliers were drawn first
            removed = min(drawn * largest, 0.9 * inlier_weight)
            unranked *= (inlier_weight - removed) / (total_weight - removed)
        unranked *= ransac.report.inlier_count > size
    if not ransac.options.is_ranked:
        return compute_trial_count(unranked, confidence)
    required, ranked, inlier_count = UNBOUNDED_TRIALS, 1.0, 0
    pool_size = max(8 * size, count // 10)
    for rank in range(count):
        inlier_count += points[RESIDUAL_ROW, column_table[RANKING, rank]] < limit
        if rank + 1 == min(pool_size, count):
            ranked = min(ranked, compute_all_inlier_probability(inlier_count, rank + 1, size))
            required = compute_trial_count(0.5 * (unranked + ranked), confidence)
            if compute_prosac_pool_size(ransac, required) <= pool_size:
                break
            pool_size += pool_size // 3
    if 2 * ransac.report.inlier_count >= count:
        return required
    # The ranking may favour a minority, such as one vehicle.
    majority = compute_trial_count(0.5 ** (size + 1), min(confidence, _MAJORITY_CONFIDENCE))
    return max(required, majority)


@helper
def is_deadline_exceeded(ransac: Ransac) -> bool:
    """Whether the deadline has passed, which then becomes `stop_reason`."""
    if ransac.options.deadline < math.inf and get_monotonic_time() > ransac.options.deadline:
        ransac.report.stop_reason = DEADLINE
    return ransac.report.stop_reason == DEADLINE


@helper
def get_next_batch_size(ransac: Ransac) -> int:
    """The samples to draw now. At 0, `stop_reason` is set. The first batch ignores the deadline."""
    report = ransac.report
    has_started = report.trials > 0 or report.score > -math.inf
    if has_started and report.trials < report.required_trials and is_deadline_exceeded(ransac):
        return 0
    remaining = min(report.required_trials, ransac.options.max_trials) - report.trials
    if remaining <= 0 and report.stop_reason != DEADLINE:
        report.stop_reason = CONFIDENT if report.trials >= report.required_trials else TRIAL_CAP
    return int(max(0.0, min(remaining, WIDTH)))


@noinline
def design_sprt(ransac: Ransac) -> None:
    """Set the SPRT (Matas and Chum, 2005) as a line that the partial MSAC score must stay above.

    An inlier ratio too low for the trials so far to have sampled counts as a bad model's, so the
    test rejects hypotheses before any good model is known.
    """
    state, count = ransac.state, ransac.dataset.point_count
    state.sprt_slope = state.sprt_offset = 0.0
    if count <= SCORING_BLOCK_SIZE:
        return
    detectable = 0.2 * (0.1 / (ransac.report.trials + 1.0)) ** (1.0 / ransac.dataset.sample_size)
    detectable = 0.0 if ransac.options.is_ranked or ransac.options.is_weighted else detectable
    good_rate = max(state.best_minimal_msac / count, min(detectable, 0.03))
    good_rate = min(max(good_rate, 0.3 * ransac.options.min_inlier_ratio), 0.95)
    bad_rate = (state.rejected_msac + 0.1) / (state.rejected_point_count + 100.0)
    if bad_rate < good_rate:
        per_inlier = math.log(good_rate / bad_rate)
        per_outlier = math.log((1.0 - bad_rate) / (1.0 - good_rate))
        state.sprt_slope = per_outlier / (per_inlier + per_outlier)
        state.sprt_offset = _SPRT_LOG_ODDS / (per_inlier + per_outlier)


@helper
def should_reject_early(ransac: Ransac, partial_score: float, scored_count: int) -> bool:
    """Whether the SPRT fails, or the score is too far below the best model's (Capel, 2005)."""
    state = ransac.state
    rate = state.best_minimal_msac / ransac.dataset.point_count
    deficit = max(rate * scored_count - partial_score, 0.0)
    is_behind = deficit * deficit > _BAIL_OUT_SIGMAS**2 * scored_count * rate * (1.0 - rate) + 1.0
    return is_behind | (partial_score < state.sprt_slope * scored_count - state.sprt_offset)
