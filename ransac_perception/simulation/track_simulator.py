"""Feature tracks with known truth, as a tracker would give them, without rendering any image."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ransac_perception.odometry.observations import Pinhole, Tracks
from ransac_perception.simulation.world import make_pose_deg

PINHOLE = Pinhole(700.0, 700.0, 620.0, 188.0, 1240, 376, baseline=0.54)
# base_from_camera: level, facing forward.
MOUNTING = make_pose_deg(x=1.0, z=1.6) @ make_pose_deg(roll=-90, yaw=-90)

# Given world_from_camera and (N, 3) rays in the world with unit depth, the depth along each.
Scene = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def make_scattered_scene(near: float = 5.0, far: float = 60.0, ground: bool = True) -> Scene:
    """Points at every depth between `near` and `far`, standing on the plane z = 0 if `ground`."""

    def sample_depths(camera: np.ndarray, rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        object_depths = np.exp(rng.uniform(np.log(near), np.log(far), len(rays)))
        road = camera[2, 3] / np.maximum(-rays[:, 2], 1e-9)
        return np.minimum(object_depths, road) if ground else object_depths

    return sample_depths


def make_planar_scene(normal: tuple[float, float, float], offset: float) -> Scene:
    """Nothing but the plane normal . p = offset."""
    return lambda camera, rays, _: (offset - camera[:3, 3] @ normal) / (rays @ normal)


@dataclasses.dataclass
class DynamicObject:
    """A rigid body that carries `fraction` of the features from time `start` to `end`."""

    fraction: float
    velocity: tuple[float, float, float]  # in the world
    depth: float = 10.0
    start: float = 0.0
    end: float = np.inf


@dataclasses.dataclass
class TrackSimulator:
    """Keeps `count` features in view, replacing those that leave it or are lost."""

    sensor: str = "stereo"  # or "depth" or "mono"
    count: int = 350
    sigma: float = 0.3  # pixels
    outlier_fraction: float = 0.0  # fraction of the tracks that are outliers, redrawn in each frame
    loss: float = 0.05  # fraction of the tracks that end in each frame
    scene: Scene = dataclasses.field(default_factory=make_scattered_scene)
    dynamic_objects: list[DynamicObject] = dataclasses.field(default_factory=list)
    pinhole: Pinhole = PINHOLE
    base_from_camera: np.ndarray = dataclasses.field(default_factory=MOUNTING.copy)
    seed: int = 0

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._ids = np.empty(0, np.int64)
        self._owners = np.empty(0, np.int64)  # index into `dynamic_objects`, or -1
        self._origins = np.empty((0, 3))  # where each point is at time 0
        self._next_id = 0

    def observe_tracks(self, world_from_base: np.ndarray, time: float) -> Tracks:
        camera = world_from_base @ self.base_from_camera
        fractions = [
            dynamic_object.fraction * (dynamic_object.start <= time < dynamic_object.end)
            for dynamic_object in self.dynamic_objects
        ]
        target_counts = np.rint(self.count * np.array([*fractions, 1.0 - sum(fractions)])).astype(
            int
        )
        pixels, depth = self._project_points(camera, time)
        inside = ((pixels >= 0) & (pixels < self._size)).all(axis=1) & (depth > 0.3)
        self._keep_points(inside & (self._rng.random(len(depth)) >= self.loss))
        for owner in range(-1, len(self.dynamic_objects)):
            owned = self._owners == owner
            self._keep_points(~owned | (np.cumsum(owned) <= target_counts[owner]))
            self._spawn_points(max(target_counts[owner] - owned.sum(), 0), owner, camera, time)
        return self._measure_tracks(*self._project_points(camera, time))

    @property
    def _size(self) -> tuple[int, int]:
        return self.pinhole.width, self.pinhole.height

    def _get_velocities(self, owners: np.ndarray) -> np.ndarray:
        return np.array(
            [*(dynamic_object.velocity for dynamic_object in self.dynamic_objects), (0.0, 0.0, 0.0)]
        )[owners]

    def _project_points(self, camera: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        fx, fy, cx, cy = self.pinhole[:4]
        points = self._origins + time * self._get_velocities(self._owners)
        local = (points - camera[:3, 3]) @ camera[:3, :3]
        return local[:, :2] / local[:, 2:] * (fx, fy) + (cx, cy), local[:, 2]

    def _keep_points(self, mask: np.ndarray) -> None:
        self._ids, self._owners = self._ids[mask], self._owners[mask]
        self._origins = self._origins[mask]

    def _spawn_points(self, count: int, owner: int, camera: np.ndarray, time: float) -> None:
        fx, fy, cx, cy = self.pinhole[:4]
        margin = 0.0 if owner < 0 else 0.5 - 0.5 * self.dynamic_objects[owner].fraction ** 0.5
        pixels = self._rng.uniform(margin, 1.0 - margin, (count, 2)) * self._size
        rays = np.c_[(pixels - (cx, cy)) / (fx, fy), np.ones(count)] @ camera[:3, :3].T
        if owner < 0:
            depth = self.scene(camera, rays, self._rng)
        else:
            depth = self.dynamic_objects[owner].depth * self._rng.uniform(0.8, 1.2, count)
        points = (camera[:3, 3] + rays * depth[:, None])[depth > 0.3]
        owners = np.full(len(points), owner)
        self._ids = np.r_[self._ids, self._next_id + np.arange(len(points))]
        self._owners = np.r_[self._owners, owners]
        self._origins = np.r_[self._origins, points - time * self._get_velocities(owners)]
        self._next_id += len(points)

    def _measure_tracks(self, pixels: np.ndarray, depth: np.ndarray) -> Tracks:
        rng, count = self._rng, len(depth)
        is_outlier = rng.random(count) < self.outlier_fraction
        pixels[is_outlier] = rng.random((is_outlier.sum(), 2)) * self._size
        depth[is_outlier] = rng.permutation(depth)[is_outlier]
        noisy = pixels + rng.normal(0.0, self.sigma, (count, 2))
        if self.sensor == "stereo":
            u_right = pixels[:, 0] - self.pinhole.fx * self.pinhole.baseline / depth
            return Tracks(self._ids, noisy, u_right=u_right + rng.normal(0.0, self.sigma, count))
        if self.sensor == "depth":
            return Tracks(self._ids, noisy, depth=depth * rng.normal(1.0, 0.01, count))
        return Tracks(self._ids, noisy)
