"""Simulated drives with skewed sweeps and drifting odometry, and the map's scores on them."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

import ransac_perception as rp
from ransac_perception.geometry.se3 import se3_exp, se3_log
from ransac_perception.simulation.lidar_simulator import make_spinning_rays
from ransac_perception.simulation.world import Box, World, make_pose_deg

PERIOD_S = 0.1
DRIFT_FRACTION = 0.01  # of the distance, in scale and in height
DRIFT_RAD_PER_M = math.radians(0.1)  # in yaw and in pitch: 1 % of 11 m
SLICE_COUNT = 6  # a sweep is cast from this many poses
OCCUPIED = (rp.CellState.OBSTACLE, rp.CellState.DROP)


@dataclasses.dataclass(frozen=True)
class Sensor:
    make_rays: object  # generator -> (N, 3) unit rays in the order of capture
    mounting: np.ndarray
    noise_m: float = 0.015
    noise_per_m2: float = 0.0
    max_range_m: float = 60.0
    slice_count: int = SLICE_COUNT


def make_spinning_sensor(beams, lowest_deg, highest_deg, columns, height):
    rays = make_spinning_rays(beams, lowest_deg, highest_deg, columns)
    rays = rays.reshape(beams, columns, 3).transpose(1, 0, 2).reshape(-1, 3)
    return Sensor(lambda _: rays, make_pose_deg(z=height))


def make_mid360_rays(rng, count=20_000):
    """Non-repeating directions, 7 degrees below to 52 above the sensor's horizon."""
    azimuth = np.linspace(-math.pi, math.pi, count) + rng.uniform(0, math.tau)
    sine = rng.uniform(math.sin(math.radians(-7)), math.sin(math.radians(52)), count)
    cosine = np.sqrt(1 - sine**2)
    return np.stack([cosine * np.cos(azimuth), cosine * np.sin(azimuth), sine], axis=1)


def make_depth_rays():
    left, up = np.meshgrid(np.linspace(-1, 1, 212), np.linspace(-0.566, 0.566, 120))
    rays = np.stack([np.ones_like(left), left, up], axis=-1).reshape(-1, 3)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


DEPTH_RAYS = make_depth_rays()
SENSORS = {
    "16 beams": make_spinning_sensor(16, -15, 15, 1024, 0.6),
    "32 beams": make_spinning_sensor(32, -30.7, 10.7, 1024, 1.0),
    "tilted Mid-360": Sensor(make_mid360_rays, make_pose_deg(0.2, 0, 0.7, pitch=20), 0.02, 0, 40),
    "depth camera": Sensor(
        lambda _: DEPTH_RAYS, make_pose_deg(0.2, 0, 0.8, pitch=10), 0.002, 0.004, 6.0, 1
    ),
}


class Sweep(NamedTuple):
    stamp: float
    points: np.ndarray  # raw, in the sensor's frame at each point's time
    times: np.ndarray  # seconds from `stamp`
    odometry: np.ndarray  # odom_from_base at the start and the end of the sweep
    world_from_base: np.ndarray

    @property
    def odom_from_world(self):
        """Exact at the robot, as a planner needs it."""
        return self.odometry[0] @ np.linalg.inv(self.world_from_base)


def make_approach(speed, distance, stop_x, turn_deg=0.0, heading_deg=0.0):
    """Poses every period: a turn at 90 deg/s, then `distance` straight to (`stop_x`, 0)."""
    straight = [(speed, 0.0)] * round(distance / speed / PERIOD_S)
    turn = [(speed, math.copysign(math.pi / 2, turn_deg))] * round(abs(turn_deg) / 90 / PERIOD_S)
    poses = [make_pose_deg(stop_x, yaw=heading_deg)]
    for linear, angular in straight + turn:
        poses.append(poses[-1] @ se3_exp(-PERIOD_S * np.array([linear, 0, 0, 0, 0, angular])))
    return poses[::-1]


def simulate_drive(sensor, world, poses, seed=0):
    """A sweep from each of `poses` but the last."""
    rng = np.random.default_rng(seed)
    scale, climb, yaw, pitch = rng.choice([-1, 1], 4)
    odometry = make_pose_deg(*rng.uniform(-50, 50, 3), yaw=rng.uniform(0, 360))
    for index, (pose, next_pose) in enumerate(itertools.pairwise(poses)):
        twist = se3_log(np.linalg.solve(pose, next_pose))
        drift = [scale * DRIFT_FRACTION, 0, climb * DRIFT_FRACTION]
        drift += [0, pitch * DRIFT_RAD_PER_M, yaw * DRIFT_RAD_PER_M]
        next_odometry = odometry @ se3_exp(twist + twist[0] * np.array(drift))
        stamp, points, times = index * PERIOD_S, [], []
        for number, rays in enumerate(np.array_split(sensor.make_rays(rng), sensor.slice_count)):
            fraction = number / sensor.slice_count
            world_from_sensor = pose @ se3_exp(fraction * twist) @ sensor.mounting
            ranges = world.cast_rays(rays, world_from_sensor, stamp + fraction * PERIOD_S, 0.003)[0]
            rays, ranges = rays[ranges < sensor.max_range_m], ranges[ranges < sensor.max_range_m]
            ranges = rng.normal(ranges, sensor.noise_m + sensor.noise_per_m2 * ranges**2)
            points.append((rays * ranges[:, None]).astype(np.float32))
            times.append(np.full(len(rays), fraction * PERIOD_S))
        both = np.array([odometry, next_odometry])
        yield Sweep(stamp, np.concatenate(points), np.concatenate(times), both, pose)
        odometry = next_odometry


def map_drive(sensor, world, poses, seed=0, **parameters):
    """Each sweep, with the map after it."""
    segmenter = rp.GroundSegmenter(**parameters)
    for sweep in simulate_drive(sensor, world, poses, seed):
        points = rp.deskew_points(
            sweep.points, sweep.times, [0, PERIOD_S], sweep.odometry @ sensor.mounting, 0.0
        )
        segmenter.segment(
            points, sensor.mounting, odom_from_base=sweep.odometry[0], stamp=sweep.stamp
        )
        yield sweep, segmenter.elevation_map


def get_world_cells(sweep, elevation_map, states):
    """The (N, 3) world positions of the cells in one of `states`."""
    points = elevation_map.get_cell_points(np.isin(elevation_map.state, states))
    world_from_odom = np.linalg.inv(sweep.odom_from_world)
    return points @ world_from_odom[:3, :3].T + world_from_odom[:3, 3]


def draw_approach(rng, stop_x):
    speed = rng.choice([0.5, 1.0, 1.5, 2.0])
    turn_deg, heading_deg = rng.choice([-90, 0, 90]), rng.uniform(-25, 25)
    return make_approach(speed, min(rng.uniform(4, 6), 6 * speed), stop_x, turn_deg, heading_deg)


def is_box_retained(sensor, seed):
    """Whether a 15 cm box is occupied in every scan from 1.5 m to 0.5 m ahead of the base."""
    rng = np.random.default_rng(seed)
    width = rng.uniform(0.3, 0.6)
    world = World([Box(0, 0, (width, width, 0.15), yaw=rng.uniform(0, 90))])
    results = []
    for sweep, elevation_map in map_drive(sensor, world, draw_approach(rng, -0.5), seed):
        if math.hypot(*sweep.world_from_base[:2, 3]) < 1.5:
            cells = get_world_cells(sweep, elevation_map, OCCUPIED)
            results.append((np.hypot(*cells.T[:2]) < width / 2 + 0.1).any())
    return bool(results) and all(results)


def is_kerb_retained(sensor, seed, depth):
    """The same for a descent at x = 0, in each 0.4 m of a lane that is 1.2 m wide."""
    world, results = World([], [(0, 0), (0, -depth)]), []
    poses = draw_approach(np.random.default_rng(seed), -0.5)
    for sweep, elevation_map in map_drive(sensor, world, poses, seed):
        if sweep.world_from_base[0, 3] > -1.5:
            x, y, _ = get_world_cells(sweep, elevation_map, OCCUPIED).T
            lanes = np.histogram(y[np.abs(x) < 0.35], 3, (-0.6, 0.6))[0]
            results.append(lanes.all())
    return bool(results) and all(results)


def measure_dock_overshoot(sensor, seed, depth):
    """The farthest that a free cell's centre lies beyond an edge at x = 0, in any scan."""
    poses = draw_approach(np.random.default_rng(seed), -0.4)
    return max(
        get_world_cells(sweep, elevation_map, rp.CellState.FREE)[:, 0].max(initial=-np.inf)
        for sweep, elevation_map in map_drive(sensor, World([], [(0, 0), (0, -depth)]), poses, seed)
    )


def measure_clearing_delay(sensor, seed, speed):
    """Seconds until a pedestrian's cells ahead of the robot are clear, after the last has left."""
    rng = np.random.default_rng(seed)
    x, direction = rng.uniform(3, 4.5) + 2 * speed, rng.choice([-1, 1])
    departure_s = 1.0 + 1.4 / 1.4  # it stands for 1 s; its centre is then 1.4 m to the side

    def get_position(time):
        return x, direction * 1.4 * max(time - 1.0, 0.0), 20.0

    world = World([Box(x, 0, (0.3, 0.45, 1.7), path=get_position)])
    poses = [make_pose_deg(speed * PERIOD_S * index) for index in range(33)]
    occupied_times = [
        sweep.stamp
        for sweep, elevation_map in map_drive(sensor, world, poses, seed)
        if (np.abs(get_world_cells(sweep, elevation_map, OCCUPIED)[:, :2] - [x, 0]) < 1)
        .all(1)
        .any()
    ]
    return max(occupied_times) + PERIOD_S - departure_s if occupied_times else math.nan


def count_drivable_cells(sensor, seed, slope_deg=0.0):
    """The occupied and the known cells more than 0.3 m from any object, summed over a drive."""
    rng = np.random.default_rng(seed)
    boxes = [
        Box(rng.uniform(-6, 12), side * rng.uniform(3, 8), (*rng.uniform(0.3, 2, 2), height))
        for side in (-1, 1)
        for height in (0.15, 0.5, 1.5, 3.0)
    ]
    world = World(boxes, [(3, 0), (33, 30 * math.tan(math.radians(slope_deg)))])
    poses, x, y = [], -3.0, 0.0
    for index in range(60):  # a slalom at 2 m/s and up to 90 deg/s
        yaw_deg = 30 * math.cos(3.0 * index * PERIOD_S)
        poses.append(world.get_standing_pose(x, y, yaw_deg, wheelbase=0.6))
        x, y = x + 0.2 * math.cos(math.radians(yaw_deg)), y + 0.2 * math.sin(math.radians(yaw_deg))
    counts = np.zeros(2, int)
    for index, (sweep, elevation_map) in enumerate(map_drive(sensor, world, poses, seed)):
        for kind, states in enumerate(
            (OCCUPIED, (*OCCUPIED, rp.CellState.FREE)) * (index % 5 == 3)
        ):
            cells = get_world_cells(sweep, elevation_map, states)[:, None, :2]
            distances = np.abs(cells - [(b.x, b.y) for b in boxes]) - [
                (b.size[0] / 2, b.size[1] / 2) for b in boxes
            ]
            counts[kind] += (distances.max(axis=2) > 0.3).all(axis=1).sum()
    return counts


def fit_reference_poses(scan, count=20):
    """The stamps and poses that map the `points` of a real skewed scan to its `reference`."""
    slices = np.array_split(np.argsort(scan["time"]), count)
    poses = np.tile(np.eye(4), (count, 1, 1))
    for pose, indices in zip(poses, slices, strict=True):
        source, target = (scan[key][indices].astype(float) for key in ("points", "reference"))
        u, _, vt = np.linalg.svd((target - target.mean(0)).T @ (source - source.mean(0)))
        pose[:3, :3] = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
        pose[:3, 3] = target.mean(0) - pose[:3, :3] @ source.mean(0)
    return np.array([scan["time"][indices].mean(dtype=float) for indices in slices]), poses


def compute_deskew_error(scan):
    """The RMS distance from the reference, in metres."""
    stamps, poses = fit_reference_poses(scan)
    points = rp.deskew_points(scan["points"], scan["time"], stamps, poses, stamps[0])
    errors = points @ poses[0, :3, :3].T + poses[0, :3, 3] - scan["reference"]
    return math.sqrt((errors**2).sum(axis=1).mean())
