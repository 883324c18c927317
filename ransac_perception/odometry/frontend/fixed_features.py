"""Detect features that move with the camera, and so do not show its motion.

A feature on the robot's body is near, and fixed in the image while the scene moves. A feature of
a fixed pattern, such as dirt or a mesh before the lens, keeps its pixel while its depth changes.
"""

import math

import numpy as np

from ransac_perception.jit import inline, kernel
from ransac_perception.odometry.frontend.feature_store import (
    BODY,
    PATTERN,
    SCENE,
    FeatureRecord,
    FeatureStore,
)

_MAX_BODY_DEPTH_M = 2.0  # the bonnet of a car, or the forks of a pallet truck
_MIN_SCENE_DISPLACEMENT_PX = 2.0
_MAX_FIXED_DISPLACEMENT_PX = 0.5  # tracking noise and vibration
_MIN_SCENE_COUNT = 20
_MIN_BODY_COUNT = 4
# The body is nearer than this fraction of the depth of the scene's nearest features.
_MAX_DEPTH_RATIO = 0.6
# A stationary robot before a moving object sees fixed features up to the object's depth, as on
# the floor. Their count, relative to the near ones, may be at most this.
_MAX_INTERMEDIATE_RATIO = 0.1
# A change of inverse depth beyond the noise of a depth camera and of a disparity.
_MIN_RELATIVE_DEPTH_CHANGE = 0.04
_MIN_INVERSE_DEPTH_CHANGE_PER_M = 0.01


def label_fixed_features(features: FeatureStore) -> np.ndarray:
    """Update the labels of the active features from their pixels and depths, and return them."""
    slots = features.active_slots
    displacements = np.empty(len(slots))
    if _update_anchors(features.records, slots, displacements):
        _label_body(features, displacements)
    return features.records["label"][slots]


@kernel
def _update_anchors(records: np.ndarray, slots: np.ndarray, displacements: np.ndarray) -> bool:
    """Measure from the anchors, and renew them once the scene has moved or few are left.

    True if the scene has moved while an unlabelled near feature has not.
    """
    scene_count = candidate_count = body_count = anchored_count = 0
    for i in range(len(slots)):
        feature = records[slots[i]]
        _label_pattern(feature)
        displacement = displacements[i] = _compute_distance(feature["warp"], feature["anchor"])
        anchored_count += displacement >= 0.0
        if displacement > _MIN_SCENE_DISPLACEMENT_PX:
            scene_count, feature["label"] = scene_count + (feature["inverse_depth"] > 0.0), SCENE
        elif displacement < _MAX_FIXED_DISPLACEMENT_PX and feature["label"] == SCENE:
            candidate_count += feature["inverse_depth"] * _MAX_BODY_DEPTH_M > 1.0
        body_count += feature["label"] == BODY
    if scene_count < _MIN_SCENE_COUNT and anchored_count >= 2 * _MIN_SCENE_COUNT:
        return False
    for slot in slots:
        feature = records[slot]
        feature["anchor"][0], feature["anchor"][1] = feature["warp"][0], feature["warp"][1]
    has_candidates = candidate_count > 0 and candidate_count + body_count >= _MIN_BODY_COUNT
    return scene_count >= _MIN_SCENE_COUNT and has_candidates


@inline
def _label_pattern(feature: FeatureRecord) -> None:
    rest, inverse_depth = feature["rest"], feature["inverse_depth"]
    if not _compute_distance(feature["warp"], rest) < 2 * _MAX_FIXED_DISPLACEMENT_PX:
        rest[0], rest[1], rest[2] = feature["warp"][0], feature["warp"][1], inverse_depth
        feature["label"] = SCENE if feature["label"] == PATTERN else feature["label"]
    elif math.isnan(rest[2]):
        rest[2] = inverse_depth
    elif abs(inverse_depth - rest[2]) > (
        _MIN_RELATIVE_DEPTH_CHANGE * rest[2] + _MIN_INVERSE_DEPTH_CHANGE_PER_M
    ):
        feature["label"] = PATTERN
    elif feature["label"] == PATTERN and not math.isnan(inverse_depth):
        feature["label"] = SCENE  # the change was a single wrong depth


@inline
def _compute_distance(a: np.ndarray, b: np.ndarray) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2)


def _label_body(features: FeatureStore, displacements: np.ndarray) -> None:
    inverse_depths = features.records["inverse_depth"][features.active_slots]
    is_fixed = displacements < _MAX_FIXED_DISPLACEMENT_PX
    is_scene = (displacements > _MIN_SCENE_DISPLACEMENT_PX) & (inverse_depths > 0)
    scene = np.sort(inverse_depths[is_scene])
    nearest, median = scene[-len(scene) // 10], scene[len(scene) // 2]
    is_near = inverse_depths > max(1 / _MAX_BODY_DEPTH_M, nearest / _MAX_DEPTH_RATIO)
    is_body = is_fixed & is_near
    if (body_count := np.count_nonzero(is_body)) < _MIN_BODY_COUNT:
        return
    intermediate_count = np.count_nonzero(is_fixed & ~is_near & (inverse_depths > median))
    background_count = np.count_nonzero(is_fixed & (inverse_depths <= median))
    if intermediate_count <= _MAX_INTERMEDIATE_RATIO * body_count and background_count < len(scene):
        features.records["label"][features.active_slots[is_body]] = BODY
