"""Sequences with an IMU or wheels: rendered along a real or simulated path, or real tracks."""

import dataclasses
import math

import numpy as np

import ransac_perception as rp
from ransac_perception.geometry.se3 import make_rotation_from_z
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL, SimulatedCamera
from ransac_perception.simulation.motion_sensors import ImuSimulator, WheelSimulator
from ransac_perception.simulation.street import Route
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room
from support.camera_sequences import CameraSequence, load_directory

_BASELINE_M = 0.11
_ROOM_MARGIN_M = 2.0
_CORRIDOR_WIDTH_M = 2.4


def load_tracks(directory) -> CameraSequence:
    """A sequence whose frames are the keyword `features`."""
    sequence, rows = load_directory(directory, "features"), dict(np.load(directory / "tracks.npz"))
    for index, frame in enumerate(sequence.frames):
        mask = rows["frame"] == index
        pixels = np.column_stack([rows["u"][mask], rows["v"][mask]])
        frame["features"] = rp.Tracks(rows["id"][mask], pixels, rows["u_right"][mask])
    return sequence


def render_inertial_run(directory, frame_count=None, binning=1) -> CameraSequence:
    """Stereo images of a room around a recorded path, with the recording's real IMU."""
    sequence, frames = load_directory(directory, "stereo"), []
    stamps, truth = sequence.stamps[:frame_count], sequence.truth[:frame_count]
    mean_force = truth[:, :3, :3] @ sequence.camera_from_imu[:3, :3]
    forces = sequence.imu.linear_acceleration[sequence.imu.stamps.searchsorted(stamps) - 1]
    truth = make_rotation_from_z(*np.einsum("nij,nj->i", mean_force, forces)).T @ truth
    low, high = truth[:, :3, 3].min(axis=0), truth[:, :3, 3].max(axis=0)
    truth[:, :3, 3] -= (*(low + high)[:2] / 2, low[2] - 1.0)
    world = World(make_room(*(high - low + 2 * _ROOM_MARGIN_M - (0, 0, 1.5))), texel=0.008)
    left = SimulatedCamera(752 // binning, 480 // binning, 400 / binning, np.eye(4))
    right = left.make_right_camera(_BASELINE_M)
    for stamp, pose in zip(stamps, truth, strict=True):
        images = [each.render_frame(world, pose, stamp).image for each in (left, right)]
        frames.append(dict(zip(("image", "right"), images, strict=True)))
    rig = {"baseline": _BASELINE_M}
    return dataclasses.replace(
        sequence, camera=rp.Camera(left.K), rig=rig, stamps=stamps, frames=frames, truth=truth
    )


def render_corridor_loop(seed=0) -> CameraSequence:
    """An RGB-D robot at 1 m/s around an 80 m loop, with bare walls and slipping wheels."""
    route, radius = Route(*[(22.0, 0.0), (2.0, 90.0), (14.0, 0.0), (2.0, 90.0)] * 2), 4 / math.pi
    length, width = 22.0 + 2 * radius, 14.0 + 2 * radius
    walls = make_room(length + _CORRIDOR_WIDTH_M, width + _CORRIDOR_WIDTH_M, 2.6, 11.0, width / 2)
    walls[1], walls[3] = (dataclasses.replace(walls[index], contrast=0.0) for index in (1, 3))
    core = Box(
        11.0, width / 2, (length - _CORRIDOR_WIDTH_M, width - _CORRIDOR_WIDTH_M, 2.6), contrast=3.0
    )
    world = World([*walls, core], texel=0.006, seed=seed)
    mounting = make_pose_deg(0.15, 0.0, 1.0) @ BODY_FROM_OPTICAL
    camera = SimulatedCamera(320, 240, 280.0, mounting, seed=seed)

    def compute_pose(seconds):  # averaged over 0.4 m, so that the yaw rate is continuous
        distances = seconds + np.linspace(-0.2, 0.2, 9)
        x, y, yaw = np.mean([route.get_planar_pose(each) for each in distances], axis=0)
        return make_pose_deg(x, y, yaw=yaw)

    stamps = np.arange(801) / 10
    poses = np.array([compute_pose(stamp) for stamp in stamps])
    frames = [
        camera.render_frame(world, *each)._asdict() for each in zip(poses, stamps, strict=True)
    ]
    wheels = WheelSimulator(1.04, 1.1, slip_intervals=((8.0, 9.5), (50.0, 51.0)), seed=seed)
    return CameraSequence(
        "corridor loop",
        "rgbd",
        rp.Camera(camera.K),
        {},
        stamps,
        frames,
        poses @ mounting,
        ImuSimulator(rate=100.0, seed=seed).simulate_samples(compute_pose, -0.3, 80.2),
        np.linalg.inv(mounting),
        wheels.simulate_poses(poses, stamps),
        mounting,
    )
