"""Operations on the rows that factors write; see `smoother_state`."""

import numpy as np

from ransac_perception.geometry.linalg import factor_cholesky
from ransac_perception.geometry.se3 import compute_so3_right_jacobian, so3_exp, so3_log
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    make_skew_matrix,
    multiply_matrices,
    scale_vector,
    transpose_matrix,
)
from ransac_perception.jit import noinline
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.backend.smoother_state import (
    RESIDUAL,
)


@noinline
def store_residual(rows: np.ndarray, row: int, residual: Vector) -> None:
    for axis in range(3):
        rows[row + axis, RESIDUAL] = residual[axis]


@noinline
def scale_rows(rows: np.ndarray, first: int, count: int, factor: float) -> None:
    for row in range(first, first + count):
        for column in range(RESIDUAL + 1):
            rows[row, column] *= factor


@noinline
def whiten_rows(rows: np.ndarray, first: int, covariance: np.ndarray) -> None:
    """Multiply six rows by the inverse Cholesky factor of `covariance`; 0 if it is singular."""
    factor = allocate_floats(6, 6)
    for i in range(6):
        for j in range(6):
            factor[i, j] = covariance[i, j]
    if not factor_cholesky(factor, 6):
        scale_rows(rows, first, 6, 0.0)
        return
    for i in range(6):
        for j in range(i):
            for column in range(RESIDUAL + 1):
                rows[first + i, column] -= factor[i, j] * rows[first + j, column]
        scale_rows(rows, first + i, 1, 1.0 / factor[i, i])


@noinline
def compute_rotation_jacobian(rotation_vector: Vector, point: Vector) -> Matrix:
    """The derivative of `so3_exp(rotation_vector) @ point` by `rotation_vector`."""
    by_increment = multiply_matrices(
        so3_exp(rotation_vector), make_skew_matrix(scale_vector(point, -1.0))
    )
    return multiply_matrices(by_increment, compute_so3_right_jacobian(rotation_vector))


@noinline
def compute_rotation_residual(measured: Matrix, rotation_vector: Vector) -> tuple[Vector, Matrix]:
    """log(measured' exp(rotation_vector)), and its derivative for a small residual."""
    residual = so3_log(multiply_matrices(transpose_matrix(measured), so3_exp(rotation_vector)))
    return residual, compute_so3_right_jacobian(rotation_vector)
