"""Decode Image and CompressedImage messages to 8-bit grey, and depth messages to metres."""

import struct
from types import SimpleNamespace

import cv2
import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.messages.builders import Message

MAX_PIXELS = 64_000_000

# ROS names a Bayer pattern by its first two rows, OpenCV by its second and third.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2GRAY,
    "bayer_bggr": cv2.COLOR_BayerRG2GRAY,
    "bayer_gbrg": cv2.COLOR_BayerGR2GRAY,
    "bayer_grbg": cv2.COLOR_BayerGB2GRAY,
}
_COLOURS: dict[str, tuple[int, int | None]] = {
    "mono": (1, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY),
    "bgr": (3, cv2.COLOR_BGR2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2GRAY),
} | {name: (1, code) for name, code in _BAYER.items()}
# Encoding -> sample type, channels, conversion to grey.
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}8": ("u1", *layout) for name, layout in _COLOURS.items()},
    **{f"{name}16": ("u2", *layout) for name, layout in _COLOURS.items()},
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2GRAY_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2GRAY_YUY2)),
    "8uc1": ("u1", 1, None),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2GRAY),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2GRAY),
    "16uc1": ("u2", 1, None),
}
_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
_SEMI_PLANAR_ENCODINGS = "nv12", "nv21"
_MIN_INTEGER_DEPTH = 100  # floating-point depths that are all integers above it are not metres
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth: format, and a, b of a / (sample - b)


class GreyDecoder:
    """Tracks the bit depth of a 16-bit camera, so that its scaling is the same in all frames."""

    def __init__(self) -> None:
        self._bits = 8

    def __call__(self, message: Message) -> np.ndarray:
        grey = (
            _decode_compressed_grey(message)
            if hasattr(message, "format")
            else _decode_raw_grey(message)
        )
        if grey.dtype == np.uint8:
            return grey
        self._bits = max(self._bits, int(grey.max()).bit_length())
        return (grey >> (self._bits - 8)).astype(np.uint8)


def decode_depth(message: Message, metres_per_unit: float) -> np.ndarray:
    """Float32 depth in metres: 0, NaN or infinite where there is none."""
    if hasattr(message, "format"):
        depth = _decode_compressed_depth(message)
    elif sample_type := _DEPTH_TYPES.get(message.encoding.lower()):
        depth = _read_samples(message, sample_type, 1)
    else:
        raise _make_depth_encoding_error(message.encoding)
    if depth.dtype.kind == "f" and not _holds_integer_units(depth):
        return depth.astype(np.float32, copy=False)
    metres = np.multiply(depth, np.float32(metres_per_unit), dtype=np.float32)
    metres[depth == 0xFFFF] = 0.0  # saturated: out of range
    return metres


def _holds_integer_units(depth: np.ndarray) -> bool:
    """Whether a driver has cast its integer depth to floating point without scaling it."""
    samples = depth[::32, ::32]
    samples = samples[(samples > 0) & (samples < np.inf)]
    # One constant value is a simulator's far plane.
    if not len(samples) or not _MIN_INTEGER_DEPTH <= samples.min() < samples.max():
        return False
    return not (samples % 1).any()


def _read_luma_plane(message: Message) -> np.ndarray:
    """The first plane of a YUV 4:2:0 image, under each convention for `height` and `step`."""
    width, height, step = int(message.width), int(message.height), int(message.step)
    if len(message.data) == height * step:  # one of the two counts the chroma plane
        height, step = (height, width) if 2 * step == 3 * width else (2 * height // 3, step)
    luma = SimpleNamespace(
        width=width,
        height=height,
        step=step,
        is_bigendian=0,
        data=message.data,
        encoding=message.encoding,
    )
    return _read_samples(luma, "u1", 1)


def _decode_raw_grey(message: Message) -> np.ndarray:
    if message.encoding.lower() in _SEMI_PLANAR_ENCODINGS:
        return _read_luma_plane(message)
    layout = _LAYOUTS.get(message.encoding.lower())
    if layout is None:
        raise MessageError(
            f"the image encoding {message.encoding!r} is not supported: "
            "use mono, RGB, BGR, Bayer, YUV 4:2:2, NV12, NV21, JPEG or PNG"
        )
    sample_type, channels, conversion = layout
    samples = _read_samples(message, sample_type, channels)
    return samples if conversion is None else cv2.cvtColor(samples, conversion)


def _read_samples(message: Message, sample_type: str, channels: int) -> np.ndarray:
    """The image without row padding, in this machine's byte order."""
    height, width = int(message.height), int(message.width)
    _check_size(height, width)
    dtype = np.dtype((">" if message.is_bigendian else "<") + sample_type)
    row_bytes = width * channels * dtype.itemsize
    step = int(message.step) or row_bytes
    data = np.frombuffer(message.data, np.uint8)
    if step < row_bytes or data.size < (height - 1) * step + row_bytes:
        raise MessageError(
            f"the image is truncated: {data.size} bytes in rows of {step} "
            f"for {width}x{height} {message.encoding}"
        )
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    view = np.ndarray((height, width, channels), dtype, data, strides=strides)
    return np.require(view[..., 0] if channels == 1 else view, sample_type, ["C", "A"])


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise MessageError(f"the image is {width}x{height}; it must have 1 to {MAX_PIXELS} pixels")


def _decompress_image(message: Message, flags: int, offset: int = 0) -> np.ndarray:
    data = np.frombuffer(message.data, np.uint8)[offset:]
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise MessageError(f"the image in format {message.format!r} is not a complete JPEG or PNG")
    _check_size(*image.shape[:2])
    return image


def _decode_compressed_grey(message: Message) -> np.ndarray:
    if "compressedDepth" in message.format:
        raise MessageError("this is a depth image: remap `image` to the camera's intensity image")
    grey = _decompress_image(message, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    mosaic = _BAYER.get(message.format[: len("bayer_rggb")])
    return grey if mosaic is None else cv2.cvtColor(grey, mosaic)


def _decode_compressed_depth(message: Message) -> np.ndarray:
    if "rvl" in message.format:
        raise MessageError("RVL depth is not supported: set the compressedDepth format to png")
    has_header = "compressedDepth" in message.format
    samples = _decompress_image(
        message, cv2.IMREAD_UNCHANGED, _DEPTH_HEADER.size if has_header else 0
    )
    if samples.dtype != np.uint16 or samples.ndim != 2:
        raise _make_depth_encoding_error(f"8-bit or colour {message.format}")
    if not (has_header and message.format.startswith("32FC1")):
        return samples
    _, a, b = _DEPTH_HEADER.unpack_from(message.data)
    depth = np.zeros(samples.shape, np.float32)
    return np.divide(np.float32(a), samples - np.float32(b), out=depth, where=samples > 0)


def _make_depth_encoding_error(encoding: str) -> MessageError:
    return MessageError(
        f"depth in {encoding!r} is a visualisation, not a measurement: remap `depth` to the "
        "16UC1 or 32FC1 topic, such as aligned_depth_to_color/image_raw or its compressedDepth"
    )
