import numpy as np

from ransac_perception.jit import kernel
from ransac_perception.jit.simd_float32 import (
    broadcast_scalar,
    clamp_lanes,
    floor,
    gather_pixel_pairs,
    load_lanes,
    sqrt,
    store_lanes,
    sum_lanes,
)


def apply_all_operations(image, numbers, out):
    x = floor(clamp_lanes(load_lanes(numbers, (3,)), 0.0, 30.0))
    left, right = gather_pixel_pairs(image, (1, 2, 0), x, floor(x / 4))
    mixed = (
        sqrt(left * right) + 2 * load_lanes(image, (0, 5, 7)) - broadcast_scalar(1.5) / (x + 1.0)
    )
    store_lanes(out, (1, 2), mixed)
    store_lanes(image, (0, 0, 1), 0.25 * left + 0.5)
    return sum_lanes(mixed)


def test_compiled_lanes_match_their_python_definitions():
    rng = np.random.default_rng(0)
    numbers = rng.uniform(-10, 50, 20).astype(np.float32)
    numbers[5:8] = np.nan, np.inf, -np.inf
    images = np.tile(rng.integers(256, size=(2, 12, 32), dtype=np.uint8), (2, 1, 1, 1))
    outs = np.zeros((2, 2, 20), np.float32)
    plain = apply_all_operations(images[0], numbers, outs[0])
    compiled = kernel(apply_all_operations)(images[1], numbers, outs[1])
    np.testing.assert_allclose(compiled, plain, rtol=1e-5)
    np.testing.assert_allclose(outs[1], outs[0], rtol=1e-5)
    np.testing.assert_array_equal(images[1], images[0])
