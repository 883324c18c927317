"""The IMU as a measurement: its start, its preintegration, and the checks that exclude it."""

import math

import numpy as np

from ransac_perception.diagnostics.codes import odometry as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.se3 import se3_log
from ransac_perception.motion import imu_preintegration as preintegration
from ransac_perception.motion.imu_buffer import ACCELERATION, ANGULAR_VELOCITY, STAMP, ImuBuffer
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.factors.imu import GRAVITY_M_S2
from ransac_perception.odometry.backend.smoother import reset_marginal
from ransac_perception.odometry.backend.smoother_state import (
    GRAVITY,
    IMU_PARAMETERS,
    LOG_SCALE,
    Node,
)

# In the order of `imu_preintegration`: biases, time offset, mounting error, gyroscope scale error.
_PARAMETER_SIGMAS = np.repeat([0.05, 0.1, 0.025, 0.015, 0.01], [3, 3, 1, 3, 1])
_PARAMETER_LIMITS = np.repeat([0.25, 1.0, 0.1, 0.2, 0.25], [3, 3, 1, 3, 1])
_TIME_OFFSET_WALK_S = 1e-4  # per square root of a second: two clocks drift apart
_GRAVITY_SIGMA_M_S2 = 3.0  # of the mean acceleration, as a measurement of gravity
_GRAVITY_WINDOW_S = 0.25
_MAX_REST_VIBRATION_M_S2 = 0.12
_UNIT_WINDOW_S = 1.0
_UNIT_RATIO = 2.0  # the mean specific force is within this factor of gravity
_MAX_RATE_RAD_S = 40.0  # beyond the range of any gyroscope, so the unit is deg/s
_MAX_GAP_S = 0.25  # a longer gap is a dropout, and is not interpolated
_DROPOUT_WARNING_S = 1.0
_CONFLICT_TIME_CONSTANT_S = 1.5
_MAX_CONFLICT_FRACTION = 0.3  # of the recent frames
# A wrong acceleration causes separate conflicts, since each one resets the velocity.
_MAX_OVERRULED_COUNT = 2.2
_OVERRULED_TIME_CONSTANT_S = 5.0
_MIN_EPISODE_GAP_S = 0.15
_ESTABLISHED_TIME_S = 15.0
# Unmodelled errors would be forced into the biases, so persistent innovations raise the noise.
_TARGET_INNOVATION = 1.3
_MAX_ADAPTED_INNOVATION = 2.5
_GAIN_RISE_RATE = 0.5  # for each frame
_GAIN_DECAY_RATE = 0.02
_MAX_NOISE_GAIN = 20.0  # on the gyroscope's density; the accelerometer's gets its square root
_VALIDATION_TIME_S = 1.0  # of agreement with the camera, before the IMU may overrule it
_VALIDATION_ROTATION_RAD = 0.3
_INITIAL_RETRY_DELAY_S = 10.0  # doubled after each exclusion
_MAX_ROTATION_MISMATCH = 0.4  # relative to the camera's rotation
_MAX_RATE_RATIO = 3.0


class ImuFusion:
    def __init__(self) -> None:
        self.buffer = ImuBuffer()
        self.camera_from_imu = np.eye(4)
        self.has_samples = False
        self.is_started = False  # its states have a prior
        self.started_at_rest = False
        self.innovation = math.nan
        self._fault: Finding | None = None
        self._acceleration_unit = self._noise_gain = 1.0
        self._retry_time, self._retry_delay = -math.inf, _INITIAL_RETRY_DELAY_S
        self._covered_time: float | None = None
        self._conflict_fraction = self._overruled_count = 0.0
        self._agreed_time = self._agreed_rotation = 0.0
        self._moments = np.zeros((2, 2))  # low-passed products of the gyroscope and camera rates

    @property
    def is_validated(self) -> bool:
        """Whether the IMU has agreed with the camera for long enough to overrule it briefly."""
        return self._agreed_time > _VALIDATION_TIME_S and self._conflict_fraction < 0.2

    @property
    def is_rotation_validated(self) -> bool:
        """Whether that included enough rotation to show a wrong mounting or unit."""
        return self.is_validated and self._agreed_rotation > _VALIDATION_ROTATION_RAD

    @property
    def is_established(self) -> bool:
        """Whether it has agreed for so long that a later fault does not discredit its past."""
        return self.is_rotation_validated and self._agreed_time > _ESTABLISHED_TIME_S

    def stop_fusion(self) -> None:
        """Estimate the IMU's states anew at the next frame."""
        self.is_started, self._retry_time = False, -math.inf

    def start_fusion(self, node: Node, stamp: float, time: float) -> bool:
        """Give the IMU's states their prior in the solved `node`, if the samples are plausible."""
        recent = self.buffer.get_interval(stamp - _GRAVITY_WINDOW_S, stamp + 0.05)
        if time < self._retry_time or not len(recent):
            return False
        samples = self.buffer.get_interval(stamp - _UNIT_WINDOW_S, stamp + _UNIT_WINDOW_S)
        norm = float(np.median(np.linalg.norm(samples[:, ACCELERATION:], axis=1)))
        self._acceleration_unit = GRAVITY_M_S2 if norm < _UNIT_RATIO else 1.0
        if not 1.0 / _UNIT_RATIO < norm * self._acceleration_unit / GRAVITY_M_S2 < _UNIT_RATIO:
            self._fault = codes.IMU_ACCELERATION_UNIT.make_finding(norm=norm)
            self._retry_time = time + _GRAVITY_WINDOW_S
            return False
        force = self.camera_from_imu[:3, :3] @ recent[:, ACCELERATION:].mean(axis=0)
        gravity = -GRAVITY_M_S2 / (np.linalg.norm(force) + 1e-12) * force
        reset_marginal(
            node,
            GRAVITY,
            np.concatenate([gravity, np.zeros(preintegration.PARAMETER_COUNT)]),
            np.concatenate([np.full(3, _GRAVITY_SIGMA_M_S2), _PARAMETER_SIGMAS]),
        )
        is_at_rest = (
            recent[:, ACCELERATION:].std(axis=0).max() * self._acceleration_unit
            < _MAX_REST_VIBRATION_M_S2
        )
        self.is_started, self.started_at_rest = True, bool(is_at_rest)
        self._conflict_fraction = self._overruled_count = 0.0
        self._agreed_time = self._agreed_rotation = 0.0
        return True

    def set_measurement(self, node: Node, previous: Node, config: BackendConfig) -> bool:
        """Preintegrate the node's interval. False if the samples do not cover it."""
        imu, stamp, interval = node["imu"], float(node["stamp"]), float(node["interval"])
        walks = node["process_sigma"][IMU_PARAMETERS:LOG_SCALE]
        walks[:3], walks[3:6] = config.gyroscope_random_walk, config.accelerometer_random_walk
        walks[preintegration.TIME_OFFSET] = _TIME_OFFSET_WALK_S
        walks[: preintegration.TIME_OFFSET + 1] *= math.sqrt(interval)
        imu["parameters"], imu["max_gap"] = previous["state"][IMU_PARAMETERS:LOG_SCALE], math.inf
        node["imu_position"] = self.camera_from_imu[:3, 3]
        if len(self.buffer.samples):
            preintegration.preintegrate_samples(
                self.buffer.samples,
                stamp - interval,
                stamp,
                self.camera_from_imu,
                self._acceleration_unit,
                (
                    self._noise_gain * config.gyroscope_noise_density,
                    self._noise_gain**0.5 * config.accelerometer_noise_density,
                ),
                imu,
            )
        return bool(imu["max_gap"] < _MAX_GAP_S)

    def is_covered(self, node: Node) -> bool:
        """Whether the samples have reached the end of the node's interval."""
        samples = self.buffer.samples
        end = node["stamp"] + node["imu"]["parameters"][preintegration.TIME_OFFSET]
        return len(samples) > 0 and bool(samples[-1, STAMP] > end - 0.003)

    def check_consistency(
        self, node: Node, time: float, has_conflict: bool, is_overruled: bool
    ) -> bool:
        """Compare the IMU with a node's trusted visual motion. False if the IMU is now excluded."""
        interval, imu = float(node["interval"]), node["imu"]
        weight = min(1.0 - math.exp(-interval / _CONFLICT_TIME_CONSTANT_S), 0.1)
        self._conflict_fraction += weight * (has_conflict - self._conflict_fraction)
        rates = np.array([imu["delta"][:3], se3_log(node["visual_motion"])[3:]]) / interval
        rates[0] += imu["parameters"][:3]
        self._moments += weight * (rates @ rates.T - self._moments)
        if math.isfinite(self.innovation):
            excess = min(self.innovation, _MAX_ADAPTED_INNOVATION) - _TARGET_INNOVATION
            gain = self._noise_gain * math.exp(
                excess * (_GAIN_RISE_RATE if excess > 0 else _GAIN_DECAY_RATE)
            )
            self._noise_gain = min(max(gain, 1.0), _MAX_NOISE_GAIN)
        self._overruled_count *= math.exp(-interval / _OVERRULED_TIME_CONSTANT_S)
        if is_overruled and self._agreed_time > _MIN_EPISODE_GAP_S:
            self._overruled_count += 1.0
        if is_overruled:
            self._agreed_time = 0.0
        elif not has_conflict:
            self._agreed_time += interval
            self._agreed_rotation += math.hypot(*rates[1].tolist()) * interval
            if self.is_rotation_validated:
                self._fault = None
        is_bounded = (abs(node["state"][IMU_PARAMETERS:LOG_SCALE]) < _PARAMETER_LIMITS).all()
        is_rarely_overruled = self._overruled_count < _MAX_OVERRULED_COUNT
        if is_bounded and is_rarely_overruled and self._conflict_fraction < _MAX_CONFLICT_FRACTION:
            return True
        self._fault, self.is_started = self._identify_fault(float(node["stamp"])), False
        self._retry_time, self._retry_delay = time + self._retry_delay, 2.0 * self._retry_delay
        return False

    @property
    def is_on_probation(self) -> bool:
        """Whether it has contradicted the camera, and has not been validated since."""
        return self._fault is not None and self._retry_delay > _INITIAL_RETRY_DELAY_S

    def collect_findings(self, time: float, is_used: bool) -> list[Finding]:
        if self.is_started and not self.is_on_probation:
            self._fault = None
        if self._fault is not None:
            return [self._fault]
        if is_used or self._covered_time is None:
            self._covered_time = time
        if time - self._covered_time > _DROPOUT_WARNING_S:
            return [codes.IMU_DROPOUT.make_finding(seconds=time - self._covered_time)]
        return [codes.IMU_IN_G.make_finding()] if self._acceleration_unit != 1.0 else []

    def _identify_fault(self, stamp: float) -> Finding:
        (gyroscope_power, product), (_, camera_power) = self._moments.tolist()
        rates = self.buffer.get_interval(stamp - _UNIT_WINDOW_S, stamp)[
            :, ANGULAR_VELOCITY:ACCELERATION
        ]
        ratio = math.sqrt(gyroscope_power / (camera_power + 1e-12))
        is_saturated = abs(rates).max(initial=0.0) > _MAX_RATE_RAD_S
        if is_saturated or not 1.0 / _MAX_RATE_RATIO < ratio < _MAX_RATE_RATIO:
            return codes.IMU_RATE_UNIT.make_finding(ratio=ratio)
        mismatch = gyroscope_power - 2.0 * product + camera_power
        is_rotation = mismatch > _MAX_ROTATION_MISMATCH**2 * camera_power
        return codes.IMU_MOUNTING.make_finding(
            quantity="rotation" if is_rotation else "acceleration"
        )
