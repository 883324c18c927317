"""Hartley normalisation by medians, and the conversion of the options to normalised units."""

import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import MAX_COORDINATES, ModelDimensions
from ransac_perception.estimation.point_set import EstimatorCall, PointSet, prepare_points
from ransac_perception.estimation.ransac_state import Ransac, get_chi_quantile
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    scale_vector,
    subtract_vectors,
)
from ransac_perception.jit import helper, noinline
from ransac_perception.jit.simd_float64 import WIDTH, load_lanes, store_lanes, sum_lanes, where
from ransac_perception.jit.stack_arrays import allocate_floats, load_column

MAX_BAND_RATIO = 0.3  # of the spread: beyond it, noise is not distinct from the data's shape
MAX_THRESHOLD_SPREADS = 3.0  # for models that a permutation test verifies
_MAX_PIXEL_THRESHOLD_RATIO = 0.06  # of the spread: keypoints are far more precise
# Initial thresholds over the spread. A residual of more dimensions has fewer chance inliers.
_POINT_THRESHOLD_RATIO = 0.01
_MATCH_THRESHOLD_RATIOS = (0.005, 0.03, 0.05)
_MEDIAN_SAMPLE_SIZE = 24
_FLOAT32_RESOLUTION_RATIO = 2e-7  # of the spread
_ROUNDING_SIGMA = 12**-0.5  # of a value that is rounded to an integer
_MIN_ROUNDED_SPREAD = 30.0  # integers with a larger spread are taken as rounded, like pixels
ORIGIN = (0.0,) * MAX_COORDINATES


class Normalization(NamedTuple):
    """A point p becomes (p - center) / scale."""

    center: Any  # a tuple of MAX_COORDINATES floats
    scale: float
    is_integer: bool  # the coordinates are integers


@noinline
def compute_normalization(
    points: np.ndarray, point_count: int, first_row: int, axis_count: int
) -> Normalization:
    """The median of `axis_count` rows from `first_row`, and the median distance from it."""
    count, is_integer = min(point_count, _MEDIAN_SAMPLE_SIZE), True
    values, center = allocate_floats(2, _MEDIAN_SAMPLE_SIZE), allocate_floats(MAX_COORDINATES, 1)
    for index in range(_MEDIAN_SAMPLE_SIZE):
        values[0, index], values[1, index] = math.inf, 0.0 if index < count else math.inf
    for axis in range(MAX_COORDINATES):
        center[axis, 0] = 0.0
    for axis in range(axis_count):
        for index in range(count):
            values[0, index] = points[first_row + axis, index]
            is_integer &= values[0, index] == np.floor(values[0, index])
        center[axis, 0] = _select_by_rank(values, 0, count, count // 2)
        for index in range(count):
            values[1, index] += (values[0, index] - center[axis, 0]) ** 2
    zero_count = 0
    for index in range(count):
        zero_count += values[1, index] == 0.0
    scale = math.sqrt(_select_by_rank(values, 1, count, (count + zero_count) // 2))
    scale = scale if 0.0 < scale < math.inf else 1.0
    return Normalization(load_column(center, 0, ORIGIN), scale, is_integer)


@helper
def _select_by_rank(values: np.ndarray, row: int, count: int, rank: int) -> float:
    """The value in `row` with `rank` smaller ones. At this size counting is faster than sorting."""
    selected = -math.inf if count else 0.0
    for index in range(count):
        smaller = 0.0
        for start in range(0, _MEDIAN_SAMPLE_SIZE, WIDTH):
            smaller += where(load_lanes(values, row, start) < values[row, index], 1.0, 0.0)
        selected = max(selected, values[row, index] if sum_lanes(smaller) <= rank else selected)
    return selected


@noinline
def normalize_points(
    points: np.ndarray, first_row: int, axis_count: int, normalization: Normalization
) -> None:
    """Apply `normalization` in place to `axis_count` rows from `first_row`."""
    for axis in range(axis_count):
        row, center, factor = first_row + axis, normalization.center[axis], 1 / normalization.scale
        for start in range(0, points.shape[1], WIDTH):
            store_lanes(points, row, start, (load_lanes(points, row, start) - center) * factor)


@noinline
def set_units(ransac: Ransac, normalization: Normalization, unit: float, noise_gain: float) -> None:
    """Express the options in `unit`, for residuals among the points that `normalization` fits."""
    data, options = ransac.dataset, ransac.options
    data.unit, data.noise_gain, data.spread = unit, noise_gain, normalization.scale / unit
    data.resolution = _FLOAT32_RESOLUTION_RATIO * data.spread
    if normalization.is_integer and normalization.scale > _MIN_ROUNDED_SPREAD:
        data.resolution = _ROUNDING_SIGMA * noise_gain / unit
    dimension = data.residual_dimension
    ratio = _MATCH_THRESHOLD_RATIOS[dimension - 1] if data.second_row else _POINT_THRESHOLD_RATIO
    data.initial_threshold = max(ratio * data.spread, 3.0 * data.resolution)
    is_pixel = data.second_row == 2
    data.max_threshold = data.spread * (_MAX_PIXEL_THRESHOLD_RATIO if is_pixel else MAX_BAND_RATIO)
    options.sigma *= noise_gain / unit
    threshold = options.threshold / unit + get_chi_quantile(dimension) * options.sigma
    if threshold > 0.0:
        options.threshold = min(max(threshold, 1e-13 * data.spread), 1e6 * data.spread)


@helper
def prepare_point_set(
    dimensions: ModelDimensions, rows: np.ndarray, call: EstimatorCall, ransac: Ransac
) -> tuple[PointSet, Normalization]:
    """Prepare and normalise the points in `rows`, and set up `ransac`."""
    point_set = prepare_points(dimensions, rows, allocate_floats(0, 0), call, ransac)
    axis_count = rows.shape[1]
    normalization = compute_normalization(
        point_set.points, ransac.dataset.point_count, 0, axis_count
    )
    normalize_points(point_set.points, 0, axis_count, normalization)
    set_units(ransac, normalization, normalization.scale, 1.0)
    ransac.dataset.geometry_rows = axis_count if 2 <= axis_count <= 3 else 0
    return point_set, normalization


@helper
def prepare_matches(
    dimensions: ModelDimensions,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    call: EstimatorCall,
    ransac: Ransac,
    share_scale: bool,
    noise_gain: float,
) -> tuple[PointSet, Normalization, Normalization]:
    """Prepare and normalise both sides of the matches, and set up `ransac`."""
    point_set = prepare_points(dimensions, first_rows, second_rows, call, ransac)
    points, count, axis_count = point_set.points, ransac.dataset.point_count, first_rows.shape[1]
    first = compute_normalization(points, count, 0, axis_count)
    second = compute_normalization(points, count, axis_count, axis_count)
    if share_scale:
        scale = math.sqrt(first.scale * second.scale)
        first = Normalization(first.center, scale, first.is_integer)
        second = Normalization(second.center, scale, second.is_integer)
    normalize_points(points, 0, axis_count, first)
    normalize_points(points, axis_count, axis_count, second)
    set_units(ransac, second, second.scale, noise_gain)
    ransac.dataset.geometry_rows = 2 * axis_count
    return point_set, first, second


@helper
def normalize_position(position: Vector, normalization: Normalization) -> Vector:
    return scale_vector(
        subtract_vectors(position, normalization.center[:3]), 1 / normalization.scale
    )


@helper
def denormalize_position(position: Vector, normalization: Normalization) -> Vector:
    return add_vectors(scale_vector(position, normalization.scale), normalization.center[:3])


@helper
def make_normalizing_matrix(normalization: Normalization) -> Matrix:
    """The matrix that applies `normalization` to homogeneous 2D points, up to scale."""
    center, scale, _ = normalization
    return (1.0, 0.0, -center[0]), (0.0, 1.0, -center[1]), (0.0, 0.0, scale)


@helper
def make_denormalizing_matrix(normalization: Normalization) -> Matrix:
    """The inverse of `make_normalizing_matrix`, up to scale."""
    center, scale, _ = normalization
    return (scale, 0.0, center[0]), (0.0, scale, center[1]), (0.0, 0.0, 1.0)
