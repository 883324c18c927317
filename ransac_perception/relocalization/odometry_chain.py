"""Accumulate the odometry's drift, and find the steps across which its pose cannot be trusted."""

import enum
import math

import numpy as np

from ransac_perception.geometry.se3 import se3_log
from ransac_perception.odometry.result import Odometry, State
from ransac_perception.relocalization.pose_graph import transform_covariance
from ransac_perception.relocalization.segment import compute_view_distance

# The errors of consecutive steps are correlated, so they add up faster than independent ones.
_DRIFT_FACTOR = 3.0
# Standard deviations of a step that has no twist, and so no covariance of its own.
_UNMEASURED_STEP_FRACTION = 0.5
_UNMEASURED_RATES = np.repeat((0.5, 0.2), 3)  # m/s and rad/s
# A longer step with weak geometry or no twist is a break.
_MAX_UNRELIABLE_STEP = 1.0  # view units
_MAX_UNRELIABLE_STEP_S = 0.7
_MAX_SHORT_GAP_S = 1.0  # too short for a robot to be picked up and carried


class Step(enum.Enum):
    """How a pose is connected to the last visual pose."""

    CONTINUOUS = enum.auto()
    BLIND = enum.auto()  # the pose itself is dead reckoning
    SHORT_BRIDGE = enum.auto()  # a break in vision that wheels or an IMU measured
    LONG_BRIDGE = enum.auto()
    BREAK = enum.auto()


class OdometryChain:
    """Its odom frame starts at the origin, where covariances keep their precision."""

    def __init__(self) -> None:
        self.pose = np.eye(4)  # the latest odom_from_base
        self.drift = np.zeros((6, 6))  # see `OdometryFrame`
        self._origin_from_source: np.ndarray | None = None
        self._break_count: float | None = None
        self._stamp = self._visual_stamp = -math.inf
        self._has_dead_reckoning = self._has_unmeasured_gap = False  # since the last visual pose

    def restart(self) -> None:
        """Declare that the next result is from another odometer."""
        self._origin_from_source = self._break_count = None

    def add_result(self, result: Odometry, odom_shift: np.ndarray, depth: float) -> Step | None:
        """None if `result` has no metric pose. `depth` is the scene's, in metres."""
        if result.pose is None:
            self._has_unmeasured_gap = True
            return None
        source_pose = np.linalg.solve(odom_shift, result.pose)
        if self._origin_from_source is None:
            self._origin_from_source = self.pose @ np.linalg.inv(source_pose)
        if not result.scaled:
            return None
        pose = self._origin_from_source @ source_pose
        if result.state is not State.STILL and self._break_count is not None:
            self.drift = self.drift + transform_covariance(
                pose, self._compute_covariance(result, pose)
            )
        if result.state is State.DEAD_RECKONING:
            step, self._has_dead_reckoning = Step.BLIND, True
        else:
            step = self._classify_step(result, pose, depth)
            self._break_count, self._visual_stamp = result.values["breaks"], result.stamp
            self._has_dead_reckoning = self._has_unmeasured_gap = False
        self.pose, self._stamp = pose, result.stamp
        return step

    def _classify_step(self, result: Odometry, pose: np.ndarray, depth: float) -> Step:
        if result.values["breaks"] != self._break_count:
            if (
                self._break_count is None
                or self._has_unmeasured_gap
                or not self._has_dead_reckoning
            ):
                return Step.BREAK
            is_short = 0.0 <= result.stamp - self._visual_stamp <= _MAX_SHORT_GAP_S
            return Step.SHORT_BRIDGE if is_short else Step.LONG_BRIDGE
        is_unreliable = result.twist is None or result.state is State.WEAK_GEOMETRY
        if is_unreliable and (
            compute_view_distance(self.pose, pose, depth) > _MAX_UNRELIABLE_STEP
            or abs(result.stamp - self._stamp) > _MAX_UNRELIABLE_STEP_S
        ):
            return Step.BREAK
        return Step.CONTINUOUS

    def _compute_covariance(self, result: Odometry, pose: np.ndarray) -> np.ndarray:
        """The covariance of the step to `pose`, in the base frame."""
        seconds = abs(result.stamp - self._stamp)
        if result.twist_covariance is not None:
            return result.twist_covariance * (_DRIFT_FACTOR * seconds**2)
        step = se3_log(np.linalg.solve(self.pose, pose))
        lengths = np.repeat(np.linalg.norm(step.reshape(2, 3), axis=1), 3)
        return np.diag((_UNMEASURED_STEP_FRACTION * lengths + _UNMEASURED_RATES * seconds) ** 2)
