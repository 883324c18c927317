"""Simulated sensors and scenes for the faults of ground removal, and the rate of each."""

import dataclasses
import math

import cv2
import numpy as np

import ransac_perception as rp
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.world import Box, World, make_generator, make_pose_deg

_IMAGE_SHAPE = (240, 424)
_FOCAL_PX = 212.0
_FOCAL_BASELINE_PX_M = 21.0


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatedDepthCamera(SimulatedLidar):
    """A stereo depth camera in its optical frame, with spatially correlated disparity noise."""

    disparity_noise_px: float = 0.2

    def simulate_scan(self, world, world_from_base=None, time=0.0):
        scan = super().simulate_scan(world, world_from_base, time)
        noise = make_generator(self.seed, time).standard_normal(_IMAGE_SHAPE, np.float32)
        noise = cv2.GaussianBlur(noise, (0, 0), 4).ravel()
        disparity = _FOCAL_BASELINE_PX_M / scan.points[:, 2]
        error = self.disparity_noise_px / noise.std() * noise[scan.ray]
        scan.points[:] *= (disparity / (disparity + error))[:, None]
        return scan


def make_depth_camera(height, pitch, disparity_noise_px=0.2, max_range=8.0):
    v, u = (np.indices(_IMAGE_SHAPE).reshape(2, -1).T - np.divide(_IMAGE_SHAPE, 2)).T / _FOCAL_PX
    rays = np.column_stack([u, v, np.ones_like(u)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    mounting = make_pose_deg(z=height, pitch=pitch) @ BODY_FROM_OPTICAL
    return SimulatedDepthCamera(rays, mounting, max_range, 0.0, 0, disparity_noise_px)


def make_mid360(height, pitch, seed=0):
    """A non-repeating pattern over 360 degrees of azimuth and -7 to 52 degrees of elevation."""
    rng = np.random.default_rng(seed)
    azimuth = np.sort(rng.uniform(-math.pi, math.pi, 20_000))
    elevation = np.radians(rng.uniform(-7, 52, len(azimuth)))
    horizontal = np.cos(elevation) * np.exp(1j * azimuth)
    rays = np.column_stack([horizontal.real, horizontal.imag, np.sin(elevation)])
    return SimulatedLidar(rays, make_pose_deg(z=height, pitch=pitch), 40.0, 0.02)


def make_spinning_lidar(beams, height, pitch=0.0, columns=1200, noise=0.015):
    elevations = {16: (-15, 15), 32: (-30.67, 10.67), 64: (-24.8, 2), 128: (-45, 45)}[beams]
    rays = make_spinning_rays(beams, *elevations, columns)
    return SimulatedLidar(rays, make_pose_deg(z=height, pitch=pitch), noise=noise)


SENSORS = {
    "16 beams at 0.6 m": make_spinning_lidar(16, 0.6),
    "32 beams at 0.6 m": make_spinning_lidar(32, 0.6),
    "Mid-360 at 0.6 m, pitched 25": make_mid360(0.6, 25),
    "depth camera at 1 m, pitched 20": make_depth_camera(1.0, 20),
}
OTHER_SENSORS = {
    "16 beams at 1.1 m, pitched 8": make_spinning_lidar(16, 1.1, 8),
    "32 beams at 1.9 m": make_spinning_lidar(32, 1.9, noise=0.02),
    "128 beams at 0.4 m": make_spinning_lidar(128, 0.4, columns=512),
    "Mid-360 at 1.2 m, inverted": make_mid360(1.2, 180),
    "depth camera at 0.35 m, level": make_depth_camera(0.35, 0, 0.1),
}


def get_max_test_range(sensor):
    """Scenes stay within the range at which a depth camera's noise is under the step height."""
    return 4.0 if isinstance(sensor, SimulatedDepthCamera) else 9.5


def segment_scan(sensor, scan, **parameters):
    return rp.GroundSegmenter(**parameters).segment(scan.points, sensor.base_from_lidar)


def transform_points(pose, points):
    return points @ pose[:3, :3].T + pose[:3, 3]


def add_grass(scan, base_from_lidar, height, rng):
    """Shorten each ground return's ray so that it ends up to `height` above the ground."""
    depth = -(scan.points @ base_from_lidar[2, :3])[scan.ground]
    scan.points[scan.ground] *= (1 - rng.uniform(0, height, len(depth)) / depth)[:, None]


def score_low_objects(sensor, surface, count, seed=0):
    """For each box of 12 to 40 cm with 3 returns over 8 cm, whether one of them is an obstacle."""
    rng, detected = np.random.default_rng(seed), []
    for index in range(count):
        ranges = rng.uniform(1.5, get_max_test_range(sensor), 3)
        centres = ranges * np.exp(1j * (rng.uniform(-0.1, 0.1, 3) + np.linspace(-0.55, 0.55, 3)))
        sizes = rng.uniform((0.3, 0.3, 0.12), (1.2, 0.8, 0.4), (3, 3))
        boxes = [
            Box(centre.real, centre.imag, tuple(size), rng.uniform(0, 180))
            for centre, size in zip(centres, sizes, strict=True)
        ]
        start, slope = rng.uniform(1, 6), rng.uniform(-0.1, 0.2) * (surface == "slope")
        world = World(boxes, [(start, 0), (start + 30, 30 * slope)])
        scan = sensor.simulate_scan(world, time=index)
        if surface == "lawn":
            add_grass(scan, sensor.base_from_lidar, 0.06, rng)
        obstacles = segment_scan(sensor, scan).obstacles
        masks = [(scan.box == box) & (scan.height > 0.08) for box in range(len(boxes))]
        detected += [obstacles[mask].any() for mask in masks if mask.sum() >= 3]
    return detected


def score_descents(sensor, count, seed=0):
    """For each scan that sees a level 18 to 30 cm lower, whether the edge is marked.

    The edge is ahead or beside the robot, and a mark must lie within 0.5 m of it.
    """
    rng, marked = np.random.default_rng(seed), []
    for index in range(count):
        edge = rng.uniform(1.0, min(get_max_test_range(sensor) - 0.5, 7))
        yaw, depth = rng.uniform(-20, 20), rng.choice([0.18, 0.2, 0.25, 0.3])
        if index % 2:
            edge, yaw = rng.uniform(0.6, 1.8), yaw + rng.choice([-90, 90])
        base = make_pose_deg(yaw=yaw)
        scan = sensor.simulate_scan(World(profile=[(edge, 0), (edge, -depth)]), base, index)
        is_near = np.hypot(*scan.world_points.T[:2]) < 1.5 * get_max_test_range(sensor)
        if ((scan.world_points[:, 2] < -0.1) & is_near).sum() >= 20:
            marks = segment_scan(sensor, scan).drop_marks
            distances = transform_points(base @ sensor.base_from_lidar, marks)[:, 0] - edge
            marked.append(bool((np.abs(distances) < 0.5).sum() >= 3))
    return marked


def is_lane_blocked(result, points, base_from_lidar, length=8.0):
    """Whether an obstacle or a mark lies in the 1.2 m wide lane ahead."""
    blockers = np.vstack([points[result.obstacles], result.drop_marks])
    x, y, z = transform_points(base_from_lidar, blockers).T
    return bool(((x > 0) & (x < length) & (np.abs(y) < 0.6) & (z < 2.2)).any())


def score_empty_slopes(sensor, slope_deg, count, seed=0, **parameters):
    """For each scan of an empty slope that starts 1 to 6 m ahead, whether the lane is blocked."""
    rng, blocked = np.random.default_rng(seed), []
    for index in range(count):
        start, base = rng.uniform(1, 6), make_pose_deg(yaw=rng.uniform(-25, 25))
        world = World(profile=[(start, 0), (start + 30, 30 * math.tan(math.radians(slope_deg)))])
        scan = sensor.simulate_scan(world, base, index)
        result = segment_scan(sensor, scan, **parameters)
        blocked.append(is_lane_blocked(result, scan.points, sensor.base_from_lidar))
    return blocked
