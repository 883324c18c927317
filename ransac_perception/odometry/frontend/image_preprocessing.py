"""Validate input images, downsample them, rectify a stereo pair, and build their pyramids."""

import dataclasses

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.geometry.camera import MAX_IMAGE_SIDE_PX, Camera, PinholeView, bin_intrinsics
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.frontend.pyramid import allocate_pyramid

_MIN_IMAGE_SIDE_PX = 48  # pyramid level 2 must hold one patch
_MAP_GRID_STEP_PX = 4  # rectification maps are smooth enough to interpolate at this spacing
_GREY_CONVERSIONS = {3: cv2.COLOR_BGR2GRAY, 4: cv2.COLOR_BGRA2GRAY}


def validate_image(name: str, image: ArrayLike, size: tuple[int, int] | None) -> np.ndarray:
    """`image` as 8-bit grey. `size` is its expected (width, height), if that is known."""
    array = np.asarray(image)
    channels = array.shape[2] if array.ndim == 3 else int(array.ndim == 2)
    if array.dtype != np.uint8 or channels not in (1, *_GREY_CONVERSIONS):
        raise InputError(
            f"{name} must be a grey or colour image of uint8, not {array.dtype} {array.shape}"
        )
    height, width = array.shape[:2]
    if not (min(width, height) >= _MIN_IMAGE_SIDE_PX and max(width, height) <= MAX_IMAGE_SIDE_PX):
        raise InputError(
            f"{name} is {width}x{height}; each side must be {_MIN_IMAGE_SIDE_PX} to "
            f"{MAX_IMAGE_SIDE_PX} pixels"
        )
    if size not in (None, (width, height)):
        raise InputError(
            f"{name} is {width}x{height}, but its calibration is for {size[0]}x{size[1]}"
        )
    if channels > 1:
        return cv2.cvtColor(array, _GREY_CONVERSIONS[channels])
    return array.reshape(height, width)


class CameraPyramids:
    """The current and previous pyramids of one camera, whose level 0 has `size`.

    Images are binned by the factor `binning`, then resampled into `view` if `should_rectify`.
    """

    def __init__(
        self, view: PinholeView, binning: int, size: tuple[int, int], should_rectify: bool
    ) -> None:
        self.current, self.previous = allocate_pyramid(*size), allocate_pyramid(*size)
        camera, self._binning, self._maps = view.camera, binning, None
        binned = Camera(bin_intrinsics(camera.K, binning), camera.distortion, camera.model)
        self.view = dataclasses.replace(view, camera=binned)  # from level 0 to the ideal camera
        is_cropped = camera.size and (camera.size[0] // binning, camera.size[1] // binning) != size
        if should_rectify and (is_cropped or not self.view.is_raw):
            self._maps = _compute_rectification_maps(self.view, size)
            self.view = PinholeView(Camera(view.K), view.K)

    def rectify_image(self, image: np.ndarray) -> np.ndarray:
        return image if self._maps is None else cv2.remap(image, *self._maps, cv2.INTER_LINEAR)

    def push_image(self, image: np.ndarray) -> np.ndarray:
        """Make `image` level 0 of the current pyramid, and return that level."""
        if (binning := self._binning) > 1:
            height, width = image.shape[0] // binning, image.shape[1] // binning
            cropped = image[: height * binning, : width * binning]
            image = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
        self.current, self.previous = self.previous, self.current
        self.current[0] = self.rectify_image(image)
        return self.current[0]


def _compute_rectification_maps(
    view: PinholeView, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The raw x and y of each ideal pixel, interpolated from a coarse grid."""
    step = _MAP_GRID_STEP_PX
    grid = np.dstack(np.meshgrid(*(np.arange(0, side + step, step) for side in size)))
    coarse = np.nan_to_num(view.to_raw(grid), nan=-1e6).astype(np.float32).reshape(grid.shape)
    fine = cv2.warpAffine(coarse, step * np.eye(2, 3), size)
    return fine[..., 0].copy(), fine[..., 1].copy()


class ImagePreprocessor:
    """The pyramids of `rig`, whose left images have `image_size`.

    A stereo pair is rectified. A single camera is tracked in its distorted image, which avoids
    resampling and keeps its complete field of view.
    """

    def __init__(self, rig: Rig, image_size: tuple[int, int]) -> None:
        self.size = image_size[0] // rig.binning, image_size[1] // rig.binning
        if min(self.size) < _MIN_IMAGE_SIDE_PX:
            raise InputError(
                f"the image is {image_size[0]}x{image_size[1]}, but the principal point in K "
                f"implies {rig.size[0]}x{rig.size[1]}"
            )
        self.left = CameraPyramids(rig.left, rig.binning, self.size, rig.right is not None)
        self.right, self.right_size = None, image_size
        if rig.right is not None:
            self.right_size = rig.right.camera.size or image_size
            self.right = CameraPyramids(rig.right, rig.binning, self.size, True)

    def compute_valid_mask(self, mask: np.ndarray | None) -> np.ndarray:
        """The pixels of level 0 that lie inside the raw image and where `mask` is not zero."""
        valid = np.uint8(255) * (np.ones((1, 1), bool) if mask is None else mask != 0)
        valid = cv2.resize(valid, self.size, interpolation=cv2.INTER_NEAREST)
        return self.left.rectify_image(valid) == 255
