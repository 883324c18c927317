"""Append a frame's node to the smoother, with the factors that need no image."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import (
    IDENTITY_POSE,
    compose_poses,
    compute_relative_pose,
    make_pose_from_arrays,
    scale_translation,
    se3_exp,
)
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.imu_fusion import ImuFusion
from ransac_perception.odometry.backend.motion_prediction import MotionSample
from ransac_perception.odometry.backend.smoother import MAX_LAG_NODES, Smoother, set_prior
from ransac_perception.odometry.backend.smoother_state import (
    ACCELEROMETER_FACTOR,
    IMU_FACTORS,
    WHEEL_FACTOR,
    Node,
)
from ransac_perception.odometry.backend.wheel_fusion import WheelFusion, WheelReading

TRANSLATION_FACTORS = ACCELEROMETER_FACTOR | WHEEL_FACTOR
_SENSOR_FACTORS = IMU_FACTORS | WHEEL_FACTOR
_UNKNOWN_RATE_SIGMAS = np.repeat([15.0, 3.0], 3)  # m/s and rad/s
_MAX_SENSOR_COST = 100.0  # of the wheels against the IMU or constant velocity
_MAX_LAG_S = 0.5  # IMU samples that are later than this are not used


class FrameState(NamedTuple):
    """A frame's node in the smoother, and its inputs."""

    node_index: int
    time: float
    stamp: float
    wheels: WheelReading | None = None
    predicted_pose: np.ndarray = IDENTITY_POSE  # camera_from_world, by the predictions alone
    has_velocity: bool = False  # its relative pose is a valid start for constant velocity
    available: int = 0  # the sensor factors that have a measurement
    cost: float = 0.0  # of those in use


class StatePropagator:
    """`last` is the newest frame that is final. Its successor can be predicted repeatedly."""

    def __init__(self, config: BackendConfig, base_from_camera: np.ndarray) -> None:
        self.config = config
        self.base_from_camera = base_from_camera
        self.smoother, self.imu, self.wheels = Smoother(), ImuFusion(), WheelFusion()
        self.last = FrameState(0, 0.0, 0.0)
        self.is_scaled = False
        self.is_wheel_scale_observable = False
        self._fixed_index = 0  # this node's posterior was edited, so it cannot be solved again
        self._uncovered_index: int | None = None  # the oldest node that awaits IMU samples

    @property
    def mounting(self) -> np.ndarray:
        """`base_from_camera`, without the lever arm while lengths are not in metres."""
        return scale_translation(self.base_from_camera, float(self.is_scaled))

    def fix_node(self) -> Node:
        """The node of `last`, whose posterior the caller is going to edit."""
        self._fixed_index = self.smoother.newest_index = self.last.node_index
        return self.smoother.newest

    def can_rewind(self, frame: FrameState) -> bool:
        return frame.node_index >= max(self._fixed_index, self.last.node_index - MAX_LAG_NODES + 3)

    def predict_frame(
        self, time: float, stamp: float, wheels: WheelReading | None, is_timed: bool = True
    ) -> FrameState:
        """Append the successor of `last`, and solve it if the IMU or the wheels measure it.

        Unless `is_timed`, its interval is only nominal.
        """
        last, imu, smoother = self.last, self.imu, self.smoother
        if imu.is_started:
            self._integrate_late_samples()
        elif imu.has_samples and imu.start_fusion(smoother.get_node(last.node_index), stamp, time):
            self.fix_node()
        if wheels is not None and not self.wheels.has_started:
            self.wheels.start_fusion(self.fix_node())
        smoother.newest_index, available = last.node_index, 0
        node = smoother.append_node(stamp, time - last.time)
        node["is_planar"], node["is_level"] = self.config.planar, not imu.is_on_probation
        node["base_from_camera"] = self.mounting
        if imu.is_started:
            node["factors"] = layout.GRAVITY_FACTOR * self.is_scaled
            node["is_at_rest"] = imu.started_at_rest
            if is_timed and imu.set_measurement(
                node, smoother.get_node(last.node_index), self.config
            ):
                available = IMU_FACTORS if self.is_scaled else layout.GYROSCOPE_FACTOR
        if wheels and last.wheels and self.is_scaled:
            is_valid = self.wheels.set_measurement(
                node, last.wheels, wheels, self.is_wheel_scale_observable
            )
            available |= WHEEL_FACTOR * is_valid
        frame = FrameState(
            last.node_index + 1, time, stamp, wheels, last.predicted_pose, is_timed, available
        )
        used = available & ~(WHEEL_FACTOR * self.wheels.is_slipping)
        self.select_factors(frame, used)
        if not used:
            return frame
        cost = smoother.solve_newest()
        if cost > _MAX_SENSOR_COST and used & IMU_FACTORS and not imu.is_rotation_validated:
            cost = self.solve_with_factors(frame, used := used & ~IMU_FACTORS)
        if cost > _MAX_SENSOR_COST and used & WHEEL_FACTOR:
            cost = self.solve_with_factors(frame, used := used & ~WHEEL_FACTOR)
        if not math.isfinite(cost):
            cost = self.solve_with_factors(frame, 0)
        state = node["state"]
        rotation = se3_exp(np.concatenate([np.zeros(3), state[3:6]]))[:3, :3]
        motion = make_pose_from_arrays(rotation, state[:3])
        predicted_pose = compose_poses(
            compute_relative_pose(IDENTITY_POSE, motion), last.predicted_pose
        )
        return frame._replace(predicted_pose=predicted_pose, cost=cost)

    def make_sample(self, frame: FrameState) -> MotionSample:
        """The prediction of the newest node, for the visual estimator."""
        factors, wheel_pose = int(self.smoother.newest["factors"]), None
        if frame.wheels is not None:
            world_from_camera = compose_poses(frame.wheels.pose, self.base_from_camera)
            wheel_pose = compute_relative_pose(IDENTITY_POSE, world_from_camera)
        is_predicted = factors & _SENSOR_FACTORS or not self.last.node_index
        return MotionSample(
            frame.time,
            wheel_pose,
            frame.predicted_pose if is_predicted else None,
            bool(factors & TRANSLATION_FACTORS),
        )

    def select_factors(self, frame: FrameState, sensors: int, is_smooth: bool = True) -> None:
        """Use the factors `sensors` in the newest node. Without an accelerometer, it gets constant
        velocity if `is_smooth`, and else a wide prior about zero motion."""
        node = self.smoother.newest
        factors = int(node["factors"]) & ~(_SENSOR_FACTORS | layout.CONSTANT_VELOCITY_FACTOR)
        if is_smooth and frame.has_velocity and self.last.has_velocity:
            factors |= 0 if sensors & ACCELEROMETER_FACTOR else layout.CONSTANT_VELOCITY_FACTOR
        elif not sensors & TRANSLATION_FACTORS:
            node["process_sigma"][: layout.VISUAL_ERROR] = _UNKNOWN_RATE_SIGMAS * node["interval"]
        node["factors"] = factors | sensors

    def solve_with_factors(self, frame: FrameState, sensors: int, is_smooth: bool = True) -> float:
        """Solve the newest node again, with other factors; see `select_factors`."""
        node, previous = self.smoother.newest, self.smoother.get_node(frame.node_index - 1)
        node["state"][layout.VELOCITY :] = (
            node["persistence"] * previous["state"] + node["process_mean"]
        )[layout.VELOCITY :]
        node["state"][layout.VELOCITY : layout.IMU_PARAMETERS] = previous["state"][
            layout.VELOCITY : layout.IMU_PARAMETERS
        ]
        self.select_factors(frame, sensors, is_smooth)
        return self.smoother.solve_newest()

    def hold_pose(self, frame: FrameState, sigmas: np.ndarray | float) -> None:
        """Solve the newest node as zero motion, with the standard deviations `sigmas`."""
        node = self.smoother.newest
        node["factors"] &= layout.GRAVITY_FACTOR
        set_prior(node, layout.TRANSLATION, np.zeros(6), sigmas)
        self.smoother.solve_newest()
        self.commit_frame(frame._replace(has_velocity=False))

    def commit_frame(self, frame: FrameState) -> None:
        """Make `frame`, whose node has been solved, final."""
        node, self.last = self.smoother.newest, frame
        if self._uncovered_index is None and self.imu.is_started and not self.imu.is_covered(node):
            self._uncovered_index = frame.node_index

    def _integrate_late_samples(self) -> None:
        """Preintegrate and solve again the nodes that were solved before their samples came."""
        smoother, last, first = self.smoother, self.last, self._uncovered_index
        if first is None:
            return
        first = max(first, self._fixed_index + 1, last.node_index - MAX_LAG_NODES + 3)
        while (
            first <= last.node_index and last.stamp - smoother.get_node(first)["stamp"] > _MAX_LAG_S
        ):
            first += 1
        self._uncovered_index = first if first <= last.node_index else None
        if first > last.node_index or not self.imu.is_covered(smoother.get_node(first)):
            return
        self._uncovered_index = None
        for index in range(first, last.node_index + 1):
            node, previous = smoother.get_node(index), smoother.get_node(index - 1)
            if node["factors"] & IMU_FACTORS:
                self.imu.set_measurement(node, previous, self.config)
            smoother.newest_index = index
            smoother.solve_newest()
            if self._uncovered_index is None and not self.imu.is_covered(node):
                self._uncovered_index = index
