"""Gate each observation by its landmark's covariance, score landmarks, and initialise new ones."""

import math

import numpy as np

from ransac_perception.geometry.se3 import get_rotation, get_translation
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_outer_product,
    dot,
    load_matrix,
    load_vector,
    scale_vector,
    store_matrix,
    store_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, kernel
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.backend import noise_estimation
from ransac_perception.odometry.backend.factors.reprojection import (
    MIN_DEPTH_RATIO,
    compute_calibration_bias,
    linearize_landmark,
    load_anchor,
    load_observation,
    transform_to_camera,
)
from ransac_perception.odometry.backend.landmark_store import (
    DEPTH_WEIGHT,
    NONE,
    Landmark,
    MapState,
    allocate_row,
    get_newest_slot,
)
from ransac_perception.odometry.backend.noise_estimation import ACCUMULATOR_SIZE
from ransac_perception.odometry.backend.projection import UNKNOWN_DEPTH, project_landmark

_MAX_INLIER_SCORE = 4
_MIN_INLIER_SCORE = -3  # at this score the tracker is told to drop the track
_MAX_OUTLIER_COUNT = 3
_UNKNOWN_DEPTH_SIGMA = 10.0  # of the inverse depth, in typical inverse depth_count
_MIN_CONFIRMED_COUNT = (
    25  # with this many, unconfirmed landmarks are excluded from the noise estimate
)
_CONFIRMED, _WITH_DEPTH, _WITHOUT_DEPTH = range(3)


@kernel
def gate_observations(
    landmarks: np.ndarray,
    map_state: MapState,
    rows: np.ndarray,
    ids: np.ndarray,
    observations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Add the newest frame's observations to the landmarks in `rows`, if they pass the gate.

    Returns the inliers' rows (NONE for outliers), the ids of persistent outliers, and the number of
    inliers that a keyframe has observed.
    """
    slot, limit = (
        get_newest_slot(map_state),
        noise_estimation.compute_inlier_limit(map_state["sigma"]),
    )
    inlier_rows, outlier_ids = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    accumulators, keyframe_count, outlier_id_count = allocate_floats(3, ACCUMULATOR_SIZE), 0, 0
    for entry in range(ACCUMULATOR_SIZE):
        accumulators[0, entry] = accumulators[1, entry] = accumulators[2, entry] = 0.0
    for index in range(len(rows)):
        row, inlier_rows[index] = rows[index], NONE
        if row == NONE:
            continue
        landmark, map_state["last_seen"][row] = landmarks[row], map_state["frame"]
        is_triangulated = (
            project_landmark(landmark, map_state, map_state["poses"][slot])[1] != UNKNOWN_DEPTH
        )
        is_confirmed = is_triangulated and landmark["inlier_score"] > 0
        is_confirmed &= not landmark["is_provisional"]
        has_depth = observations[index, DEPTH_WEIGHT] > 0.0
        _store_observation(landmark, slot, observations, index)
        is_inlier, innovation = _gate_observation(landmark, map_state, slot, limit)
        noise_estimation.accumulate_innovation(
            accumulators[_WITH_DEPTH if is_triangulated else _WITHOUT_DEPTH],
            innovation,
            has_depth,
            limit,
        )
        if is_confirmed:
            noise_estimation.accumulate_innovation(
                accumulators[_CONFIRMED], innovation, has_depth, limit
            )
        if is_inlier:
            inlier_rows[index] = row
            keyframe_count += (map_state["slots"][row] & map_state["keyframes"]) + landmark[
                "marginalized_count"
            ] > 0
            map_state["slots"][row] |= 1 << slot
        # A single earlier observation is as likely to be the outlier as the new one.
        if landmark["outlier_count"] >= (
            1 if landmark["observation_count"] == 1 else _MAX_OUTLIER_COUNT
        ):
            _initialize_landmark(landmark, map_state, row, observations, index)
        elif is_inlier:
            landmark["observation_count"] += 1
        if landmark["inlier_score"] == _MIN_INLIER_SCORE:
            outlier_ids[outlier_id_count], outlier_id_count = ids[index], outlier_id_count + 1
    group = (
        _WITH_DEPTH
        if noise_estimation.get_sample_count(accumulators[_WITH_DEPTH])
        else _WITHOUT_DEPTH
    )
    group = (
        _CONFIRMED
        if noise_estimation.get_sample_count(accumulators[_CONFIRMED]) >= _MIN_CONFIRMED_COUNT
        else group
    )
    noise_estimation.update_noise_estimate(map_state, accumulators[group], group != _WITHOUT_DEPTH)
    return inlier_rows, outlier_ids[:outlier_id_count], keyframe_count


@kernel
def create_landmarks(
    landmarks: np.ndarray,
    map_state: MapState,
    rows: np.ndarray,
    ids: np.ndarray,
    observations: np.ndarray,
) -> None:
    """Initialise a landmark from the newest frame for each feature that has no row."""
    for index in range(len(rows)):
        if rows[index] == NONE:
            row = allocate_row(map_state, ids[index])
            landmarks[row]["inlier_score"] = landmarks[row]["is_provisional"] = 0
            _initialize_landmark(landmarks[row], map_state, row, observations, index)


@helper
def _store_observation(landmark: Landmark, slot: int, observations: np.ndarray, index: int) -> None:
    for column in range(5):
        landmark["observations"][slot, column] = observations[index, column]


@helper
def _apply_kalman_update(
    step: Vector, covariance: Matrix, row: Vector, residual: float
) -> tuple[Vector, Matrix, float]:
    """A scalar Kalman update. Also returns the innovation, scaled to one observation's noise."""
    gain = transform_vector(covariance, row)
    weight, innovation = 1.0 / (1.0 + dot(row, gain)), residual + dot(row, step)
    return (
        subtract_vectors(step, scale_vector(gain, weight * innovation)),
        add_weighted(covariance, 1.0, compute_outer_product(gain, gain), -weight),
        innovation * math.sqrt(weight),
    )


@helper
def _gate_observation(
    landmark: Landmark, map_state: MapState, slot: int, limit: float
) -> tuple[bool, Vector]:
    """Whether the stored pixel passes the gate, and the (u, v, depth) innovation.

    An inlier updates the landmark. A depth that fails the gate is discarded as an outlier.
    """
    residual, rows = linearize_landmark(landmark, map_state, slot, math.inf)
    state, covariance = load_vector(landmark["state"], 0), load_matrix(landmark["covariance"], 0)
    step, covariance, u = _apply_kalman_update((0.0, 0.0, 0.0), covariance, rows[0], residual[0])
    step, covariance, v = _apply_kalman_update(step, covariance, rows[1], residual[1])
    depth_step, depth_covariance, depth = _apply_kalman_update(
        step, covariance, rows[2], residual[2]
    )
    point, by_state = transform_to_camera(load_anchor(landmark), state, map_state["poses"][slot])
    if not point[2] > MIN_DEPTH_RATIO:
        u = math.inf
    landmark["outlier_count"] += 1
    beyond_infinity = state[2] + step[2] < -limit * math.sqrt(covariance[2][2])
    if beyond_infinity or not u * u + v * v < limit * limit:
        landmark["inlier_score"] = max(landmark["inlier_score"] - 1, _MIN_INLIER_SCORE)
        return False, (u, v, depth)
    if abs(depth) < limit:
        step, covariance = depth_step, depth_covariance
        landmark["inlier_score"], landmark["outlier_count"] = (
            min(landmark["inlier_score"] + 1, _MAX_INLIER_SCORE),
            0,
        )
    else:
        landmark["observations"][slot, DEPTH_WEIGHT] = 0.0
    # Inverting the perspective division makes a long step along the epipolar line exact.
    step_scale = 1.0 / max(1.0 - step[2] * by_state[2][2] / point[2], 0.3)
    store_vector(landmark["state"], 0, add_vectors(state, scale_vector(step, step_scale)))
    store_matrix(landmark["covariance"], 0, covariance)
    if (
        landmark["marginalized_count"] == 0
        and covariance[2][2] * landmark["prior_information"][8] < 0.01
    ):
        # It is triangulated now; a prior that stayed at the typical depth would bias the scale.
        landmark["prior_mean"][2] = landmark["state"][2]
    return True, (u, v, depth)


@helper
def _initialize_landmark(
    landmark: Landmark, map_state: MapState, row: int, observations: np.ndarray, index: int
) -> None:
    """Initialise a landmark from its observation in the newest frame. Keeps its inlier score."""
    slot, typical = get_newest_slot(map_state), map_state["typical_inverse_depth"]
    map_state["slots"][row], landmark["observation_count"] = 1 << slot, 1
    landmark["outlier_count"] = landmark["marginalized_count"] = 0
    _store_observation(landmark, slot, observations, index)
    axes, translation = (
        get_rotation(map_state["poses"][slot]),
        get_translation(map_state["poses"][slot]),
    )
    store_matrix(landmark["anchor"], 0, axes)
    store_vector(
        landmark["anchor"],
        9,
        scale_vector(transform_vector(transpose_matrix(axes), translation), -1.0),
    )
    x, y, inverse_depth, pixel_weight, depth_weight = load_observation(observations, index)
    measured = (x, y, inverse_depth if depth_weight > 0.0 else typical)
    state = subtract_vectors(measured, compute_calibration_bias(measured, map_state, slot))
    store_vector(landmark["state"], 0, state)
    store_vector(landmark["prior_mean"], 0, state)
    covariance, prior = landmark["covariance"], landmark["prior_information"]
    for entry in range(9):
        covariance[entry] = prior[entry] = 0.0
    prior[0], prior[4], prior[8] = 1.0, 1.0, 1.0 / (_UNKNOWN_DEPTH_SIGMA * typical) ** 2
    covariance[0] = covariance[4] = 1.0 / pixel_weight**2
    covariance[8] = 1.0 / ((map_state["depth_gain"] * depth_weight) ** 2 + prior[8])
