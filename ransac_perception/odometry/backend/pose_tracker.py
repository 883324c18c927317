"""Estimate each frame's pose in the local map, and start a new map when the old one fails."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import (
    IDENTITY_POSE,
    compose_poses,
    compute_relative_pose,
    compute_translation_norm,
    scale_translation,
)
from ransac_perception.odometry.backend import initialization
from ransac_perception.odometry.backend.correlated_noise import CorrelatedNoiseModel
from ransac_perception.odometry.backend.frame_observations import (
    FrameObservations,
    match_frames,
    match_ids,
)
from ransac_perception.odometry.backend.initialization import EstimationMethod, RelativePoseEstimate
from ransac_perception.odometry.backend.landmark_store import NONE
from ransac_perception.odometry.backend.local_map import LocalMap
from ransac_perception.odometry.backend.motion_hypotheses import (
    MIN_ALTERNATIVE_RATIO,
    HypothesisSearch,
    SelectionCues,
)
from ransac_perception.odometry.backend.motion_prediction import (
    MotionSample,
    PosedFrame,
    compute_velocity,
    predict_motion,
    reproject_points,
)
from ransac_perception.odometry.backend.motion_segmentation import compute_wheel_cue
from ransac_perception.odometry.backend.ransac_budget import RansacBudget
from ransac_perception.odometry.backend.stationary_detection import StationaryDetector
from ransac_perception.odometry.observations import Pinhole

_MIN_CHAINED_FRACTION = 0.15  # of the pairs, that must continue the last ones to count as tracks
_MIN_OVERLAP = 0.5  # of a reference's inliers, to continue waiting for parallax
_INITIAL_ITERATIONS = 4  # of bundle adjustment, for a new map
_MIN_PARALLAX_THRESHOLDS = 2.0
_MIN_UNCHAINED_PARALLAX_THRESHOLDS = 0.75  # pairs that do not chain cannot accumulate parallax
_MAX_DEPTH_CHANGE = 5.0  # a factor on the scene's depth, from one map to the next
_MAX_DEPTHLESS_KEYFRAMES = 10  # after these the map's unit is no longer taken for a metre
_MAX_STATIC_ERROR_THRESHOLDS = 0.5  # of the frame-to-frame error of a track with an old landmark
# The log odds for the motion hypothesis that matches the prediction.
_CONSTANT_VELOCITY_WEIGHT = 1.0
_SENSOR_PREDICTION_WEIGHT = 2.5


class TrackingInput(NamedTuple):
    frame: FrameObservations  # without the tracks that are labelled dynamic
    sample: MotionSample
    static_scores: np.ndarray
    is_provisional: np.ndarray | None
    budget: RansacBudget


@dataclasses.dataclass
class PoseEstimate:
    """One frame's visual pose. Lengths are in map units."""

    relative: RelativePoseEstimate  # the result of RANSAC
    pose: np.ndarray  # camera_from_map
    motion: np.ndarray | None  # current_from_previous; None if the previous frame is not in the map
    covariance: np.ndarray  # of `motion`; without translation if the method is ROTATION
    pixels: np.ndarray  # of the features that were tested
    inlier_mask: np.ndarray
    points: np.ndarray  # (x, y, inverse depth) of the inliers that constrain translation
    inlier_ids: np.ndarray
    outlier_ids: np.ndarray
    is_keyframe: bool = False
    is_refinement_cut: bool = False
    is_stationary: bool = False
    is_held: bool = False  # stationary for long enough that `pose` is held
    map_origin: PosedFrame | None = None  # if this frame starts a map, the map's first frame

    def __post_init__(self) -> None:
        self.method = self.relative.method
        self.inlier_count = len(self.inlier_ids)


class PoseTracker:
    """PnP against the map if that succeeds, and otherwise a two-view estimate."""

    def __init__(self, pinhole: Pinhole) -> None:
        self._focal = pinhole.focal
        self.map = LocalMap(pinhole)
        self.noise_model = CorrelatedNoiseModel(pinhole.focal)
        self.stationary = StationaryDetector(np.eye(4), 0.0)
        self.has_metric_map = False  # its unit is a metre, and depth measurements enter it
        self.metres_per_unit: float | None = None
        self.velocity: np.ndarray | None = None  # the twist per second of current_from_previous
        self.latest: PosedFrame | None = None
        self._reference: PosedFrame | None = None  # `latest`, or older while parallax accumulates
        self._reference_support = 0
        self._depthless_keyframes = 0
        self._is_latest_in_map = False

    def restart_map(
        self, frame: FrameObservations | None, sample: MotionSample, pose: np.ndarray | None = None
    ) -> None:
        """Clear the map, and continue from `frame` at `pose`, by default the latest pose."""
        self.map.clear()
        if pose is None:
            pose = self.stationary.pose if self.latest is None else self.latest.pose
        self._is_latest_in_map, self.stationary = False, StationaryDetector(pose, sample.time)
        self._reference = self.latest = None if frame is None else PosedFrame(frame, pose, sample)

    def predict_motion(self, start: MotionSample, end: MotionSample) -> np.ndarray | None:
        return predict_motion(start, end, self.velocity, self.metres_per_unit)

    def is_chained(self, earlier: FrameObservations) -> bool:
        """Whether the `earlier` ends of pairs continue the latest frame's features."""
        links = 0 if self.latest is None else len(match_ids(earlier.ids, self.latest.frame.ids)[0])
        return links > _MIN_CHAINED_FRACTION * len(earlier.ids)

    def track_frame(
        self, inputs: TrackingInput, earlier: FrameObservations | None
    ) -> PoseEstimate | None:
        """`earlier` holds the previous frame's side of pairs or 2D-3D matches."""
        is_chained = earlier is None or self._add_earlier_frame(earlier)
        latest, reference = self.latest, self._reference
        if latest is None or reference is None:
            return None
        # A metric map replaces an unscaled one as soon as there is depth.
        has_depth = inputs.frame.depth_count >= inputs.budget.config.min_inliers
        prefers_depth = has_depth and not self.has_metric_map
        estimate = self._initialize_from_depth(reference, inputs) if prefers_depth else None
        if estimate is None and is_chained and len(self.map):
            estimate = self._track_in_map(latest, inputs)
        if estimate is None and not prefers_depth:
            estimate = self._initialize_from_depth(reference, inputs)
        estimate = estimate or self._initialize_from_parallax(reference, inputs, is_chained)
        if estimate is not None:
            posed = PosedFrame(inputs.frame, estimate.pose, inputs.sample)
            self._accept_estimate(estimate, latest, posed)
        return estimate

    def _add_earlier_frame(self, earlier: FrameObservations) -> bool:
        """Returns `is_chained(earlier)`."""
        is_chained = self.is_chained(earlier)
        if self.latest is not None and (self._reference is self.latest or not is_chained):
            self._reference = self.latest = self.latest._replace(frame=earlier)
        if is_chained and self._is_latest_in_map:
            self.map.create_landmarks(earlier)
        return is_chained

    def _accept_estimate(
        self, estimate: PoseEstimate, latest: PosedFrame, posed: PosedFrame
    ) -> None:
        if estimate.motion is not None:
            self.velocity = compute_velocity(estimate.motion, latest.sample, posed.sample)
        if self._reference is latest:
            self._reference_support = estimate.inlier_count
        self.latest = posed
        self._is_latest_in_map = estimate.method is not EstimationMethod.ROTATION
        has_overlap = estimate.inlier_count >= _MIN_OVERLAP * self._reference_support
        has_depth = 2 * posed.frame.depth_count > len(posed.frame.ids)
        if self._is_latest_in_map or has_depth or not has_overlap:
            self._reference = posed

    def _make_cues(
        self, start: MotionSample, end: MotionSample, prediction: np.ndarray | None, is_metric: bool
    ) -> SelectionCues:
        if prediction is None:
            return SelectionCues()
        weight = _SENSOR_PREDICTION_WEIGHT if end.has_translation else _CONSTANT_VELOCITY_WEIGHT
        return SelectionCues(
            weight, compute_wheel_cue(start, end, prediction) if is_metric else None
        )

    def _track_in_map(self, latest: PosedFrame, inputs: TrackingInput) -> PoseEstimate | None:
        frame, sample, budget = inputs.frame, inputs.sample, inputs.budget
        prediction = self.predict_motion(latest.sample, sample)
        predicted = latest.pose if prediction is None else compose_poses(prediction, latest.pose)
        landmarks = self.map.project_rows(self.map.find_rows(frame.ids), predicted)
        indices, is_confirmed = landmarks.indices, landmarks.is_confirmed
        if inputs.is_provisional is not None:
            is_confirmed &= ~inputs.is_provisional[indices]
        recent = self.stationary.recent_pose
        cues = self._make_cues(latest.sample, sample, prediction, self.has_metric_map)._replace(
            static_scores=inputs.static_scores[indices]
            if self.has_metric_map
            else 1.0 * is_confirmed,
            stationary_motion=None if recent is None else compute_relative_pose(recent, predicted),
        )
        selection = HypothesisSearch(
            landmarks.points,
            frame.observations.take(indices, 0),
            None if frame.quality is None else frame.quality[indices],
            landmarks.typical_inverse_depth,
            budget,
        ).select_static_motion(cues, is_confirmed)
        if selection is None:
            return None
        motion, inliers = selection.static
        if motion is cues.stationary_motion:
            self.stationary.restore_recent_pose()
        if not self.has_metric_map:
            if np.count_nonzero(landmarks.has_parallax & inliers) < 1.5 * budget.config.min_inliers:
                return None  # points at infinity alone do not constrain the scale
            inputs = inputs._replace(frame=frame.drop_depth())
        pose = compose_poses(motion, predicted)
        velocity = compute_velocity(compute_relative_pose(pose, latest.pose), latest.sample, sample)
        dynamic_ids = frame.ids[indices][selection.dynamic_mask]
        is_revisit = len(dynamic_ids) > 0 and _follow_camera_motion(
            dynamic_ids, latest, PosedFrame(frame=frame, pose=pose, sample=sample), budget
        )
        relative = RelativePoseEstimate(
            EstimationMethod.MAP,
            motion,
            inliers,
            landmarks.typical_inverse_depth,
            0.0 if is_revisit else selection.dynamic_fraction,
            dynamic_ids=dynamic_ids,
        )
        estimate = self._insert_frame(inputs, pose, velocity, relative)
        if not self._is_latest_in_map:
            estimate.motion = None
        max_count = (1.0 + MIN_ALTERNATIVE_RATIO) * estimate.inlier_count
        if not self.has_metric_map and max_count < len(estimate.inlier_mask):
            # A dynamic object cannot be triangulated, so PnP did not include it.
            before, after = match_frames(latest.frame, frame)
            is_inlier = np.isin(after.ids, estimate.inlier_ids)
            fraction = initialization.estimate_dynamic_fraction(before, after, is_inlier, budget)
            estimate.relative = relative._replace(
                dynamic_fraction=max(relative.dynamic_fraction, fraction)
            )
        return estimate

    def _initialize_from_depth(
        self, reference: PosedFrame, inputs: TrackingInput
    ) -> PoseEstimate | None:
        frame, sample, budget = inputs.frame, inputs.sample, inputs.budget
        if max(frame.depth_count, reference.frame.depth_count) < budget.config.min_inliers:
            return None
        velocity = self.velocity if self.has_metric_map else None
        prediction = predict_motion(reference.sample, sample, velocity, 1.0)
        relative = initialization.estimate_from_depth(
            *match_frames(reference.frame, frame),
            IDENTITY_POSE if prediction is None else prediction,
            self._make_cues(reference.sample, sample, prediction, True),
            budget,
        )
        return relative and self._start_map(reference, inputs, relative)

    def _initialize_from_parallax(
        self, reference: PosedFrame, inputs: TrackingInput, is_chained: bool
    ) -> PoseEstimate | None:
        first, second = match_frames(reference.frame, inputs.frame)
        thresholds = _MIN_PARALLAX_THRESHOLDS if is_chained else _MIN_UNCHAINED_PARALLAX_THRESHOLDS
        relative = initialization.estimate_from_parallax(
            first, second, inputs.budget, thresholds * inputs.budget.threshold
        )
        if relative is None or relative.method is EstimationMethod.ROTATION:
            return relative and self._make_rotation_estimate(reference, second, inputs, relative)
        # Two views give no length: keep the predicted one if it is plausible, or else the depth.
        prediction = self.predict_motion(reference.sample, inputs.sample)
        distance = relative.typical_inverse_depth / self.map.typical_inverse_depth
        ratio = 0.0 if prediction is None else compute_translation_norm(prediction) / distance
        if 1 / _MAX_DEPTH_CHANGE < ratio < _MAX_DEPTH_CHANGE:
            distance *= ratio
        relative = relative._replace(
            motion=scale_translation(relative.motion, distance),
            typical_inverse_depth=relative.typical_inverse_depth / distance,
        )
        reference = reference._replace(frame=reference.frame.drop_depth())
        return self._start_map(
            reference, inputs._replace(frame=inputs.frame.drop_depth()), relative
        )

    def _make_rotation_estimate(
        self,
        reference: PosedFrame,
        frame: FrameObservations,
        inputs: TrackingInput,
        relative: RelativePoseEstimate,
    ) -> PoseEstimate:
        points = np.ascontiguousarray(frame.observations[relative.inliers, :3] * (1.0, 1.0, 0.0))
        pose = compose_poses(relative.motion, reference.pose)
        # A translation that is too small to detect still biases the rotation.
        sigma = self.map.sigma / self._focal * math.sqrt(4.0 / len(points) + 0.25)
        estimate = PoseEstimate(
            relative=relative,
            pose=pose,
            motion=compute_relative_pose(pose, (self.latest or reference).pose),
            covariance=np.diag([0.0, 0.0, 0.0, 1.0, 1.0, 1.0]) * sigma**2,
            pixels=frame.pixels,
            inlier_mask=relative.inliers,
            points=points[:0],
            inlier_ids=frame.ids[relative.inliers],
            outlier_ids=frame.ids[:0],
        )
        self._hold_stationary_pose(estimate, inputs.sample.time, points)
        return estimate

    def _start_map(
        self, reference: PosedFrame, inputs: TrackingInput, relative: RelativePoseEstimate
    ) -> PoseEstimate:
        self.velocity = compute_velocity(relative.motion, reference.sample, inputs.sample)
        self.map.typical_inverse_depth = relative.typical_inverse_depth
        self.map.start_map(reference.frame, reference.pose, self.velocity)
        self.has_metric_map = relative.method is EstimationMethod.DEPTH
        self._depthless_keyframes = 0
        if self.has_metric_map:
            self.metres_per_unit = 1.0
        pose = compose_poses(relative.motion, reference.pose)
        estimate = self._insert_frame(inputs, pose, self.velocity, relative)
        estimate.map_origin = reference
        if self.latest is None or reference.sample is not self.latest.sample:
            estimate.motion = None
        return estimate

    def _insert_frame(
        self,
        inputs: TrackingInput,
        pose: np.ndarray,
        velocity: np.ndarray,
        relative: RelativePoseEstimate,
    ) -> PoseEstimate:
        frame, budget = inputs.frame, inputs.budget
        association = self.map.insert_frame(frame, pose, velocity, inputs.is_provisional)
        is_keyframe = association.is_keyframe or relative.method is EstimationMethod.PARALLAX
        is_full_window = is_keyframe and not self.stationary.is_settled
        is_cut = is_full_window and budget.is_deadline_exceeded
        if relative.method is not EstimationMethod.MAP and not is_cut:
            for _ in range(_INITIAL_ITERATIONS - 1):
                self.map.optimize_window(is_full_window)
        if is_full_window and not is_cut:
            self.map.update_calibration()
        motion, covariance = self.map.optimize_window(is_full_window and not is_cut)
        if is_keyframe:
            self.map.mark_keyframe(frame)
        if 2 * frame.depth_count >= budget.config.min_inliers:
            self._depthless_keyframes = 0
        self._depthless_keyframes += is_full_window
        self.has_metric_map &= self._depthless_keyframes < _MAX_DEPTHLESS_KEYFRAMES
        pose = self.map.pose
        landmarks = self.map.project_rows(association.inlier_rows, pose)
        self.map.typical_inverse_depth = landmarks.typical_inverse_depth
        self.noise_model.add_residuals(
            landmarks.points, frame.observations.take(landmarks.indices, 0)
        )
        is_inlier = association.inlier_rows != NONE
        estimate = PoseEstimate(
            relative=relative,
            pose=pose,
            motion=motion,
            covariance=covariance,
            pixels=frame.pixels.compress(association.is_tested, 0),
            inlier_mask=is_inlier[association.is_tested],
            points=landmarks.points.compress(landmarks.has_parallax, 0),
            inlier_ids=frame.ids[is_inlier],
            outlier_ids=association.outlier_ids,
            is_keyframe=is_keyframe,
            is_refinement_cut=is_cut,
        )
        self._hold_stationary_pose(estimate, inputs.sample.time, landmarks.points)
        self.map.pose = estimate.pose
        return estimate

    def _hold_stationary_pose(
        self, estimate: PoseEstimate, time: float, points: np.ndarray
    ) -> None:
        estimate.is_stationary = self.stationary.add_pose(
            estimate.pose, time, points, self.map.sigma, self._focal
        )
        estimate.is_held = estimate.is_stationary and self.stationary.is_settled
        if estimate.is_held:
            estimate.pose, estimate.motion = self.stationary.pose, IDENTITY_POSE


def _follow_camera_motion(
    ids: np.ndarray, previous: PosedFrame, current: PosedFrame, budget: RansacBudget
) -> bool:
    """Whether most of the tracks `ids` are static between the two frames.

    On a revisit, drift displaces the old landmarks rigidly, which looks like a second motion.
    """
    before, after = match_frames(previous.frame, current.frame)
    rows = np.flatnonzero(np.isin(after.ids, ids) & before.has_depth)
    if len(rows) < budget.config.min_inliers:
        return False
    motion = compute_relative_pose(current.pose, previous.pose)
    _, squared_errors = reproject_points(
        before.observations[rows], motion, after.observations[rows]
    )
    return bool(np.median(squared_errors) < (_MAX_STATIC_ERROR_THRESHOLDS * budget.threshold) ** 2)
