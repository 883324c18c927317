"""The motions that a homography between calibrated views implies."""

import math

import numpy as np

from ransac_perception.estimation.degeneracy import get_degeneracy_tolerance
from ransac_perception.estimation.model_interface import Model, load_homogeneous
from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.geometry.linalg import (
    compute_symmetric_eigenvalues,
    compute_symmetric_eigenvector,
)
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_cofactors,
    compute_frobenius_product,
    compute_outer_product,
    cross,
    dot,
    multiply_matrices,
    normalize_frobenius,
    normalize_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import WIDTH, broadcast_scalar, sum_lanes, where
from ransac_perception.models.homography import HomographyProblem
from ransac_perception.models.solvers.pose_parameterization import (
    align_vector_pairs,
    make_pose_model,
)


@helper
def compute_bearing_correlation(points: np.ndarray, ransac: Ransac, plane: Model) -> Matrix:
    """The sum of the outer products of the second and first bearings, over the plane's inliers."""
    limit, zero = (
        get_degeneracy_tolerance(ransac) ** 2,
        (broadcast_scalar(0.0), broadcast_scalar(0.0), broadcast_scalar(0.0)),
    )
    sums = zero, zero, zero
    for start in range(0, ransac.dataset.point_count, WIDTH):
        term = compute_outer_product(
            normalize_vector(load_homogeneous(points, 2, start)),
            normalize_vector(load_homogeneous(points, 0, start)),
        )
        is_on_plane = HomographyProblem().compute_squared_residuals(plane, points, start) < limit
        sums = where(is_on_plane, add_weighted(sums, 1.0, term, 1.0), sums)
    return _sum_row_lanes(sums[0]), _sum_row_lanes(sums[1]), _sum_row_lanes(sums[2])


@helper
def _sum_row_lanes(row: Vector) -> Vector:
    return sum_lanes(row[0]), sum_lanes(row[1]), sum_lanes(row[2])


@helper
def compute_nearest_rotation(matrix: Matrix) -> Matrix:
    """The polar factor, by Higham's scaled iteration."""
    for _ in range(10):
        matrix = add_weighted(
            normalize_frobenius(matrix, 1.0),
            1.0,
            normalize_frobenius(compute_cofactors(matrix), 1.0),
            1.0,
        )
    return normalize_frobenius(matrix, math.sqrt(3.0))


@helper
def decompose_homography(plane: Model, correlation: Matrix, sign: float) -> Model:
    """One of the two motions with H = R + t n' (Ma, Soatto, Kosecka and Sastry, 2004)."""
    matrix = normalize_frobenius(
        unflatten_matrix(plane),
        math.copysign(1.0, compute_frobenius_product(unflatten_matrix(plane), correlation)),
    )
    gram = multiply_matrices(transpose_matrix(matrix), matrix)
    smallest, middle, largest = compute_symmetric_eigenvalues(gram)
    smallest_vector, largest_vector = (
        compute_symmetric_eigenvector(gram, smallest),
        compute_symmetric_eigenvector(gram, largest),
    )
    # Two planes of vectors keep their length, and they share the middle eigenvector.
    middle_vector = cross(smallest_vector, largest_vector)
    preserved = add_vectors(
        scale_vector(largest_vector, math.sqrt(abs(middle - smallest))),
        scale_vector(smallest_vector, sign * math.sqrt(abs(largest - middle))),
    )
    rotation = align_vector_pairs(
        middle_vector,
        preserved,
        transform_vector(matrix, middle_vector),
        transform_vector(matrix, preserved),
    )
    normal = cross(middle_vector, preserved)
    translation = subtract_vectors(
        scale_vector(transform_vector(matrix, normal), 1.0 / math.sqrt(middle)),
        transform_vector(rotation, normal),
    )
    return make_pose_model(
        rotation,
        scale_vector(
            normalize_vector(translation), math.copysign(1.0, dot(normal, correlation[2]))
        ),
    )
