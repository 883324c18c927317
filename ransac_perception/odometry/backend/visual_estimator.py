"""Features in, the camera's pose in its local map out: all that the feature tracker needs."""

import dataclasses
import enum

import numpy as np

from ransac_perception.geometry.se3 import (
    IDENTITY_POSE,
    compose_poses,
    compute_relative_pose,
    se3_exp,
)
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.frame_observations import (
    FrameObservations,
    FrameReader,
    match_ids,
)
from ransac_perception.odometry.backend.motion_prediction import (
    MotionSample,
    PosedFrame,
    estimate_flow_magnitude,
)
from ransac_perception.odometry.backend.motion_segmentation import (
    UNTESTED,
    MotionSegmenter,
    PoseCorrection,
)
from ransac_perception.odometry.backend.noise_estimation import (
    MIN_SIGMA_PX,
    compute_ransac_threshold,
)
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate, PoseTracker, TrackingInput
from ransac_perception.odometry.backend.ransac_budget import RansacBudget
from ransac_perception.odometry.backend.timestamps import FrameClock, FrameTime
from ransac_perception.odometry.observations import (
    Features,
    LandmarkPrediction,
    Pinhole,
    TrackerFeedback,
)

_FAILURES_BEFORE_RESTART = 3  # fewer may be a burst of wrong matches, which the map survives
_REFILL_FRACTION = 0.8  # of the inliers since the last detection of features
_COLLAPSE_FRACTION = 0.25  # of the previous frame's inliers
_MAX_COLLAPSED_INLIERS = 36
_MIN_STALE_FLOW_PX = 1.0  # repeated pixels are stale if at least this much flow is predicted
_MIN_TIMING_FLOW_SIGMAS = 2.0  # a smaller flow says nothing about the interval
_DEFAULT_FEEDBACK = TrackerFeedback(np.empty(0, np.int64), True)


class BreakCause(enum.Enum):
    TIME_JUMP = "time jumped back"
    MATCH_GAP = "a gap in the chain of matches"
    TRACKING_LOSS = "tracking was lost"


@dataclasses.dataclass
class VisualResult:
    """The outcome of one frame. Without `estimate`, it is the first, a stale or a failed one."""

    frame: FrameObservations
    budget: RansacBudget
    estimate: PoseEstimate | None = None
    previous: PosedFrame | None = None  # what `estimate` is relative to
    start_time: float = 0.0  # when the motion since `previous` began
    flow: float = 0.0  # of that motion, in focal lengths
    is_dynamic: np.ndarray | None = None  # the features that were excluded
    correction: PoseCorrection | None = None
    has_collapsed: bool = False  # most inliers were lost at once, so the rest may be wrong matches
    is_first: bool = False
    is_stale: bool = False
    break_cause: BreakCause | None = None  # the visual poses are not continuous up to this frame


class VisualEstimator:
    def __init__(self, pinhole: Pinhole, config: BackendConfig) -> None:
        self.config = config
        self.clock = FrameClock()
        self.pose_tracker = PoseTracker(pinhole)
        self.segmenter = MotionSegmenter()
        self.feedback = _DEFAULT_FEEDBACK
        self._focal = pinhole.focal
        self._reader = FrameReader(pinhole)
        self._last_frame: FrameObservations | None = None
        self._has_started = self._was_stale = self._has_noise = False
        self._break_cause: BreakCause | None = None
        self._frame_count = self._failure_count = 0
        self._max_inlier_count = self._last_inlier_count = 0

    def predict_landmarks(self, sample: MotionSample) -> LandmarkPrediction:
        """Where the landmarks should be in the frame of `sample`."""
        tracker, latest, motion = self.pose_tracker, self.pose_tracker.latest, None
        if latest and (
            sample.has_translation or sample.time - latest.sample.time < self.clock.timeout
        ):
            motion = tracker.predict_motion(latest.sample, sample)
        pose = compose_poses(
            IDENTITY_POSE if motion is None else motion,
            latest.pose if latest else tracker.stationary.pose,
        )
        return LandmarkPrediction(*tracker.map.project_visible_landmarks(pose), pose)

    def skip_frame(self, frame_time: FrameTime) -> None:
        """Account for a frame that has no usable image."""
        self._handle_discontinuity(frame_time, None)
        self._was_stale = True

    def read_features(
        self, features: Features
    ) -> tuple[FrameObservations, FrameObservations | None]:
        """The first two arguments of `track_frame`, or an `InputError`."""
        return self._reader.read_features(features)

    def track_frame(
        self,
        frame: FrameObservations,
        earlier: FrameObservations | None,
        frame_time: FrameTime,
        sample: MotionSample,
        deadline: float,
    ) -> VisualResult:
        tracker, min_inliers = self.pose_tracker, self.config.min_inliers
        self._frame_count += 1
        threshold = compute_ransac_threshold(tracker.map.sigma) / self._focal
        budget = RansacBudget(self.config, self._frame_count, deadline, threshold)
        result = VisualResult(frame, budget)
        if self._is_stale(frame, sample) and not frame_time.has_jumped_back:
            result.is_stale = self._was_stale = True
            return result
        may_skip_motion = self._was_stale or (
            earlier is not None and frame_time.follows_gap and not tracker.is_chained(earlier)
        )
        self._handle_discontinuity(frame_time, earlier)
        self.segmenter.label_tracks(frame, sample.time, self._failure_count > 0)
        inputs = self._make_inputs(result, sample)
        result.previous, velocity = tracker.latest, tracker.velocity
        result.estimate, self._was_stale = tracker.track_frame(inputs, earlier), False
        if result.estimate and result.previous:
            result.start_time = result.previous.sample.time
            motion = compute_relative_pose(result.estimate.pose, result.previous.pose)
            result.flow = estimate_flow_magnitude(motion, tracker.map.typical_inverse_depth)
            if may_skip_motion and velocity is not None:
                self._detect_skipped_motion(result, velocity, sample, earlier is not None)
            self._finish_frame(result, result.estimate, sample)
            return result
        self.feedback = _DEFAULT_FEEDBACK
        has_features = len(inputs.frame.ids) >= min_inliers
        if has_features and not self._has_started:
            self._has_started = result.is_first = True
            self._restart_map(inputs.frame, sample)
            result.break_cause, self._break_cause, self._failure_count = self._break_cause, None, 0
            return result
        self._failure_count += 1
        if has_features and (
            budget.main is None
            or self._break_cause
            or self._failure_count >= _FAILURES_BEFORE_RESTART
        ):
            self._break_cause = self._break_cause or BreakCause.TRACKING_LOSS
            self._restart_map(inputs.frame, sample)
        return result

    def _restart_map(self, frame: FrameObservations | None, sample: MotionSample) -> None:
        self.pose_tracker.restart_map(frame, sample)
        self.segmenter.clear_references()

    def _is_stale(self, frame: FrameObservations, sample: MotionSample) -> bool:
        """Whether every pixel repeats the last frame's, although noise or motion is expected."""
        last, self._last_frame, tracker = self._last_frame, frame, self.pose_tracker
        if last is None or tracker.latest is None:
            return False
        old_rows, new_rows = match_ids(last.ids, frame.ids)
        if len(new_rows) < self.config.min_inliers:
            return False
        if last.pixels[old_rows[0], 0] != frame.pixels[new_rows[0], 0] or not np.array_equal(
            last.pixels[old_rows], frame.pixels[new_rows]
        ):
            self._has_noise = len(tracker.map) > 0 and tracker.map.sigma > MIN_SIGMA_PX
            return False
        # A noise-free source also repeats its pixels when the camera stops abruptly.
        motion = tracker.predict_motion(tracker.latest.sample, sample)
        if motion is None or not (self._has_noise or sample.has_translation):
            return False
        flow = estimate_flow_magnitude(motion, tracker.map.typical_inverse_depth)
        return flow * self._focal > _MIN_STALE_FLOW_PX

    def _handle_discontinuity(
        self, frame_time: FrameTime, earlier: FrameObservations | None
    ) -> None:
        """Restart the map if it cannot be related to this frame without a jump."""
        tracker, latest = self.pose_tracker, self.pose_tracker.latest
        is_outdated = (
            latest is not None and frame_time.time - latest.sample.time > self.clock.timeout
        )
        if not self._has_started:
            return
        if frame_time.has_jumped_back:
            self._break_cause, self._has_started, earlier = BreakCause.TIME_JUMP, False, None
        elif earlier is not None and self._failure_count:
            self._break_cause = BreakCause.MATCH_GAP
        elif is_outdated and self._failure_count:
            self._break_cause = BreakCause.TRACKING_LOSS
        else:
            return
        if frame_time.has_jumped_back or is_outdated:
            tracker.velocity = None
        self._restart_map(earlier, MotionSample(frame_time.time - self.clock.period))

    def _make_inputs(self, result: VisualResult, sample: MotionSample) -> TrackingInput:
        frame, scores = result.frame, self.segmenter.scores
        is_provisional = self.segmenter.get_provisional_mask(
            self.clock.period, self.config.min_inliers
        )
        if self.segmenter.has_object:
            result.is_dynamic = scores < UNTESTED
            is_kept = ~result.is_dynamic
            frame, scores = frame.select_rows(is_kept), scores[is_kept]
            is_provisional = None if is_provisional is None else is_provisional[is_kept]
        return TrackingInput(frame, sample, scores, is_provisional, result.budget)

    def _detect_skipped_motion(
        self, result: VisualResult, velocity: np.ndarray, sample: MotionSample, is_matches: bool
    ) -> None:
        """After a gap or a stale frame, the features may show only the last period's motion."""
        tracker, period = self.pose_tracker, self.clock.period
        assert result.estimate is not None and result.previous is not None
        elapsed = sample.time - result.start_time
        motion = compute_relative_pose(result.estimate.pose, result.previous.pose)
        full_error, last_error = (
            estimate_flow_magnitude(
                compute_relative_pose(motion, se3_exp(velocity * seconds)),
                tracker.map.typical_inverse_depth,
            )
            for seconds in (elapsed, period)
        )
        if last_error < full_error and elapsed > 1.5 * period and tracker.velocity is not None:
            result.start_time, tracker.velocity = (
                sample.time - period,
                tracker.velocity * elapsed / period,
            )
            if is_matches:
                self._break_cause = BreakCause.MATCH_GAP

    def _finish_frame(
        self, result: VisualResult, estimate: PoseEstimate, sample: MotionSample
    ) -> None:
        tracker, segmenter, frame = self.pose_tracker, self.segmenter, result.frame
        result.break_cause, self._break_cause, self._failure_count = self._break_cause, None, 0
        max_count = min(_COLLAPSE_FRACTION * self._last_inlier_count, _MAX_COLLAPSED_INLIERS)
        result.has_collapsed = estimate.inlier_count < max_count
        self._last_inlier_count = estimate.inlier_count
        is_timed = result.flow * self._focal > _MIN_TIMING_FLOW_SIGMAS * tracker.map.sigma
        self.clock.add_flow(result.flow if is_timed and estimate.motion is not None else None)
        if tracker.has_metric_map:
            result.correction = segmenter.update_labels(
                PosedFrame(tracker.map.correct_depths(frame), estimate.pose, sample),
                estimate.inlier_ids,
                estimate.relative.dynamic_ids,
                result.flow,
                tracker.map.depth_sigma,
                tracker.map.shutter_rotation,
                result.budget,
            )
            if result.correction is not None:  # the landmarks are biased too
                pose = result.correction.pose
                tracker.restart_map(frame.select_rows(segmenter.scores >= UNTESTED), sample, pose)
        else:
            segmenter.clear_references()
        excluded_count = 0 if result.is_dynamic is None else int(result.is_dynamic.sum())
        new_count = len(frame.ids) - excluded_count - len(estimate.inlier_mask)
        if self.feedback.needs_keyframe or new_count > 0.1 * estimate.inlier_count:
            self._max_inlier_count = estimate.inlier_count + new_count // 2
        self._max_inlier_count = max(self._max_inlier_count, estimate.inlier_count)
        needs_keyframe = estimate.inlier_count < _REFILL_FRACTION * self._max_inlier_count
        self.feedback = TrackerFeedback(estimate.outlier_ids, bool(needs_keyframe))
