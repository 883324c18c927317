"""Routes of any length, and a street with kerbs, buildings and traffic along them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ransac_perception.simulation.world import Box, Path, World, make_pose_deg

_STEP_M = 0.05
_HALF_WIDTH_M = 5.5
_MARGIN_M = 60.0  # the street goes on beyond both ends of the route
_CAR_SIZE_M = (4.2, 1.8, 1.3)


class Route:
    """Legs of (metres, degrees turned to the left), from the origin along +x."""

    def __init__(self, *legs: tuple[float, float]) -> None:
        ends = np.cumsum([(0.0, 0.0), *legs], axis=0)
        self.length = float(ends[-1, 0])
        self._distances = np.arange(-2 * _MARGIN_M, self.length + 2 * _MARGIN_M, _STEP_M)
        self._yaw = np.interp(self._distances, ends[:, 0], ends[:, 1])
        heading = np.exp(1j * np.radians((self._yaw[1:] + self._yaw[:-1]) / 2))
        self._positions = np.cumsum(np.r_[self._distances[0], _STEP_M * heading])

    def get_planar_pose(self, distance: float, left: float = 0.0) -> tuple[float, float, float]:
        """(x, y, yaw in degrees) at `distance` along the route and `left` of its centre."""
        yaw = float(np.interp(distance, self._distances, self._yaw))
        centre = np.interp(distance, self._distances, self._positions)
        position = centre + 1j * left * np.exp(1j * math.radians(yaw))
        return float(position.real), float(position.imag), yaw

    def get_pose(self, world: World, distance: float, sway: float = 0.3) -> np.ndarray:
        """world_from_base of a vehicle on the route, oscillating by `sway` degrees."""
        oscillation = make_pose_deg(
            roll=sway * math.sin(0.7 * distance), pitch=sway * math.sin(1.1 * distance)
        )
        return world.get_standing_pose(*self.get_planar_pose(distance)) @ oscillation

    def make_vehicle_path(self, start: float, speed: float, left: float = 0.0) -> Path:
        """The `Box.path` of a vehicle that drives the route repeatedly."""
        span = self.length + 2 * _MARGIN_M
        return lambda time: self.get_planar_pose(
            (start + speed * time + _MARGIN_M) % span - _MARGIN_M, left
        )

    def has_clearance(self, box: Box, gap: float) -> bool:
        """Whether the whole route stays `gap` metres from the box."""
        local = (self._positions[::10] - complex(box.x, box.y)) * np.exp(
            -1j * math.radians(box.yaw)
        )
        outside = np.maximum(abs(local.real) - box.size[0] / 2, abs(local.imag) - box.size[1] / 2)
        return bool(outside.min() > gap)


def make_winding_route(length: float, seed: int = 0) -> Route:
    """Straights and turns of 30 to 90 degrees that never cross each other."""
    rng = np.random.default_rng(seed)
    legs: list[tuple[float, float]] = []
    heading = 0.0
    while sum(metres for metres, _ in legs) < length:
        turn = -math.copysign(rng.uniform(30, 75), heading) - heading
        turn = float(np.clip(turn, -90, 90))
        legs += [(rng.uniform(30, 90), 0.0), (rng.uniform(25, 40), turn)]
        heading += turn
    return Route(*legs)


def make_street(
    route: Route,
    profile: Sequence[tuple[float, float]] = ((0.0, 0.0),),
    traffic: float = 0.0,
    kerb: float = 0.12,
    extra: Sequence[Box] = (),
    seed: int = 0,
) -> World:
    """A street along `route`, with `traffic` moving cars per 100 m. `extra` boxes come first."""
    rng = np.random.default_rng(seed)
    boxes = list(extra)
    for side in (-1, 1):
        boxes += _make_pavement(route, side, kerb)
        boxes += [
            box
            for box in _make_roadside(route, side, rng)
            if route.has_clearance(box, _HALF_WIDTH_M)
        ]
    span = route.length + 2 * _MARGIN_M
    for index in range(round(traffic * span / 100)):
        speed, lane = (-9.0, 3.2) if index % 2 else (13.0, -3.2)
        path = route.make_vehicle_path(rng.uniform(0, span), speed, lane)
        boxes.append(Box(0, 0, _CAR_SIZE_M, lift=0.2, path=path))
    return World(boxes, profile, seed=seed)


def _make_pavement(route: Route, side: int, kerb: float) -> Iterator[Box]:
    for index, distance in enumerate(np.arange(-_MARGIN_M, route.length + _MARGIN_M, 4.0)):
        x, y, yaw = route.get_planar_pose(float(distance), side * (_HALF_WIDTH_M + 2))
        # Slabs overlap in turns; a millimetre between their tops decides which one is seen.
        size = 4.8, 4.0 + 0.002 * (index % 3), kerb + 0.5 + 0.001 * (index % 3)
        yield Box(x, y, size, yaw, lift=-0.5, ground=True)


def _make_roadside(route: Route, side: int, rng: np.random.Generator) -> Iterator[Box]:
    distance = -_MARGIN_M
    while distance < route.length + _MARGIN_M:
        length, depth, height = rng.uniform((7, 6, 5), (16, 10, 14))
        x, y, yaw = route.get_planar_pose(
            distance, side * (_HALF_WIDTH_M + rng.uniform(4, 8) + depth / 2)
        )
        yield Box(x, y, (length, depth, height), yaw, lift=-1.0)
        x, y, yaw = route.get_planar_pose(
            distance + rng.uniform(0, 6), side * (_HALF_WIDTH_M + 1.6)
        )
        yield Box(x, y, (0.3, 0.3, 4.0) if rng.random() < 0.5 else (1.6, 1.0, 1.3), yaw)
        distance += length + rng.uniform(0, 4)
