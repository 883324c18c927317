"""Hessian keypoints with rotation-invariant binary descriptors, one pyramid level at a time.

A descriptor holds 256 comparisons between the bins of a 4x4x8 histogram of gradients. Saved maps
hold these bits, so a change to them needs a new map format version.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.jit import helper, kernel

DESCRIPTOR_WORDS = 4  # of 64 bits
_BLUR_SIGMA_PX = 1.3
_MARGIN_PX = 7  # a patch that extends past the border repeats the border's pixels
_MIN_RESPONSE = 12.0  # squared grey levels; above that of sensor noise after the blur
_CELL_SIZE_PX = 32
_MAXIMA_PER_CELL = 4  # so that one high-contrast object cannot take most of the keypoints
_RANK_PENALTY = 3.0  # divides the score of each further maximum in a cell
_ORIENTATION_RADIUS_PX = 12
_PATCH_SIDE = 18  # samples; central differences leave 16x16 gradients
_SAMPLE_SPACING_PX = 1.6
_DIRECTION_COUNT = 8


class Keypoints(NamedTuple):
    pixels: np.ndarray  # (N, 2) float64
    descriptors: np.ndarray  # (N, DESCRIPTOR_WORDS) uint64


def _make_bin_pairs() -> np.ndarray:
    """The two histogram bins that each bit compares, (256, 2)."""
    bins = np.arange(128).reshape(4, 4, _DIRECTION_COUNT)
    cell_cycle = [0, 1, 2, 3, 7, 6, 5, 9, 10, 11, 15, 14, 13, 12, 8, 4]
    next_cell = np.empty(16, int)
    next_cell[cell_cycle] = np.roll(cell_cycle, -2)
    others = np.concatenate([np.roll(bins, 2, axis=2), bins.reshape(16, -1)[next_cell]], axis=None)
    pairs = np.column_stack([np.tile(bins.ravel(), 2), others])
    # Adjacent bits form the index's hash keys, so they must come from unrelated bins.
    return pairs[np.arange(256) * 45 % 256]


_BIN_PAIRS = _make_bin_pairs()


def blur_image(image: np.ndarray) -> np.ndarray:
    """`image` at the smoothing that `detect_keypoints` expects."""
    return cv2.GaussianBlur(image, (5, 5), _BLUR_SIGMA_PX)


def detect_keypoints(blurred: np.ndarray, max_count: int) -> Keypoints:
    """At most `max_count` keypoints, spread over the uint8 image `blurred`."""
    maxima = _find_maxima(blurred).reshape(-1, 3)
    max_count = min(max_count, int(np.count_nonzero(maxima[:, 2])))
    pixels = maxima[np.argsort(-maxima[:, 2])[:max_count], :2].copy()
    return Keypoints(pixels, _describe_keypoints(blurred, pixels, _BIN_PAIRS))


@helper
def _compute_response_row(image: np.ndarray, y: int, response: np.ndarray) -> None:
    """The absolute determinant of the Hessian along row `y`, from differences over 2 pixels."""
    above, row, below, output = image[y - 2], image[y], image[y + 2], response[2:]
    for x in range(len(row) - 4):
        center = np.float32(2.0) * np.float32(row[x + 2])
        xx = np.float32(row[x]) + np.float32(row[x + 4]) - center
        yy = np.float32(above[x + 2]) + np.float32(below[x + 2]) - center
        xy = np.float32(above[x]) + np.float32(below[x + 4])
        xy -= np.float32(above[x + 4]) + np.float32(below[x])
        output[x] = abs(xx * yy - np.float32(1 / 16) * xy * xy)


@kernel
def _find_maxima(image: np.ndarray) -> np.ndarray:
    """Subpixel x, y and score of each cell's strongest local maxima; zeros where it has fewer."""
    height, width = image.shape
    rows = np.zeros((3, width), np.float32)
    is_maximum = np.zeros(width, np.uint8)
    columns = np.empty(width, np.int64)
    maxima = np.zeros(
        (height // _CELL_SIZE_PX + 1, width // _CELL_SIZE_PX + 1, _MAXIMA_PER_CELL, 3)
    )
    for y in range(_MARGIN_PX - 2, height - _MARGIN_PX):
        _compute_response_row(image, y + 1, rows[(y + 1) % 3])
        if y < _MARGIN_PX:
            continue
        above, row, below = rows[(y - 1) % 3], rows[y % 3], rows[(y + 1) % 3]
        for x in range(width - 2):
            earlier = max(max(above[x], above[x + 1]), max(above[x + 2], row[x]))
            later = max(max(below[x], below[x + 1]), max(below[x + 2], row[x + 2]))
            is_maximum[x] = (row[x + 1] > max(earlier, np.float32(_MIN_RESPONSE))) & (
                row[x + 1] >= later
            )
        column_count = 0
        for x in range(_MARGIN_PX, width - _MARGIN_PX):  # branch-free compaction
            columns[np.uint64(column_count)] = x
            column_count += is_maximum[np.uint64(x - 1)]
        cells = maxima[y // _CELL_SIZE_PX]
        for k in range(column_count):
            x = columns[k]
            peak, cell, rank = row[x], x // _CELL_SIZE_PX, _MAXIMA_PER_CELL - 1
            if peak <= cells[cell, rank, 2]:
                continue
            while rank > 0 and peak > cells[cell, rank - 1, 2]:  # insertion sort
                for field in range(3):
                    cells[cell, rank, field] = cells[cell, rank - 1, field]
                rank -= 1
            cells[cell, rank, 0] = x + interpolate_extremum(row[x - 1], peak, row[x + 1])
            cells[cell, rank, 1] = y + interpolate_extremum(above[x], peak, below[x])
            cells[cell, rank, 2] = peak
    for cells in maxima:
        for cell in range(len(cells)):
            for rank in range(_MAXIMA_PER_CELL):
                cells[cell, rank, 2] /= _RANK_PENALTY**rank
    return maxima


@helper
def interpolate_extremum(before: float, at: float, after: float) -> float:
    """The offset of the vertex of the parabola through three equally spaced values."""
    return 0.5 * (before - after) / (before - 2.0 * at + after)


@helper
def _compute_orientation(image: np.ndarray, x: int, y: int) -> tuple[float, float]:
    """The unit vector from (x, y) to the intensity centroid of the disc around it."""
    height, width = image.shape
    radius = _ORIENTATION_RADIUS_PX
    moment_x, moment_y = np.int64(0), np.int64(0)
    for down in range(-radius + 1, radius, 2):
        row = np.uint64(min(max(y + down, 0), height - 1))
        for right in range(-radius + 1, radius, 2):
            weight = max(radius * radius - down * down - right * right, 0)
            value = weight * np.int64(image[row, np.uint64(min(max(x + right, 0), width - 1))])
            moment_x += right * value
            moment_y += down * value
    norm = math.sqrt(moment_x * moment_x + moment_y * moment_y)
    return (moment_x / norm, moment_y / norm) if norm > 0.0 else (1.0, 0.0)


@helper
def _sample_patches(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each keypoint's rotated patch, with the keypoint as the last axis so that loops vectorise."""
    height, width = image.shape
    count, flat = len(pixels), image.ravel()
    frames = np.empty((4, count), np.float32)
    for i in range(count):
        x, y = pixels[i, 0] + 0.5, pixels[i, 1] + 0.5
        frames[0, i], frames[1, i] = x, y
        frames[2, i], frames[3, i] = _compute_orientation(image, int(x), int(y))
    patches = np.empty((_PATCH_SIDE, _PATCH_SIDE, count), np.float32)
    offsets = np.empty(count, np.uint32)
    zero, max_x, max_y = np.float32(0.0), np.float32(width - 1), np.float32(height - 1)
    for row in range(_PATCH_SIDE):
        v = np.float32(_SAMPLE_SPACING_PX * (row - 0.5 * (_PATCH_SIDE - 1)))
        for column in range(_PATCH_SIDE):
            u = np.float32(_SAMPLE_SPACING_PX * (column - 0.5 * (_PATCH_SIDE - 1)))
            for i in range(count):
                sample_x = min(max(frames[0, i] + u * frames[2, i] - v * frames[3, i], zero), max_x)
                sample_y = min(max(frames[1, i] + u * frames[3, i] + v * frames[2, i], zero), max_y)
                offsets[i] = np.int32(sample_y) * np.int32(width) + np.int32(sample_x)
            samples = patches[row, column]
            for i in range(count):
                samples[i] = flat[offsets[i]]
    return patches


@helper
def _accumulate_histograms(patches: np.ndarray) -> np.ndarray:
    """The gradient histograms (128, N): 4x4 cells of 4x4 gradients, in 8 directions."""
    count = patches.shape[2]
    histograms = np.zeros((16 * _DIRECTION_COUNT, count), np.float32)
    gradients = np.empty((3, count), np.float32)
    dx, dy, half_norm = gradients[0], gradients[1], gradients[2]
    for row in range(16):
        for column in range(16):
            left, right = patches[row + 1, column], patches[row + 1, column + 2]
            above, below = patches[row, column + 1], patches[row + 2, column + 1]
            for i in range(count):
                dx[i] = right[i] - left[i]
            for i in range(count):
                dy[i] = below[i] - above[i]
            for i in range(count):
                half_norm[i] = np.float32(0.5) * np.sqrt(dx[i] * dx[i] + dy[i] * dy[i])
            for direction in range(_DIRECTION_COUNT):
                cosine, sine = _COSINES[direction], _COSINES[(direction + 6) % _DIRECTION_COUNT]
                bins = histograms[(row // 4 * 4 + column // 4) * _DIRECTION_COUNT + direction]
                for i in range(count):
                    bins[i] += max(cosine * dx[i] + sine * dy[i] - half_norm[i], np.float32(0.0))
    return histograms


_COSINES = np.cos(np.arange(_DIRECTION_COUNT) * math.tau / _DIRECTION_COUNT).astype(np.float32)


@kernel
def _describe_keypoints(image: np.ndarray, pixels: np.ndarray, bin_pairs: np.ndarray) -> np.ndarray:
    histograms = _accumulate_histograms(_sample_patches(image, pixels))
    descriptors = np.empty((len(pixels), DESCRIPTOR_WORDS), np.uint64)
    words = np.zeros(len(pixels), np.uint64)
    for bit in range(64 * DESCRIPTOR_WORDS):
        first, second = histograms[bin_pairs[bit, 0]], histograms[bin_pairs[bit, 1]]
        for i in range(len(pixels)):
            words[i] = (words[i] << np.uint64(1)) | np.uint64(first[i] > second[i])
        if bit % 64 == 63:
            for i in range(len(pixels)):
                descriptors[i, bit // 64] = words[i]
    return descriptors
