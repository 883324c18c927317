"""CameraInfo that changes, misleads or is in other units, through the camera pipelines."""

import copy
import dataclasses
import functools

import cv2
import numpy as np
import pytest

from ransac_perception.diagnostics.findings import Level
from ransac_perception.errors import ParameterError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders
from ransac_perception.simulation.message_generator import TOPICS
from support.odometry_messages import (
    DRIVE,
    FRAME_COUNT,
    assert_follows_truth,
    get_codes,
    get_pose,
    make_frames,
    make_pipeline,
    make_port_messages,
    remove_ports,
    run_pipeline,
)

INFO_PORTS = "camera_info", "right/camera_info"
DISTORTION = np.array([-0.3, 0.1, 0, 0, 0])


@pytest.fixture
def frames():
    return make_frames()


def has_confident_twist(health):
    return "~/odom" in health.messages and health.messages["~/odom"].twist.covariance[0] < 1


def scale_focal_length(info, factor):
    info.k[[0, 4]] *= factor
    info.p[[0, 3, 5]] *= factor


@pytest.mark.parametrize("error_px", [1e-6, 0.01, 1.0])
def test_fluctuating_camera_info_does_not_restart_the_odometer(frames, error_px):
    for index, frame in enumerate(frames):
        scale_focal_length(frame["camera_info"], 1 + error_px * (index % 3) / 420)
    results = run_pipeline(frames)
    assert_follows_truth(results)
    assert results[-1].values["breaks"] == 0


def test_conflicting_camera_infos_are_reported(frames):
    for frame in frames[1::2]:
        scale_focal_length(frame["camera_info"], 1.2)
    results = run_pipeline(frames)
    assert get_pose(results[-1])[0, 3] > 4
    assert all("calibration_unstable" in get_codes(health) for health in results[3:])
    assert not any(map(has_confident_twist, results[3:]))


def test_new_calibration_is_adopted_with_a_reported_break(frames):
    for frame in frames[:4]:
        for port in INFO_PORTS:
            scale_focal_length(frame[port], 1.003)
    results = run_pipeline(frames)
    assert ["restarted" in get_codes(health) for health in results].count(True) == 1
    assert_follows_truth(results, tolerance=0.1)
    assert results[-1].values["breaks"] == 1
    assert results[-1].messages["~/odom"].pose.covariance[0] > 1e-3


def test_mask_can_be_set_between_frames(frames, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.array([[0, 255, 255, 255, 255]], np.uint8))
    pipeline = make_pipeline()
    run_pipeline(frames[:6], pipeline)
    pipeline.configure(pipeline.config.apply_changes({"mask": str(tmp_path / "mask.png")}))
    results = run_pipeline(frames[6:], pipeline)
    assert_follows_truth(results)
    assert results[-1].values["breaks"] == 0
    image = results[-1].messages["~/debug_image"].data.reshape(360, 640, 3)
    assert (image[:, :120, 0] == image[:, :120, 1]).all()


def test_overlong_mask_name_is_refused():
    with pytest.raises(ParameterError, match="mask must be"):
        make_pipeline(mask="x" * 300)


@pytest.mark.parametrize("factor", [1000, 100, 1 / 420])
def test_baseline_in_other_units_comes_from_tf_or_gives_no_pose(frames, factor):
    for frame in frames:
        frame["right/camera_info"].p[3] *= factor
    assert_follows_truth(run_pipeline(frames))
    health = run_pipeline(frames[:2], tf=None)[-1]
    assert health.level == Level.ERROR and "baseline" in health.reason
    assert "~/pose" not in health.messages


def test_baseline_that_contradicts_tf_is_reported(frames):
    for frame in frames:
        frame["right/camera_info"].p[3] *= 2
    health = run_pipeline(frames[:4])[-1]
    assert "baseline_mismatch" in get_codes(health) and not has_confident_twist(health)


@pytest.mark.parametrize("mode", ["rgbd", "features"])
def test_intrinsics_of_half_the_resolution_give_no_pose(frames, mode):
    tracked = run_pipeline(frames[:3], make_pipeline("feature_tracker"))
    for frame, health in zip(frames, tracked, strict=False):
        frame["features"] = health.messages["features"]
        for port in INFO_PORTS:
            frame[port].k[:6] /= 2
            frame[port].p[:8] /= 2
    for health in run_pipeline(frames[:3], mode=mode):
        assert "intrinsics_mismatch" in get_codes(health) and "~/odom" not in health.messages


def test_negative_tx_on_the_left_camera_is_accepted(frames):
    for frame in frames:
        frame["camera_info"].p[3], frame["right/camera_info"].p[3] = (
            frame["right/camera_info"].p[3],
            0,
        )
    assert_follows_truth(run_pipeline(frames))


def add_raw_distortion(frames):
    for frame in frames:
        for port in INFO_PORTS:
            frame[port].d = DISTORTION


def test_features_of_rectified_images_are_not_undistorted_again(frames):
    add_raw_distortion(frames)
    tracker = make_pipeline("feature_tracker")
    tracker.topics = dict(TOPICS)
    tracked = run_pipeline(remove_ports(frames, "depth"), tracker)
    for frame, health in zip(frames, tracked, strict=True):
        frame["features"] = health.messages["features"]
    assert_follows_truth(run_pipeline(frames, mode="features"))


@pytest.mark.parametrize("mode", ["stereo", "rgbd", "lidar"])
def test_rectified_images_on_a_raw_topic_are_detected(frames, mode):
    add_raw_distortion(frames)
    results = run_pipeline(frames, mode=mode)
    assert "that they are rectified" in results[-1].reason
    assert results[-1].messages["~/odom"].twist.twist.linear.x == pytest.approx(4, rel=0.03)
    if mode == "stereo":
        assert_follows_truth(results)


@functools.cache
def render_distorted_frames():
    camera = dataclasses.replace(DRIVE.camera, distortion=tuple(DISTORTION))
    return make_port_messages(dataclasses.replace(DRIVE, camera=camera, lidar=None))


@pytest.mark.parametrize(("mode", "topics"), [("stereo", {}), ("rgbd", {}), ("stereo", TOPICS)])
def test_raw_images_are_undistorted_on_any_topic(mode, topics):
    pipeline = make_pipeline(mode=mode)
    pipeline.topics = dict(topics)
    results = run_pipeline(render_distorted_frames(), pipeline)
    assert_follows_truth(results)
    assert ("rectification" in get_codes(results[-1])) == bool(topics)


def test_image_size_that_fits_only_the_projection_selects_it(frames):
    add_raw_distortion(frames)
    for frame in frames:
        frame["camera_info"].k = np.array([560.0, 0, 360, 0, 560, 230, 0, 0, 1])
    assert_follows_truth(run_pipeline(frames, mode="rgbd"))


@functools.cache
def render_wide_depths():
    mounting = DRIVE.camera.base_from_camera @ make_pose_from_euler((0.05, 0, 0, 0, 0.01, 0))
    camera = dataclasses.replace(DRIVE.camera, focal=300.0, base_from_camera=mounting)
    poses = map(DRIVE.get_pose, range(FRAME_COUNT))
    return camera, [camera.render_frame(DRIVE.world, pose).depth for pose in poses]


def use_wide_depth(frames):
    camera, depths = render_wide_depths()
    for frame, depth in zip(frames, depths, strict=True):
        header = copy.copy(frame["depth"].header)
        header.frame_id = "depth_optical"
        frame["depth"] = builders.make_image(header, depth, "32FC1")
        frame["depth/camera_info"] = builders.make_camera_info(header, (640, 360), camera.K)
    return camera


def test_depth_of_another_camera_is_registered_with_its_camera_info(frames):
    cameras = {"left_optical": DRIVE.camera, "depth_optical": use_wide_depth(frames)}
    edges = {("base_link", name): camera.base_from_camera for name, camera in cameras.items()}
    assert_follows_truth(run_pipeline(frames, tf=builders.make_tf_message(0, edges), mode="rgbd"))


def test_depth_of_another_camera_without_tf_gives_no_confident_twist(frames):
    use_wide_depth(frames)
    for health in run_pipeline(remove_ports(frames, "depth/camera_info"), mode="rgbd"):
        assert "unregistered_depth" in get_codes(health) and not has_confident_twist(health)


def test_depth_of_another_camera_without_tf_is_corrected_by_its_camera_info(frames):
    use_wide_depth(frames)
    twist = run_pipeline(frames, mode="rgbd")[-1].messages["~/odom"].twist.twist
    assert twist.linear.x == pytest.approx(DRIVE.speed, rel=0.03)


@pytest.mark.parametrize("factor", [4, 5])
def test_depth_in_a_smaller_unit_is_detected_by_the_mounting_height(frames, factor):
    for frame in frames:
        frame["depth"].data = (factor * frame["depth"].data.view(np.float32)).view(np.uint8)
    for health in run_pipeline(frames[:6], mode="rgbd")[1:]:
        assert "depth_units" in get_codes(health) and not has_confident_twist(health)


def test_registered_depth_in_an_unknown_frame_is_verified_by_the_motion(frames):
    for frame in frames:
        frame["depth"].header = builders.make_header(builders.get_stamp(frame["depth"]), "other")
    results = run_pipeline(frames, mode="rgbd")
    assert "unregistered_depth" in get_codes(results[1])
    assert "unregistered_depth" not in get_codes(results[-1]) and has_confident_twist(results[-1])
