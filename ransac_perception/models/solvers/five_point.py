"""Nistér's five-point method (2004): the essential matrices in a four-dimensional null space.

With E = x X + y Y + z Z + W, ten cubic constraints reduce to a 3x3 matrix of polynomials in z,
whose determinant has a root for each solution.
"""

import numpy as np

from ransac_perception.geometry.polynomials import find_real_roots
from ransac_perception.geometry.small_matrices import (
    Matrix,
    add_weighted,
    compute_cofactors,
    select_largest_row,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import Lanes
from ransac_perception.jit.stack_arrays import allocate_lanes
from ransac_perception.models.solvers.epipolar import load_basis_matrix

_DEGREE = 10
_LINEAR = ("x", "y", "z", "")
_QUADRATIC = ("xx", "xy", "xz", "x", "yy", "yz", "y", "zz", "z", "")
_LEADING = ("xxx", "yyy", "xxy", "xyy", "xxz", "xx", "yyz", "yy", "xyz", "xy")
_CUBIC = (*_LEADING, "xzz", "xz", "x", "yzz", "yz", "y", "zzz", "zz", "z", "")


def _make_product_table(factors: tuple[str, ...], products: tuple[str, ...]) -> np.ndarray:
    return np.array([[products.index("".join(sorted(a + b))) for b in _LINEAR] for a in factors])


_LINEAR_TIMES, _QUADRATIC_TIMES = (
    _make_product_table(_LINEAR, _QUADRATIC),
    _make_product_table(_QUADRATIC, _CUBIC),
)


@helper
def solve_hidden_variable(basis: np.ndarray, hidden: np.ndarray, roots: np.ndarray) -> int:
    """Fill the 9 polynomials in `hidden`, and `roots`; return the maximum root count of a lane."""
    constraints, polynomial = allocate_lanes(10, 20), allocate_lanes(3, 11)
    _build_cubic_constraints(basis, constraints)
    _eliminate_leading_monomials(constraints)
    _build_hidden_variable_matrix(constraints, hidden)
    _expand_determinant(hidden, polynomial)
    return find_real_roots(polynomial, roots)


@helper
def recover_essential_matrix(basis: np.ndarray, hidden: np.ndarray, z: Lanes) -> Matrix:
    """The essential matrix, of any scale, at one of the roots."""
    values = allocate_lanes(1, 9)
    for entry in range(9):
        value = hidden[entry, 4]
        for power in range(3, -1, -1):
            value = value * z + hidden[entry, power]
        values[0, entry] = value
    x, y, w = select_largest_row(compute_cofactors(load_basis_matrix(values, 0)))
    first = add_weighted(load_basis_matrix(basis, 0), x, load_basis_matrix(basis, 1), y)
    return add_weighted(
        first,
        1.0,
        add_weighted(load_basis_matrix(basis, 2), z, load_basis_matrix(basis, 3), 1.0),
        w,
    )


@inline
def _fill_with_zeros(array: np.ndarray) -> None:
    for row in range(array.shape[0]):
        for entry in range(array.shape[1]):
            array[row, entry] = 0.0


@helper
def _build_cubic_constraints(basis: np.ndarray, constraints: np.ndarray) -> None:
    """The nine entries of (E E' - trace(E E') / 2) E, and det E."""
    squares = allocate_lanes(12, 10)  # the bracket's entries, then the first row's cofactors
    _fill_with_zeros(squares)
    _fill_with_zeros(constraints)
    for a in range(4):
        for b in range(4):
            term = _LINEAR_TIMES[a, b]
            for i in range(3):
                for j in range(3):
                    value = basis[a, 3 * i] * basis[b, 3 * j] + squares[3 * i + j, term]
                    value += basis[a, 3 * i + 1] * basis[b, 3 * j + 1]
                    squares[3 * i + j, term] = value + basis[a, 3 * i + 2] * basis[b, 3 * j + 2]
                j, k = (i + 1) % 3, (i + 2) % 3
                minor = basis[a, 3 + j] * basis[b, 6 + k] - basis[a, 3 + k] * basis[b, 6 + j]
                squares[9 + i, term] = squares[9 + i, term] + minor
    for a in range(10):
        half_trace = 0.5 * (squares[0, a] + squares[4, a] + squares[8, a])
        for i in range(3):
            squares[4 * i, a] = squares[4 * i, a] - half_trace
        for b in range(4):
            term = _QUADRATIC_TIMES[a, b]
            for row in range(10):
                i, j, stride = row // 3 * 3, row % 3, 3 if row < 9 else 1
                value = squares[i, a] * basis[b, j] + constraints[row, term]
                value += squares[i + 1, a] * basis[b, j + stride]
                constraints[row, term] = value + squares[i + 2, a] * basis[b, j + 2 * stride]


@helper
def _eliminate_leading_monomials(constraints: np.ndarray) -> None:
    """Gauss-Jordan on the leading monomials, as far as the last six rows need it."""
    for pivot in range(10):
        inverse = 1.0 / constraints[pivot, pivot]
        for term in range(pivot + 1, 20):
            constraints[pivot, term] = constraints[pivot, term] * inverse
        for row in range(min(pivot, 4), 10):
            if row != pivot:
                factor = constraints[row, pivot]
                for term in range(pivot + 1, 20):
                    constraints[row, term] = (
                        constraints[row, term] - factor * constraints[pivot, term]
                    )


@helper
def _build_hidden_variable_matrix(constraints: np.ndarray, hidden: np.ndarray) -> None:
    """Each row with m z, less z times the row with m, is linear in (x, y, 1)."""
    _fill_with_zeros(hidden)
    for row in range(3):
        for part in range(3):
            entry, terms = 3 * row + part, 4 if part == 2 else 3
            for power in range(terms):
                term = 9 + 3 * part + terms - power
                hidden[entry, power] = hidden[entry, power] + constraints[4 + 2 * row, term]
                hidden[entry, power + 1] = -constraints[5 + 2 * row, term]


@helper
def _expand_determinant(hidden: np.ndarray, polynomial: np.ndarray) -> None:
    """Expand along the last column into `polynomial[0]`, with each minor in `polynomial[1]`."""
    for power in range(_DEGREE + 1):
        polynomial[0, power] = 0.0
    for row in range(3):
        one, other = (row + 1) % 3 * 3, (row + 2) % 3 * 3
        for power in range(7):
            polynomial[1, power] = 0.0
        for a in range(4):
            for b in range(4):
                minor = (
                    hidden[one, a] * hidden[other + 1, b] - hidden[one + 1, a] * hidden[other, b]
                )
                polynomial[1, a + b] = polynomial[1, a + b] + minor
        for a in range(7):
            for b in range(5):
                term = polynomial[1, a] * hidden[3 * row + 2, b]
                polynomial[0, a + b] = polynomial[0, a + b] + term
