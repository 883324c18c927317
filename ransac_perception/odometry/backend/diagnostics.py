"""Evaluate the geometry of a visual pose, and name the reasons not to trust it."""

import math

import numpy as np

from ransac_perception.diagnostics.codes import odometry as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.se3 import compute_translation_norm, se3_log
from ransac_perception.jit import kernel
from ransac_perception.odometry.backend.initialization import EstimationMethod
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate, PoseTracker
from ransac_perception.odometry.backend.visual_estimator import VisualResult
from ransac_perception.odometry.observations import Pinhole
from ransac_perception.odometry.result import Odometry

_MIN_SPREAD = 0.15
_MIN_DISPARITY_PX = 3.0  # below it, a small calibration error determines the scale
_MAX_ROTATION_SIGMA_RAD = math.radians(0.5)
_MAX_TRANSLATION_SIGMA_M = 0.03
_MAX_TRANSLATION_SIGMA_RATIO = 0.1  # of the translation, added to the above
# Keyframes for which a map that started on a planar scene is reported. Its false motion rotates
# about as far as it moves the scene, and is never contradicted along a straight line.
_AMBIGUOUS_KEYFRAMES = 15
_AMBIGUOUS_KEYFRAMES_IF_ROTATING = 100
_MIN_ROTATION_RATIO = 0.3  # of the flow that the translation causes


class PoseValidator:
    def __init__(self, pinhole: Pinhole, tracker: PoseTracker) -> None:
        self._pinhole = pinhole
        self._tracker = tracker
        self._ambiguous_keyframes = 0
        self.map_count = 0

    def evaluate_pose(
        self, result: Odometry, visual: VisualResult, estimate: PoseEstimate, distance: float
    ) -> Finding | None:
        """Fill in the visual statistics. Returns why the geometry is weak, if it is.

        `distance` is the translation since the previous frame, in map units.
        """
        local_map, pinhole = self._tracker.map, self._pinhole
        result.pixels, result.inlier_mask = estimate.pixels, estimate.inlier_mask
        area = _compute_covered_area(estimate.pixels, estimate.inlier_mask)
        spread = min(math.sqrt(area / (pinhole.width * pinhole.height)), 1.0)
        dynamic_fraction = estimate.relative.dynamic_fraction
        if visual.is_dynamic is not None:
            excluded = visual.frame.pixels[visual.is_dynamic]
            result.pixels = np.concatenate([result.pixels, excluded])
            result.inlier_mask = np.concatenate([result.inlier_mask, np.zeros(len(excluded), bool)])
            dynamic_fraction = max(dynamic_fraction, len(excluded) / len(result.pixels))
        result.inliers = estimate.inlier_count
        result.inlier_fraction = estimate.inlier_count / max(len(result.pixels), 1)
        result.values = {
            "spread": spread,
            "parallax": distance * local_map.typical_inverse_depth * pinhole.focal,
            "pixel_noise": local_map.sigma,
            "keyframe": float(estimate.is_keyframe),
        }
        if dynamic_fraction:
            result.findings.append(codes.MOVING_OBJECT.make_finding(fraction=dynamic_fraction))
        if estimate.is_refinement_cut:
            result.findings.append(codes.REFINEMENT_CUT.make_finding())
        min_inliers = visual.budget.config.min_inliers
        is_rotation = estimate.method is EstimationMethod.ROTATION
        if not is_rotation and (ambiguity := self._check_ambiguity(estimate)):
            return ambiguity
        if estimate.inlier_count < 2 * min_inliers or visual.has_collapsed:
            return codes.FEW_INLIERS.make_finding(count=estimate.inlier_count)
        if is_rotation:
            return None
        return self._check_geometry(estimate, distance, spread, min_inliers)

    def _check_ambiguity(self, estimate: PoseEstimate) -> Finding | None:
        relative = estimate.relative
        if estimate.method is not EstimationMethod.MAP:
            self.map_count += 1
            flow = compute_translation_norm(relative.motion) * relative.typical_inverse_depth
            is_rotating = math.hypot(*se3_log(relative.motion)[3:]) > _MIN_ROTATION_RATIO * flow
            self._ambiguous_keyframes = relative.is_ambiguous * (
                _AMBIGUOUS_KEYFRAMES_IF_ROTATING if is_rotating else _AMBIGUOUS_KEYFRAMES
            )
        if not self._ambiguous_keyframes:
            return None
        self._ambiguous_keyframes -= estimate.is_keyframe
        return codes.PLANAR_SCENE.make_finding()

    def _check_geometry(
        self, estimate: PoseEstimate, distance: float, spread: float, min_inliers: int
    ) -> Finding | None:
        tracker, pinhole, near_count = self._tracker, self._pinhole, len(estimate.points)
        if tracker.has_metric_map and pinhole.baseline > 0.0:
            min_inverse_depth = _MIN_DISPARITY_PX / (pinhole.fx * pinhole.baseline)
            near_count = int(np.count_nonzero(estimate.points[:, 2] > min_inverse_depth))
        if near_count < min_inliers:
            return codes.DISTANT_SCENE.make_finding(count=near_count)
        if spread < _MIN_SPREAD:
            return codes.CLUSTERED_INLIERS.make_finding(spread=spread)
        variances, metres_per_unit = (
            estimate.covariance.diagonal().tolist(),
            tracker.metres_per_unit or 0.0,
        )
        metres = metres_per_unit * math.sqrt(max(*variances[:3], 0.0))
        angle = math.sqrt(max(*variances[3:], 0.0))
        max_metres = (
            _MAX_TRANSLATION_SIGMA_M + _MAX_TRANSLATION_SIGMA_RATIO * metres_per_unit * distance
        )
        if angle > _MAX_ROTATION_SIGMA_RAD or metres > max_metres:
            return codes.IMPRECISE_POSE.make_finding(degrees=math.degrees(angle), metres=metres)
        return None


def make_failure_finding(visual: VisualResult) -> Finding:
    """Why a frame has no visual pose."""
    count, budget = len(visual.frame.ids), visual.budget
    if count < budget.config.min_inliers:
        return codes.TOO_FEW_FEATURES.make_finding(count=count, minimum=budget.config.min_inliers)
    is_late = budget.main is not None and budget.main.stop == "deadline"
    return (codes.LOST_AT_DEADLINE if is_late else codes.LOST).make_finding()


@kernel
def _compute_covered_area(pixels: np.ndarray, mask: np.ndarray) -> float:
    """The area of the uniform rectangle that has the covariance of the pixels in `mask`."""
    count, u, v, uu, uv, vv = 1e-9, 0.0, 0.0, 0.0, 0.0, 0.0
    for index in range(len(pixels)):
        if mask[index]:
            x, y = pixels[index, 0], pixels[index, 1]
            count, u, v, uu, uv, vv = count + 1, u + x, v + y, uu + x * x, uv + x * y, vv + y * y
    uu, uv, vv = uu - u * u / count, uv - u * v / count, vv - v * v / count
    return 12.0 * math.sqrt(max(uu * vv - uv * uv, 0.0)) / count
