"""Preintegrate IMU samples between two stamps (Forster, Carlone, Dellaert and Scaramuzza).

The result includes its derivatives by the IMU's parameters, so that a small change of a bias, the
time offset or the mounting needs no second pass over the samples.
"""

import math
from typing import Any

import numpy as np

from ransac_perception.geometry.se3 import get_rotation, so3_exp, so3_log, store_block
from ransac_perception.geometry.small_matrices import (
    IDENTITY,
    Vector,
    add_vectors,
    add_weighted,
    cross,
    dot,
    load_vector,
    make_diagonal_matrix,
    make_skew_matrix,
    multiply_matrices,
    scale_vector,
    store_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import kernel, noinline
from ransac_perception.motion.imu_buffer import ACCELERATION, ANGULAR_VELOCITY, STAMP

# The IMU's parameters, in body axes.
GYROSCOPE_BIAS = 0
ACCELEROMETER_BIAS = 3
TIME_OFFSET = 6  # IMU stamp minus frame stamp
MOUNTING_ERROR = 7  # a rotation vector
GYROSCOPE_SCALE_ERROR = 10
PARAMETER_COUNT = 11

# The entries of a delta.
DELTA_ROTATION = 0
DELTA_VELOCITY = 3
DELTA_POSITION = 6

PREINTEGRATION = np.dtype(
    [
        ("parameters", np.float64, PARAMETER_COUNT),  # the linearisation point
        ("delta", np.float64, 9),
        ("jacobian", np.float64, (9, PARAMETER_COUNT)),  # rotation rows apply on the right
        ("rotation_sigma", np.float64),
        ("velocity_sigma", np.float64),
        ("max_gap", np.float64),  # the longest time that was interpolated or extrapolated, s
    ]
)
Preintegration = Any  # one such record

_MAX_SAMPLE_PERIOD_S = 0.025  # a longer gap between samples adds noise
_GAP_ANGULAR_ACCELERATION_RAD_S2 = 5.0  # standard deviations of the motion within a gap
_GAP_JERK_M_S3 = 20.0
_SMOOTHING_S = 0.025  # half the width of the mean that gives the rates at both ends
_NOISE_WINDOW_S = 0.1  # added at both ends, to measure the noise from enough samples
_VIBRATION_WEIGHT = 0.25  # of the measured variance; most vibration integrates to zero
_GYROSCOPE_NONLINEARITY = 0.003  # of the rotation
_GRAVITY_M_S2 = 9.81
# A derivative that is mostly noise would give false information, so it is set to zero.
_MIN_RATE_CHANGE_SIGMAS = 4.0
_MIN_ROTATION_SIGMAS = 30.0
_MIN_CALIBRATION_RATE_RAD_S = 0.1


@kernel
def preintegrate_samples(
    samples: np.ndarray,
    start: float,
    end: float,
    body_from_imu: np.ndarray,
    acceleration_unit: float,
    noise_densities: tuple[float, float],
    result: Preintegration,
) -> None:
    """Fill `result` for the frame stamps `start` and `end`, at its biases and time offset.

    `samples` must not be empty. `noise_densities` are the gyroscope's and the accelerometer's.
    """
    parameters, mounting, duration = result["parameters"], get_rotation(body_from_imu), end - start
    start, end = start + parameters[TIME_OFFSET], end + parameters[TIME_OFFSET]
    rate_bias = load_vector(parameters, GYROSCOPE_BIAS)
    force_bias = load_vector(parameters, ACCELEROMETER_BIAS)
    rotation, velocity, position = IDENTITY, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    rotation_integral = rotation_double_integral = make_diagonal_matrix(0.0)
    velocity_by_rate = position_by_rate = make_diagonal_matrix(0.0)
    time, index, gap_integral, result["max_gap"] = start, _find_sample(samples, start), 0.0, 0.0
    while time < end:
        next_time = min(samples[index, STAMP], end) if index < len(samples) else end
        step, before, after = next_time - time, max(index - 1, 0), min(index, len(samples) - 1)
        middle = time + 0.5 * step
        span = samples[after, STAMP] - samples[before, STAMP]
        fraction = (middle - samples[before, STAMP]) / span if span > 0.0 else 0.0
        distance = abs(middle - samples[after, STAMP])
        result["max_gap"] = max(result["max_gap"], span if span > 0.0 else distance + 0.5 * step)
        gap_integral += step * (max(0.3 * (span - _MAX_SAMPLE_PERIOD_S), 0.0) if span else distance)
        rate = _interpolate(samples, before, after, fraction, ANGULAR_VELOCITY)
        force = _interpolate(samples, before, after, fraction, ACCELERATION)
        rate = subtract_vectors(transform_vector(mounting, rate), rate_bias)
        force = scale_vector(transform_vector(mounting, force), acceleration_unit)
        half_rotation = so3_exp(scale_vector(rate, 0.5 * step))
        rotation = multiply_matrices(rotation, half_rotation)
        force = transform_vector(rotation, subtract_vectors(force, force_bias))
        increment = scale_vector(force, step)
        position = add_vectors(
            position, scale_vector(add_vectors(velocity, scale_vector(increment, 0.5)), step)
        )
        velocity = add_vectors(velocity, increment)
        middle_integral = add_weighted(rotation_integral, 1.0, rotation, 0.5 * step)
        rotation_double_integral = add_weighted(
            rotation_double_integral, 1.0, middle_integral, step
        )
        rotation_integral = add_weighted(rotation_integral, 1.0, rotation, step)
        change = multiply_matrices(make_skew_matrix(increment), middle_integral)
        position_by_rate = add_weighted(
            position_by_rate, 1.0, add_weighted(velocity_by_rate, 1.0, change, 0.5), step
        )
        velocity_by_rate = add_weighted(velocity_by_rate, 1.0, change, 1.0)
        rotation = multiply_matrices(rotation, half_rotation)
        time, index = next_time, index + 1

    angle, inverse = so3_log(rotation), transpose_matrix(rotation)
    store_vector(result["delta"], DELTA_ROTATION, angle)
    store_vector(result["delta"], DELTA_VELOCITY, velocity)
    store_vector(result["delta"], DELTA_POSITION, position)
    rate_density = max(noise_densities[0], _measure_density(samples, start, end, ANGULAR_VELOCITY))
    force_density = acceleration_unit * _measure_density(samples, start, end, ACCELERATION)
    force_density = max(noise_densities[1], force_density)
    result["rotation_sigma"] = math.sqrt(
        rate_density**2 * duration
        + (_GAP_ANGULAR_ACCELERATION_RAD_S2 * gap_integral) ** 2
        + _GYROSCOPE_NONLINEARITY**2 * dot(angle, angle)
    )
    result["velocity_sigma"] = math.sqrt(
        force_density**2 * duration
        + (_GAP_JERK_M_S3 * gap_integral) ** 2
        + (0.5 * _GRAVITY_M_S2 * duration * result["rotation_sigma"]) ** 2
    )

    jacobian = result["jacobian"]
    for row in range(9):
        for column in range(PARAMETER_COUNT):
            jacobian[row, column] = 0.0
    rotation_by_rate = multiply_matrices(inverse, rotation_integral)
    store_block(jacobian, DELTA_ROTATION, GYROSCOPE_BIAS, rotation_by_rate, -1.0)
    store_block(jacobian, DELTA_VELOCITY, GYROSCOPE_BIAS, velocity_by_rate, 1.0)
    store_block(jacobian, DELTA_POSITION, GYROSCOPE_BIAS, position_by_rate, 1.0)
    store_block(jacobian, DELTA_VELOCITY, ACCELEROMETER_BIAS, rotation_integral, -1.0)
    store_block(jacobian, DELTA_POSITION, ACCELEROMETER_BIAS, rotation_double_integral, -1.0)
    store_block(jacobian, DELTA_VELOCITY, MOUNTING_ERROR, make_skew_matrix(velocity), -1.0)
    store_block(jacobian, DELTA_POSITION, MOUNTING_ERROR, make_skew_matrix(position), -1.0)

    first_rate = transform_vector(mounting, _average_samples(samples, start, ANGULAR_VELOCITY))
    last_rate = transform_vector(mounting, _average_samples(samples, end, ANGULAR_VELOCITY))
    first_rate = subtract_vectors(first_rate, rate_bias)
    rotation_by_time = subtract_vectors(
        subtract_vectors(last_rate, rate_bias), transform_vector(inverse, first_rate)
    )
    first_force = transform_vector(mounting, _average_samples(samples, start, ACCELERATION))
    last_force = transform_vector(mounting, _average_samples(samples, end, ACCELERATION))
    force_change = subtract_vectors(transform_vector(rotation, last_force), first_force)
    rotation_by_time = _suppress_noise(rotation_by_time, rate_density)
    velocity_by_time = subtract_vectors(
        _suppress_noise(scale_vector(force_change, acceleration_unit), 2.0 * force_density),
        cross(first_rate, velocity),
    )
    for axis in range(3):
        jacobian[DELTA_ROTATION + axis, TIME_OFFSET] = rotation_by_time[axis]
        jacobian[DELTA_VELOCITY + axis, TIME_OFFSET] = velocity_by_time[axis]
        jacobian[DELTA_POSITION + axis, TIME_OFFSET] = 0.5 * duration * velocity_by_time[axis]
    # A sensor's low-pass filter attenuates vibration, which must not be taken for a scale error.
    min_rate = _MIN_CALIBRATION_RATE_RAD_S + 2.0 * math.sqrt(
        dot(rotation_by_time, rotation_by_time)
    )
    min_angle = max(_MIN_ROTATION_SIGMAS * rate_density * math.sqrt(duration), min_rate * duration)
    if dot(angle, angle) > min_angle**2:
        by_mounting = add_weighted(inverse, 1.0, IDENTITY, -1.0)
        store_block(jacobian, DELTA_ROTATION, MOUNTING_ERROR, by_mounting, 1.0)
        for axis in range(3):
            jacobian[DELTA_ROTATION + axis, GYROSCOPE_SCALE_ERROR] = angle[axis]


@noinline
def _find_sample(samples: np.ndarray, time: float) -> int:
    """The index of the first sample after `time`."""
    low, high = 0, len(samples)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if samples[middle, STAMP] > time else (middle + 1, high)
    return low


@noinline
def _interpolate(
    samples: np.ndarray, before: int, after: int, fraction: float, column: int
) -> Vector:
    return add_vectors(
        scale_vector(load_vector(samples[before], column), 1.0 - fraction),
        scale_vector(load_vector(samples[after], column), fraction),
    )


@noinline
def _average_samples(samples: np.ndarray, time: float, column: int) -> Vector:
    """The mean within `_SMOOTHING_S` of `time`, or else the next or the last sample."""
    first = min(_find_sample(samples, time - _SMOOTHING_S), len(samples) - 1)
    last, total = max(_find_sample(samples, time + _SMOOTHING_S), first + 1), (0.0, 0.0, 0.0)
    for index in range(first, last):
        total = add_vectors(total, load_vector(samples[index], column))
    return scale_vector(total, 1.0 / (last - first))


@noinline
def _suppress_noise(difference: Vector, density: float) -> Vector:
    """A difference of two `_average_samples`, or zero if noise of `density` explains it."""
    variance = density * density / _SMOOTHING_S
    is_significant = dot(difference, difference) > _MIN_RATE_CHANGE_SIGMAS**2 * variance
    return scale_vector(difference, 1.0 if is_significant else 0.0)


@noinline
def _measure_density(samples: np.ndarray, start: float, end: float, column: int) -> float:
    """The noise density that the samples' second differences imply."""
    first = max(_find_sample(samples, start - _NOISE_WINDOW_S), 1)
    last = min(_find_sample(samples, end + _NOISE_WINDOW_S), len(samples) - 1)
    total = 0.0
    for index in range(first, last):
        period = min(samples[index, STAMP] - samples[index - 1, STAMP], _MAX_SAMPLE_PERIOD_S)
        for axis in range(column, column + 3):
            neighbours = samples[index - 1, axis] + samples[index + 1, axis]
            total += period * (neighbours - 2.0 * samples[index, axis]) ** 2
    return math.sqrt(_VIBRATION_WEIGHT * total / (18.0 * max(last - first, 1)))
