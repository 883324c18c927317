"""Windowed bundle adjustment: Gauss-Newton, with the landmarks removed by the Schur complement.

Each frame runs one iteration from the previous solution. The unknowns are the free calibration
parameters, then a translation and a rotation for each free camera, applied on the left of
camera_from_map. Landmarks are processed in batches, one in each SIMD lane.
"""

import math
from typing import Any

import numpy as np

from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.geometry.se3 import (
    compute_adjoint,
    compute_relative_pose,
    get_rotation,
    get_translation,
    so3_exp,
)
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    dot,
    flatten_matrix,
    load_vector,
    multiply_matrices,
    scale_vector,
    store_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    broadcast_scalar,
    is_any_lane_set,
    load_lanes,
    store_lanes,
    sum_lanes,
)
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_lanes
from ransac_perception.odometry.backend.factors.reprojection import (
    add_gram_matrix,
    compute_calibration_basis,
    invert_symmetric_matrix,
    linearize_observation,
)
from ransac_perception.odometry.backend.landmark_store import (
    CALIBRATION_SIZE,
    CAPACITY,
    PIXEL_WEIGHT,
    SLOTS,
    MapState,
)
from ransac_perception.odometry.backend.noise_estimation import (
    compute_loss_scale,
    compute_pose_variance,
)

_MAX_UNKNOWNS = CALIBRATION_SIZE + 6 * (SLOTS - 1)
_COLUMN_ROWS = 3 * (CALIBRATION_SIZE + 6)
_DAMPING = 1e-10  # of the largest diagonal entry; keeps unobservable directions finite
_EXCLUDED_PRIOR_WEIGHT = 1e-5  # keeps a landmark determined while its prior is excluded

# The rows of a batch. Elimination stores the covariance in _MATRIX and the gradient in _VECTOR.
_ANCHOR = 0
_STATE = 12
_WEIGHT = 15
_MATRIX = 16
_VECTOR = 25
_OBSERVATIONS = 28
_COUPLINGS = _OBSERVATIONS + 5 * SLOTS


def allocate_batches() -> np.ndarray:
    """Scratch memory for `adjust_bundle`, aligned to 64 bytes, which halves the load time."""
    shape = CAPACITY // WIDTH, _COUPLINGS + 3 * _MAX_UNKNOWNS, WIDTH
    memory = np.empty(math.prod(shape) + WIDTH)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


@kernel
def adjust_bundle(
    landmarks: np.ndarray,
    map_state: MapState,
    is_full_window: bool,
    calibration_count: int,
    batches: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Optimise all frames but the oldest if `is_full_window`, and else the newest two.

    Returns newest_from_previous and its covariance. If `calibration_count` is not 0, only those
    parameters are updated, without the landmark priors, which depend on their old values.
    """
    window, frames = map_state["window"], map_state["size"]
    fixed_count = 1 if is_full_window else max(frames - 2, 1)
    size = calibration_count + 6 * (frames - fixed_count)
    rows = _select_rows(
        landmarks, map_state, fixed_count if is_full_window else frames - 1, calibration_count == 0
    )
    count = (len(rows) + WIDTH - 1) // WIDTH
    sums = allocate_lanes(_MAX_UNKNOWNS, _MAX_UNKNOWNS)
    gradients, system = (
        allocate_lanes(_MAX_UNKNOWNS),
        allocate_floats(_MAX_UNKNOWNS, _MAX_UNKNOWNS),
    )
    for i in range(size):
        gradients[i] = broadcast_scalar(0.0)
        for j in range(i + 1):
            sums[i, j] = broadcast_scalar(0.0)
    for batch_index in range(count):
        _gather_batch(
            landmarks,
            map_state,
            rows,
            batch_index * WIDTH,
            batches[batch_index],
            calibration_count == 0,
        )
        _reduce_batch(
            batches[batch_index], map_state, fixed_count, calibration_count, sums, gradients
        )

    step = allocate_floats(_MAX_UNKNOWNS)
    for i in range(size):
        step[i] = -sum_lanes(gradients[i])
        for j in range(i + 1):
            system[i, j] = sum_lanes(sums[i, j])
    _add_priors(system, step, size, map_state, calibration_count)
    solved = factor_cholesky(system, size)
    if solved:
        solve_cholesky(system, step, size)
        _update_calibration(map_state, step, system, size, calibration_count)
    if solved and not calibration_count:
        for batch_index in range(count):
            _scatter_batch(landmarks, rows, batch_index * WIDTH, batches[batch_index], step, size)
        for position in range(fixed_count, frames):
            _update_pose(map_state["poses"][window[position]], step, 6 * (position - fixed_count))
    motion = compute_relative_pose(
        map_state["poses"][window[frames - 1]], map_state["poses"][window[frames - 2]]
    )
    variance = compute_pose_variance(map_state["sigma"])
    return motion, _compute_motion_covariance(
        system, size, calibration_count, motion, variance, solved
    )


@helper
def _select_rows(
    landmarks: np.ndarray, map_state: MapState, first: int, use_priors: bool
) -> np.ndarray:
    """The landmarks observed from window position `first` on, except those observed only once."""
    rows, count, slot_mask = np.empty(map_state["used"], np.int64), 0, 0
    for position in range(first, map_state["size"]):
        slot_mask |= 1 << map_state["window"][position]
    for row in range(map_state["used"]):
        slots = np.int64(map_state["slots"][row])
        if slots & slot_mask and (
            slots & (slots - 1) or (use_priors and landmarks[row]["marginalized_count"])
        ):
            rows[count], count = row, count + 1
    return rows[:count]


@helper
def _gather_batch(
    landmarks: np.ndarray,
    map_state: MapState,
    rows: np.ndarray,
    start: int,
    batch: np.ndarray,
    use_priors: bool,
) -> None:
    """Copy `rows[start:start + WIDTH]` into `batch`. Unused lanes get weight 0."""
    for lane in range(WIDTH):
        row = rows[min(start + lane, len(rows) - 1)]
        landmark, slots = landmarks[row], map_state["slots"][row]
        prior_weight = (
            1.0 if use_priors or not landmark["marginalized_count"] else _EXCLUDED_PRIOR_WEIGHT
        )
        # A landmark with a negative inlier score may be dynamic, so it does not constrain poses.
        is_static = landmark["inlier_score"] >= 0 and not landmark["is_provisional"]
        batch[_WEIGHT, lane] = start + lane < len(rows) and is_static
        for i in range(12):
            batch[_ANCHOR + i, lane] = landmark["anchor"][i]
        for i in range(9):
            batch[_MATRIX + i, lane] = landmark["prior_information"][i] * prior_weight
        for i in range(3):
            batch[_STATE + i, lane] = landmark["state"][i]
            batch[_VECTOR + i, lane] = landmark["state"][i] - landmark["prior_mean"][i]
        for slot in range(SLOTS):
            for i in range(5):
                batch[_OBSERVATIONS + 5 * slot + i, lane] = landmark["observations"][slot, i] * (
                    slots >> slot & 1
                )


@inline
def _load_vector(batch: np.ndarray, row: int) -> Vector:
    return load_lanes(batch, row, 0), load_lanes(batch, row + 1, 0), load_lanes(batch, row + 2, 0)


@inline
def _load_matrix(batch: np.ndarray, row: int) -> Matrix:
    return _load_vector(batch, row), _load_vector(batch, row + 3), _load_vector(batch, row + 6)


@helper
def _reduce_batch(
    batch: np.ndarray,
    map_state: MapState,
    fixed_count: int,
    calibration_count: int,
    sums: Any,
    gradients: Any,
) -> None:
    """Add a batch's observations to the normal equations, and eliminate its landmarks."""
    anchor, state = (
        (*_load_matrix(batch, _ANCHOR), _load_vector(batch, _ANCHOR + 9)),
        _load_vector(batch, _STATE),
    )
    information, weight = _load_matrix(batch, _MATRIX), load_lanes(batch, _WEIGHT, 0)
    gradient, loss_scale = (
        transform_vector(information, _load_vector(batch, _VECTOR)),
        compute_loss_scale(map_state["sigma"]),
    )
    columns, size = (
        allocate_floats(_COLUMN_ROWS, WIDTH),
        calibration_count + 6 * (map_state["size"] - fixed_count),
    )
    for row in range(_COUPLINGS, _COUPLINGS + 3 * size):
        store_lanes(batch, row, 0, 0.0)
    for position in range(map_state["size"]):
        slot = map_state["window"][position]
        first = _OBSERVATIONS + 5 * slot
        observation = (
            *_load_vector(batch, first),
            load_lanes(batch, first + 3, 0),
            load_lanes(batch, first + 4, 0),
        )
        if not is_any_lane_set(observation[PIXEL_WEIGHT] > 0.0):
            continue
        residual, by_state, by_translation, by_rotation, predicted, (pixel, depth, coupled) = (
            linearize_observation(anchor, state, observation, map_state, slot, loss_scale)
        )
        information, state_columns = (
            add_gram_matrix(information, by_state),
            transpose_matrix(by_state),
        )
        gradient = add_vectors(gradient, transform_vector(state_columns, residual))
        if calibration_count:
            calibration = compute_calibration_basis(predicted, map_state, slot)
            for i in range(CALIBRATION_SIZE):  # all of them, so that the loop unrolls
                dx, dy, depth_offset = calibration[i]
                store_lanes(
                    columns, 3 * i, 0, (pixel * dx, pixel * dy, depth * depth_offset - coupled * dx)
                )
        store_lanes(
            columns, 3 * calibration_count, 0, flatten_matrix(transpose_matrix(by_translation))
        )
        store_lanes(
            columns, 3 * calibration_count + 9, 0, flatten_matrix(transpose_matrix(by_rotation))
        )
        shift = 6 * (position - fixed_count)
        for i in range(calibration_count if position < fixed_count else calibration_count + 6):
            column, a = (
                scale_vector(_load_vector(columns, 3 * i), weight),
                i if i < calibration_count else i + shift,
            )
            gradients[a] += dot(column, residual)
            coupling = add_vectors(
                _load_vector(batch, _COUPLINGS + 3 * a), transform_vector(state_columns, column)
            )
            store_lanes(batch, _COUPLINGS + 3 * a, 0, coupling)
            for j in range(i + 1):
                sums[a, j if j < calibration_count else j + shift] += dot(
                    column, _load_vector(columns, 3 * j)
                )
    covariance = invert_symmetric_matrix(information)
    store_lanes(batch, _MATRIX, 0, flatten_matrix(covariance))
    store_lanes(batch, _VECTOR, 0, gradient)
    for a in range(size):
        eliminated = transform_vector(covariance, _load_vector(batch, _COUPLINGS + 3 * a))
        gradients[a] -= dot(eliminated, gradient)
        for b in range(a + 1):
            sums[a, b] -= dot(eliminated, _load_vector(batch, _COUPLINGS + 3 * b))


@helper
def _add_priors(
    system: np.ndarray, step: np.ndarray, size: int, map_state: MapState, calibration_count: int
) -> None:
    largest, information = 1.0, map_state["calibration_information"]
    for i in range(calibration_count, size):
        largest = max(largest, system[i, i])
    for i in range(calibration_count, size):
        system[i, i] += _DAMPING * largest
    for i in range(calibration_count):
        step[i] += map_state["calibration_vector"][i]
        for j in range(calibration_count):
            step[i] -= information[i, j] * map_state["calibration"][j]
        for j in range(i + 1):
            system[i, j] += information[i, j]


@helper
def _scatter_batch(
    landmarks: np.ndarray,
    rows: np.ndarray,
    start: int,
    batch: np.ndarray,
    step: np.ndarray,
    size: int,
) -> None:
    """Back-substitute `step`, and store the batch's landmark states and covariances."""
    gradient = _load_vector(batch, _VECTOR)
    for a in range(size):
        gradient = add_vectors(
            gradient, scale_vector(_load_vector(batch, _COUPLINGS + 3 * a), step[a])
        )
    store_lanes(
        batch,
        _STATE,
        0,
        subtract_vectors(
            _load_vector(batch, _STATE), transform_vector(_load_matrix(batch, _MATRIX), gradient)
        ),
    )
    for lane in range(min(WIDTH, len(rows) - start)):
        landmark = landmarks[rows[start + lane]]
        for i in range(3):
            landmark["state"][i] = batch[_STATE + i, lane]
        for i in range(9):
            landmark["covariance"][i] = batch[_MATRIX + i, lane]


@helper
def _update_pose(pose: np.ndarray, step: np.ndarray, start: int) -> None:
    delta_rotation = so3_exp(load_vector(step, start + 3))
    rotation = multiply_matrices(delta_rotation, get_rotation(pose))
    shift = add_vectors(
        transform_vector(delta_rotation, get_translation(pose)), load_vector(step, start)
    )
    for i in range(3):
        store_vector(pose[i], 0, rotation[i])
        pose[i, 3] = shift[i]


@helper
def _update_calibration(
    map_state: MapState, step: np.ndarray, factor: np.ndarray, size: int, calibration_count: int
) -> None:
    column = allocate_floats(_MAX_UNKNOWNS)
    for i in range(calibration_count):
        map_state["calibration"][i] += step[i]
        for j in range(size):
            column[j] = i == j
        solve_cholesky(factor, column, size)
        for j in range(calibration_count):
            map_state["calibration_covariance"][i, j] = column[j]


@helper
def _compute_motion_covariance(
    factor: np.ndarray,
    size: int,
    calibration_count: int,
    motion: np.ndarray,
    variance: float,
    solved: bool,
) -> np.ndarray:
    """The covariance of `motion`, from the joint marginal of the newest two cameras."""
    adjoint, covariance = compute_adjoint(motion), np.empty((6, 6))
    rows, column = allocate_floats(6, _MAX_UNKNOWNS), allocate_floats(_MAX_UNKNOWNS)
    for i in range(6):
        for j in range(size):
            previous = j - (size - 12)
            is_previous = j >= calibration_count and 0 <= previous < 6
            column[j] = rows[i, j] = (
                -adjoint[i, previous] if is_previous else 1.0 * (previous - 6 == i)
            )
        solve_cholesky(factor, column, size)
        for other in range(i + 1):
            entry = 0.0
            for j in range(size):
                entry += variance * rows[other, j] * column[j]
            covariance[i, other] = covariance[other, i] = entry if solved else 1.0 * (i == other)
    return covariance
