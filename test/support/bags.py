"""Small simulated drives, and bags of every format written by the `rosbags` library."""

import csv
import dataclasses
import functools
import json
from types import SimpleNamespace

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ransac_perception.cli import main
from ransac_perception.messages import serialization
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.message_generator import make_demo_drive

FRAME_COUNT = 12


@functools.cache
def get_drive():
    camera = SimulatedCamera(480, 270, 320.0)
    lidar = SimulatedLidar(make_spinning_rays(32, columns=360))
    return dataclasses.replace(
        make_demo_drive(), frames=FRAME_COUNT, camera=camera, lidar=lidar, depth=True
    )


@functools.cache
def _render_records():
    return list(get_drive().generate_messages())


def get_records(*words):
    """The drive's messages on the topics that have one of `words`, or all of them."""
    return [r for r in _render_records() if not words or any(word in r.topic for word in words)]


def write_ros2_bag(path, messages, storage="MCAP", compression="NONE"):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        add_connection = functools.cache(
            functools.partial(writer.add_connection, typestore=serialization.load_typestore())
        )
        for topic, type_name, time, message in messages:
            data = (
                message
                if isinstance(message, bytes)
                else serialization.serialize_message(message, type_name)
            )
            writer.write(add_connection(topic, type_name), time, data)
    return path


def write_ros1_bag(path, messages, compression=None):
    noetic = get_typestore(Stores.ROS1_NOETIC)
    noetic.register(
        get_types_from_msg("geometry_msgs/TransformStamped[] transforms", serialization.TF)
    )
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        add_connection = functools.cache(functools.partial(writer.add_connection, typestore=noetic))
        for topic, type_name, time, message in messages:
            data = serialization.load_typestore().cdr_to_ros1(
                serialization.serialize_message(message, type_name), type_name
            )
            writer.write(add_connection(topic, type_name), time, data)
    return path


def read_bag(path):
    """Each topic's messages, decoded with only the definitions in the bag."""
    messages_by_topic = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            messages_by_topic.setdefault(connection.topic, []).append(message)
    return messages_by_topic


def run_replay(bag, directory, *arguments, exit_code=0):
    """Run the command, and read what it wrote."""
    assert main(["replay", str(bag), "-o", str(directory), *map(str, arguments)]) == exit_code
    return read_results(directory)


def read_results(directory):
    with (directory / "health.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    summary = json.loads((directory / "summary.json").read_text())
    tum = directory / "trajectory.tum"
    poses = np.loadtxt(tum, ndmin=2) if tum.exists() and tum.stat().st_size else np.empty((0, 8))
    return SimpleNamespace(summary=summary, nodes=summary["nodes"], rows=rows, poses=poses)


def convert_to_first_release(directory):
    """Reduce a run's results to the files and columns that the first release wrote."""
    for name in ".ransac_perception.json", "series.json":
        (directory / name).unlink(missing_ok=True)
    with (directory / "health.csv").open(newline="") as file:
        rows = [row[:11] for row in csv.reader(file)]
    with (directory / "health.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
