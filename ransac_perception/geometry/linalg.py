"""Small dense linear algebra for kernels, where `np.linalg` needs SciPy and is slow."""

import math

import numpy as np

from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    compute_cofactors,
    compute_determinant,
    compute_perpendicular,
    dot,
    normalize_vector,
    select_largest_row,
)
from ransac_perception.jit import helper


@helper
def factor_cholesky(matrix: np.ndarray, size: int) -> bool:
    """Factor the leading block's lower triangle in place; false unless positive definite."""
    for row in range(size):
        for column in range(row + 1):
            value = matrix[row, column]
            for k in range(column):
                value -= matrix[row, k] * matrix[column, k]
            if column < row:
                matrix[row, column] = value / matrix[column, column]
            elif value > 0.0:
                matrix[row, row] = math.sqrt(value)
            else:
                return False
    return True


@helper
def solve_cholesky(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Overwrite `vector` with the solution, given the factor from `factor_cholesky`."""
    for row in range(size):
        value = vector[row]
        for k in range(row):
            value -= factor[row, k] * vector[k]
        vector[row] = value / factor[row, row]
    for row in range(size - 1, -1, -1):
        value = vector[row]
        for k in range(row + 1, size):
            value -= factor[k, row] * vector[k]
        vector[row] = value / factor[row, row]


@helper
def compute_symmetric_eigenvalues(m: Matrix) -> Vector:
    """The eigenvalues of a symmetric matrix, smallest first (Smith's closed form)."""
    mean = (m[0][0] + m[1][1] + m[2][2]) / 3.0
    shifted = _subtract_from_diagonal(m, mean)
    spread = math.sqrt(
        (dot(shifted[0], shifted[0]) + dot(shifted[1], shifted[1]) + dot(shifted[2], shifted[2]))
        / 6
    )
    cosine = 0.5 * compute_determinant(shifted) / (spread * spread * spread + 1e-300)
    angle = math.atan2(math.sqrt(abs(1.0 - cosine * cosine)), cosine) / 3.0
    largest = mean + 2.0 * spread * math.cos(angle)
    smallest = mean + 2.0 * spread * math.cos(angle + 2.0 * math.pi / 3.0)
    return smallest, 3.0 * mean - smallest - largest, largest


@helper
def compute_symmetric_eigenvector(m: Matrix, eigenvalue: float) -> Vector:
    return compute_null_vector(_subtract_from_diagonal(m, eigenvalue))


@helper
def compute_null_vector(m: Matrix) -> Vector:
    """A unit vector that the singular matrix `m` maps to zero."""
    best = select_largest_row(compute_cofactors(m))
    if dot(best, best) > 0.0:
        return normalize_vector(best)
    row = select_largest_row(m)
    return compute_perpendicular(row) if dot(row, row) > 0.0 else (0.0, 0.0, 1.0)


@helper
def _subtract_from_diagonal(m: Matrix, shift: float) -> Matrix:
    return (
        (m[0][0] - shift, m[0][1], m[0][2]),
        (m[1][0], m[1][1] - shift, m[1][2]),
        (m[2][0], m[2][1], m[2][2] - shift),
    )
