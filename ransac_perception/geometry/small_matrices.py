"""3-vectors and 3x3 matrices as tuples, which kernels keep in registers and never allocate.

Their entries may be `Lanes` as well as floats, since nothing here branches.
"""

from typing import Any

import numpy as np

from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import sqrt, where

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]  # rows
IDENTITY: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@helper
def add_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scale_vector(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def normalize_vector(a: Vector) -> Vector:
    return scale_vector(a, 1.0 / sqrt(dot(a, a)))


@helper
def compute_perpendicular(a: Vector) -> Vector:
    """An arbitrary unit vector orthogonal to `a`."""
    return normalize_vector(where(abs(a[0]) > abs(a[2]), (-a[1], a[0], 0.0), (0.0, -a[2], a[1])))


@helper
def transform_vector(m: Matrix, a: Vector) -> Vector:
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@helper
def transpose_matrix(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@helper
def multiply_matrices(a: Matrix, b: Matrix) -> Matrix:
    columns = transpose_matrix(b)
    return (
        transform_vector(columns, a[0]),
        transform_vector(columns, a[1]),
        transform_vector(columns, a[2]),
    )


@helper
def make_diagonal_matrix(value: float) -> Matrix:
    return (value, 0.0, 0.0), (0.0, value, 0.0), (0.0, 0.0, value)


@helper
def make_skew_matrix(a: Vector) -> Matrix:
    """The matrix of the cross product with `a`."""
    return (0.0, -a[2], a[1]), (a[2], 0.0, -a[0]), (-a[1], a[0], 0.0)


@helper
def compute_cofactors(m: Matrix) -> Matrix:
    """The inverse's transpose, times the determinant."""
    return cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])


@helper
def compute_determinant(m: Matrix) -> float:
    return dot(m[0], cross(m[1], m[2]))


@helper
def select_largest_row(m: Matrix) -> Vector:
    """The row of `m` with the largest norm."""
    best = where(dot(m[0], m[0]) > dot(m[1], m[1]), m[0], m[1])
    return where(dot(best, best) > dot(m[2], m[2]), best, m[2])


@helper
def make_orthonormal_basis(a: Vector, b: Vector) -> Matrix:
    """Orthonormal rows: along `a`, then towards `b`, then normal to both."""
    first_axis, normal = normalize_vector(a), normalize_vector(cross(a, b))
    return first_axis, cross(normal, first_axis), normal


@helper
def compute_frobenius_product(a: Matrix, b: Matrix) -> float:
    """The sum of the products of all entries."""
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2])


@helper
def compute_outer_product(a: Vector, b: Vector) -> Matrix:
    return scale_vector(b, a[0]), scale_vector(b, a[1]), scale_vector(b, a[2])


@helper
def add_weighted(a: Matrix, weight_a: float, b: Matrix, weight_b: float) -> Matrix:
    """`weight_a * a + weight_b * b`."""
    return (
        add_vectors(scale_vector(a[0], weight_a), scale_vector(b[0], weight_b)),
        add_vectors(scale_vector(a[1], weight_a), scale_vector(b[1], weight_b)),
        add_vectors(scale_vector(a[2], weight_a), scale_vector(b[2], weight_b)),
    )


@helper
def normalize_frobenius(m: Matrix, size: float) -> Matrix:
    """`m` scaled to the Frobenius norm `size`."""
    factor = size / sqrt(compute_frobenius_product(m, m))
    return scale_vector(m[0], factor), scale_vector(m[1], factor), scale_vector(m[2], factor)


@helper
def flatten_matrix(m: Matrix) -> tuple[float, ...]:
    return m[0] + m[1] + m[2]


@helper
def unflatten_matrix(values: Any) -> Matrix:
    """The first nine entries of a tuple, row by row."""
    return values[0:3], values[3:6], values[6:9]


@helper
def load_vector(values: np.ndarray, start: int) -> Vector:
    """Three consecutive entries of a flat array."""
    return values[start], values[start + 1], values[start + 2]


@helper
def load_matrix(values: np.ndarray, start: int) -> Matrix:
    """Nine consecutive entries of a flat array, row by row."""
    return (
        load_vector(values, start),
        load_vector(values, start + 3),
        load_vector(values, start + 6),
    )


@helper
def store_vector(values: np.ndarray, start: int, a: Vector) -> None:
    values[start], values[start + 1], values[start + 2] = a


@helper
def store_matrix(values: np.ndarray, start: int, m: Matrix) -> None:
    store_vector(values, start, m[0])
    store_vector(values, start + 3, m[1])
    store_vector(values, start + 6, m[2])
