"""Rendered RGB-D scenes with revisits, and the errors of what `VisualSlam` makes of them."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ransac_perception.messages import builders, serialization
from ransac_perception.relocalization.segment import compute_offsets
from ransac_perception.relocalization.visual_slam import VisualSlam
from ransac_perception.simulation import raycast
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL, SimulatedCamera
from ransac_perception.simulation.message_generator import START_STAMP_NS, MessageRecord
from ransac_perception.simulation.street import Route
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room

CAMERA = SimulatedCamera(320, 240, 220.0, make_pose_deg(0.2, 0.0, 0.8) @ BODY_FROM_OPTICAL)
BASELINE_M = 0.15
FRAME_PERIOD_S = 0.1
ROOM_RADIUS_M = 1.5
ROOM_LAP_FRAMES = 80
AISLE_SPACING_M = 5.0
AISLE_LENGTH_M = 10.0
# Frames 0 to 9 of the room in rgbd mode. Never regenerate it: it stands for users' saved maps.
VERSION_1_MAP = Path(__file__).parents[1] / "relocalization/room_version_1.map"


class PoseError(NamedTuple):
    distance: float  # metres
    angle: float  # degrees


def compute_pose_error(pose, expected):
    distance, angle = compute_offsets(np.ascontiguousarray(pose), np.ascontiguousarray(expected))
    return PoseError(distance, float(np.degrees(angle)))


def make_slam(mode="rgbd", **keywords):
    rig = {"baseline": BASELINE_M} if mode == "stereo" else {}
    return VisualSlam(CAMERA.K, mode, base_from_camera=CAMERA.base_from_camera, **rig, **keywords)


@functools.cache
def make_furnished_room(seed=0):
    rng = np.random.default_rng(seed)
    furniture = [
        Box(
            3.3 * np.cos(angle),
            ROOM_RADIUS_M + 3.3 * np.sin(angle),
            tuple(rng.uniform(0.5, 1.3, 3)),
        )
        for angle in rng.uniform(0, 2 * np.pi, 10)
    ]
    return World(make_room(9, 9, 3, y=ROOM_RADIUS_M) + furniture, texel=0.008, seed=seed)


def get_room_pose(index, radius=ROOM_RADIUS_M):
    """The base at frame `index` of a circle around the room's centre. Frame 0 is the origin."""
    angle = 2 * np.pi * index / ROOM_LAP_FRAMES
    position = radius * np.sin(angle), ROOM_RADIUS_M - radius * np.cos(angle)
    return make_pose_deg(*position, yaw=np.degrees(angle))


@functools.cache
def render_room_frame(index, mode="rgbd", radius=ROOM_RADIUS_M, seed=0):
    """The keywords of `track` at `get_room_pose(index, radius)`."""
    return render_frame(make_furnished_room(seed), get_room_pose(index, radius), index, mode)


def get_room_stamp(index):
    return START_STAMP_NS + index * round(FRAME_PERIOD_S * builders.NANOSECONDS_PER_SECOND)


def make_static_transforms():
    return builders.make_tf_message(0, {("base_link", "optical"): CAMERA.base_from_camera})


def make_room_records(index, stamp):
    """The messages of the room's frame `index`, on the node's default topics."""
    frame, header = (
        render_room_frame(index % ROOM_LAP_FRAMES),
        builders.make_header(stamp, "optical"),
    )
    info = builders.make_camera_info(header, (CAMERA.width, CAMERA.height), CAMERA.K)
    image, depth = (
        builders.make_image(header, frame["image"], "mono8"),
        builders.make_image(header, frame["depth"], "32FC1"),
    )
    return [
        MessageRecord("/camera_info", serialization.CAMERA_INFO, stamp, info),
        MessageRecord("/image", serialization.IMAGE, stamp, image),
        MessageRecord("/depth", serialization.IMAGE, stamp, depth),
    ]


def render_frame(world, pose, index, mode="rgbd"):
    time = index * FRAME_PERIOD_S
    image, depth = CAMERA.render_frame(world, pose, time)
    if mode == "stereo":
        right = CAMERA.make_right_camera(BASELINE_M).render_frame(world, pose, time).image
        return {"image": image, "right": right}
    if mode == "lidar":
        rows, columns = np.mgrid[1 : CAMERA.height : 4, 1 : CAMERA.width : 2].reshape(2, -1)
        rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(CAMERA.K).T
        return {"image": image, "points": rays * depth[rows, columns, None]}
    return {"image": image, "depth": depth} if mode == "rgbd" else {"image": image}


@functools.cache
def make_warehouse(has_identical_bays=False):
    """Aisles along x at multiples of `AISLE_SPACING_M`, identical to the last texel."""
    rng = np.random.default_rng(0)
    bays = np.arange(1.25, AISLE_LENGTH_M, 2.5)
    sizes = rng.uniform((1.8, 1.4, 2.0), (2.4, 2.2, 3.0), (len(bays), 3))
    looks = rng.uniform((100, 38, 0), (165, 38, raycast.TEXELS), (len(bays), 3))
    if has_identical_bays:
        sizes[:], looks[:] = sizes[0], looks[0]
    rack_positions = (np.arange(-3, 7) + 0.5) * AISLE_SPACING_M
    racks = [
        Box(x, y, tuple(size)) for y in rack_positions for x, size in zip(bays, sizes, strict=True)
    ]
    hall = make_room(AISLE_LENGTH_M + 12, 100, 3.5, x=AISLE_LENGTH_M / 2)
    world = World(racks + hall, texel=AISLE_SPACING_M / raycast.TEXELS)  # the floor repeats too
    world._table[: len(racks), raycast.BRIGHTNESS :] = np.tile(looks, (len(rack_positions), 1))
    return world


def make_warehouse_poses(turns, step=0.25):
    """Along one aisle from the origin, then a U-turn into each of the aisle offsets `turns`."""
    legs = [(AISLE_LENGTH_M, 0)]
    for index, offset in enumerate(turns):
        quarter = np.pi * AISLE_SPACING_M / 4, 90 * np.sign(offset) * (-1) ** index
        legs += [quarter, ((abs(offset) - 1) * AISLE_SPACING_M + 1e-9, 0), quarter, legs[0]]
    route = Route(*legs)
    planar_poses = map(route.get_planar_pose, np.arange(0, route.length, step))
    return [make_pose_deg(x, y, yaw=yaw) for x, y, yaw in planar_poses]
