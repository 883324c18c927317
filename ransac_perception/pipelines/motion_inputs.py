"""The IMU and wheel inputs of the odometry pipeline, and its clock while no images arrive."""

import math

import numpy as np

from ransac_perception.diagnostics.codes import motion_inputs as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message, get_stamp
from ransac_perception.messages.imu import (
    ACCELEROMETER_PORT,
    COMBINED_PORT,
    GYROSCOPE_PORT,
    ImuCollector,
)
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.pipelines.frame_result import InputPort
from ransac_perception.pipelines.sensor_extrinsics import CameraMounting
from ransac_perception.pipelines.wheel_odometry import WheelOdometry

WHEEL_PORT = "prior/odom"
MOTION_INPUTS = {WHEEL_PORT: InputPort((serialization.ODOMETRY,), required=False)} | {
    port: InputPort((serialization.IMU,), required=False)
    for port in (COMBINED_PORT, GYROSCOPE_PORT, ACCELEROMETER_PORT)
}
_MOUNTING_TOLERANCE = 1e-4  # a changed IMU mounting restarts the estimate of its biases
_INCOMPLETE_IMU_FRAMES = 10  # the two topics of a split IMU are discovered separately
_MIN_IMAGE_TIMEOUT_S = 0.35
_IMAGE_TIMEOUT_PERIODS = 3.5
_TICK_DELAY_PERIODS = 1.5  # ticks trail the images' usual latency, so that the next image is newer


class MotionInputs:
    def __init__(self, transforms: TfBuffer) -> None:
        self.wheels = WheelOdometry(transforms)
        self._transforms = transforms
        self._imu = ImuCollector()
        self._incomplete_frame_count = 0
        self._motion_stamps: dict[str, int] = {}  # the latest of each port
        self._image_stamp = self._tick_stamp = 0
        self._image_arrival = math.inf
        self._stamps_at_image: dict[str, int] = {}

    def add_message(self, port: str, message: Message) -> None:
        if port == WHEEL_PORT:
            self.wheels.add_message(message)
        else:
            self._imu.add_message(port, message)
        self._motion_stamps[port] = get_stamp(message)

    def record_image(self, stamp: int, now: float) -> None:
        self._image_stamp = self._tick_stamp = stamp
        self._image_arrival, self._stamps_at_image = now, dict(self._motion_stamps)

    def take_tick(self, port: str, now: float, period_s: float) -> int | None:
        """The stamp of the next frame to dead-reckon, if images have stopped but `port` has not."""
        timeout_s = max(_MIN_IMAGE_TIMEOUT_S, _IMAGE_TIMEOUT_PERIODS * period_s)
        if not now - self._image_arrival > timeout_s or port not in self._stamps_at_image:
            return None
        elapsed_s = (
            self._motion_stamps[port] - self._stamps_at_image[port]
        ) / NANOSECONDS_PER_SECOND
        elapsed_s = min(elapsed_s, now - self._image_arrival)  # its clock may have jumped
        delayed_s = elapsed_s - _TICK_DELAY_PERIODS * period_s
        due_stamp = self._image_stamp + round(delayed_s * NANOSECONDS_PER_SECOND)
        stamp = self._tick_stamp + round(period_s * NANOSECONDS_PER_SECOND)
        if elapsed_s <= timeout_s or stamp > due_stamp:
            return None
        self._tick_stamp = stamp
        return stamp

    def is_overdue(self, now: float) -> bool:
        """Whether a motion input exists while no image has arrived for a while."""
        return bool(self._stamps_at_image) and now - self._image_arrival > _MIN_IMAGE_TIMEOUT_S

    def feed_imu(
        self, odometer: VisualOdometer, camera: CameraMounting, imu_mounting: tuple[float, ...]
    ) -> Finding | None:
        """Pass the IMU's mounting and its new samples to `odometer`."""
        frame, accelerometer_frame = self._imu.gyroscope_frame, self._imu.accelerometer_frame
        if frame is None and accelerometer_frame is None:
            return None
        if frame is None or accelerometer_frame is None:
            self._incomplete_frame_count += 1
            if self._incomplete_frame_count <= _INCOMPLETE_IMU_FRAMES:
                return None
            missing = "angular velocity" if frame is None else "acceleration"
            return codes.IMU_INCOMPLETE.make_finding(missing=missing)
        pose, finding = camera.lookup_sensor_pose(self._transforms, frame, imu_mounting), None
        if pose is None:
            pose, assumption = camera.guess_imu_pose(frame)
            finding = codes.MISSING_IMU_TF.make_finding(frame=frame, assumption=assumption)
        if np.abs(odometer.base_from_imu - pose).max() > _MOUNTING_TOLERANCE:
            odometer.base_from_imu = pose
        if samples := self._imu.take_samples():
            acceleration = samples.linear_acceleration
            if accelerometer_frame != frame and (
                tf := self._transforms.lookup_transform(frame, accelerometer_frame, camera.stamp)
            ):
                acceleration = acceleration @ tf.pose[:3, :3].T
            odometer.add_imu(samples.stamps, samples.angular_velocity, acceleration)
        return finding
