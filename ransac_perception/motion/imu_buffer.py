"""A bounded, time-ordered buffer of IMU samples."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.validation import validate_float_array, validate_rows

# The columns of a sample.
STAMP = 0
ANGULAR_VELOCITY = 1
ACCELERATION = 4

MAX_SAMPLES = 2_000_000  # over an hour at 400 Hz, for a caller that adds a recording in advance
_HISTORY_S = 2.0  # retained before the newest frame
_MAX_MAGNITUDE = 1e5  # rad/s or m/s^2; a larger value is corrupt in any unit


class ImuBuffer:
    """`samples` is (N, 7), with strictly increasing stamps."""

    def __init__(self) -> None:
        self.samples = np.empty((0, 7))
        self._frame_stamp = -math.inf

    def add_samples(
        self, stamps: ArrayLike, angular_velocity: ArrayLike, linear_acceleration: ArrayLike
    ) -> None:
        """Merge samples in any order. Duplicates and rows that are not finite are discarded."""
        times = validate_float_array("stamps", stamps)
        if times.ndim != 1:
            raise InputError(f"stamps must have shape (N,), not {times.shape}")
        if len(times) > MAX_SAMPLES:
            raise InputError(f"stamps has {len(times)} rows; the limit is {MAX_SAMPLES}")
        rates = validate_rows("angular_velocity", angular_velocity, 3, len(times))
        forces = validate_rows("linear_acceleration", linear_acceleration, 3, len(times))
        rows = np.concatenate([times[:, None], rates, forces], axis=1)
        rows = rows[np.isfinite(times) & (abs(rows[:, 1:]) < _MAX_MAGNITUDE).all(axis=1)]
        if not len(rows):
            return
        samples = np.concatenate([self.samples, rows])
        tail = samples[-len(rows) - 1 :, STAMP]
        if (tail[1:] <= tail[:-1]).any():
            samples = samples[np.unique(samples[:, STAMP], return_index=True)[1]]
        self.samples = samples[-MAX_SAMPLES:]

    def discard_history(self, frame_stamp: float) -> None:
        """Remove the samples that a frame at `frame_stamp` and its successors cannot need."""
        stamps = self.samples[:, STAMP]
        if frame_stamp < self._frame_stamp - _HISTORY_S:  # time jumped back
            self.samples = self.samples[stamps < self._frame_stamp - _HISTORY_S]
        else:
            oldest = min(frame_stamp, self._frame_stamp) - _HISTORY_S
            self.samples = self.samples[stamps.searchsorted(oldest) :]
        self._frame_stamp = frame_stamp

    def get_interval(self, start: float, end: float) -> np.ndarray:
        """The samples with stamps from `start` to `end`."""
        first, last = self.samples[:, STAMP].searchsorted((start, end))
        return self.samples[first:last]
