"""The verdict: whether the data determine the model, and with what covariance."""

import math

import numpy as np

from ransac_perception.estimation.a_contrario import has_significant_support, is_significant
from ransac_perception.estimation.model_interface import MAX_COORDINATES
from ransac_perception.estimation.normalization import compute_normalization
from ransac_perception.estimation.ransac_state import (
    DEGENERATE,
    NO_SUPPORT,
    OK,
    RESIDUAL_ROW,
    TOO_FEW_POINTS,
    Ransac,
    get_chi_quantile,
)
from ransac_perception.estimation.refinement import SYSTEM_SIZE, invert_normal_matrix
from ransac_perception.estimation.sampling import copy_inliers
from ransac_perception.geometry.small_matrices import Vector, dot, scale_vector, subtract_vectors
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    load_lanes,
    sqrt,
    store_lanes,
    sum_lanes,
    where,
)
from ransac_perception.jit.stack_arrays import allocate_floats

_MAX_STANDARD_ERROR = 0.2  # in radians or spreads; a parameter with more is undetermined
_MIN_REMAINDER_RATIO = 0.02  # of the inliers; fewer could be the tail of the noise
# Support below both of these is weak, and must not lie in a strip whose half width is below both.
_WEAK_INLIER_COUNT = 80
_WEAK_INLIER_RATIO = 0.25
_STRIP_SPREAD_RATIO = 0.16  # to the spread of all points
_STRIP_EXTENT_RATIO = 0.6  # to the spread of the inliers
_LINE_SEARCH_INLIERS = 32
_LINE_SEARCH_TRIALS = 16


@noinline
def classify_estimate(points: np.ndarray, ransac: Ransac, system: np.ndarray) -> None:
    """Set the verdict after `fit_model`, and convert `system` to the covariance of a step.

    It may overwrite the stored residuals.
    """
    report, verdict = ransac.report, classify_support(points, ransac)
    error = _compute_covariance(ransac, system, system) if report.score > -math.inf else 0.0
    if verdict == OK and (
        are_inliers_collinear(points, ransac)
        or (report.verdict == OK and error > _MAX_STANDARD_ERROR)
    ):
        report.verdict = DEGENERATE


@helper
def classify_support(points: np.ndarray, ransac: Ransac) -> int:
    """The verdict by the point count and the a-contrario test. Unless OK, it is also stored."""
    data, verdict = ransac.dataset, OK
    if data.point_count <= data.sample_size and data.repeated_count == 0:
        verdict = TOO_FEW_POINTS
    elif data.point_count <= data.sample_size or ransac.report.score == -math.inf:
        verdict = DEGENERATE
    elif not has_significant_support(points, ransac):
        verdict = NO_SUPPORT
    ransac.report.verdict = verdict or ransac.report.verdict
    return verdict


@helper
def compute_max_standard_error(ransac: Ransac, system: np.ndarray) -> float:
    """The largest standard error of the parameters, from the normal equations in `system`."""
    return _compute_covariance(ransac, system, allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE))


@noinline
def _compute_covariance(ransac: Ransac, system: np.ndarray, output: np.ndarray) -> float:
    """Write the covariance to `output`; return the largest standard error."""
    data, report = ransac.dataset, ransac.report
    # The threshold acts as a prior on the noise, with the weight of two residuals.
    redundancy = max(report.inlier_count * data.residual_dimension - data.degrees_of_freedom, 0)
    prior_sigma = ransac.options.threshold / get_chi_quantile(data.residual_dimension)
    variance = (redundancy * report.sigma**2 + 2.0 * prior_sigma**2) / (redundancy + 2.0)
    variance *= ransac.state.refined_point_count / data.point_count
    invert_normal_matrix(system, data.degrees_of_freedom, variance, 1e-2 * variance, output)
    max_variance = 0.0
    for row in range(data.degrees_of_freedom):
        max_variance = max(max_variance, output[row, row])
    return math.sqrt(max_variance)


@helper
def get_degeneracy_tolerance(ransac: Ransac) -> float:
    """The distance within which a simpler model explains a point, including the noise's tail."""
    return max(7.0 * ransac.report.sigma, ransac.options.threshold)


@inline
def exclude_explained_points(
    points: np.ndarray, start: int, squared: Lanes, tolerance: float
) -> None:
    """Exclude from `is_significant` the points within `tolerance` of a simpler model."""
    residuals = where(squared < tolerance**2, -math.inf, load_lanes(points, RESIDUAL_ROW, start))
    store_lanes(points, RESIDUAL_ROW, start, residuals)


@noinline
def is_remainder_significant(points: np.ndarray, ransac: Ransac, free_count: int) -> bool:
    """Whether the inliers that are not excluded are significant, beyond `free_count` of them."""
    remaining, limit = 0.0, ransac.options.threshold**2
    for start in range(0, ransac.dataset.point_count, WIDTH):
        remaining += where(abs(load_lanes(points, RESIDUAL_ROW, start)) < limit, 1.0, 0.0)
    if sum_lanes(remaining) > 0.5 * ransac.report.inlier_count:
        return True
    if sum_lanes(remaining) <= _MIN_REMAINDER_RATIO * ransac.report.inlier_count:
        return False
    return is_significant(points, ransac, ransac.dataset.point_count, free_count)


@noinline
def are_inliers_collinear(points: np.ndarray, ransac: Ransac) -> bool:
    """Whether all but chance inliers lie on a line; for a sample size of 2, at one point."""
    data, subset = ransac.dataset, allocate_floats(MAX_COORDINATES, _LINE_SEARCH_INLIERS)
    count = copy_inliers(points, ransac, subset)
    # For collinear points, an epipolar residual measures only part of the noise.
    is_epipolar = data.second_row > 0 and data.residual_dimension == 1
    noise_tolerance = get_degeneracy_tolerance(ransac) * (2.5 if is_epipolar else 1.0)
    is_weak = ransac.report.inlier_count < min(
        _WEAK_INLIER_COUNT, _WEAK_INLIER_RATIO * data.point_count
    )
    first, end = 0, data.second_row or data.geometry_rows
    while first < data.geometry_rows and count > 2 and data.sample_size > 1:
        tolerance = noise_tolerance
        if is_weak and data.second_row == 2 and data.geometry_rows == 4 and data.sample_size > 3:
            # Edges, such as a building's corner, repeat in unrelated images and match consistently.
            extent = compute_normalization(subset, count, first, 2).scale
            tolerance = max(
                tolerance, min(_STRIP_SPREAD_RATIO * data.spread, _STRIP_EXTENT_RATIO * extent)
            )
        support, anchor, direction = _find_best_line(
            subset, count, first, end, data.sample_size > 2, tolerance
        )
        if support > max(0.35 * count, 2.0):
            for start in range(0, data.point_count, WIDTH):
                squared = _compute_line_residuals(points, first, end, start, anchor, direction)
                exclude_explained_points(points, start, squared, tolerance)
            if not is_remainder_significant(points, ransac, max(data.sample_size - 2, 1)):
                return True
        first, end = end, data.geometry_rows
    return False


@inline
def _compute_line_residuals(
    points: np.ndarray, first: int, end: int, start: int, anchor: Vector, direction: Vector
) -> Lanes:
    """The squared distances from a line of the 2D or 3D points in rows [`first`, `end`)."""
    x = load_lanes(points, first, start) - anchor[0]
    y = load_lanes(points, first + 1, start) - anchor[1]
    z = load_lanes(points, end - 1, start) * (end - first - 2.0) - anchor[2]
    along = x * direction[0] + y * direction[1] + z * direction[2]
    return x * x + y * y + z * z - along * along


@inline
def _load_position(points: np.ndarray, first: int, end: int, column: int) -> Vector:
    z = points[end - 1, column] * (end - first - 2.0)
    return points[first, column], points[first + 1, column], z


@noinline
def _find_best_line(
    subset: np.ndarray, count: int, first: int, end: int, has_direction: bool, tolerance: float
) -> tuple[float, Vector, Vector]:
    """The inlier count, a point and the direction of the best line through a pair of `subset`."""
    for column in range(count, _LINE_SEARCH_INLIERS):
        subset[first, column] = math.nan
    best_score, best = -1.0, (0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    for trial in range(min(count, _LINE_SEARCH_TRIALS)):
        anchor = _load_position(subset, first, end, trial)
        other = _load_position(subset, first, end, (trial + count // 2) % count)
        direction = subtract_vectors(other, anchor)
        direction = scale_vector(
            direction, has_direction / sqrt(dot(direction, direction) + 1e-300)
        )
        support = score = 0.0
        for start in range(0, count, WIDTH):
            squared = _compute_line_residuals(subset, first, end, start, anchor, direction)
            support += where(squared < tolerance**2, 1.0, 0.0)
            score += where(squared < tolerance**2, tolerance**2 - squared, 0.0)
        if sum_lanes(score) > best_score:
            best_score, best = sum_lanes(score), (sum_lanes(support), anchor, direction)
    return best
