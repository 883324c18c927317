"""Wheel odometry through `VisualOdometer`, on simulated tracks."""

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.motion_sensors import ImuSimulator, WheelSimulator
from ransac_perception.simulation.track_simulator import TrackSimulator
from ransac_perception.simulation.world import make_pose_deg
from support.fusion_runs import NO_TRACKS, make_line, make_slalom, run_fusion

SLALOM = make_slalom()
K = [[700, 0, 620], [0, 700, 188], [0, 0, 1]]


def run_stereo(wheels, trajectory=SLALOM, **options):
    return run_fusion(trajectory, TrackSimulator(count=120, loss=0.02), wheels=wheels, **options)


@pytest.mark.parametrize("rate", [10, 30])
def test_estimated_scales_apply_in_a_blind_interval(rate):
    run = run_stereo(
        WheelSimulator(distance_scale=1.1, yaw_scale=1.4),
        rate=rate,
        duration=8,
        edit_tracks=lambda seconds, tracks: NO_TRACKS if 4 <= seconds < 7 else tracks,
    )
    assert run.results[-1].values["wheel_scale"] == pytest.approx(1 / 1.1, abs=0.01)
    assert all(result.state == "dead reckoning" for result in run.results[4 * rate : 7 * rate])
    assert run.end_error < 0.06 and "wheels_disagree" not in run.get_codes()


@pytest.mark.parametrize("imu", [None, ImuSimulator()], ids=["wheels", "wheels and IMU"])
@pytest.mark.parametrize("rate", [10, 60])
def test_slip_is_reported_and_excluded(rate, imu):
    wheels = WheelSimulator(slip_intervals=((1.5, 2.5),), slip_scale=1.5)
    run = run_stereo(wheels, rate=rate, duration=4, imu=imu)
    assert "wheels_disagree" in run.get_codes(slice(2 * rate, 2 * rate + 1))
    assert run.end_error < 0.05 and run.results[-1].ok
    assert run.results[-1].values["wheel_scale"] == pytest.approx(1, abs=0.03)


def test_single_camera_is_metric_from_the_first_frame():
    run = run_fusion(SLALOM, TrackSimulator("mono", 150, loss=0.02), wheels=WheelSimulator())
    assert all(result.scaled and result.ok for result in run.results) and run.end_error < 0.05


@pytest.mark.parametrize("is_blind", [False, True])
def test_reset_of_the_wheel_pose_causes_no_jump(is_blind):
    class ResettingWheels(WheelSimulator):
        def simulate_poses(self, truth, times):
            return np.concatenate([truth[:60], np.linalg.inv(truth[60]) @ truth[60:]])

    run = run_stereo(
        ResettingWheels(),
        edit_tracks=lambda seconds, tracks: (
            NO_TRACKS if is_blind and 2.7 < seconds < 3.3 else tracks
        ),
    )
    assert run.end_error < 0.06 and run.results[-1].ok


def test_wheels_overrule_a_view_that_a_vehicle_fills():
    vehicle = TrackSimulator(count=120, loss=0.02, seed=1)

    def replace_view(seconds, tracks):
        fixed = vehicle.observe_tracks(np.eye(4), seconds)
        return fixed._replace(ids=fixed.ids + 10**6) if 1.5 < seconds < 3.5 else tracks

    run = run_stereo(WheelSimulator(), make_line(1.0), duration=5, edit_tracks=replace_view)
    assert "visual_motion_rejected" in run.get_codes() and run.end_error < 0.1
    assert run.results[-1].ok


def test_prior_covariance_widens_the_dead_reckoned_pose():
    variances = []
    for covariance in (None, np.zeros((6, 6)), np.diag([0.01, 0.01, 1e6, 1e6, 1e6, 0.03])):
        odometer = rp.VisualOdometer(K, baseline=0.5)
        for seconds in np.arange(21) / 10:
            result = odometer.propagate(
                seconds, prior=make_pose_deg(x=seconds), prior_covariance=covariance
            )
        assert result.pose[0, 3] == pytest.approx(2.0, abs=0.01)
        variances.append(result.pose_covariance[5, 5])
    assert variances[0] == variances[1] < 0.001 and variances[2] == pytest.approx(0.06, rel=0.3)


def test_set_pose_moves_the_odom_frame_and_keeps_tracking():
    simulator, odometer = TrackSimulator(count=80), rp.VisualOdometer(K, baseline=0.54)
    for index in range(10):
        if index == 5:
            odometer.set_pose(make_pose_deg(7, 8, yaw=90), 0.25 * np.eye(6))
        result = odometer.track_features(
            index / 10, simulator.observe_tracks(make_pose_deg(x=index / 10), 0)
        )
    np.testing.assert_allclose(result.pose, make_pose_deg(7, 8.5, yaw=90), atol=0.02)
    assert result.ok and result.values["breaks"] == 0 and result.pose_covariance[0, 0] > 0.25
