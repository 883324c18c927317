"""Distinguish a driver that repeats an image from a noise-free simulator at rest."""

import cv2
import numpy as np

_STATIONARY_FLOW_PX = 0.15  # the mean flow that sensor noise causes at rest
_MIN_NOISY_FRAME_COUNT = 3  # consecutive stationary frames that differ show sensor noise
_MAX_STOPPING_FLOW_PX = 3.0  # in the last frame before a plausible stop
_MAX_STOPPING_RATIO = 0.7  # of that flow to the one before
_BLOCK_SIDE_PX = 16
_SATURATION_MARGIN = 10  # grey levels; clipped pixels have no noise
_MAX_NOISE_FREE_SIGMA = 0.55  # grey levels; quantisation alone gives 0.29
_MIN_JPEG_BLOCKINESS = 1.25  # JPEG images reach 1.35 to 2, and others at most 1.1
_NOISE_FILTER = np.outer([1.0, -2, 1], [1, -2, 1])  # its squared norm is 36 (Immerkaer, 1996)


class RepeatDetector:
    """Detects an image that equals the previous one."""

    def __init__(self) -> None:
        self._rows = b""

    def detect_repeat(self, image: np.ndarray) -> bool:
        # `tobytes` is fast only on a contiguous array. Bytes also compare NaN as equal.
        previous_rows, self._rows = self._rows, image[8::32].copy().tobytes()
        return previous_rows == self._rows


class FreezeDetector:
    """A repeated image is frozen, unless the camera is noise-free and can have come to rest."""

    def __init__(self) -> None:
        self._flows = 0.0, 0.0  # of the last two distinct images, oldest first
        self._stationary_count = 0
        self._has_noise = False
        self._is_frozen: bool | None = None  # None until the current image is repeated

    def add_distinct_image(self, flow_magnitude: float) -> None:
        """Register an image that differs from the previous one."""
        self._flows, self._is_frozen = (self._flows[1], flow_magnitude), None
        is_stationary = flow_magnitude < _STATIONARY_FLOW_PX
        self._stationary_count = self._stationary_count + 1 if is_stationary else 0
        self._has_noise |= self._stationary_count >= _MIN_NOISY_FRAME_COUNT

    def is_frozen(self, image: np.ndarray, has_other_input_changed: bool) -> bool:
        """Whether the repeated `image` is a fault of the driver."""
        if has_other_input_changed or self._has_noise:
            self._is_frozen = True
        if self._is_frozen is None:
            earlier, last = self._flows
            stopping_flow = min(_MAX_STOPPING_FLOW_PX, _MAX_STOPPING_RATIO * earlier)
            was_stopping = last <= max(stopping_flow, _STATIONARY_FLOW_PX)
            sigma = _estimate_noise(image)
            # A denoised camera also has a low `sigma`, but only a renderer reaches zero.
            is_at_rest = sigma == 0 or (sigma < _MAX_NOISE_FREE_SIGMA and was_stopping)
            self._is_frozen = not is_at_rest or _has_jpeg_blocks(image)
        return self._is_frozen


def _estimate_noise(image: np.ndarray) -> float:
    """The standard deviation of the noise in the smoothest unsaturated blocks, in grey levels."""
    size = image.shape[1] // _BLOCK_SIDE_PX, image.shape[0] // _BLOCK_SIDE_PX
    cropped = image[: size[1] * _BLOCK_SIDE_PX, : size[0] * _BLOCK_SIDE_PX]
    squares = cv2.filter2D(cropped, cv2.CV_32F, _NOISE_FILTER) ** 2 / 36
    variances, means = (
        cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (squares, cropped)
    )
    variances = variances[(means > _SATURATION_MARGIN) & (means < 255 - _SATURATION_MARGIN)]
    return float(np.sqrt(np.percentile(variances, 2))) if len(variances) else np.inf


def _has_jpeg_blocks(image: np.ndarray) -> bool:
    """Whether the third derivative has a period of 8 columns. JPEG removes the sensor's noise."""
    profile = np.minimum(np.abs(np.diff(image[::4].astype(np.int16), 3)), 4).mean(axis=0)
    phases = profile[: len(profile) // 8 * 8].reshape(-1, 8).mean(axis=0)
    return bool(phases.max() > _MIN_JPEG_BLOCKINESS * phases.min())
