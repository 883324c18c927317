"""Where an odometer starts in the odom frame, and the requests that move it."""

from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import motion_inputs as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import MessageError
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
    read_pose_vector,
)
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.odometry.result import Odometry
from ransac_perception.pipelines.pose_checkpoint import CheckpointFile, PoseCheckpoint

_MAX_TF_LAG_NS = NANOSECONDS_PER_SECOND // 4
# For this long after the start, wheel odometry that is discovered late may still move the pose.
_DISCOVERY_PERIOD_NS = 2 * NANOSECONDS_PER_SECOND


class PoseAssignment(NamedTuple):
    pose: np.ndarray
    covariance: np.ndarray | None = None


class PoseOrigin:
    """The pose comes from ~/set_pose, else tf, else an earlier odometer, else the wheels.

    `file_key`, the name of a live node, enables a checkpoint file that survives a kill.
    """

    def __init__(
        self, transforms: TfBuffer, odom_frame: str, base_frame: str, file_key: str | None
    ) -> None:
        self._transforms, self._odom_frame, self._base_frame = transforms, odom_frame, base_frame
        self._file = None if file_key is None else CheckpointFile(file_key, odom_frame, base_frame)
        self.checkpoint: PoseCheckpoint | None = None
        self._request: PoseAssignment | None = None
        self._first_stamp: int | None = None
        self._follows_tf = self._is_anchored = False

    def delete_file(self) -> None:
        if self._file is not None:
            self._file.delete()

    def request_pose(self, message: Message) -> None:
        """Store a PoseWithCovarianceStamped, for `take_request`."""
        pose = message.pose.pose
        matrix = make_pose_from_vector(read_pose_vector(pose.position, pose.orientation))
        covariance = np.array(message.pose.covariance, float).reshape(6, 6)
        if not (np.isfinite(covariance).all() and covariance.diagonal().min() >= 0):
            raise MessageError("its covariance is not finite, or has a negative variance")
        if (frame := get_frame_id(message)) not in ("", self._odom_frame):
            tf = self._transforms.lookup_transform(self._odom_frame, frame, get_stamp(message))
            if tf is None:
                raise MessageError(
                    f"tf does not connect its frame {frame!r} to {self._odom_frame!r}"
                )
            rotation = np.kron(np.eye(2), tf.pose[:3, :3])
            matrix, covariance = tf.pose @ matrix, rotation @ covariance @ rotation.T
        self._request = PoseAssignment(matrix, covariance)

    def take_request(self) -> PoseAssignment | None:
        request, self._request = self._request, None
        if request is not None:
            self._follows_tf = self._is_anchored = True  # no other source may override it
        return request

    def resume_pose(
        self, stamp: int, wheel_pose: np.ndarray | None, cause: str
    ) -> tuple[PoseAssignment, Finding] | None:
        """For a new odometer: the pose that continues an earlier one, which ended for `cause`."""
        if self.checkpoint is None and self._file is not None:
            self.checkpoint, cause = self._file.read_checkpoint(stamp), "the node was restarted"
        if self.checkpoint is None:
            return None
        self._is_anchored = True
        interval_s = max(stamp - self.checkpoint.stamp, 0) / NANOSECONDS_PER_SECOND
        finding = codes.RESTARTED.make_finding(cause=cause, interval_s=interval_s)
        return PoseAssignment(*self.checkpoint.predict_pose(stamp, wheel_pose)), finding

    def find_external_pose(
        self, stamp: int, wheel_frame: str | None, wheel_pose: np.ndarray | None
    ) -> np.ndarray | None:
        """The pose by another odometry that defines the odom frame; returned only once."""
        if self._first_stamp is None:
            self._first_stamp = stamp
        if self._follows_tf:
            return None
        if self._transforms.get_parent(self._transforms.get_static_root(self._base_frame)):
            tf = self._transforms.lookup_transform(self._odom_frame, self._base_frame, stamp)
            if tf is not None and tf.lag <= _MAX_TF_LAG_NS:
                self._follows_tf = self._is_anchored = True
                return tf.pose
        is_starting = 0 <= stamp - self._first_stamp <= _DISCOVERY_PERIOD_NS
        if self._is_anchored or not is_starting or wheel_frame != self._odom_frame:
            return None
        self._is_anchored = wheel_pose is not None
        return wheel_pose

    def record_result(self, stamp: int, result: Odometry, wheel_pose: np.ndarray | None) -> None:
        if result.pose is None or result.pose_covariance is None:
            return
        self.checkpoint = PoseCheckpoint(
            stamp, result.pose, result.pose_covariance, result.twist, wheel_pose
        )
        if self._file is not None and result.scaled:
            self._file.write_checkpoint(self.checkpoint)
