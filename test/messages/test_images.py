import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ransac_perception.errors import MessageError
from ransac_perception.messages import builders
from ransac_perception.messages.images import GreyDecoder, decode_depth

NOISE = np.random.default_rng(0).uniform(0, 255, (4, 5, 3)).astype(np.uint8)
RGB = cv2.resize(NOISE, (160, 120), interpolation=cv2.INTER_CUBIC)
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
DEPTH = np.random.default_rng(1).integers(500, 9000, (12, 16)).astype(np.uint16)


def make_raw_message(pixels, encoding, padding=0):
    message = builders.make_image(builders.make_header(0), pixels, encoding)
    rows = message.data.reshape(message.height, -1)
    message.data = np.pad(rows, ((0, 0), (0, padding)), constant_values=77).tobytes()
    message.step += padding
    message.is_bigendian = pixels.dtype.byteorder == ">"
    return message


def make_compressed_message(pixels, suffix, name, prefix=b""):
    return SimpleNamespace(format=name, data=prefix + cv2.imencode(suffix, pixels)[1].tobytes())


def make_bayer_mosaic(pattern):
    pixels = np.empty_like(GREY)
    for index, colour in enumerate(pattern):
        rows, columns = slice(index // 2, None, 2), slice(index % 2, None, 2)
        pixels[rows, columns] = RGB[rows, columns, "rgb".index(colour)]
    return pixels


OPAQUE, NEUTRAL = np.full_like(GREY, 255), np.full_like(GREY, 128)
ENCODINGS = {
    "mono8": GREY,
    "8UC1": GREY,
    "mono16": GREY.astype("<u2") * 257,
    "16UC1": (GREY.astype("u2") * 16).astype(">u2"),
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "rgb16": RGB.astype("u2") * 257,
    "rgba8": np.dstack([RGB, OPAQUE]),
    "bgra8": np.dstack([RGB[..., ::-1], OPAQUE]),
    "yuv422": np.dstack([NEUTRAL, GREY]),
    "yuv422_yuy2": np.dstack([GREY, NEUTRAL]),
    "bayer_grbg16": make_bayer_mosaic("grbg").astype("u2") * 256,
} | {
    f"bayer_{pattern}8": make_bayer_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")
}


def assert_is_grey(decoded):
    assert decoded.dtype == np.uint8
    assert np.abs(decoded.astype(int) - GREY).mean() < 1.0


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_grey(encoding, padding):
    assert_is_grey(GreyDecoder()(make_raw_message(ENCODINGS[encoding], encoding, padding)))


@pytest.mark.parametrize(
    "message",
    [
        make_compressed_message(RGB[..., ::-1], ".jpg", "rgb8; jpeg compressed bgr8"),
        make_compressed_message(GREY, ".jpg", "jpg"),
        make_compressed_message(GREY.astype("u2") * 257, ".png", "mono16; png compressed"),
        make_compressed_message(make_bayer_mosaic("rggb"), ".png", "bayer_rggb8; png compressed"),
    ],
    ids=lambda message: message.format,
)
def test_compressed_images_give_the_same_grey(message):
    assert_is_grey(GreyDecoder()(message))


@pytest.mark.parametrize("encoding", ["nv12", "nv21"])
@pytest.mark.parametrize(("height", "step"), [(120, 160), (120, 240), (180, 160), (120, 192)])
def test_semi_planar_yuv_gives_its_luma_plane(encoding, height, step):
    planes = np.pad(np.vstack([GREY, NEUTRAL[:60]]), ((0, 0), (0, 32 * (step == 192))))
    message = make_raw_message(planes, encoding)
    vars(message).update(width=160, height=height, step=step)
    np.testing.assert_array_equal(GreyDecoder()(message), GREY)


def test_integer_millimetres_in_a_float_image_are_scaled():
    depth = DEPTH.repeat(8, axis=0).repeat(8, axis=1)
    decoded = decode_depth(make_raw_message(depth.astype("f4"), "32FC1"), 0.001)
    np.testing.assert_allclose(decoded, depth / 1000, rtol=1e-6)


def test_a_dark_16_bit_frame_stays_dark():
    decode = GreyDecoder()
    decode(make_raw_message(GREY.astype("u2") * 16, "mono16"))
    assert np.array_equal(decode(make_raw_message(GREY.astype("u2") * 4, "mono16")), GREY // 4)


A, B = 10100.0, -1009.0  # compressedDepth's quantisation for its default 10 m range
INVERSE = np.round(A / (DEPTH / 1000) + B).astype(np.uint16)


@pytest.mark.parametrize(
    "message",
    [
        make_raw_message(DEPTH, "16UC1", 2),
        make_raw_message(DEPTH.astype(">u2"), "mono16"),
        make_raw_message((DEPTH / 1000).astype("<f4"), "32FC1", 1),
        make_raw_message((DEPTH / 1000).astype(">f4"), "32FC1"),
        make_raw_message(DEPTH / 1000, "64FC1"),
        make_compressed_message(DEPTH, ".png", "16UC1; compressedDepth png", bytes(12)),
        make_compressed_message(DEPTH, ".png", "16UC1; png compressed"),
        make_compressed_message(
            INVERSE, ".png", "32FC1; compressedDepth", struct.pack("<iff", 0, A, B)
        ),
    ],
)
def test_every_depth_gives_the_same_metres(message):
    depth = decode_depth(message, 0.001)
    assert depth.dtype == np.float32
    np.testing.assert_allclose(depth, DEPTH / 1000, atol=0.005)


def test_saturated_depth_is_no_depth():
    depth = decode_depth(make_raw_message(np.array([[0, 65535, 2000]], "u2"), "16UC1"), 0.001)
    np.testing.assert_allclose(depth, [[0, 0, 2]])


@pytest.mark.parametrize(
    "message", [make_raw_message(GREY, "mono8"), make_compressed_message(GREY, ".jpg", "jpeg")]
)
def test_8_bit_depth_names_the_right_topic(message):
    with pytest.raises(MessageError, match="aligned_depth_to_color/image_raw"):
        decode_depth(message, 0.001)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"encoding": "nv24"}, "'nv24' is not supported"),
        ({"data": b"abc"}, "truncated"),
        ({"step": 10}, "truncated"),
        ({"width": 0}, "0x120"),
        ({"width": 10**6}, "64000000 pixels"),
        ({"format": "h264"}, "'h264'"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(change, expected_text):
    with pytest.raises(MessageError, match=expected_text):
        GreyDecoder()(SimpleNamespace(**vars(make_raw_message(GREY, "mono8")) | change))


def test_random_headers_decode_or_are_refused():
    rng, refused_count = np.random.default_rng(2), 0
    for _ in range(2000):
        height, width, step, is_bigendian = rng.integers(0, (8, 8, 40, 2))
        message = make_raw_message(GREY[:1], rng.choice(list(ENCODINGS)))
        vars(message).update(height=height, width=width, step=step, is_bigendian=is_bigendian)
        try:
            assert GreyDecoder()(message).shape == (height, width)
        except MessageError:
            refused_count += 1
    assert 200 < refused_count < 1800
