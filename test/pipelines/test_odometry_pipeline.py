"""The odometry pipeline's modes and outputs, and faults of its camera messages."""

import copy
import dataclasses
import math

import cv2
import numpy as np
import pytest

from ransac_perception.diagnostics.findings import Level
from ransac_perception.errors import ParameterError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders
from ransac_perception.odometry.result import Odometry, State
from ransac_perception.pipelines.odometry_outputs import PoseOutputs
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.message_generator import TOPICS
from support.odometry_messages import (
    DRIVE,
    FRAME_COUNT,
    assert_follows_truth,
    assert_reason,
    get_pose,
    make_frames,
    make_pipeline,
    make_port_messages,
    remove_ports,
    replace_stamps,
    run_pipeline,
)


@pytest.fixture
def frames():
    return make_frames()


@pytest.mark.parametrize("mode", ["stereo", "rgbd", "lidar"])
def test_base_pose_and_twist_match_the_truth(frames, mode):
    results = run_pipeline(frames, mode=mode)
    assert_follows_truth(results, tolerance=0.1 if mode == "lidar" else 0.06)
    odom, (edge,) = results[-1].messages["~/odom"], results[-1].messages["/tf"].transforms
    assert (odom.header.frame_id, odom.child_frame_id) == ("odom", "base_link")
    assert (edge.header, edge.child_frame_id) == (odom.header, "base_link")
    assert builders.get_stamp(odom) == DRIVE.get_stamp(FRAME_COUNT - 1)
    assert odom.twist.twist.linear.x == pytest.approx(DRIVE.speed, rel=0.05)
    assert np.linalg.eigvalsh(odom.twist.covariance.reshape(6, 6)).min() > 0
    assert results[-1].messages["~/inliers"].width > 20
    assert [pose.pose for pose in results[5].messages["~/path"].poses] == [
        health.messages["~/pose"].pose for health in results[:6]
    ]


def test_path_is_bounded_and_unchanged_at_rest():
    outputs, paths = PoseOutputs(), []
    for x in [*range(1000), *[1000] * 1000]:
        result = Odometry(
            0.0, State.TRACKING, make_pose_from_euler((x, 0, 0, 0, 0, 0)), scaled=True
        )
        if encode := outputs.make_outputs(result, 0, "odom", "base_link").get("~/path"):
            paths.append([pose.pose.position.x for pose in encode().poses])
    assert paths[-1] == [*range(702, 1001), 1000]


def test_tf_can_be_switched_off(frames):
    assert "/tf" not in run_pipeline(frames[:3], publish_tf=False)[-1].messages


def test_unscaled_mono_gives_only_a_marked_pose(frames):
    sent = run_pipeline(frames, mode="mono")[-1].messages
    assert sent["~/pose"].header.frame_id == "odom_unscaled"
    assert not sent.keys() & {"~/odom", "/tf", "~/path", "~/inliers"}


def test_wheel_odometry_gives_mono_its_scale(frames):
    for i, frame in enumerate(frames):
        header = builders.make_header(DRIVE.get_stamp(i), "wheels")
        identity = np.eye(6)
        frame["prior/odom"] = builders.make_odometry(
            header, "base_link", DRIVE.get_pose(i), identity, identity[0], identity
        )
    odom = run_pipeline(frames, mode="mono")[-1].messages["~/odom"]
    assert odom.twist.twist.linear.x == pytest.approx(DRIVE.speed, rel=0.1)


def test_the_tracker_feeds_features_mode(frames):
    tracked = run_pipeline(remove_ports(frames, "depth"), make_pipeline("feature_tracker"))
    for frame, health in zip(frames, tracked, strict=True):
        frame["features"] = health.messages["features"]
        frame["features"].header.frame_id = "world"
    split = run_pipeline(frames, mode="features")
    assert_follows_truth(split)
    np.testing.assert_allclose(get_pose(split[-1]), get_pose(run_pipeline(frames)[-1]), atol=1e-5)


def test_the_tracker_sends_no_features_from_a_frozen_camera(frames):
    frames[3]["image"].data = frames[2]["image"].data
    tracked = run_pipeline(remove_ports(frames[:5], "depth"), make_pipeline("feature_tracker"))
    assert ["features" in health.messages for health in tracked] == [True, True, True, False, True]


def test_with_no_tf_the_camera_is_level_and_the_status_stays_ok(frames):
    results = run_pipeline(frames, tf=None)
    assert_reason(results, "no tf", Level.OK)
    assert get_pose(results[-1])[0, 3] > 4 and get_pose(results[-1])[1, 0] > 0.05


def test_a_camera_that_looks_sideways_upside_down_is_mounted_by_parameter():
    mounting = (0.3, 0.4, 1.2, math.pi, 0.2, 0.8)
    optical = make_pose_from_euler((0, 0, 0, -math.pi / 2, 0, -math.pi / 2))
    camera = SimulatedCamera(base_from_camera=make_pose_from_euler(mounting) @ optical)
    frames = make_port_messages(dataclasses.replace(DRIVE, camera=camera, lidar=None))
    assert_follows_truth(run_pipeline(frames, tf=None, mounting=mounting))


def test_an_image_frame_that_is_not_optical_is_reported(frames):
    for frame in frames:
        frame["image"].header.frame_id = "camera_link"
    tf = builders.make_tf_message(0, {("base_link", "camera_link"): np.eye(4)})
    assert_reason(run_pipeline(frames[:3], tf=tf), "does not look optical", Level.WARN)


def test_single_late_camera_info_is_sufficient(frames):
    sparse = remove_ports(frames, "camera_info", "right/camera_info")
    sparse[3] = frames[3]
    results = run_pipeline(sparse)
    assert_follows_truth(results)
    assert all("~/pose" in health.messages for health in results)


def test_missing_camera_info_is_reported(frames):
    assert_reason(
        run_pipeline(remove_ports(frames, "right/camera_info")), "no CameraInfo has come on right/"
    )


def test_an_uncalibrated_camera_is_reported_and_recovers(frames):
    pipeline, uncalibrated = make_pipeline(), copy.deepcopy(frames[:3])
    for frame in uncalibrated:
        frame["camera_info"].k = np.zeros(9)
    assert_reason(run_pipeline(uncalibrated, pipeline), "not calibrated")
    assert_follows_truth(run_pipeline(frames[3:], pipeline), first=3)


def test_a_zero_baseline_comes_from_tf_or_is_reported(frames):
    for frame in frames:
        frame["right/camera_info"].p[3] = 0.0
    assert_follows_truth(run_pipeline(frames))
    assert_reason(run_pipeline(frames, tf=None), "baseline is missing")


def test_exchanged_images_are_reported_as_swapped(frames):
    for frame in frames:
        frame["image"].data, frame["right/image"].data = (
            frame["right/image"].data,
            frame["image"].data,
        )
    results = run_pipeline(frames)
    assert "swapped" in results[-1].reason and results[-1].level > Level.OK


def test_a_rectified_topic_ignores_the_lens_distortion(frames):
    for frame in frames:
        frame["camera_info"].d = frame["right/camera_info"].d = np.array([-0.3, 0.1, 0, 0, 0])
    pipeline = make_pipeline()
    pipeline.topics = dict(TOPICS)
    assert_follows_truth(run_pipeline(frames, pipeline))


def test_a_dropped_right_image_still_gives_a_pose(frames):
    del frames[5]["right/image"]
    results = run_pipeline(frames)
    assert_reason(results[:6], "without a message from right/image", Level.WARN)
    assert all("~/pose" in health.messages for health in results)
    assert_follows_truth(results)


def test_missing_secondary_topic_and_unpaired_stamps_have_distinct_findings(frames):
    assert_reason(
        run_pipeline(remove_ports(frames, "right/image")), "no message has come on right/image"
    )
    for i, frame in enumerate(frames):
        frame["right/image"].header = builders.make_header(
            DRIVE.get_stamp(i) + 40_000_000, "right_optical"
        )
    assert_reason(run_pipeline(frames), "stamps never pair")
    assert_follows_truth(run_pipeline(frames, sync_tolerance_ms=45))


def test_depth_that_is_not_registered_is_reported(frames):
    for frame in frames:
        frame["depth"].header = copy.copy(frame["right/image"].header)
    assert_reason(run_pipeline(frames[:3], mode="rgbd"), "not registered", Level.WARN)


@pytest.mark.parametrize("stamp", [0, DRIVE.get_stamp(0)])
def test_constant_stamps_give_poses_but_no_velocity(frames, stamp):
    results = run_pipeline(replace_stamps(frames, [stamp] * FRAME_COUNT))
    assert get_pose(results[-1])[0, 3] > 4
    twist = results[-1].messages["~/odom"].twist
    assert twist.twist.linear.x == 0 and 1e5 < twist.covariance[0] < math.inf


def test_late_frames_are_skipped_with_no_reset(frames):
    results = run_pipeline([frames[i] for i in (0, 1, 2, 5, 3, 4, *range(6, FRAME_COUNT))])
    assert [health.state for health in results[4:6]] == ["out of order"] * 2
    assert_follows_truth(results)


def test_output_resumes_within_two_frames_of_a_loop(frames):
    second_loop = run_pipeline(frames + frames)[FRAME_COUNT:]
    assert all("~/odom" in health.messages for health in second_loop[2:])
    assert second_loop[-1].level == Level.OK


def test_a_corrupt_image_skips_one_frame(frames):
    frames[4]["image"].data = frames[4]["image"].data[:100]
    results = run_pipeline(frames)
    assert_reason(results[:5], "truncated")
    assert results[-1].values["bad_messages"] == 1
    assert_follows_truth(results)


def test_a_change_of_mode_keeps_the_odom_frame(frames):
    pipeline = make_pipeline()
    before = get_pose(run_pipeline(frames[:6], pipeline)[-1])
    pipeline.configure(pipeline.config.apply_changes({"mode": "rgbd"}))
    np.testing.assert_allclose(get_pose(run_pipeline(frames[6:], pipeline)[0]), before, atol=1e-6)
    pipeline.reset()
    np.testing.assert_allclose(
        get_pose(run_pipeline(frames[-1:], pipeline)[0]), np.eye(4), atol=1e-9
    )


def test_the_mask_excludes_features(frames, tmp_path):
    mask = np.full((DRIVE.camera.height, DRIVE.camera.width), 255, np.uint8)
    mask[:, :200] = 0
    with pytest.raises(ParameterError, match="readable image"):
        make_pipeline(mask=str(tmp_path / "mask.png"))
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    message = run_pipeline(frames[:3], mask=str(tmp_path / "mask.png"))[-1].messages[
        "~/debug_image"
    ]
    image = message.data.reshape(message.height, message.width, 3)
    marked_columns = np.nonzero(image[..., 0] != image[..., 1])[1]
    assert len(marked_columns) > 500 and marked_columns.min() > 190
