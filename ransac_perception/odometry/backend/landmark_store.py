"""The local map's storage: the landmark records, and the state that its kernels share."""

from typing import Any

import numpy as np

from ransac_perception.jit import helper, kernel

CAPACITY = 4096  # landmarks
SLOTS = 8  # the window's frames: keyframes, the previous frame and the current one
CALIBRATION_SIZE = 11  # see `reprojection.compute_calibration_basis`
NONE = -1
_BUCKETS = 8191  # a prime, so that ids with any stride spread out
_EVICTION_SAMPLE = 16

# The columns of an observation. A weight converts an error to pixels; 0 marks a missing depth.
X, Y, INVERSE_DEPTH, PIXEL_WEIGHT, DEPTH_WEIGHT = range(5)

LANDMARK = np.dtype(
    [
        ("inlier_score", np.int64),  # +1 for each inlier, -1 for each outlier; bounded
        ("outlier_count", np.int64),  # consecutive
        ("observation_count", np.int64),  # observations accepted since initialisation
        ("marginalized_count", np.int64),  # observations in the prior
        ("is_provisional", np.int64),  # not yet tested for motion; see `motion_segmentation`
        ("anchor", np.float64, 12),  # the first camera's x, y and z axes and centre, in the map
        ("state", np.float64, 3),  # x, y and inverse depth in that camera
        ("covariance", np.float64, 9),
        ("prior_information", np.float64, 9),
        ("prior_mean", np.float64, 3),
        ("observations", np.float64, (SLOTS, 5)),
    ]
)

_WINDOW_FIELDS = [
    ("frame", np.int64),
    ("size", np.int64),
    ("window", np.int64, SLOTS),  # slots, oldest first
    ("keyframes", np.int64),  # bit mask of slots
    ("poses", np.float64, (SLOTS, 4, 4)),  # camera_from_map
    ("velocities", np.float64, (SLOTS, 6)),  # the twist per second that changes the pose
    ("typical_inverse_depth", np.float64),
]
_NOISE_FIELDS = [  # see `noise_estimation`
    ("sigma", np.float64),
    ("depth_gain", np.float64),
    ("depth_coupling", np.float64),
    ("pixel_update_count", np.int64),
    ("depth_update_count", np.int64),
]
_CALIBRATION_FIELDS = [  # see `online_calibration`
    ("baseline", np.float64),
    ("calibration", np.float64, CALIBRATION_SIZE),
    ("calibration_information", np.float64, (CALIBRATION_SIZE, CALIBRATION_SIZE)),  # of the prior
    ("calibration_vector", np.float64, CALIBRATION_SIZE),  # that times the prior's mean
    ("calibration_covariance", np.float64, (CALIBRATION_SIZE, CALIBRATION_SIZE)),
]
_INDEX_FIELDS = [  # a hash table from track ids to landmark rows
    ("used", np.int64),  # rows from here on are free
    ("free", np.int64),  # the head of the list of other free rows, linked by `next`
    ("count", np.int64),
    ("eviction_cursor", np.int64),
    ("ids", np.int64, CAPACITY),
    ("last_seen", np.int64, CAPACITY),  # NONE if the row is free
    ("slots", np.uint8, CAPACITY),  # bit mask of the window's frames that observe it
    ("next", np.int16, CAPACITY),
    ("buckets", np.int16, _BUCKETS),
]
# One record, because each argument of a kernel costs dispatch time.
MAP_STATE = np.dtype(
    [*_WINDOW_FIELDS, *_NOISE_FIELDS, *_CALIBRATION_FIELDS, *_INDEX_FIELDS], align=True
)
Landmark = Any  # single records of those types
MapState = Any


def clear_map(map_state: MapState) -> None:
    """Remove all landmarks and frames."""
    map_state["buckets"], map_state["free"] = NONE, NONE
    map_state["used"] = map_state["count"] = map_state["size"] = map_state["keyframes"] = 0


@helper
def get_newest_slot(map_state: MapState) -> int:
    return map_state["window"][max(map_state["size"] - 1, 0)]


@kernel
def find_rows(map_state: MapState, ids: np.ndarray) -> np.ndarray:
    """Each id's row, or NONE."""
    rows = np.empty(len(ids), np.int64)
    for index in range(len(ids)):
        row = map_state["buckets"][ids[index] % _BUCKETS]
        while row != NONE and map_state["ids"][row] != ids[index]:
            row = map_state["next"][row]
        rows[index] = row
    return rows


@helper
def remove_landmark(map_state: MapState, row: int) -> None:
    bucket, following = map_state["ids"][row] % _BUCKETS, map_state["next"]
    before = map_state["buckets"][bucket]
    if before == row:
        map_state["buckets"][bucket] = following[row]
    else:
        while following[before] != row:
            before = following[before]
        following[before] = following[row]
    following[row], map_state["free"] = map_state["free"], row
    map_state["last_seen"][row], map_state["slots"][row] = NONE, 0
    map_state["count"] -= 1


@helper
def allocate_row(map_state: MapState, track: int) -> int:
    """A row for a new id. A full map evicts the least recently observed of a sample of rows."""
    last_seen = map_state["last_seen"]
    while map_state["count"] == CAPACITY:
        oldest = start = map_state["eviction_cursor"] = (
            map_state["eviction_cursor"] + _EVICTION_SAMPLE
        ) % CAPACITY
        for row in range(start, start + _EVICTION_SAMPLE):
            oldest = row if last_seen[row] < last_seen[oldest] else oldest
        if last_seen[oldest] < map_state["frame"]:
            remove_landmark(map_state, oldest)
    row = map_state["free"]
    if row == NONE:
        row, map_state["used"] = map_state["used"], map_state["used"] + 1
    else:
        map_state["free"] = map_state["next"][row]
    bucket = track % _BUCKETS
    map_state["next"][row], map_state["buckets"][bucket] = map_state["buckets"][bucket], row
    map_state["ids"][row], last_seen[row] = track, map_state["frame"]
    map_state["count"] += 1
    return row
