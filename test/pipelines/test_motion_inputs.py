"""The IMU and the wheels through the odometry pipeline."""

import functools
import math

import numpy as np
import pytest

from ransac_perception.diagnostics.findings import Level
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.pipelines.wheel_odometry import WheelOdometry
from support import room_drive as room
from support.odometry_messages import get_codes, make_pipeline
from support.room_messages import (
    IMU_MOUNTING,
    make_camera_events,
    make_imu_events,
    make_static_tf,
    make_wheel_events,
    to_stamp,
)

make_camera_events = functools.cache(make_camera_events)


def run_events(*streams, has_imu_tf=True, **settings):
    """Deliver (arrival, port, message) events in order of arrival. Returns the frames' results."""
    pipeline, results = make_pipeline(**{"mode": "rgbd"} | settings), []
    pipeline.push_message("/tf_static", make_static_tf(has_imu_tf), 0.0)
    events = sorted((event for stream in streams for event in stream), key=lambda event: event[0])
    for arrival, port, message in [*events, (math.inf, None, None)]:
        if port in pipeline.get_input_ports():
            pipeline.push_message(port, message, arrival)
        results += iter(lambda now=arrival: pipeline.process_next_frame(now), None)
    assert results[-1].health.values["internal_errors"] == 0
    return results


def compute_error(result):
    index = (result.frame.stamp - to_stamp(0)) * 1e-9 * room.RATE_HZ
    return np.linalg.norm(result.result.pose[:3, 3] - room.compute_pose(index)[:3, 3])


def test_diagnostics_show_that_no_motion_input_is_used():
    values = run_events(make_camera_events()[:9])[-1].health.values
    assert (values["imu_used"], values["wheels_used"]) == (0, 0)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"is_split": True}, {}),
        ({"acceleration_unit": 9.81}, {}),
        ({"batch_s": 0.05, "latency_s": 0.02}, {}),
        ({"dropout_s": (0.5, 0.8)}, {}),
        ({"late_fraction": 0.1}, {}),
        ({}, {"has_imu_tf": False, "imu_mounting": IMU_MOUNTING}),
    ],
    ids=["combined", "split", "in_g", "batches", "dropout", "late_samples", "parameter"],
)
def test_imu_is_fused(options, settings):
    last = run_events(make_camera_events(), make_imu_events(**options), **settings)[-1]
    assert last.health.values["imu_used"] == 1
    assert last.health.level == Level.OK, last.health.reason
    assert compute_error(last) < 0.05


def test_imu_without_tf_is_reported_and_left_out_if_it_disagrees():
    last = run_events(make_camera_events(), make_imu_events(), has_imu_tf=False)[-1]
    assert "missing_imu_tf" in get_codes(last.health)
    assert last.health.values["imu_used"] == 0
    assert compute_error(last) < 0.06  # the frames before the rejection fused the rotated IMU


def test_gyroscope_without_accelerometer_is_reported():
    gyroscope = [event for event in make_imu_events(is_split=True) if event[1] == "imu/gyro"]
    assert "no acceleration" in run_events(make_camera_events(), gyroscope)[-1].health.reason


@pytest.mark.parametrize("options", [{}, {"is_twist_only": True}, {"reset_s": 1.0}])
def test_wheels_are_fused(options):
    last = run_events(make_camera_events(), make_wheel_events(**options))[-1]
    assert last.health.values["wheels_used"] == 1
    assert last.health.level == Level.OK, last.health.reason
    assert compute_error(last) < 0.05


def test_wheels_on_another_clock_are_reported():
    last = run_events(make_camera_events(), make_wheel_events(offset_s=37.0))[-1]
    assert "wheels_stale" in get_codes(last.health)
    assert last.health.values["wheels_used"] == 0


@pytest.mark.parametrize("make_events", [make_imu_events, make_wheel_events])
@pytest.mark.parametrize("fault", ["dark", "missing"])
def test_poses_continue_through_a_blind_interval(make_events, fault):
    results = run_events(make_camera_events(**{fault: range(15, 27)}), make_events())
    blind = [r for r in results if to_stamp(14.5 / 15) < r.frame.stamp < to_stamp(26.5 / 15)]
    assert len(blind) >= 9
    assert all("~/odom" in r.outputs and r.health.level > Level.OK for r in blind)
    variances = [np.trace(r.result.pose_covariance) for r in blind]
    assert variances[-1] > variances[0]
    assert (np.diff([result.frame.stamp for result in results]) > 0).all()
    assert max(map(compute_error, results)) < 0.15


def test_image_latency_causes_no_dead_reckoning():
    delayed = [(arrival + 0.6, *rest) for arrival, *rest in make_camera_events()]
    results = run_events(delayed, make_imu_events(), make_wheel_events())
    assert len(results) == room.FRAME_COUNT
    assert all(result.frame.messages for result in results)


def add_wheel_message(wheels, seconds, x, speed, pose_variance=0.0):
    pose, twist = make_pose_from_euler((x, 0, 0, 0, 0, 0)), np.eye(6)[0] * speed
    header, covariance = builders.make_header(to_stamp(seconds), "odom"), np.eye(6)
    wheels.add_message(
        builders.make_odometry(
            header, "base_link", pose, pose_variance * covariance, twist, covariance
        )
    )


def test_lagging_twist_is_not_integrated_once_the_pose_has_changed():
    wheels = WheelOdometry(TfBuffer())
    for index, x in enumerate([0, 0.1, 0.2, 0.2, 0.2]):
        add_wheel_message(wheels, index / 10, x, speed=1.0)
    assert wheels.compute_base_pose(to_stamp(0.4), "base_link").continuous[0, 3] == 0.2
    assert wheels.compute_covariance() is None
    add_wheel_message(wheels, 2.0, 1.0, speed=0.0, pose_variance=0.01)
    assert wheels.compute_base_pose(to_stamp(1.0), "base_link") is None
    np.testing.assert_allclose(wheels.compute_covariance(), 0.01 * np.eye(6))
