"""Simulated lidars and worlds for the ground benchmark and tests."""

import math

import numpy as np

import ransac_perception as rp
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.world import Box, World, make_pose_deg


def make_rosette_rays(count=24_000):
    """A Livox-like pattern: petals that never repeat, in a cone of 70 degrees."""
    t = np.arange(count) * 0.0123
    off_axis, roll = np.radians(35) * np.sin(t * 3.1), t * 0.731
    sideways = np.sin(off_axis)
    return np.stack([np.cos(off_axis), sideways * np.cos(roll), sideways * np.sin(roll)], 1)


def make_pinhole_rays(width=320, height=180):
    """A depth camera's rays, x forward."""
    left, up = np.meshgrid(np.linspace(-0.95, 0.95, width), np.linspace(-0.55, 0.55, height))
    rays = np.stack([np.ones_like(left), left, up], axis=-1).reshape(-1, 3)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def make_lidar(rays, height, **options):
    return SimulatedLidar(rays, make_pose_deg(z=height), **options)


LIDARS = {
    "16 beams at 0.3 m": make_lidar(make_spinning_rays(16, -15, 15, 1800), 0.3),
    "16 beams at 0.8 m": make_lidar(make_spinning_rays(16, -15, 15, 1800), 0.8),
    "16 beams at 1.8 m": make_lidar(make_spinning_rays(16, -15, 15, 1800), 1.8, noise=0.02),
    "64 beams at 1.8 m": make_lidar(make_spinning_rays(64, -24.8, 2, 1024), 1.8, noise=0.02),
    "128 beams at 1 m": make_lidar(make_spinning_rays(128, -45, 45, 1024), 1.0),
    "Livox at 0.6 m": make_lidar(make_rosette_rays(), 0.6, noise=0.02),
    "depth camera at 0.5 m": make_lidar(make_pinhole_rays(), 0.5, max_range=8.0),
}
RAMP = math.tan(math.radians(10))


def make_box_scenes(ramp, count, seed=0):
    """Worlds with three 15 cm boxes of any width up to a metre, within 10 m."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        boxes, foot = [], rng.uniform(1.5, 6)
        for bearing in rng.uniform(-0.4, 0.4, 3) + np.array([-1.1, 0, 1.1]):
            distance, width = rng.uniform(2, 9.5), rng.uniform(0.3, 1)
            x, y = distance * math.cos(bearing), distance * math.sin(bearing)
            boxes.append(Box(x, y, (width, width, 0.15), yaw=rng.uniform(0, 90)))
        yield World(boxes, [(foot, 0), (foot + 30, 30 * RAMP * ramp)])


def score_boxes(sensor, worlds, step=0.1):
    """The fractions of box points above `step` that are obstacles, and of near ground found."""
    kept, found, segmenter = [], [], rp.GroundSegmenter()
    for time, world in enumerate(worlds):
        scan = sensor.simulate_scan(world, time=time)
        result = segmenter.segment(scan.points)
        kept += list(result.obstacles[(scan.box >= 0) & (scan.height > step)])
        found += list(result.ground[scan.ground & (np.hypot(*scan.points.T[:2]) < 20)])
    return float(np.mean(kept)), float(np.mean(found))


def compute_f1(ground, truth):
    """In percent. `truth` is 1, 0, or -1 where a point is not scored."""
    return (
        200 * (ground & (truth == 1)).sum() / ((ground & (truth >= 0)).sum() + (truth == 1).sum())
    )


def make_degradations():
    """Functions that degrade a labelled scan, by name."""

    def make_filter(is_kept):
        return lambda scan: {
            key: values[is_kept(*scan["points"].T[:3])] for key, values in scan.items()
        }

    def make_transform(pose):
        def transform_scan(scan):
            points = scan["points"].copy()
            points[:, :3] = points[:, :3] @ pose[:3, :3].T + pose[:3, 3]
            return scan | {"points": points}

        return transform_scan

    def is_fourth_beam(x, y, z):
        return np.degrees(np.arctan2(z, np.hypot(x, y))) // 0.42 % 4 == 0

    return {
        "unchanged": lambda scan: scan,
        "a quarter of the beams": make_filter(is_fourth_beam),
        "a tenth of the points": make_filter(lambda x, y, z: np.arange(len(x)) % 10 == 0),
        "the front 90 degrees": make_filter(lambda x, y, z: x > np.abs(y)),
        "origin on the road, 2 m back": make_transform(make_pose_deg(2, 0, 1.73)),
        "origin 2 m higher": make_transform(make_pose_deg(z=-2)),
        "rotated 40 and pitched 6 degrees": make_transform(make_pose_deg(pitch=6, yaw=40)),
    }


def make_lying_person(x, y, rng):
    parts = [(-0.8, 0, 0.22, 0.2, 0.2), (-0.3, 0, 0.65, 0.45, 0.26)]
    parts += [(0.45, side * 0.13, 0.85, 0.15, 0.16) for side in (-1, 1)]
    parts += [(-0.3, side * 0.36, 0.6, 0.1, 0.1) for side in (-1, 1)]
    rotation = np.exp(1j * (yaw := rng.uniform(0, np.pi)))
    centres = [complex(x, y) + rotation * complex(u, v) for u, v, *_ in parts]
    return [
        Box(centre.real, centre.imag, part[2:], yaw=np.degrees(yaw))
        for centre, part in zip(centres, parts, strict=True)
    ]


def get_codes(result):
    return [finding.code for finding in result.findings]
