"""A world with ground truth: a ground profile, and boxes that stand on it or move over it."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.simulation import raycast

SKY = 215.0
_FAR = 5000.0
_DEPTH = 50.0

Path = Callable[[float], tuple[float, float, float]]


def make_pose_deg(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> np.ndarray:
    """A 4x4 pose from metres and degrees; positive pitch is nose down, as in ROS."""
    result = np.eye(4)
    for (i, j), angle in (((0, 1), yaw), ((2, 0), pitch), ((1, 2), roll)):
        rotation = np.eye(4)
        rotation[i, i] = rotation[j, j] = math.cos(math.radians(angle))
        rotation[j, i] = math.sin(math.radians(angle))
        rotation[i, j] = -rotation[j, i]
        result = result @ rotation
    result[:3, 3] = x, y, z
    return result


@dataclasses.dataclass(frozen=True)
class Box:
    """An obstacle, wall, ceiling or pavement. Its top and bottom follow the ground's slope."""

    x: float
    y: float
    size: tuple[float, float, float]
    yaw: float = 0.0  # degrees
    lift: float = 0.0  # of its underside above the ground
    ground: bool = False  # its top counts as ground
    contrast: float = 38.0  # of its texture, in grey levels
    path: Path | None = None  # time -> (x, y, yaw), for a box that moves


class RayHits(NamedTuple):
    """Each ray's first hit. Misses have an infinite `distance` and surface -1."""

    distance: np.ndarray
    surface: np.ndarray  # 6 * solid + face; solids are `World.boxes`, then the ground's slabs
    grey: np.ndarray


class World:
    """`profile` lists the ground's (x, z) knots; a repeated x is a step, and the ends are level.

    `texel` is the size of the finest texture detail: about 0.015 m outdoors, 0.003 m indoors.
    """

    def __init__(
        self,
        boxes: Iterable[Box] = (),
        profile: Sequence[tuple[float, float]] = ((0.0, 0.0),),
        texel: float = 0.015,
        seed: int = 0,
    ) -> None:
        self.boxes = list(boxes)
        knots = [(profile[0][0] - _FAR, profile[0][1]), *profile]
        self._knots = np.array([*knots, (profile[-1][0] + _FAR, profile[-1][1])], float)
        slabs = [
            Box((x0 + x1) / 2, 0, (x1 - x0, 2 * _FAR, _DEPTH), lift=-_DEPTH, ground=True)
            for x0, x1 in zip(self._knots[:-1, 0], self._knots[1:, 0], strict=True)
            if x1 > x0
        ]
        self._solids = self.boxes + slabs
        self.is_ground = np.array([solid.ground for solid in self._solids])
        self._from_world = np.array(
            [self._compute_box_from_world(s, s.x, s.y, s.yaw) for s in self._solids]
        )
        rng = np.random.default_rng(seed)
        self._table = np.empty((len(self._solids), raycast.COLUMNS))
        for row, solid in zip(self._table, self._solids, strict=True):
            brightness = 105.0 if solid.ground else rng.uniform(100, 165)
            appearance = texel, brightness, solid.contrast, rng.uniform(0, raycast.TEXELS)
            row[raycast.HALF_SIZE :] = *np.divide(solid.size, 2), *appearance

    def get_ground_height(self, x: ArrayLike) -> np.ndarray:
        """The height of the ground profile at `x`."""
        return np.interp(np.asarray(x, float), self._knots[:, 0], self._knots[:, 1])

    def compute_height_above_ground(self, points: np.ndarray) -> np.ndarray:
        """The vertical distance of (N, 3) world points from the ground, pavements included."""
        x = points[:, 0].copy()
        height = points[:, 2] - self.get_ground_height(x)
        for index in np.flatnonzero(self.is_ground[: len(self.boxes)]):
            box, from_world = self.boxes[index], self._from_world[index]
            near = np.flatnonzero(np.abs(x - box.x) < math.hypot(*box.size[:2]) / 2)
            local = points[near] @ from_world[:3, :3].T + from_world[:3, 3]
            over = (np.abs(local[:, :2]) < np.divide(box.size[:2], 2)).all(axis=1)
            height[near[over]] = np.minimum(height[near[over]], local[over, 2] - box.size[2] / 2)
        return height

    def get_standing_pose(
        self, x: float, y: float, yaw: float = 0.0, wheelbase: float = 2.0
    ) -> np.ndarray:
        """world_from_base of a robot that stands on the ground profile."""
        behind, ahead = self.get_ground_height([x - wheelbase / 2, x + wheelbase / 2])
        climb = math.degrees(math.atan2(ahead - behind, wheelbase))
        return make_pose_deg(x, y, (ahead + behind) / 2, pitch=-climb) @ make_pose_deg(yaw=yaw)

    def cast_rays(
        self, rays: np.ndarray, world_from_sensor: np.ndarray, time: float, spread: float
    ) -> RayHits:
        """Cast (N, 3) sensor-frame rays, `spread` radians apart. Coherent order is fastest."""
        from_world = self._from_world.copy()
        for index, box in enumerate(self.boxes):
            if box.path:
                from_world[index] = self._compute_box_from_world(box, *box.path(time))
        table = self._table.copy()
        table[:, : raycast.HALF_SIZE] = (from_world @ world_from_sensor)[:, :3].reshape(-1, 12)
        hits = RayHits(
            np.full(len(rays), np.inf, np.float32),
            np.full(len(rays), -1, np.int32),
            np.full(len(rays), SKY, np.float32),
        )
        lists = np.tile(np.arange(len(table)), (3, 1))
        rays = np.ascontiguousarray(rays, np.float64)
        raycast.cast_rays(rays, table, float(spread), raycast.make_texture(), *hits, lists)
        return hits

    def _compute_box_from_world(self, box: Box, x: float, y: float, yaw: float) -> np.ndarray:
        """box_from_world, sheared so that the box's sides stay vertical on a slope."""
        behind, level, ahead = self.get_ground_height([x - 1e-6, x, x + 1e-6])
        slope = (ahead - behind) / 2e-6
        world_from_box = make_pose_deg(x, y, level + box.lift + box.size[2] / 2, yaw=yaw)
        world_from_box[2, :2] = world_from_box[0, :2] * (slope if abs(slope) < 100 else 0.0)
        return np.linalg.inv(world_from_box)


def make_room(
    length: float, width: float, height: float, x: float = 0.0, y: float = 0.0
) -> list[Box]:
    """Four walls and a ceiling around the given inner size, centred on (x, y)."""
    return [
        *(Box(x + side * (length + 0.2) / 2, y, (0.2, width, height)) for side in (-1, 1)),
        *(Box(x, y + side * (width + 0.2) / 2, (length, 0.2, height)) for side in (-1, 1)),
        Box(x, y, (length, width, 0.2), lift=height),
    ]


def make_generator(seed: int, time: float) -> np.random.Generator:
    return np.random.default_rng([seed, abs(round(time * 1e6))])
