"""Obtain and maintain the metres per map unit: from depth, wheels, an IMU or the ground plane."""

import math

import numpy as np

from ransac_perception.geometry.se3 import (
    compute_relative_pose,
    compute_translation_norm,
    make_rotation_from_z,
    scale_translation,
)
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.ground_scale import estimate_camera_height
from ransac_perception.odometry.backend.inertial_initialization import (
    InertialAlignment,
    InertialInitializer,
)
from ransac_perception.odometry.backend.initialization import EstimationMethod
from ransac_perception.odometry.backend.motion_prediction import (
    MotionSample,
    compute_wheel_motion,
    unproject_points,
)
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate
from ransac_perception.odometry.backend.ransac_budget import RansacBudget
from ransac_perception.odometry.backend.smoother import (
    HELD_SIGMA,
    UNKNOWN_SPEED_SIGMA_M_S,
    get_sigma,
    reset_marginal,
    set_prior,
)
from ransac_perception.odometry.backend.smoother_state import LOG_SCALE, Node
from ransac_perception.odometry.backend.state_propagation import (
    TRANSLATION_FACTORS,
    StatePropagator,
)

# Standard deviations of the scale, as fractions of it.
_DRIFT_SIGMA = 0.01  # after all landmarks have been replaced once
_NEW_MAP_SIGMA = 0.3
_INITIAL_SIGMA = 0.1
_GROUND_SIGMA = 0.05
_MAX_CONFIRMED_SIGMA = 0.15
_GROUND_LOSS_SCALE = 0.08  # of the Cauchy loss
_DIRECTION_SIGMA_RAD = 0.02  # of the displacement before the scale was known
_MIN_SENSOR_DISTANCE_M = 0.02
_MAX_UNMEASURED_KEYFRAMES = 60
_ALIGNMENT_GRAVITY_SIGMA_M_S2 = 0.3
_ALIGNMENT_VELOCITY_SIGMA_M_S = 0.1
_ALIGNMENT_VELOCITY_RATIO = 0.2


class ScaleEstimator:
    """Until `propagator.is_scaled`, the smoother's lengths are map units, without a lever arm."""

    def __init__(self, propagator: StatePropagator) -> None:
        self._propagator = propagator
        self.origin = np.eye(4)  # the last pose that is not in map units
        self.has_unscaled_motion = False
        self._initializer = InertialInitializer()
        self._distances = np.zeros(2)  # by the wheels and by the camera, while unscaled
        self._ground_log_scale: float | None = None
        self._unmeasured_keyframes = 0

    def get_unconfirmed_sigma(self, node: Node) -> float | None:
        """The scale's standard deviation, if no sensor currently confirms the scale."""
        sigma = get_sigma(node, LOG_SCALE)
        is_recent = self._unmeasured_keyframes < _MAX_UNMEASURED_KEYFRAMES
        return None if is_recent and sigma < _MAX_CONFIRMED_SIGMA else sigma

    def add_factors(
        self,
        estimate: PoseEstimate,
        sample: MotionSample,
        is_metric: bool,
        turnover: float,
        budget: RansacBudget,
    ) -> None:
        """Set the scale's process model and ground-height factor in the newest node."""
        propagator, self._ground_log_scale = self._propagator, None
        node, height = propagator.smoother.newest, propagator.config.camera_height
        if is_metric:
            set_prior(node, LOG_SCALE, 0.0, HELD_SIGMA)
            self._unmeasured_keyframes = 0
            return
        if height > 0.0 and estimate.is_keyframe and not estimate.is_stationary:
            axes = scale_translation(propagator.base_from_camera, 0.0)
            measured = estimate_camera_height(unproject_points(estimate.points, axes, 1.0), budget)
            self._ground_log_scale = math.log(height / measured) if measured else None
        if not propagator.is_scaled:
            return
        node["process_sigma"][LOG_SCALE] += _DRIFT_SIGMA * math.sqrt(turnover)
        self._unmeasured_keyframes += estimate.is_keyframe
        if origin := estimate.map_origin:
            log_scale, start, end = (
                node["state"][LOG_SCALE],
                origin.sample.predicted_pose,
                sample.predicted_pose,
            )
            if sample.has_translation and start is not None and end is not None:
                metres = compute_translation_norm(compute_relative_pose(end, start))
                units = compute_translation_norm(compute_relative_pose(estimate.pose, origin.pose))
                if metres > _MIN_SENSOR_DISTANCE_M and units > 0.0:
                    log_scale = math.log(metres / units)
            set_prior(node, LOG_SCALE, log_scale, _NEW_MAP_SIGMA)
            self._unmeasured_keyframes = _MAX_UNMEASURED_KEYFRAMES
        if self._ground_log_scale is not None:
            innovation = self._ground_log_scale - node["state"][LOG_SCALE]
            node["factors"] |= layout.GROUND_HEIGHT_FACTOR
            node["measured_log_scale"] = self._ground_log_scale
            node["log_scale_sigma"] = _GROUND_SIGMA * math.hypot(
                1.0, innovation / _GROUND_LOSS_SCALE
            )
        if node["factors"] & (TRANSLATION_FACTORS | layout.GROUND_HEIGHT_FACTOR):
            self._unmeasured_keyframes = 0

    def acquire_scale(self, estimate: PoseEstimate, start: MotionSample, end: MotionSample) -> None:
        """Convert the smoother to metres, if the solved newest node completes a measurement."""
        node = self._propagator.smoother.newest
        has_translation = estimate.method is not EstimationMethod.ROTATION
        self.has_unscaled_motion |= has_translation
        is_continuous = has_translation and estimate.motion is not None
        if estimate.map_origin or not (is_continuous and node["factors"] & layout.GYROSCOPE_FACTOR):
            self._initializer = InertialInitializer()
        elif alignment := self._initializer.add_node(node):
            self.convert_to_metres(alignment.metres_per_unit, alignment)
            return
        wheel_motion = compute_wheel_motion(start, end)
        if wheel_motion is not None and is_continuous:
            self._distances += list(
                map(compute_translation_norm, (wheel_motion, node["visual_motion"]))
            )
        if self._distances[0] > 5.0 * _MIN_SENSOR_DISTANCE_M and self._distances[1] > 0.0:
            self.convert_to_metres(self._distances[0] / self._distances[1])
        elif self._ground_log_scale is not None:
            self.convert_to_metres(math.exp(self._ground_log_scale))

    def convert_to_metres(self, scale: float, alignment: InertialAlignment | None = None) -> None:
        """Multiply the last node's lengths by `scale`, and add the camera's lever arm."""
        propagator = self._propagator
        node, propagator.is_scaled = propagator.fix_node(), True
        propagator.last = propagator.last._replace(has_velocity=False)
        if self.has_unscaled_motion:
            pose, origin = node["pose"].copy(), self.origin[:3, 3]
            displacement = scale * (pose[:3, 3] - origin)
            displacement += (self.origin - pose)[:3, :3] @ propagator.base_from_camera[:3, 3]
            if alignment is not None and not propagator.config.planar:
                up = -(pose @ propagator.base_from_camera)[:3, :3] @ alignment.gravity
                tilt = make_rotation_from_z(*up.tolist()).T
                pose, displacement = tilt @ pose, tilt[:3, :3] @ displacement
            pose[:3, 3], covariance = origin + displacement, np.zeros((6, 6))
            covariance[:3, :3] = _DIRECTION_SIGMA_RAD**2 * (displacement @ displacement) * np.eye(3)
            covariance[3:, 3:] = node["pose_covariance"][3:, 3:].trace() / 3.0 * np.eye(3)
            propagator.smoother.set_pose(pose, covariance)
            reset_marginal(node, LOG_SCALE, math.log(scale), _INITIAL_SIGMA)
            node["pose_by_state"][:3, LOG_SCALE] = displacement
            node["pose_covariance"][:3, :3] += _INITIAL_SIGMA**2 * np.outer(
                displacement, displacement
            )
        if alignment is not None:
            speed = float(np.linalg.norm(alignment.velocity))
            sigma = _ALIGNMENT_VELOCITY_SIGMA_M_S + _ALIGNMENT_VELOCITY_RATIO * speed
            mean = np.concatenate([alignment.velocity, alignment.gravity])
            reset_marginal(
                node, layout.VELOCITY, mean, np.repeat([sigma, _ALIGNMENT_GRAVITY_SIGMA_M_S2], 3)
            )
        else:
            reset_marginal(node, layout.VELOCITY, np.zeros(3), UNKNOWN_SPEED_SIGMA_M_S)
            propagator.imu.stop_fusion()
