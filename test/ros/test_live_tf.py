"""tf in a namespace, as Nav2 publishes it, and high-rate inputs."""

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")


import numpy as np

from ransac_perception.diagnostics.findings import Level
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.simulation.message_generator import TOPICS
from support.live import DRIVE, GROUND, ODOMETRY, NodeSession, make_records

INVERTED_LIDAR = make_pose_from_euler((0, 0, 0.8, np.pi, 0, 0))


def publish_static_tf(rig, namespace, pose=INVERTED_LIDAR):
    message = builders.make_tf_message(0, {("base_link", "lidar"): pose})
    rig.publish_message(f"{namespace}/tf_static", serialization.TF, message)


def make_room_scan():
    """A floor 0.8 m below an inverted lidar, and a ceiling 1.5 m above it."""
    xy = np.random.default_rng(0).uniform(-8, 8, (2, 20_000)).astype(np.float32)
    z = np.resize(np.float32([0.8, -1.5]), xy.shape[1])
    return make_cloud(builders.make_header(10**9, "lidar"), {"x": xy[0], "y": xy[1], "z": z})


@pytest.mark.parametrize(
    ("namespace", "points", "other_tf", "parameters"),
    [
        ("/robot1/front", "/points", ["", "/robot2"], {}),
        ("", "/robot1/lidar/points", ["/robot2"], {}),
        ("", "/points", [], {}),
        ("/robot2", "/points", ["", "/robot2"], {"tf_namespace": "robot1"}),
    ],
    ids=["node namespace", "input namespace", "only tf", "parameter"],
)
def test_inverted_lidar_uses_namespaced_tf(rig, namespace, points, other_tf, parameters):
    publish_static_tf(rig, "/robot1")
    for other in other_tf:
        publish_static_tf(rig, other, make_pose_from_euler((0, 0, 1.5, 0, 0, 0)))
    clouds = rig.record_topic(f"{namespace}/ground_removal/ground", serialization.CLOUD)
    health = rig.record_statuses(f"{namespace}/ground_removal/health")
    remaps = {"__ns": namespace or "/", "points": points}
    rig.start_node(GROUND, remaps=remaps, tf_wait_ms=2000, deadline_ms=0, **parameters)
    rig.wait_for_subscribers({points: serialization.CLOUD})
    rig.wait_until(
        lambda: clouds and health,
        lambda: rig.publish_message(points, serialization.CLOUD, make_room_scan()),
    )
    ground_z = np.frombuffer(clouds[0].data, np.float32)[2::3]
    assert len(ground_z) > 9000
    np.testing.assert_allclose(ground_z, 0.8)
    assert not [code for code in health[0].codes if "tf" in code]


def test_another_robots_tf_is_named_but_not_used(rig):
    publish_static_tf(rig, "/robot1")
    rig.start_node(GROUND, remaps={"__ns": "/robot2"})
    status = rig.wait_for_code(
        "tf_in_other_namespace",
        lambda: rig.publish_message("/robot2/points", serialization.CLOUD, make_room_scan()),
    )
    assert status.level >= Level.WARN
    assert "also published in /robot1" in status.text
    assert not rig.node.count_subscribers("/robot1/tf_static")


def test_odometry_moves_its_tf_output_to_a_namespace_that_appears_later(rig):
    transforms = rig.record_topic("/robot1/tf", serialization.TF)
    rig.start_node(ODOMETRY, remaps=TOPICS | {"__ns": "/robot1"}, deadline_ms=0)
    rig.wait_until(lambda: rig.node.count_subscribers("/tf_static"))
    rig.publish_records([DRIVE.make_static_transforms()._replace(topic="/robot1/tf_static")])
    indices = iter(range(10**6))
    rig.wait_until(
        lambda: transforms, lambda: rig.publish_records(make_records(ODOMETRY, next(indices)))
    )
    assert transforms[0].transforms[0].child_frame_id == "base_link"
    rig.wait_until(lambda: not rig.node.count_publishers("/tf"))


def test_no_sample_is_lost_while_the_node_is_blocked(rig):
    """Each transform is invalid, so that the node counts it."""
    rig.create_publisher("/tf", serialization.TF, depth=400)
    ground = NodeSession(rig, GROUND, faults={"delay_ms": 3000}).connect_inputs()
    rig.wait_for_subscribers({"/tf": serialization.TF})
    ground.publish_frame()
    rig.spin_for(0.5)
    invalid = builders.make_tf_message(0, {("base_link", "wheel"): np.full((4, 4), np.nan)})
    for _ in range(60):
        for _ in range(20):
            rig.publish_message("/tf", serialization.TF, invalid)
        rig.spin_for(0.02)
    rig.wait_for_status(lambda status: int(status.values["bad_messages"]) > 0)
    assert rig.wait_for_status("").values["bad_messages"] == "1200"
