"""The last pose of an odometer, from which its successor continues: in memory and in a file."""

import contextlib
import hashlib
import os
import struct
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import invert_pose, se3_exp
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.validation import validate_pose

# A respawn takes seconds, or a minute if it compiles. After longer, the robot starts a new run.
_MAX_AGE_S = 120.0
_MAX_EXTRAPOLATION_S = 0.25  # the last twist is a good prediction for this long
_MAX_SPEED_M_S = 40.0  # a faster step of the wheels is a reset
# Standard deviations of the motion while nothing measures it, besides the last twist itself.
_UNKNOWN_RATES = np.repeat([0.5, 0.3], 3)  # m/s and rad/s
_MAX_ANGLE_SIGMA_RAD = np.pi
_WHEEL_RELATIVE_SIGMA = 0.05
_HEADER = struct.Struct("<qd")  # the stamp in nanoseconds, and the system time of writing
_VALUE_COUNT = 16 + 36 + 6 + 16


class PoseCheckpoint(NamedTuple):
    stamp: int
    pose: np.ndarray
    covariance: np.ndarray
    twist: np.ndarray | None
    wheel_pose: np.ndarray | None

    def predict_pose(
        self, stamp: int, wheel_pose: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pose and its covariance at `stamp`: by the wheels, the last twist, or unchanged."""
        interval_s = max(stamp - self.stamp, 0) / NANOSECONDS_PER_SECOND
        twist = np.zeros(6) if self.twist is None else self.twist
        rates = np.repeat([np.linalg.norm(twist[:3]), np.linalg.norm(twist[3:])], 3)
        step, sigmas = np.eye(4), interval_s * (rates + _UNKNOWN_RATES)
        if interval_s <= _MAX_EXTRAPOLATION_S:
            step = se3_exp(interval_s * twist)
        if wheel_pose is not None and self.wheel_pose is not None:
            wheel_step = invert_pose(self.wheel_pose) @ wheel_pose
            distance = np.linalg.norm(wheel_step[:3, 3])
            is_reset = np.linalg.norm(wheel_pose[:3, 3]) < distance / 2
            if distance <= _MAX_SPEED_M_S * interval_s and not is_reset:
                step, sigmas = wheel_step, _WHEEL_RELATIVE_SIGMA * (sigmas + distance)
        sigmas[3:] = np.minimum(sigmas[3:], _MAX_ANGLE_SIGMA_RAD)
        return self.pose @ step, self.covariance + np.diag(sigmas**2)


class CheckpointFile:
    """One node's checkpoint under ROS_HOME. Failing to read or write it never costs a frame."""

    def __init__(self, node_name: str, odom_frame: str, base_frame: str) -> None:
        home = os.environ.get("ROS_HOME") or os.path.expanduser("~/.ros")  # noqa: PTH111 (no raise)
        key = "\n".join([os.environ.get("ROS_DOMAIN_ID", "0"), node_name, odom_frame, base_frame])
        name = hashlib.sha256(key.encode()).hexdigest()[:16]
        self._path = Path(home, "ransac_perception", f"{name}.pose")
        self._descriptor: int | None = None
        self._is_writable = True

    def read_checkpoint(self, stamp: int) -> PoseCheckpoint | None:
        """The saved checkpoint, if it shortly precedes both `stamp` and the system time."""
        try:
            data = self._path.read_bytes()
            saved_stamp, saved_time = _HEADER.unpack_from(data)
            values = np.frombuffer(data, "<f8", _VALUE_COUNT, _HEADER.size).copy()
            pose = validate_pose("pose", values[:16])
        except (OSError, ValueError, struct.error, InputError):
            return None
        ages_s = (stamp - saved_stamp) / NANOSECONDS_PER_SECOND, time.time() - saved_time
        if not (all(0 < age < _MAX_AGE_S for age in ages_s) and np.isfinite(values[:58]).all()):
            return None
        wheel_pose = values[58:].reshape(4, 4) if np.isfinite(values[58:]).all() else None
        covariance = values[16:52].reshape(6, 6)
        return PoseCheckpoint(saved_stamp, pose, covariance, values[52:58], wheel_pose)

    def write_checkpoint(self, checkpoint: PoseCheckpoint) -> None:
        """Overwrite the file in one system call, which a kill cannot interrupt."""
        if not self._is_writable:
            return
        twist = np.zeros(6) if checkpoint.twist is None else checkpoint.twist
        wheel_pose = np.full(16, np.nan) if checkpoint.wheel_pose is None else checkpoint.wheel_pose
        values = np.concatenate([checkpoint.pose, checkpoint.covariance, twist, wheel_pose], None)
        data = _HEADER.pack(checkpoint.stamp, time.time()) + values.astype("<f8").tobytes()
        try:
            if self._descriptor is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, data, 0)
        except OSError:
            self._is_writable = False

    def delete(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
        with contextlib.suppress(OSError):
            self._path.unlink()
