"""The outputs of live nodes are complete, correct and equal to replay's."""

import pytest

pytest.importorskip("rclpy")

import time
import types

import cv2
import numpy as np
from std_msgs.msg import Header

from benchmark.live import record_live_poses
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.diagnostics.findings import Level
from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import get_stamp, make_tf_message
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type
from support import live_inputs
from support.live import (
    CAMERA_INFOS,
    DRIVE,
    GROUND,
    LEFT,
    ODOMETRY,
    POINTS,
    RIGHT,
    NodeSession,
    make_records,
)


def test_every_real_scan_is_published(rig, data):
    stream = live_inputs.load_real_scans(data)
    received = [
        rig.record_topic(
            f"/ground_removal/{part}", serialization.CLOUD, lambda m: (get_stamp(m), m.width)
        )
        for part in ("ground", "obstacles")
    ]
    ground = NodeSession(rig, GROUND).connect_inputs()
    sent = []
    for index in range(30):
        (record,) = stream.make_frame_messages(index, time.time_ns())
        sent.append(
            (
                record.stamp,
                serialization.deserialize_message(record.message, serialization.CLOUD).width,
            )
        )
        rig.publish_records([record])
        rig.spin_for(0.1)
        rig.wait_until(lambda: all(len(clouds) == len(sent) for clouds in received))
    for (stamp, points), on_ground, off_ground in zip(sent, *received, strict=True):
        assert on_ground[0] == off_ground[0] == stamp
        assert 0.95 * points < on_ground[1] + off_ground[1] <= points
        assert 0.2 * points < on_ground[1] < 0.9 * points
    assert any(status.level == Level.OK for status in rig.statuses)
    assert rig.wait_for_status(f"no messages on {POINTS}").values["frames"] == "30"
    assert ground.process.send_interrupt() == 0


@pytest.fixture(params=["simulated", "real"])
def sequence(request):
    if request.param == "real":
        return live_inputs.load_real_stereo(request.getfixturevalue("data"))
    return live_inputs.simulate_stereo(20)


def test_live_poses_equal_replay_poses(rig, workspace, sequence, tmp_path):
    stream, truth = sequence
    sent = (record for index in range(len(truth)) for record in stream.make_frame_messages(index))
    messages = (
        r._replace(message=serialization.deserialize_message(r.message, r.type)) for r in sent
    )
    write_bag(tmp_path / "bag", messages)
    command = [workspace.executables / "ransac-perception", "replay", tmp_path / "bag"]
    replay = rig.start_process([*command, "-o", tmp_path / "out"])
    assert replay.wait_for_exit() == 0, replay.log
    replayed = np.loadtxt(tmp_path / "out/trajectory.tum")[:, 1:4]
    np.testing.assert_allclose(record_live_poses(rig, stream)[:, :3, 3], replayed, atol=1e-5)


def test_separate_tracker_process_preserves_accuracy(rig, workspace, sequence):
    stream, truth = sequence
    with type(rig)(workspace.executables, workspace.environment) as other:
        single = compute_ate(record_live_poses(other, stream), truth)
    assert (
        compute_ate(record_live_poses(rig, stream, with_tracker=True), truth)
        < 1.25 * single + 0.005
    )


@pytest.mark.parametrize("name", NODE_NAMES)
def test_rclpy_deserializes_every_output(rig, name):
    pytest.importorskip("tf2_msgs")
    pipeline_type = get_pipeline_type(name)
    outputs = pipeline_type(pipeline_type.config_type()).outputs
    received = {t: rig.record_topic(t.replace("~", f"/{name}"), o.type) for t, o in outputs.items()}
    session = NodeSession(rig, name).connect_inputs()

    def process_frame():
        if name == GROUND:  # its map needs odometry
            index = session.frame_count
            edges = {("odom", "base_link"): DRIVE.get_pose(index)}
            rig.publish_message(
                "/tf", serialization.TF, make_tf_message(DRIVE.get_stamp(index), edges)
            )
        session.process_frame()

    rig.publish_records([DRIVE.make_static_transforms()])
    rig.wait_until(lambda: all(received.values()), process_frame)
    stamps = {DRIVE.get_stamp(frame) for frame in range(session.frame_count)}
    assert {get_stamp(m[-1]) for m in received.values() if hasattr(m[-1], "header")} <= stamps
    assert [session.health[-1].values[key] for key in ("bad_messages", "internal_errors")] == [
        "0",
        "0",
    ]


def test_compressed_images_are_detected_by_topic_type(rig):
    odometry = NodeSession(rig, ODOMETRY)
    rig.wait_for_status("no publisher")
    rig.wait_for_subscribers(dict.fromkeys([LEFT, RIGHT], serialization.COMPRESSED_IMAGE))
    rig.wait_for_subscribers(dict.fromkeys(CAMERA_INFOS, serialization.CAMERA_INFO))
    for frame in range(3):
        for record in make_records(ODOMETRY, frame, without=CAMERA_INFOS):
            image = record.message
            png = cv2.imencode(".png", image.data.reshape(image.height, -1))[1].ravel()
            message = types.SimpleNamespace(header=image.header, format="png", data=png)
            rig.publish_message(record.topic, serialization.COMPRESSED_IMAGE, message)
        health = odometry.process_frame(without=[LEFT, RIGHT])
    assert (health.level, health.values["state"]) == (Level.OK, "tracking")


def test_sensor_msgs_py_writes_our_input_and_reads_our_output(rig):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    scan = DRIVE.lidar.simulate_scan(DRIVE.world, DRIVE.get_pose(0))
    received = {
        part: rig.record_topic(f"/ground_removal/{part}", serialization.CLOUD)
        for part in ("ground", "labelled")
    }
    publisher = rig.create_publisher(POINTS, serialization.CLOUD)
    NodeSession(rig, GROUND).connect_inputs()
    publisher.publish(point_cloud2.create_cloud_xyz32(Header(frame_id="lidar"), scan.points))
    rig.wait_until(lambda: all(received.values()))
    on_ground = point_cloud2.read_points(received["labelled"][0])["label"] == 1
    assert np.mean(on_ground == scan.ground) > 0.9
    ground = point_cloud2.read_points_numpy(received["ground"][0], ["x", "y", "z"])
    np.testing.assert_array_equal(ground, scan.points[on_ground])
