"""Detect corners in image regions that have no features, and suppress features that overlap.

All distances are in pixels of pyramid level 1, whose corners are robust to blur and cost a quarter.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from ransac_perception.geometry.camera import MAX_IMAGE_SIDE_PX
from ransac_perception.jit import inline, kernel
from ransac_perception.jit.simd_float32 import (
    WIDTH,
    broadcast_scalar,
    clamp_lanes,
    load_lanes,
    sqrt,
    store_lanes,
)

DepthSampler = Callable[[np.ndarray], np.ndarray]  # pixels (N, 2) to depths (N,), NaN if unknown

_BORDER_PX = 3  # tracks end this close to the image border or the mask; detection keeps twice that
_SUPPRESSION_RADIUS_PX = 2  # of two features this close, the newer is dropped
_CELLS_PER_FEATURE = 2.5  # more than 1, since cells without texture yield no corner
_BLOCK_SIDE_CELLS = 4  # features are distributed evenly over blocks of cells
_TRACK_PRIORITY = 3  # a corner replaces a track only if its block has this many times fewer
_COVERAGE_GRID_SIDE = 6  # coverage is the number of occupied tiles of this grid
_MIN_GRADIENT = 0.6  # grey levels a pixel along a corner's minor axis; above sensor noise
_MIN_RELATIVE_GRADIENT = 0.12  # the same, as a fraction of the image's 95th percentile
_NO_DEPTH_RANK_PENALTY = 4  # a corner without depth ranks behind this many others in its block


class GridFeatureDetector:
    """Distributes features evenly over the pixels where `valid_mask` (level 0) is not zero."""

    def __init__(self, valid_mask: np.ndarray) -> None:
        half_size = np.ascontiguousarray(valid_mask[::2, ::2] > 0, np.uint8)
        self.valid_mask, self._detection_mask = (
            cv2.erode(half_size, np.ones((2 * border + 1,) * 2), borderValue=0)
            for border in (_BORDER_PX, 2 * _BORDER_PX)
        )
        self._area = max(cv2.countNonZero(self._detection_mask), 1)
        self.coverage = 0  # the number of tiles with a feature after the last call

    def suppress_overlaps(self, pixels: np.ndarray) -> np.ndarray:
        """The mask of `pixels` (level 0) that are valid and do not overlap an earlier one."""
        ranks, self.coverage = _rank_pixels(self.valid_mask.copy(), pixels, _SUPPRESSION_RADIUS_PX)
        return ranks >= 0

    def detect_features(
        self,
        pyramid: np.ndarray,
        pixels: np.ndarray,
        target_count: int,
        sample_depth: DepthSampler | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices of `pixels` (oldest first) to keep and new corners, `target_count` in total.

        Blocks add corners in round-robin order, starting with those that have the fewest features.
        """
        cell_side = max(4, round(math.sqrt(self._area / (_CELLS_PER_FEATURE * target_count))))
        free_mask, count, radius = self._detection_mask.copy(), len(pixels), cell_side // 2
        _rank_pixels(free_mask, pixels, radius)
        corners = _detect_corners(pyramid, free_mask, cell_side)
        lacks_depth = np.zeros(len(corners), bool)
        if sample_depth is not None:
            lacks_depth = np.isnan(sample_depth(corners))
            corners = corners[np.argsort(lacks_depth, kind="stable")]
            lacks_depth = np.sort(lacks_depth)
        candidates = np.concatenate([pixels, corners])
        block_side = cell_side * _BLOCK_SIDE_CELLS
        ranks, self.coverage = _rank_pixels(free_mask, candidates, radius, block_side, count)
        ranks[:count] //= _TRACK_PRIORITY
        accepted = np.flatnonzero(ranks >= 0)
        ranks[count:] += _NO_DEPTH_RANK_PENALTY * lacks_depth
        selected = np.sort(accepted[np.argsort(ranks[accepted], kind="stable")[:target_count]])
        kept_count = np.searchsorted(selected, count)
        return selected[:kept_count], candidates[selected[kept_count:]]


def _detect_corners(pyramid: np.ndarray, free_mask: np.ndarray, cell_side: int) -> np.ndarray:
    """The level-0 pixel of each cell's best corner above the noise level, strongest first."""
    height, width = free_mask.shape
    corners = np.zeros((-(-height // cell_side) * -(-width // cell_side), 3))
    rows = np.zeros((cell_side + 4, width + 2 * WIDTH), np.float32)
    _find_cell_maxima(pyramid, free_mask, cell_side, rows, corners)
    corners = corners[np.argsort(-corners[:, 2])]
    strong_gradient = math.sqrt(corners[len(corners) // 20, 2])
    min_gradient = max(_MIN_GRADIENT, _MIN_RELATIVE_GRADIENT * min(strong_gradient, 10.0))
    # At half-integer coordinates, a patch of even size needs no interpolation.
    return 2 * corners[: np.count_nonzero(corners[:, 2] > min_gradient**2), :2] + 0.5


@kernel
def _find_cell_maxima(
    pyramid: np.ndarray, free_mask: np.ndarray, cell_side: int, rows: np.ndarray, maxima: np.ndarray
) -> None:
    """Store (x, y, score) for each cell: Shi-Tomasi over 3 x 3 pixels, minus 5 % of the trace."""
    height, width = free_mask.shape
    # The first `cell_side` of `rows` hold scores, then the structure tensor and column maxima.
    xx, xy, yy, peak = cell_side, cell_side + 1, cell_side + 2, cell_side + 3
    count = 0
    for top in range(_BORDER_PX, height - _BORDER_PX, cell_side):
        bottom = min(top + cell_side, height - _BORDER_PX)
        for y in range(top, bottom):
            for x in range(0, width, WIDTH):
                a = b = c = broadcast_scalar(0.0)
                for row in range(y - 1, y + 2):
                    dx = load_lanes(pyramid, (1, row, x + 1)) - load_lanes(pyramid, (1, row, x - 1))
                    dy = load_lanes(pyramid, (1, row + 1, x)) - load_lanes(pyramid, (1, row - 1, x))
                    a, b, c = a + dx * dx, b + dx * dy, c + dy * dy
                store_lanes(rows, (xx, x), a)
                store_lanes(rows, (xy, x), b)
                store_lanes(rows, (yy, x), c)
            for x in range(0, width, WIDTH):
                a = b = c = broadcast_scalar(0.0)
                for column in range(x - 1, x + 2):
                    a = a + load_lanes(rows, (xx, column))
                    b = b + load_lanes(rows, (xy, column))
                    c = c + load_lanes(rows, (yy, column))
                score = 0.45 * (a + c) - sqrt(0.25 * (a - c) * (a - c) + b * b)
                score = score * load_lanes(free_mask, (y, x)) * (1 / 36)
                store_lanes(rows, (y - top, x), score)
                maximum = load_lanes(rows, (peak, x)) if y > top else broadcast_scalar(0.0)
                store_lanes(rows, (peak, x), clamp_lanes(score, maximum, math.inf))
        for left in range(0, width, cell_side):
            best_x, best_y = left, top
            for x in range(left, min(left + cell_side, width)):
                best_x = x if rows[peak, x] > rows[peak, best_x] else best_x
            for y in range(top, bottom):
                best_y = y if rows[y - top, best_x] == rows[peak, best_x] else best_y
            maxima[count, 0], maxima[count, 1] = best_x, best_y
            maxima[count, 2], count = rows[peak, best_x], count + 1


@inline
def is_valid_pixel(valid_mask: np.ndarray, x: float, y: float) -> bool:
    """Whether the level-0 pixel (`x`, `y`) is non-zero in `valid_mask`, a level-1 image."""
    is_inside = 0.0 <= x < 2 * valid_mask.shape[1] and 0.0 <= y < 2 * valid_mask.shape[0]
    return is_inside and valid_mask[int(y / 2), int(x / 2)] != 0


def _rank_pixels(
    free_mask: np.ndarray,
    pixels: np.ndarray,
    radius: int,
    block_side: int = MAX_IMAGE_SIDE_PX,
    cleared_count: int = 0,
) -> tuple[np.ndarray, int]:
    """Clear a square of `free_mask` around each of `pixels` after the first `cleared_count`.

    Returns each pixel's rank in its block (-1 if an earlier one suppressed it), and the coverage.
    """
    ranks, (height, width) = np.empty(len(pixels), np.int64), free_mask.shape
    block_counts = np.zeros((height // block_side + 1, width // block_side + 1), np.int64)
    pixels = np.ascontiguousarray(pixels)
    tiles = _assign_ranks(free_mask, pixels, radius, block_side, cleared_count, block_counts, ranks)
    return ranks, tiles.bit_count()


@kernel
def _assign_ranks(
    free_mask: np.ndarray,
    pixels: np.ndarray,
    radius: int,
    block_side: int,
    cleared_count: int,
    block_counts: np.ndarray,
    ranks: np.ndarray,
) -> int:
    """The kernel of `_rank_pixels`. Returns the occupied coverage tiles as a bit set."""
    (height, width), tiles, grid = free_mask.shape, 0, _COVERAGE_GRID_SIDE
    for i in range(len(pixels)):
        ranks[i] = -1
        if not (0.0 <= pixels[i, 0] < 2 * width and 0.0 <= pixels[i, 1] < 2 * height):
            continue
        x, y = int(pixels[i, 0] / 2), int(pixels[i, 1] / 2)
        if i < cleared_count or free_mask[y, x]:
            ranks[i] = block_counts[y // block_side, x // block_side]
            block_counts[y // block_side, x // block_side] += 1
            tiles |= 1 << (y * grid // height * grid + x * grid // width)
        if i >= cleared_count:
            for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                for column in range(max(x - radius, 0), min(x + radius + 1, width)):
                    free_mask[row, np.uint64(column)] = 0
    return tiles
