"""DEGENSAC (Chum, Werner and Matas, 2005): the epipole from the points off a dominant plane.

Samples from one plane fit many fundamental matrices, and any of them ends the search early.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.estimation.inner_search import configure_inner_search
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    store_solution,
)
from ransac_perception.estimation.ransac import compute_msac_score, run_ransac
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE, Ransac
from ransac_perception.estimation.refinement import SYSTEM_SIZE, clear_sums, reduce_sums
from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.geometry.small_matrices import (
    Matrix,
    compute_outer_product,
    cross,
    flatten_matrix,
    load_matrix,
    make_skew_matrix,
    multiply_matrices,
    normalize_frobenius,
    transform_vector,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    accumulate_outer_products,
    broadcast_scalar,
    store_lanes,
)
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_lanes, allocate_record
from ransac_perception.models.homography import NO_MATRIX, HomographyProblem
from ransac_perception.models.solvers.dominant_plane import get_plane_threshold
from ransac_perception.models.solvers.epipolar import (
    UNIT_VARIANCES,
    compute_squared_sampson,
    enforce_rank_two,
)

_MAX_OFF_PLANE_POINTS = 1024
_MAX_EPIPOLE_TRIALS = 2000


class EpipoleProblem(NamedTuple):
    """Fundamental matrices that agree with a plane. It is searched but never refined."""

    plane: Matrix

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=4, sample_size=2, degrees_of_freedom=2, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        first_line = cross(
            transform_vector(self.plane, load_homogeneous(samples, 0, 0)),
            load_homogeneous(samples, 2, 0),
        )
        second_line = cross(
            transform_vector(self.plane, load_homogeneous(samples, 0, WIDTH)),
            load_homogeneous(samples, 2, WIDTH),
        )
        model = flatten_matrix(
            normalize_frobenius(
                multiply_matrices(make_skew_matrix(cross(first_line, second_line)), self.plane), 1.0
            )
        )
        store_solution(solutions, 0, model, abs(model[0]) < 2.0)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return compute_squared_sampson(
            unflatten_matrix(model),
            load_homogeneous(points, 0, start),
            load_homogeneous(points, 2, start),
            UNIT_VARIANCES,
        )

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def run_plane_and_parallax(points: np.ndarray, ransac: Ransac, plane: Model, model: Model) -> Model:
    """A fundamental matrix that explains more points off the plane than `model` does, or none."""
    off_plane, block = allocate_floats(5, _MAX_OFF_PLANE_POINTS), allocate_floats(1, WIDTH)
    count, limit = 0, (2.0 * get_plane_threshold(ransac)) ** 2
    for index in range(ransac.dataset.point_count):
        if index % WIDTH == 0:
            store_lanes(
                block, 0, 0, HomographyProblem().compute_squared_residuals(plane, points, index)
            )
        if block[0, index % WIDTH] > limit and count < _MAX_OFF_PLANE_POINTS:
            for row in range(4):
                off_plane[row, count] = points[row, index]
            count += 1
    inner = allocate_record(RANSAC_DTYPE)
    configure_inner_search(
        ransac,
        inner,
        1.5 * ransac.options.threshold,
        min(ransac.options.max_trials, _MAX_EPIPOLE_TRIALS),
    )
    inner.dataset.point_count = count
    problem: Any = EpipoleProblem(unflatten_matrix(plane))
    alternative = run_ransac(problem, off_plane, inner, model)
    if inner.report.score == -math.inf or alternative[0] == model[0]:
        return NO_MATRIX
    refit = _refit_eight_point(points, ransac, alternative, inner.options.threshold)
    return (
        refit
        if compute_msac_score(problem, off_plane, inner, refit, False) > inner.report.score
        else alternative
    )


@noinline
def _refit_eight_point(points: np.ndarray, ransac: Ransac, model: Model, threshold: float) -> Model:
    """The linear refit to the model's inliers, which removes the homography's error.

    Points are Hartley-normalised already. Inverse iteration finds the smallest eigenvector.
    """
    sums, matrix, vector = (
        allocate_lanes(SYSTEM_SIZE, SYSTEM_SIZE),
        allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE),
        allocate_floats(9),
    )
    clear_sums(sums, 8)
    for start in range(0, ransac.dataset.point_count, WIDTH):
        x0, x1 = load_homogeneous(points, 0, start), load_homogeneous(points, 2, start)
        is_inlier = (
            compute_squared_sampson(unflatten_matrix(model), x0, x1, UNIT_VARIANCES)
            < threshold * threshold
        )
        accumulate_outer_products(
            sums, (flatten_matrix(compute_outer_product(x1, x0)),), broadcast_scalar(1.0), is_inlier
        )
    reduce_sums(sums, 8, matrix)
    for entry in range(9):
        vector[entry] = model[entry]
    if factor_cholesky(matrix, 9):
        for _ in range(3):
            solve_cholesky(matrix, vector, 9)
    return enforce_rank_two(normalize_frobenius(load_matrix(vector, 0), 1.0))
