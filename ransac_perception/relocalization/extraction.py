"""Turn a frame's images into keypoints with rays, depths and descriptors, in short slices."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.geometry.camera import PinholeView
from ransac_perception.relocalization.descriptors import blur_image, detect_keypoints
from ransac_perception.relocalization.matching import (
    compute_distances,
    measure_disparities,
    select_matches,
)

_WORKING_AREA_PX = 100_000  # larger images are reduced to it, so the cost is the same for all
_LEVEL_SCALE = 1.35
_KEYPOINTS_PER_LEVEL = (170, 130, 100, 70)
_MIN_LEVEL_SIDE_PX = 24
_MAX_TRIANGULATION_DISTANCE = 64  # bits
_TRIANGULATION_RATIO = 0.85
_MAX_EPIPOLAR_ERROR_PX = 1.5
_MIN_PARALLAX_PX = 4.0  # keeps the depth's relative error under about 15 %

DepthLookup = Callable[[np.ndarray], np.ndarray]


class FrameImages(NamedTuple):
    """A frame's images, in buffers that the next frame does not overwrite."""

    left: np.ndarray
    right: np.ndarray | None  # rectified
    baseline: float
    view: PinholeView  # maps the pixels of `left` to the ideal camera
    valid_mask: np.ndarray  # False where the mask excludes the image
    depth_lookup: DepthLookup | None  # the depth in metres at pixels of `left`


class FrameFeatures(NamedTuple):
    """A frame's keypoints in an ideal camera with focal length `focal` and principal point 0."""

    pixels: np.ndarray  # (N, 2)
    depths: np.ndarray  # (N,) metres; NaN if unknown
    descriptors: np.ndarray
    focal: float

    def compute_rays(self) -> np.ndarray:
        """The keypoints at depth 1, (N, 3)."""
        return np.column_stack([self.pixels / self.focal, np.ones(len(self.pixels))])


def extract_features(images: FrameImages) -> Generator[None, None, FrameFeatures]:
    """Yields after each pyramid level."""
    source_size = np.array(images.left.shape[::-1])
    reduction = max(math.sqrt(images.left.size / _WORKING_AREA_PX), 1.0)
    level = left = _resize_image(images.left, source_size / reduction)
    size = np.array(left.shape[::-1])
    pixel_blocks, descriptor_blocks = [], []
    for index, max_count in enumerate(_KEYPOINTS_PER_LEVEL):
        if index:
            level = _resize_image(level, size / _LEVEL_SCALE**index)
        level = blur_image(level)
        keypoints = detect_keypoints(level, max_count)
        pixel_blocks.append((keypoints.pixels + 0.5) / level.shape[::-1])
        descriptor_blocks.append(keypoints.descriptors)
        yield
    fractions = np.concatenate(pixel_blocks)  # of the image's width and height
    source_pixels, view = fractions * source_size - 0.5, images.view
    focal = view.K[0, 0] * size[0] / source_size[0]
    if images.right is not None:
        right = _resize_image(images.right, size)
        depths = focal * images.baseline / measure_disparities(left, right, fractions * size - 0.5)
    elif images.depth_lookup is not None:
        depths = images.depth_lookup(source_pixels)
    else:
        depths = np.full(len(fractions), np.nan)
    pixels = (view.to_ideal(source_pixels) - view.K[:2, 2]) * (focal / view.K.diagonal()[:2])
    columns, rows = source_pixels.astype(int).T
    is_valid = images.valid_mask[rows, columns] & np.isfinite(pixels[:, 0])
    descriptors = np.concatenate(descriptor_blocks)
    return FrameFeatures(pixels[is_valid], depths[is_valid], descriptors[is_valid], float(focal))


def _resize_image(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    width, height = (max(round(side), _MIN_LEVEL_SIDE_PX) for side in size.tolist())
    while image.shape[1] > 2 * width:  # bilinear sampling aliases beyond a factor of 2
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))


def triangulate_depths(
    features: FrameFeatures, previous: FrameFeatures, previous_from_current: np.ndarray
) -> np.ndarray:
    """The depths of `features` from their matches in `previous`; NaN without enough parallax."""
    rows, columns, _ = select_matches(
        compute_distances(features.descriptors, previous.descriptors),
        previous.pixels,
        features.pixels,
        math.inf,
        _MAX_TRIANGULATION_DISTANCE,
        _TRIANGULATION_RATIO,
    ).T
    rays = features.compute_rays()[rows] @ previous_from_current[:3, :3].T
    translation, observed = previous_from_current[:3, 3], previous.pixels[columns] / previous.focal
    # The point is at (rays + inverse_depth * translation), up to scale, in the previous camera.
    parallax = observed * rays[:, 2:] - rays[:, :2]
    direction = translation[:2] - observed * translation[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        length = np.hypot(*direction.T)
        along = (parallax * direction).sum(axis=1) / length
        across = (parallax[:, 0] * direction[:, 1] - parallax[:, 1] * direction[:, 0]) / length
    is_valid = (along * features.focal > _MIN_PARALLAX_PX) & (
        np.abs(across) * features.focal < _MAX_EPIPOLAR_ERROR_PX
    )
    depths = np.full(len(features.pixels), np.nan)
    depths[rows[is_valid]] = length[is_valid] / along[is_valid]
    return depths
