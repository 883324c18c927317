"""Fuse each visual relative pose into the smoother, and resolve conflicts between the sensors."""

import enum
import math

import numpy as np

from ransac_perception.geometry.se3 import se3_log
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.camera_jitter import (
    MAX_JITTER_RAD,
    JitterEstimator,
    add_jitter,
)
from ransac_perception.odometry.backend.frame_observations import match_ids
from ransac_perception.odometry.backend.smoother import UNCONSTRAINED_SIGMA, get_sigma
from ransac_perception.odometry.backend.smoother_state import (
    IMU_FACTORS,
    VISUAL_FACTOR,
    WHEEL_FACTOR,
    Node,
)
from ransac_perception.odometry.backend.state_propagation import (
    TRANSLATION_FACTORS,
    FrameState,
    StatePropagator,
)
from ransac_perception.odometry.backend.visual_measurement import VisualMeasurement

# Gates on the chi-squared innovation, for six degrees of freedom with heavy tails.
_TRUSTED_GATE = 100.0
_UNTRUSTED_GATE = 35.0
_MAX_TRUSTED_REJECTION_S = 0.25  # the IMU alone overrules trusted features for this long
_MAX_REJECTION_S = 10.0
_MAX_STATIONARY_SPEED_M_S = 0.05  # plus three standard deviations of the predicted speed


class FusionOutcome(enum.Enum):
    CONSISTENT = enum.auto()
    STATIONARY = enum.auto()
    VELOCITY_JUMP = enum.auto()
    WHEELS_REJECTED = enum.auto()
    IMU_REJECTED = enum.auto()
    VISION_REJECTED = enum.auto()


class SensorFusion:
    """In a conflict, the camera is trusted if its geometry is strong and its inliers are features
    that agreed with the other sensors before. A vehicle that fills the view brings new features."""

    def __init__(self, propagator: StatePropagator) -> None:
        self._propagator = propagator
        self._jitter = JitterEstimator()
        self._agreed_ids = np.empty(0, np.int64)
        self._conflict_time: float | None = None
        self._has_agreed_features = False

    def fuse_measurement(self, frame: FrameState, measurement: VisualMeasurement) -> FusionOutcome:
        """Add `measurement` to the newest node, which is that of `frame`, and solve it."""
        propagator = self._propagator
        node, imu = propagator.smoother.newest, propagator.imu
        sensors = int(node["factors"]) & (IMU_FACTORS | WHEEL_FACTOR)
        is_stationary = measurement.is_stationary and self._allows_standstill(node, sensors)
        node["factors"] |= VISUAL_FACTOR | layout.ZERO_VELOCITY_FACTOR * is_stationary
        is_smooth = bool(sensors & TRANSLATION_FACTORS) or (
            measurement.is_continuous and measurement.has_translation
        )
        propagator.select_factors(frame, sensors, is_smooth)
        _store_measurement(node, measurement, keeps_prediction=bool(sensors & TRANSLATION_FACTORS))
        if sensors & IMU_FACTORS:
            cost = self._solve_with_jitter(frame, node, sensors, is_smooth)
        else:
            cost = propagator.smoother.solve_newest() - frame.cost
        imu.innovation = math.sqrt(max(cost, 0.0) / 6.0) if sensors & IMU_FACTORS else math.nan
        if self._conflict_time is None:
            common_count = len(match_ids(self._agreed_ids, measurement.inlier_ids)[0])
            self._has_agreed_features = common_count >= propagator.config.min_inliers
        is_trusted = self._has_agreed_features and not measurement.is_weak
        if cost < (_TRUSTED_GATE if is_trusted or not sensors else _UNTRUSTED_GATE):
            self._agreed_ids, self._conflict_time = measurement.inlier_ids, None
            outcome = FusionOutcome.STATIONARY if is_stationary else FusionOutcome.CONSISTENT
        else:
            outcome = self._resolve_conflict(frame, measurement, sensors, is_trusted)
        is_rejected = outcome is FusionOutcome.VISION_REJECTED
        has_velocity = frame.has_velocity and is_smooth
        propagator.commit_frame(frame._replace(has_velocity=has_velocity))
        if frame.available & IMU_FACTORS and not measurement.is_weak:
            is_dropped = not node["factors"] & IMU_FACTORS
            has_conflict = is_dropped or (is_rejected and not sensors & WHEEL_FACTOR)
            imu.check_consistency(node, frame.time, has_conflict, is_dropped)
        self._update_wheels(frame, node, measurement.has_translation and not is_rejected)
        return outcome

    def fuse_prediction(self, frame: FrameState) -> None:
        """Make the newest node final without a visual measurement."""
        propagator = self._propagator
        node, propagator.imu.innovation = propagator.smoother.newest, math.nan
        if not node["factors"] & IMU_FACTORS:
            propagator.wheels.constrain_tilt(node)
            propagator.smoother.solve_newest()
        has_velocity = node["factors"] & (TRANSLATION_FACTORS | layout.CONSTANT_VELOCITY_FACTOR)
        propagator.commit_frame(
            frame._replace(has_velocity=frame.has_velocity and bool(has_velocity))
        )
        self._update_wheels(frame, node, False)

    def _solve_with_jitter(
        self, frame: FrameState, node: Node, sensors: int, is_smooth: bool
    ) -> float:
        """Solve with the estimated jitter, or with the largest if that fails. Returns the cost."""
        propagator, noise = self._propagator, node["visual_noise"]
        scale = math.exp(node["state"][layout.LOG_SCALE])
        self._jitter.add_difference(se3_log(node["visual_motion"])[3:] - node["imu"]["delta"][:3])
        add_jitter(noise, self._jitter.variance, scale)
        cost = propagator.smoother.solve_newest() - frame.cost
        if cost < _UNTRUSTED_GATE or sensors & WHEEL_FACTOR:
            return cost
        add_jitter(noise, MAX_JITTER_RAD**2, scale)
        return propagator.solve_with_factors(frame, sensors, is_smooth) - frame.cost

    def _update_wheels(self, frame: FrameState, node: Node, is_verified: bool) -> None:
        wheels = self._propagator.wheels
        if not frame.available & WHEEL_FACTOR:
            wheels.innovation = math.nan
        elif wheels.update_slip(node, is_verified):
            wheels.start_fusion(self._propagator.fix_node())

    def _allows_standstill(self, node: Node, sensors: int) -> bool:
        """Whether the prediction allows zero velocity; a distant scene shows no translation."""
        if not sensors & TRANSLATION_FACTORS:
            return True
        distance = math.hypot(*node["state"][: layout.ROTATION].tolist())
        tolerance = 3.0 * get_sigma(node, layout.TRANSLATION, 3)
        return distance < tolerance + _MAX_STATIONARY_SPEED_M_S * node["interval"]

    def _resolve_conflict(
        self, frame: FrameState, measurement: VisualMeasurement, sensors: int, is_trusted: bool
    ) -> FusionOutcome:
        propagator = self._propagator
        node, imu, wheels = propagator.smoother.newest, propagator.imu, propagator.wheels
        node["factors"] &= ~layout.ZERO_VELOCITY_FACTOR
        if self._conflict_time is None:
            self._conflict_time = frame.time
        duration = frame.time - self._conflict_time
        has_imu, has_wheels = sensors & IMU_FACTORS, sensors & WHEEL_FACTOR
        if has_wheels and (available := frame.available & IMU_FACTORS):
            if propagator.solve_with_factors(frame, available) < _UNTRUSTED_GATE:
                return FusionOutcome.WHEELS_REJECTED
            if has_imu and propagator.solve_with_factors(frame, has_wheels) < _UNTRUSTED_GATE:
                return FusionOutcome.IMU_REJECTED
        if measurement.is_weak:
            is_overruled = bool(has_wheels) or (bool(has_imu) and imu.is_validated)
        elif is_trusted:
            is_brief = duration < _MAX_TRUSTED_REJECTION_S
            is_overruled = (
                bool(has_imu) and imu.is_rotation_validated and bool(is_brief or has_wheels)
            )
        else:
            is_overruled = bool(
                (has_wheels and wheels.is_validated) or (has_imu and imu.is_validated)
            )
        if is_overruled and duration < _MAX_REJECTION_S:
            node["factors"] &= ~VISUAL_FACTOR
            if not has_imu:
                wheels.constrain_tilt(node)
            propagator.solve_with_factors(frame, sensors)
            return FusionOutcome.VISION_REJECTED
        _store_measurement(node, measurement, keeps_prediction=False)
        if not math.isfinite(propagator.solve_with_factors(frame, 0, is_smooth=False)):
            node["factors"] &= ~VISUAL_FACTOR
            node["state"][: layout.VELOCITY] = 0.0
            propagator.solve_with_factors(frame, 0, is_smooth=False)
        if has_wheels:
            return FusionOutcome.WHEELS_REJECTED
        return FusionOutcome.IMU_REJECTED if has_imu else FusionOutcome.VELOCITY_JUMP


def _store_measurement(node: Node, measurement: VisualMeasurement, keeps_prediction: bool) -> None:
    """Store the visual factor's data and, unless `keeps_prediction`, start the state from it."""
    motion, state = measurement.motion, node["state"]
    node["visual_motion"] = motion
    node["visual_noise"], node["visual_drift"] = measurement.covariance
    if not measurement.has_translation or (keeps_prediction and not measurement.is_continuous):
        for name, variance in (("visual_noise", 1e-6), ("visual_drift", UNCONSTRAINED_SIGMA**2)):
            node[name][:3], node[name][:, :3] = 0.0, 0.0
            node[name][:3, :3] = variance * np.eye(3)
    if not keeps_prediction:
        state[: layout.VISUAL_ERROR] = se3_log(motion)
        state[: layout.ROTATION] = motion[:3, 3] * math.exp(state[layout.LOG_SCALE])
