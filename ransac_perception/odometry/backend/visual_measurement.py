"""Convert a visual pose estimate to the smoother's measurement, with its covariance."""

from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compute_relative_pose, se3_log
from ransac_perception.odometry.backend.correlated_noise import VisualCovariance, split_covariance
from ransac_perception.odometry.backend.initialization import EstimationMethod
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate, PoseTracker
from ransac_perception.odometry.backend.timestamps import FrameTime
from ransac_perception.odometry.backend.visual_estimator import VisualResult

_ROTATION_TURNOVER = 0.1  # for a rotation without a map, which shares its reference with others
# After a collapse of the inliers, the error is of the order of the motion. Per second:
_COLLAPSE_RATE_SIGMAS = np.repeat([0.5, 0.8], 3)  # m/s and rad/s


class VisualMeasurement(NamedTuple):
    motion: np.ndarray  # previous_from_current, in map units
    covariance: VisualCovariance
    inlier_ids: np.ndarray
    has_translation: bool
    is_continuous: bool  # the motion is that of this interval alone
    is_weak: bool
    is_stationary: bool


def compute_turnover(visual: VisualResult, estimate: PoseEstimate) -> float:
    """The fraction of the features that start a landmark in this frame."""
    if estimate.map_origin is not None:
        return 1.0
    if estimate.is_held:
        return 0.0
    if estimate.method is EstimationMethod.ROTATION:
        return _ROTATION_TURNOVER
    return 1.0 - estimate.inlier_count / max(len(visual.frame.ids), 1)


def make_measurement(
    visual: VisualResult,
    estimate: PoseEstimate,
    tracker: PoseTracker,
    frame_time: FrameTime,
    has_imu: bool,
    is_weak: bool,
) -> VisualMeasurement:
    assert visual.previous is not None
    motion = compute_relative_pose(visual.previous.pose, estimate.pose)
    covariance = tracker.noise_model.inflate_covariance(
        estimate.covariance,
        visual.flow,
        estimate.inlier_count,
        tracker.map.sigma,
        tracker.map.typical_inverse_depth,
        is_cautious=has_imu,
    )
    noise, drift = split_covariance(
        covariance, compute_turnover(visual, estimate), tracker.noise_model.is_correlated
    )
    if visual.has_collapsed:
        drift += np.diag((_COLLAPSE_RATE_SIGMAS * (frame_time.time - visual.start_time)) ** 2)
    if has_imu and frame_time.interval and frame_time.interval_sigma:
        timing_error = se3_log(motion) * (frame_time.interval_sigma / frame_time.interval)
        drift += np.outer(timing_error, timing_error)
    return VisualMeasurement(
        motion=motion,
        covariance=VisualCovariance(noise, drift),
        inlier_ids=estimate.inlier_ids,
        has_translation=estimate.method is not EstimationMethod.ROTATION,
        is_continuous=estimate.motion is not None,
        is_weak=is_weak,
        is_stationary=estimate.is_held,
    )
