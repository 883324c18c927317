"""Visual odometry with loop closure, relocalisation and saved maps."""

import inspect
import os
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError, ParameterError
from ransac_perception.geometry.camera import Camera
from ransac_perception.jit.clock import compute_deadline
from ransac_perception.locking import synchronized
from ransac_perception.odometry.config import OdometerConfig
from ransac_perception.odometry.observations import Features
from ransac_perception.odometry.result import Odometry, State
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.relocalization.extraction import FrameImages
from ransac_perception.relocalization.localizer import Localizer
from ransac_perception.relocalization.map_file import read_map
from ransac_perception.relocalization.result import Loop, SlamResult

FEATURES_REFUSAL = "loop_closure needs images, so it is not available in features mode"
_MIN_QUERY_TRACKS = 15  # an image with fewer is covered or dark
_ODOMETER_ARGUMENTS = list(inspect.signature(VisualOdometer).parameters)[:-1]


class VisualSlam(VisualOdometer):
    """A `VisualOdometer` that also builds a map, closes loops and finds its pose in the map.

    >>> slam = VisualSlam(K, "rgbd", map_file="site.map")  # doctest: +SKIP
    >>> slam.track(stamp, image, depth=depth).map_pose  # doctest: +SKIP

    `map_file` is a file that `save_map` wrote. Without it, the map frame is the base's first pose.
    """

    def __init__(
        self,
        camera: Camera | ArrayLike,
        mode: str | None = None,
        *,
        map_file: str | os.PathLike[str] | None = None,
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
        arguments = dict(locals())
        if mode == "features":
            raise ParameterError(FEATURES_REFUSAL)
        forwarded = {name: arguments[name] for name in _ODOMETER_ARGUMENTS}
        super().__init__(**forwarded, **unknown_parameters)
        self.localizer = Localizer(None if map_file is None else read_map(map_file))
        self._expects_depth = mode not in (None, "mono")

    @property
    def loops(self) -> list[Loop]:
        """The loops and relocalisations of this run that the pose graph has kept."""
        return self.localizer.get_loops()

    @synchronized
    def reset(self) -> None:
        """Restart the odometry from the origin. The map is kept, and the camera relocalises."""
        super().reset()
        self.localizer.end_segment()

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
    ) -> SlamResult:
        """As `VisualOdometer.track`. Mapping work that `deadline_ms` cuts off continues later."""
        deadline = compute_deadline(deadline_ms)
        result = super().track(
            stamp,
            image,
            right=right,
            depth=depth,
            points=points,
            prior=prior,
            prior_covariance=prior_covariance,
            secondary_delay=secondary_delay,
            deadline_ms=deadline_ms,
        )
        has_depth = right is not None or depth is not None or points is not None
        self._expects_depth |= has_depth
        tracked = self.tracked
        is_usable = (
            has_depth == self._expects_depth
            and tracked is not None
            and len(tracked.tracks.ids) >= _MIN_QUERY_TRACKS
            and not (tracked.frozen and result.state is State.DEAD_RECKONING)  # the image is stale
        )

        def copy_images() -> FrameImages:
            images = self.tracker.get_images()
            return FrameImages(
                images.left.copy(),
                None if right is None else np.array(images.right),
                self.rig.baseline,
                images.view,
                images.valid_mask,
                self.tracker.make_depth_lookup(None if depth is None else np.array(depth), points),
            )

        return self._add_map_pose(result, copy_images if is_usable else None, deadline)

    @synchronized
    def propagate(
        self,
        stamp: float,
        *,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
    ) -> SlamResult:
        """As `VisualOdometer.propagate`. Without an image there is no `map_pose`."""
        result = super().propagate(stamp, prior=prior, prior_covariance=prior_covariance)
        return self._add_map_pose(result, None, deadline=0.0)

    def track_features(
        self,
        stamp: float,
        features: Features,
        *,
        prior: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
        deadline_ms: float | None = None,
    ) -> NoReturn:
        """Refused, since place recognition needs images."""
        raise InputError(FEATURES_REFUSAL)

    def get_optimized_trajectory(self) -> tuple[np.ndarray, np.ndarray]:
        """The stamps (N,) and map_from_base (N, 4, 4) of every frame that had a metric pose."""
        return self.localizer.compute_trajectory()

    def save_map(self, path: str | os.PathLike[str]) -> None:
        """Write the map to `path` atomically. `track` may run in another thread meanwhile."""
        self.localizer.save_map(path)

    def _add_map_pose(
        self, result: Odometry, copy_images: Callable[[], FrameImages] | None, deadline: float
    ) -> SlamResult:
        base_from_camera = self.base_from_camera @ self.rig.camera_from_ideal
        return self.localizer.process_frame(
            result, self.odom_shift, base_from_camera, copy_images, deadline
        )
