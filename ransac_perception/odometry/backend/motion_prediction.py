"""Predict the camera's relative pose, and the image flow that a relative pose causes.

A relative pose here is current_from_previous.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import (
    compute_relative_pose,
    get_rotation,
    get_translation,
    make_pose_from_arrays,
    scale_translation,
    se3_exp,
    se3_log,
)
from ransac_perception.geometry.small_matrices import add_vectors, scale_vector, transform_vector
from ransac_perception.jit import kernel
from ransac_perception.odometry.backend.frame_observations import FrameObservations


class MotionSample(NamedTuple):
    """What is known of the camera's motion at one frame, before its image is used.

    The poses are camera_from_world, each in a world of its own; only their differences count.
    """

    time: float
    wheel_pose: np.ndarray | None = None  # as wheel odometry reports it
    predicted_pose: np.ndarray | None = None  # by the IMU and the wheels
    has_translation: bool = False  # if not, `predicted_pose` holds only a gyroscope's rotation


class PosedFrame(NamedTuple):
    frame: FrameObservations
    pose: np.ndarray  # camera_from_map
    sample: MotionSample


def compute_velocity(motion: np.ndarray, start: MotionSample, end: MotionSample) -> np.ndarray:
    return se3_log(motion) / (end.time - start.time)


def compute_wheel_motion(start: MotionSample, end: MotionSample) -> np.ndarray | None:
    """The relative pose in metres by wheel odometry, if both samples have any."""
    if start.wheel_pose is None or end.wheel_pose is None:
        return None
    return compute_relative_pose(end.wheel_pose, start.wheel_pose)


def predict_motion(
    start: MotionSample,
    end: MotionSample,
    velocity: np.ndarray | None,
    metres_per_unit: float | None,
) -> np.ndarray | None:
    """The relative pose in map units: by the IMU and the wheels, or else by `velocity`."""
    motion = None if velocity is None else se3_exp(velocity * (end.time - start.time))
    if start.predicted_pose is None or end.predicted_pose is None:
        return motion
    measured = compute_relative_pose(end.predicted_pose, start.predicted_pose)
    if end.has_translation and metres_per_unit is not None:
        return scale_translation(measured, 1.0 / metres_per_unit)
    return make_pose_from_arrays(measured[:3, :3], 0.0 if motion is None else motion[:3, 3])


@kernel
def reproject_points(
    points: np.ndarray, motion: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (x, y, inverse depth) after `motion`, and their squared distances from `targets`."""
    moved, errors = np.empty((len(points), 3)), np.empty(len(points))
    rotation, translation = get_rotation(motion), get_translation(motion)
    for index in range(len(points)):
        ray = transform_vector(rotation, (points[index, 0], points[index, 1], 1.0))
        x, y, z = add_vectors(ray, scale_vector(translation, points[index, 2]))
        x, y, moved[index, 2] = scale_vector((x, y, points[index, 2]), 1.0 / max(z, 1e-3))
        moved[index, 0], moved[index, 1] = x, y
        errors[index] = (x - targets[index, 0]) ** 2 + (y - targets[index, 1]) ** 2
    return moved, errors


@kernel
def unproject_points(points: np.ndarray, pose: np.ndarray, scale: float) -> np.ndarray:
    """Rows of (x, y, inverse depth) as 3D points, scaled and then transformed by `pose`."""
    result = np.empty((len(points), 3))
    for index in range(len(points)):
        point = scale_vector((points[index, 0], points[index, 1], 1.0), scale / points[index, 2])
        point = add_vectors(transform_vector(get_rotation(pose), point), get_translation(pose))
        result[index, 0], result[index, 1], result[index, 2] = point
    return result


def compute_rms_flow(points: np.ndarray, motion: np.ndarray) -> float:
    """The RMS distance that `motion` moves `points` in the image, in focal lengths."""
    return math.sqrt(np.add.reduce(reproject_points(points, motion, points)[1]) / len(points))


def estimate_flow_magnitude(motion: np.ndarray, inverse_depth: float) -> float:
    """The approximate image flow of a scene at `inverse_depth`, in focal lengths."""
    twist = se3_log(motion).tolist()
    return math.hypot(*twist[3:]) + inverse_depth * math.hypot(*twist[:3])
