"""Visual odometry for every kind of camera: images or features in, pose and health out."""

import dataclasses
import math
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError, ParameterError
from ransac_perception.geometry.camera import Camera
from ransac_perception.jit.clock import compute_deadline
from ransac_perception.locking import InstanceLock, synchronized
from ransac_perception.odometry.backend import estimator as backend
from ransac_perception.odometry.backend.estimator import DEFAULT_BASE_FROM_CAMERA, TrackOdometer
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.config import OdometerConfig
from ransac_perception.odometry.frontend import tracker
from ransac_perception.odometry.frontend.tracker import FeatureTracker, TrackingResult
from ransac_perception.odometry.guided_tracker import get_usable_tracks
from ransac_perception.odometry.observations import Features, validate_features
from ransac_perception.odometry.result import Odometry
from ransac_perception.parameters.declarations import format_unknown_name
from ransac_perception.validation import validate_pose

# Each mode, and the keyword of `track` that provides its depth.
MODES = {"stereo": "right", "rgbd": "depth", "lidar": "points", "mono": None, "features": None}


class VisualOdometer:
    """The pose of a robot's base from its camera, and from its IMU and wheels if they are given.

    >>> odometer = VisualOdometer(K, "stereo", baseline=0.12)  # doctest: +SKIP
    >>> odometer.track(stamp, left, right=right).pose  # doctest: +SKIP

    `camera` is a `Camera` or a 3x3 K. A stereo pair has `baseline` if it is rectified, and else
    `right` and `right_from_left`. `base_from_camera` (4x4) is the optical frame's pose on the
    robot, by default level and facing forward. `base_from_imu` defaults to the identity. `mask` is
    zero where the image is to be ignored. `start` is the first pose. The keywords after `config`
    override its fields. An odometer can be copied, pickled and called from several threads.
    """

    def __init__(
        self,
        camera: Camera | ArrayLike,
        mode: str | None = None,
        *,
        baseline: float | None = None,
        right: Camera | ArrayLike | None = None,
        right_from_left: ArrayLike | None = None,
        base_from_camera: ArrayLike | None = None,
        base_from_imu: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        start: ArrayLike | None = None,
        config: OdometerConfig | None = None,
        max_features: int | None = None,
        min_depth: float | None = None,
        max_depth: float | None = None,
        max_trials: int | None = None,
        confidence: float | None = None,
        seed: int | None = None,
        min_inliers: int | None = None,
        camera_height: float | None = None,
        planar: bool | None = None,
        gyroscope_noise_density: float | None = None,
        accelerometer_noise_density: float | None = None,
        gyroscope_random_walk: float | None = None,
        accelerometer_random_walk: float | None = None,
        **unknown_parameters: NoReturn,
    ) -> None:
        arguments = locals()
        self._lock = InstanceLock()
        self.rig = Rig(camera, baseline=baseline, right=right, right_from_left=right_from_left)
        if mode is not None and mode not in MODES:
            raise ParameterError(format_unknown_name("mode", mode, MODES))
        if mode == "stereo" and self.rig.right is None:
            raise InputError("stereo mode needs baseline or right_from_left")
        self.mode = mode
        names = (field.name for field in dataclasses.fields(OdometerConfig))
        changes = {name: arguments[name] for name in names if arguments.get(name) is not None}
        self._config = (config or OdometerConfig()).apply_changes(changes | unknown_parameters)
        self._tracker = FeatureTracker(self.rig, self._config, mask)
        self._size: tuple[int, ...] = self.rig.size
        self._create_backend(base_from_camera, base_from_imu)
        if start is not None:
            self._backend.set_pose(validate_pose("start", start))

    def _create_backend(
        self, base_from_camera: ArrayLike | None, base_from_imu: ArrayLike | None
    ) -> None:
        expects_depth = self.mode is not None and MODES[self.mode] is not None
        pinhole = self.rig.make_pinhole(self._size)
        self._backend = TrackOdometer(pinhole, self._config, expects_depth=expects_depth)
        self.base_from_camera = base_from_camera
        self.base_from_imu = base_from_imu
        self._last: Odometry | None = None

    @property
    def config(self) -> OdometerConfig:
        """May be replaced between frames."""
        return self._config

    @config.setter
    @synchronized
    def config(self, config: OdometerConfig) -> None:
        self._config = self._tracker.config = self._backend.config = config

    @property
    def base_from_camera(self) -> np.ndarray:
        """May be replaced between frames."""
        return self._base_from_camera

    @base_from_camera.setter
    @synchronized
    def base_from_camera(self, pose: ArrayLike | None) -> None:
        given = DEFAULT_BASE_FROM_CAMERA if pose is None else pose
        self._base_from_camera = validate_pose("base_from_camera", given)
        self._backend.base_from_camera = self._base_from_camera @ self.rig.camera_from_ideal

    @property
    def base_from_imu(self) -> np.ndarray:
        """May be replaced between frames; a change restarts the estimate of the IMU's biases."""
        return self._backend.base_from_imu

    @base_from_imu.setter
    @synchronized
    def base_from_imu(self, pose: ArrayLike | None) -> None:
        self._backend.base_from_imu = validate_pose(
            "base_from_imu", np.eye(4) if pose is None else pose
        )

    @property
    def pose(self) -> np.ndarray:
        """The last known odom_from_base."""
        return self._backend.pose

    @property
    def odom_shift(self) -> np.ndarray:
        """The product of the jumps from `set_pose` and from levelling to the IMU's gravity.

        `inv(odom_shift) @ result.pose` is continuous.
        """
        return self._backend.odom_shift

    @property
    def tracker(self) -> FeatureTracker:
        return self._tracker

    @property
    def tracked(self) -> TrackingResult | None:
        """The tracker's result for the last image, in the rig's ideal camera."""
        return self._tracker.last

    @synchronized
    def reset(self) -> None:
        """Clear the map and all other state, and start again from the origin."""
        self._tracker.reset()
        self._create_backend(self.base_from_camera, self.base_from_imu)

    @synchronized
    def set_pose(self, pose: ArrayLike, covariance: ArrayLike | None = None) -> None:
        """Make `pose` (4x4) the last frame's odom_from_base, with a 6x6 `covariance` or exactly.

        The map, the velocity and the biases are kept. With an IMU, roll and pitch follow gravity.
        """
        self._backend.set_pose(pose, covariance)
        self._last = None

    @synchronized
    def add_imu(
        self, stamps: ArrayLike, angular_velocity: ArrayLike, linear_acceleration: ArrayLike
    ) -> None:
        """IMU samples: (N,) seconds on the frames' clock, (N, 3) rad/s and (N, 3) m/s^2.

        N may be 0. Samples may be ahead of the next frame, up to 0.5 s late, or in any order.
        """
        self._backend.add_imu(stamps, angular_velocity, linear_acceleration)

    @synchronized
    def track(
        self,
        stamp: float,
        image: ArrayLike,
        *,
        right: ArrayLike | None = None,
        depth: ArrayLike | None = None,
        points: ArrayLike | None = None,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
        secondary_delay: float = 0.0,
        deadline_ms: float | None = None,
    ) -> Odometry:
        """One frame, at `stamp` seconds. Any frame may lack its `right`, `depth` or `points`.

        `depth` is in metres and registered to the image; `points` (N, 3) are in its optical frame.
        `secondary_delay` is the seconds by which `right` or `depth` was captured after `image`.
        `prior` is wheel odometry's odom_from_base (4x4) at `stamp`, with its 6x6 covariance.
        """
        deadline = _compute_frame_deadline(stamp, deadline_ms)
        for name, given in (("right", right), ("depth", depth), ("points", points)):
            if given is not None and self.mode is not None and name != MODES[self.mode]:
                raise InputError(f"{self.mode} mode does not take {name}")
        tracked = self._tracker.track(
            image,
            right=right,
            depth=depth,
            points=points,
            stamp=stamp,
            secondary_delay=secondary_delay,
            deadline=deadline,
            prediction=self._backend.predict_landmarks(stamp, prior, prior_covariance),
            detect_features=self._backend.feedback.needs_keyframe,
        )
        if self._tracker.size and self._tracker.size != self._size:  # known from the first image
            self._size = self._tracker.size
            self._backend.set_pinhole(self.rig.make_pinhole(self._size))
        tracks = None if tracked.frozen else get_usable_tracks(tracked)
        result = self._process_features(stamp, tracks, prior, prior_covariance, deadline)
        if tracked.frozen and result.pose is None and self._last is not None:
            # The robot may be moving, so its twist is unknown rather than zero.
            held = dataclasses.replace(self._last, stamp=stamp, twist=None, twist_covariance=None)
            return dataclasses.replace(held, findings=tracked.findings + held.findings)
        if not tracked.frozen:
            self._tracker.remove_tracks(self._backend.feedback.drop)
        if tracked.impaired and result.inlier_fraction * tracked.found_fraction >= 0.0:
            # Features that the tracker lost never reach RANSAC, so they count as outliers here.
            result.inlier_fraction *= tracked.found_fraction
        if tracked.is_depth_suspect:
            result.twist = result.twist_covariance = None
        result.findings = tracked.findings + result.findings
        result.values |= {"features": len(tracked.tracks.ids), "found": tracked.found_fraction}
        self._last = None if tracked.frozen else result
        return result

    @synchronized
    def track_features(
        self,
        stamp: float,
        features: Features,
        *,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
        deadline_ms: float | None = None,
    ) -> Odometry:
        """One frame of features from any matcher, in the real cameras' pixels."""
        deadline = _compute_frame_deadline(stamp, deadline_ms)
        ideal = validate_features(features) if features is None else self.rig.to_ideal(features)
        return self._process_features(stamp, ideal, prior, prior_covariance, deadline)

    @synchronized
    def propagate(
        self,
        stamp: float,
        *,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
    ) -> Odometry:
        """A frame without a usable image. It has a pose only if the IMU or the wheels give one."""
        deadline = _compute_frame_deadline(stamp, None)
        return self._process_features(stamp, None, prior, prior_covariance, deadline)

    def _process_features(
        self,
        stamp: float,
        features: Features | None,
        prior: ArrayLike | None,
        prior_covariance: ArrayLike | None,
        deadline: float,
    ) -> Odometry:
        result = self._backend.track(stamp, features, prior, deadline, prior_covariance)
        result.pixels = self.rig.left.to_raw(result.pixels)
        return result


def _compute_frame_deadline(stamp: float, deadline_ms: float | None) -> float:
    """The monotonic deadline of a frame that starts now. Also validates `stamp`."""
    if not math.isfinite(stamp):
        raise InputError(f"stamp must be a finite number of seconds, not {stamp}")
    return compute_deadline(deadline_ms)


def warm_up(mode: str | None = None) -> None:
    """Load or compile every kernel that `mode` can need, by default those of all modes."""
    tracker.warm_up(mode)
    backend.warm_up()
