"""A single camera's metric scale from the accelerometer, by linear least squares.

The second divided difference of the visual positions, times the scale, equals that of the doubly
integrated acceleration. The other unknowns are gravity and the accelerometer's bias.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.motion.imu_preintegration import (
    ACCELEROMETER_BIAS,
    DELTA_POSITION,
    DELTA_VELOCITY,
)
from ransac_perception.odometry.backend.factors.imu import GRAVITY_M_S2
from ransac_perception.odometry.backend.smoother_state import ROTATION, Node

_SAMPLE_INTERVAL_S = 0.095
_DIFFERENCE_SAMPLES = 4  # between the positions of one difference
_MIN_SAMPLES = 14
_MAX_SAMPLES = 80
_SOLVE_INTERVAL_SAMPLES = 2
_BIAS_SIGMA_M_S2 = 0.15
_MIN_RESIDUAL_SIGMA_M_S2 = 0.02
_MAX_SCALE_SIGMA = 0.05


class InertialAlignment(NamedTuple):
    """Vectors are in the newest camera's axes."""

    metres_per_unit: float
    velocity: np.ndarray
    gravity: np.ndarray


class InertialInitializer:
    """Add the nodes of one continuous visual map, in order."""

    def __init__(self) -> None:
        self._time = self._sample_time = 0.0
        self._rotation, self._position = np.eye(3), np.zeros(3)  # of the camera
        # The integrals of the specific force, with their derivatives by the bias: 3 x (1 + 3).
        self._first_integral, self._second_integral = np.zeros((3, 4)), np.zeros((3, 4))
        self._rows: list[np.ndarray] = []  # 3 x (time, position, integral less lever arm, by bias)
        self._sample_count = 0

    def add_node(self, node: Node) -> InertialAlignment | None:
        """Returns the alignment as soon as the motion determines the scale."""
        interval, imu = float(node["interval"]), node["imu"]
        by_bias = imu["jacobian"][:, ACCELEROMETER_BIAS : ACCELEROMETER_BIAS + 3]
        delta = np.concatenate([imu["delta"][:, None], by_bias], axis=1)
        self._second_integral += (
            self._first_integral * interval + self._rotation @ delta[DELTA_POSITION:]
        )
        self._first_integral += self._rotation @ delta[DELTA_VELOCITY:DELTA_POSITION]
        self._position = self._position + self._rotation @ node["visual_motion"][:3, 3]
        twist = np.concatenate([np.zeros(3), node["state"][ROTATION : ROTATION + 3]])
        self._rotation, self._time = self._rotation @ se3_exp(twist)[:3, :3], self._time + interval
        if self._time - self._sample_time < _SAMPLE_INTERVAL_S:
            return None
        row = np.column_stack([np.full(3, self._time), self._position, self._second_integral])
        row[:, 2] -= self._rotation @ node["imu_position"]
        self._rows = [*self._rows[1 - _MAX_SAMPLES :], row]
        self._sample_time, self._sample_count = self._time, self._sample_count + 1
        if self._sample_count < _MIN_SAMPLES or self._sample_count % _SOLVE_INTERVAL_SAMPLES:
            return None
        return self._solve_alignment()

    def _solve_alignment(self) -> InertialAlignment | None:
        rows, gap = np.array(self._rows), _DIFFERENCE_SAMPLES
        times = rows[:, :1, :1]
        slopes = (rows[gap:] - rows[:-gap]) / (times[gap:] - times[:-gap])
        curvatures = 2.0 * (slopes[gap:] - slopes[:-gap]) / (times[2 * gap :] - times[: -2 * gap])
        visual, force, by_bias = curvatures[:, :, 1:2], curvatures[:, :, 2], curvatures[:, :, 3:]
        identity = np.broadcast_to(np.eye(3), by_bias.shape)
        design = np.concatenate([visual, -identity, -by_bias], axis=2).reshape(-1, 7)
        gravity, sigma = -force.mean(axis=0), 0.05
        for _ in range(3):  # relinearise the norm of gravity, and estimate the noise
            prior = np.zeros((4, 7))
            prior[0, 1:4] = gravity / (np.linalg.norm(gravity) + 1e-12) / 0.02
            prior[1:, 4:] = np.eye(3) / _BIAS_SIGMA_M_S2
            weight = 1.0 / (sigma**2 * gap)  # the differences overlap
            information = weight * design.T @ design + prior.T @ prior + 1e-9 * np.eye(7)
            covariance = np.linalg.inv(information)
            solution = covariance @ (
                weight * design.T @ force.ravel() + prior[0] * GRAVITY_M_S2 / 0.02
            )
            gravity, residuals = solution[1:4], design @ solution - force.ravel()
            sigma = max(
                math.sqrt(residuals @ residuals / (len(design) - 7)), _MIN_RESIDUAL_SIGMA_M_S2
            )
        scale = float(solution[0])
        if not (covariance[0, 0] > 0.0 and math.sqrt(covariance[0, 0]) < _MAX_SCALE_SIGMA * scale):
            return None
        bias = np.r_[1.0, solution[4:]]
        velocity = scale * slopes[-1, :, 1] + (self._first_integral - slopes[-1, :, 2:]) @ bias
        velocity += 0.5 * gravity * (times[-1] - times[-1 - gap]).item()
        return InertialAlignment(scale, self._rotation.T @ velocity, self._rotation.T @ gravity)
