"""A simulated lidar with ground-truth labels."""

import dataclasses
import functools
import math

import numpy as np

from ransac_perception.simulation.raycast import TOP
from ransac_perception.simulation.world import World, make_generator, make_pose_deg


def make_spinning_rays(
    beams: int = 64, lowest: float = -24.8, highest: float = 2.0, columns: int = 1024
) -> np.ndarray:
    """The rays of a spinning lidar, ring by ring; elevations in degrees."""
    up = np.radians(np.linspace(lowest, highest, beams))[:, None]
    around = np.linspace(-math.pi, math.pi, columns, endpoint=False)
    rays = np.broadcast_arrays(np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up))
    return np.stack(rays, axis=-1).reshape(-1, 3)


@dataclasses.dataclass(frozen=True)
class SimulatedScan:
    """The returns of one sweep, with the truth about each."""

    points: np.ndarray  # (N, 3) float32, in the lidar's frame
    intensity: np.ndarray
    ray: np.ndarray  # index into the lidar's rays
    box: np.ndarray  # index into `World.boxes`; -1 for the ground profile
    ground: np.ndarray  # on top of the ground or a pavement
    riser: np.ndarray  # on the side of a step or a kerb
    world_points: np.ndarray  # free of noise
    world: World

    @functools.cached_property
    def height(self) -> np.ndarray:
        """Each point's true height above the ground."""
        return self.world.compute_height_above_ground(self.world_points)


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatedLidar:
    """A lidar with any (N, 3) unit `rays` and any mounting."""

    rays: np.ndarray = dataclasses.field(default_factory=make_spinning_rays)
    base_from_lidar: np.ndarray = dataclasses.field(default_factory=lambda: make_pose_deg(z=1.8))
    max_range: float = 80.0
    noise: float = 0.01  # metres along the ray
    seed: int = 0

    def simulate_scan(
        self, world: World, world_from_base: np.ndarray | None = None, time: float = 0.0
    ) -> SimulatedScan:
        """One instantaneous sweep, by default from a robot that stands at the origin."""
        base = world.get_standing_pose(0, 0) if world_from_base is None else world_from_base
        world_from_lidar = base @ self.base_from_lidar
        hits = world.cast_rays(self.rays, world_from_lidar, time, spread=0.003)
        ray = np.flatnonzero(hits.distance < self.max_range)
        directions, true_distance = self.rays[ray], hits.distance[ray, None]
        measured = true_distance + self.noise * make_generator(self.seed, time).standard_normal(
            true_distance.shape
        )
        solid, face = np.divmod(hits.surface[ray], 6)
        return SimulatedScan(
            points=(directions * measured).astype(np.float32),
            intensity=hits.grey[ray],
            ray=ray,
            box=np.where(solid < len(world.boxes), solid, -1),
            ground=world.is_ground[solid] & (face == TOP),
            riser=world.is_ground[solid] & (face != TOP),
            world_points=(directions * true_distance) @ world_from_lidar[:3, :3].T
            + world_from_lidar[:3, 3],
            world=world,
        )
