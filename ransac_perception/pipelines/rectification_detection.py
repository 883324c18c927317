"""Decide from the images whether they are raw or rectified, since topic names can mislead.

CameraInfo describes both kinds. Under the wrong one, stereo matches leave their rows, and the
tracks between two frames fit no camera motion.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.geometry.camera import Camera, PinholeView
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.frontend.tracker import FeatureTracker
from ransac_perception.odometry.observations import Tracks

_MAX_TEST_COUNT = 20  # each takes a few milliseconds
_MAX_STEREO_TEST_COUNT = 3  # each takes two complete frames
_MIN_TRACK_COUNT = 30
_MAX_TRACK_COUNT = 200
_MIN_DISPLACEMENT_RAD = 0.06  # the median image motion between the two frames of a test
_ERROR_FLOOR_PX = 0.06  # added to both errors, so that tracking noise decides nothing
_MIN_ERROR_RATIO = 1.7  # undistortion alone magnifies the noise by up to 1.3
_MIN_MATCH_RATIO = 1.5
_DECISIVE_VOTE_COUNT = 2
_PNP_THRESHOLD_PX = 4.0


class _StereoQuality(NamedTuple):
    match_count: int
    vertical_disparity: float


class RectificationDetector:
    """Hypotheses are mappings from `is_rectified` to a camera or a rig."""

    def __init__(self) -> None:
        self.is_rectified: bool | None = None  # None until the images have decided
        self._test_count = self._votes = 0
        self._reference: Tracks | None = None

    @property
    def is_testing(self) -> bool:
        return self.is_rectified is None and self._test_count < _MAX_TEST_COUNT

    def add_stereo_pair(
        self, rigs: Mapping[bool, Rig], left: np.ndarray, right: np.ndarray
    ) -> None:
        if self._test_count >= _MAX_STEREO_TEST_COUNT:
            return
        raw, rectified = (_measure_stereo_quality(rigs[key], left, right) for key in (False, True))
        self._test_count += 1
        for is_rectified, own, other in ((False, raw, rectified), (True, rectified, raw)):
            has_more_matches = own.match_count > _MIN_MATCH_RATIO * other.match_count
            has_lower_error = _MIN_MATCH_RATIO * own.match_count > other.match_count and (
                _is_clearly_lower(own.vertical_disparity, other.vertical_disparity)
            )
            if own.match_count >= _MIN_TRACK_COUNT and (has_more_matches or has_lower_error):
                self.is_rectified = is_rectified

    def add_tracks(self, cameras: Mapping[bool, Camera], tracks: Tracks) -> None:
        """`tracks` are in the image's own pixels."""
        reference, self._reference = self._reference, tracks
        if reference is None:
            return
        _, first, second = np.intersect1d(reference.ids, tracks.ids, return_indices=True)
        if len(first) < _MIN_TRACK_COUNT:
            return
        stride = len(first) // _MAX_TRACK_COUNT + 1
        first, second = first[::stride], second[::stride]
        pixels = np.array([reference.pixels[first], tracks.pixels[second]])
        displacement = np.nanmedian(np.linalg.norm(pixels[1] - pixels[0], axis=1))
        if not displacement > _MIN_DISPLACEMENT_RAD * cameras[False].K[0, 0]:
            self._reference = reference
            return
        depths = np.zeros(len(first)) if reference.depth is None else reference.depth[first]
        raw, rectified = (_compute_motion_error(cameras[k], pixels, depths) for k in (False, True))
        self._test_count += 1
        self._votes += _is_clearly_lower(rectified, raw) - _is_clearly_lower(raw, rectified)
        if abs(self._votes) >= _DECISIVE_VOTE_COUNT:
            self.is_rectified = self._votes > 0


def _is_clearly_lower(error: float, other_error: float) -> bool:
    return bool(_MIN_ERROR_RATIO * (error + _ERROR_FLOOR_PX) < other_error + _ERROR_FLOOR_PX)


def _measure_stereo_quality(rig: Rig, left: np.ndarray, right: np.ndarray) -> _StereoQuality:
    result = FeatureTracker(rig).track(left, right=right)
    assert result.tracks.u_right is not None
    return _StereoQuality(int(np.isfinite(result.tracks.u_right).sum()), result.vertical_disparity)


def _compute_motion_error(camera: Camera, pixels: np.ndarray, depths: np.ndarray) -> float:
    """The median pixel error of the best motion between `pixels` (2, N, 2); NaN if there is none.

    OpenCV fits it: loading two more estimators for a few calls would double the warm-up.
    """
    ideal = PinholeView(camera, camera.K).to_ideal(pixels).reshape(pixels.shape)
    is_finite = np.isfinite(ideal).all(axis=(0, 2))
    has_depth = is_finite & (depths > 0) & np.isfinite(depths)
    if np.count_nonzero(has_depth) >= _MIN_TRACK_COUNT:
        points = camera.unproject_pixels(pixels[0, has_depth]) * depths[has_depth, None]
        observed = ideal[1, has_depth]
        is_solved, rotation, translation, _ = cv2.solvePnPRansac(
            points, observed, camera.K, np.zeros(4), reprojectionError=_PNP_THRESHOLD_PX
        )
        if not is_solved:
            return np.nan
        projected = cv2.projectPoints(points, rotation, translation, camera.K, np.zeros(4))[0]
        return float(np.median(np.linalg.norm(projected[:, 0] - observed, axis=1)))
    if np.count_nonzero(is_finite) < _MIN_TRACK_COUNT:
        return np.nan
    first, second = ideal[:, is_finite]
    fundamental = cv2.findFundamentalMat(first, second, cv2.FM_LMEDS)[0]
    if fundamental is None:
        return np.nan
    lines = cv2.computeCorrespondEpilines(first[:, None], 1, fundamental[:3])[:, 0]
    return float(np.median(np.abs((lines[:, :2] * second).sum(axis=1) + lines[:, 2])))
