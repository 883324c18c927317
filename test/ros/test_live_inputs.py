"""A node reports why its input is missing, incomplete or mistimed."""

import pytest

pytest.importorskip("rclpy")

import signal

import numpy as np
from rclpy.utilities import get_rmw_implementation_identifier
from rosgraph_msgs.msg import Clock

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import serialization
from ransac_perception.messages.point_cloud import make_cloud
from support.live import (
    CAMERA_INFOS,
    GROUND,
    LEFT,
    ODOMETRY,
    POINTS,
    RIGHT,
    NodeSession,
    make_records,
    replace_stamp,
)


def is_processing(status):
    return status.level < Level.ERROR and "rate_hz" in status.values


def test_missing_publisher_idle_publisher_and_timeout_have_distinct_statuses(rig):
    rig.create_publisher("/elsewhere/cloud", serialization.CLOUD)
    ground = NodeSession(rig, GROUND)
    status = rig.wait_for_status("/elsewhere/cloud")
    assert status.name == "/ground_removal: health"
    assert status.level == Level.ERROR
    assert f"no publisher on {POINTS}" in status.text
    assert "/ground_removal/ground" not in status.text

    ground.connect_inputs()
    assert rig.wait_for_status(f"{POINTS} has a publisher, but no messages").level == Level.ERROR
    rig.wait_for_status(is_processing, ground.publish_frame)
    status = rig.wait_for_status(f"no messages on {POINTS} for")
    assert (status.level, status.values["state"]) == (Level.ERROR, "no input")
    rig.wait_for_status(f"no messages on {POINTS} for")
    assert ground.process.log.count(f"no messages on {POINTS} for") == 1
    rig.wait_for_status(is_processing, ground.publish_frame)


def test_unsynchronized_stamps_are_reported(rig):
    odometry = NodeSession(rig, ODOMETRY).connect_inputs()

    def publish_with_offset():
        right = next(r for r in make_records(ODOMETRY, odometry.frame_count) if r.topic == RIGHT)
        rig.publish_records([replace_stamp(right, right.stamp + 40_000_000)])
        odometry.publish_frame(without=[RIGHT])

    status = rig.wait_for_status("stamps never pair", publish_with_offset)
    assert status.level == Level.ERROR
    assert RIGHT in status.text


def test_wrong_topic_type_is_reported(rig):
    rig.create_publisher(POINTS, serialization.FLOAT32)
    NodeSession(rig, GROUND)
    assert (
        serialization.CLOUD in rig.wait_for_status(f"{POINTS} carries {serialization.FLOAT32}").text
    )


def test_qos_matches_each_publisher(rig):
    odometry = NodeSession(rig, ODOMETRY)
    rig.wait_for_status("no publisher")
    for topic in (LEFT, RIGHT):
        rig.create_publisher(topic, serialization.IMAGE, reliability="best_effort")
    for topic in CAMERA_INFOS:
        rig.create_publisher(topic, serialization.CAMERA_INFO, durability="transient_local")
    rig.publish_records(
        record for record in make_records(ODOMETRY, 0) if record.topic in CAMERA_INFOS
    )
    poses = rig.record_topic("/visual_odometry/odom", serialization.ODOMETRY)
    rig.wait_until(lambda: len(poses) > 3, lambda: odometry.publish_frame(without=CAMERA_INFOS))
    requested = {
        topic: rig.node.get_subscriptions_info_by_topic(topic)[0].qos_profile.reliability.short_key
        for topic in (LEFT, CAMERA_INFOS[0])
    }
    assert requested == {LEFT: "best_effort", CAMERA_INFOS[0]: "reliable"}


def test_incompatible_qos_override_names_topic_and_policy(rig):
    rig.create_publisher(POINTS, serialization.CLOUD, reliability="best_effort")
    override = f"qos_overrides.{POINTS}.subscription.reliability"
    NodeSession(rig, GROUND, **{override: "reliable"})
    status = rig.wait_for_status(f"incompatible QoS on {POINTS}")
    assert status.level == Level.ERROR
    assert f"set {override} to best_effort" in status.text


def test_transport_losses_are_counted_separately_from_skipped_frames(rig):
    if "fast" not in get_rmw_implementation_identifier():
        pytest.skip("needs Fast DDS's shared-memory transport")
    rig.create_publisher(POINTS, serialization.CLOUD, reliability="best_effort")
    ground = NodeSession(rig, GROUND).connect_inputs()
    rig.wait_until(lambda: ground.health, ground.publish_frame)
    header = make_records(GROUND, 0)[0].message.header
    large = make_cloud(header, dict.fromkeys("xyz", np.ones(1_000_000, np.float32)))

    ground.process.popen.send_signal(signal.SIGSTOP)
    for _ in range(6):  # more than the segment holds, and fewer than the node's queue does
        rig.publish_message(POINTS, serialization.CLOUD, large)
    ground.process.popen.send_signal(signal.SIGCONT)
    status = rig.wait_for_status(f"on {POINTS} were lost in transport", ground.publish_frame)
    assert status.level >= Level.WARN
    assert "shared-memory segment" in status.text
    assert int(status.values["lost"]) >= 3


def test_sim_time_without_clock_is_reported(rig):
    ground = NodeSession(rig, GROUND, use_sim_time=True).connect_inputs()
    ground.process_frame()
    assert rig.wait_for_status("nothing publishes /clock", ground.publish_frame).level >= Level.WARN

    publisher = rig.node.create_publisher(Clock, "/clock", 1)
    clock = Clock()
    clock.clock.sec = 1234

    def publish_with_clock():
        publisher.publish(clock)
        ground.publish_frame(stamp=1234 * 10**9)

    rig.wait_for_status(
        lambda status: status.level == Level.OK and status.stamp == 1234 * 10**9, publish_with_clock
    )
