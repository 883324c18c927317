"""A simulated IMU and wheel odometry, along any smooth trajectory."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compute_relative_pose, se3_exp, se3_log

Trajectory = Callable[[float], np.ndarray]  # seconds -> world_from_base, with z up

_GRAVITY_M_S2 = np.array([0.0, 0.0, -9.81])


class ImuSamples(NamedTuple):
    """The arguments of `VisualOdometer.add_imu`."""

    stamps: np.ndarray
    angular_velocity: np.ndarray
    linear_acceleration: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "ImuSamples":
        return ImuSamples(*(column[rows] for column in self))


@dataclasses.dataclass(frozen=True, eq=False)
class ImuSimulator:
    """A consumer-grade IMU. The noise densities are in Kalibr's units."""

    rate: float = 200.0
    base_from_imu: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(4))
    gyroscope_noise_density: float = 2e-4
    accelerometer_noise_density: float = 4e-3
    gyroscope_bias: tuple[float, float, float] = (0.01, -0.02, 0.015)
    accelerometer_bias: tuple[float, float, float] = (0.04, -0.03, 0.06)
    time_offset: float = 0.0  # added to its stamps
    seed: int = 0

    def simulate_samples(self, trajectory: Trajectory, start: float, end: float) -> ImuSamples:
        times = np.arange(math.floor(start * self.rate) - 1, end * self.rate + 2) / self.rate
        poses = np.array([trajectory(time) for time in times]) @ self.base_from_imu
        motions = np.linalg.inv(poses[:-2]) @ poses[2:]
        rates = np.array([se3_log(motion)[3:] for motion in motions]) * self.rate / 2
        accelerations = np.diff(poses[:, :3, 3], 2, axis=0) * self.rate**2 - _GRAVITY_M_S2
        forces = np.einsum("nji,nj->ni", poses[1:-1, :3, :3], accelerations)
        noise = np.random.default_rng(self.seed).normal(0, self.rate**0.5, (2, *rates.shape))
        return ImuSamples(
            times[1:-1] + self.time_offset,
            rates + self.gyroscope_bias + self.gyroscope_noise_density * noise[0],
            forces + self.accelerometer_bias + self.accelerometer_noise_density * noise[1],
        )


@dataclasses.dataclass(frozen=True)
class WheelSimulator:
    """A differential drive, which reports forward motion and yaw alone."""

    distance_scale: float = 1.0  # reported over true
    yaw_scale: float = 1.0
    noise: float = 0.005  # metres or radians, after one metre or radian
    slip_intervals: tuple[tuple[float, float], ...] = ()  # start and end, in seconds
    slip_scale: float = 2.0  # reported over true distance while slipping
    seed: int = 0

    def simulate_poses(self, truth: np.ndarray, times: np.ndarray) -> np.ndarray:
        """odom_from_base (N, 4, 4) for the poses `truth`, starting at the identity."""
        rng, poses, inverses = np.random.default_rng(self.seed), [np.eye(4)], np.linalg.inv(truth)
        for index in range(1, len(truth)):
            twist = se3_log(compute_relative_pose(inverses[index - 1], inverses[index]))[[0, 5]]
            twist += self.noise * np.sqrt(abs(twist)) * rng.normal(size=2)
            is_slipping = any(start <= times[index] < end for start, end in self.slip_intervals)
            distance = twist[0] * self.distance_scale * (self.slip_scale if is_slipping else 1.0)
            poses.append(
                poses[-1] @ se3_exp(np.array([distance, 0, 0, 0, 0, twist[1] * self.yaw_scale]))
            )
        return np.array(poses)
