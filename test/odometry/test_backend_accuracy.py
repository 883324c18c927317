"""Accuracy and calibration of the back end, on simulated tracks."""

import numpy as np
import pytest

from ransac_perception.geometry.se3 import invert_pose
from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.odometry.backend.estimator import TrackOdometer
from ransac_perception.odometry.backend.landmark_store import CAPACITY
from ransac_perception.odometry.observations import Tracks
from ransac_perception.odometry.result import State
from ransac_perception.simulation.track_simulator import (
    MOUNTING,
    PINHOLE,
    TrackSimulator,
    make_scattered_scene,
)
from ransac_perception.simulation.world import make_pose_deg
from support.fusion_runs import make_slalom, run_fusion
from support.track_runs import CHI_SQUARED_95, make_trajectory, run_odometer

DRIVE = make_trajectory(120)


@pytest.mark.parametrize("sensor", ["stereo", "depth"])
def test_clean_drive_is_accurate_and_ok(sensor):
    odometry_run = run_odometer(DRIVE, TrackSimulator(sensor))
    assert all(result.ok and result.scaled for result in odometry_run.results)
    assert odometry_run.drift < 0.001


def test_forty_percent_outliers_do_not_bias_the_pose():
    odometry_run = run_odometer(DRIVE[:71], TrackSimulator(outlier_fraction=0.4))
    assert len(odometry_run.posed[0]) == 71
    assert compute_ate(*odometry_run.posed) < 0.02


@pytest.mark.parametrize(
    "simulator",
    [{}, {"sigma": 1.0}, {"outlier_fraction": 0.4}, {"sensor": "depth"}, {"count": 80}],
    ids=str,
)
def test_twist_95_percent_region_is_calibrated(simulator):
    assert 0.90 <= run_odometer(make_trajectory(300), TrackSimulator(**simulator)).coverage <= 0.98


@pytest.mark.parametrize("sensor", ["stereo", "depth"])
def test_covariance_includes_spatially_correlated_errors(sensor):
    rng = np.random.default_rng(0)

    def add_correlated_error(_, tracks):  # by waves that change from frame to frame, as in hot air
        waves, phases = rng.normal(0, 0.006, (2, 8)), rng.uniform(0, 2 * np.pi, 8)
        shift = np.sin(tracks.pixels @ waves + phases) @ rng.normal(0, 0.1, (8, 2))
        u_right = None if tracks.u_right is None else tracks.u_right + shift[:, 0]
        return tracks._replace(pixels=tracks.pixels + shift, u_right=u_right)

    assert run_odometer(DRIVE, TrackSimulator(sensor), add_correlated_error).coverage > 0.9


@pytest.mark.parametrize(("speed", "rate", "sensor"), [(10.0, 10, "stereo"), (1.0, 30, "depth")])
def test_pose_95_percent_region_is_calibrated(speed, rate, sensor):
    runs = [
        run_fusion(make_slalom(speed), TrackSimulator(sensor, 100, seed=seed), rate, 50 / rate)
        for seed in range(10)
    ]
    distances = np.concatenate([each.compute_pose_distances() for each in runs])
    assert 0.90 <= np.mean(distances < CHI_SQUARED_95) <= 0.99


def test_covariance_grows_with_fewer_or_worse_inliers():
    sizes = []
    for simulator in ({}, {"count": 60}, {"sigma": 1.2}):
        results = run_odometer(DRIVE[:20], TrackSimulator(**simulator)).results[1:]
        for matrix in [m for r in results for m in (r.pose_covariance, r.twist_covariance)]:
            assert np.isfinite(matrix).all() and np.array_equal(matrix, matrix.T)
            assert np.linalg.eigvalsh(matrix)[0] > 0
        sizes.append(np.diag(results[-1].twist_covariance))
    assert (sizes[1] > 2 * sizes[0]).all() and (sizes[2] > 4 * sizes[0]).all()


@pytest.mark.parametrize(
    "mounting",
    [
        make_pose_deg(x=-1, z=1, yaw=180),
        make_pose_deg(y=0.5, z=1, yaw=90, roll=180),
        make_pose_deg(z=2, pitch=30, roll=90),
    ],
)
def test_any_mounting_gives_base_pose_and_twist(mounting):
    odometry_run = run_odometer(
        DRIVE, TrackSimulator(base_from_camera=mounting @ make_pose_deg(roll=-90, yaw=-90))
    )
    assert odometry_run.drift < 0.003
    assert np.allclose([r.twist[0] for r in odometry_run.results[1:]], 10.0, atol=0.2)
    assert np.abs(odometry_run.results[-1].pose[:3, :3] - DRIVE[-1, :3, :3]).max() < 0.005


def test_points_are_in_the_odom_frame():
    points = run_odometer(DRIVE[:40], TrackSimulator()).results[-1].points
    assert np.mean(np.abs(points[:, 2]) < 0.05) > 0.15  # the road
    assert np.percentile(points[:, 2], 1) > -0.2


def test_planar_holds_height_roll_and_pitch():
    odometry_run = run_odometer(make_trajectory(60, sway=0.0), TrackSimulator(), planar=True)
    last = odometry_run.results[-1]
    assert np.array_equal(last.pose[2], [0, 0, 1, 0]) and not last.twist[2:5].any()
    assert np.linalg.eigvalsh(last.pose_covariance)[0] > 0
    assert odometry_run.drift < 0.001


def test_the_same_input_gives_the_same_poses():
    first, second = (
        run_odometer(DRIVE[:20], TrackSimulator(outlier_fraction=0.3)).posed[0] for _ in range(2)
    )
    assert np.array_equal(first, second)


def test_landmark_count_is_bounded():
    odometry_run = run_odometer(DRIVE[:40], TrackSimulator(count=3000, loss=0.2))
    assert all(result.ok for result in odometry_run.results) and odometry_run.drift < 0.001
    assert max(result.values["landmarks"] for result in odometry_run.results) == CAPACITY


def test_revisited_landmarks_are_predicted_and_bound_the_drift():
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(-np.pi, np.pi, 1200), rng.uniform(4, 12, 1200)
    points = np.c_[radius * np.cos(angle), radius * np.sin(angle), rng.uniform(0.5, 2.5, 1200)]
    odometer, found_again = TrackOdometer(PINHOLE, None, MOUNTING), 0
    before = np.empty(0, int)
    for index in range(241):  # six sweeps of 120 degrees and back
        camera = make_pose_deg(yaw=60 - 60 * np.cos(np.pi * index / 20)) @ MOUNTING
        local = (points - camera[:3, 3]) @ camera[:3, :3]
        pixels = 700 * local[:, :2] / local[:, 2:] + (620, 188)
        ids = np.flatnonzero((local[:, 2] > 1) & (abs(pixels - (620, 188)) < (620, 188)).all(1))
        prediction = odometer.predict_landmarks(index)
        returning = np.isin(prediction.ids, ids) & ~np.isin(prediction.ids, before)
        assert np.all(abs(prediction.pixels[returning] - pixels[prediction.ids[returning]]) < 50)
        found_again, before = found_again + returning.sum(), ids
        noisy = pixels[ids] + rng.normal(0, 0.5, (len(ids), 2))
        depth = local[ids, 2] * rng.normal(1, 0.02, len(ids))
        result = odometer.track(index, Tracks(ids, noisy, depth=depth))
    assert found_again > 2000
    assert np.abs(result.pose - np.eye(4)).max() < 0.01


def test_disparity_offset_does_not_bias_the_scale():
    odometry_run = run_odometer(
        DRIVE, TrackSimulator(), lambda _, t: t._replace(u_right=t.u_right + 1.0)
    )
    assert odometry_run.drift < 0.002  # 3 % if the offset is believed


def add_calibration_error(_, tracks):
    """2 % of radial distortion in both lenses, and a rotation of 0.1 deg of the right camera."""

    def distort_pixels(pixels):
        rays = (pixels - (PINHOLE.cx, PINHOLE.cy)) / PINHOLE.fx
        return pixels + 0.02 * PINHOLE.fx * rays * (rays**2).sum(axis=1, keepdims=True)

    turn = np.radians(0.1) * PINHOLE.fx * (1 + ((tracks.u_right - PINHOLE.cx) / PINHOLE.fx) ** 2)
    right = distort_pixels(np.c_[tracks.u_right + turn, tracks.pixels[:, 1]])
    return tracks._replace(pixels=distort_pixels(tracks.pixels), u_right=right[:, 0])


def test_stereo_calibration_error_is_estimated():
    assert run_odometer(DRIVE, TrackSimulator(), add_calibration_error).drift < 0.003


def test_rolling_shutter_readout_time_is_estimated():
    def compute_base_pose(time):
        return make_pose_deg(yaw=25 * np.sin(0.8 * time), pitch=6 * np.sin(1.3 * time))

    rng = np.random.default_rng(0)
    points = rng.uniform((3, -6, 0), (8, 6, 3), (500, 3))
    odometer, errors = TrackOdometer(PINHOLE._replace(baseline=0.0), None, MOUNTING), []
    for frame in range(90):
        rows = np.zeros(len(points))
        for _ in range(4):  # each point is seen when the shutter reaches its row
            cameras = [
                invert_pose(compute_base_pose(0.1 * frame + shift) @ MOUNTING)
                for shift in (0.0, 1e-3)
            ]
            now, soon = (points @ each[:3, :3].T + each[:3, 3] for each in cameras)
            local = now + (soon - now) * (0.1 * rows / 1e-3)[:, None]
            rows = local[:, 1] / local[:, 2]
        pixels = 700 * local[:, :2] / local[:, 2:] + (620, 188) + rng.normal(0, 0.2, (500, 2))
        ids = np.flatnonzero((abs(pixels - (620, 188)) < (620, 188)).all(axis=1))
        result = odometer.track(0.1 * frame, Tracks(ids, pixels[ids], depth=local[ids, 2]))
        errors.append(np.abs(result.pose - compute_base_pose(0.1 * frame)).max())
    assert np.mean(errors[-40:]) < 0.004


@pytest.mark.parametrize("step", [1.0, 0.1])
def test_mono_waits_for_parallax_and_keeps_its_scale(step):
    odometry_run = run_odometer(make_trajectory(150, step), TrackSimulator("mono"))
    assert not any(result.scaled for result in odometry_run.results)
    assert (odometry_run.results[1].state is State.ROTATING_ONLY) == (step < 0.5)
    assert all(result.ok for result in odometry_run.results[8:])
    assert odometry_run.compute_scale_drift() < 0.02
    assert compute_ate(*odometry_run.posed, with_scale=True) < 0.005 * 150 * step


def test_mono_gets_scale_from_camera_height():
    odometry_run = run_odometer(DRIVE, TrackSimulator("mono"), camera_height=1.6)
    assert all(result.scaled for result in odometry_run.results if result.pose is not None)
    assert sum(result.ok for result in odometry_run.results) > 110
    assert odometry_run.drift < 0.01


def test_mono_gets_metres_from_the_wheels():
    priors = [make_pose_deg(x=30, yaw=70) @ each for each in DRIVE]
    odometry_run = run_odometer(DRIVE, TrackSimulator("mono"), priors=priors)
    assert all(result.scaled for result in odometry_run.results)
    assert sum(result.ok for result in odometry_run.results) > 110
    assert odometry_run.drift < 0.01


def test_camera_height_without_ground_reports_no_scale():
    looking_up = make_pose_deg(z=1.6, pitch=-40) @ make_pose_deg(roll=-90, yaw=-90)
    simulator = TrackSimulator(
        "mono", scene=make_scattered_scene(ground=False), base_from_camera=looking_up
    )
    odometry_run = run_odometer(DRIVE[:20], simulator, camera_height=1.6)
    assert all(result.pose is None for result in odometry_run.results[2:])
    assert "no_scale" in odometry_run.get_codes()


@pytest.mark.parametrize("first", [0, 1])
def test_depth_in_every_third_frame_gives_scale(first):
    def drop_depth(index, tracks):
        return tracks if index % 3 == first else tracks._replace(depth=None)

    odometry_run = run_odometer(DRIVE, TrackSimulator("depth"), drop_depth)
    assert all(result.ok and result.scaled for result in odometry_run.results[1:])
    assert odometry_run.drift < 0.003
