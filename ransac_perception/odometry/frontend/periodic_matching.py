"""Stereo matching on a periodic texture, where a patch correlates at several disparities.

The periodic part of the texture cancels in the left-minus-right difference at every candidate
disparity. Stains and shading cancel only at the true one, so it has the smoothest difference.
"""

import math

import numpy as np

from ransac_perception.jit import kernel, noinline
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.frontend.patch_alignment import (
    PATCH_SIDE_PX,
    SLANT_DOF,
    TEMPLATE_ROW,
    Warp,
    make_translation_warp,
    sample_patch,
)
from ransac_perception.odometry.frontend.pyramidal_alignment import (
    NO_SLOT,
    AlignmentOptions,
    match_patch,
)

CONTEXT_LEVEL = 2  # a patch there spans 48 pixels
_WINDOW_PX = 6.0  # of disparity, with at most one candidate
_MIN_CORRELATION = 0.85
_BLOCK_SIDE_PX = 4  # averaging over blocks removes the interpolation error of the periodic part
_MIN_COST_RATIO = 3.0  # of the second-best candidate to the best
_MIN_COST_MARGIN = 0.3  # squared grey levels; above the noise of the block means


def resolve_periodic_matches(
    workspace: np.ndarray,
    pyramids: tuple[np.ndarray, np.ndarray],
    records: np.ndarray,
    slots: np.ndarray,
    disparity_range: tuple[float, float],
) -> np.ndarray:
    """Each feature's left pixel minus its right pixel, (N, 2); NaN if no candidate is distinct."""
    offsets = np.empty((len(slots), 2))
    _select_candidates(workspace, *pyramids, records, slots, *disparity_range, offsets)
    # Near the border the true match can lie outside the right image, and an alias wins.
    offsets[records["warp"][slots, 0] < disparity_range[1]] = np.nan
    return offsets


@kernel
def _select_candidates(
    workspace: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    records: np.ndarray,
    slots: np.ndarray,
    min_disparity: float,
    max_disparity: float,
    offsets: np.ndarray,
) -> None:
    """Refine one candidate in each window of disparities, and compare their context costs."""
    options = AlignmentOptions(1, 0, SLANT_DOF, _WINDOW_PX / 2, 0.0)
    for i in range(len(slots)):
        feature = records[slots[i]]
        source = best = make_translation_warp(feature["warp"][0], feature["warp"][1])
        best_cost = second_cost = previous_x = math.inf
        for window in range(int((max_disparity - min_disparity) / _WINDOW_PX) + 1):
            x = source.x - min_disparity - (window + 0.5) * _WINDOW_PX
            initial = make_translation_warp(x, source.y)
            match = match_patch(workspace, left, NO_SLOT, source, right, initial, options)
            if match.correlation < _MIN_CORRELATION or abs(match.warp.x - previous_x) < 2.0:
                continue
            previous_x = match.warp.x
            cost = _compute_context_cost(workspace, left, source, right, match.warp)
            second_cost = min(second_cost, max(cost, best_cost))
            if cost < best_cost:
                best, best_cost = match.warp, cost
        offsets[i, 0] = offsets[i, 1] = math.nan
        if _MIN_COST_RATIO * best_cost + _MIN_COST_MARGIN < second_cost:
            offsets[i, 0], offsets[i, 1] = source.x - best.x, source.y - best.y
            feature["slant"][0], feature["slant"][1] = best.a, best.b


@noinline
def _compute_context_cost(
    workspace: np.ndarray, left: np.ndarray, source: Warp, right: np.ndarray, warp: Warp
) -> float:
    """The variance of the block means of left minus right, after equalising their gain."""
    blocks_per_side = PATCH_SIDE_PX // _BLOCK_SIDE_PX
    block_count, means = blocks_per_side**2, allocate_floats(2, 9)
    totals = allocate_floats(2)
    for side in range(2):
        pyramid = right if side else left
        sample_patch(pyramid, CONTEXT_LEVEL, warp if side else source, workspace, TEMPLATE_ROW)
        totals[side] = 1e-9
        for block in range(block_count):
            means[side, block] = 0.0
        for k in range(PATCH_SIDE_PX * PATCH_SIDE_PX):
            row, column = k // PATCH_SIDE_PX // _BLOCK_SIDE_PX, k % PATCH_SIDE_PX // _BLOCK_SIDE_PX
            value = workspace[TEMPLATE_ROW, k] / _BLOCK_SIDE_PX**2
            means[side, row * blocks_per_side + column] += value
            totals[side] += value
    cost = 0.0
    for block in range(block_count):
        cost += (means[0, block] - means[1, block] * totals[0] / totals[1]) ** 2
    return cost / block_count
