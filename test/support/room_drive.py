"""A short simulated drive through a furnished room, and helpers to run the odometer on it."""

import dataclasses
import functools

import numpy as np

import ransac_perception as rp
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL, SimulatedCamera
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room

FRAME_COUNT = 30
RATE_HZ = 15
BASELINE = 0.12
CAMERA = SimulatedCamera(424, 240, 280.0, make_pose_deg(z=0.6) @ BODY_FROM_OPTICAL)
FURNITURE = [Box(2, 1.5, (1, 1, 1)), Box(3, -1.5, (0.6, 1, 1.6))]
WORLD = World(make_room(10, 6, 3) + FURNITURE, texel=0.01)


def compute_pose(index):
    """The true world_from_base at a frame index, which may be fractional."""
    return make_pose_deg(x=0.06 * index, yaw=12 * np.sin(index / 8))


@functools.cache
def render_frames(focal=CAMERA.focal, baseline=0.0, delay=0.0):
    """The frames of the left camera, or of one `baseline` to its right, `delay` frames later."""
    camera = dataclasses.replace(CAMERA, focal=focal)
    camera = camera.make_right_camera(baseline) if baseline else camera
    return [camera.render_frame(WORLD, compute_pose(i + delay), i) for i in range(FRAME_COUNT)]


def make_rgbd_frames():
    return [frame._asdict() for frame in render_frames()]


def make_stereo_frames(delay=0.0):
    pairs = zip(render_frames(), render_frames(baseline=BASELINE, delay=delay), strict=True)
    return [{"image": left.image, "right": right.image} for left, right in pairs]


def run_odometer(frames, K=CAMERA.K, **options):
    options = {"baseline": BASELINE if "right" in frames[0] else None} | options
    mode = "stereo" if "right" in frames[0] else "rgbd"
    odometer = rp.VisualOdometer(K, mode, base_from_camera=CAMERA.base_from_camera, **options)
    return [odometer.track(index / RATE_HZ, **frame) for index, frame in enumerate(frames)]


def compute_end_error(results):
    """The distance of the last pose from the truth, in metres."""
    return np.linalg.norm(results[-1].pose[:3, 3] - compute_pose(len(results) - 1)[:3, 3])


def get_warning_codes(results):
    return {finding.code for result in results for finding in result.findings if finding.level}
