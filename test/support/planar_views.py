"""Views of a textured plane under known affine motions, for tests of the tracker."""

import functools

import cv2
import numpy as np

import ransac_perception as rp
from ransac_perception.odometry.config import TrackerConfig

SIZE = 480, 320
K = np.array([[400.0, 0, 240], [0, 400, 160], [0, 0, 1]])


@functools.cache
def make_texture():
    rng = np.random.default_rng(0)
    layers = [
        cv2.resize(rng.normal(size=(n, n)), (1200, 1200), interpolation=cv2.INTER_CUBIC)
        for n in (25, 60, 150, 350)
    ]
    return (128 + 22 * sum(layers)).astype(np.float32)


def make_motion(x=0.0, y=0.0, degrees=0.0, zoom=1.0):
    """The affine map from the pixels of the reference view to those of a moved view."""
    motion = cv2.getRotationMatrix2D((240, 160), degrees, zoom)
    motion[:, 2] += x, y
    return motion


def render_view(motion, gain=1.0, bias=0.0, seed=None):
    from_texture = motion @ [[1, 0, -360], [0, 1, -440], [0, 0, 1]]
    image = gain * cv2.warpAffine(make_texture(), from_texture, SIZE, flags=cv2.INTER_CUBIC) + bias
    seed = abs(int(1e3 * motion.sum())) if seed is None else seed
    noisy = image + np.random.default_rng(seed).normal(size=image.shape)
    return np.clip(noisy + 0.5, 0, 255).astype(np.uint8)


def make_tracker(baseline=None, mask=None, **parameters):
    return rp.FeatureTracker(rp.Rig(K, baseline=baseline), TrackerConfig(**parameters), mask)


def compute_errors(first, last, motion):
    """The position errors, in pixels, of the features that are in both frames."""
    _, i, j = np.intersect1d(first.tracks.ids, last.tracks.ids, return_indices=True)
    expected = first.tracks.pixels[i] @ motion[:, :2].T + motion[:, 2]
    return np.linalg.norm(last.tracks.pixels[j] - expected, axis=1)


def get_codes(tracked):
    return {finding.code for finding in tracked.findings}


def render_chequer_pair(x, stain, square=0.05, seed=0):
    """A stereo pair (baseline 0.12 m, `CHEQUER_K`) at `x` metres along a wall 1.5 m away."""
    images = []
    for camera_x in (x, x + 0.12):
        scale = 1.5 / CHEQUER_K[0, 0] / _CHEQUER_TEXEL_M
        shift = np.array([1.43 + camera_x, 0.82]) / _CHEQUER_TEXEL_M - scale * CHEQUER_K[:2, 2]
        image = cv2.warpAffine(
            _make_chequer(stain, square, seed),
            np.column_stack([scale * np.eye(2), shift]),
            (424, 240),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        noise = np.random.default_rng([seed, round(1e4 * camera_x)]).normal(0, 1.5, image.shape)
        images.append(np.clip(image + noise, 0, 255).astype(np.uint8))
    return images


CHEQUER_K = np.array([[280.0, 0, 212], [0, 280, 120], [0, 0, 1]])
_CHEQUER_TEXEL_M = 0.0025


@functools.lru_cache(1)
def _make_chequer(stain, square, seed):
    rows, columns = np.ogrid[:680, :1560]
    side = round(square / _CHEQUER_TEXEL_M)
    pattern = np.where((rows // side + columns // side) % 2, np.float32(190), np.float32(70))
    coarse = np.random.default_rng(seed).standard_normal((17, 39), np.float32)
    stains = stain * cv2.resize(coarse, (1560, 680), interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(pattern + stains, (0, 0), 1.2)
