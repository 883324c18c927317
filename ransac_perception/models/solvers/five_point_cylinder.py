"""The up to six cylinders through five points.

With the first point at the origin, a cylinder with direction d whose axis passes through c, normal
to d, contains p if |p x d|^2 = 2 |d|^2 p.c. Four such equations in c are consistent only for d on a
conic, and c.d = 0 is a cubic in d. A rational parameterisation of the conic gives a sextic.
"""

import math

import numpy as np

from ransac_perception.estimation.model_interface import load_point3, store_solution
from ransac_perception.geometry.polynomials import find_real_roots, solve_singular_pencil
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_cofactors,
    cross,
    dot,
    make_skew_matrix,
    multiply_matrices,
    normalize_frobenius,
    normalize_vector,
    scale_vector,
    select_largest_row,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import WIDTH, broadcast_scalar, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_lanes
from ransac_perception.models.line_3d import make_axis

_DEGREE = 6
_NODES = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
_COEFFICIENTS_FROM_VALUES = np.linalg.inv(np.vander(_NODES, increasing=True))


@helper
def solve_five_point_cylinders(
    samples: np.ndarray, max_radius: float, solutions: np.ndarray
) -> int:
    """Store each real solution as (axis point, direction, radius); return the maximum count."""
    origin = load_point3(samples, 0, 0)
    offsets = (
        subtract_vectors(load_point3(samples, 0, WIDTH), origin),
        subtract_vectors(load_point3(samples, 0, 2 * WIDTH), origin),
        subtract_vectors(load_point3(samples, 0, 3 * WIDTH), origin),
    )
    last = subtract_vectors(load_point3(samples, 0, 4 * WIDTH), origin)
    cofactors = compute_cofactors(offsets)
    dual = transpose_matrix(cofactors)
    volume, weights = dot(offsets[0], cofactors[0]), transform_vector(cofactors, last)
    conic = add_weighted(
        _make_distance_form(last), -volume, _make_distance_form(offsets[0]), weights[0]
    )
    conic = add_weighted(conic, 1.0, _make_distance_form(offsets[1]), weights[1])
    conic = add_weighted(conic, 1.0, _make_distance_form(offsets[2]), weights[2])
    curve = _parameterize_conic(normalize_frobenius(conic, 1.0))
    polynomial, roots = allocate_lanes(3, 7), allocate_lanes(_DEGREE)
    for power in range(_DEGREE + 1):
        polynomial[0, power] = 0.0
    for node in range(_DEGREE + 1):
        direction = transform_vector(curve, (1.0, _NODES[node], _NODES[node] ** 2))
        value = dot(direction, _compute_scaled_center(offsets, dual, direction))
        for power in range(_DEGREE + 1):
            term = _COEFFICIENTS_FROM_VALUES[power, node] * value
            polynomial[0, power] = polynomial[0, power] + term
    root_count = find_real_roots(polynomial, roots)
    for index in range(root_count):
        root = roots[index]
        direction = normalize_vector(transform_vector(curve, (1.0, root, root * root)))
        center = scale_vector(_compute_scaled_center(offsets, dual, direction), 0.5 / volume)
        radius = sqrt(dot(center, center))
        model = make_axis(add_vectors(origin, center), direction) + (radius,)  # noqa: RUF005
        store_solution(solutions, index, model, radius < max_radius)
    return root_count


@helper
def _make_distance_form(point: Vector) -> Matrix:
    """The matrix M with d' M d = |`point` x d|^2."""
    skew = make_skew_matrix(point)
    return multiply_matrices(transpose_matrix(skew), skew)


@helper
def _compute_scaled_center(offsets: Matrix, dual: Matrix, direction: Vector) -> Vector:
    """c times twice the volume of `offsets` times |`direction`|^2."""
    a, b, c = (
        cross(offsets[0], direction),
        cross(offsets[1], direction),
        cross(offsets[2], direction),
    )
    return transform_vector(dual, (dot(a, a), dot(b, b), dot(c, c)))


@helper
def _parameterize_conic(conic: Matrix) -> Matrix:
    """The matrix that maps (1, t, t^2) onto the conic; NaN if the conic has no real point."""
    one, zero = broadcast_scalar(1.0), broadcast_scalar(0.0)
    identity = (one, zero, zero), (zero, one, zero), (zero, zero, one)
    pencils = solve_singular_pencil(conic, identity)
    u = _compute_eigenvector(add_weighted(conic, pencils[0][0], identity, pencils[0][1]))
    v = _compute_eigenvector(add_weighted(conic, pencils[1][0], identity, pencils[1][1]))
    w = cross(u, v)
    a, b = dot(u, transform_vector(conic, u)), dot(v, transform_vector(conic, v))
    c = dot(w, transform_vector(conic, w))
    u, v = scale_vector(u, 1.0 / sqrt(abs(a))), scale_vector(v, 1.0 / sqrt(abs(b)))
    w = scale_vector(w, 1.0 / sqrt(abs(c)))
    # Reorder so that the third eigenvalue has the odd sign: then x^2 + y^2 = z^2.
    u, v, w = where(a * b > 0.0, (u, v, w), where(a * c > 0.0, (u, w, v), (v, w, u)))
    w = scale_vector(w, where((a * b > 0.0) & (a * c > 0.0), math.nan, 1.0))
    return transpose_matrix((add_vectors(u, w), scale_vector(v, 2.0), subtract_vectors(w, u)))


@helper
def _compute_eigenvector(singular: Matrix) -> Vector:
    return normalize_vector(select_largest_row(compute_cofactors(singular)))
