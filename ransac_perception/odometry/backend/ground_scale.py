"""Measure a single camera's height above the ground plane, in the units of its map."""

import numpy as np

from ransac_perception.models.plane import estimate_plane
from ransac_perception.odometry.backend.ransac_budget import RansacBudget

_MAX_RANGE_HEIGHTS = 14.0
_HALF_WIDTH_HEIGHTS = 3.0
_ROUGHNESS_HEIGHTS = 0.04
_MAX_TILT_DEG = 8.0
_PLANE_TRIALS = 60


def estimate_camera_height(points: np.ndarray, budget: RansacBudget) -> float | None:
    """`points` are relative to the camera, in the base's axes. None if they show no ground."""
    heights, ranges = -points[:, 2], np.hypot(points[:, 0], points[:, 1])
    is_below = (ranges < _MAX_RANGE_HEIGHTS * heights) & (
        abs(points[:, 1]) < _HALF_WIDTH_HEIGHTS * heights
    )
    if np.count_nonzero(is_below) < budget.config.min_inliers:
        return None
    ground = budget.run_estimator(
        estimate_plane,
        points[is_below],
        cap=_PLANE_TRIALS,
        threshold=_ROUGHNESS_HEIGHTS * float(np.median(heights[is_below])),
        max_tilt_deg=_MAX_TILT_DEG,
    )
    return None if ground is None or ground.model is None else abs(float(ground.model.offset))
