"""The front end: images to feature tracks, optionally guided by the back end's prediction."""

import math
import statistics
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError
from ransac_perception.geometry.camera import Camera, PinholeView
from ransac_perception.jit import get_monotonic_time
from ransac_perception.locking import InstanceLock, synchronized
from ransac_perception.odometry.camera_rig import Rig, check_intrinsics
from ransac_perception.odometry.config import TrackerConfig
from ransac_perception.odometry.frontend import depth_validation
from ransac_perception.odometry.frontend.corner_detection import DepthSampler, GridFeatureDetector
from ransac_perception.odometry.frontend.depth_association import (
    DepthImage,
    ProjectedScan,
    check_depth_count,
)
from ransac_perception.odometry.frontend.depth_validation import DepthValidator
from ransac_perception.odometry.frontend.feature_store import BODY, PATTERN, SCENE, FeatureStore
from ransac_perception.odometry.frontend.fixed_features import label_fixed_features
from ransac_perception.odometry.frontend.image_preprocessing import (
    ImagePreprocessor,
    validate_image,
)
from ransac_perception.odometry.frontend.image_quality import (
    ImageQualityMonitor,
    is_textureless,
)
from ransac_perception.odometry.frontend.patch_alignment import make_workspace
from ransac_perception.odometry.frontend.projector_dots import DotSuppressor
from ransac_perception.odometry.frontend.pyramid import build_levels
from ransac_perception.odometry.frontend.repeat_detection import FreezeDetector, RepeatDetector
from ransac_perception.odometry.frontend.stereo_matching import StereoMatcher
from ransac_perception.odometry.frontend.track_propagation import TrackPropagator
from ransac_perception.odometry.observations import LandmarkPrediction, Tracks
from ransac_perception.validation import validate_numeric

_DETECTION_FRACTION = 0.8  # of the target count or the last coverage; below it, detect corners
_MIN_DEADLINE_FEATURES = 60  # a deadline does not reduce the count further
_TIME_FRACTION = 0.6  # of the time to the deadline; the back end gets the rest
_MAX_REACQUIRED_FRACTION = 0.3  # of the target count, the lost landmarks searched for in a frame
_MAX_PATTERN_FRACTION = 0.15  # of the features; wrong depths at edges label a few as a pattern
# The ratio of consecutive frame intervals that shows dropped frames, and scales the predicted flow.
_MIN_GAP_RATIO = 1.8  # less is jitter of the stamps
_MAX_GAP_RATIO = 20.0


class TrackingResult(NamedTuple):
    """One frame's tracks in the rig's ideal camera, and the front end's diagnostics."""

    tracks: Tracks
    findings: list[Finding]
    found_fraction: float  # of the features predicted inside the image; NaN if there were none
    impaired: bool = False  # the image quality is below its baseline
    frozen: bool = False  # the driver repeated an image; `tracks` are the previous frame's
    is_repeat: bool = False  # the image equals the previous one, as also in a noise-free simulator
    is_depth_suspect: bool = False  # the metric scale of `tracks` may be wrong
    is_depth_verified: bool = False  # the depth images have agreed with the image motion
    vertical_disparity: float = math.nan  # the median magnitude in a stereo pair, in pixels


class TrackedImages(NamedTuple):
    """Level 0 of the last frame's pyramids. The next frames overwrite the arrays."""

    left: np.ndarray
    right: np.ndarray | None  # rectified
    view: PinholeView  # from level-0 pixels to the ideal camera
    valid_mask: np.ndarray


class FeatureTracker:
    """Tracks corners through a rig's images. Features avoid the pixels where `mask` is zero."""

    def __init__(
        self, rig: Rig, config: TrackerConfig | None = None, mask: ArrayLike | None = None
    ) -> None:
        self.rig = rig
        self.config = config or TrackerConfig()
        self.size: tuple[int, int] | None = None  # of the images; set by the first one
        self.last: TrackingResult | None = None
        self._lock = InstanceLock()
        self._seconds_per_feature: deque[float] = deque([0.0], maxlen=9)
        self.set_mask(mask)

    @synchronized
    def set_mask(self, mask: ArrayLike | None) -> None:
        """Replace the mask, which may have any resolution. Tracks outside it continue."""
        array = None if mask is None else validate_numeric("mask", mask) != 0
        if array is not None and (array.ndim != 2 or not array.any()):
            raise InputError("mask must be a grey image that is not zero everywhere")
        self._mask = array
        if self.size is not None:
            self._valid_mask = self._images.compute_valid_mask(array)
            self._detector = GridFeatureDetector(self._valid_mask)
            self._quality = ImageQualityMonitor()  # its baseline coverage depends on the mask
            self._detection_coverage = 0

    @synchronized
    def get_images(self) -> TrackedImages:
        """The preprocessed images of the last frame."""
        left, right = self._images.left, self._images.right
        right_image = None if right is None else right.current[0]
        return TrackedImages(left.current[0], right_image, left.view, self._valid_mask)

    def _allocate_buffers(self, size: tuple[int, int]) -> None:
        self._images: ImagePreprocessor = ImagePreprocessor(self.rig, size)
        self.size = size
        self._workspace = make_workspace(self._images.size[0])
        self._bounds = self.rig.compute_bounds(size)
        self._intrinsics_finding = check_intrinsics(self.rig.camera, size)
        self.reset()

    @synchronized
    def reset(self) -> None:
        """Delete all features and baselines."""
        if self.size is None:
            return
        left, right = self._images.left, self._images.right
        self._features = FeatureStore()
        self._propagator = TrackPropagator(self._workspace, left)
        focal_baseline = self.rig.left.K[0, 0] * self.rig.baseline
        self._stereo = (
            StereoMatcher(self._workspace, left, right, focal_baseline) if right else None
        )
        self._image_repeats, self._secondary_repeats = RepeatDetector(), RepeatDetector()
        self._freeze_detector = FreezeDetector()
        self._dots = DotSuppressor(self._images.size)
        self._depth_validator = DepthValidator(left.view)
        self._previous_stamp: float = math.nan
        self._interval_s: float = math.nan
        self._interval_ratio = 1.0
        self.last = None
        self.set_mask(self._mask)

    @synchronized
    def remove_tracks(self, ids: np.ndarray) -> None:
        """Stop tracking the features with `ids`, permanently."""
        if self.size is not None:
            self._features.remove_tracks(ids)

    @synchronized
    def track(
        self,
        image: ArrayLike,
        *,
        right: ArrayLike | None = None,
        depth: ArrayLike | None = None,
        points: ArrayLike | None = None,
        stamp: float | None = None,
        secondary_delay: float = 0.0,
        deadline: float = math.inf,
        prediction: LandmarkPrediction | None = None,
        detect_features: bool = False,
    ) -> TrackingResult:
        """Track one frame. `depth` is in metres, and `points` (N, 3) are in the optical frame.

        `image` has `stamp`, and the stamp of `right` is `secondary_delay` later; both in seconds.
        """
        image = validate_image("image", image, self.size or self.rig.camera.size)
        if self.size is None:
            self._allocate_buffers((image.shape[1], image.shape[0]))
        if right is not None:
            if self._stereo is None:
                raise InputError("a right image needs baseline or right_from_left")
            right = validate_image("right", right, self._images.right_size)
        sample_depth = self.make_depth_lookup(depth, points)
        self._update_interval(stamp)
        is_delay_valid = abs(secondary_delay) < self._interval_s
        stamp_delay = float(secondary_delay) / self._interval_s if is_delay_valid else 0.0
        is_repeat = self._image_repeats.detect_repeat(image)
        secondary = right if right is not None else depth
        is_secondary_repeat = secondary is not None and self._secondary_repeats.detect_repeat(
            np.asarray(secondary)
        )
        if is_repeat and self.last and len(self.last.tracks.ids):
            has_secondary_changed = secondary is not None and not is_secondary_repeat
            if self._freeze_detector.is_frozen(image, has_secondary_changed):
                frozen = codes.FROZEN.make_finding(camera="camera")
                tracks = self.last.tracks
                self.last = TrackingResult(tracks, [frozen], 1.0, frozen=True, is_repeat=True)
                return self.last
        start_time = get_monotonic_time()
        target_count, deadline_finding = self._compute_target_count(deadline - start_time)
        result = self._track_image(image, prediction, target_count, sample_depth, detect_features)
        if not is_repeat and result.found_fraction > 0:
            self._freeze_detector.add_distinct_image(self._propagator.flow_magnitude)
        if right is not None and is_secondary_repeat and not is_repeat and len(result.tracks.ids):
            result.findings.append(codes.FROZEN.make_finding(camera="right camera"))
            u_right = np.full(len(result.tracks.ids), np.nan)
            result = result._replace(tracks=result.tracks._replace(u_right=u_right))
        elif right is not None:
            result = self._add_disparities(result, right, stamp_delay)
        elif sample_depth is not None:
            result = self._add_depths(result, sample_depth, depth)
        result = self._exclude_fixed_features(result)
        self._seconds_per_feature.append((get_monotonic_time() - start_time) / target_count)
        result.findings.extend(filter(None, (self._intrinsics_finding, deadline_finding)))
        self.last = result._replace(is_repeat=True) if is_repeat else result
        return self.last

    def _update_interval(self, stamp: float | None) -> None:
        previous_stamp, previous_interval = self._previous_stamp, self._interval_s
        self._previous_stamp = math.nan if stamp is None else float(stamp)
        self._interval_s = self._previous_stamp - previous_stamp
        ratio = self._interval_s / previous_interval if previous_interval > 0 else 1.0
        is_gap = ratio > 0 and _MIN_GAP_RATIO < max(ratio, 1 / ratio) < _MAX_GAP_RATIO
        self._interval_ratio = ratio if is_gap else 1.0

    def _track_image(
        self,
        image: np.ndarray,
        prediction: LandmarkPrediction | None,
        target_count: int,
        sample_depth: DepthSampler | None,
        detect_features: bool,
    ) -> TrackingResult:
        """Track the features into `image` and add new ones. The result has no depths."""
        left, features, propagator = self._images.left, self._features, self._propagator
        level_zero = left.push_image(image)
        self._dots.detect_dots(level_zero)
        self._dots.remove_dots(level_zero)
        build_levels(left.current, len(left.current))
        features.frame_index += 1
        self._propagate_tracks(prediction, target_count)
        self._replenish_features(target_count, sample_depth, detect_features)
        slots, records = features.active_slots, features.records
        if prediction is not None:
            records["camera_x_axis"][slots] = prediction.camera_from_map[0, :3]
        tracks = Tracks(
            features.ids[slots],
            left.view.to_ideal(features.pixels[slots]),
            quality=records["correlation"][slots],
            noise=records["noise"][slots],
        )
        finding = self._quality.evaluate_image(
            left.current,
            len(slots),
            self._detector.coverage,
            propagator.found_fraction,
            propagator.flow_magnitude,
        )
        findings = [finding] if finding else []
        if self._dots.is_active:
            findings.append(codes.PROJECTOR_DOTS.make_finding())
        return TrackingResult(tracks, findings, propagator.found_fraction, finding is not None)

    def _add_disparities(
        self, result: TrackingResult, right: np.ndarray, stamp_delay: float
    ) -> TrackingResult:
        assert self._stereo is not None and self._images.right is not None
        self._dots.remove_dots(self._images.right.push_image(right))
        disparities, finding = self._stereo.measure_disparities(
            self._features, self.config.min_depth, stamp_delay, self._propagator.flow_magnitude
        )
        # Blurred patches match off their row under any calibration.
        if finding and not (result.impaired and finding.code == codes.VERTICAL_DISPARITY.code):
            result.findings.append(finding)
        tracks = result.tracks._replace(u_right=result.tracks.pixels[:, 0] - disparities)
        return result._replace(tracks=tracks, vertical_disparity=self._stereo.vertical_disparity)

    def _add_depths(
        self, result: TrackingResult, sample_depth: DepthSampler, depth_image: ArrayLike | None
    ) -> TrackingResult:
        features, validator, config = self._features, self._depth_validator, self.config
        pixels, fault = features.pixels[features.active_slots], None
        depths = sample_depth(pixels)
        if depth_image is not None:
            fault = validator.check_units(depths, config.min_depth) or validator.check_rigidity(
                features, sample_depth, self._propagator.flow_magnitude
            )
            depths = validator.convert_depths(pixels, depths)
        has_depth = depths > 0
        features.records["inverse_depth"][features.active_slots[has_depth]] = 1 / depths[has_depth]
        depth_range = config.min_depth, config.max_depth
        if finding := fault or check_depth_count(depths, depth_image, depth_range):
            result.findings.append(finding)
        return result._replace(
            tracks=result.tracks._replace(depth=depths),
            is_depth_suspect=fault is not None,
            is_depth_verified=validator.is_verified,
        )

    def _exclude_fixed_features(self, result: TrackingResult) -> TrackingResult:
        """Withhold the features that move with the camera. They are still tracked."""
        tracks = result.tracks
        if tracks.depth is None and tracks.u_right is None:
            labels = self._features.records["label"][self._features.active_slots]
        else:
            labels = label_fixed_features(self._features)
        if not np.count_nonzero(labels):
            return result
        if body_count := np.count_nonzero(labels == BODY):
            result.findings.append(codes.BODY_IN_VIEW.make_finding(count=body_count))
        if (count := np.count_nonzero(labels == PATTERN)) > _MAX_PATTERN_FRACTION * len(labels):
            finding = codes.FIXED_PATTERN.make_finding(count=count, feature_count=len(labels))
            result = result._replace(findings=[*result.findings, finding], is_depth_suspect=True)
        is_scene = labels == SCENE
        columns: list[Any] = [None if column is None else column[is_scene] for column in tracks]
        return result._replace(tracks=Tracks(*columns))

    def _propagate_tracks(self, prediction: LandmarkPrediction | None, target_count: int) -> None:
        features, detector = self._features, self._detector
        features.active_slots = features.active_slots[:target_count]
        slots = self._propagator.propagate_tracks(
            features,
            detector.valid_mask,
            prediction,
            int(_MAX_REACQUIRED_FRACTION * target_count),
            self._interval_ratio,
        )
        is_kept = detector.suppress_overlaps(features.pixels[slots])
        features.active_slots = slots[is_kept][:target_count]

    def _replenish_features(
        self, target_count: int, sample_depth: DepthSampler | None, is_requested: bool
    ) -> None:
        """Detect corners on request, or if the feature count or the coverage has fallen."""
        features, detector, pyramid = self._features, self._detector, self._images.left.current
        has_count = len(features.active_slots) > _DETECTION_FRACTION * target_count
        has_coverage = detector.coverage > _DETECTION_FRACTION * self._detection_coverage
        if (is_requested or not (has_count and has_coverage)) and not is_textureless(pyramid):
            kept_indices, corners = detector.detect_features(
                pyramid, features.pixels[features.active_slots], target_count, sample_depth
            )
            features.active_slots = features.active_slots[kept_indices]
            features.add_features(self._workspace, pyramid, corners)
            self._detection_coverage = detector.coverage

    def _compute_target_count(self, seconds: float) -> tuple[int, Finding | None]:
        """The feature count that fits into `seconds`, and a finding if it is below the maximum."""
        max_count, cost = self.config.max_features, statistics.median(self._seconds_per_feature)
        budget = _TIME_FRACTION * max(seconds, 0.0)
        if max_count <= _MIN_DEADLINE_FEATURES or max_count * cost <= budget:
            return max_count, None
        count = max(_MIN_DEADLINE_FEATURES, int(budget / cost))
        return count, codes.FEATURES_CUT.make_finding(count=count, max_count=max_count)

    def make_depth_lookup(
        self, depth: ArrayLike | None, points: ArrayLike | None
    ) -> DepthSampler | None:
        """The function from level-0 pixels to their depths in `depth` or `points`, if given."""
        images, depth_range = self._images, (self.config.min_depth, self.config.max_depth)
        if self._stereo and (depth is not None or points is not None):
            raise InputError("a stereo rig takes right, but neither depth nor points")
        if depth is not None:
            return DepthImage(depth, images.size, depth_range).sample_depth
        if points is not None:
            return ProjectedScan(points, images.left.view, self._bounds, depth_range).sample_depth
        return None


def warm_up(mode: str | None = None) -> None:
    """Load or compile the front-end kernels that the odometer's `mode` needs; None means all."""
    camera = Camera([[60, 0, 48], [0, 60, 48], [0, 0, 1]], [0.01])
    camera.unproject_pixels([[0.0, 0.0]])
    if mode == "features":
        return
    texture = np.random.default_rng(0).integers(256, size=(25, 25), dtype=np.uint8)
    image = texture.repeat(4, axis=0).repeat(4, axis=1)
    FeatureTracker(Rig(camera)).track(image)
    ImageQualityMonitor().evaluate_image(np.stack([image] * 3), 100, 1, 1.0, 0.0)
    if mode in (None, "stereo"):
        periodic = np.tile(image[:, :12], 9)
        FeatureTracker(Rig(camera.K, baseline=1.0)).track(periodic, right=periodic)
    if mode in (None, "rgbd"):
        FeatureTracker(Rig(camera)).track(image, depth=np.ones(image.shape))
        depth_validation.warm_up()
    if mode in (None, "lidar"):
        FeatureTracker(Rig(camera)).track(image, points=np.ones((1, 3)))
