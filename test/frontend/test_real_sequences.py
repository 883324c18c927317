"""Accuracy and quiet on real cameras, with the default config."""

import numpy as np
import pytest

from benchmark import odometry as bench
from ransac_perception.geometry import trajectory_metrics
from support.track_runs import OdometryRun


@pytest.mark.parametrize(
    ("name", "max_ate"),
    [
        ("kitti06_stereo", 1.1 * bench.ORB_SLAM3_ATE["kitti06_stereo"]),
        ("kitti01_stereo", 1.1 * bench.ORB_SLAM3_ATE["kitti01_stereo"]),
        ("tum_rpy_rgbd", 0.03),
        ("kitchen_rgbd", 0.03),
    ],
)
def test_every_frame_has_an_accurate_pose_and_no_warning(data, name, max_ate):
    sequence = bench.load(name, data)
    results = bench.run_sequence(sequence)
    assert all(result.pose is not None for result in results)
    assert bench.compute_result_ate(results, sequence) < max_ate
    assert bench.compute_clean_fraction(results) >= 0.98
    assert (
        OdometryRun(results, sequence.truth).coverage > 0.7
    )  # the reference has errors of its own
    split = bench.compute_result_ate(bench.run_as_features(sequence), sequence)
    assert split == pytest.approx(bench.compute_result_ate(results, sequence), rel=0.1)


def test_fast_rotation_is_tracked(data):
    sequence = bench.load("tum_rpy_rgbd", data)
    assert (
        bench.compute_rotation_error(
            *bench.select_posed_frames(bench.run_sequence(sequence), sequence)
        )
        < 1.81
    )


def test_mono_tracks_a_right_angle_turn(data):
    sequence = bench.load("kitti00_mono", data)
    results = bench.run_sequence(sequence)
    assert bench.compute_result_ate(
        results, sequence
    ) < 0.01 * trajectory_metrics.compute_path_length(sequence.truth)
    assert bench.compute_clean_fraction(results) >= 0.98


def test_lidar_gives_a_metric_scale(data):
    sequence = bench.load("kitti02_lidar", data)
    poses, truth = bench.select_posed_frames(bench.run_sequence(sequence), sequence)
    assert len(poses) == len(sequence.frames)
    assert trajectory_metrics.compute_end_point_error(
        poses, truth
    ) < 0.02 * trajectory_metrics.compute_path_length(truth)


def test_unrectified_stereo_at_rest_does_not_drift(data):
    sequence = bench.load("euroc_still_stereo", data)
    results = bench.run_sequence(sequence)
    assert max(np.linalg.norm(result.pose[:3, 3]) for result in results) < 0.002
    assert results[-1].ok
