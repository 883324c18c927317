"""Collect sensor_msgs/Imu messages, combined or split by sensor, into arrays of samples."""

from collections import deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
)

COMBINED_PORT = "imu"
GYROSCOPE_PORT = "imu/gyro"
ACCELEROMETER_PORT = "imu/accel"
_CAPACITY = 4000  # samples that await a frame: 4 s at 1 kHz
_MAX_ACCELERATION_GAP_S = 0.1  # across a longer gap, acceleration is not interpolated
_COMBINED_TIMEOUT_NS = NANOSECONDS_PER_SECOND // 2  # the split topics count after this silence
_ABSENT = -1.0  # as the first element of a covariance

_Sample = tuple[float, float, float, float]  # seconds, x, y, z


class ImuBatch(NamedTuple):
    stamps: np.ndarray  # (N,) seconds
    angular_velocity: np.ndarray  # (N, 3)
    linear_acceleration: np.ndarray  # (N, 3)


class ImuCollector:
    """Interpolates acceleration to the gyroscope's stamps. Units are left as they arrive."""

    def __init__(self) -> None:
        self._gyroscope: deque[_Sample] = deque(maxlen=_CAPACITY)
        self._accelerometer: deque[_Sample] = deque(maxlen=_CAPACITY)
        self._combined_stamp: int | None = None
        # The frames of the two sensors; None until one has sent a sample.
        self.gyroscope_frame: str | None = None
        self.accelerometer_frame: str | None = None

    def add_message(self, port: str, message: Message) -> None:
        stamp = get_stamp(message)
        rate, force = message.angular_velocity, message.linear_acceleration
        # A split topic fills the other vector with zeros and does not flag it.
        has_rate = port != ACCELEROMETER_PORT and message.angular_velocity_covariance[0] != _ABSENT
        has_force = (
            port != GYROSCOPE_PORT
            and message.linear_acceleration_covariance[0] != _ABSENT
            and bool(force.x or force.y or force.z)
        )
        if has_rate and has_force:
            self._combined_stamp = stamp
        elif self._combined_stamp and abs(stamp - self._combined_stamp) < _COMBINED_TIMEOUT_NS:
            return  # the driver publishes the same samples both ways
        seconds, frame_id = stamp / NANOSECONDS_PER_SECOND, get_frame_id(message)
        if has_rate:
            self._gyroscope.append((seconds, rate.x, rate.y, rate.z))
            self.gyroscope_frame = frame_id
        if has_force:
            self._accelerometer.append((seconds, force.x, force.y, force.z))
            self.accelerometer_frame = frame_id

    def take_samples(self) -> ImuBatch | None:
        """Remove and return the samples that have both vectors; None if there are none."""
        if not (self._gyroscope and self._accelerometer):
            return None
        rates, forces = np.array(self._gyroscope), np.array(self._accelerometer)
        newest_force = self._accelerometer[-1]
        self._gyroscope.clear()
        self._accelerometer.clear()
        if np.array_equal(rates[:, 0], forces[:, 0]):  # combined messages
            return ImuBatch(rates[:, 0], rates[:, 1:], forces[:, 1:])
        forces = forces[np.argsort(forces[:, 0])]
        stamps, force_stamps = rates[:, 0], np.concatenate([[-np.inf], forces[:, 0], [np.inf]])
        upper = np.searchsorted(force_stamps, stamps)
        is_exact = force_stamps[upper] == stamps
        gaps = force_stamps[upper] - force_stamps[upper - 1]
        is_complete = is_exact | (gaps <= _MAX_ACCELERATION_GAP_S)
        # Either stream can lead. Keep the samples that await the other one's next message.
        is_pending = ~is_complete & (stamps > newest_force[0])
        is_pending &= stamps <= newest_force[0] + _MAX_ACCELERATION_GAP_S
        self._gyroscope.extend(map(tuple, rates[is_pending].tolist()))
        first_kept = max(np.searchsorted(forces[:, 0], stamps[-1], "right") - 1, 0)
        is_kept = forces[first_kept:, 0] <= newest_force[0]
        self._accelerometer.extend(map(tuple, forces[first_kept:][is_kept].tolist()))
        stamps = stamps[is_complete]
        columns = [np.interp(stamps, forces[:, 0], forces[:, axis]) for axis in (1, 2, 3)]
        return ImuBatch(stamps, rates[is_complete, 1:], np.column_stack(columns))


def make_imu(
    header: Message, angular_velocity: Sequence[float], linear_acceleration: Sequence[float]
) -> Message:
    """An Imu message without an orientation, and with unknown covariances."""
    rate, force = (
        SimpleNamespace(x=float(x), y=float(y), z=float(z))
        for x, y, z in (angular_velocity, linear_acceleration)
    )
    return SimpleNamespace(
        header=header,
        orientation=SimpleNamespace(x=0.0, y=0.0, z=0.0, w=1.0),
        orientation_covariance=_ABSENT * np.eye(1, 9)[0],
        angular_velocity=rate,
        angular_velocity_covariance=np.zeros(9),
        linear_acceleration=force,
        linear_acceleration_covariance=np.zeros(9),
    )
