"""Prefer a noisy model with most of the rows to a precise one with few, such as stuck readings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ransac_perception.estimation.result import Estimate, ModelType

_MAX_TRIALS = 600  # finds a majority's model at any sample size up to 7
_MIN_MAJORITY_RATIO = 0.475  # 95 % of half of the rows


def estimate_preferring_majority(
    estimate: Callable[[np.ndarray, dict[str, Any]], Estimate[ModelType]],
    rows: np.ndarray,
    keywords: dict[str, Any],
) -> Estimate[ModelType]:
    """`estimate(rows, keywords)`, unless its outliers contain a distinct model with a majority.

    A search that estimates its threshold selects the most precise significant model. This applies
    only to such a search, and only without a deadline or sampling weights.
    """
    result = estimate(rows, keywords)
    if result.inlier_fraction >= _MIN_MAJORITY_RATIO or not result.ok:
        return result
    if any(keywords[name] is not None for name in ("sigma", "threshold", "deadline_ms", "weights")):
        return result
    max_trials = min(keywords["max_trials"], _MAX_TRIALS)
    overrides = {"max_trials": max_trials, "quality": None, "prior": None}
    other = estimate(rows[~result.inliers], keywords | overrides)
    if not other.ok or np.count_nonzero(other.inliers) < _MIN_MAJORITY_RATIO * len(rows):
        return result
    other = estimate(rows, keywords | {"threshold": other.threshold, "prior": other.model})
    return other if other.ok and other.inliers[result.inliers].mean() < 0.5 else result
