"""The live odometry node with an IMU, wheels, other tf publishers, ~/set_pose and a respawn."""

import pytest

pytest.importorskip("rclpy")

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.serialization import serialize_message

from ransac_perception.messages import builders, serialization
from support import room_drive as room
from support.room_messages import (
    make_camera_events,
    make_imu_events,
    make_static_tf,
    make_wheel_events,
    to_stamp,
)

NODE = "visual_odometry"
TYPES = {
    "image": serialization.IMAGE,
    "depth": serialization.IMAGE,
    "camera_info": serialization.CAMERA_INFO,
    "imu/gyro": serialization.IMU,
    "imu/accel": serialization.IMU,
    "prior/odom": serialization.ODOMETRY,
    "tf": serialization.TF,
}


class RoomSession:
    """Publishes the events up to each image, and waits for that frame's health."""

    def __init__(self, rig, *streams):
        self.rig = rig
        events = (event for stream in (make_camera_events(), *streams) for event in stream)
        # Motion messages lead, so that no frame waits for them.
        self.events = sorted(events, key=lambda e: e[0] - 0.03 * ("/" in e[1] or e[1] == "tf"))
        self.health = rig.record_statuses(f"/{NODE}/health")
        self.poses = rig.record_topic(f"/{NODE}/odom", serialization.ODOMETRY)
        self.transforms = rig.record_topic("/tf", serialization.TF, lambda m: m.transforms[0])
        self.start_node()

    def start_node(self):
        self.process = self.rig.start_node(NODE, mode="rgbd", deadline_ms=0)
        types = {f"/{port}": TYPES[port] for _, port, _ in self.events}
        self.rig.wait_for_subscribers(types | {"/tf_static": serialization.TF})
        self.rig.publish_message("/tf_static", serialization.TF, make_static_tf())
        # A stopped node still counts as a subscriber, so wait until the new one has discovered us.
        self.rig.wait_for_status("/image has a publisher")

    def process_frames(self, count):
        target = len(self.poses) + count
        while len(self.poses) < target:
            _, port, message = self.events.pop(0)
            expected = len(self.poses) + 1, len(self.health) + 1
            self.rig.publish_message(f"/{port}", TYPES[port], message)
            if port == "image":
                self.rig.wait_until(
                    lambda e=expected: len(self.poses) >= e[0] and len(self.health) >= e[1]
                )

    @property
    def position(self):
        position = self.poses[-1].pose.pose.position
        return np.array([position.x, position.y, position.z])


def test_split_imu_and_wheels_are_fused_and_set_pose_moves_the_origin(rig):
    session = RoomSession(rig, make_imu_events(is_split=True), make_wheel_events())
    session.process_frames(25)
    values = session.health[-1].values
    assert float(values["imu_used"]) == float(values["wheels_used"]) == 1
    np.testing.assert_allclose(session.position, room.compute_pose(24)[:3, 3], atol=0.05)
    assert "tf_conflict" not in session.health[-1].codes and len(session.transforms) > 20

    request = PoseWithCovarianceStamped()
    request.header.frame_id, request.pose.pose.position.y = "odom", 7.0
    topic, type_name = f"/{NODE}/set_pose", serialization.POSE_WITH_COVARIANCE
    rig.wait_for_subscribers({topic: type_name})
    rig.publish_message(topic, type_name, serialize_message(request))
    rig.spin_for(0.3)
    session.process_frames(1)
    np.testing.assert_allclose(session.position, (0.06, 7, 0), atol=0.02)


def test_edge_of_a_base_driver_is_left_to_it_and_defines_the_start(rig):
    offset, events = np.array([5.0, -2.0, 0.0]), []
    for index in range(8):
        pose, seconds = room.compute_pose(index), index / room.RATE_HZ
        pose[:3, 3] += offset
        message = builders.make_tf_message(to_stamp(seconds), {("odom", "base_link"): pose})
        events.append((seconds, "tf", message))
    session = RoomSession(rig, events)
    session.process_frames(8)
    rig.spin_for(0.3)
    assert len(session.transforms) == len(events)
    assert "tf_conflict" in session.health[-1].codes
    np.testing.assert_allclose(session.position, room.compute_pose(7)[:3, 3] + offset, atol=0.02)


def test_killed_node_continues_from_its_last_pose_but_an_interrupted_one_does_not(rig):
    session = RoomSession(rig)
    session.process_frames(10)
    position = session.position
    rig.kill_process(session.process)
    del session.events[:15]
    session.start_node()
    session.process_frames(1)
    np.testing.assert_allclose(session.position, position, atol=1e-6)
    assert position[0] > 0.5 and "restarted" in session.health[-1].codes

    assert session.process.send_interrupt() == 0
    session.start_node()
    session.process_frames(1)
    np.testing.assert_allclose(session.position, 0, atol=1e-6)
