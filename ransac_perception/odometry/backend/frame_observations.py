"""Convert tracks, pairs and 2D-3D matches to one form: ids with observations."""

import dataclasses
import math

import numpy as np

from ransac_perception.jit import kernel
from ransac_perception.odometry.backend.landmark_store import (
    DEPTH_WEIGHT,
    INVERSE_DEPTH,
    PIXEL_WEIGHT,
    X,
    Y,
)
from ransac_perception.odometry.observations import (
    Features,
    Pairs,
    Pinhole,
    Tracks,
    validate_features,
)

MAX_FEATURES = 1200  # more add time and no accuracy, so a frame is thinned to this many
_MAX_RAY_TANGENT = 12.0  # tangent of the angle to the optical axis
_MIN_DISPARITY_PX = -3.0  # noise makes the disparity of a far point a little negative
_MIN_DEPTH_M = 1e-3
_MAX_DEPTH_M = 1e6
# A depth sensor's error in inverse depth that counts as one pixel: a constant, as for a sensor
# that triangulates, and a fraction, as for a lidar. `noise_estimation` finds the common factor.
_INVERSE_DEPTH_ERROR_PER_M = 1e-3
_INVERSE_DEPTH_ERROR_RATIO = 1e-2
_LINK_CELLS_PER_PX = 8.0  # pairs chain where their pixels agree to an eighth of a pixel
_EMPTY = np.empty(0)


@dataclasses.dataclass
class FrameObservations:
    """One frame's usable features, with ascending ids."""

    ids: np.ndarray
    observations: np.ndarray  # see `landmark_store`
    pixels: np.ndarray
    quality: np.ndarray | None

    def __post_init__(self) -> None:
        self.depth_count = int(np.count_nonzero(self.observations[:, DEPTH_WEIGHT]))

    def select_rows(self, rows: np.ndarray) -> "FrameObservations":
        quality = None if self.quality is None else self.quality[rows]
        return FrameObservations(
            self.ids[rows], self.observations[rows], self.pixels[rows], quality
        )

    @property
    def has_depth(self) -> np.ndarray:
        return self.observations[:, DEPTH_WEIGHT] > 0.0

    def drop_depth(self) -> "FrameObservations":
        if not self.depth_count:
            return self
        return dataclasses.replace(self, observations=self.observations * (1.0, 1.0, 0.0, 1.0, 0.0))


@kernel
def match_ids(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the common entries in two ascending arrays of ids."""
    left, right = np.empty(len(first), np.int64), np.empty(len(first), np.int64)
    count = j = 0
    for i in range(len(first)):
        while j < len(second) and second[j] < first[i]:
            j += 1
        if j < len(second) and second[j] == first[i]:
            left[count], right[count], count = i, j, count + 1
    return left[:count], right[:count]


def match_frames(
    first: FrameObservations, second: FrameObservations
) -> tuple[FrameObservations, FrameObservations]:
    """The features that both frames have, in the same order."""
    left, right = match_ids(first.ids, second.ids)
    return first.select_rows(left), second.select_rows(right)


def compute_median_inverse_depth(rows: np.ndarray) -> float:
    """Of rows that start with (x, y, inverse depth) in metres, but no farther than 100 m."""
    return max(float(np.median(rows[:, INVERSE_DEPTH])), 0.01)


class FrameReader:
    """Reads one camera's features. Pairs get ids, which last for as long as the pairs chain."""

    def __init__(self, pinhole: Pinhole) -> None:
        self._pinhole = tuple(map(float, pinhole))
        self._next_id = 0
        self._ids_by_pixel: dict[complex, int] = {}  # by the end pixels of the last pairs

    def read_features(
        self, features: Features
    ) -> tuple[FrameObservations, FrameObservations | None]:
        """This frame and, for pairs and 2D-3D matches, their observations in the previous frame."""
        features = validate_features(features)
        pixels = features.pixels
        given = (getattr(features, name, None) for name in ("u_right", "depth", "noise", "quality"))
        u_right, depth, noise, ranks = (_EMPTY if each is None else each for each in given)
        quality = np.fmax(ranks, -1e30) if len(ranks) else None
        observations, usable = _make_observations(pixels, u_right, depth, noise, self._pinhole)
        if isinstance(features, Tracks):
            return _normalize_frame(
                FrameObservations(features.ids, observations, pixels, quality), usable
            ), None
        ids = np.arange(self._next_id, self._next_id + len(pixels))
        self._next_id += len(pixels)
        if isinstance(features, Pairs):
            before, depth = features.previous, _EMPTY
            ids = self._assign_ids(ids, before, pixels)
        else:
            before, depth = self._project_points(features.points)
        earlier_observations, earlier_usable = _make_observations(
            before, _EMPTY, depth, _EMPTY, self._pinhole
        )
        return (
            _normalize_frame(
                FrameObservations(ids, observations, pixels, quality), usable & earlier_usable
            ),
            _normalize_frame(
                FrameObservations(ids, earlier_observations, before, quality),
                usable & earlier_usable,
            ),
        )

    def _project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = np.where(points[:, 2] > _MIN_DEPTH_M, points[:, 2], np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            return points[:, :2] / depth[:, None] * self._pinhole[:2] + self._pinhole[2:4], depth

    def _assign_ids(
        self, new_ids: np.ndarray, before: np.ndarray, pixels: np.ndarray
    ) -> np.ndarray:
        ids = list(map(self._ids_by_pixel.pop, _compute_grid_keys(before), new_ids.tolist()))
        self._ids_by_pixel = dict(zip(_compute_grid_keys(pixels), ids, strict=True))
        return np.array(ids, np.int64)


@kernel
def _make_observations(
    pixels: np.ndarray,
    u_right: np.ndarray,
    depth: np.ndarray,
    noise: np.ndarray,
    pinhole: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """The observations, and a mask of the usable ones. A column that is not given is empty."""
    fx, fy, cx, cy, width, _, baseline = pinhole
    focal = math.sqrt(fx * fy)
    observations, usable = np.empty((len(pixels), 5)), np.empty(len(pixels), np.bool_)
    for index in range(len(pixels)):
        x, y = (pixels[index, 0] - cx) / fx, (pixels[index, 1] - cy) / fy
        disparity = pixels[index, 0] - u_right[index] if len(u_right) else math.nan
        inverse_depth = depth_weight = 0.0
        if baseline > 0.0 and _MIN_DISPARITY_PX < disparity < width:
            inverse_depth, depth_weight = disparity / (fx * baseline), focal * baseline
        elif len(depth) and _MIN_DEPTH_M < depth[index] < _MAX_DEPTH_M:
            inverse_depth = 1.0 / depth[index]
            depth_weight = 1.0 / (
                _INVERSE_DEPTH_ERROR_PER_M + _INVERSE_DEPTH_ERROR_RATIO * inverse_depth
            )
        weight = (
            1.0 / min(max(noise[index], 0.1), 100.0) if len(noise) and noise[index] > 0 else 1.0
        )
        observations[index, X], observations[index, Y], observations[index, INVERSE_DEPTH] = (
            x,
            y,
            inverse_depth,
        )
        observations[index, PIXEL_WEIGHT], observations[index, DEPTH_WEIGHT] = (
            weight * focal,
            weight * depth_weight,
        )
        usable[index] = abs(x) < _MAX_RAY_TANGENT and abs(y) < _MAX_RAY_TANGENT
    return observations, usable


def _compute_grid_keys(pixels: np.ndarray) -> list[complex]:
    return np.rint(pixels.clip(-1e9, 1e9) * _LINK_CELLS_PER_PX).view(complex).ravel().tolist()


def _normalize_frame(frame: FrameObservations, usable: np.ndarray) -> FrameObservations:
    """Sorted by id, with the first of each id only, and thinned if there are too many."""
    if np.count_nonzero(usable) < len(usable):
        frame = frame.select_rows(usable)
    if np.count_nonzero(frame.ids[1:] <= frame.ids[:-1]):
        frame = frame.select_rows(np.unique(frame.ids, return_index=True)[1])
    if len(frame.ids) > MAX_FEATURES:
        # A hash of the id keeps the same tracks from frame to frame, wherever they are.
        rank = frame.ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        frame = frame.select_rows(np.sort(np.argpartition(rank, MAX_FEATURES)[:MAX_FEATURES]))
    return frame
