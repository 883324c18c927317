"""A feature tracker that is guided by a visual map of its own, without pose output."""

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.findings import Level
from ransac_perception.jit.clock import compute_deadline
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.motion_prediction import MotionSample
from ransac_perception.odometry.backend.visual_estimator import VisualEstimator
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.config import TrackerConfig
from ransac_perception.odometry.frontend.tracker import FeatureTracker, TrackingResult
from ransac_perception.odometry.observations import Tracks

_NO_TRACKS = Tracks(np.empty(0, np.int64), np.empty((0, 2)))


class GuidedTracker:
    """Its tracks are those that a `VisualOdometer` without an IMU or wheels gets."""

    def __init__(
        self, rig: Rig, config: TrackerConfig | None = None, mask: ArrayLike | None = None
    ) -> None:
        self.rig = rig
        self.tracker = FeatureTracker(rig, config, mask)
        self._estimator: VisualEstimator | None = None

    @property
    def config(self) -> TrackerConfig:
        return self.tracker.config

    @config.setter
    def config(self, config: TrackerConfig) -> None:
        self.tracker.config = config

    def reset(self) -> None:
        self.tracker.reset()
        self._estimator = None

    def track(
        self,
        stamp: float,
        image: ArrayLike,
        *,
        right: ArrayLike | None = None,
        depth: ArrayLike | None = None,
        points: ArrayLike | None = None,
        secondary_delay: float = 0.0,
        deadline_ms: float | None = None,
    ) -> TrackingResult:
        """The arguments are those of `VisualOdometer.track`."""
        deadline, estimator, prediction = compute_deadline(deadline_ms), self._estimator, None
        if estimator is not None:
            time = estimator.clock.convert_stamp(stamp).time
            prediction = estimator.predict_landmarks(MotionSample(time))
        tracked = self.tracker.track(
            image,
            right=right,
            depth=depth,
            points=points,
            stamp=stamp,
            secondary_delay=secondary_delay,
            deadline=deadline,
            prediction=prediction,
            detect_features=estimator is None or estimator.feedback.needs_keyframe,
        )
        if estimator is None:
            pinhole = self.rig.make_pinhole(self.tracker.size or self.rig.size)
            estimator = self._estimator = VisualEstimator(pinhole, BackendConfig())
        frame_time = estimator.clock.add_stamp(stamp)
        if tracked.frozen:
            estimator.skip_frame(frame_time)
            return tracked
        observations = estimator.read_features(get_usable_tracks(tracked))
        estimator.track_frame(*observations, frame_time, MotionSample(frame_time.time), deadline)
        self.tracker.remove_tracks(estimator.feedback.drop)
        return tracked


def get_usable_tracks(tracked: TrackingResult) -> Tracks:
    """The tracks, or none if the tracker reports an error."""
    has_error = any(finding.level == Level.ERROR for finding in tracked.findings)
    return _NO_TRACKS if has_error else tracked.tracks
