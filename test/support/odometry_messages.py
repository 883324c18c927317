"""A short simulated drive as messages by port, and a host that runs pipelines on them."""

import copy
import dataclasses
import functools
import math

import numpy as np

from ransac_perception.diagnostics.findings import Level
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import read_pose_vector
from ransac_perception.pipelines.registry import get_pipeline_type
from ransac_perception.simulation.message_generator import TOPICS, make_demo_drive
from ransac_perception.simulation.street import Route, make_street

FRAME_COUNT = 12
PORTS = {topic: port for port, topic in TOPICS.items()}
ROUTE = Route((1, 0), (20, 60), (20, 0))
DRIVE = dataclasses.replace(
    make_demo_drive(),
    world=make_street(ROUTE, traffic=0),
    route=ROUTE,
    frames=FRAME_COUNT,
    depth=True,
    speed=4.0,
)


def make_port_messages(drive):
    """One {port: message} for each frame."""
    return [
        {
            PORTS[record.topic]: record.message
            for record in drive.make_frame_messages(i)
            if record.topic in PORTS
        }
        for i in range(drive.frames)
    ]


render_frames = functools.cache(lambda: make_port_messages(DRIVE))


def make_frames():
    return copy.deepcopy(render_frames())


def make_pipeline(name="visual_odometry", **settings):
    pipeline_type = get_pipeline_type(name)
    return pipeline_type(pipeline_type.config_type().apply_changes(settings))


def run_pipeline(frames, pipeline=None, tf=DRIVE.make_static_transforms().message, **settings):  # noqa: B008
    """Each frame's health, with its outputs as `messages`, serialised and deserialised."""
    pipeline, results = pipeline or make_pipeline(**settings), []

    def drain_results(now):
        for result in iter(lambda: pipeline.process_next_frame(now), None):
            types = {topic: pipeline.outputs[topic].type for topic in result.outputs}
            result.health.messages = {
                topic: serialization.deserialize_message(
                    serialization.serialize_message(encode(), types[topic]), types[topic]
                )
                for topic, encode in result.outputs.items()
            }
            results.append(result.health)

    if tf:
        pipeline.push_message("/tf_static", tf, 0.0)
    for i, frame in enumerate(frames):
        for port, message in frame.items():
            if port in pipeline.get_input_ports():
                pipeline.push_message(port, message, i / 10)
        drain_results(i / 10)
    drain_results(math.inf)
    return results


def get_pose(health):
    pose = health.messages["~/pose"].pose
    return make_pose_from_vector(read_pose_vector(pose.position, pose.orientation))


def assert_follows_truth(results, first=0, tolerance=0.06):
    truth = np.linalg.inv(DRIVE.get_pose(first)) @ DRIVE.get_pose(FRAME_COUNT - 1)
    assert truth[0, 3] > 1 and truth[1, 0] > 0.05  # forward, and turning left
    np.testing.assert_allclose(get_pose(results[-1])[:3, 3], truth[:3, 3], atol=tolerance)
    np.testing.assert_allclose(get_pose(results[-1])[:3, :3], truth[:3, :3], atol=0.01)
    assert results[-1].level == Level.OK, results[-1].reason


def assert_reason(results, text, level=Level.ERROR):
    assert results[-1].level == level
    assert text in results[-1].reason
    assert level < Level.ERROR or "~/pose" not in results[-1].messages


def remove_ports(frames, *ports):
    return [{port: m for port, m in frame.items() if port not in ports} for frame in frames]


def replace_stamps(frames, stamps):
    frames = copy.deepcopy(frames)
    for frame, stamp in zip(frames, stamps, strict=True):
        for message in frame.values():
            message.header = builders.make_header(stamp, message.header.frame_id)
    return frames


def get_codes(health):
    return {finding.code for finding in health.findings}


def make_wheel_message(index, frame_id="wheels", origin=None, twist=(0,) * 6):
    """Exact wheel odometry at a frame index, with zero covariances."""
    pose = DRIVE.get_pose(index) if origin is None else origin @ DRIVE.get_pose(index)
    header, zeros = builders.make_header(DRIVE.get_stamp(index), frame_id), np.zeros((6, 6))
    return builders.make_odometry(header, "base_link", pose, zeros, np.array(twist, float), zeros)
