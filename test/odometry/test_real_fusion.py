"""The IMU and the wheels on real recordings, with the default config."""

import dataclasses

import numpy as np
import pytest

from benchmark.odometry_fusion import run_with_sensors, select_metric_poses
from ransac_perception.geometry import trajectory_metrics
from support import camera_sequences, inertial_sequences


@pytest.mark.parametrize("sensors", [(), ("imu",)], ids=["vision", "imu"])
def test_stale_tracks_do_not_shorten_the_path(data, sensors):
    sequence = inertial_sequences.load_tracks(data / "tracks/kitti07_tracks_imu")
    poses, truth = select_metric_poses(run_with_sensors(sequence, sensors))
    assert trajectory_metrics.compute_kitti_drift(poses, truth) < 0.02


def test_corridor_robot_keeps_its_imu_and_has_no_gross_step(data):
    sequence = camera_sequences.load_sequence("corridor21_rgbd_wheel_imu", data)
    run = run_with_sensors(sequence, ("wheels", "imu"))
    metres, degrees = trajectory_metrics.compute_relative_errors(*run.posed, 1)
    assert metres.max() < 0.1 and degrees.max() < 3.0
    assert np.mean([result.values["imu_used"] for result in run.results]) > 0.95


def test_real_imu_gives_one_camera_its_scale_despite_a_time_offset(data):
    sequence = inertial_sequences.render_inertial_run(data / "inertial/euroc_v102", 300, 2)
    imu = sequence.imu._replace(stamps=sequence.imu.stamps - 0.04)
    run = run_with_sensors(dataclasses.replace(sequence.convert_to_mono(), imu=imu), ("imu",))
    assert trajectory_metrics.compute_ate(*select_metric_poses(run)) < 0.1
    assert run.results[-1].values["imu_time_offset_ms"] == pytest.approx(-40, abs=3)
