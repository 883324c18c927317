"""A live node closes a loop, publishes it and saves its map."""

import pytest

pytest.importorskip("rclpy")

from std_srvs.srv import Trigger

from ransac_perception.messages import serialization
from ransac_perception.relocalization.map_file import read_map
from support.live_rig import LiveRig
from support.mapping_scenes import (
    ROOM_LAP_FRAMES,
    get_room_pose,
    get_room_stamp,
    make_room_records,
    make_static_transforms,
)


def test_node_closes_a_loop_and_saves_its_map(tmp_path):
    path, indices = tmp_path / "room.map", range(ROOM_LAP_FRAMES + 16)
    with LiveRig() as rig:
        poses = rig.record_topic("/visual_odometry/map_pose", serialization.POSE)
        loops = rig.record_topic("/visual_odometry/loops", serialization.MARKER_ARRAY)
        health = rig.record_statuses("/visual_odometry/health")
        rig.start_node("visual_odometry", mode="rgbd", map_file=path, deadline_ms=0)
        rig.publish_message("/tf_static", serialization.TF, make_static_transforms())
        rig.wait_for_subscribers({record.topic: record.type for record in make_room_records(0, 0)})
        for index in indices:
            rig.publish_records(make_room_records(index, get_room_stamp(index)))
            rig.wait_until(lambda count=index + 1: len(health) >= count)
            rig.spin_for(0.01)
        assert rig.call_service("/visual_odometry/save_map", Trigger).success
    position = poses[-1].pose.position
    assert (position.x, position.y) == pytest.approx(get_room_pose(indices[-1])[:2, 3], abs=0.05)
    assert loops[-1].markers[0].points
    assert "map_tf_taken" not in health[-1].codes
    assert len(read_map(path).database) >= 15
