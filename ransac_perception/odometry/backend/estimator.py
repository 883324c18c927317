"""`TrackOdometer`: features, IMU samples and wheel poses in; the base's pose and health out."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes import odometry as codes
from ransac_perception.geometry.se3 import (
    IDENTITY_POSE,
    invert_pose,
)
from ransac_perception.motion.imu_preintegration import TIME_OFFSET
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.frame_fusion import FrameFusion
from ransac_perception.odometry.backend.motion_prediction import MotionSample
from ransac_perception.odometry.backend.motion_segmentation import propagate_labels
from ransac_perception.odometry.backend.state_propagation import (
    FrameState,
    StatePropagator,
)
from ransac_perception.odometry.backend.timestamps import FrameTime
from ransac_perception.odometry.backend.visual_estimator import (
    VisualEstimator,
)
from ransac_perception.odometry.backend.wheel_fusion import WheelReading
from ransac_perception.odometry.observations import (
    Features,
    LandmarkPrediction,
    Pinhole,
    TrackerFeedback,
    Tracks,
)
from ransac_perception.odometry.result import Odometry, State
from ransac_perception.validation import validate_matrix, validate_pose

DEFAULT_BASE_FROM_CAMERA = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


class _Prediction(NamedTuple):
    stamp: float
    frame: FrameState
    sample: MotionSample


class TrackOdometer:
    """One odometer for every mode: they differ only in which features come with a depth.

    `base_from_camera` defaults to a level camera that faces forward, and `start`, the first
    odom_from_base, to the origin. `expects_depth` withholds unscaled poses while depth is absent.
    """

    def __init__(
        self,
        pinhole: Pinhole,
        config: BackendConfig | None = None,
        base_from_camera: np.ndarray | None = None,
        start: np.ndarray | None = None,
        expects_depth: bool = False,
    ) -> None:
        config = config or BackendConfig()
        self._propagator = StatePropagator(config, DEFAULT_BASE_FROM_CAMERA)
        self._base_from_imu = IDENTITY_POSE
        self._visual = VisualEstimator(pinhole, config)
        self._fusion = FrameFusion(self._propagator, self._visual, pinhole, expects_depth)
        self._prediction: _Prediction | None = None
        self.base_from_camera = (
            DEFAULT_BASE_FROM_CAMERA if base_from_camera is None else base_from_camera
        )
        if start is not None:
            self.set_pose(validate_pose("start", start))

    @property
    def config(self) -> BackendConfig:
        return self._visual.config

    @config.setter
    def config(self, config: BackendConfig) -> None:
        self._visual.config = self._propagator.config = config

    @property
    def base_from_camera(self) -> np.ndarray:
        return self._propagator.base_from_camera

    @base_from_camera.setter
    def base_from_camera(self, pose: np.ndarray) -> None:
        self._propagator.base_from_camera = validate_pose("base_from_camera", pose)
        self._update_imu_mounting()

    @property
    def base_from_imu(self) -> np.ndarray:
        return self._base_from_imu

    @base_from_imu.setter
    def base_from_imu(self, pose: np.ndarray) -> None:
        self._base_from_imu = validate_pose("base_from_imu", pose)
        self._update_imu_mounting()

    @property
    def pose(self) -> np.ndarray:
        """The last odom_from_base."""
        return self._fusion.output.pose.copy()

    @property
    def odom_shift(self) -> np.ndarray:
        """The product of the odom frame's jumps."""
        return self._fusion.output.shift.copy()

    @property
    def feedback(self) -> TrackerFeedback:
        return self._visual.feedback

    def set_pinhole(self, pinhole: Pinhole) -> None:
        """Replace the camera. Call this only before the first features."""
        clock, self._visual = self._visual.clock, VisualEstimator(pinhole, self.config)
        self._visual.clock = clock
        self._fusion.set_visual_estimator(self._visual, pinhole)

    def set_pose(self, pose: ArrayLike, covariance: ArrayLike | None = None) -> None:
        """Make `pose` the last frame's odom_from_base. All other state is kept."""
        covariance = (
            np.zeros((6, 6))
            if covariance is None
            else _validate_covariance("covariance", covariance)
        )
        self._fusion.set_pose(validate_pose("pose", pose), covariance)
        self._prediction = None

    def add_imu(
        self, stamps: ArrayLike, angular_velocity: ArrayLike, linear_acceleration: ArrayLike
    ) -> None:
        imu = self._propagator.imu
        imu.buffer.add_samples(stamps, angular_velocity, linear_acceleration)
        imu.has_samples |= len(imu.buffer.samples) > 0
        self._prediction = None

    def predict_landmarks(
        self,
        stamp: float,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
    ) -> LandmarkPrediction:
        """Where the landmarks should be in the next frame, which must have the same arguments."""
        self._prediction = self._predict_state(stamp, prior, prior_covariance)
        return self._visual.predict_landmarks(self._prediction.sample)

    def track(
        self,
        stamp: float,
        features: Features | None,
        prior: ArrayLike | None = None,
        deadline: float = math.inf,
        prior_covariance: ArrayLike | None = None,
    ) -> Odometry:
        """Process one frame; `features` is None if it has no usable image.

        `prior` is odom_from_base by wheel odometry, and `deadline` is a monotonic time.
        """
        prediction, self._prediction = self._prediction, None
        if prediction is None or prediction.stamp != stamp:
            prediction = self._predict_state(stamp, prior, prior_covariance)
        observations = None if features is None else self._visual.read_features(features)
        frame_time, result = self._visual.clock.add_stamp(stamp), Odometry(stamp, State.STARTING)
        visual = None
        if observations is None:
            self._visual.skip_frame(frame_time)
        else:
            visual = self._visual.track_frame(
                *observations, frame_time, prediction.sample, deadline
            )
        self._fusion.process_frame(result, visual, frame_time, prediction.frame, prediction.sample)
        if visual is not None:
            result.trials = visual.budget.trials
            if visual.budget.main is not None:
                result.trials_needed, result.stop = (
                    visual.budget.main.trials_needed,
                    visual.budget.main.stop,
                )
        result.values["landmarks"] = len(self._visual.pose_tracker.map)
        self._report_sensors(result, frame_time, prediction.frame)
        return result

    def _update_imu_mounting(self) -> None:
        imu, camera_from_imu = (
            self._propagator.imu,
            invert_pose(self.base_from_camera) @ self._base_from_imu,
        )
        if abs(camera_from_imu - imu.camera_from_imu).max() > 1e-3:
            imu.stop_fusion()
        imu.camera_from_imu, self._prediction = camera_from_imu, None

    def _predict_state(
        self, stamp: float, prior: ArrayLike | None, prior_covariance: ArrayLike | None
    ) -> _Prediction:
        wheels = None
        if prior is not None:
            variances = None
            if prior_covariance is not None:
                variances = _validate_covariance("prior_covariance", prior_covariance).diagonal()
            wheels = WheelReading(validate_pose("prior", prior), variances)
        frame = self._fusion.predict_frame(self._visual.clock.convert_stamp(stamp), wheels)
        return _Prediction(stamp, frame, self._propagator.make_sample(frame))

    def _report_sensors(self, result: Odometry, frame_time: FrameTime, frame: FrameState) -> None:
        propagator = self._propagator
        imu, wheels, node = (
            propagator.imu,
            propagator.wheels,
            propagator.smoother.get_node(propagator.last.node_index),
        )
        factors = int(node["factors"]) if propagator.last.time == frame_time.time else 0
        if imu.has_samples:
            imu.buffer.discard_history(frame_time.stamp)
            is_available = bool(frame.available & layout.IMU_FACTORS) or frame_time.interval is None
            result.findings += imu.collect_findings(frame_time.time, is_available)
            result.values |= {
                "imu_used": float(factors & layout.IMU_FACTORS > 0),
                "imu_innovation": imu.innovation,
                "imu_time_offset_ms": 1e3
                * float(node["state"][layout.IMU_PARAMETERS + TIME_OFFSET]),
            }
        if wheels.has_started:
            if wheels.is_slipping and frame.wheels is not None:
                result.findings.append(codes.WHEELS_DISAGREE.make_finding())
            result.values |= {
                "wheels_used": float(factors & layout.WHEEL_FACTOR > 0),
                "wheel_innovation": wheels.innovation,
                "wheel_scale": float(node["state"][layout.WHEEL_SCALE]),
            }


def _validate_covariance(name: str, value: ArrayLike) -> np.ndarray:
    """A symmetric, positive semi-definite copy of a 6x6 matrix."""
    matrix = validate_matrix(name, value, 6)
    if not np.count_nonzero(matrix - np.diag(matrix.diagonal())):
        return np.maximum(matrix, 0.0)
    eigenvalues, eigenvectors = np.linalg.eigh(0.5 * (matrix + matrix.T))
    return (eigenvectors * np.maximum(eigenvalues, 0.0)) @ eigenvectors.T


def warm_up() -> None:
    """Load or compile every kernel that a `TrackOdometer` calls."""
    points = np.random.default_rng(0).uniform((-9.0, -2.0, 12.0), (9.0, 2.0, 20.0), (60, 3))
    points[::2, 1] = 2.0  # the ground plane
    odometer = TrackOdometer(Pinhole(300, 300, 0, 0, 100, 100), BackendConfig(camera_height=2.0))
    odometer.add_imu(np.arange(40) / 10, np.zeros((40, 3)), np.full((40, 3), (0.0, 0.0, 9.8)))
    for index in range(4):
        points -= (1.0, 0.0, 0.5)
        odometer.predict_landmarks(index)
        odometer.track(index, Tracks(np.arange(60), 300.0 * points[:, :2] / points[:, 2:]))
    odometer = TrackOdometer(Pinhole(300, 300, 0, 0, 100, 100))
    for index in range(3):
        points -= (1.0, 0.0, 0.5)
        pixels = 300.0 * points[:, :2] / points[:, 2:]
        odometer.track(index, Tracks(np.arange(60), pixels, depth=points[:, 2]))
    propagate_labels(np.zeros((1, 5)), np.zeros(1))
