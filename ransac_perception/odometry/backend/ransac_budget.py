"""One frame's RANSAC searches, which share its seed, its trial cap and its deadline."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ransac_perception.estimation.result import Estimate
from ransac_perception.jit import get_monotonic_time
from ransac_perception.odometry.backend.config import BackendConfig

UNIT_CAMERA = np.eye(3)
_REFINEMENT_TIME_S = 5e-4  # reserved for the steps after RANSAC
_OVERTIME_TRIALS = 16
_MIN_INLIER_FRACTION = 0.1  # of the candidates


class RansacBudget:
    """Image points and `threshold` are in focal lengths."""

    def __init__(
        self, config: BackendConfig, frame: int, deadline: float, threshold: float
    ) -> None:
        self.config = config
        self.threshold = threshold
        self._seed = config.seed << 32 | frame
        self._deadline = deadline
        self._has_used_overtime = False
        self.trials = 0
        self.main: Estimate[Any] | None = None  # the estimate that gives the frame's pose

    @property
    def is_deadline_exceeded(self) -> bool:
        return get_monotonic_time() + 0.5 * _REFINEMENT_TIME_S > self._deadline

    def run_estimator(
        self, estimate: Callable[..., Any], *data: Any, cap: int | None = None, **options: Any
    ) -> Estimate[Any] | None:
        """Call an `estimate_*` with the remaining trials and time; None if it has no support.

        A search with its own `cap` is auxiliary; any other is the frame's main one. After the
        deadline, one main search still gets `_OVERTIME_TRIALS`: a lost frame costs more.
        """
        options = {"threshold": self.threshold, "confidence": self.config.confidence} | options
        remaining, result = self.config.max_trials - self.trials, None
        if self._deadline < math.inf:
            options["deadline_ms"] = 1e3 * (
                self._deadline - _REFINEMENT_TIME_S - get_monotonic_time()
            )
        if remaining > 0 and options.get("deadline_ms", 1.0) > 0.0:
            result = estimate(
                *data, max_trials=min(remaining, cap or remaining), seed=self._seed, **options
            )
            self.trials, remaining = self.trials + result.trials, remaining - result.trials
        is_late = result is None or (result.stop == "deadline" and not self._has_support(result))
        if is_late and remaining > 0 and cap is None and not self._has_used_overtime:
            self._has_used_overtime, options["deadline_ms"] = True, None
            trials = min(remaining, _OVERTIME_TRIALS)
            result = estimate(*data, max_trials=trials, seed=self._seed, **options)
            self.trials += result.trials
            result.stop = "confident" if result.stop == "confident" else "deadline"
        if result is not None and cap is None:
            self.main = result
        return result if result is not None and self._has_support(result) else None

    def _has_support(self, result: Estimate[Any]) -> bool:
        if result.model is None or result.verdict == "no_support":
            return False
        has_min_inliers = np.count_nonzero(result.inliers) >= self.config.min_inliers
        return bool(has_min_inliers) and result.inlier_fraction >= _MIN_INLIER_FRACTION
