"""Publish a short simulated drive to a live node, one frame at a time."""

import copy
import dataclasses
import functools
import time

from ransac_perception.messages import builders
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.message_generator import (
    GROUND_TRUTH_TOPIC,
    TOPICS,
    make_demo_drive,
)

FRAME_COUNT = 16
GROUND = "ground_removal"
ODOMETRY = "visual_odometry"
TRACKER = "feature_tracker"
POINTS = TOPICS["points"]
LEFT = TOPICS["image"]
RIGHT = TOPICS["right/image"]
CAMERA_INFOS = TOPICS["camera_info"], TOPICS["right/camera_info"]
DRIVE = dataclasses.replace(
    make_demo_drive(), lidar=SimulatedLidar(make_spinning_rays(32, columns=360))
)


@functools.cache
def _render_frame(index):
    records = DRIVE.make_frame_messages(index)
    return [record for record in records if record.topic != GROUND_TRUTH_TOPIC]


def make_records(node, index, stamp=None, without=()):
    """The inputs of `node` in frame `index`. The drive reverses every `FRAME_COUNT` frames."""
    stamp = DRIVE.get_stamp(index) if stamp is None else stamp
    drive_index = FRAME_COUNT - abs(index % (2 * FRAME_COUNT) - FRAME_COUNT)
    return [
        replace_stamp(record, stamp)
        for record in _render_frame(drive_index)
        if (record.topic == POINTS) == (node == GROUND) and record.topic not in without
    ]


def replace_stamp(record, stamp):
    message = copy.copy(record.message)
    message.header = builders.make_header(stamp, message.header.frame_id)
    return record._replace(stamp=stamp, message=message)


class NodeSession:
    """One node. Its deadline is off, so that no result depends on the machine's load."""

    def __init__(self, rig, name, *arguments, **options):
        self.rig, self.name, self.frame_count = rig, name, 0
        self.health = rig.record_statuses(f"/{name}/health")
        options = {"remaps": TOPICS, "deadline_ms": 0} | options
        self.process = rig.start_node(name, *arguments, **options)

    def connect_inputs(self):
        self.rig.wait_for_subscribers({r.topic: r.type for r in make_records(self.name, 0)})
        return self

    def publish_frame(self, **options):
        """Publish the next frame. `options` are those of `make_records`."""
        self.rig.publish_records(make_records(self.name, self.frame_count, **options))
        self.frame_count += 1

    def publish_current_frame(self):
        """Stamp the next frame with the system time, which an OK on /diagnostics requires."""
        self.publish_frame(stamp=time.time_ns())

    def publish_at_rate(self, rate_hz, count, drop_every=0):
        """Publish `count` current frames, of which every `drop_every`-th is omitted."""
        for index in range(FRAME_COUNT + 1):
            _render_frame(index)  # in advance, since it takes longer than a period
        start_ns = time.time_ns()
        for index in range(1, count + 1):
            stamp = start_ns + round(1e9 * index / rate_hz)
            self.rig.spin_for(max((stamp - time.time_ns()) / 1e9, 0.002))
            if not drop_every or index % drop_every:
                self.publish_frame(stamp=stamp)

    def process_frame(self, **options):
        """Publish the next frame, and return its health."""
        start = len(self.health)
        self.publish_frame(**options)
        return self.rig.wait_until(lambda: self.health[start:])[0]

    def process_frames(self, count, **options):
        return [self.process_frame(**options) for _ in range(count)]
