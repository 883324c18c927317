"""A live ground_removal node publishes the map's outputs from tf and a cloud."""

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

import time

import numpy as np

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.simulation.world import Box, World, make_pose_deg
from support import terrain_drives as drives
from support.live import GROUND, POINTS, NodeSession


def test_scan_and_occupancy_follow_tf(rig):
    sensor = drives.SENSORS["16 beams"]
    (sweep,) = drives.simulate_drive(sensor, World([Box(4, 0, (1, 1, 1))]), [np.eye(4)] * 2)
    scans = rig.record_topic("/ground_removal/scan", serialization.LASER_SCAN, lambda m: m)
    grids = rig.record_topic("/ground_removal/occupancy", serialization.OCCUPANCY_GRID, lambda m: m)
    NodeSession(rig, GROUND).connect_inputs()
    edges = {("odom", "base_link"): make_pose_deg(20, 30), ("base_link", "lidar"): sensor.mounting}
    columns = dict(zip("xyz", sweep.points.T, strict=True))
    for _ in range(50):
        stamp = time.time_ns()
        rig.publish_message("/tf", serialization.TF, builders.make_tf_message(stamp, edges))
        cloud = make_cloud(builders.make_header(stamp, "lidar"), columns)
        rig.publish_message(POINTS, serialization.CLOUD, cloud)
        rig.spin_for(0.1)
        if grids and scans:
            break
    assert scans[-1].ranges[360] == pytest.approx(3.5, abs=0.06)
    info = grids[-1].info
    rows, columns = np.nonzero(np.reshape(grids[-1].data, (info.height, info.width)) == 100)
    assert info.origin.position.x + info.resolution * columns.mean() == pytest.approx(23.5, abs=0.2)
    assert info.origin.position.y + info.resolution * rows.mean() == pytest.approx(30, abs=0.2)
