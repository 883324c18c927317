"""Slide the window, and marginalise the observations of old keyframes into landmark priors."""

import numpy as np

from ransac_perception.geometry.small_matrices import (
    add_vectors,
    add_weighted,
    load_matrix,
    load_vector,
    multiply_matrices,
    store_matrix,
    store_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, kernel
from ransac_perception.odometry.backend.factors.reprojection import (
    invert_symmetric_matrix,
    linearize_landmark,
)
from ransac_perception.odometry.backend.landmark_store import (
    SLOTS,
    Landmark,
    MapState,
    remove_landmark,
)
from ransac_perception.odometry.backend.noise_estimation import compute_loss_scale

_PRIOR_DECAY = 0.25  # tracks drift, so each marginalisation scales the prior by this


@kernel
def append_frame(
    landmarks: np.ndarray, map_state: MapState, pose: np.ndarray, velocity: np.ndarray
) -> None:
    """Append a frame. It replaces the second newest one, unless that is a keyframe."""
    window, size = map_state["window"], map_state["size"]
    is_temporary = size > 1 and not map_state["keyframes"] >> window[size - 2] & 1
    slot = size
    if is_temporary or size == SLOTS:
        slot = _remove_frame(landmarks, map_state, size - 2 if is_temporary else 0)
    for i in range(6):
        map_state["velocities"][slot, i] = velocity[i]
    for i in range(4):
        for j in range(4):
            map_state["poses"][slot, i, j] = pose[i, j]
    window[map_state["size"]] = slot
    map_state["size"] += 1
    map_state["frame"] += 1


@helper
def _remove_frame(landmarks: np.ndarray, map_state: MapState, position: int) -> int:
    window, slots = map_state["window"], map_state["slots"]
    slot = window[position]
    for row in range(map_state["used"]):
        if not slots[row] >> slot & 1:
            continue
        landmark = landmarks[row]
        if map_state["keyframes"] >> slot & 1 and landmark["observation_count"] > 1:
            _marginalize_observation(landmark, map_state, slot)
        slots[row] &= ~(1 << slot)
        if slots[row] == 0 and landmark["marginalized_count"] == 0:
            remove_landmark(map_state, row)
    map_state["keyframes"] &= ~(1 << slot)
    map_state["size"] -= 1
    for later in range(position, map_state["size"]):
        window[later] = window[later + 1]
    return slot


@helper
def _marginalize_observation(landmark: Landmark, map_state: MapState, slot: int) -> None:
    """Add the observation in `slot` to the landmark's prior, with its camera fixed."""
    residual, rows = linearize_landmark(
        landmark, map_state, slot, compute_loss_scale(map_state["sigma"])
    )
    state, old = load_vector(landmark["state"], 0), load_matrix(landmark["prior_information"], 0)
    old = add_weighted(old, _PRIOR_DECAY, old, 0.0)
    gradient = transform_vector(
        old, subtract_vectors(state, load_vector(landmark["prior_mean"], 0))
    )
    gradient = add_vectors(gradient, transform_vector(transpose_matrix(rows), residual))
    information = add_weighted(old, 1.0, multiply_matrices(transpose_matrix(rows), rows), 1.0)
    # Without depth the inverse depth is unconstrained, so its information needs a floor.
    floor = 1e-4 / map_state["typical_inverse_depth"] ** 2
    information = information[0], information[1], add_vectors(information[2], (0.0, 0.0, floor))
    store_matrix(landmark["prior_information"], 0, information)
    store_vector(
        landmark["prior_mean"],
        0,
        subtract_vectors(state, transform_vector(invert_symmetric_matrix(information), gradient)),
    )
    landmark["marginalized_count"] += 1
