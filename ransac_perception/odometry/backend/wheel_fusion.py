"""Wheel odometry as a measurement: its noise model, and the detection of slip."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compute_relative_pose, invert_pose, se3_log
from ransac_perception.odometry.backend.pose_integration import PLANAR_AXES
from ransac_perception.odometry.backend.smoother import reset_marginal
from ransac_perception.odometry.backend.smoother_state import WHEEL_SCALE, Node

_SCALE_SIGMAS = np.array([0.1, 0.25])  # of distance and yaw; a skid-steer's yaw is far off
_SCALE_WALK = 0.002  # per square root of a metre or radian
_MAX_SCALE_RATIOS = 1.35, 2.5  # a larger error is a fault
# Standard deviations after one metre: x, y, z, roll, pitch, yaw. Wheels do not sense a ramp.
_DISTANCE_SIGMAS = 0.01, 0.015, 0.02, 1.0, 1.0, 0.01
_ROTATION_SIGMAS = 0.01, 0.03, 0.01, 0.05, 0.05, 0.03  # after one radian
_TIME_SIGMAS = 1e-3, 1e-3, 3e-3, 1.0, 1.0, 2e-3  # after one second
_GROUND_TILT_SIGMA_RAD = 0.005  # of roll and pitch after one metre, when no sensor measures them
_LATENCY_SIGMA_S = 0.03  # against the frames' stamps
_JITTER_SIGMA_S = 0.002
_MAX_SPEED_M_S = 100.0  # a faster motion is a reset of the pose
_MIN_CALIBRATION_RATES = 0.03, 0.1  # m/s and rad/s; slower motion is mostly noise
_SLIP_TIME_CONSTANT_S = 0.3
# The mean discrepancy that counts as slip, as a constant plus a fraction of the rate.
_SLIP_SPEED_M_S = 0.06
_SLIP_SPEED_RATIO = 0.12
_SLIP_LEVER_ARM_M = 0.3  # times the yaw rate, for an inexact mounting
_SLIP_YAW_RATE_RAD_S = 0.08
_SLIP_YAW_RATIO = 0.3
_SLIP_SIGMAS = 3.0  # the innovation that is reported at that limit
_MAX_DISCREPANCY_RATIO = 2.4  # of that limit, so that a single jump of the pose is not slip
_SLIP_CLEARING_RATIO = 0.6
_VALIDATION_DISTANCE_M = 0.3  # of agreement with the camera, before the wheels may overrule it


class WheelReading(NamedTuple):
    pose: np.ndarray  # odom_from_base
    variances: np.ndarray | None  # the diagonal of its covariance


class WheelFusion:
    def __init__(self) -> None:
        self.has_started = False
        self.is_slipping = False
        self.innovation = math.nan
        self._twist: np.ndarray | None = None  # of the last measurement
        self._discrepancy = np.zeros(6)  # the low-passed twist of the wheels minus the estimate
        self._rates = np.zeros(2)  # the low-passed speed and yaw rate
        self._agreed_distance = 0.0

    @property
    def is_validated(self) -> bool:
        return self._agreed_distance > _VALIDATION_DISTANCE_M

    def start_fusion(self, node: Node) -> None:
        """Give the scales their prior in `node`, which has been solved."""
        reset_marginal(node, WHEEL_SCALE, np.ones(2), _SCALE_SIGMAS)
        self.has_started = True

    def set_measurement(
        self, node: Node, start: WheelReading, end: WheelReading, is_scale_observable: bool
    ) -> bool:
        """Store the motion between two readings in `node`. False if it is a reset."""
        relative = compute_relative_pose(invert_pose(start.pose), invert_pose(end.pose))
        motion, interval = se3_log(relative), float(node["interval"])
        motion[:3] = relative[:3, 3]
        distance, angle = math.hypot(*motion[:3].tolist()), abs(float(motion[5]))
        if distance > _MAX_SPEED_M_S * interval:
            return False
        twist = motion / interval
        variances = (
            distance * np.square(_DISTANCE_SIGMAS)
            + angle * np.square(_ROTATION_SIGMAS)
            + interval * np.square(_TIME_SIGMAS)
            + (_LATENCY_SIGMA_S * (twist - (twist if self._twist is None else self._twist))) ** 2
            + (_JITTER_SIGMA_S * twist) ** 2
        )
        if start.variances is not None and end.variances is not None:
            growth = end.variances - start.variances
            # A large variance in z, roll or pitch means "not measured", which the default covers.
            variances = np.maximum(
                variances, np.where(growth > 0, growth, end.variances * interval) * PLANAR_AXES
            )
        node["wheel_motion"], node["wheel_sigma"] = motion, np.sqrt(variances)
        node["wheel_scale_mask"] = (
            is_scale_observable and distance > _MIN_CALIBRATION_RATES[0] * interval,
            angle > _MIN_CALIBRATION_RATES[1] * interval,
        )
        node["process_sigma"][WHEEL_SCALE:] += _SCALE_WALK * np.sqrt(
            node["wheel_scale_mask"] * (distance, angle)
        )
        return True

    def constrain_tilt(self, node: Node) -> None:
        """Make the node's roll and pitch follow the wheels, which keep them constant."""
        distance = math.hypot(*node["wheel_motion"][:3].tolist())
        node["wheel_sigma"][3:5] = _GROUND_TILT_SIGMA_RAD * math.sqrt(
            distance + 0.1 * node["interval"]
        )

    def update_slip(self, node: Node, is_verified: bool) -> bool:
        """Compare a solved node with its wheel measurement, if the camera `is_verified` it.

        Returns whether the scales are to be estimated anew.
        """
        interval, scales = float(node["interval"]), node["state"][WHEEL_SCALE:].tolist()
        self._twist = node["wheel_motion"] / interval
        weight, estimate = (
            1.0 - math.exp(-interval / _SLIP_TIME_CONSTANT_S),
            node["base_motion"] / interval,
        )
        difference = self._twist * ((scales[0],) * 5 + (scales[1],)) - estimate
        speed, yaw_rate = math.hypot(*estimate[:3].tolist()), abs(float(estimate[5]))
        self._rates += weight * ((speed, yaw_rate) - self._rates)
        mean_speed, mean_yaw_rate = self._rates.tolist()
        speed_limit = (
            _SLIP_SPEED_M_S + _SLIP_SPEED_RATIO * mean_speed + _SLIP_LEVER_ARM_M * mean_yaw_rate
        )
        yaw_limit = _SLIP_YAW_RATE_RAD_S + _SLIP_YAW_RATIO * mean_yaw_rate
        limits = np.repeat(
            [_MAX_DISCREPANCY_RATIO * speed_limit, _MAX_DISCREPANCY_RATIO * yaw_limit], 3
        )
        difference = np.minimum(np.maximum(difference, -limits), limits)
        self._discrepancy += weight * (difference * is_verified - self._discrepancy)
        x, y, *_, yaw = self._discrepancy.tolist()
        ratio = max(math.hypot(x, y) / speed_limit, abs(yaw) / yaw_limit)
        self.innovation = _SLIP_SIGMAS * ratio if is_verified else math.nan
        self.is_slipping = ratio > (_SLIP_CLEARING_RATIO if self.is_slipping else 1.0)
        if is_verified and not self.is_slipping:
            self._agreed_distance += speed * interval
        is_implausible = any(
            not 1.0 / limit < scale < limit
            for scale, limit in zip(scales, _MAX_SCALE_RATIOS, strict=True)
        )
        if is_implausible:
            self.is_slipping, self._agreed_distance = True, 0.0
            self._discrepancy += self._twist - estimate
        # Slip at the start is mistaken for a scale, which the nominal one then fits better.
        nominal_error = math.dist(self._twist[:2], estimate[:2])
        fits_nominal = 3.0 * nominal_error < math.hypot(x, y) > speed_limit
        return is_implausible or (is_verified and fits_nominal)
