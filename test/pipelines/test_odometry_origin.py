"""The odometry's tf edge, and where its pose starts in the odom frame."""

from types import SimpleNamespace

import numpy as np
import pytest

from ransac_perception.diagnostics.findings import Level
from ransac_perception.errors import ParameterError
from ransac_perception.geometry.se3 import make_pose_from_euler, make_pose_from_vector
from ransac_perception.messages import builders
from ransac_perception.pipelines.visual_odometry import VisualOdometry, VisualOdometryConfig
from support.odometry_messages import (
    DRIVE,
    FRAME_COUNT,
    get_codes,
    get_pose,
    make_frames,
    make_pipeline,
    make_wheel_message,
    replace_stamps,
    run_pipeline,
)

ORIGIN = make_pose_from_euler((4.5, 3.0, 0, 0, 0, 0.7))
FOOTPRINT_FROM_BASE = make_pose_from_euler((0.1, 0, 0.3, 0, 0, 0.2))
LAST = FRAME_COUNT - 1


@pytest.fixture
def frames():
    return make_frames()


@pytest.fixture
def make_live_pipeline(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))

    def make(name="/odometry"):
        pipeline = VisualOdometry(VisualOdometryConfig(deadline_ms=0), live=True, node_name=name)
        pipeline.budget.can_process_backlog = lambda count: True
        return pipeline

    return make


def add_foreign_tf(frames, parent="odom", child="base_link"):
    for index, frame in enumerate(frames):
        edges = {(parent, child): ORIGIN @ DRIVE.get_pose(index)}
        frame["/tf"] = builders.make_tf_message(DRIVE.get_stamp(index), edges)


def make_footprint_tf():
    message = DRIVE.make_static_transforms().message
    edges = {("base_footprint", "base_link"): FOOTPRINT_FROM_BASE}
    message.transforms += builders.make_tf_message(0, edges).transforms
    return message


@pytest.mark.parametrize(
    ("parent", "child"),
    [("odom", "base_link"), ("wheels", "base_link"), ("odom", "base_footprint")],
)
def test_edge_with_another_publisher_is_never_published(frames, parent, child):
    add_foreign_tf(frames, parent, child)
    options = {"tf": make_footprint_tf()} if child == "base_footprint" else {}
    for health in run_pipeline(frames[:4], **options):
        assert "/tf" not in health.messages and "~/odom" in health.messages
        assert health.level == Level.WARN
        assert f"{parent} -> {child}" in health.reason and "publish_tf" in health.reason


def test_own_echo_and_a_map_edge_are_no_conflict(frames):
    add_foreign_tf(frames, "map", "odom")
    pipeline = make_pipeline()
    for frame in frames[:5]:
        (health,) = run_pipeline([frame], pipeline)
        pipeline.push_message("/tf", health.messages["/tf"], 0.0)
    assert health.level == Level.OK


def test_edge_ends_at_the_top_of_the_static_chain(frames):
    health = run_pipeline(frames[:4], tf=make_footprint_tf())[-1]
    (edge,) = health.messages["/tf"].transforms
    assert (edge.header.frame_id, edge.child_frame_id) == ("odom", "base_footprint")
    values = builders.read_pose_vector(edge.transform.translation, edge.transform.rotation)
    pose = make_pose_from_vector(values) @ FOOTPRINT_FROM_BASE
    np.testing.assert_allclose(pose, get_pose(health), atol=1e-9)


def assert_pose(health, expected, tolerance=0.08):
    np.testing.assert_allclose(get_pose(health), expected, atol=tolerance)


@pytest.mark.parametrize("first", [0, 6])
@pytest.mark.parametrize("source", ["/tf", "prior/odom"])
def test_pose_starts_from_the_odometry_that_defines_odom(frames, source, first):
    if source == "/tf":
        add_foreign_tf(frames)
    for index, frame in enumerate(frames):
        frame.setdefault(source, make_wheel_message(index, "odom", ORIGIN))
        if index < first:
            del frame[source]
    results = run_pipeline(frames, publish_tf=False)
    assert_pose(results[first], ORIGIN @ DRIVE.get_pose(first), 1e-6)
    assert_pose(results[-1], ORIGIN @ DRIVE.get_pose(LAST))
    assert results[-1].level == Level.OK


def test_wheels_in_another_frame_do_not_move_the_origin(frames):
    for index, frame in enumerate(frames):
        frame["prior/odom"] = make_wheel_message(index, "wheels", ORIGIN)
    assert_pose(run_pipeline(frames[:2])[0], np.eye(4), 1e-9)


def make_pose_request(pose, frame_id):
    header = builders.make_header(0, frame_id)
    pose = builders.make_pose_stamped(header, pose).pose
    return SimpleNamespace(
        header=header, pose=SimpleNamespace(pose=pose, covariance=np.eye(6).ravel())
    )


@pytest.mark.parametrize("index", [0, 5])
def test_set_pose_moves_the_origin(frames, index):
    pipeline = make_pipeline()
    run_pipeline(frames[:index], pipeline)
    pipeline.push_message("~/set_pose", make_pose_request(ORIGIN, "odom"), 0.0)
    health = run_pipeline(frames[index:], pipeline)[-1]
    step = np.linalg.inv(DRIVE.get_pose(max(index - 1, 0))) @ DRIVE.get_pose(LAST)
    assert_pose(health, ORIGIN @ step)
    assert health.messages["~/odom"].pose.covariance[0] >= 1
    assert health.level == Level.OK


def test_set_pose_in_an_unknown_frame_is_refused():
    pipeline = make_pipeline()
    pipeline.push_message("~/set_pose", make_pose_request(ORIGIN, "map"), 0.0)
    assert "'map'" in pipeline.process_next_frame(0.0).health.reason


@pytest.mark.parametrize("has_wheels", [False, True])
def test_respawned_node_continues_and_reports_the_break(frames, make_live_pipeline, has_wheels):
    for index, frame in enumerate(frames if has_wheels else []):
        frame["prior/odom"] = make_wheel_message(index, origin=ORIGIN)
    before = get_pose(run_pipeline(frames[:5], make_live_pipeline())[-1])
    first, _ = run_pipeline(frames[10:], make_live_pipeline())
    truth = np.linalg.inv(DRIVE.get_pose(0)) @ DRIVE.get_pose(10)
    assert_pose(first, truth if has_wheels else before)
    assert "restarted" in get_codes(first) and first.values["breaks"] == 1
    error = get_pose(first)[0, 3] - truth[0, 3]
    assert error**2 < 4 * first.messages["~/odom"].pose.covariance[0]


@pytest.mark.parametrize("case", ["closed", "reset", "other_node", "old", "rewound", "corrupt"])
def test_new_run_starts_at_the_origin(frames, make_live_pipeline, tmp_path, case):
    pipeline = make_live_pipeline()
    run_pipeline(frames[:3], pipeline)
    (path,) = tmp_path.glob("ransac_perception/*")
    actions = {"closed": pipeline.close, "reset": pipeline.reset}
    actions.get(case, lambda: case == "corrupt" and path.write_bytes(b"\xff" * 700))()
    stamp = DRIVE.get_stamp({"old": 5000, "rewound": 0}.get(case, 10))
    successor = make_live_pipeline("/other" if case == "other_node" else "/odometry")
    (health,) = run_pipeline(replace_stamps(frames[10:11], [stamp]), successor)
    assert_pose(health, np.eye(4), 1e-9)


@pytest.mark.parametrize("name", ["", " ", "base_link", "/base_link", "my odom"])
def test_invalid_odom_frame_is_refused(name):
    with pytest.raises(ParameterError, match="odom_frame"):
        make_pipeline(odom_frame=name)
