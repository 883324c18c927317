"""Coarse-to-fine alignment of a patch from another frame, the left image or a stored template."""

from typing import NamedTuple

import numpy as np

from ransac_perception.jit import noinline
from ransac_perception.jit.simd_float32 import WIDTH, load_lanes, store_lanes
from ransac_perception.odometry.frontend.patch_alignment import (
    PATCH_AREA,
    TEMPLATE_ROW,
    TRANSLATION_DOF,
    Warp,
    align_patch,
    sample_patch,
    search_patch,
)

TEMPLATE_LEVEL_COUNT = 3
NO_SLOT = -1  # as a slot: the template is sampled from a pyramid instead of loaded
_COARSE_TOLERANCE_PX = 0.5  # the step norm at which a translation has converged
_FINE_TOLERANCE_PX = 0.15  # the same for a warp with a linear part
_MAX_LEVEL_STEP_PX = 6.0  # half a patch: a larger step on one level has diverged
_MIN_CORRELATION = 0.5


class AlignmentOptions(NamedTuple):
    """The range of levels, and the degrees of freedom on `bottom_level`."""

    top_level: int
    bottom_level: int
    dof: int
    # If not zero, `top_level` is searched exhaustively within these level-0 distances.
    search_radius_x: float
    search_radius_y: float


class PatchMatch(NamedTuple):
    warp: Warp
    correlation: float  # on the bottom level; 0 on failure
    peak_margin: float  # after a search, the highest correlation minus the second highest


@noinline
def match_patch(
    workspace: np.ndarray,
    source: np.ndarray,
    slot: int,
    source_warp: Warp,
    target: np.ndarray,
    warp: Warp,
    options: AlignmentOptions,
) -> PatchMatch:
    """Align a template with the pyramid `target`, starting from `warp`.

    The template is `source[slot]`, or for `NO_SLOT` the pyramid `source` under `source_warp`.
    """
    correlation = peak_margin = 0.0
    for level in range(options.top_level, options.bottom_level - 1, -1):
        if slot == NO_SLOT:
            sample_patch(source, level, source_warp, workspace, TEMPLATE_ROW)
        else:
            for k in range(0, PATCH_AREA, WIDTH):
                store_lanes(workspace, (TEMPLATE_ROW, k), load_lanes(source, (slot, level, k)))
        if level == options.top_level and options.search_radius_x > 0.0:
            dx, dy = options.search_radius_x, options.search_radius_y
            box = warp.x - dx, warp.y - dy, warp.x + dx, warp.y + dy
            x, y, best, second = search_patch(workspace, target, level, box)
            if best < _MIN_CORRELATION:
                break
            warp, peak_margin = Warp(x, y, warp.a, warp.b, warp.c, warp.d), best - second
            continue
        dof = options.dof if level == options.bottom_level else TRANSLATION_DOF
        tolerance = _COARSE_TOLERANCE_PX if dof == TRANSLATION_DOF else _FINE_TOLERANCE_PX
        aligned, correlation = align_patch(workspace, target, level, warp, dof, tolerance)
        distance = abs(aligned.x - warp.x) + abs(aligned.y - warp.y)
        if correlation > _MIN_CORRELATION and distance < _MAX_LEVEL_STEP_PX * (1 << level):
            warp = aligned
        else:
            correlation = 0.0
    return PatchMatch(warp, correlation, peak_margin)


@noinline
def copy_template(
    workspace: np.ndarray, pyramid: np.ndarray, warp: Warp, templates: np.ndarray, slot: int
) -> None:
    """Sample the first `TEMPLATE_LEVEL_COUNT` levels under `warp` into `templates[slot]`."""
    for level in range(TEMPLATE_LEVEL_COUNT):
        sample_patch(pyramid, level, warp, workspace, TEMPLATE_ROW)
        for k in range(0, PATCH_AREA, WIDTH):
            store_lanes(templates, (slot, level, k), load_lanes(workspace, (TEMPLATE_ROW, k)) + 0.5)
