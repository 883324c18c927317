"""The poses of the camera, the lidar and the IMU on the robot, from parameters or tf."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages.synchronizer import MessageSet
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.odometry.backend.estimator import DEFAULT_BASE_FROM_CAMERA
from ransac_perception.odometry.result import Odometry
from ransac_perception.pipelines.base import MountedConfig
from ransac_perception.pipelines.extrinsics import Extrinsics

_MIN_BODY_FRAME_COSINE = math.cos(math.radians(45))  # between its z axis and the base's
_MIN_CAMERA_HEIGHT_M = 0.25  # a lower camera may be on a drone or a handheld rig
_MIN_DEPRESSION_SINE = math.sin(math.radians(8))  # steeper rays end on the floor near the robot
_MIN_FLOOR_POINT_COUNT = 15
# Of the floor's distance below the camera to the camera's height in the base frame. A base frame
# at a legged robot's hips gives up to 3, and depth in 0.25 mm read as millimetres gives 4.
_MAX_HEIGHT_RATIO = 3.4


class CameraMounting(NamedTuple):
    """The camera's pose in one frame, against which other sensors are looked up."""

    base_frame: str
    frame_id: str
    stamp: int
    base_from_optical: np.ndarray

    def lookup_sensor_pose(
        self, transforms: TfBuffer, sensor_frame: str, parameter: tuple[float, ...]
    ) -> np.ndarray | None:
        """base_from_sensor: by a non-zero mounting `parameter`, or by tf to the camera or base."""
        if any(parameter):
            return make_pose_from_euler(parameter)
        if self.frame_id != self.base_frame and (
            tf := transforms.lookup_transform(self.frame_id, sensor_frame, self.stamp)
        ):
            return self.base_from_optical @ tf.pose
        tf = transforms.lookup_transform(self.base_frame, sensor_frame, self.stamp)
        return tf.pose if tf else None

    def guess_imu_pose(self, imu_frame: str) -> tuple[np.ndarray, str]:
        """base_from_imu by the name of a frame that tf lacks, and a description of the guess."""
        if "optical" in imu_frame:
            return self.base_from_optical, "the camera's optical frame"
        if imu_frame and imu_frame.split("_")[0] == self.frame_id.split("_")[0]:
            return self.base_from_optical @ DEFAULT_BASE_FROM_CAMERA.T, "the camera's body"
        return np.eye(4), self.base_frame


class FloorScaleMonitor:
    """Detects depth in too large a unit, which puts the floor far below the base."""

    def __init__(self) -> None:
        self._is_verified = False  # units do not change, but the robot can reach a drop
        self._finding: Finding | None = None

    def check_landmarks(self, result: Odometry, mounting: CameraMounting) -> Finding | None:
        position = mounting.base_from_optical[:3, 3]
        if self._is_verified or position[2] < _MIN_CAMERA_HEIGHT_M:
            return None
        if result.pose is None or not result.scaled:
            return self._finding
        rays = (result.points - result.pose[:3, 3]) @ result.pose[:3, :3] - position
        drops = -rays[-rays[:, 2] > _MIN_DEPRESSION_SINE * np.linalg.norm(rays, axis=1), 2]
        if len(drops) >= _MIN_FLOOR_POINT_COUNT:
            drop = float(np.median(drops))
            self._is_verified = drop < _MAX_HEIGHT_RATIO * position[2]
            finding = codes.BELOW_FLOOR.make_finding(drop=drop, height=position[2])
            self._finding = None if self._is_verified else finding
        return self._finding


def resolve_camera_mounting(
    frame: MessageSet, extrinsics: Extrinsics, config: MountedConfig
) -> tuple[CameraMounting, Finding | None]:
    """The camera's mounting, and a finding if the image's frame does not look optical."""
    pose, finding = extrinsics.base_from_sensor, None
    if pose is None:
        pose = DEFAULT_BASE_FROM_CAMERA
    elif any(config.mounting):
        pose = pose @ DEFAULT_BASE_FROM_CAMERA
    elif frame.frame_id == config.base_frame:
        pose, finding = (
            DEFAULT_BASE_FROM_CAMERA,
            codes.NOT_OPTICAL.make_finding(frame=frame.frame_id),
        )
    elif pose[2, 2] > _MIN_BODY_FRAME_COSINE and "optical" not in frame.frame_id:
        finding = codes.NOT_OPTICAL.make_finding(frame=frame.frame_id)
    return CameraMounting(config.base_frame, frame.frame_id, frame.stamp, pose), finding
