"""An image pyramid as one array (level, row, column), each level in its plane's top left corner."""

import cv2
import numpy as np

from ransac_perception.jit import inline

_MIN_LEVEL_SIDE_PX = 20  # a smaller level holds little more than one patch
_MIN_LEVEL_COUNT = 3  # templates are stored on three levels


def allocate_pyramid(width: int, height: int) -> np.ndarray:
    level_count = max(_MIN_LEVEL_COUNT, (min(width, height) // _MIN_LEVEL_SIDE_PX).bit_length())
    return np.zeros((level_count, height, width), np.uint8)


def get_level(pyramid: np.ndarray, level: int) -> np.ndarray:
    """A view of one level. Its pixel (x, y) is pixel (x, y) * 2**level of the image."""
    return pyramid[level, : -(-pyramid.shape[1] >> level), : -(-pyramid.shape[2] >> level)]


def build_levels(pyramid: np.ndarray, level_count: int) -> None:
    """Compute levels 1 to `level_count` - 1 from level 0."""
    for level in range(1, level_count):
        cv2.pyrDown(get_level(pyramid, level - 1), get_level(pyramid, level))


@inline
def get_level_size(pyramid: np.ndarray, level: int) -> tuple[int, int]:
    """The width and height of `level`."""
    return pyramid.shape[2] >> level, pyramid.shape[1] >> level
