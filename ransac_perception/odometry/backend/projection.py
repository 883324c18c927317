"""Project landmarks into a camera, and classify how well their depths are known."""

import math

import numpy as np

from ransac_perception.geometry.small_matrices import Vector, load_vector
from ransac_perception.jit import helper, kernel
from ransac_perception.odometry.backend.factors.reprojection import (
    MIN_DEPTH_RATIO,
    compute_calibration_bias,
    load_anchor,
    transform_to_camera,
)
from ransac_perception.odometry.backend.landmark_store import (
    INVERSE_DEPTH,
    NONE,
    Landmark,
    MapState,
    get_newest_slot,
)

# HAS_DEPTH: the depth is known, possibly as infinite.
# HAS_PARALLAX: it also constrains translation.
UNKNOWN_DEPTH, HAS_DEPTH, HAS_PARALLAX = range(3)
_DEPTH_TOLERANCE = 0.25  # as a fraction of the inverse depth
_MIN_TYPICAL_INVERSE_DEPTH = 0.01  # keeps distant points from dominating the geometric mean


@helper
def project_landmark(
    landmark: Landmark, map_state: MapState, pose: np.ndarray
) -> tuple[Vector, int]:
    """(x, y, inverse depth), NaN behind the camera, and the depth status.

    The rolling-shutter correction uses the newest frame's velocity.
    """
    point, by_state = transform_to_camera(
        load_anchor(landmark), load_vector(landmark["state"], 0), pose
    )
    if not point[2] > MIN_DEPTH_RATIO:
        return (math.nan, math.nan, math.nan), UNKNOWN_DEPTH
    inverse_z = 1.0 / point[2]
    x, y, inverse_depth = predicted = (
        point[0] * inverse_z,
        point[1] * inverse_z,
        landmark["state"][2] * inverse_z,
    )
    dx, dy, _ = compute_calibration_bias(predicted, map_state, get_newest_slot(map_state))
    derivative = inverse_z * abs(1.0 - inverse_depth * by_state[2][2])
    min_inverse_depth = (
        map_state["sigma"] * math.sqrt(landmark["covariance"][8]) * derivative / _DEPTH_TOLERANCE
    )
    depth_status = (
        HAS_DEPTH if min_inverse_depth < map_state["typical_inverse_depth"] else UNKNOWN_DEPTH
    )
    return (
        x + dx,
        y + dy,
        inverse_depth,
    ), HAS_PARALLAX if min_inverse_depth < inverse_depth else depth_status


@kernel
def project_rows(
    landmarks: np.ndarray, map_state: MapState, rows: np.ndarray, pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Project the `rows` whose depth is known; returns the fields of `ProjectedLandmarks`."""
    indices, predicted = np.empty(len(rows), np.int64), np.empty((len(rows), 3))
    has_parallax, is_confirmed = np.empty(len(rows), np.bool_), np.empty(len(rows), np.bool_)
    count, log_sum = 0, 0.0
    for index in range(len(rows)):
        if rows[index] == NONE:
            continue
        landmark = landmarks[rows[index]]
        (predicted[count, 0], predicted[count, 1], predicted[count, 2]), depth_status = (
            project_landmark(landmark, map_state, pose)
        )
        if depth_status != UNKNOWN_DEPTH:
            indices[count], has_parallax[count] = index, depth_status == HAS_PARALLAX
            is_confirmed[count] = landmark["inlier_score"] > 0
            log_sum += math.log(max(predicted[count, 2], _MIN_TYPICAL_INVERSE_DEPTH))
            count += 1
    typical = math.exp(log_sum / count) if count else map_state["typical_inverse_depth"]
    return indices[:count], predicted[:count], has_parallax[:count], is_confirmed[:count], typical


@kernel
def project_visible_landmarks(
    landmarks: np.ndarray, map_state: MapState, pose: np.ndarray, pinhole: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids, pixels and inverse depths (0 if unknown) of all landmarks in the image."""
    fx, fy, cx, cy, width, height, _ = pinhole
    ids, pixels = np.empty(map_state["count"], np.int64), np.empty((map_state["count"], 2))
    inverse_depths, count = np.empty(map_state["count"]), 0
    for row in range(map_state["used"]):
        if map_state["last_seen"][row] == NONE:
            continue
        (x, y, inverse_depth), depth_status = project_landmark(landmarks[row], map_state, pose)
        u, v = fx * x + cx, fy * y + cy
        if 0.0 <= u < width and 0.0 <= v < height:
            ids[count], pixels[count, 0], pixels[count, 1] = map_state["ids"][row], u, v
            inverse_depths[count] = (
                0.0 if depth_status == UNKNOWN_DEPTH else max(inverse_depth, 0.0)
            )
            count += 1
    return ids[:count], pixels[:count], inverse_depths[:count]


@kernel
def correct_depths(map_state: MapState, observations: np.ndarray) -> np.ndarray:
    """A copy of the newest frame's `observations`, without the estimated bias of depth."""
    corrected, slot = np.empty((len(observations), 5)), get_newest_slot(map_state)
    for index in range(len(observations)):
        bias = compute_calibration_bias(load_vector(observations[index], 0), map_state, slot)
        for column in range(5):
            corrected[index, column] = observations[index, column]
        corrected[index, INVERSE_DEPTH] -= bias[INVERSE_DEPTH]
    return corrected
