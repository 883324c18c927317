"""The ground_removal pipeline, from message to messages."""

import math

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.pipelines.ground_removal import GroundRemoval, GroundRemovalConfig
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL
from ransac_perception.simulation.lidar_simulator import make_spinning_rays
from ransac_perception.simulation.world import Box, World, make_pose_deg
from support.clouds import LAYOUTS, make_cloud_message
from support.ground_scenes import make_lidar

SCAN = make_lidar(make_spinning_rays(32, -30, 0, 512), 1.2).simulate_scan(
    World([Box(-4, 2, (2, 2, 1))], [(4, 0), (4, -1)])
)
POINTS = SCAN.points[: len(SCAN.points) // 4 * 4]
LABELS = rp.GroundSegmenter().segment(POINTS).labels
STAMP = 1_700_000_000_123_456_789
CLOUDS = ("~/ground", "~/obstacles", "~/drops", "~/labelled")


def run_pipeline(points, frame="lidar", tf=None, layout=None, **parameters):
    """The frame result, its outputs as a subscriber receives them, and the input message."""
    pipeline = GroundRemoval(GroundRemovalConfig(**parameters))
    if tf is not None:
        pipeline.push_message(
            "/tf_static", builders.make_tf_message(0, {("base_link", frame): tf}), 0.0
        )
    message = make_cloud_message(points, builders.make_header(STAMP, frame), **layout or {})
    pipeline.push_message("points", message, 0.0)
    step, outputs = pipeline.process_next_frame(math.inf), {}
    for port, encode in step.outputs.items():
        kind = pipeline.outputs[port].type
        outputs[port] = serialization.deserialize_message(
            bytes(serialization.serialize_message(encode(), kind)), kind
        )
    return step, outputs, message


def get_labels(outputs):
    return CloudView(outputs["~/labelled"]).get_column("label")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_labels_and_keeps_every_byte(layout):
    step, outputs, message = run_pipeline(POINTS, layout=layout)
    assert step.health.level == Level.OK
    assert np.array_equal(get_labels(outputs), LABELS)
    assert outputs["~/ground"].data.tobytes() == message.records[LABELS == 1].tobytes()
    assert outputs["~/obstacles"].data.tobytes() == message.records[LABELS >= 2].tobytes()


def test_a_truncated_buffer_is_refused():
    step, outputs, _ = run_pipeline(POINTS, layout={"data": np.zeros(1000, np.uint8)})
    assert step.health.level == Level.ERROR
    assert "truncated" in step.health.reason
    assert not set(CLOUDS) & set(outputs)


DEGENERATE_CLOUDS = {
    "none": POINTS[:0],
    "one": POINTS[:1],
    "two": POINTS[:2],
    "collinear": np.linspace((1, 1, -1), (9, 4, -1), 500),
    "NaN": np.full((100, 3), np.nan),
}


@pytest.mark.parametrize("points", DEGENERATE_CLOUDS.values(), ids=DEGENERATE_CLOUDS)
def test_degenerate_clouds_give_stamped_outputs(points):
    step, outputs, _ = run_pipeline(points)
    assert (step.health.level, step.health.state) == (Level.ERROR, "no ground")
    assert all(builders.get_stamp(outputs[port]) == STAMP for port in CLOUDS)
    assert all(outputs[port].header.frame_id == "lidar" for port in CLOUDS)
    valid = np.isfinite(points).all(axis=1).sum()
    assert [len(CloudView(outputs[port])) for port in CLOUDS] == [0, valid, 0, len(points)]
    assert "~/plane" not in outputs


@pytest.mark.parametrize(
    "turn", [make_pose_deg(roll=180), make_pose_deg(pitch=40, yaw=90), BODY_FROM_OPTICAL]
)
def test_with_tf_any_mounting_gives_the_upright_get_labels_its_own_frame(turn):
    base_from_lidar = make_pose_deg(0.5, 0.2, 1.2) @ turn
    step, outputs, _ = run_pipeline(POINTS @ turn[:3, :3], tf=base_from_lidar)
    assert step.health.level == Level.OK
    assert (get_labels(outputs) == LABELS).mean() > 0.99
    position = outputs["~/plane"].pose.position
    assert np.allclose(
        (base_from_lidar @ [position.x, position.y, position.z, 1])[:3], 0, atol=0.01
    )
    drops = (
        CloudView(outputs["~/drops"]).get_xyz() @ base_from_lidar[:3, :3].T + base_from_lidar[:3, 3]
    )
    assert len(drops) == (get_labels(outputs) == rp.Label.DROP).sum() > 100
    assert np.median(np.abs(drops[:, 2])) < 0.02


def test_without_tf_only_a_frame_named_optical_is_taken_as_one():
    ahead = POINTS[:, 0] > np.abs(POINTS[:, 1])
    points = POINTS[ahead] @ BODY_FROM_OPTICAL[:3, :3]
    assert (
        get_labels(run_pipeline(points, "camera_depth_optical_frame")[1]) == LABELS[ahead]
    ).mean() > 0.99
    assert "no level ground" in run_pipeline(points)[0].health.reason


def test_mounting_parameter_is_the_body_pose_for_a_cloud_in_an_optical_frame():
    ahead = POINTS[:, 0] > np.abs(POINTS[:, 1])
    base_from_optical = make_pose_deg(z=1.2, pitch=20) @ BODY_FROM_OPTICAL
    points = POINTS[ahead] @ base_from_optical[:3, :3]
    mounting = (0, 0, 1.2, 0, math.radians(20), 0)
    result, outputs, _ = run_pipeline(points, "camera_depth_optical_frame", mounting=mounting)
    assert (get_labels(outputs) == LABELS[ahead]).mean() > 0.99
    assert result.health.get_measurements()["sensor_height"] == pytest.approx(1.2, abs=0.01)


def test_health_reports_the_measurements_and_the_cap():
    values = run_pipeline(POINTS)[0].health.get_measurements()
    assert values["sensor_height"] == pytest.approx(1.2, abs=0.01)
    assert values["tilt_deg"] < 0.2
    assert values["inlier_fraction"] > 0.95
    assert 0.5 < values["ground_coverage"] < 1
    capped = run_pipeline(POINTS, max_trials=20)[0].health
    assert (capped.trials, capped.trial_cap, capped.stop) == (20, 20, "trial_cap")
