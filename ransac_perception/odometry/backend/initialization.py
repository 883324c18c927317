"""The relative pose of two frames without a map: from the depth in either one, or from parallax."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.estimation.result import Estimate
from ransac_perception.geometry.se3 import invert_pose, make_pose_from_arrays
from ransac_perception.models.relative_pose import estimate_relative_pose
from ransac_perception.odometry.backend.frame_observations import (
    FrameObservations,
    compute_median_inverse_depth,
)
from ransac_perception.odometry.backend.motion_hypotheses import (
    ALTERNATIVE_TRIALS,
    MIN_ALTERNATIVE_RATIO,
    HypothesisSearch,
    SelectionCues,
)
from ransac_perception.odometry.backend.motion_prediction import reproject_points
from ransac_perception.odometry.backend.ransac_budget import UNIT_CAMERA, RansacBudget

_MAX_HEADING_SIGMA_RAD = math.radians(4.0)  # of the translation, for a map to start from it


class EstimationMethod(enum.Enum):
    MAP = enum.auto()
    DEPTH = enum.auto()
    PARALLAX = enum.auto()  # the translation has unit length
    ROTATION = enum.auto()  # the translation is unknown


class RelativePoseEstimate(NamedTuple):
    method: EstimationMethod
    motion: np.ndarray  # second_from_first
    inliers: np.ndarray
    typical_inverse_depth: float = 0.0
    dynamic_fraction: float = 0.0
    is_ambiguous: bool = False  # a planar scene allows a second motion
    dynamic_ids: np.ndarray = np.empty(0, np.int64)  # the inliers of a second PnP motion


def estimate_from_depth(
    first: FrameObservations,
    second: FrameObservations,
    prediction: np.ndarray,
    cues: SelectionCues,
    budget: RansacBudget,
) -> RelativePoseEstimate | None:
    """PnP from the frame that has more depths to the other. Both list the same features."""
    is_reversed = second.depth_count > 2 * first.depth_count
    source, target = (second, first) if is_reversed else (first, second)
    if source.depth_count < budget.config.min_inliers:
        return None
    if is_reversed:
        prediction, cues = invert_pose(prediction), cues._replace(wheel_motion=None)
    source, target = source.select_rows(source.has_depth), target.select_rows(source.has_depth)
    points = reproject_points(source.observations, prediction, source.observations)[0]
    typical = compute_median_inverse_depth(source.observations)
    search = HypothesisSearch(points, target.observations, source.quality, typical, budget)
    selection = search.select_static_motion(cues)
    if selection is None:
        return None
    motion = selection.static.motion @ prediction
    return RelativePoseEstimate(
        EstimationMethod.DEPTH,
        invert_pose(motion) if is_reversed else motion,
        selection.static.inliers,
        typical,
        selection.dynamic_fraction,
        dynamic_ids=source.ids[selection.dynamic_mask],
    )


def estimate_from_parallax(
    first: FrameObservations, second: FrameObservations, budget: RansacBudget, min_parallax: float
) -> RelativePoseEstimate | None:
    """The full motion once the median parallax is `min_parallax`; before that, its rotation.

    The estimator selects between essential matrix, homography and pure rotation.
    """
    estimate = _estimate_essential(first, second, budget, None)
    if estimate is None or estimate.model is None or estimate.covariance is None:
        return None
    rotation = make_pose_from_arrays(estimate.model.R, 0.0)
    before, after = first.observations[estimate.inliers], second.observations[estimate.inliers]
    rotated, squared_parallax = reproject_points(before, rotation, after)
    typical = _triangulate_median_inverse_depth(rotated, after, estimate.model.t)
    if (
        estimate.verdict not in ("ok", "ambiguous")
        or np.median(squared_parallax) < min_parallax**2
        or estimate.covariance[:3, :3].trace() > _MAX_HEADING_SIGMA_RAD**2
        or not typical > 0.0
    ):
        return RelativePoseEstimate(EstimationMethod.ROTATION, rotation, estimate.inliers)
    return RelativePoseEstimate(
        EstimationMethod.PARALLAX,
        make_pose_from_arrays(estimate.model.R, estimate.model.t),
        estimate.inliers,
        typical,
        estimate_dynamic_fraction(first, second, estimate.inliers, budget),
        estimate.verdict == "ambiguous",
    )


def estimate_dynamic_fraction(
    first: FrameObservations, second: FrameObservations, inliers: np.ndarray, budget: RansacBudget
) -> float:
    """The fraction of the matches that are not `inliers` and fit a second essential matrix."""
    support = np.count_nonzero(inliers)
    min_support = max(MIN_ALTERNATIVE_RATIO * support, 2 * budget.config.min_inliers)
    if len(inliers) - support < min_support:
        return 0.0
    outliers = first.select_rows(~inliers), second.select_rows(~inliers)
    estimate = _estimate_essential(*outliers, budget, ALTERNATIVE_TRIALS)
    count = 0 if estimate is None else np.count_nonzero(estimate.inliers)
    return count / len(inliers) if count >= min_support else 0.0


def _triangulate_median_inverse_depth(
    rotated: np.ndarray, observations: np.ndarray, translation: np.ndarray
) -> float:
    """The median solution of observation x (rotated + inverse depth * translation) = 0."""
    offset = rotated[:, :2] - observations[:, :2]
    direction = observations[:, :2] * translation[2] - translation[:2]
    return float(np.median((offset * direction).sum(axis=1) / ((direction**2).sum(axis=1) + 1e-18)))


def _estimate_essential(
    first: FrameObservations, second: FrameObservations, budget: RansacBudget, cap: int | None
) -> Estimate[Any] | None:
    if len(first.ids) < budget.config.min_inliers:
        return None
    data = first.observations[:, :2], second.observations[:, :2], UNIT_CAMERA
    threshold = 0.5 * budget.threshold  # a distance across a line, divided between both images
    return budget.run_estimator(
        estimate_relative_pose, *data, cap=cap, quality=second.quality, threshold=threshold
    )
