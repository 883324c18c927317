"""Real roots of polynomials, eight at a time. Coefficients run from the constant term up."""

import math
from typing import Any

import numpy as np

from ransac_perception.geometry.small_matrices import (
    Matrix,
    compute_cofactors,
    compute_frobenius_product,
    dot,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import Lanes, broadcast_scalar, is_any_lane_set, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_lanes

MAX_DEGREE = 10  # of the polynomials that `find_real_roots` takes
_COEFFICIENT_COUNT = MAX_DEGREE + 1
_INTERVAL_BOUND = 1.0 - 1e-9
_STURM_STEPS = 24  # roots that this many bisections cannot separate count as a double root
_BISECTION_STEPS = 8
_NEWTON_STEPS = 3


@helper
def solve_singular_pencil(first: Matrix, second: Matrix) -> Any:
    """Three pairs (a, b) that make a first + b second singular. The last two may be NaN."""
    first_cofactors, second_cofactors = compute_cofactors(first), compute_cofactors(second)
    c0, c1 = dot(first_cofactors[0], first[0]), compute_frobenius_product(first_cofactors, second)
    c2, c3 = compute_frobenius_product(second_cofactors, first), dot(second_cofactors[0], second[0])
    forward = abs(c3) > abs(c0)  # solve for whichever of b / a and a / b stays finite
    c0, c1, c2, c3 = where(forward, (c0, c1, c2, c3), (c3, c2, c1, c0))
    root = _find_cubic_root(c0 / c3, c1 / c3, c2 / c3)
    middle = -0.5 * (c2 / c3 + root)
    gap = sqrt(middle * (middle + 2.0 * root) - c1 / c3)
    return (
        where(forward, (1.0, root), (root, 1.0)),
        where(forward, (1.0, middle - gap), (middle - gap, 1.0)),
        where(forward, (1.0, middle + gap), (middle + gap, 1.0)),
    )


@helper
def _find_cubic_root(c0: Lanes, c1: Lanes, c2: Lanes) -> Lanes:
    """The outermost real root of a monic cubic, by Newton's method from an outer bound."""
    shift = c2 / 3.0
    p, q = c1 - c2 * shift, c0 + shift * (2.0 * shift * shift - c1)
    fourth = sqrt(sqrt(abs(q)))
    cube_root_estimate = fourth * sqrt(sqrt(fourth))
    cube_root_bound = (
        2.0 * cube_root_estimate + abs(q) / (cube_root_estimate * cube_root_estimate + 1e-300)
    ) / 3.0  # at least the cube root
    root = (sqrt(where(p < 0.0, -p, 0.0)) + cube_root_bound) * where(q > 0.0, -1.0, 1.0)
    for _ in range(24):
        step = (root * (root * root + p) + q) / (3.0 * root * root + p)
        root = root - step
        if not is_any_lane_set(abs(step) > 1e-8 * abs(root)):
            break
    return root - shift


@inline
def find_real_roots(polynomial: np.ndarray, roots: np.ndarray) -> int:
    """Write the real roots of `polynomial[0]` to `roots`, NaN-padded; return the maximum count.

    A Sturm sequence isolates each root, bisection narrows it and Newton's method refines it.
    `polynomial` has two more rows as scratch. Inlining makes its degree a constant.
    """
    chain, bracket = allocate_lanes(_COEFFICIENT_COUNT, 2), allocate_lanes(MAX_DEGREE, 4)
    degree = polynomial.shape[1] - 1
    _build_sturm_chain(polynomial, chain)
    initial_sign_changes = _count_sign_changes(
        chain, degree, _map_to_real_line(broadcast_scalar(-_INTERVAL_BOUND))
    )
    root_count = initial_sign_changes - _count_sign_changes(
        chain, degree, _map_to_real_line(broadcast_scalar(_INTERVAL_BOUND))
    )
    max_root_count = 0
    while max_root_count < degree and is_any_lane_set(root_count > max_root_count + 0.5):
        bracket[max_root_count, 0], bracket[max_root_count, 1] = -_INTERVAL_BOUND, _INTERVAL_BOUND
        bracket[max_root_count, 2], bracket[max_root_count, 3] = 0.0, root_count
        max_root_count += 1
    _isolate_roots(chain, degree, initial_sign_changes, bracket, max_root_count)
    for _ in range(_BISECTION_STEPS):
        for k in range(max_root_count):
            middle = 0.5 * (bracket[k, 0] + bracket[k, 1])
            value = _evaluate_with_derivative(polynomial, _map_to_real_line(middle))[0]
            is_above_root = value * (1.0 - 2.0 * (k % 2)) < 0.0
            ends = where(is_above_root, (bracket[k, 0], middle), (middle, bracket[k, 1]))
            bracket[k, 0], bracket[k, 1] = ends
    for k in range(max_root_count):
        middle = 0.5 * (bracket[k, 0] + bracket[k, 1])
        roots[k] = where(root_count > k + 0.5, _map_to_real_line(middle), math.nan)
    for _ in range(_NEWTON_STEPS):
        for k in range(max_root_count):
            value, slope = _evaluate_with_derivative(polynomial, roots[k])
            roots[k] = roots[k] - value / slope
    return max_root_count


@inline
def _map_to_real_line(bounded: Lanes) -> Lanes:
    """Map (-1, 1) onto the real line, so that bisection needs no bound on the roots."""
    return bounded / (1.0 - abs(bounded))


@inline
def _evaluate_with_derivative(polynomial: np.ndarray, x: Lanes) -> tuple[Lanes, Lanes]:
    degree = polynomial.shape[1] - 1
    value, slope = x + polynomial[0, degree - 1], 1.0
    for power in range(degree - 2, -1, -1):
        value, slope = value * x + polynomial[0, power], slope * x + value
    return value, slope


@inline
def _build_sturm_chain(polynomial: np.ndarray, chain: np.ndarray) -> None:
    """Make the polynomial monic, and keep only the linear quotients of its Sturm sequence."""
    size = polynomial.shape[1] - 1
    factor = 1.0 / polynomial[0, size]
    for power in range(size + 1):
        polynomial[0, power] = polynomial[1, power] = polynomial[0, power] * factor
        polynomial[2, (power + size) % (size + 1)] = polynomial[0, power] * (power / size)
    upper, lower = 1, 2
    for degree in range(size, 0, -1):
        inverse = 1.0 / polynomial[lower, degree - 1]
        slope = polynomial[upper, degree] * inverse
        for power in range(1, degree):
            polynomial[upper, power] = (
                polynomial[upper, power] - slope * polynomial[lower, power - 1]
            )
        offset = polynomial[upper, degree - 1] * inverse
        for power in range(degree - 1):
            polynomial[upper, power] = offset * polynomial[lower, power] - polynomial[upper, power]
        chain[degree, 0], chain[degree, 1] = offset, slope
        upper, lower = lower, upper
    chain[0, 0] = polynomial[upper, 0]


@inline
def _count_sign_changes(chain: np.ndarray, max_degree: int, x: Lanes) -> Lanes:
    changes, before, value = 0.0, 0.0, chain[0, 0]
    for degree in range(1, max_degree + 1):
        before, value = value, (chain[degree, 1] * x + chain[degree, 0]) * value - before
        changes += where(before * value < 0.0, 1.0, 0.0)
    return changes


@inline
def _isolate_roots(
    chain: np.ndarray,
    degree: int,
    initial_sign_changes: Lanes,
    bracket: np.ndarray,
    max_root_count: int,
) -> None:
    """Bisect each bracket (low, high, roots below low, roots below high) until it has one root."""
    for step in range(_STURM_STEPS):
        halved = False
        for k in range(max_root_count):
            ends = bracket[k, 0], bracket[k, 1], bracket[k, 2], bracket[k, 3]
            if step < 5 or is_any_lane_set(ends[3] - ends[2] > 1.5):
                middle = 0.5 * (ends[0] + ends[1])
                below = initial_sign_changes - _count_sign_changes(
                    chain, degree, _map_to_real_line(middle)
                )
                left, right = (ends[0], middle, ends[2], below), (middle, ends[1], below, ends[3])
                ends = where(below > k + 0.5, left, right)
                bracket[k, 0], bracket[k, 1], bracket[k, 2], bracket[k, 3] = ends
                halved = True
        if not halved:
            return
