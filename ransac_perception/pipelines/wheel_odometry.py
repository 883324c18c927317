"""Wheel odometry from `prior/odom`, interpolated to each frame's stamp."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import motion_inputs as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.se3 import (
    compute_quaternion,
    invert_pose,
    make_pose_from_vector,
    se3_exp,
)
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_child_frame_id,
    get_frame_id,
    get_stamp,
    read_pose_vector,
)
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.motion.pose_buffer import PoseBuffer

_MAX_LATENCY_NS = NANOSECONDS_PER_SECOND // 4  # a frame waits for a source that is this close
_MAX_LAG_NS = NANOSECONDS_PER_SECOND // 100  # the nearest pose is used up to this distance
_MAX_GAP_S = 0.6  # motion is neither interpolated nor integrated across a longer dropout
_WARNING_LAG_S = 1.0
_IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])
# A step that exceeds both the twist and the previous step by these margins is a reset.
_RESET_SPEED_FACTOR = 3.0
_MIN_RESET_M = 0.1
_MIN_RESET_RAD = 0.15
_UNREPORTED_RATE = 1.5  # m/s or rad/s, assumed for a source that leaves its twist at zero


class WheelPose(NamedTuple):
    reported: np.ndarray  # the base in the source's frame
    continuous: np.ndarray  # the same without the source's resets


class WheelOdometry:
    """A source whose pose has never changed is twist-only, and its twist is integrated."""

    def __init__(self, transforms: TfBuffer) -> None:
        self._transforms = transforms
        self._poses = PoseBuffer()  # continuous
        self._continuous_from_reported: np.ndarray | None = None  # None until the first reset
        self._latest: Message | None = None
        self._latest_stamp = 0
        self._values, self._twist = _IDENTITY, np.zeros(6)  # of the latest message
        self._rates = math.inf, math.inf  # of the last step of the pose, in m/s and rad/s
        self._has_pose = False
        self._interval_s = 0.0

    @property
    def frame_id(self) -> str | None:
        """The frame of the reported poses."""
        return self._latest and get_frame_id(self._latest)

    def add_message(self, message: Message) -> None:
        stamp, (values, twist) = get_stamp(message), _read_motion(message)
        if self._latest is not None and not self._has_pose:
            self._has_pose = not np.array_equal(values, self._values)
        interval_s = (stamp - self._latest_stamp) / NANOSECONDS_PER_SECOND
        is_consecutive = self._latest is not None and 0 < interval_s <= _MAX_GAP_S
        is_twist_only = self._latest is not None and not self._has_pose
        if is_twist_only or (is_consecutive and self._detect_reset(values, twist, interval_s)):
            pose = self._poses.interpolate_pose(stamp)
            if is_consecutive:
                pose = pose @ se3_exp(interval_s * (self._twist + twist) / 2)
            if not is_twist_only:
                self._continuous_from_reported = pose @ invert_pose(make_pose_from_vector(values))
            self._poses.add(stamp, _convert_to_vector(pose))
        elif self._continuous_from_reported is not None:
            pose = self._continuous_from_reported @ make_pose_from_vector(values)
            self._poses.add(stamp, _convert_to_vector(pose))
        else:
            self._poses.add(stamp, values)
        if stamp == self._poses.stamps[-1]:  # it is not late
            self._latest, self._latest_stamp = message, stamp
            self._values, self._twist = values, twist
            self._interval_s = interval_s if is_consecutive else self._interval_s

    def is_expecting_message(self, stamp: int) -> bool:
        """Whether the message that brackets `stamp` should arrive shortly."""
        return self._latest is not None and 0 < stamp - self._latest_stamp < _MAX_LATENCY_NS

    def compute_base_pose(self, stamp: int, base_frame: str) -> WheelPose | None:
        """The pose of `base_frame`, if the messages cover `stamp`."""
        if self._latest is None or self._poses.compute_lag(stamp) > _MAX_LAG_NS:
            return None
        if self._poses.compute_gap(stamp) > _MAX_GAP_S * NANOSECONDS_PER_SECOND:
            return None
        pose, child_frame = self._poses.interpolate_pose(stamp), get_child_frame_id(self._latest)
        if child_frame != base_frame and (
            mounting := self._transforms.lookup_transform(child_frame, base_frame, stamp)
        ):
            pose = pose @ mounting.pose
        offset = self._continuous_from_reported
        return WheelPose(pose if offset is None else invert_pose(offset) @ pose, pose)

    def compute_covariance(self) -> np.ndarray | None:
        """The odometer's `prior_covariance`; None if it is unknown."""
        if self._latest is None:
            return None
        if self._has_pose:
            covariance = np.reshape(self._latest.pose.covariance, (6, 6))
        else:  # the variance that the integral gains in one second
            covariance = self._interval_s * np.reshape(self._latest.twist.covariance, (6, 6))
        is_valid = np.isfinite(covariance).all() and covariance.diagonal().min() >= 0
        return covariance if is_valid and covariance.any() else None

    def check_coverage(self, stamp: int) -> Finding | None:
        """A finding if the source has sent messages, but none near `stamp`."""
        if self._latest is None:
            return None
        if self._poses.compute_lag(stamp) <= _WARNING_LAG_S * NANOSECONDS_PER_SECOND:
            return None
        offset_s = (self._latest_stamp - stamp) / NANOSECONDS_PER_SECOND
        return codes.WHEELS_STALE.make_finding(offset_s=offset_s)

    def _detect_reset(self, values: np.ndarray, twist: np.ndarray, interval_s: float) -> bool:
        distance = math.dist(values[:3].tolist(), self._values[:3].tolist())
        angle = 2 * math.acos(min(abs(float(values[3:] @ self._values[3:])), 1.0))
        previous_rates, self._rates = self._rates, (distance / interval_s, angle / interval_s)
        if distance < _MIN_RESET_M and angle < _MIN_RESET_RAD:
            return False
        speeds = np.linalg.norm(np.reshape([twist, self._twist], (2, 2, 3)), axis=2).max(axis=0)
        rates = np.maximum(speeds if speeds.any() else _UNREPORTED_RATE, previous_rates)
        excess = (distance, angle) - _RESET_SPEED_FACTOR * interval_s * rates
        return bool((excess > (_MIN_RESET_M, _MIN_RESET_RAD)).any())


def _read_motion(message: Message) -> tuple[np.ndarray, np.ndarray]:
    """The pose as (x, y, z, qx, qy, qz, qw), and the twist."""
    pose, linear, angular = (
        message.pose.pose,
        message.twist.twist.linear,
        message.twist.twist.angular,
    )
    twist = linear.x, linear.y, linear.z, angular.x, angular.y, angular.z
    if not math.isfinite(sum(twist)):  # some sources mark an unknown twist with NaN
        twist = (0.0,) * 6
    q = pose.orientation
    is_empty = not (q.x or q.y or q.z or q.w)  # a ROS 1 message that was left at its default
    return _IDENTITY if is_empty else read_pose_vector(pose.position, q), np.array(twist)


def _convert_to_vector(pose: np.ndarray) -> np.ndarray:
    return np.array([*pose[:3, 3], *compute_quaternion(pose)])
