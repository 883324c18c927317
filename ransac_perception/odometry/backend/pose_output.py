"""The published pose and twist. The pose follows the smoother's without a jump (REP 105)."""

import math
from collections import deque

import numpy as np

from ransac_perception.geometry.se3 import (
    IDENTITY_POSE,
    compose_poses,
    compute_relative_pose,
    scale_translation,
    se3_exp,
    se3_log,
)
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate
from ransac_perception.odometry.backend.smoother_state import Node
from ransac_perception.odometry.backend.state_propagation import StatePropagator
from ransac_perception.odometry.backend.timestamps import FrameTime
from ransac_perception.odometry.result import Odometry

# The smoother revises past motion. A revision is published at up to this speed.
_MAX_CORRECTION_SPEED_M_S = 0.08
_MAX_CORRECTION_RATIO = 0.01  # of the base's speed, added to the above
_MIN_LEVELLING_JUMP_RAD = 0.005
# A real camera's errors of scale and alignment, which an IMU does not remove from the twist.
_TWIST_BIAS_RATIO = 0.006
_ANGULAR_VELOCITY_BIAS_RAD_S = 0.003
_HISTORY_FRAMES = 1000  # covers the baselines of motion segmentation at 120 Hz


class PoseOutput:
    def __init__(self, propagator: StatePropagator) -> None:
        self._propagator = propagator
        self.pose = np.eye(4)
        self.shift = np.eye(4)  # the product of the jumps of the odom frame
        self._time = 0.0
        self._history: deque[tuple[float, np.ndarray]] = deque(maxlen=_HISTORY_FRAMES)
        self._unlevelled_pose: np.ndarray | None = None  # to return to if the IMU proves wrong

    def set_pose(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        self._propagator.fix_node()
        self._propagator.smoother.set_pose(pose, covariance)
        self._add_jump(self.pose, pose)
        self.pose, self._unlevelled_pose = pose, None
        self._history.clear()

    def rewind_history(self, time: float) -> np.ndarray | None:
        """The pose that was published at `time`, if it is known. Later ones are discarded."""
        if not any(entry_time == time for entry_time, _ in self._history):
            return None
        while self._history[-1][0] > time:
            self._history.pop()
        self._unlevelled_pose = None
        return self._history[-1][1]

    def revert_levelling(self, result: Odometry) -> None:
        """Undo the tilt to the gravity of an IMU that has now been excluded."""
        if self._unlevelled_pose is not None and self._propagator.imu.is_on_probation:
            covariance = self._propagator.fix_node()["pose_covariance"].copy()
            self.set_pose(self._unlevelled_pose, covariance)
            result.pose = None if result.pose is None else self.pose.copy()

    def publish_pose(
        self,
        result: Odometry,
        frame_time: FrameTime,
        is_continuous: bool = True,
        is_held: bool = False,
    ) -> None:
        """Advance to the newest node: at once unless `is_continuous`, and not if `is_held`."""
        propagator, elapsed = self._propagator, frame_time.time - self._time
        node = propagator.smoother.newest
        self._update_unlevelled_pose(node, elapsed)
        target, covariance = node["pose"].copy(), node["pose_covariance"].copy()
        if is_held or is_continuous:
            pose = self.pose if is_held else self._limit_correction(node, target, elapsed)
            if pose is not target:
                remainder = pose[:3, 3] - target[:3, 3]
                covariance[:3, :3] += np.outer(remainder, remainder)
                covariance.flat[::7] *= 1.0 + 1e-6  # keeps it positive definite despite rounding
            target = pose
        self.pose, self._time = target, frame_time.time
        self._history.append((frame_time.time, target))
        result.pose, result.pose_covariance = target.copy(), covariance
        result.scaled = propagator.is_scaled

    def publish_twist(
        self,
        result: Odometry,
        frame_time: FrameTime,
        has_bias: bool,
        estimate: PoseEstimate | None = None,
        motion: np.ndarray = IDENTITY_POSE,
    ) -> None:
        """The newest node's mean twist. `motion` is its visual measurement, from `estimate`.

        `has_bias`: the camera's errors are correlated.
        """
        node = self._propagator.smoother.newest
        interval, twist = float(node["interval"]), node["base_motion"]
        sensors = int(node["factors"]) & (layout.VISUAL_FACTOR | layout.IMU_FACTORS)
        is_visual = sensors == layout.VISUAL_FACTOR and not node["is_planar"]
        if estimate is not None and estimate.motion is not None and is_visual:
            # The bundle adjustment's revision of the previous pose is not motion.
            mounting, revision = self._propagator.mounting, compose_poses(estimate.motion, motion)
            revision = scale_translation(revision, math.exp(node["state"][layout.LOG_SCALE]))
            twist = twist - se3_log(
                compute_relative_pose(compose_poses(mounting, revision), mounting)
            )
        result.twist, covariance = twist / interval, node["base_motion_covariance"] / interval**2
        if has_bias and sensors & layout.IMU_FACTORS:
            linear, angular = (
                _TWIST_BIAS_RATIO * math.hypot(*part)
                for part in result.twist.reshape(2, 3).tolist()
            )
            covariance.flat[::7] += [linear**2] * 3 + [
                (angular + _ANGULAR_VELOCITY_BIAS_RAD_S) ** 2
            ] * 3
        if frame_time.interval_sigma:
            error = result.twist * (frame_time.interval_sigma / interval)
            covariance += error[:, None] * error
            covariance.flat[::7] *= 1.0 + 1e-6
        result.twist_covariance = covariance

    def _limit_correction(self, node: Node, target: np.ndarray, elapsed: float) -> np.ndarray:
        """`target`, or the nearest pose to it that the node's velocity allows."""
        velocity = node["base_motion"][:3] / node["interval"]
        translation = (0.5 * elapsed) * (self.pose[:3, :3] + target[:3, :3]) @ velocity
        correction = target[:3, 3] - self.pose[:3, 3] - translation
        speed = _MAX_CORRECTION_SPEED_M_S + _MAX_CORRECTION_RATIO * math.hypot(*velocity.tolist())
        distance = math.hypot(*correction.tolist())
        if distance <= speed * elapsed:
            return target
        pose = target.copy()
        pose[:3, 3] -= (1.0 - speed * elapsed / distance) * correction
        return pose

    def _update_unlevelled_pose(self, node: Node, elapsed: float) -> None:
        if not node["factors"] & layout.GRAVITY_FACTOR or self._propagator.imu.is_established:
            self._unlevelled_pose = None
            return
        start = self.pose if self._unlevelled_pose is None else self._unlevelled_pose
        motion = se3_exp(node["base_motion"] * min(elapsed / node["interval"], 1.0))
        self._unlevelled_pose = compose_poses(start, motion)
        expected, levelled = compose_poses(self.pose, motion), node["pose"].copy()
        if math.dist(expected[2, :3], levelled[2, :3]) > _MIN_LEVELLING_JUMP_RAD:
            levelled[:3, 3] = expected[:3, 3]
            self._add_jump(expected, levelled)

    def _add_jump(self, old_pose: np.ndarray, new_pose: np.ndarray) -> None:
        if self._time:
            self.shift = compose_poses(compute_relative_pose(new_pose, old_pose), self.shift)
