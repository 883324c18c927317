"""Sample a patch from one image and align it with another, invariant to gain and bias.

A patch is stored flat in row-major order, so that it fills complete SIMD vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float32 import (
    WIDTH,
    broadcast_scalar,
    clamp_lanes,
    floor,
    gather_pixel_pairs,
    load_lanes,
    sqrt,
    store_lanes,
    sum_lanes,
)
from ransac_perception.odometry.frontend.pyramid import get_level_size

PATCH_SIDE_PX = 12
PATCH_AREA = PATCH_SIDE_PX * PATCH_SIDE_PX
# The number of warp parameters that `align_patch` estimates.
TRANSLATION_DOF = 2
SLANT_DOF = 4  # adds the first row of the linear part: a slanted surface in a rectified pair
AFFINE_DOF = 6

_HALF_SIDE = (PATCH_SIDE_PX - 1) / 2
_OFFSETS = np.mgrid[: PATCH_SIDE_PX + 1, :PATCH_SIDE_PX].reshape(2, -1) - _HALF_SIDE
_YS, _XS = _OFFSETS.astype(np.float32)
# The square root of each pixel's weight. It is zero on the border, which only serves gradients.
_WINDOW = np.sqrt((1 - (_XS / _HALF_SIDE) ** 4) * (1 - (_YS / _HALF_SIDE) ** 4).clip(0)).astype(
    np.float32
)
_INTERIOR_START = PATCH_SIDE_PX + 1
_INTERIOR_END = PATCH_AREA - PATCH_SIDE_PX - 1
_CENTRE_INDEX = PATCH_AREA // 2 + PATCH_SIDE_PX // 2
# The parameters are ordered bias, gain, translation, then the warp's linear part.
_FIRST_LINEAR_PARAMETER = 2 + TRANSLATION_DOF
_PARAMETER_COUNT = 2 + AFFINE_DOF
# Rows of the workspace. The first `_PARAMETER_COUNT` hold the steepest-descent images.
TEMPLATE_ROW = _PARAMETER_COUNT
_WARPED_ROW = TEMPLATE_ROW + 1
_WEIGHTED_ROW = TEMPLATE_ROW + 2
_GRADIENT_ROW = TEMPLATE_ROW + 3
_STEP_ROW = TEMPLATE_ROW + 4
_TOTAL_STEP_ROW = TEMPLATE_ROW + 5
_HESSIAN_ROW = TEMPLATE_ROW + 6  # the first row of the Hessian, with its inverse to the right
_SCORES_ROW = _HESSIAN_ROW + _PARAMETER_COUNT
_LINEAR_PRIOR_PX2 = 0.5  # holds linear parameters that the texture does not constrain
_TRANSLATION_DAMPING = 0.005  # limits the step along an edge (the aperture problem)
_MAX_ITERATIONS = 6
_BLOCK_SIDE_PX = 8  # the central part of the template that `search_patch` correlates


class Warp(NamedTuple):
    """Maps a patch offset (i, j) to (x + a i + b j, y + c i + d j). x and y are on level 0."""

    x: float
    y: float
    a: float
    b: float
    c: float
    d: float


def make_workspace(width: int) -> np.ndarray:
    """The scratch array for images up to `width` pixels wide."""
    vector_count = (max(width, PATCH_AREA) // WIDTH + 2) | 1  # odd, to avoid cache set conflicts
    return np.zeros((_SCORES_ROW + 1, vector_count * WIDTH), np.float32)


@inline
def make_translation_warp(x: float, y: float) -> Warp:
    return Warp(x, y, 1.0, 0.0, 0.0, 1.0)


@inline
def load_warp(values: np.ndarray) -> Warp:
    return Warp(values[0], values[1], values[2], values[3], values[4], values[5])


@inline
def store_warp(values: np.ndarray, warp: Warp) -> None:
    values[0], values[1], values[2], values[3], values[4], values[5] = warp


@helper
def sample_patch(
    pyramid: np.ndarray, level: int, warp: Warp, workspace: np.ndarray, output_row: int
) -> None:
    """Sample `level` bilinearly under `warp` into `workspace[output_row]`; borders replicate."""
    width, height = get_level_size(pyramid, level)
    x, y = warp.x / (1 << level), warp.y / (1 << level)
    is_deformed = abs(warp.a - 1.0) + abs(warp.b) + abs(warp.c) + abs(warp.d - 1.0) > 0.0
    half = _HALF_SIDE
    if not is_deformed and half <= x < width - half - 1.0 and half <= y < height - half - 1.0:
        left, top = int(x - half), int(y - half)
        x_weight, y_weight = broadcast_scalar(x - half - left), broadcast_scalar(y - half - top)
        upper = x_weight
        for row in range(PATCH_SIDE_PX + 1):
            first = load_lanes(pyramid, (level, top + row, left))
            lower = first + x_weight * (load_lanes(pyramid, (level, top + row, left + 1)) - first)
            if row > 0:
                start = (row - 1) * PATCH_SIDE_PX
                store_lanes(workspace, (output_row, start), upper + y_weight * (lower - upper))
            upper = lower
        return
    needs_border = output_row == TEMPLATE_ROW
    start = 0 if needs_border else _INTERIOR_START
    for k in range(start, PATCH_AREA if needs_border else _INTERIOR_END, WIDTH):
        i, j = load_lanes(_XS, (k,)), load_lanes(_YS, (k,))
        xs = clamp_lanes(x + i * warp.a + j * warp.b, 0.0, width - 1.01)
        ys = clamp_lanes(y + i * warp.c + j * warp.d, 0.0, height - 1.01)
        lefts, tops = floor(xs), floor(ys)
        first, second = gather_pixel_pairs(pyramid, (level, 0, 0), lefts, tops)
        upper = first + (xs - lefts) * (second - first)
        first, second = gather_pixel_pairs(pyramid, (level, 1, 0), lefts, tops)
        lower = first + (xs - lefts) * (second - first)
        store_lanes(workspace, (output_row, k), upper + (ys - tops) * (lower - upper))


@helper
def _compute_dot_products(workspace: np.ndarray, row: int, count: int, output_row: int) -> None:
    """Store the dot products of `row` with the first `count` rows, rounded up to an even count."""
    for first in range(0, count, 2):
        even_sum = odd_sum = broadcast_scalar(0.0)
        for k in range(0, _INTERIOR_END - _INTERIOR_START, WIDTH):
            values = load_lanes(workspace, (row, k))
            even_sum = even_sum + values * load_lanes(workspace, (first, k))
            odd_sum = odd_sum + values * load_lanes(workspace, (first + 1, k))
        workspace[output_row, first] = sum_lanes(even_sum)
        workspace[output_row, first + 1] = sum_lanes(odd_sum)


@inline
def _compute_steepest_descent_images(workspace: np.ndarray, dof: int) -> None:
    """The weighted derivatives of the template by bias, gain and `dof` warp parameters."""
    offset = workspace[TEMPLATE_ROW, _CENTRE_INDEX]  # subtracted to preserve float32 precision
    for k in range(0, _INTERIOR_END - _INTERIOR_START, WIDTH):
        index = k + _INTERIOR_START
        weight = load_lanes(_WINDOW, (index,))
        right = load_lanes(workspace, (TEMPLATE_ROW, index + 1))
        dx = 0.5 * weight * (right - load_lanes(workspace, (TEMPLATE_ROW, index - 1)))
        below = load_lanes(workspace, (TEMPLATE_ROW, index + PATCH_SIDE_PX))
        dy = 0.5 * weight * (below - load_lanes(workspace, (TEMPLATE_ROW, index - PATCH_SIDE_PX)))
        intensity = load_lanes(workspace, (TEMPLATE_ROW, index)) - offset
        store_lanes(workspace, (0, k), weight)
        store_lanes(workspace, (1, k), weight * intensity)
        store_lanes(workspace, (2, k), dx)
        store_lanes(workspace, (3, k), dy)
        if dof > TRANSLATION_DOF:
            i, j = load_lanes(_XS, (index,)), load_lanes(_YS, (index,))
            store_lanes(workspace, (4, k), dx * i)
            store_lanes(workspace, (5, k), dx * j)
            store_lanes(workspace, (6, k), dy * i)
            store_lanes(workspace, (7, k), dy * j)


@inline
def _invert_hessian(workspace: np.ndarray, size: int) -> None:
    """Gauss-Jordan elimination with one vector a row. Only the lower triangle is read."""
    for i in range(size):
        workspace[_HESSIAN_ROW + i, _PARAMETER_COUNT + i] = 1.0
        for j in range(i):
            workspace[_HESSIAN_ROW + j, i] = workspace[_HESSIAN_ROW + i, j]
    for k in range(size):
        pivot_row = _HESSIAN_ROW + k
        pivot = load_lanes(workspace, (pivot_row, 0)) * (1.0 / workspace[pivot_row, k])
        for row in range(_HESSIAN_ROW, _HESSIAN_ROW + size):
            eliminated = load_lanes(workspace, (row, 0)) - pivot * workspace[row, k]
            store_lanes(workspace, (row, 0), eliminated)
        store_lanes(workspace, (pivot_row, 0), pivot)


@helper
def align_patch(
    workspace: np.ndarray, pyramid: np.ndarray, level: int, warp: Warp, dof: int, tolerance: float
) -> tuple[Warp, float]:
    """Refine `warp` to match the template. Returns it and the correlation, which is 0 on failure.

    Inverse compositional alignment with gain and bias (Baker and Matthews, 2004).
    """
    size = 2 + dof
    _compute_steepest_descent_images(workspace, dof)
    for i in range(size):
        store_lanes(workspace, (_HESSIAN_ROW + i, 0), broadcast_scalar(0.0))
        _compute_dot_products(workspace, i, i + 1, _HESSIAN_ROW + i)
    area = workspace[_HESSIAN_ROW, 0]
    mean = workspace[_HESSIAN_ROW + 1, 0] / workspace[_HESSIAN_ROW, 0]
    template_variance = workspace[_HESSIAN_ROW + 1, 1] - area * mean * mean
    energy = workspace[_HESSIAN_ROW + 2, 2] + workspace[_HESSIAN_ROW + 3, 3]
    for i in range(2, size):
        damping = _LINEAR_PRIOR_PX2 if i >= _FIRST_LINEAR_PARAMETER else _TRANSLATION_DAMPING
        workspace[_HESSIAN_ROW + i, i] += energy * damping
    _invert_hessian(workspace, size)
    store_lanes(workspace, (_TOTAL_STEP_ROW, 0), broadcast_scalar(0.0))
    correlation = 0.0
    for _ in range(_MAX_ITERATIONS):
        sample_patch(pyramid, level, warp, workspace, _WARPED_ROW)
        variance = _accumulate_gradient(workspace, size) - workspace[_GRADIENT_ROW, 0] ** 2 / area
        if not min(variance, template_variance) > 1e-3 * area:
            return warp, 0.0
        gain, previous_correlation = math.sqrt(variance / template_variance), correlation
        covariance = workspace[_GRADIENT_ROW, 1] - mean * workspace[_GRADIENT_ROW, 0]
        correlation = covariance / (gain * template_variance)
        _solve_step(workspace, size, gain, _LINEAR_PRIOR_PX2 * energy)
        step = workspace[_STEP_ROW, _PARAMETER_COUNT + 2 :]
        warp, squared_norm = _compose_inverse_step(warp, step, level)
        if squared_norm < tolerance * tolerance or correlation < previous_correlation + 1e-3:
            break
    return warp, correlation


@inline
def _accumulate_gradient(workspace: np.ndarray, size: int) -> float:
    """Project the warped patch onto the steepest-descent images. Returns its sum of squares."""
    offset, squares = workspace[_WARPED_ROW, _CENTRE_INDEX], broadcast_scalar(0.0)
    for k in range(0, _INTERIOR_END - _INTERIOR_START, WIDTH):
        intensity = load_lanes(workspace, (_WARPED_ROW, k + _INTERIOR_START)) - offset
        weighted = load_lanes(workspace, (0, k)) * intensity
        store_lanes(workspace, (_WEIGHTED_ROW, k), weighted)
        squares = squares + weighted * weighted
    _compute_dot_products(workspace, _WEIGHTED_ROW, size, _GRADIENT_ROW)
    return sum_lanes(squares)


@inline
def _solve_step(workspace: np.ndarray, size: int, gain: float, prior_weight: float) -> None:
    """The Gauss-Newton step, with a prior that holds the linear part at its initial value."""
    step = broadcast_scalar(0.0)
    for i in range(size):
        is_linear = i >= _FIRST_LINEAR_PARAMETER
        prior = (
            prior_weight * workspace[_TOTAL_STEP_ROW, _PARAMETER_COUNT + i] if is_linear else 0.0
        )
        gradient = workspace[_GRADIENT_ROW, i] / gain - prior
        step = step + load_lanes(workspace, (_HESSIAN_ROW + i, 0)) * gradient
    store_lanes(workspace, (_STEP_ROW, 0), step)
    store_lanes(workspace, (_TOTAL_STEP_ROW, 0), load_lanes(workspace, (_TOTAL_STEP_ROW, 0)) + step)


@inline
def _compose_inverse_step(warp: Warp, step: np.ndarray, level: int) -> tuple[Warp, float]:
    """`warp` composed with the first-order inverse of `step`, and the squared norm of `step`."""
    dx, dy, p, q, r, s = step[0], step[1], step[2], step[3], step[4], step[5]
    a, b = warp.a - warp.a * p - warp.b * r, warp.b - warp.a * q - warp.b * s
    c, d = warp.c - warp.c * p - warp.d * r, warp.d - warp.c * q - warp.d * s
    x = warp.x - (a * dx + b * dy) * (1 << level)
    y = warp.y - (c * dx + d * dy) * (1 << level)
    return Warp(x, y, a, b, c, d), dx * dx + dy * dy + 4 * (p * p + q * q + r * r + s * s)


@helper
def search_patch(
    workspace: np.ndarray, pyramid: np.ndarray, level: int, box: tuple[float, float, float, float]
) -> tuple[float, float, float, float]:
    """Correlate the template's centre at each pixel of `box` (left, top, right, bottom; level 0).

    Returns the best x and y, its correlation, and that of the second-highest peak in its row.
    """
    template, scores, side = workspace[TEMPLATE_ROW], workspace[_SCORES_ROW], _BLOCK_SIDE_PX
    width, height = get_level_size(pyramid, level)
    scale, border, half = 1 << level, (PATCH_SIDE_PX - side) // 2, (side - 1) / 2
    mean = template_variance = 0.0
    for row in range(border, border + side):
        for column in range(border, border + side):
            mean += template[row * PATCH_SIDE_PX + column] / _BLOCK_SIDE_PX**2
            template_variance += template[row * PATCH_SIDE_PX + column] ** 2
    template_variance = max(template_variance - _BLOCK_SIDE_PX**2 * mean * mean, 1.0)
    first = max(int(box[0] / scale - half + 0.5), 0)
    count = min(int(box[2] / scale - half + 0.5), width - side) - first + 1
    last_top = min(int(box[3] / scale - half + 0.5), height - side)
    x = y = best = second = 0.0
    for top in range(max(int(box[1] / scale - half + 0.5), 0), last_top + 1):
        for start in range(0, count, WIDTH):
            product = total = squares = broadcast_scalar(0.0)
            for row in range(_BLOCK_SIDE_PX):
                for column in range(_BLOCK_SIDE_PX):
                    pixels = load_lanes(pyramid, (level, top + row, first + start + column))
                    index = (border + row) * PATCH_SIDE_PX + border + column
                    product = product + pixels * template[index]
                    total = total + pixels
                    squares = squares + pixels * pixels
            variance = clamp_lanes(squares - total * total * (1 / _BLOCK_SIDE_PX**2), 1.0, math.inf)
            correlation = (product - total * mean) / sqrt(variance * template_variance)
            store_lanes(scores, (start,), correlation)
        peak_index, row_best, row_second = _find_peaks(scores, count)
        if row_best > best:
            best, second = row_best, row_second
            x, y = (first + peak_index + half) * scale, (top + half) * scale
    return x, y, best, second


@inline
def _find_peaks(scores: np.ndarray, count: int) -> tuple[int, float, float]:
    """The index and score of the highest local maximum, and the score of the second highest."""
    peak_index, best, second = 0, 0.0, 0.0
    for i in range(count):
        if scores[i] > second and (i == 0 or scores[i] >= scores[i - 1]):
            if i + 1 < count and scores[i + 1] > scores[i]:
                continue
            second = min(scores[i], best)
            if scores[i] > best:
                peak_index, best = i, scores[i]
    return peak_index, best, second
