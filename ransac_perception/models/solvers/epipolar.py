"""The epipolar constraint x1' M x0 = 0, for the essential and the fundamental matrix."""

from typing import Any

import numpy as np

from ransac_perception.estimation.model_interface import Model, load_homogeneous
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_weighted,
    compute_cofactors,
    compute_outer_product,
    dot,
    flatten_matrix,
    normalize_frobenius,
    normalize_vector,
    select_largest_row,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, Mask, broadcast_scalar, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_lanes

Variances = tuple[float, float, float, float]  # of x0, y0, x1 and y1, relative to each other
UNIT_VARIANCES: Variances = (1.0, 1.0, 1.0, 1.0)

_RANK_TOLERANCE = 1e-11
# Orthonormal rows with no special entries. Mixing a null space with them keeps special motions,
# such as a lateral translation, from giving zero pivots and roots at infinity.
_MIXING = np.linalg.qr(np.sin(np.arange(1.0, 17.0) ** 2).reshape(4, 4))[0]


@inline
def _compute_error_gradient(matrix: Matrix, x0: Vector, x1: Vector, variances: Variances) -> Any:
    """The algebraic error, its variance-weighted gradient by the match, and its variance."""
    first_line, second_line = (
        transform_vector(transpose_matrix(matrix), x1),
        transform_vector(matrix, x0),
    )
    a, b = first_line[0] * variances[0], first_line[1] * variances[1]
    c, d = second_line[0] * variances[2], second_line[1] * variances[3]
    variance = a * first_line[0] + b * first_line[1] + c * second_line[0] + d * second_line[1]
    return dot(x1, second_line), (a, b, c, d), variance


@inline
def compute_squared_sampson(matrix: Matrix, x0: Vector, x1: Vector, variances: Variances) -> Lanes:
    """The squared distance, to first order, to the nearest match that fits exactly."""
    error, _, variance = _compute_error_gradient(matrix, x0, x1, variances)
    return error * error / variance


@inline
def correct_match(matrix: Matrix, x0: Vector, x1: Vector, variances: Variances) -> Any:
    """The nearest exact match (a, b) and the signed distance, whose derivative by M is b a'."""
    error, direction, variance = _compute_error_gradient(matrix, x0, x1, variances)
    factor = 1.0 / sqrt(variance)
    projection = error * factor * factor
    first = x0[0] - projection * direction[0], x0[1] - projection * direction[1], 1.0
    second = (
        (x1[0] - projection * direction[2]) * factor,
        (x1[1] - projection * direction[3]) * factor,
        factor,
    )
    return first, second, error * factor


@helper
def compute_null_space(samples: np.ndarray, size: int, basis: np.ndarray) -> Mask:
    """The 9 - `size` matrices, one a row, that span the sample's solutions, by Householder QR.

    The mask is false where the sample's constraints are not independent.
    """
    rows, min_pivot = allocate_lanes(7, 9), broadcast_scalar(1.0)
    for k in range(size):
        x0, x1 = load_homogeneous(samples, 0, k * WIDTH), load_homogeneous(samples, 2, k * WIDTH)
        rows[k, 0], rows[k, 1], rows[k, 2] = x1[0] * x0[0], x1[0] * x0[1], x1[0]
        rows[k, 3], rows[k, 4], rows[k, 5] = x1[1] * x0[0], x1[1] * x0[1], x1[1]
        rows[k, 6], rows[k, 7], rows[k, 8] = x0[0], x0[1], 1.0
    for k in range(size):
        length = sqrt(_dot_from_column(rows, k, rows, k, k))
        min_pivot = where(length > min_pivot, min_pivot, length)
        factor = 1.0 / sqrt(length * (length + abs(rows[k, k])))
        rows[k, k] = rows[k, k] + where(rows[k, k] < 0.0, -length, length)
        for entry in range(k, 9):
            rows[k, entry] = rows[k, entry] * factor
        for later in range(k + 1, size):
            _apply_householder(rows, k, rows, later)
    for vector in range(9 - size):
        for entry in range(9):
            basis[vector, entry] = 0.0 if entry < size else _MIXING[vector, entry - size]
    for k in range(size - 1, -1, -1):
        for vector in range(9 - size):
            _apply_householder(rows, k, basis, vector)
    return min_pivot > _RANK_TOLERANCE


@inline
def _dot_from_column(a: np.ndarray, a_row: int, b: np.ndarray, b_row: int, start: int) -> Lanes:
    product = 0.0
    for entry in range(start, 9):
        product += a[a_row, entry] * b[b_row, entry]
    return product


@inline
def _apply_householder(reflectors: np.ndarray, k: int, vectors: np.ndarray, row: int) -> None:
    projection = _dot_from_column(reflectors, k, vectors, row, k)
    for entry in range(k, 9):
        vectors[row, entry] = vectors[row, entry] - projection * reflectors[k, entry]


@helper
def enforce_rank_two(matrix: Matrix) -> Model:
    """A nearly singular matrix made singular, with unit norm."""
    epipole = normalize_vector(select_largest_row(compute_cofactors(matrix)))
    return flatten_matrix(
        normalize_frobenius(
            add_weighted(
                matrix, 1.0, compute_outer_product(transform_vector(matrix, epipole), epipole), -1.0
            ),
            1.0,
        )
    )


@helper
def load_basis_matrix(basis: np.ndarray, row: int) -> Matrix:
    return (
        (basis[row, 0], basis[row, 1], basis[row, 2]),
        (basis[row, 3], basis[row, 4], basis[row, 5]),
        (basis[row, 6], basis[row, 7], basis[row, 8]),
    )
