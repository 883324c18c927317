"""The visual_odometry pipeline with loop_closure: outputs, map -> odom and saved maps."""

import math
import shutil

import numpy as np
import pytest

from ransac_perception.errors import InputError, ParameterError
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages import builders, serialization
from ransac_perception.pipelines.registry import get_pipeline_type
from ransac_perception.simulation.world import make_pose_deg
from support.mapping_scenes import (
    ROOM_LAP_FRAMES,
    VERSION_1_MAP,
    compute_pose_error,
    get_room_pose,
    get_room_stamp,
    make_room_records,
    make_static_transforms,
)


class PipelineHost:
    """Feeds a pipeline, serialises its outputs, and echoes its /tf back as a ROS graph does."""

    def __init__(self, live=False, **parameters):
        pipeline_type = get_pipeline_type("visual_odometry")
        config = pipeline_type.config_type(mode="rgbd", deadline_ms=0, **parameters)
        self.pipeline = pipeline_type(config, live=live)
        self.pipeline.push_message("/tf_static", make_static_transforms(), 0.0)
        self.frame_count = 0

    def process_frames(self, indices, other_edges=lambda _index: {}):
        """Each frame's outputs by port. `other_edges` gives what other nodes publish on /tf."""
        return [self._process_frame(index, other_edges(index)) for index in indices]

    def _process_frame(self, index, other_edges):
        pipeline, stamp, now = (
            self.pipeline,
            get_room_stamp(self.frame_count),
            self.frame_count / 10,
        )
        self.frame_count += 1
        pipeline.push_message("/tf", builders.make_tf_message(stamp, other_edges), now)
        for record in make_room_records(index, stamp):
            pipeline.push_message(record.topic.lstrip("/"), record.message, now)
        result, outputs = pipeline.process_next_frame(math.inf), {}
        for port, make_message in result.outputs.items():
            type_name = pipeline.outputs[port].type
            data = serialization.serialize_message(make_message(), type_name)
            outputs[port] = serialization.deserialize_message(data, type_name)
        if "/tf" in outputs:
            pipeline.push_message("/tf", outputs["/tf"], now)
        while pipeline.run_idle_work():
            pass
        return outputs | {"codes": {finding.code for finding in result.health.findings}}

    def set_parameters(self, **changes):
        self.pipeline.configure(self.pipeline.config.apply_changes(changes))

    def call_service(self, name):
        return self.pipeline.get_services()[name]()


def read_edges(outputs):
    return {
        (stamped.header.frame_id, stamped.child_frame_id): make_pose_from_vector(
            builders.read_pose_vector(stamped.transform.translation, stamped.transform.rotation)
        )
        for stamped in (outputs["/tf"].transforms if "/tf" in outputs else ())
    }


def read_map_pose(outputs):
    pose = outputs["~/map_pose"].pose
    return make_pose_from_vector(builders.read_pose_vector(pose.position, pose.orientation))


def assert_localized(outputs, index):
    assert compute_pose_error(read_map_pose(outputs), get_room_pose(index)).distance < 0.05


@pytest.fixture
def map_file(tmp_path):
    return str(shutil.copy(VERSION_1_MAP, tmp_path / "room.map"))


def test_mapping_is_off_by_default():
    host = PipelineHost()
    outputs = host.process_frames(range(3))[-1]
    assert "~/map_pose" not in host.pipeline.outputs
    assert list(read_edges(outputs)) == [("odom", "base_link")]
    assert host.pipeline.get_optimized_trajectory() is None


@pytest.mark.parametrize("live", [False, True])
def test_loop_is_published_with_its_candidates(live):
    host, indices = PipelineHost(live, loop_closure=True), range(ROOM_LAP_FRAMES + 12)
    frames = host.process_frames(indices)
    assert_localized(frames[-1], indices[-1])
    assert not any("map_tf_taken" in outputs["codes"] for outputs in frames)
    lines = [outputs["~/loops"] for outputs in frames if "~/loops" in outputs][-1].markers[0]
    assert lines.header.frame_id == "map"
    assert len(lines.points) == 2 * len(host.pipeline.get_loops()) > 0
    arrays = [outputs["~/loop_candidates"] for outputs in frames if "~/loop_candidates" in outputs]
    assert {"accepted", "awaiting confirmation"} <= {s.message for a in arrays for s in a.status}
    assert len(host.pipeline.get_optimized_trajectory()[0]) == len(indices)


def test_correction_in_a_saved_map_is_map_to_odom(map_file):
    outputs = PipelineHost(map_file=map_file, map_frame="site").process_frames(range(6, 9))[-1]
    edges = read_edges(outputs)
    assert compute_pose_error(edges["odom", "base_link"], get_room_pose(2)).distance < 0.02
    assert edges["site", "odom"] @ edges["odom", "base_link"] == pytest.approx(
        read_map_pose(outputs)
    )
    assert_localized(outputs, 8)


def test_nothing_is_published_in_the_map_frame_until_localized(map_file):
    outputs = PipelineHost(map_file=map_file).process_frames(range(40, 43))[-1]
    assert "~/map_pose" not in outputs
    assert list(read_edges(outputs)) == [("odom", "base_link")]
    assert "not_localized" in outputs["codes"]


def test_map_to_odom_is_left_to_another_publisher():
    host = PipelineHost(loop_closure=True)
    frames = host.process_frames(range(8), lambda i: {("map", "odom"): np.eye(4)} if i == 3 else {})
    assert [("map", "odom") in read_edges(each) for each in frames] == [True] * 3 + [False] * 5
    assert ("odom", "base_link") in read_edges(frames[-1])
    assert "map_tf_taken" in frames[-1]["codes"]
    assert_localized(frames[-1], 7)


def test_map_to_odom_refers_to_a_filters_odom_frame_without_publish_tf():
    def get_filter_edges(index):
        return {("odom", "base_link"): make_pose_deg(3, 1, yaw=40) @ get_room_pose(index)}

    host = PipelineHost(loop_closure=True, publish_tf=False)
    assert read_edges(host.process_frames(range(2))[-1]) == {}
    ((edge, map_from_odom),) = read_edges(
        host.process_frames(range(2, 5), get_filter_edges)[-1]
    ).items()
    assert edge == ("map", "odom")
    assert map_from_odom @ make_pose_deg(3, 1, yaw=40) == pytest.approx(np.eye(4), abs=0.02)


def test_service_saves_a_new_map_that_another_node_localizes_in(tmp_path):
    host, path = PipelineHost(loop_closure=True), str(tmp_path / "new.map")
    host.process_frames(range(10))
    with pytest.raises(InputError, match="set map_file"):
        host.call_service("~/save_map")
    host.set_parameters(map_file=path)
    assert "new_map" in host.process_frames([10])[0]["codes"]
    assert path in host.call_service("~/save_map")
    assert "new_map" not in host.process_frames([11])[0]["codes"]
    assert_localized(PipelineHost(map_file=path).process_frames([7])[0], 7)


def test_shutdown_saves_a_new_map_but_replaces_no_file(map_file, tmp_path):
    for path in (map_file, str(tmp_path / "new.map")):
        host = PipelineHost(live=True, map_file=path)
        host.process_frames(range(20))
        host.pipeline.close()
    assert (tmp_path / "room.map").read_bytes() == VERSION_1_MAP.read_bytes()
    assert_localized(PipelineHost(map_file=path).process_frames([17])[0], 17)


def test_map_outlives_a_reset_and_is_replaced_by_another_map_file(map_file):
    host = PipelineHost(loop_closure=True)
    host.process_frames(range(4, 12))
    host.call_service("~/reset")
    assert_localized(host.process_frames(range(8, 10))[-1], 5)
    host.set_parameters(map_file=map_file)
    assert_localized(host.process_frames(range(10, 12))[-1], 11)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loop_closure": True, "mode": "features"}, "loop_closure.*features"),
        ({"loop_closure": True, "map_frame": "odom"}, "map_frame"),
        ({"map_file": __file__}, "not a map"),
        ({"map_file": f"{__file__}.absent/site.map"}, "directory of map_file"),
    ],
)
def test_invalid_parameters_are_refused(parameters, message):
    with pytest.raises(ParameterError, match=message):
        get_pipeline_type("visual_odometry").config_type(**parameters)
