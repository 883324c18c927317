"""Overload, unpaired frames, repeated or unordered stamps, and delayed transforms."""

import pytest

pytest.importorskip("rclpy")

import numpy as np
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Trigger

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import get_stamp
from ransac_perception.simulation.world import make_pose_deg
from support.live import CAMERA_INFOS, DRIVE, GROUND, ODOMETRY, RIGHT, NodeSession, make_records


@pytest.fixture
def poses(rig):
    return rig.record_topic("/visual_odometry/odom", serialization.ODOMETRY)


@pytest.fixture
def tf():
    pytest.importorskip("tf2_msgs")


def compute_speed(odometry):
    linear = odometry.twist.twist.linear
    return np.linalg.norm([linear.x, linear.y, linear.z])


def wait_for_pose(rig, poses, frame):
    return rig.wait_until(lambda: [p for p in poses if get_stamp(p) == DRIVE.get_stamp(frame)])[-1]


def test_overloaded_node_skips_to_the_newest_frame_and_serves_requests(rig):
    ground = NodeSession(rig, GROUND, faults={"delay_ms": 500}).connect_inputs()
    ground.process_frame()  # messages that overflow before the first one cannot be counted

    def publish_burst():
        for _ in range(4):
            rig.publish_records(make_records(GROUND, 0, DRIVE.get_stamp(ground.frame_count)))
            ground.frame_count += 1
            rig.spin_for(0.01)

    assert rig.wait_for_status("frames, as they come faster", publish_burst).level >= Level.WARN
    assert rig.get_parameter("/ground_removal", "deadline_ms", publish_burst) == 0.0
    assert rig.call_service("/ground_removal/reset", Trigger, publish_burst).success

    last = DRIVE.get_stamp(ground.frame_count - 1)
    rig.wait_until(lambda: ground.health[-1].stamp == last)
    stamps = [health.stamp for health in ground.health]
    assert stamps == sorted(stamps)
    assert len(stamps) < ground.frame_count / 2
    counts = rig.wait_for_status("no messages").values
    assert int(counts["frames"]) == len(stamps)
    assert sum(int(counts[key]) for key in ("frames", "skipped", "lost")) == ground.frame_count
    assert int(counts["skipped"]) > int(counts["lost"])


def test_stalled_frame_is_not_reported_as_input_timeout(rig):
    ground = NodeSession(rig, GROUND, faults={"delay_ms": 4000}).connect_inputs()
    status = rig.wait_for_status("processing has been blocked", ground.publish_frame)
    assert status.level == Level.ERROR
    assert "no messages" not in status.text


def test_budget_is_derived_from_the_input_period(rig):
    ground = NodeSession(rig, GROUND, deadline_ms=-1).connect_inputs()
    assert float(ground.process_frames(4)[-1].values["budget_ms"]) == pytest.approx(80, abs=0.01)


def test_dropped_right_image_and_single_camera_info_are_tolerated(rig, poses):
    odometry = NodeSession(rig, ODOMETRY).connect_inputs()
    odometry.process_frame()
    odometry.process_frames(4, without=CAMERA_INFOS)
    assert RIGHT in odometry.process_frame(without=(RIGHT, *CAMERA_INFOS)).text
    after = odometry.process_frames(4, without=CAMERA_INFOS)
    assert [health.stamp for health in after] == [DRIVE.get_stamp(frame) for frame in range(6, 10)]
    assert not any(RIGHT in health.text for health in after)
    assert wait_for_pose(rig, poses, 9).pose.pose.position.x == pytest.approx(
        0.9 * DRIVE.speed, abs=0.1
    )


@pytest.mark.parametrize("with_clock", [False, True])
def test_output_resumes_when_a_bag_loops(rig, poses, tf, with_clock):
    rig.publish_records([DRIVE.make_static_transforms()])
    odometry = NodeSession(rig, ODOMETRY, use_sim_time=with_clock, tf_wait_ms=2000).connect_inputs()
    rig.wait_for_subscribers({"/tf_static": serialization.TF})
    clock = rig.node.create_publisher(Clock, "/clock", 1) if with_clock else None
    for _ in range(2):
        odometry.frame_count = 0
        for frame in range(8):
            if clock:
                clock.publish(Clock(clock=Time(nanoseconds=DRIVE.get_stamp(frame)).to_msg()))
            health = odometry.process_frame()
    assert "tf" not in health.text
    rig.wait_until(lambda: [get_stamp(p) for p in poses].count(DRIVE.get_stamp(7)) == 2)
    assert [get_stamp(p) for p in poses[-6:]] == [DRIVE.get_stamp(frame) for frame in range(2, 8)]
    assert max(map(compute_speed, poses)) < 1.5 * DRIVE.speed


def test_zero_repeated_and_out_of_order_stamps(rig, poses):
    odometry = NodeSession(rig, ODOMETRY).connect_inputs()
    odometry.process_frames(4)
    odometry.process_frame(stamp=DRIVE.get_stamp(3))
    odometry.process_frame()
    odometry.process_frame(stamp=DRIVE.get_stamp(4))
    odometry.process_frame()
    odometry.process_frame(stamp=0)
    odometry.process_frames(3)
    assert wait_for_pose(rig, poses, 11).pose.pose.position.x == pytest.approx(
        1.1 * DRIVE.speed, abs=0.2
    )
    assert max(map(compute_speed, poses)) < 3.5 * DRIVE.speed


def test_frame_waits_for_delayed_tf(rig, tf):
    ground = NodeSession(rig, GROUND, tf_wait_ms=2000).connect_inputs()
    rig.wait_for_subscribers({"/tf": serialization.TF})
    for frame in range(4):
        ground.publish_frame()
        rig.spin_for(0.05)
        tilted = DRIVE.lidar.base_from_lidar @ make_pose_deg(pitch=0.1 * frame)
        edges = {("base_link", "lidar"): tilted}
        rig.publish_message(
            "/tf", serialization.TF, builders.make_tf_message(DRIVE.get_stamp(frame), edges)
        )
        rig.wait_until(lambda: len(ground.health) == ground.frame_count)
    assert [health.stamp for health in ground.health] == [DRIVE.get_stamp(i) for i in range(4)]
    assert not any("tf" in health.text for health in ground.health)


def test_missing_tf_edge_is_reported_while_services_respond(rig, tf):
    rig.publish_message(
        "/tf_static",
        serialization.TF,
        builders.make_tf_message(0, {("base_link", "imu"): np.eye(4)}),
    )
    ground = NodeSession(rig, GROUND).connect_inputs()
    status = rig.wait_for_status("tf has no edge base_link -> lidar", ground.publish_frame)
    assert status.level >= Level.WARN
    assert rig.get_parameter("/ground_removal", "base_frame", ground.publish_frame) == "base_link"
    assert ground.health


def test_node_runs_without_tf2_msgs(rig, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tf2_msgs'] = None")
    environment = {"PYTHONPATH": f"{tmp_path}:{rig.environment['PYTHONPATH']}"}
    poses = rig.record_topic("/visual_odometry/odom", serialization.ODOMETRY)
    odometry = NodeSession(rig, ODOMETRY, environment=environment).connect_inputs()
    assert odometry.process_frames(3)[-1].level == Level.OK
    assert wait_for_pose(rig, poses, 2).child_frame_id == "base_link"
    assert not rig.node.count_subscribers("/tf")
