"""The IMU through `VisualOdometer`, on simulated tracks."""

import dataclasses

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.geometry.trajectory_metrics import align_trajectory, compute_ate
from ransac_perception.simulation.motion_sensors import ImuSamples, ImuSimulator
from ransac_perception.simulation.track_simulator import TrackSimulator
from ransac_perception.simulation.world import make_pose_deg
from support.fusion_runs import NO_TRACKS, make_line, make_slalom, run_fusion

IMU = ImuSimulator(base_from_imu=make_pose_deg(0.3, -0.1, 0.5, roll=90, yaw=30))
SLALOM = make_slalom()


def run_stereo(trajectory=SLALOM, imu=IMU, **options):
    return run_fusion(trajectory, TrackSimulator(count=120, loss=0.02), imu=imu, **options)


def cover_lens(start, end):
    return lambda seconds, tracks: NO_TRACKS if start <= seconds < end else tracks


def assert_healthy(run):
    assert all(result.ok for result in run.results)
    assert np.mean([result.values["imu_used"] for result in run.results]) > 0.95
    assert run.end_error < 0.05


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_starts_in_motion_at_any_frame_rate(rate):
    assert_healthy(run_stereo(rate=rate, duration=3))


@pytest.mark.parametrize("speed", [0.0, 1.0])
@pytest.mark.parametrize("tilt", [8, 90])
def test_odom_frame_is_level(speed, tilt):
    run = run_stereo(
        lambda seconds: make_pose_deg(x=speed * seconds, z=2, roll=tilt),
        duration=2,
        start=make_pose_deg(z=2),
    )
    assert np.abs(run.results[-1].pose - run.truth[-1]).max() < 0.02


def test_stationary_pose_does_not_drift():
    run = run_stereo(make_line(0.0), rate=10, duration=40)
    assert np.abs(run.results[-1].pose - run.results[10].pose).max() < 0.001
    assert run.results[-1].state == "still" and run.results[-1].ok


@pytest.mark.parametrize("offset", [-0.05, 0.02, 0.05])
def test_time_offset_is_estimated(offset):
    run = run_stereo(imu=dataclasses.replace(IMU, time_offset=offset))
    assert_healthy(run)
    assert run.results[-1].values["imu_time_offset_ms"] == pytest.approx(1e3 * offset, abs=3)


@pytest.mark.parametrize("latency", [0.03, 0.15])
def test_late_samples_are_fused(latency):
    run = run_stereo(imu_latency=latency, edit_tracks=cover_lens(5.0, 5.6))
    assert run.end_error < 0.05 and run.results[-1].ok


def test_acceleration_in_g_is_converted():
    run = run_stereo(
        edit_imu=lambda s: s._replace(linear_acceleration=s.linear_acceleration / 9.81)
    )
    assert_healthy(run)
    assert "imu_in_g" in run.get_codes()


def test_short_dropout_is_silent_and_a_long_one_is_reported():
    def remove_samples(samples):
        return samples.select_rows(
            (abs(samples.stamps - 1.0) > 0.1) & (abs(samples.stamps - 3.5) > 1.0)
        )

    run = run_stereo(edit_imu=remove_samples)
    assert all(result.ok for result in run.results[:65]) and "imu_dropout" in run.get_codes()
    assert run.results[-1].ok and run.results[-1].values["imu_used"] and run.end_error < 0.05


@pytest.mark.parametrize(
    "error", [{"roll": 180}, {"pitch": 90}, {"yaw": 90}, {"yaw": 180}], ids=str
)
def test_wrong_mounting_is_named_and_the_imu_is_excluded(error):
    run = run_stereo(base_from_imu=make_pose_deg(**error) @ IMU.base_from_imu)
    assert run.get_codes(slice(-20, None)) == {"imu_mounting"}
    assert not run.results[-1].values["imu_used"] and run.end_error < 0.2


@pytest.mark.parametrize(("rate_unit", "force_unit"), [(57.3, 1.0), (1.0, 102.0), (1.0, 0.0)])
def test_wrong_unit_is_named_and_the_imu_is_excluded(rate_unit, force_unit):
    run = run_stereo(
        edit_imu=lambda s: ImuSamples(
            s.stamps, rate_unit * s.angular_velocity, force_unit * s.linear_acceleration
        )
    )
    assert run.get_codes(slice(-20, None)) == {"imu_unit"} and run.end_error < 0.05


@pytest.mark.parametrize("rate", [10, 30])
def test_pose_continues_through_a_blind_interval(rate):
    run = run_stereo(rate=rate, duration=8, edit_tracks=cover_lens(5.0, 7.0))
    blind = run.results[5 * rate : 7 * rate]
    assert all(result.state == "dead reckoning" and not result.ok for result in blind)
    variances = [result.pose_covariance[:2, :2].trace() for result in blind]
    assert variances[-1] > 2 * variances[0]
    assert run.end_error < 0.1 and run.results[-1].ok
    steps = [np.diff(poses[:, :3, 3], axis=0) for poses in run.posed]
    assert np.abs(steps[0] - steps[1]).max() < 0.3 / rate


@pytest.mark.parametrize("seed", range(2))
def test_single_camera_gets_a_metric_scale(seed):
    run = run_fusion(
        SLALOM, TrackSimulator("mono", 150, loss=0.01, seed=seed), duration=12, imu=IMU
    )
    assert not run.results[5].scaled and all(result.scaled for result in run.results[80:])
    poses = np.array([result.pose for result in run.results[80:]])
    assert align_trajectory(poses, run.truth[80:], with_scale=True).scale == pytest.approx(
        1, abs=0.02
    )
    assert compute_ate(poses, run.truth[80:]) < 0.1 and run.results[-1].ok


def test_constant_velocity_gives_a_single_camera_no_scale():
    run = run_fusion(make_line(1.0), TrackSimulator("mono", 150, loss=0.01), duration=10, imu=IMU)
    assert not any(result.scaled for result in run.results)


def test_samples_may_be_empty_repeated_unordered_or_not_finite():
    samples = IMU.simulate_samples(SLALOM, -0.3, 1.2)
    poses = []
    for order in (
        np.arange(len(samples.stamps)),
        np.random.default_rng(0).permutation(2 * len(samples.stamps)) // 2,
    ):
        simulator = TrackSimulator(count=80)
        odometer = rp.VisualOdometer(
            [[700, 0, 620], [0, 700, 188], [0, 0, 1]],
            baseline=0.54,
            base_from_camera=simulator.base_from_camera,
            base_from_imu=IMU.base_from_imu,
        )
        odometer.add_imu([], [], [])
        odometer.add_imu([0.5], [[np.nan, 0, 0]], [[0, 0, np.inf]])
        odometer.add_imu(*samples.select_rows(order))
        for seconds in np.arange(10) / 10:
            result = odometer.track_features(seconds, simulator.observe_tracks(SLALOM(seconds), 0))
        poses.append(result.pose)
    assert result.values["imu_used"] and np.array_equal(*poses)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (([[0.0]], [[0, 0, 0]], [[0, 0, 9.8]]), "stamps"),
        (([0.0], [[0, 0]], [[0, 0, 9.8]]), "angular_velocity"),
        (([0.0], [[0, 0, 0]], []), "linear_acceleration"),
    ],
)
def test_wrong_shape_names_the_argument(arguments, name):
    with pytest.raises(rp.InputError, match=name):
        rp.VisualOdometer([[300, 0, 160], [0, 300, 120], [0, 0, 1]]).add_imu(*arguments)
