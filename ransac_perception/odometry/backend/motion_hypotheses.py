"""Sequential PnP RANSAC: find up to two rigid motions, and select that of the static scene."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import IDENTITY_POSE, make_pose_from_arrays
from ransac_perception.models.absolute_pose import estimate_absolute_pose
from ransac_perception.odometry.backend.motion_prediction import (
    compute_rms_flow,
    reproject_points,
    unproject_points,
)
from ransac_perception.odometry.backend.ransac_budget import UNIT_CAMERA, RansacBudget

MIN_ALTERNATIVE_RATIO = 0.25  # of the first hypothesis's inliers
ALTERNATIVE_TRIALS = 48
_MIN_SEPARATION_THRESHOLDS = 1.5  # a smaller residual is the tail of the noise
_MIN_RESIDUAL_RATIO = 5.0  # of the median residuals under the other motion and the own one
_MAX_UNEXPLAINED_RATIO = 0.5  # of the smaller cluster
_MIN_CONFIRMED_FRACTION = 0.15  # with this many, the first search uses confirmed points alone
_MIN_INVERSE_DEPTH_RATIO = 1e-3  # of the typical one; PnP needs finite points
_REFIT_ROUNDS = 2
_REFIT_TRIALS = 16
_REFIT_RADIUS_THRESHOLDS = 6.0
_REFIT_THRESHOLD_RATIO = 0.7
# The stationary pose is tested with tighter limits, since no estimate has adapted to the noise.
_STATIONARY_THRESHOLDS = 0.5
_CONTRADICTION_THRESHOLDS = 0.6

# Each cue adds at most its weight to the log odds that a hypothesis is the static one.
_WHEEL_WEIGHT = 8.0
HISTORY_WEIGHT = 2.0
_SPREAD_WEIGHT = 1.5
_DEPTH_RANGE_WEIGHT = 1.0
_DISTANCE_WEIGHT = 0.7
_SUPPORT_WEIGHT = 0.7
_MIN_DECISIVE_LOG_ODDS = 1.0
_MAX_DISTANCE_RATIO = 0.4  # a prediction selects a hypothesis that is this much nearer to it


class MotionHypothesis(NamedTuple):
    motion: np.ndarray  # from the frame of the points to that of the observations
    inliers: np.ndarray


class MotionSelection(NamedTuple):
    static: MotionHypothesis
    dynamic: MotionHypothesis | None = None
    is_ambiguous: bool = False  # the cues do not decide which of the two is static

    @property
    def dynamic_mask(self) -> np.ndarray:
        """The points that only the dynamic motion explains."""
        return (self.dynamic or self.static).inliers & ~self.static.inliers

    @property
    def dynamic_fraction(self) -> float:
        if self.dynamic is None:
            return 0.0
        return max(int(np.count_nonzero(self.dynamic_mask)), 1) / len(self.static.inliers)


class SelectionCues(NamedTuple):
    """Evidence about the static motion, in the frame in which the prediction is the identity."""

    prediction_weight: float = 0.0
    wheel_motion: np.ndarray | None = None
    static_scores: np.ndarray | None = None  # see `motion_segmentation`
    history_weight: float = HISTORY_WEIGHT
    stationary_motion: np.ndarray | None = None  # to where the camera was recently stationary


class HypothesisSearch:
    """`points` are (x, y, inverse depth) at the predicted pose.

    With its own `threshold`, the search is auxiliary and has `ALTERNATIVE_TRIALS` trials.
    """

    def __init__(
        self,
        points: np.ndarray,
        observations: np.ndarray,
        quality: np.ndarray | None,
        typical_inverse_depth: float,
        budget: RansacBudget,
        threshold: float | None = None,
    ) -> None:
        self._points, self._observations, self._quality = points, observations, quality
        self._budget, self._min_inliers = budget, budget.config.min_inliers
        self._threshold = threshold or budget.threshold
        self._trial_cap = None if threshold is None else ALTERNATIVE_TRIALS
        self._min_inverse_depth = _MIN_INVERSE_DEPTH_RATIO * typical_inverse_depth
        finite = np.maximum(points, (-math.inf, -math.inf, self._min_inverse_depth))
        self._positions = unproject_points(finite, IDENTITY_POSE, 1.0)

    def select_static_motion(
        self,
        cues: SelectionCues,
        is_confirmed: np.ndarray | None = None,
        min_alternative_ratio: float = MIN_ALTERNATIVE_RATIO,
    ) -> MotionSelection | None:
        """The motions that correct the prediction, or None if none has enough support."""
        first, count = None, len(self._points)
        if is_confirmed is not None:
            rows = is_confirmed.nonzero()[0]
            if max(2 * self._min_inliers, _MIN_CONFIRMED_FRACTION * count) <= len(rows) < count:
                first = self._estimate_motion(rows, self._trial_cap)
        first = first or self._estimate_motion(np.arange(count), self._trial_cap)
        if first is None:
            return None
        second = self._test_stationary_motion(first, cues.stationary_motion)
        if second is None:
            second = self._find_second_motion(first, min_alternative_ratio)
            if second is None:
                return MotionSelection(first)
            original = first
            for _ in range(_REFIT_ROUNDS):
                second = self._refit_motion(second, first)
                first = self._refit_motion(first, second)
            if not self._is_separated(first, second):
                return MotionSelection(original)
        else:
            first = first._replace(
                inliers=self._compute_errors(first.motion) < _CONTRADICTION_THRESHOLDS**2
            )
        log_odds = self._compute_log_odds(first, second, cues)
        static, dynamic = (first, second) if log_odds >= 0.0 else (second, first)
        return MotionSelection(static, dynamic, abs(log_odds) < _MIN_DECISIVE_LOG_ODDS)

    def _compute_errors(self, motion: np.ndarray) -> np.ndarray:
        """Squared reprojection errors, in thresholds."""
        return reproject_points(self._points, motion, self._observations)[1] / self._threshold**2

    def _estimate_motion(
        self,
        rows: np.ndarray,
        cap: int | None,
        threshold_ratio: float = 1.0,
        prior: np.ndarray = IDENTITY_POSE,
    ) -> MotionHypothesis | None:
        if len(rows) < self._min_inliers:
            return None
        estimate = self._budget.run_estimator(
            estimate_absolute_pose,
            self._observations.take(rows, 0)[:, :2],
            self._positions.take(rows, 0),
            UNIT_CAMERA,
            cap=cap,
            threshold=threshold_ratio * self._threshold,
            quality=None if self._quality is None else self._quality[rows],
            prior=(prior[:3, :3], prior[:3, 3]),
        )
        if estimate is None or estimate.model is None:
            return None
        motion = make_pose_from_arrays(estimate.model.R, estimate.model.t)
        return MotionHypothesis(motion, self._compute_errors(motion) < 1.0)

    def _find_second_motion(
        self, first: MotionHypothesis, min_ratio: float
    ) -> MotionHypothesis | None:
        support = int(np.count_nonzero(first.inliers))
        min_support = max(min_ratio * support, self._min_inliers)
        if len(self._points) - support < min_support:
            return None
        is_distant = self._compute_errors(first.motion) > _MIN_SEPARATION_THRESHOLDS**2
        second = self._estimate_motion(is_distant.nonzero()[0], ALTERNATIVE_TRIALS)
        if second is None or np.count_nonzero(second.inliers & is_distant) < 0.5 * min_support:
            return None
        return second if np.count_nonzero(second.inliers & ~first.inliers) >= min_support else None

    def _refit_motion(self, first: MotionHypothesis, second: MotionHypothesis) -> MotionHypothesis:
        """Estimate `first` again from the points that it fits best: it may be a compromise."""
        errors = self._compute_errors(first.motion)
        is_nearer = errors < self._compute_errors(second.motion).clip(
            max=_REFIT_RADIUS_THRESHOLDS**2
        )
        rows = is_nearer.nonzero()[0]
        return (
            self._estimate_motion(rows, _REFIT_TRIALS, _REFIT_THRESHOLD_RATIO, first.motion)
            or first
        )

    def _is_separated(self, first: MotionHypothesis, second: MotionHypothesis) -> bool:
        """Whether the residuals form two clusters. A calibration error gives a continuum."""
        if self._trial_cap is not None:  # these points contain no gross outliers
            unexplained_count = np.count_nonzero(~(first.inliers | second.inliers))
            counts = [
                np.count_nonzero(a.inliers & ~b.inliers)
                for a, b in ((first, second), (second, first))
            ]
            if unexplained_count > _MAX_UNEXPLAINED_RATIO * min(counts):
                return False
        for own, other in ((first, second), (second, first)):
            rows = own.inliers & ~other.inliers
            if np.count_nonzero(rows) < 0.5 * self._min_inliers:
                return False
            own_error, other_error = (
                np.median(self._compute_errors(each.motion)[rows]) for each in (own, other)
            )
            if other_error < max(_MIN_RESIDUAL_RATIO**2 * own_error, _MIN_SEPARATION_THRESHOLDS**2):
                return False
        return True

    def _test_stationary_motion(
        self, first: MotionHypothesis, motion: np.ndarray | None
    ) -> MotionHypothesis | None:
        """`motion` as a hypothesis, if enough of its inliers contradict `first`.

        A vehicle that accelerates from rest biases each pose by less than the noise, which only a
        comparison with the stationary pose detects.
        """
        if motion is None:
            return None
        inliers = self._compute_errors(motion) < _STATIONARY_THRESHOLDS**2
        contradictions = np.count_nonzero(
            inliers & (self._compute_errors(first.motion) > _CONTRADICTION_THRESHOLDS**2)
        )
        if contradictions < self._min_inliers or inliers.mean() < MIN_ALTERNATIVE_RATIO:
            return None
        return MotionHypothesis(motion, inliers)

    def _compute_log_odds(
        self, first: MotionHypothesis, second: MotionHypothesis, cues: SelectionCues
    ) -> float:
        """The log odds that `first` is static: the scene is wider and deeper than an object."""
        masks = first.inliers & ~second.inliers, second.inliers & ~first.inliers
        counts = [np.count_nonzero(mask) for mask in masks]
        if min(counts) < 3:
            return math.copysign(_WHEEL_WEIGHT, counts[0] - counts[1])
        log_depths = -np.log(np.maximum(self._points[:, 2], 10.0 * self._min_inverse_depth))
        spreads = [self._points[mask, :2].std(axis=0).prod() + 1e-9 for mask in masks]
        ranges = [log_depths[mask].std() + 0.1 for mask in masks]
        distances = [np.median(log_depths[each.inliers]) for each in (first, second)]
        log_odds = (
            _SPREAD_WEIGHT * math.tanh(2.0 * math.log(spreads[0] / spreads[1]))
            + _DEPTH_RANGE_WEIGHT * math.tanh(math.log(ranges[0] / ranges[1]))
            + _DISTANCE_WEIGHT * math.tanh(distances[0] - distances[1])
            + _SUPPORT_WEIGHT * math.tanh(0.5 * math.log(counts[0] / counts[1]))
        )
        flows = [compute_rms_flow(self._points, each.motion) for each in (first, second)]
        is_stationary = second.motion is cues.stationary_motion
        log_odds += -1.0 if is_stationary else cues.prediction_weight * _select_nearer(*flows)
        if cues.static_scores is not None:
            scores = [cues.static_scores[mask].clip(-1.0, 1.0).mean() for mask in masks]
            log_odds += cues.history_weight * min(max(scores[0] - scores[1], -1.0), 1.0)
        if cues.wheel_motion is not None:
            translation = cues.wheel_motion[:3, 3]
            gaps = [math.dist(each.motion[:3, 3], translation) for each in (first, second)]
            log_odds += _WHEEL_WEIGHT * _select_nearer(*gaps)
        return log_odds


def _select_nearer(first: float, second: float) -> int:
    """1 if the `first` distance is decisively smaller, -1 if the `second` is, and else 0."""
    return int(first < _MAX_DISTANCE_RATIO * second) - int(second < _MAX_DISTANCE_RATIO * first)
