"""A bounded set of landmarks, and the window of frames that are adjusted with them."""

from typing import Any, NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compute_relative_pose, compute_translation_norm
from ransac_perception.odometry.backend import landmark_store, noise_estimation, projection
from ransac_perception.odometry.backend.bundle_adjustment import adjust_bundle, allocate_batches
from ransac_perception.odometry.backend.frame_observations import FrameObservations
from ransac_perception.odometry.backend.innovation_gating import create_landmarks, gate_observations
from ransac_perception.odometry.backend.landmark_store import NONE
from ransac_perception.odometry.backend.marginalization import append_frame
from ransac_perception.odometry.backend.online_calibration import OnlineCalibration
from ransac_perception.odometry.observations import Pinhole

_KEYFRAME_PARALLAX_PX = 8.0
_KEYFRAME_NEW_FRACTION = 0.15  # of the features, that no keyframe has observed
_MIN_READOUT_S = 0.02  # assumed until a longer one has been estimated
_INITIAL_TYPICAL_INVERSE_DEPTH = 0.1  # sets the unit of an unscaled map


class ProjectedLandmarks(NamedTuple):
    """The landmarks whose depth is known, in one camera; see `projection`."""

    indices: np.ndarray  # into the requested rows
    points: np.ndarray  # (x, y, inverse depth)
    has_parallax: np.ndarray
    is_confirmed: np.ndarray  # it has mostly been an inlier
    typical_inverse_depth: float


class AssociationResult(NamedTuple):
    """How a frame's features compare with the map."""

    is_tested: np.ndarray  # the feature had a landmark
    inlier_rows: np.ndarray  # for each feature, NONE unless it is an inlier
    outlier_ids: np.ndarray  # tracks that are persistent outliers
    is_keyframe: bool


class LocalMap:
    """Landmarks by track id. Those out of view stay until their rows are needed."""

    def __init__(self, pinhole: Pinhole) -> None:
        self._pinhole = tuple(map(float, pinhole))
        self._focal = pinhole.focal
        self._landmarks = np.zeros(landmark_store.CAPACITY, landmark_store.LANDMARK)
        self._storage = np.zeros(1, landmark_store.MAP_STATE)
        self._bind_storage()
        self._previous = self._newest = self._keyframe = self._keyframe_depth_count = 0
        self.typical_inverse_depth = _INITIAL_TYPICAL_INVERSE_DEPTH
        noise_estimation.initialize_noise(self._state)
        self._calibration = OnlineCalibration(self._state, pinhole)
        self.clear()

    def _bind_storage(self) -> None:
        """Create what is not copied: the views into `_storage`, and aligned scratch memory."""
        self._state = self._storage[0]
        self._poses = self._state["poses"]
        self._batches = allocate_batches()

    def __getstate__(self) -> dict[str, Any]:
        derived = "_state", "_poses", "_batches"
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._landmarks = self._landmarks.view(landmark_store.LANDMARK).copy()
        self._storage = self._storage.view(landmark_store.MAP_STATE).copy()
        self._bind_storage()

    def __len__(self) -> int:
        return int(self._state["count"])

    @property
    def sigma(self) -> float:
        return float(self._state["sigma"])

    @property
    def shutter_rotation(self) -> list[float]:
        """The newest frame's rotation while the shutter reads one focal length of rows."""
        readout = max(abs(float(self._state["calibration"][0])), _MIN_READOUT_S)
        return (readout * self._state["velocities"][self._newest, 3:]).tolist()

    @property
    def depth_sigma(self) -> float:
        """The noise of a weighted depth residual, in pixels."""
        return self.sigma / float(self._state["depth_gain"])

    @property
    def typical_inverse_depth(self) -> float:
        return float(self._state["typical_inverse_depth"])

    @typical_inverse_depth.setter
    def typical_inverse_depth(self, value: float) -> None:
        self._state["typical_inverse_depth"] = value

    @property
    def pose(self) -> np.ndarray:
        """camera_from_map of the newest frame."""
        return self._poses[self._newest].copy()

    @pose.setter
    def pose(self, pose: np.ndarray) -> None:
        self._poses[self._newest] = pose

    def clear(self) -> None:
        landmark_store.clear_map(self._state)

    def find_rows(self, ids: np.ndarray) -> np.ndarray:
        return landmark_store.find_rows(self._state, ids)

    def project_rows(self, rows: np.ndarray, pose: np.ndarray) -> ProjectedLandmarks:
        return ProjectedLandmarks(
            *projection.project_rows(self._landmarks, self._state, rows, pose)
        )

    def project_visible_landmarks(
        self, pose: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return projection.project_visible_landmarks(
            self._landmarks, self._state, pose, self._pinhole
        )

    def correct_depths(self, frame: FrameObservations) -> FrameObservations:
        """The newest frame, without the estimated bias of its depths."""
        observations = projection.correct_depths(self._state, frame.observations)
        return FrameObservations(frame.ids, observations, frame.pixels, None)

    def start_map(self, frame: FrameObservations, pose: np.ndarray, velocity: np.ndarray) -> None:
        """Clear the map, and make `frame` its only keyframe."""
        self.clear()
        self._append_frame(pose, velocity)
        self.create_landmarks(frame)
        self.mark_keyframe(frame)

    def create_landmarks(self, frame: FrameObservations) -> None:
        """Add the features that are not in the map yet, as observed from the newest pose."""
        rows = self.find_rows(frame.ids)
        create_landmarks(self._landmarks, self._state, rows, frame.ids, frame.observations)

    def insert_frame(
        self,
        frame: FrameObservations,
        pose: np.ndarray,
        velocity: np.ndarray,
        is_provisional: np.ndarray | None,
    ) -> AssociationResult:
        """Add a frame's inliers as observations, and its new features as landmarks.

        The features in the mask `is_provisional` do not constrain any pose.
        """
        self._append_frame(pose, velocity)
        rows, velocities = self.find_rows(frame.ids), self._state["velocities"]
        # The previous frame's velocity is now known on both sides of it.
        velocities[self._previous] = 0.5 * (velocities[self._previous] + velocities[self._newest])
        is_tested = rows != NONE
        self._landmarks["is_provisional"][rows[is_tested]] = (
            False if is_provisional is None else is_provisional[is_tested]
        )
        features = self._landmarks, self._state, rows, frame.ids, frame.observations
        inlier_rows, outlier_ids, keyframe_count = gate_observations(*features)
        create_landmarks(*features)
        new_count = len(rows) - np.count_nonzero(is_tested)
        usable_count = np.count_nonzero(inlier_rows != NONE) + new_count
        distance = compute_translation_norm(
            compute_relative_pose(pose, self._poses[self._keyframe])
        )
        is_keyframe = (
            distance * self._focal * self.typical_inverse_depth > _KEYFRAME_PARALLAX_PX
            or keyframe_count < (1.0 - _KEYFRAME_NEW_FRACTION) * usable_count
            or frame.depth_count > 2 * self._keyframe_depth_count
        )
        return AssociationResult(is_tested, inlier_rows, outlier_ids, bool(is_keyframe))

    def mark_keyframe(self, frame: FrameObservations) -> None:
        """Make the newest frame, which is `frame`, a keyframe."""
        self._state["keyframes"] |= 1 << self._newest
        self._keyframe, self._keyframe_depth_count = self._newest, frame.depth_count

    def optimize_window(self, is_full_window: bool) -> tuple[np.ndarray, np.ndarray]:
        """One iteration of bundle adjustment. Returns newest_from_previous and its covariance."""
        return adjust_bundle(self._landmarks, self._state, is_full_window, 0, self._batches)

    def update_calibration(self) -> None:
        """Call this at each keyframe."""
        calibration = self._calibration
        if calibration.count_keyframe():
            count = calibration.parameter_count
            adjust_bundle(self._landmarks, self._state, True, count, self._batches)
            calibration.fuse_solution(self._state)

    def _append_frame(self, pose: np.ndarray, velocity: np.ndarray) -> None:
        append_frame(self._landmarks, self._state, pose, velocity)
        self._previous = self._newest
        self._newest = int(self._state["window"][self._state["size"] - 1])
