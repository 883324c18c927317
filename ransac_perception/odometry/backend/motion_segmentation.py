"""Label each track as static or dynamic, over baselines from 0.1 s to several seconds.

An object that moves by less than the noise in one frame passes every per-frame test and biases the
pose. Against an earlier reference frame it is a second rigid motion, at any frame rate.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compose_poses, compute_relative_pose, se3_exp, se3_log
from ransac_perception.jit import kernel
from ransac_perception.odometry.backend.frame_observations import (
    FrameObservations,
    compute_median_inverse_depth,
    match_ids,
)
from ransac_perception.odometry.backend.landmark_store import DEPTH_WEIGHT, INVERSE_DEPTH, X, Y
from ransac_perception.odometry.backend.motion_hypotheses import (
    HISTORY_WEIGHT,
    HypothesisSearch,
    MotionSelection,
    SelectionCues,
)
from ransac_perception.odometry.backend.motion_prediction import (
    MotionSample,
    PosedFrame,
    compute_rms_flow,
    compute_wheel_motion,
    reproject_points,
)
from ransac_perception.odometry.backend.ransac_budget import RansacBudget

# A track's static score.
DYNAMIC = -1.0
SUSPECTED = -0.5  # its neighbours are dynamic
UNTESTED = 0.0
CONSISTENT = 1.0  # it fits the static motion
STATIC = 2.0  # and it does not fit the dynamic one

_REFERENCE_INTERVAL_S = 0.09
_BASELINE_INTERVALS = 1, 3, 6, 12, 25, 60
_MIN_DYNAMIC_RATIO = 0.12  # of the static tracks; fewer do not bias the pose
_THRESHOLD_RATIO = 0.7  # of the frame's RANSAC threshold
_TRACK_DRIFT_RATIO = 0.015  # of the accumulated flow; covers depth and calibration errors too
_MIN_DEPTH_SIGMA_PX = 0.3  # a bias of the disparity that the calibration has not removed
_DEPTH_ERROR_SIGMAS = 2.0
_TYPICAL_TANGENT = 0.4  # of a ray to the optical axis; scales forward and shutter flow
_DECIDED_HISTORY_WEIGHT = 20.0
_MAX_ERROR_THRESHOLDS = 8.0
_MAX_SLOW_FLOW_THRESHOLDS = 2.5
_CONFIRMATION_TIME_S = 0.45  # for a second detection; on real cameras a single one can be chance
_CORRECTION_TIME_S = 1.0  # after the first detection
_OBJECT_TIMEOUT_S = 0.6  # without a detection, labels are cleared after this
_OCCLUSION_TIMEOUT_S = 10.0  # the same while no static track gives a pose
_MIN_CORRECTION_THRESHOLDS = 0.5
_MIN_CONFIRMED_FRACTION = 0.15  # with fewer, untested tracks constrain the pose too
_MIN_SURVIVING_FRACTION = 0.2  # of the dynamic tracks, in one frame; with fewer the object has left
_MAX_NEIGHBOUR_DEPTH_RATIO = 1.35


class PoseCorrection(NamedTuple):
    """The static motion since an earlier frame, after a dynamic object has biased the pose."""

    reference_time: float
    motion: np.ndarray  # current_from_reference
    pose: np.ndarray  # the corrected camera_from_map


class _ReferenceFrame(NamedTuple):
    posed: PosedFrame  # only the tracks that have a depth
    flow: float  # accumulated since the first frame, in focal lengths
    inverse_depth_sigma: float
    shutter_rotation: list[float]


class MotionSegmenter:
    """Call `label_tracks` before a frame's pose is estimated, and `update_labels` after."""

    def __init__(self) -> None:
        self._ids, self.scores = np.empty(0, np.int64), np.empty(0)
        self._references: deque[_ReferenceFrame] = deque(maxlen=max(_BASELINE_INTERVALS))
        self._flow, self._shutter_rotation = 0.0, [0.0, 0.0, 0.0]
        self._candidate_time = self._detection_time = self._onset_time = -math.inf
        self.has_object = False
        self.is_ambiguous = False  # the object may be the static scene

    def label_tracks(self, frame: FrameObservations, time: float, is_occluded: bool) -> None:
        """Set `scores` for the tracks of `frame`. `is_occluded`: the last frame had no pose."""
        old_rows, new_rows = match_ids(self._ids, frame.ids)
        scores = np.zeros(len(frame.ids))
        scores[new_rows] = self.scores[old_rows]
        old_scores, self._ids, self.scores = self.scores, frame.ids, scores
        if not self.has_object:
            return
        is_dynamic = (scores == DYNAMIC) & frame.has_depth
        min_count = _MIN_SURVIVING_FRACTION * np.count_nonzero(old_scores == DYNAMIC)
        if is_dynamic.sum() <= min_count or time - self._detection_time > _OCCLUSION_TIMEOUT_S:
            self._clear_object()
            return
        if is_occluded:
            # Without a pose no track can be tested, and the labels must outlast their tracks.
            inverse_depths = frame.observations[:, INVERSE_DEPTH]
            ratios = inverse_depths / max(np.median(inverse_depths[is_dynamic]), 1e-9)
            is_near = (ratios < _MAX_NEIGHBOUR_DEPTH_RATIO) & (
                ratios * _MAX_NEIGHBOUR_DEPTH_RATIO > 1
            )
            scores[is_near & (scores == SUSPECTED)] = DYNAMIC
        scores[scores == SUSPECTED] = UNTESTED
        propagate_labels(frame.observations, scores)

    def get_provisional_mask(self, period: float, min_inliers: int) -> np.ndarray | None:
        """The tracks that must not constrain the pose yet, if the others suffice."""
        if period >= _REFERENCE_INTERVAL_S and not self.has_object:
            return None  # the frame's own RANSAC spans a whole reference interval
        confirmed_count = np.count_nonzero(self.scores > UNTESTED)
        if confirmed_count < max(2 * min_inliers, _MIN_CONFIRMED_FRACTION * len(self.scores)):
            return None
        return self.scores == UNTESTED

    def clear_references(self) -> None:
        """Call this when the visual poses are no longer continuous."""
        self._references.clear()

    def _add_selection(self, ids: np.ndarray, selection: MotionSelection, time: float) -> None:
        """Label the tracks `ids` by two motions."""
        static, dynamic = selection.static, selection.dynamic
        if dynamic is None:
            return
        rows = self._ids.searchsorted(ids)
        self._mark_consistent(rows[static.inliers])
        self.scores[rows[static.inliers & ~dynamic.inliers]] = STATIC
        self.scores[rows[selection.dynamic_mask]] = DYNAMIC
        if not self.has_object:
            self._onset_time = time
        self.has_object, self.is_ambiguous = True, selection.is_ambiguous
        self._detection_time = time

    def update_labels(
        self,
        posed: PosedFrame,
        inlier_ids: np.ndarray,
        dynamic_ids: np.ndarray,
        flow: float,
        depth_sigma: float,
        shutter_rotation: list[float],
        budget: RansacBudget,
    ) -> PoseCorrection | None:
        """Compare a whole frame, which moved by `flow` focal lengths, with the reference frames.

        `dynamic_ids` fit a second motion against the map, which outdated landmarks can cause too.
        `depth_sigma` is the noise of a weighted depth residual, in pixels.
        """
        self._flow, self._shutter_rotation = self._flow + flow, shutter_rotation
        time, references = posed.sample.time, self._references
        if references and time - references[-1].posed.sample.time < _REFERENCE_INTERVAL_S:
            return None
        was_dynamic = self.scores < UNTESTED
        is_candidate = was_dynamic.copy()
        is_candidate[self._ids.searchsorted(inlier_ids)] = True
        is_candidate[self._ids.searchsorted(dynamic_ids)] = True
        correction = None
        ages = sorted({min(age, len(references)) for age in _BASELINE_INTERVALS} - {0})
        has_detection, corrected_age = False, 0
        is_repeated = time - self._candidate_time < _CONFIRMATION_TIME_S
        for age in ages[: 1 if budget.is_deadline_exceeded else None]:
            reference = references[-age]
            matches = match_ids(reference.posed.frame.ids, posed.frame.ids)
            if len(matches[0]) < budget.config.min_inliers:
                continue
            # Only the shortest baseline selects: the tracks of longer ones are a biased sample.
            is_decided = has_detection and self.has_object
            weight = (
                _DECIDED_HISTORY_WEIGHT if is_decided else HISTORY_WEIGHT * (not self.is_ambiguous)
            )
            result = self._compare_frames(reference, posed, matches, is_candidate, weight, budget)
            if result is None:
                continue
            has_detection, (ids, selection, is_biased) = True, result
            if self.has_object or len(dynamic_ids) or is_repeated:
                if is_decided:
                    selection = selection._replace(is_ambiguous=self.is_ambiguous)
                self._add_selection(ids, selection, time)
                # An object causes no bias once its tracks are excluded.
                static_rows = self._ids.searchsorted(ids[selection.static.inliers])
                is_new = time - self._onset_time < _CORRECTION_TIME_S
                if is_biased and (is_new or was_dynamic[static_rows].mean() > 0.5):
                    offset, corrected_age = selection.static.motion, age
        if has_detection:
            self._candidate_time = time
        if self.has_object and time - self._detection_time > _OBJECT_TIMEOUT_S:
            self._clear_object()
        if corrected_age:
            posed = posed._replace(pose=compose_poses(offset, posed.pose))
            origin = references[-corrected_age].posed
            motion = compute_relative_pose(posed.pose, origin.pose)
            correction = PoseCorrection(origin.sample.time, motion, posed.pose)
            self._correct_references(offset, corrected_age)
        frame = posed.frame.select_rows(posed.frame.has_depth)
        mean_weight = np.add.reduce(frame.observations[:, DEPTH_WEIGHT]) / (len(frame.ids) or 1)
        sigma = max(depth_sigma, _MIN_DEPTH_SIGMA_PX) / mean_weight if mean_weight else 0.0
        references.append(
            _ReferenceFrame(posed._replace(frame=frame), self._flow, sigma, shutter_rotation)
        )
        return correction

    def _correct_references(self, correction: np.ndarray, age: int) -> None:
        """Distribute `correction` over the references after the one that it was measured from."""
        twist = se3_log(correction)
        for index in range(1 - age, 0):
            reference = self._references[index]
            pose = compose_poses(se3_exp(twist * (age + index) / age), reference.posed.pose)
            self._references[index] = reference._replace(posed=reference.posed._replace(pose=pose))

    def _mark_consistent(self, rows: np.ndarray) -> None:
        self.scores[rows[self.scores[rows] == UNTESTED]] = CONSISTENT

    def _clear_object(self) -> None:
        self.scores = self.scores.clip(UNTESTED, CONSISTENT)
        self.has_object = self.is_ambiguous = False

    def _compare_frames(
        self,
        reference: _ReferenceFrame,
        current: PosedFrame,
        matches: tuple[np.ndarray, np.ndarray],
        is_candidate: np.ndarray,
        history_weight: float,
        budget: RansacBudget,
    ) -> tuple[np.ndarray, MotionSelection, bool] | None:
        """If there are two motions: the track ids, the motions, and whether the pose is biased."""
        (old_rows, new_rows), min_inliers = matches, budget.config.min_inliers
        motion = compute_relative_pose(current.pose, reference.posed.pose)
        observations = current.frame.observations.take(new_rows, 0)
        points, errors = reproject_points(
            reference.posed.frame.observations.take(old_rows, 0), motion, observations
        )
        x, y, z = motion[:3, 3].tolist()
        threshold = math.hypot(
            _THRESHOLD_RATIO * budget.threshold,
            _TRACK_DRIFT_RATIO * (self._flow - reference.flow),
            _TYPICAL_TANGENT * math.dist(self._shutter_rotation, reference.shutter_rotation),
            _DEPTH_ERROR_SIGMAS
            * reference.inverse_depth_sigma
            * math.hypot(x, y, _TYPICAL_TANGENT * z),
        )
        is_inlier, selection = errors < threshold**2, None
        # Wrong matches are far off, and the frame's own gate has rejected them.
        is_kept = is_candidate[new_rows] | (errors < (_MAX_ERROR_THRESHOLDS * threshold) ** 2)
        count = np.count_nonzero(is_kept)
        outlier_count = count - np.count_nonzero(is_inlier)
        if count >= 3 * min_inliers and outlier_count >= max(min_inliers, 0.1 * count):
            rows, points, observations = new_rows[is_kept], points[is_kept], observations[is_kept]
            cues = SelectionCues(
                wheel_motion=compute_wheel_cue(reference.posed.sample, current.sample, motion),
                static_scores=self.scores[rows],
                history_weight=history_weight,
            )
            typical = compute_median_inverse_depth(points)
            search = HypothesisSearch(points, observations, None, typical, budget, threshold)
            selection = search.select_static_motion(cues, None, _MIN_DYNAMIC_RATIO)
        if selection is None or selection.dynamic is None:
            self._mark_consistent(new_rows[is_inlier])
            return None
        bias = compute_rms_flow(points[selection.static.inliers], selection.static.motion)
        difference = compute_relative_pose(selection.dynamic.motion, selection.static.motion)
        baseline = current.sample.time - reference.posed.sample.time
        object_flow = compute_rms_flow(points[selection.dynamic_mask], difference) / baseline
        # The frame's own RANSAC rejects a fast object, unless the pose has followed it.
        is_slow = object_flow * _REFERENCE_INTERVAL_S < _MAX_SLOW_FLOW_THRESHOLDS * budget.threshold
        is_followed = bias > 0.3 * object_flow * baseline
        is_biased = bias > _MIN_CORRECTION_THRESHOLDS * threshold and (is_slow or is_followed)
        return self._ids[rows], selection, is_biased


def compute_wheel_cue(
    start: MotionSample, end: MotionSample, predicted: np.ndarray
) -> np.ndarray | None:
    """The wheels' relative pose as a correction of `predicted`, which must be in metres."""
    motion = compute_wheel_motion(start, end)
    return None if motion is None else compute_relative_pose(motion, predicted)


@kernel
def propagate_labels(observations: np.ndarray, scores: np.ndarray) -> None:
    """Label as suspected each undecided track whose nearest decided neighbour is dynamic."""
    labels = np.empty(len(scores))
    for i in range(len(scores)):
        labels[i], min_distance = scores[i], math.inf
        if scores[i] != UNTESTED and scores[i] != CONSISTENT:
            continue
        for j in range(len(scores)):
            if scores[j] != DYNAMIC and scores[j] != STATIC:
                continue
            ratio = 1.0
            if observations[i, DEPTH_WEIGHT] > 0.0 and observations[j, DEPTH_WEIGHT] > 0.0:
                first, second = observations[i, INVERSE_DEPTH], observations[j, INVERSE_DEPTH]
                ratio = max(first, second) / max(min(first, second), 1e-9)
            distance = (observations[i, X] - observations[j, X]) ** 2 + (0.5 * (ratio - 1.0)) ** 2
            distance += (observations[i, Y] - observations[j, Y]) ** 2
            # Excluding a static track costs less than including a dynamic one.
            distance *= 0.5 if scores[j] == DYNAMIC else 1.0
            if distance < min_distance and ratio < _MAX_NEIGHBOUR_DEPTH_RATIO:
                labels[i], min_distance = SUSPECTED if scores[j] == DYNAMIC else scores[i], distance
    for i in range(len(scores)):
        scores[i] = labels[i]
