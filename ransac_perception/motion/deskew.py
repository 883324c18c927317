"""Motion compensation of a lidar sweep from per-point times and sensor poses.

The trajectory is sampled at knots, between which the pose matrix is linear in time. Consecutive
points then need only the few segments that their times overlap, and are transformed as a vector.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.geometry.point_blocks import (
    BLOCK_LENGTH,
    flatten_points,
    load_block,
)
from ransac_perception.geometry.se3 import compose_poses, invert_pose, se3_exp, se3_log
from ransac_perception.jit import inline, kernel, kernel_and_helper, simd_float32
from ransac_perception.jit.simd_float32 import Lanes
from ransac_perception.validation import validate_cloud, validate_float_array, validate_numeric

MAX_EXTRAPOLATION_S = 0.5  # the longest sweep; constant velocity is no valid model beyond it
_MAX_SEGMENT_ANGLE_RAD = 0.01  # the chord error is then at most 0.5 mm at 40 m
_MAX_SEGMENT_COUNT = 128  # bounds the cost of a cloud whose points are in random order
_MIN_SPAN_S = 1e-4  # keeps the knots distinct in float32
_RIGIDITY_TOLERANCE = 0.01

_f32: Any = np.float32
_i64: Any = np.int64
_u64: Any = np.uint64


def deskew_points(
    points: ArrayLike, times: ArrayLike, pose_stamps: ArrayLike, poses: ArrayLike, stamp: float
) -> np.ndarray:
    """The (N, 3 or more) `points` in the sensor's frame at `stamp`, as (N, 3) float32.

    `poses` are (K, 4, 4) world_from_sensor at the increasing `pose_stamps`. All times are seconds
    on one clock; `times` may also count from `stamp`. The poses are extrapolated by up to 0.5 s.
    Missing returns, and points whose time is not finite, are returned unchanged.
    """
    cloud, point_times = validate_cloud("points", points), validate_numeric("times", times)
    if point_times.shape != (len(cloud),):
        raise InputError(f"times must have shape ({len(cloud)},), not {point_times.shape}")
    if not math.isfinite(stamp):
        raise InputError(f"stamp must be finite, not {stamp}")
    pose_offsets, trajectory = _validate_trajectory(pose_stamps, poses, stamp)
    first, last = _compute_time_span(cloud, point_times)

    def compute_extrapolation(origin: float) -> float:
        earliest, latest = min(first - origin, 0.0), max(last - origin, 0.0)
        return max(pose_offsets[0] - earliest, latest - pose_offsets[-1], 0.0)

    origin = float(stamp) if compute_extrapolation(stamp) <= MAX_EXTRAPOLATION_S else 0.0
    if compute_extrapolation(origin) > MAX_EXTRAPOLATION_S:
        raise InputError(
            f"pose_stamps span {pose_offsets[0] + stamp:.3f} to {pose_offsets[-1] + stamp:.3f} s "
            f"and do not cover stamp {stamp:.3f} s and times {first:.3f} to {last:.3f} s to within "
            f"{MAX_EXTRAPOLATION_S} s; all must be in seconds"
        )
    knots, transforms = _sample_trajectory(pose_offsets, trajectory, first - origin, last - origin)
    corrected = np.empty((len(cloud), 3), np.float32)
    offsets = compute_time_offsets(point_times, origin)
    _transform_points(*flatten_points(cloud), offsets, knots, transforms, corrected.reshape(-1))
    return corrected


def compute_time_offsets(times: np.ndarray, origin: float) -> np.ndarray:
    """`times - origin` as float32, subtracted in float64 so that absolute times stay accurate."""
    offsets = np.empty(len(times), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        if origin:
            np.subtract(times, origin, out=offsets, dtype=np.float64, casting="unsafe")
        else:
            offsets[:] = times
    return offsets


def get_return_mask(points: np.ndarray) -> np.ndarray:
    """Which rows of `points` are returns: finite and not all zeros."""
    norms = np.abs(points[:, 0]) + np.abs(points[:, 1]) + np.abs(points[:, 2])
    return (norms > 0) & (norms < np.inf)


def warm_up() -> None:
    """Load or compile the kernels."""
    deskew_points(np.ones((2, 3)), [0.0, 0.1], [0.0, 0.1], [np.eye(4)] * 2, 0.0)
    interpolate_pose(np.array([0.0, 0.1]), np.array([np.eye(4)] * 2), 0.0)


def _validate_trajectory(
    pose_stamps: ArrayLike, poses: ArrayLike, stamp: float
) -> tuple[np.ndarray, np.ndarray]:
    """The poses' offsets from `stamp`, and the poses."""
    offsets = validate_float_array("pose_stamps", pose_stamps) - stamp
    trajectory = validate_float_array("poses", poses)
    if offsets.ndim != 1 or len(offsets) < 2:
        raise InputError(f"pose_stamps must have shape (K,) with K >= 2, not {offsets.shape}")
    if not (np.isfinite(offsets).all() and (offsets[1:] > offsets[:-1]).all()):
        raise InputError("pose_stamps must be finite and strictly increasing")
    if trajectory.shape != (len(offsets), 4, 4):
        raise InputError(f"poses must have shape ({len(offsets)}, 4, 4), not {trajectory.shape}")
    rotations = trajectory[:, :3, :3]
    if not np.isfinite(trajectory).all() or (
        np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max() > _RIGIDITY_TOLERANCE
    ):
        raise InputError("poses must be finite rigid transforms")
    return offsets, trajectory


def _compute_time_span(points: np.ndarray, times: np.ndarray) -> tuple[float, float]:
    """The first and last time, or zeros if no return has one."""
    if (
        len(times)
        and (last := float(times.max())) - (first := float(times.min())) <= MAX_EXTRAPOLATION_S
    ):
        return first, last
    times = times[np.isfinite(times) & get_return_mask(points)]  # a missing return's time may be 0
    return (float(times.min()), float(times.max())) if len(times) else (0.0, 0.0)


@kernel_and_helper
def interpolate_pose(offsets: np.ndarray, poses: np.ndarray, time: float) -> np.ndarray:
    """The pose at `time`, with a constant twist between samples and beyond the outermost ones."""
    index = 0
    while index < len(offsets) - 2 and offsets[index + 1] < time:
        index += 1
    twist = se3_log(compose_poses(invert_pose(poses[index]), poses[index + 1]))
    for axis in range(6):
        twist[axis] *= (time - offsets[index]) / (offsets[index + 1] - offsets[index])
    return compose_poses(poses[index], se3_exp(twist))


@kernel
def _sample_trajectory(
    offsets: np.ndarray, poses: np.ndarray, first: float, last: float
) -> tuple[np.ndarray, np.ndarray]:
    """Knots from `first` to `last`, and at each the 3x4 transform to the frame at offset 0.

    Rows 3 to 5 of a transform are the increment to the next knot's.
    """
    last = max(last, first + _MIN_SPAN_S)
    min_duration = (last - first) / (_MAX_SEGMENT_COUNT - 1)
    target_from_world = invert_pose(interpolate_pose(offsets, poses, 0.0))
    knots = np.empty(_MAX_SEGMENT_COUNT + 1, np.float32)
    transforms = np.zeros((_MAX_SEGMENT_COUNT + 1, 6, 4), np.float32)
    time, index = first, 0
    for knot in range(_MAX_SEGMENT_COUNT + 1):
        transform = compose_poses(target_from_world, interpolate_pose(offsets, poses, time))
        knots[knot] = time
        for row in range(3):
            for column in range(4):
                transforms[knot, row, column] = transform[row, column]
                if knot:
                    increment = transform[row, column] - transforms[knot - 1, row, column]
                    transforms[knot - 1, row + 3, column] = increment
        if time >= last:
            break
        while index < len(offsets) - 2 and offsets[index + 1] <= time:
            index += 1
        twist = se3_log(compose_poses(invert_pose(poses[index]), poses[index + 1]))
        angle = math.sqrt(twist[3] ** 2 + twist[4] ** 2 + twist[5] ** 2) + 1e-12
        end = time + (offsets[index + 1] - offsets[index]) * _MAX_SEGMENT_ANGLE_RAD / angle
        if index < len(offsets) - 2:
            end = min(end, offsets[index + 1])
        time = max(end, time + min_duration)
        if time > last - 0.5 * min_duration:
            time = last
    return knots[: knot + 1], transforms[: knot + 1]


@kernel
def _transform_points(
    values: np.ndarray,
    stride: int,
    times: np.ndarray,
    knots: np.ndarray,
    transforms: np.ndarray,
    output: np.ndarray,
) -> None:
    """Fill the flattened (N, 3) `output` with each point under the transform at its time."""
    block, result = np.zeros((4, BLOCK_LENGTH), _f32), np.empty((3, BLOCK_LENGTH), _f32)
    segment = 0
    for block_start in range(0, len(times), BLOCK_LENGTH):
        start, count = _u64(block_start), _u64(min(BLOCK_LENGTH, len(times) - block_start))
        load_block(values, stride, start, count, block)
        for i in range(count):
            block[3, i] = times[start + i]
        for i in range(0, _i64(count), simd_float32.WIDTH):
            segment = _transform_lanes(block, _u64(i), knots, transforms, segment, result)
        for i in range(count):
            x, y, z, index = block[0, i], block[1, i], block[2, i], _u64(3) * (start + i)
            new_x, new_y, new_z = result[0, i], result[1, i], result[2, i]
            norm = abs(x) + abs(y) + abs(z)
            is_valid = (norm > _f32(0)) & (norm + abs(block[3, i]) < _f32(np.inf))
            output[index] = new_x if is_valid else x
            output[index + _u64(1)] = new_y if is_valid else y
            output[index + _u64(2)] = new_z if is_valid else z


@inline
def _transform_lanes(
    block: np.ndarray,
    index: int,
    knots: np.ndarray,
    transforms: np.ndarray,
    segment: int,
    result: np.ndarray,
) -> int:
    """Transform one vector of points. `segment` starts the search, and its next value is returned.

    The result is the transform at the earliest point's knot, plus each later segment's increment
    weighted by the fraction of that segment which precedes the point.
    """
    x, y = simd_float32.load_lanes(block, (0, index)), simd_float32.load_lanes(block, (1, index))
    z, time = simd_float32.load_lanes(block, (2, index)), simd_float32.load_lanes(block, (3, index))
    while segment > 0 and _has_positive_lane(knots[segment] - time):
        segment -= 1
    new_x = _apply_row(transforms, segment, 0, x, y, z)
    new_y = _apply_row(transforms, segment, 1, x, y, z)
    new_z = _apply_row(transforms, segment, 2, x, y, z)
    while True:
        weight = simd_float32.clamp_lanes(
            (time - knots[segment]) * (_f32(1) / (knots[segment + 1] - knots[segment])), 0.0, 1.0
        )
        new_x = new_x + weight * _apply_row(transforms, segment, 3, x, y, z)
        new_y = new_y + weight * _apply_row(transforms, segment, 4, x, y, z)
        new_z = new_z + weight * _apply_row(transforms, segment, 5, x, y, z)
        if segment == len(knots) - 2 or not _has_positive_lane(time - knots[segment + 1]):
            break
        segment += 1
    simd_float32.store_lanes(result, (0, index), new_x)
    simd_float32.store_lanes(result, (1, index), new_y)
    simd_float32.store_lanes(result, (2, index), new_z)
    return segment


@inline
def _has_positive_lane(lanes: Lanes) -> bool:
    return simd_float32.sum_lanes(simd_float32.clamp_lanes(lanes, 0.0, 1.0)) > 0


@inline
def _apply_row(transforms: np.ndarray, knot: int, row: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    k = _u64(knot)
    partial_sum = x * transforms[k, row, 0] + transforms[k, row, 3]
    return partial_sum + y * transforms[k, row, 1] + z * transforms[k, row, 2]
