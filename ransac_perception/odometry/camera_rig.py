"""One camera or a stereo pair, and the ideal pinhole camera that represents it."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError
from ransac_perception.geometry.camera import Camera, PinholeView, bin_intrinsics, rectify_stereo
from ransac_perception.odometry.observations import (
    Features,
    Pairs,
    Pinhole,
    PointMatches,
    Tracks,
    validate_features,
)

_MAX_IDEAL_PIXELS = 1.4e6  # larger images cost time, and a patch covers too little of their texture
# The baselines of real stereo cameras. Other values are in millimetres or centimetres, or have been
# divided by the focal length once too often.
MIN_BASELINE_M = 0.002
MAX_BASELINE_M = 4.0
_MIN_FOCAL_PER_WIDTH = 0.05  # a wider pinhole view than 168 degrees means that K is not in pixels
# A K for another resolution displaces the principal point from the centre on both axes.
_MIN_RESOLUTION_RATIO = 1.22
_RESOLUTION_TOLERANCE = 0.07  # principal points deviate by up to 3.5 % of the image size
_SENSOR_ASPECT_RATIOS = (4 / 3, 16 / 10, 16 / 9)


class Rig:
    """A stereo pair has either `baseline`, in metres to the right, or `right_from_left` (4x4).

    `right` is the right camera's calibration, if it differs from the left one's.
    """

    def __init__(
        self,
        camera: Camera | ArrayLike,
        *,
        baseline: float | None = None,
        right: Camera | ArrayLike | None = None,
        right_from_left: ArrayLike | None = None,
    ) -> None:
        self.camera = _make_camera(camera)
        self.right: PinholeView | None = None
        self.baseline = 0.0
        if baseline is not None and right_from_left is not None:
            raise InputError("give either baseline or right_from_left, not both")
        if baseline is not None:
            if not 0 < baseline < math.inf:
                raise InputError(
                    f"the stereo baseline is {baseline:g} m and must be positive: calibrate the "
                    "cameras as a pair, and check that left and right are not swapped"
                )
            right_from_left = np.eye(4) - baseline * np.eye(4, k=3)
        if right_from_left is not None:
            right_camera = self.camera if right is None else _make_camera(right)
            self.left, self.right, self.baseline = rectify_stereo(
                self.camera, right_camera, right_from_left
            )
            if not MIN_BASELINE_M <= self.baseline <= MAX_BASELINE_M:
                raise InputError(
                    f"the stereo baseline is {self.baseline:.4g} m, outside {MIN_BASELINE_M:g} to "
                    f"{MAX_BASELINE_M:g} m: check that its unit is metres"
                )
        elif right is not None:
            raise InputError("a right camera needs baseline or right_from_left")
        else:
            self.left = PinholeView(self.camera, self.camera.K * [[1, 0, 1], [1, 1, 1], [1, 1, 1]])
        # Without a size, the principal point is assumed to be the image centre.
        self.size = self.camera.size or tuple(max(int(2 * c) + 1, 1) for c in self.camera.K[:2, 2])
        self.binning = math.ceil(math.sqrt(math.prod(self.size) / _MAX_IDEAL_PIXELS))
        K = bin_intrinsics(self.left.K, self.binning)
        self.left = dataclasses.replace(self.left, K=K)
        if self.right is not None:
            self.right = dataclasses.replace(self.right, K=K)
        elif not self.camera.is_pinhole:  # shift the undistorted image to non-negative coordinates
            shift = np.zeros((3, 3))
            shift[:2, 2] = self.compute_bounds(self.size)[0]
            self.left = PinholeView(self.camera, K - shift)
        self.camera_from_ideal = np.eye(4)
        self.camera_from_ideal[:3, :3] = self.left.rotation.T

    def compute_bounds(self, size: tuple[int, ...]) -> np.ndarray:
        """The minimum and maximum ideal pixel (2, 2) that is tracked in an image of `size`."""
        if self.right is not None or self.camera.is_pinhole:
            return np.array([(0, 0), size]) // float(self.binning)
        grid = np.mgrid[0 : size[0] : 33j, 0 : size[1] : 33j].reshape(2, -1).T
        ideal = self.left.to_ideal(np.vstack([grid, self.camera.K[:2, 2]]))
        return np.array([np.nanmin(ideal, axis=0), np.nanmax(ideal, axis=0)])

    def make_pinhole(self, size: tuple[int, ...]) -> Pinhole:
        """The ideal camera, for images of `size`."""
        (fx, _, cx), (_, fy, cy), _ = self.left.K.tolist()
        width, height = map(math.ceil, self.compute_bounds(size)[1])
        return Pinhole(fx, fy, cx, cy, width, height, self.baseline)

    def to_ideal(self, features: Features) -> Features:
        """Convert `features` from the raw cameras' pixels and depths to the ideal camera's."""
        if self.left.is_raw and (self.right is None or self.right.is_raw):
            return features
        features = validate_features(features)
        pixels = self.left.to_ideal(features.pixels)
        if isinstance(features, PointMatches):
            return features._replace(points=features.points @ self.left.rotation.T, pixels=pixels)
        depth, u_right = features.depth, features.u_right
        if depth is not None:
            depth = depth / self._compute_raw_depth(pixels)
        if u_right is not None and self.right is not None:
            u_right = _compute_ideal_columns(self.right, u_right, pixels)
        ideal = features._replace(pixels=pixels, depth=depth, u_right=u_right)
        if isinstance(ideal, Pairs):
            return ideal._replace(previous=self.left.to_ideal(ideal.previous))
        return ideal

    def to_raw(self, tracks: Tracks) -> Tracks:
        """The inverse of `to_ideal`."""
        depth, u_right = tracks.depth, tracks.u_right
        if depth is not None:
            depth = depth * self._compute_raw_depth(tracks.pixels)
        if u_right is not None and self.right is not None:
            u_right = self.right.to_raw(np.column_stack([u_right, tracks.pixels[:, 1]]))[:, 0]
        return tracks._replace(pixels=self.left.to_raw(tracks.pixels), depth=depth, u_right=u_right)

    def _compute_raw_depth(self, pixels: np.ndarray) -> np.ndarray:
        """The raw camera's depth of the points at ideal `pixels` and ideal depth 1."""
        axis = self.left.rotation[:, 2] @ np.linalg.inv(self.left.K)
        return pixels @ axis[:2] + axis[2]


def check_intrinsics(camera: Camera, size: tuple[int, int]) -> Finding | None:
    """A finding if `camera.K` is not in pixels, or belongs to another resolution than `size`."""
    (focal, _, cx), (_, _, cy), _ = camera.K.tolist()
    implied_width, implied_height = max(2 * cx + 1, 1.0), max(2 * cy + 1, 1.0)
    log_ratios = math.log(implied_width / size[0]), math.log(implied_height / size[1])
    min_log_ratio = math.log(_MIN_RESOLUTION_RATIO)
    is_scaled = min(log_ratios) > min_log_ratio or max(log_ratios) < -min_log_ratio
    has_sensor_shape = any(
        abs(math.log(implied_width / implied_height / aspect)) < _RESOLUTION_TOLERANCE
        for aspect in _SENSOR_ASPECT_RATIOS
    )
    has_image_shape = abs(log_ratios[0] - log_ratios[1]) < 2 * _RESOLUTION_TOLERANCE
    is_other_resolution = is_scaled and (has_image_shape or has_sensor_shape)
    if focal > _MIN_FOCAL_PER_WIDTH * size[0] and (camera.is_cropped or not is_other_resolution):
        return None
    return codes.INTRINSICS_MISMATCH.make_finding(
        width=size[0], height=size[1], focal=focal, cx=cx, cy=cy
    )


def _make_camera(camera: Camera | ArrayLike) -> Camera:
    return camera if isinstance(camera, Camera) else Camera(camera)


def _compute_ideal_columns(
    view: PinholeView, columns: np.ndarray, left_pixels: np.ndarray
) -> np.ndarray:
    """The ideal columns at which raw `columns` intersect the ideal rows of `left_pixels`."""
    ideal = left_pixels.copy()
    for _ in range(5):
        rows = view.to_raw(ideal)[:, 1]
        ideal[:, 0] = view.to_ideal(np.column_stack([columns, rows]))[:, 0]
    return ideal[:, 0]
