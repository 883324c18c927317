"""Read the per-point time of a cloud in any driver's convention.

A field's name gives neither its unit nor its origin, so both are inferred from the values: the
unit in which they span one sweep, and the origin that puts that span next to the header's stamp.
"""

from typing import NamedTuple

import numpy as np

from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, get_stamp
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.motion.deskew import (
    MAX_EXTRAPOLATION_S,
    compute_time_offsets,
    get_return_mask,
)

TIME_FIELD_NAMES = ("time", "t", "timestamp", "time_stamp", "offset_time")
_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
_MIN_SWEEP_S = 1e-3  # within a factor of 1000 of the longest sweep, so the unit is unique
_MAX_STAMP_DISTANCE_S = 0.15  # a sweep that is farther from the stamp is on another clock
_ORIGIN_TIE_S = 0.005  # near time 0 of a simulation, both origins fit
_SAMPLE_SIZE = 400
_GOLDEN_RATIO = 0.6180339887498949


class PointTimes(NamedTuple):
    """Seconds from the cloud's stamp."""

    offsets_s: np.ndarray  # (N,) float32, from `first_s` to `last_s`
    first_s: float
    last_s: float


def read_point_times(cloud: CloudView, points: np.ndarray | None = None) -> PointTimes | None:
    """The times of `cloud`, or None if no field spans a sweep. `points` is `cloud.get_xyz()`."""
    for name in (name for name in TIME_FIELD_NAMES if name in cloud.names):
        points = cloud.get_xyz() if points is None else points
        column, indices = cloud.get_column(name), sample_returns(points, _SAMPLE_SIZE)
        sample = column[indices]
        sample = sample[np.isfinite(sample)]
        if len(sample) < 2:
            continue
        first, last = float(sample.min()), float(sample.max())
        for unit in _UNITS_S:
            if _MIN_SWEEP_S <= (last - first) * unit <= MAX_EXTRAPOLATION_S:
                stamp = get_stamp(cloud) / NANOSECONDS_PER_SECOND / unit
                origin = _select_origin(first, last, stamp, unit, column.itemsize == 8)
                return _convert_times(column, origin, unit, first, last)
    return None


def sample_returns(points: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` returns. The sequence does not alias with rings or columns."""
    if len(points) <= count:
        return np.flatnonzero(get_return_mask(points))
    indices = (np.arange(count) * _GOLDEN_RATIO % 1 * len(points)).astype(np.intp)
    return indices[get_return_mask(points[indices])]


def _select_origin(
    first: float, last: float, stamp: float, unit: float, prefers_absolute: bool
) -> float:
    """The field's value at the header's stamp. All arguments but `unit` are in the field's unit."""
    absolute_distance = max(first - stamp, stamp - last, 0.0) * unit
    relative_distance = max(first, -last, 0.0) * unit
    if min(absolute_distance, relative_distance) > _MAX_STAMP_DISTANCE_S:
        return first  # the lidar's own clock; such drivers stamp the start of the sweep
    tie = _ORIGIN_TIE_S if prefers_absolute else -_ORIGIN_TIE_S
    return stamp if absolute_distance < relative_distance + tie else 0.0


def _convert_times(
    column: np.ndarray, origin: float, unit: float, first: float, last: float
) -> PointTimes:
    """`first` and `last` are from a sample. Times far outside them are corrupt, and are clipped."""
    offsets = compute_time_offsets(column, origin)
    if unit != 1.0:
        offsets *= np.float32(unit)
    padding = 0.25 * (last - first)
    low, high = (first - padding - origin) * unit, (last + padding - origin) * unit
    first_s, last_s = float(offsets.min()), float(offsets.max())
    if not low <= first_s <= last_s <= high:
        first_s = first_s if first_s >= low else (first - origin) * unit
        last_s = last_s if last_s <= high else (last - origin) * unit
        np.fmin(np.fmax(offsets, np.float32(first_s), out=offsets), np.float32(last_s), out=offsets)
    return PointTimes(offsets, first_s, last_s)
