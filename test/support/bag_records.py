"""Scans and camera sequences as the messages that a robot would have recorded."""

import itertools

import numpy as np

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL
from ransac_perception.simulation.message_generator import START_STAMP_NS, MessageRecord

_PERIOD_NS = builders.NANOSECONDS_PER_SECOND // 10


def make_cloud_record(points, stamp, frame="lidar"):
    columns = dict(zip(("x", "y", "z", "intensity"), points.T, strict=False))
    return MessageRecord(
        "/points",
        serialization.CLOUD,
        stamp,
        make_cloud(builders.make_header(stamp, frame), columns),
    )


def make_scan_records(scans, count):
    """`count` scans at 10 Hz, cycling through `scans`."""
    for index, points in zip(range(count), itertools.cycle(scans)):
        yield make_cloud_record(points, START_STAMP_NS + index * _PERIOD_NS)


def compute_stamps(sequence):
    return [START_STAMP_NS + round(1e9 * (stamp - sequence.stamps[0])) for stamp in sequence.stamps]


def make_sequence_records(sequence):
    """A `support.camera_sequences.Sequence`, with base_link at the left camera."""
    rig, cameras = sequence.rig, {"left": sequence.camera}
    edges = {("base_link", "left"): BODY_FROM_OPTICAL}
    if rig:
        cameras["right"] = rig.get("right", sequence.camera)
    if "right_from_left" in rig:
        edges["left", "right"] = np.linalg.inv(rig["right_from_left"])
    yield MessageRecord(
        "/tf_static",
        serialization.TF,
        START_STAMP_NS,
        builders.make_tf_message(START_STAMP_NS, edges),
    )
    for stamp, frame in zip(compute_stamps(sequence), sequence.frames, strict=True):
        for (side, camera), key in zip(cameras.items(), ("image", "right"), strict=False):
            header, size = builders.make_header(stamp, side), frame[key].shape[::-1]
            baseline = rig.get("baseline", 0.0) if side == "right" else 0.0
            info = builders.make_camera_info(header, size, camera.K, camera.distortion, baseline)
            yield MessageRecord(f"/{side}/camera_info", serialization.CAMERA_INFO, stamp, info)
            yield MessageRecord(
                f"/{side}/image",
                serialization.IMAGE,
                stamp,
                builders.make_image(header, frame[key], "mono8"),
            )
        if "depth" in frame:
            depth = builders.make_image(
                builders.make_header(stamp, "left"), frame["depth"], "32FC1"
            )
            yield MessageRecord("/depth/image", serialization.IMAGE, stamp, depth)
        if "points" in frame:
            yield make_cloud_record(frame["points"], stamp, "left")
