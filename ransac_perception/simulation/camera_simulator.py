"""A simulated camera with ground-truth depth."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.simulation.world import World, make_generator, make_pose_deg

BODY_FROM_OPTICAL = make_pose_deg(roll=-90, yaw=-90)
# N-rooks sampling: each of an edge pixel's eight samples has its own row and column.
_SUBPIXELS = (np.array([range(8), [3, 6, 1, 4, 7, 2, 5, 0]]).T - 3.5) / 8


class RenderedFrame(NamedTuple):
    """One camera frame."""

    image: np.ndarray  # uint8
    depth: np.ndarray  # float32 metres along the optical axis; NaN for the sky


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatedCamera:
    """A grey camera. `distortion` is OpenCV's: plumb bob, rational, or equidistant if `fisheye`."""

    width: int = 640
    height: int = 360
    focal: float = 420.0
    base_from_camera: np.ndarray = dataclasses.field(
        default_factory=lambda: make_pose_deg(0.5, 0.0, 1.4) @ BODY_FROM_OPTICAL
    )
    distortion: Sequence[float] = (0.0,) * 5
    fisheye: bool = False
    noise: float = 1.0  # grey levels
    seed: int = 0

    @property
    def K(self) -> np.ndarray:
        centre = (self.width - 1) / 2, (self.height - 1) / 2
        return np.array([[self.focal, 0, centre[0]], [0, self.focal, centre[1]], [0, 0, 1]])

    def make_right_camera(self, baseline: float) -> "SimulatedCamera":
        """The right camera of a rectified pair."""
        mounting = self.base_from_camera @ make_pose_deg(x=baseline)
        return dataclasses.replace(self, base_from_camera=mounting, seed=self.seed + 1)

    def render_frame(
        self, world: World, world_from_base: np.ndarray, time: float = 0.0, dirt: float = 0.0
    ) -> RenderedFrame:
        """`dirt` is the approximate fraction of the lens that is dirty, from 0 to 1."""
        world_from_camera = world_from_base @ self.base_from_camera
        hits = world.cast_rays(self._rays, world_from_camera, time, 1 / self.focal)
        shape = self.height, self.width
        edges = _find_edge_pixels(hits.surface.reshape(shape))
        subpixel_rays = self._rays[edges, None] + _SUBPIXELS @ self._ray_derivatives[edges]
        samples = world.cast_rays(
            subpixel_rays.reshape(-1, 3), world_from_camera, time, 1 / self.focal
        ).grey
        hits.grey[edges] = samples.reshape(-1, len(_SUBPIXELS)).mean(axis=1)
        image = cv2.GaussianBlur(hits.grey.reshape(shape), (5, 5), 0.6)
        if dirt > 0:
            image = self.apply_dirt(image, dirt)
        noise = self.noise * make_generator(self.seed, time).standard_normal(shape, np.float32)
        depth = np.where(hits.surface < 0, np.float32("nan"), hits.distance).reshape(shape)
        return RenderedFrame(np.clip(image + noise + 0.5, 0, 255).astype(np.uint8), depth)

    @functools.cached_property
    def _rays(self) -> np.ndarray:
        pixels = np.mgrid[: self.width, : self.height].T.reshape(-1, 1, 2).astype(float)
        coefficients = np.array(self.distortion, float)
        if self.fisheye:
            ideal = cv2.fisheye.undistortPoints(pixels, self.K, coefficients)
        else:
            ideal = cv2.undistortPoints(pixels, self.K, coefficients)
            for _ in range(30 if coefficients.any() else 0):  # OpenCV stops after five iterations
                ideal = ideal + (pixels - self._project_points(ideal, coefficients)) / self.focal
        return np.column_stack([ideal[:, 0], np.ones(len(ideal))])

    def _project_points(self, ideal: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(coefficients, (0, 8 - len(coefficients)))
        x, y = ideal[..., 0], ideal[..., 1]
        r2 = x * x + y * y
        gain = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        v = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.stack([u, v], axis=-1) * self.focal + self.K[:2, 2]

    @functools.cached_property
    def _ray_derivatives(self) -> np.ndarray:
        """The derivatives of each ray by the pixel's column and row."""
        steps = np.gradient(self._rays.reshape(self.height, self.width, 3), axis=(1, 0))
        return np.stack(steps, axis=2).reshape(-1, 2, 3)

    @functools.cached_property
    def _dirt_thresholds(self) -> np.ndarray:
        """The dirt level at which each pixel gets covered."""
        coarse = np.random.default_rng(self.seed).permutation(60).reshape(6, 10) / 60
        size = self.width, self.height
        return cv2.resize(coarse.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)

    def apply_dirt(self, image: np.ndarray, dirt: float) -> np.ndarray:
        cover = np.clip((1.2 * dirt - self._dirt_thresholds) * 6, 0, 1) * min(1.0, 5 * dirt)
        blurred = cv2.GaussianBlur(image, (0, 0), 0.3 + 2.5 * dirt)
        scattered = 0.3 * cv2.blur(image, (self.width // 8,) * 2) + 60
        return blurred + cover * (scattered - blurred)


def _find_edge_pixels(surface: np.ndarray) -> np.ndarray:
    """The flat indices of the pixels that border on another surface."""
    edge = np.zeros(surface.shape, bool)
    x_edges, y_edges = surface[:, 1:] != surface[:, :-1], surface[1:] != surface[:-1]
    edge[:, 1:] |= x_edges
    edge[:, :-1] |= x_edges
    edge[1:] |= y_edges
    edge[:-1] |= y_edges
    return np.flatnonzero(edge)
