"""The state and template of each feature, while it is tracked and after it has left the image."""

import math
from typing import Any

import numpy as np

from ransac_perception.jit import helper, kernel
from ransac_perception.odometry.frontend.patch_alignment import (
    PATCH_AREA,
    make_translation_warp,
    store_warp,
)
from ransac_perception.odometry.frontend.pyramidal_alignment import (
    TEMPLATE_LEVEL_COUNT,
    copy_template,
)

SLOT_COUNT = 8192  # twice the capacity of the back end's map
# The labels of features. Those that are not `SCENE` move with the camera.
SCENE = 0
BODY = 1
PATTERN = 2

_FEATURE_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("last_frame", np.int64),  # the index of the last frame in which it was tracked
        ("failure_count", np.int64),  # consecutive frames in which its template did not match
        ("retry_frame", np.int64),  # if lost, the first frame in which to search for it again
        ("was_reacquired", np.int64),
        ("warp", np.float64, 6),  # of its template in `last_frame`
        ("flow", np.float64, 2),  # pixels since the frame before; NaN if it was not tracked there
        ("prediction", np.float64, 2),  # its expected pixel in the next frame
        ("similarity", np.float64, 2),  # if lost, scale and rotation since, as a complex factor
        ("correlation", np.float64),
        ("noise", np.float64),  # as `Tracks.noise`
        ("inverse_depth", np.float64),  # NaN if unknown
        ("slant", np.float64, 2),  # the first row of its warp into the right image
        ("is_ambiguous", np.int64),  # its last stereo search had several similar peaks
        ("is_disambiguated", np.int64),  # `resolve_periodic_matches` has selected one of them
        ("anchor", np.float64, 2),  # its pixel when the scene last moved; NaN if it is newer
        ("rest", np.float64, 3),  # its pixel and inverse depth when it last moved
        ("label", np.int64),
        ("camera_x_axis", np.float64, 3),  # in the map frame, in `last_frame`
    ],
    align=True,
)
FeatureRecord = Any  # one element of `FeatureStore.records`


class FeatureStore:
    """Records and templates by slot. Ids increase, and a slot is an id modulo `SLOT_COUNT`."""

    def __init__(self) -> None:
        self.records = np.zeros(SLOT_COUNT, _FEATURE_DTYPE)
        self.templates = np.zeros((SLOT_COUNT, TEMPLATE_LEVEL_COUNT, PATCH_AREA), np.uint8)
        self.active_slots = np.empty(0, np.int64)  # those being tracked, oldest first
        self.ids[:] = -1
        self.frame_index = 1
        self._next_id = 0

    # Views are not stored, because pickle and deepcopy would detach them from `records`.
    @property
    def ids(self) -> np.ndarray:
        return self.records["id"]

    @property
    def pixels(self) -> np.ndarray:
        return self.records["warp"][:, :2]

    def add_features(self, workspace: np.ndarray, pyramid: np.ndarray, pixels: np.ndarray) -> None:
        """Start tracks at `pixels` (N, 2) of `pyramid`."""
        slots = np.empty(len(pixels), np.int64)
        self._next_id = _initialize_features(
            workspace,
            self.records,
            self.templates,
            pyramid,
            pixels,
            self.frame_index,
            self._next_id,
            slots,
        )
        self.active_slots = np.concatenate([self.active_slots, slots])

    def remove_tracks(self, ids: np.ndarray) -> None:
        """Delete the features with `ids`, so that they cannot be reacquired."""
        if len(ids):
            slots, stored_ids = ids % SLOT_COUNT, self.ids
            stored_ids[slots[stored_ids[slots] == ids]] = -1
            self.active_slots = self.active_slots[stored_ids[self.active_slots] >= 0]


@helper
def store_template(
    workspace: np.ndarray,
    feature: FeatureRecord,
    templates: np.ndarray,
    pyramid: np.ndarray,
    x: float,
    y: float,
) -> None:
    """Replace the template of `feature` by the patch at (`x`, `y`) of `pyramid`."""
    warp = make_translation_warp(x, y)
    copy_template(workspace, pyramid, warp, templates, feature["id"] % SLOT_COUNT)
    store_warp(feature["warp"], warp)
    feature["failure_count"] = 0


@kernel
def _initialize_features(
    workspace: np.ndarray,
    records: np.ndarray,
    templates: np.ndarray,
    pyramid: np.ndarray,
    pixels: np.ndarray,
    frame_index: int,
    next_id: int,
    slots: np.ndarray,
) -> int:
    """Allocate `slots` by second-chance replacement: skip active and, once, reacquired features."""
    for i in range(len(pixels)):
        feature = records[next_id % SLOT_COUNT]
        while feature["last_frame"] == frame_index or feature["was_reacquired"]:
            feature["was_reacquired"], next_id = 0, next_id + 1
            feature = records[next_id % SLOT_COUNT]
        feature["id"], feature["last_frame"], slots[i] = next_id, frame_index, next_id % SLOT_COUNT
        feature["retry_frame"], feature["label"] = 0, SCENE
        feature["is_ambiguous"] = feature["is_disambiguated"] = 0
        feature["anchor"][0] = feature["rest"][0] = math.nan
        feature["flow"][0] = feature["inverse_depth"] = math.nan
        feature["correlation"] = feature["noise"] = feature["slant"][0] = 1.0
        feature["slant"][1] = 0.0
        store_template(workspace, feature, templates, pyramid, pixels[i, 0], pixels[i, 1])
        next_id += 1
    return next_id
