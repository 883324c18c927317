"""Detect that the camera is stationary, so that its pose can be held and does not drift."""

import math

import numpy as np

from ransac_perception.geometry.se3 import compute_relative_pose
from ransac_perception.odometry.backend.motion_prediction import compute_rms_flow

_MAX_CHI_SQUARED = 72.0  # six degrees of freedom and two noisy poses; exceeded 3 times in 1e6
_MIN_FLOW_TOLERANCE_PX = 0.1
_SETTLING_TIME_S = 0.55
_RECENT_TIME_S = 6.0
_MOVING_FRAMES = 3  # consecutive frames above the noise that end a settled interval


class StationaryDetector:
    """Motion is measured from the start of the interval, so that slow motion accumulates."""

    def __init__(self, pose: np.ndarray, time: float) -> None:
        self.pose = pose
        self.recent_pose: np.ndarray | None = None  # the last settled pose, for `_RECENT_TIME_S`
        self.is_settled = False
        self._start_time = self._settled_time = time
        self._moving_count = 0

    def add_pose(
        self, pose: np.ndarray, time: float, points: np.ndarray, sigma: float, focal: float
    ) -> bool:
        """Whether the flow of `points` between `pose` and `self.pose` is within the noise."""
        noise = sigma * math.sqrt(_MAX_CHI_SQUARED / (len(points) or 1))
        is_stationary = len(points) > 0 and focal * compute_rms_flow(
            points, compute_relative_pose(self.pose, pose)
        ) < max(noise, _MIN_FLOW_TOLERANCE_PX)
        self._moving_count = 0 if is_stationary else self._moving_count + 1
        if is_stationary:
            self.is_settled |= time - self._start_time > _SETTLING_TIME_S
        elif not self.is_settled or self._moving_count >= _MOVING_FRAMES:
            self.pose, self._start_time, self.is_settled = pose, time, False
        if self.is_settled:
            self.recent_pose, self._settled_time = self.pose, time
        elif time - self._settled_time > _RECENT_TIME_S:
            self.recent_pose = None
        return is_stationary

    def restore_recent_pose(self) -> None:
        """Settle at `recent_pose` again, because the apparent motion was a dynamic object's."""
        if self.recent_pose is not None:
            self.pose, self.is_settled, self._moving_count = self.recent_pose, True, 0
