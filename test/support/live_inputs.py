"""Serialised input for live nodes: real data if available, else simulated; and outliers only."""

import dataclasses
import functools
import struct
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.message_generator import (
    START_STAMP_NS,
    TOPICS,
    MessageRecord,
    make_demo_drive,
)
from support import camera_sequences
from support.data import DATA_DIRECTORY

REMAPS = TOPICS | {"features": "/features"}
_CLOUD_POINT_COUNT = 131_072  # 2 MB
_IMAGE_SIZE_PX = (1241, 376)
_K = np.array([[718.0, 0, 620], [0, 718, 188], [0, 0, 1]])


class SerializedInput(NamedTuple):
    topic: str
    type: str
    data: bytes


@dataclasses.dataclass(frozen=True)
class InputStream:
    """Frames that play forward and backward in turn, with stamps that increase at 10 Hz."""

    frames: list[list[SerializedInput]]

    @property
    def topic_types(self) -> dict[str, str]:
        return {message.topic: message.type for message in self.frames[0]}

    def make_frame_messages(self, index: int, stamp: int | None = None) -> list[MessageRecord]:
        if stamp is None:
            stamp = START_STAMP_NS + index * NANOSECONDS_PER_SECOND // 10
        last = len(self.frames) - 1
        return [
            MessageRecord(topic, type_name, stamp, replace_serialized_stamp(data, stamp))
            for topic, type_name, data in self.frames[last - abs(index % (2 * last) - last)]
        ]


def replace_serialized_stamp(data: bytes, stamp: int) -> bytes:
    """`data` is a little-endian CDR message that starts with a header."""
    packed_stamp = struct.pack("<iI", *divmod(stamp, NANOSECONDS_PER_SECOND))
    return b"".join([data[:4], packed_stamp, memoryview(data)[12:]])


def _serialize_input(port: str, type_name: str, message: builders.Message) -> SerializedInput:
    data = bytes(serialization.serialize_message(message, type_name))
    return SerializedInput(REMAPS[port], type_name, data)


def _serialize_cloud(port: str, names: list[str], rows: np.ndarray) -> SerializedInput:
    columns = dict(zip(names, rows.astype(np.float32).T, strict=True))
    cloud = make_cloud(builders.make_header(0, "sensor"), columns)
    return _serialize_input(port, serialization.CLOUD, cloud)


def _serialize_camera_info(
    prefix: str, size: tuple[int, int], k: np.ndarray, baseline: float
) -> SerializedInput:
    header = builders.make_header(0, f"{prefix}optical")
    info = builders.make_camera_info(header, size, k, baseline=baseline if prefix else 0.0)
    return _serialize_input(f"{prefix}camera_info", serialization.CAMERA_INFO, info)


def make_scan_stream(clouds: list[np.ndarray]) -> InputStream:
    """Each cloud is (N, 4): x, y, z and intensity."""
    names = ["x", "y", "z", "intensity"]
    return InputStream([[_serialize_cloud("points", names, cloud)] for cloud in clouds])


def make_stereo_stream(
    pairs: list[tuple[np.ndarray, np.ndarray]], k: np.ndarray, baseline: float
) -> InputStream:
    def serialize_view(prefix: str, image: np.ndarray) -> list[SerializedInput]:
        message = builders.make_image(builders.make_header(0, f"{prefix}optical"), image, "mono8")
        info = _serialize_camera_info(prefix, image.shape[::-1], k, baseline)
        return [info, _serialize_input(f"{prefix}image", serialization.IMAGE, message)]

    return InputStream(
        [serialize_view("", left) + serialize_view("right/", right) for left, right in pairs]
    )


def load_real_scans(data: Path) -> InputStream:
    paths = sorted(data.glob("lidar/kitti*.npz"))
    return make_scan_stream([np.load(path)["points"] for path in paths])


def load_real_stereo(data: Path) -> tuple[InputStream, np.ndarray]:
    """A KITTI sequence and its ground-truth poses."""
    sequence = camera_sequences.load_sequence("kitti06_stereo", data)
    pairs = [(frame["image"], frame["right"]) for frame in sequence.frames]
    return make_stereo_stream(pairs, sequence.camera.K, sequence.rig["baseline"]), sequence.truth


@functools.cache
def simulate_stereo(frame_count: int) -> tuple[InputStream, np.ndarray]:
    """The start of the demo's drive and its ground-truth poses."""
    drive = make_demo_drive()
    cameras = drive.camera, drive.camera.make_right_camera(drive.baseline)
    poses = [drive.get_pose(index) for index in range(frame_count)]
    pairs = [
        tuple(camera.render_frame(drive.world, pose).image for camera in cameras) for pose in poses
    ]
    return make_stereo_stream(pairs, drive.camera.K, drive.baseline), np.array(poses)


@functools.cache
def load_typical_scans() -> InputStream:
    if DATA_DIRECTORY.is_dir():
        return load_real_scans(DATA_DIRECTORY)
    drive = make_demo_drive()
    lidar = SimulatedLidar(make_spinning_rays(64, columns=_CLOUD_POINT_COUNT // 64))
    scans = (lidar.simulate_scan(drive.world, drive.get_pose(index)) for index in range(10))
    return make_scan_stream([np.column_stack([scan.points, scan.intensity]) for scan in scans])


@functools.cache
def load_typical_stereo() -> tuple[InputStream, np.ndarray]:
    return load_real_stereo(DATA_DIRECTORY) if DATA_DIRECTORY.is_dir() else simulate_stereo(50)


def make_outlier_scans() -> InputStream:
    """Points distributed uniformly in a box around the sensor."""
    clouds = np.random.default_rng(0).uniform(-1, 1, (10, _CLOUD_POINT_COUNT, 4))
    return make_scan_stream(list(clouds * (40, 40, 3, 1)))


def make_outlier_stereo() -> InputStream:
    """Textured pairs with valid disparity, and no correspondences between frames."""
    noise = np.random.default_rng(0).integers(0, 256, (20, *_IMAGE_SIZE_PX[::-1]), np.uint8)
    images = [cv2.equalizeHist(cv2.GaussianBlur(image, (0, 0), 2)) for image in noise]
    return make_stereo_stream([(image, np.roll(image, -20, axis=1)) for image in images], _K, 0.5)


def make_outlier_matches() -> InputStream:
    """1200 random 2D-3D matches in each frame."""
    low, high = (0, 0, -10, -3, 4), (*_IMAGE_SIZE_PX, 10, 3, 40)
    frames = np.random.default_rng(0).uniform(low, high, (10, 1200, 5))
    info = _serialize_camera_info("", _IMAGE_SIZE_PX, _K, 0.0)
    return InputStream(
        [[info, _serialize_cloud("features", list("uvxyz"), rows)] for rows in frames]
    )
