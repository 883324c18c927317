"""Track one feature into the current image.

Its patch in the previous image is aligned coarse to fine. Its stored template then refines the
position under an affine warp, so that the track does not drift (Shi and Tomasi, 1994).
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.jit import inline, noinline
from ransac_perception.odometry.frontend.feature_store import (
    SLOT_COUNT,
    FeatureRecord,
    store_template,
)
from ransac_perception.odometry.frontend.flow_model import FlowIntrinsics
from ransac_perception.odometry.frontend.patch_alignment import (
    AFFINE_DOF,
    TRANSLATION_DOF,
    Warp,
    load_warp,
    make_translation_warp,
    store_warp,
)
from ransac_perception.odometry.frontend.pyramidal_alignment import (
    NO_SLOT,
    AlignmentOptions,
    PatchMatch,
    match_patch,
)

MIN_CORRELATION = 0.8  # of an accepted match
_MIN_COARSE_CORRELATION = 0.7  # of a match that is only refined further
_MIN_BLURRED_CORRELATION = 0.9  # on level 1, where unrelated patches correlate more
_MAX_REFINEMENT_PX = 4.0  # the translation that the affine refinement may add
_MAX_LINEAR_REFINEMENT = 0.5  # the same for each entry of the linear part
_MAX_TEMPLATE_DEFORMATION = 0.35  # log scale plus shear, above which the template is replaced
_MAX_TEMPLATE_FAILURES = 4
_BLURRED_NOISE_FACTOR = 2.0


class TrackingContext(NamedTuple):
    workspace: np.ndarray
    templates: np.ndarray
    previous: np.ndarray  # pyramid
    current: np.ndarray
    valid_mask: np.ndarray  # as for `is_valid_pixel`
    intrinsics: FlowIntrinsics


@noinline
def track_feature(
    context: TrackingContext,
    feature: FeatureRecord,
    initial: Warp,
    similarity: tuple[float, float],
    top_level: int,
) -> bool:
    """Update an active `feature` from `initial` and its expected `similarity`. True on success."""
    previous_warp, (real, imaginary) = load_warp(feature["warp"]), similarity
    source = make_translation_warp(previous_warp.x, previous_warp.y)
    area_ratio = real * real + imaginary * imaginary
    if abs(real - 1.0) + abs(imaginary) > 0.03:  # an undeformed patch is cheaper to sample
        source = _apply_similarity(source, source, real / area_ratio, -imaginary / area_ratio)
    options = AlignmentOptions(top_level, 1, TRANSLATION_DOF, 0.0, 0.0)
    match = match_previous_patch(context, source, initial, options)
    if match.correlation < MIN_CORRELATION:  # its motion may differ from the flow model's
        top_level = min(top_level + 2, len(context.current) - 1)
        options = AlignmentOptions(top_level, 1, TRANSLATION_DOF, 0.0, 0.0)
        predicted = make_translation_warp(feature["prediction"][0], feature["prediction"][1])
        retry = match_previous_patch(context, source, predicted, options)
        match = retry if retry.correlation > match.correlation else match
    if match.correlation < _MIN_COARSE_CORRELATION:
        return False
    feature["inverse_depth"] *= math.sqrt(area_ratio)
    initial = _apply_similarity(previous_warp, match.warp, real, imaginary)
    if _refine_with_template(context, feature, initial):
        return True
    options = AlignmentOptions(0, 0, AFFINE_DOF, 0.0, 0.0)
    refined = match_previous_patch(context, source, match.warp, options)
    if not _is_valid_refinement(refined, match.warp, MIN_CORRELATION):
        return False
    store_warp(feature["warp"], _apply_similarity(previous_warp, refined.warp, real, imaginary))
    feature["correlation"], feature["noise"] = refined.correlation, _BLURRED_NOISE_FACTOR
    return True


@noinline
def match_lost_feature(context: TrackingContext, feature: FeatureRecord, position: Warp) -> bool:
    """Align the template of an inactive `feature` from `position`. True on success."""
    real, imaginary = feature["similarity"][0], feature["similarity"][1]
    initial = _apply_similarity(load_warp(feature["warp"]), position, real, imaginary)
    options = AlignmentOptions(2, 1, TRANSLATION_DOF, 0.0, 0.0)
    match = _match_template(context, feature, initial, options)
    if match.correlation < MIN_CORRELATION:
        feature["failure_count"] += 1
        return False
    return _refine_with_template(context, feature, match.warp)


@noinline
def update_template(context: TrackingContext, feature: FeatureRecord) -> None:
    """Replace a template that is too deformed or that fails to match repeatedly."""
    x, y, a, b, c, d = load_warp(feature["warp"])
    deformation = abs(math.log(math.hypot(a + d, c - b) / 2)) + math.hypot(a - d, b + c) / 2
    is_deformed = not deformation < _MAX_TEMPLATE_DEFORMATION
    if is_deformed or feature["failure_count"] >= _MAX_TEMPLATE_FAILURES:
        store_template(context.workspace, feature, context.templates, context.current, x, y)


@noinline
def _refine_with_template(context: TrackingContext, feature: FeatureRecord, initial: Warp) -> bool:
    """Align the template on level 0, or on level 1 if that fails, as it does under blur."""
    for level in range(2):
        options = AlignmentOptions(level, level, AFFINE_DOF, 0.0, 0.0)
        match = _match_template(context, feature, initial, options)
        min_correlation = _MIN_BLURRED_CORRELATION if level else MIN_CORRELATION
        if _is_valid_refinement(match, initial, min_correlation):
            store_warp(feature["warp"], match.warp)
            feature["correlation"] = match.correlation
            feature["noise"] = _BLURRED_NOISE_FACTOR if level else 1.0
            feature["failure_count"] = 0
            return True
    feature["failure_count"] += 1
    return False


@inline
def match_previous_patch(
    context: TrackingContext, source: Warp, initial: Warp, options: AlignmentOptions
) -> PatchMatch:
    return match_patch(
        context.workspace, context.previous, NO_SLOT, source, context.current, initial, options
    )


@inline
def _match_template(
    context: TrackingContext, feature: FeatureRecord, initial: Warp, options: AlignmentOptions
) -> PatchMatch:
    slot = feature["id"] % SLOT_COUNT
    return match_patch(
        context.workspace, context.templates, slot, initial, context.current, initial, options
    )


@inline
def _apply_similarity(warp: Warp, position: Warp, real: float, imaginary: float) -> Warp:
    """The linear part of `warp` times a complex factor, with the translation of `position`."""
    a, b = real * warp.a - imaginary * warp.c, real * warp.b - imaginary * warp.d
    c, d = imaginary * warp.a + real * warp.c, imaginary * warp.b + real * warp.d
    return Warp(position.x, position.y, a, b, c, d)


@inline
def _is_valid_refinement(match: PatchMatch, initial: Warp, min_correlation: float) -> bool:
    """Whether `match` exceeds `min_correlation` and its warp is close to `initial`."""
    squared_distance = 0.0
    for k in range(6):
        limit = _MAX_REFINEMENT_PX if k < 2 else _MAX_LINEAR_REFINEMENT
        squared_distance += ((match.warp[k] - initial[k]) / limit) ** 2
    return match.correlation > min_correlation and squared_distance < 1.0
