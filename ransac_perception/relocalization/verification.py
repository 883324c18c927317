"""Verify that a frame shows a keyframe's scene: descriptor matching, then PnP RANSAC."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from ransac_perception.estimation.result import Estimate
from ransac_perception.geometry.se3 import make_pose_from_arrays
from ransac_perception.models.absolute_pose import estimate_absolute_pose
from ransac_perception.models.solvers.pose_parameterization import Pose
from ransac_perception.relocalization.extraction import FrameFeatures
from ransac_perception.relocalization.keyframe_database import Keyframe
from ransac_perception.relocalization.matching import compute_distances, select_matches

_MAX_MATCH_DISTANCE = 80  # bits
_MATCH_RATIO = 0.85
_THRESHOLD_PX = 3.2
_MIN_INLIER_FRACTION = 0.25
_MAX_TRIALS = 300  # reaches 99 % confidence at _MIN_INLIER_FRACTION
_MIN_INITIAL_INLIERS = 14
_GUIDED_RADIUS_PX = 6.5
_MIN_INLIERS = 30
_STRONG_INLIERS = 45
# One object, such as a poster or a pallet, can be anywhere: inliers must span the shared view.
_GRID_SIDE = 6
_MIN_INLIER_CELLS = 7
_MIN_POINTS_PER_EXPECTED_CELL = 3
_MIN_COVERAGE = 0.5
_STRONG_COVERAGE = 0.65
# So can one surface, such as wallpaper or floor tiles, so a match of only one is marked.
_PLANE_TOLERANCE = 0.06  # as a fraction of the depth
_MIN_EXPECTED_OFF_PLANE = 6.0  # inliers
_MIN_OFF_PLANE_RATIO = 0.15  # of the expected inliers
_MIN_PLANAR_INLIERS = 60  # with this many, surfaces outside the keyframe's view need not match
_RIDGE = 1e-9 * np.eye(3)
_MAX_DEPTH_LOG_RATIO = 0.15  # a picture of the scene, or a scaled copy, differs by more
_MAX_RELATIVE_SIGMA = 0.03  # of the position, as a fraction of the scene's depth
# PnP takes its residuals for independent, but lens, shutter and depth errors span whole regions.
_INDEPENDENT_REGIONS = 4
_KEYPOINT_SIGMA_PX = 0.7  # larger residuals show a model error, such as a rolling shutter
_SCALE_SIGMA = 0.02
_MIN_RELATIVE_SIGMA = 0.001  # of the scene's depth, and in radians


class Verification(NamedTuple):
    rejection: str  # empty if the frame shows the keyframe's scene
    inlier_fraction: float = 0.0  # of the descriptor matches
    inliers: int = 0
    is_strong: bool = False
    is_planar: bool = False  # the inliers lie on one surface, and the other surfaces do not match
    keyframe_from_camera: np.ndarray = np.eye(4)
    covariance: np.ndarray = np.eye(6)  # of a twist in the camera frame


def verify_keyframe(
    features: FrameFeatures, keyframe: Keyframe
) -> Generator[None, None, Verification]:
    """Yields between descriptor matching and each RANSAC."""
    points = keyframe.points.astype(np.float64)
    distances = compute_distances(keyframe.descriptors, features.descriptors)
    anywhere = np.zeros((len(points), 2)), math.inf
    matches = select_matches(
        distances, features.pixels, *anywhere, _MAX_MATCH_DISTANCE, _MATCH_RATIO
    )
    if len(matches) < _MIN_INITIAL_INLIERS:
        return Verification("too few matches")
    yield
    initial = _estimate_pose(features, points, matches, None)
    fraction, inliers = initial.inlier_fraction, int(np.count_nonzero(initial.inliers))
    if initial.model is None or inliers < _MIN_INITIAL_INLIERS or fraction < _MIN_INLIER_FRACTION:
        return Verification("too few inliers", fraction, inliers)
    yield
    transformed = points @ initial.model.R.T + initial.model.t
    predictions = features.focal * transformed[:, :2] / np.maximum(transformed[:, 2:], 1e-9)
    matches = select_matches(
        distances, features.pixels, predictions, _GUIDED_RADIUS_PX, _MAX_MATCH_DISTANCE, 1.0
    )
    final = _estimate_pose(features, points, matches, initial.model)
    rows, columns, _ = matches[final.inliers].T
    if final.model is None or final.covariance is None or len(rows) < _MIN_INLIERS:
        return Verification("too few inliers", fraction, len(rows))
    low, high = features.pixels.min(axis=0), features.pixels.max(axis=0) + 1.0
    grid_positions = (predictions - low) * (_GRID_SIDE / (high - low))
    is_visible = ((grid_positions >= 0.0) & (grid_positions < _GRID_SIDE)).all(axis=1)
    cell_count, coverage = _measure_coverage(grid_positions, is_visible, rows)
    depths = transformed[rows, 2]
    depth = compute_median(depths)
    depth_ratio = compute_median(features.depths[columns] / depths, _MIN_INITIAL_INLIERS)
    covariance = _convert_covariance(final.model, final.covariance)
    frame_points = features.compute_rays() * features.depths[:, None]
    if len(rows) >= _MIN_PLANAR_INLIERS:
        frame_points = _select_shared_points(frame_points, points, final.model)
    rejection = ""
    if not final.ok:
        rejection = f"PnP verdict {final.verdict}"
    elif cell_count < _MIN_INLIER_CELLS or coverage < _MIN_COVERAGE:
        rejection = "inliers cover too little of the view"
    elif abs(math.log(depth_ratio)) > _MAX_DEPTH_LOG_RATIO:
        rejection = "measured depth differs"
    elif not covariance[:3, :3].trace() < (_MAX_RELATIVE_SIGMA * depth) ** 2:
        rejection = "pose too uncertain"
    covariance *= len(rows) / _INDEPENDENT_REGIONS * max(final.sigma / _KEYPOINT_SIGMA_PX, 1.0) ** 2
    covariance[:3, :3] += _SCALE_SIGMA**2 * np.outer(final.model.t, final.model.t)
    covariance += np.diag(np.repeat((depth**2, 1.0), 3) * _MIN_RELATIVE_SIGMA**2)
    return Verification(
        rejection,
        fraction,
        len(rows),
        len(rows) >= _STRONG_INLIERS and coverage >= _STRONG_COVERAGE,
        _has_only_planar_support(transformed[rows], transformed[is_visible], frame_points),
        make_pose_from_arrays(final.model.R.T, -final.model.t @ final.model.R),
        covariance,
    )


def compute_median(values: np.ndarray, min_count: int = 1) -> float:
    """The median of the positive `values`; NaN if there are fewer than `min_count`."""
    positive = np.sort(values[values > 0.0])
    return float(positive[len(positive) // 2]) if len(positive) >= min_count else math.nan


def _estimate_pose(
    features: FrameFeatures, points: np.ndarray, matches: np.ndarray, prior: Pose | None
) -> Estimate[Pose]:
    return estimate_absolute_pose(
        features.pixels[matches[:, 1]],
        points[matches[:, 0]],
        np.diag((features.focal, features.focal, 1.0)),
        threshold=_THRESHOLD_PX,
        max_trials=_MAX_TRIALS,
        quality=-matches[:, 2],
        prior=prior,
    )


def _select_shared_points(frame_points: np.ndarray, points: np.ndarray, pose: Pose) -> np.ndarray:
    """Those of `frame_points` that lie in the field of view of the keyframe's `points`."""
    in_keyframe, rays = (frame_points - pose.t) @ pose.R, points[:, :2] / points[:, 2:]
    lateral, depths = in_keyframe[:, :2], in_keyframe[:, 2:]
    is_inside = (lateral > depths * rays.min(axis=0)) & (lateral < depths * rays.max(axis=0))
    return frame_points[is_inside.all(axis=1)]


def _has_only_planar_support(
    inliers: np.ndarray, keyframe_points: np.ndarray, frame_points: np.ndarray
) -> bool:
    """Whether `inliers` lie on one plane, although either view has many points off it."""
    # A plane is linear in inverse depth, in which the sensors' noise is about constant.
    on_plane = inliers
    for _ in range(2):  # least squares, then again without its outliers
        rays = on_plane / on_plane[:, 2:]
        plane = np.linalg.solve(rays.T @ rays + _RIDGE, (1.0 / on_plane[:, 2]) @ rays)
        on_plane = inliers[np.argsort(np.abs(inliers @ plane - 1.0))[: 3 * len(inliers) // 4]]
    inlier_count, *point_counts = (
        np.count_nonzero(np.abs(points @ plane - 1.0) > _PLANE_TOLERANCE)
        for points in (inliers, keyframe_points, frame_points)
    )
    expected = max(point_counts) * len(inliers) / max(len(keyframe_points), 1)
    return bool(
        expected >= _MIN_EXPECTED_OFF_PLANE and inlier_count < _MIN_OFF_PLANE_RATIO * expected
    )


def _measure_coverage(
    grid_positions: np.ndarray, is_visible: np.ndarray, inlier_rows: np.ndarray
) -> tuple[int, float]:
    """The number of image cells with an inlier, and their fraction of the cells that expect one."""
    cells = grid_positions.clip(0, _GRID_SIDE - 1).astype(int) @ (1, _GRID_SIDE)
    has_inlier = np.bincount(cells[inlier_rows], minlength=_GRID_SIDE**2) > 0
    visible_counts = np.bincount(cells[is_visible], minlength=_GRID_SIDE**2)
    expected = has_inlier[visible_counts >= _MIN_POINTS_PER_EXPECTED_CELL]
    return int(np.count_nonzero(has_inlier)), np.count_nonzero(expected) / max(len(expected), 1)


def _convert_covariance(model: Pose, covariance: np.ndarray) -> np.ndarray:
    """The covariance of (t, rotation) as that of a twist in the camera frame."""
    x, y, z = model.t.tolist()
    jacobian = np.eye(6)
    jacobian[:3, 3:] = (0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0)
    return jacobian @ covariance @ jacobian.T
