"""Detect and remove the dots of an infrared projector, which move with the camera."""

import cv2
import numpy as np

from ransac_perception.jit import kernel
from ransac_perception.jit.simd_float32 import WIDTH, clamp_lanes, load_lanes, store_lanes

_SIDE_PER_DOT_RADIUS = 120  # removes dots up to 8 pixels across from an image of 480 rows
_MIN_DOT_RADIUS_PX = 2
_SAMPLED_ROW_COUNT = 32
_TILE_GRID_SIDE = 4
_MIN_DOT_CONTRAST = 10.0  # grey levels above all pixels of the surrounding ring
_MAX_DOT_SCORE = 20.0  # so that a few highlights do not count as many dots
# The mean score of bright minus dark dots that three quarters of the tiles reach. Foliage scores up
# to 0.055, so a weak pattern must also be fixed between two frames.
_MIN_WEAK_SCORE = 0.03
_MIN_STRONG_SCORE = 0.065
_MIN_FIXED_FRACTION = 0.4  # of the score, at the same pixels as in the previous sample
_SAMPLING_INTERVAL_FRAMES = 7  # odd, so that an emitter that alternates is sampled in both states
_TEXTURE_FRAMES = 60  # dots that have moved are scene texture, and are not sampled for this long
_HOLD_FRAMES = 30  # the filter outlasts the last detection by this long


class DotSuppressor:
    """Applies a morphological opening while many small bright dots are fixed in the image."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._radius = max(_MIN_DOT_RADIUS_PX, round(min(size) / _SIDE_PER_DOT_RADIUS))
        vector_count = max((size[0] - 2 * self._radius) // WIDTH // _TILE_GRID_SIDE, 0)
        self._shape = _SAMPLED_ROW_COUNT, vector_count * WIDTH * _TILE_GRID_SIDE
        self._previous_scores: np.ndarray | None = None
        self._frames_to_sample = self._frames_to_hold = 0

    @property
    def is_active(self) -> bool:
        return self._frames_to_hold > 0

    def detect_dots(self, image: np.ndarray) -> None:
        """Update `is_active` from the next left `image`, which must be contiguous."""
        self._frames_to_hold = max(self._frames_to_hold - 1, 0)
        self._frames_to_sample -= 1
        if self._frames_to_sample > 0 or not self._shape[1]:
            return
        scores = np.empty(self._shape, np.float32)
        _score_dots(image, self._radius, scores)
        tiles = cv2.resize(scores, (_TILE_GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        score = np.sort(tiles, axis=None)[tiles.size // 4 - 1]
        previous, self._previous_scores = self._previous_scores, None
        if score < _MIN_WEAK_SCORE:
            self._frames_to_sample = _SAMPLING_INTERVAL_FRAMES
            return
        self._previous_scores = np.maximum(scores, 0)
        if previous is not None and not _are_dots_fixed(previous, self._previous_scores):
            self._frames_to_sample, self._frames_to_hold = _TEXTURE_FRAMES, 0
            self._previous_scores = None
        elif previous is not None or score > _MIN_STRONG_SCORE:
            self._frames_to_hold = _HOLD_FRAMES

    def remove_dots(self, image: np.ndarray) -> None:
        """Filter `image` in place, if dots have been detected."""
        if self.is_active:
            element = np.ones((2 * self._radius + 1,) * 2, np.uint8)
            cv2.morphologyEx(image, cv2.MORPH_OPEN, element, image)


def _are_dots_fixed(previous_scores: np.ndarray, scores: np.ndarray) -> bool:
    overlap = np.minimum(previous_scores, scores).sum()
    return bool(overlap > _MIN_FIXED_FRACTION * previous_scores.sum())


@kernel
def _score_dots(image: np.ndarray, radius: int, scores: np.ndarray) -> None:
    """The contrast of sampled pixels over their ring: positive if brighter, negative if darker."""
    for row in range(len(scores)):
        y = radius + row * (len(image) - 2 * radius) // len(scores)
        for x in range(0, scores.shape[1], WIDTH):
            minimum = maximum = load_lanes(image, (y - radius, x))
            for k in range(1, 9):
                if k != 4:
                    ring = load_lanes(image, (y + (k // 3 - 1) * radius, x + k % 3 * radius))
                    minimum = minimum - clamp_lanes(minimum - ring, 0.0, 255.0)
                    maximum = clamp_lanes(maximum, ring, 255.0)
            centre = load_lanes(image, (y, x + radius))
            bright = clamp_lanes(centre - maximum - _MIN_DOT_CONTRAST, 0.0, _MAX_DOT_SCORE)
            dark = clamp_lanes(minimum - centre - _MIN_DOT_CONTRAST, 0.0, _MAX_DOT_SCORE)
            store_lanes(scores, (row, x), bright - dark)
