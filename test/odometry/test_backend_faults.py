"""Field faults that the back end must tolerate or report."""

import numpy as np
import pytest

from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import invert_pose, se3_log
from ransac_perception.odometry.backend.estimator import TrackOdometer
from ransac_perception.odometry.observations import Pairs, PointMatches, Tracks
from ransac_perception.odometry.result import State
from ransac_perception.simulation.street import Route
from ransac_perception.simulation.track_simulator import (
    MOUNTING,
    PINHOLE,
    DynamicObject,
    TrackSimulator,
    make_planar_scene,
    make_scattered_scene,
)
from ransac_perception.simulation.world import make_pose_deg
from support.track_runs import PERIOD_S, make_trajectory, run_odometer

DRIVE = make_trajectory(60, route=Route((15, 0), (60, 60)))
NO_TRACKS = Tracks(np.empty(0, int), np.empty((0, 2)))
CENTRED = make_pose_deg(z=1.6) @ make_pose_deg(roll=-90, yaw=-90)


def compute_motion_errors(odometry_run):
    """(result, metres, degrees) of each motion between two poses in a row, in the true scale."""
    for index in range(1, len(odometry_run.results)):
        before, result = odometry_run.results[index - 1 : index + 1]
        if before.pose is not None and result.pose is not None:
            step = invert_pose(before.pose) @ result.pose
            true = invert_pose(odometry_run.truth[index - 1]) @ odometry_run.truth[index]
            if not result.scaled:
                step[:3, 3] *= np.linalg.norm(true[:3, 3]) / (np.linalg.norm(step[:3, 3]) + 1e-12)
            error = se3_log(invert_pose(true) @ step)
            yield result, np.linalg.norm(error[:3]), np.degrees(np.linalg.norm(error[3:]))


def assert_correct_or_reported(odometry_run, metres=0.1, degrees=0.2):
    wrong = [
        r.stamp
        for r, m, d in compute_motion_errors(odometry_run)
        if r.ok and (m > metres or d > degrees)
    ]
    assert not wrong


@pytest.mark.parametrize("sensor", ["stereo", "mono"])
@pytest.mark.parametrize("cover", ["nothing", "noise"])
def test_covered_lens_gives_no_pose_and_resumes_without_a_jump(sensor, cover):
    rng = np.random.default_rng(0)

    def cover_lens(index, tracks):
        if not 15 <= index < 35:
            return tracks
        noise = tracks._replace(pixels=rng.permutation(tracks.pixels))
        return NO_TRACKS if cover == "nothing" else noise

    results = run_odometer(
        make_trajectory(60, 0.5), TrackSimulator(sensor, loss=0.0), cover_lens
    ).results
    assert all(r.pose is None and r.state is State.LOST and not r.ok for r in results[15:35])
    resumed = next(r for r in results[35:39] if r.pose is not None)
    assert np.allclose(resumed.pose, results[14].pose)
    assert resumed.twist is None and not resumed.ok
    assert results[-1].ok and results[-1].values["breaks"] == 1


def test_a_short_loss_is_bridged_by_the_map():
    odometry_run = run_odometer(
        DRIVE, TrackSimulator(), lambda i, tracks: NO_TRACKS if i in (20, 21) else tracks
    )
    assert odometry_run.results[22].twist is None and odometry_run.results[-1].values["breaks"] == 0
    assert odometry_run.drift < 0.001


def test_wheels_bridge_a_long_loss():
    odometry_run = run_odometer(
        DRIVE, TrackSimulator(), lambda i, t: NO_TRACKS if 15 < i < 35 else t, priors=DRIVE
    )
    assert odometry_run.results[-1].values["breaks"] == 1 and odometry_run.drift < 0.002


def test_slipping_wheels_are_reported_and_ignored():
    odometry_run = run_odometer(DRIVE[:30], TrackSimulator(), priors=DRIVE[::2])
    assert "wheels_disagree" in odometry_run.get_codes() and odometry_run.drift < 0.002


@pytest.mark.parametrize(("sensor", "frames"), [("stereo", 6000), ("mono", 600)])
def test_stationary_pose_does_not_drift(sensor, frames):
    truth = np.tile(np.eye(4), (frames, 1, 1))
    results = run_odometer(truth, TrackSimulator(sensor, count=150, sigma=0.5, loss=0.02)).results
    assert np.mean([result.state is State.STILL for result in results]) > 0.98
    drift_twist = se3_log(results[-1].pose)
    assert (
        np.linalg.norm(drift_twist[:3]) < 0.005
        and np.degrees(np.linalg.norm(drift_twist[3:])) < 0.1
    )


def test_slow_motion_is_not_classified_as_stationary():
    assert (
        run_odometer(make_trajectory(400, 0.001, sway=0.0), TrackSimulator(loss=0.002)).drift < 0.05
    )


TRUCKS = [(10.0, 0.0, 0.0), (5.0, 0.0, 0.0), (10.0, 3.0, 0.0), (9.5, 0.0, 0.0), (0.0, 4.0, 0.0)]


@pytest.mark.parametrize("velocity", TRUCKS)
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_object_with_forty_percent_of_features_is_excluded(velocity, start):
    odometry_run = run_odometer(
        DRIVE[:30], TrackSimulator(dynamic_objects=[DynamicObject(0.4, velocity, start=start)])
    )
    assert len(odometry_run.posed[0]) == 30 and odometry_run.drift < 0.003


@pytest.mark.parametrize("sensor", ["stereo", "depth"])
@pytest.mark.parametrize("velocity", TRUCKS)
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_object_with_seventy_percent_of_features_is_excluded_or_reported(sensor, velocity, start):
    simulator = TrackSimulator(sensor, dynamic_objects=[DynamicObject(0.7, velocity, start=start)])
    assert_correct_or_reported(run_odometer(DRIVE[:30], simulator))


@pytest.mark.parametrize("speed", [10.0, 0.8])
def test_object_that_fills_the_view_is_reported_until_it_leaves(speed):
    truck = DynamicObject(0.0, (speed, 0.0, 0.0), depth=6.0)
    simulator, odometer = (
        TrackSimulator(dynamic_objects=[truck]),
        TrackOdometer(PINHOLE, None, MOUNTING),
    )
    results = []
    for index, fraction in enumerate([0.0] * 10 + [0.6] * 5 + [0.98] * 20 + [0.0] * 15):
        truck.fraction, time = fraction, index * PERIOD_S
        results.append(
            odometer.track(time, simulator.observe_tracks(make_pose_deg(x=speed * time), time))
        )
    assert not any(result.ok or result.twist is not None for result in results[16:35])
    assert results[-1].ok and results[-1].twist[0] == pytest.approx(speed, rel=0.05)


@pytest.mark.parametrize("fraction", [0.4, 0.7])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_crossing_object_is_excluded_or_reported_in_mono(fraction, start):
    simulator = TrackSimulator(
        "mono", dynamic_objects=[DynamicObject(fraction, (5.0, 4.0, 0.0), start=start)]
    )
    assert_correct_or_reported(run_odometer(DRIVE[:30], simulator))


@pytest.mark.parametrize("speed", [0.1, 0.3, 1.5])
@pytest.mark.parametrize("fraction", [0.4, 0.7])
def test_crossing_object_does_not_move_a_stationary_robot(speed, fraction):
    simulator = TrackSimulator(
        dynamic_objects=[DynamicObject(fraction, (0.0, speed, 0.0), depth=3.0, start=1.0)]
    )
    odometry_run = run_odometer(np.tile(np.eye(4), (50, 1, 1)), simulator)
    assert np.abs(odometry_run.results[-1].pose - np.eye(4)).max() < 0.02


@pytest.mark.parametrize("sensor", ["stereo", "depth"])
@pytest.mark.parametrize("speed", [0.0, 0.3])
@pytest.mark.parametrize("velocity", [(0.0, 0.08, 0.0), (0.2, 0.0, 0.0)])
@pytest.mark.parametrize("fraction", [0.4, 0.7])
def test_slow_object_is_reported_and_excluded_below_half_of_features(
    sensor, speed, velocity, fraction
):
    truth = np.array([make_pose_deg(x=speed * PERIOD_S * index) for index in range(80)])
    odometry_run = run_odometer(
        truth,
        TrackSimulator(sensor, loss=0.02, dynamic_objects=[DynamicObject(fraction, velocity, 5.0)]),
    )
    assert all("moving_object" in odometry_run.get_codes(slice(i, i + 1)) for i in range(25, 80))
    if fraction < 0.5:
        distance = np.linalg.norm(
            odometry_run.results[-1].pose[:3, 3] - odometry_run.results[25].pose[:3, 3]
        )
        assert abs(distance - speed * 5.4) < 0.25 * np.linalg.norm(velocity) * 5.4
        assert odometry_run.results[-1].inlier_fraction < 0.8


def test_warning_ends_when_the_slow_object_leaves():
    simulator = TrackSimulator(dynamic_objects=[DynamicObject(0.4, (0.0, 0.1, 0.0), 5.0, end=4.0)])
    odometry_run = run_odometer(np.tile(np.eye(4), (90, 1, 1)), simulator)
    assert not odometry_run.results[35].ok and odometry_run.results[-1].ok


@pytest.mark.parametrize("fraction", [0.4, 0.7])
@pytest.mark.parametrize("acceleration", [(1.5, 0.0, 0.0), (0.0, 1.5, 0.0)])
def test_accelerating_object_does_not_move_a_stationary_robot(fraction, acceleration):
    simulator = TrackSimulator(dynamic_objects=[DynamicObject(fraction, acceleration, depth=6.0)])
    odometer = TrackOdometer(PINHOLE, None, MOUNTING)
    for time in PERIOD_S * np.arange(50):
        result = odometer.track(
            time, simulator.observe_tracks(np.eye(4), max(time - 2, 0) ** 2 / 2)
        )
        assert np.abs(result.pose - np.eye(4)).max() < 0.04
    assert "moving_object" in {finding.code for finding in result.findings}


@pytest.mark.parametrize("sensor", ["stereo", "mono"])
def test_stop_and_go_is_healthy(sensor):
    times = PERIOD_S * np.arange(160)
    distances = np.cumsum(PERIOD_S * np.maximum(0.0, 4.0 * np.cos(0.8 * times)))
    truth = np.array([make_pose_deg(x=distance) for distance in distances - distances[0]])
    odometry_run = run_odometer(truth, TrackSimulator(sensor, loss=0.01), camera_height=1.6)
    assert all(result.ok for result in odometry_run.results[8:]) and odometry_run.drift < 0.01
    assert (
        odometry_run.results[45].state is State.STILL and not odometry_run.results[45].twist.any()
    )


@pytest.mark.parametrize("lead_in", [0, 15])
def test_pure_rotation_in_mono_leaves_translation_unobserved(lead_in):
    truth = [
        *DRIVE[: lead_in + 1],
        *(DRIVE[lead_in] @ make_pose_deg(yaw=3 * i) for i in range(1, 61)),
    ]
    odometry_run = run_odometer(np.array(truth), TrackSimulator("mono", base_from_camera=CENTRED))
    last = odometry_run.results[-1]
    assert np.abs(last.pose[:3, :3] - truth[-1][:3, :3]).max() < 0.01
    assert last.state is State.ROTATING_ONLY and not last.ok
    assert last.twist[5] == pytest.approx(np.radians(30), abs=0.02)
    assert np.diag(last.twist_covariance)[:3].min() > 1.0
    assert np.linalg.norm(last.pose[:3, 3] - odometry_run.results[lead_in].pose[:3, 3]) < 0.1


@pytest.mark.parametrize("sensor", ["stereo", "mono"])
def test_a_distant_scene_gives_rotation_and_is_flagged(sensor):
    odometry_run = run_odometer(
        DRIVE, TrackSimulator(sensor, scene=make_scattered_scene(3000, 9000, ground=False))
    )
    assert not any(result.ok for result in odometry_run.results[1:])
    assert np.abs(odometry_run.results[-1].pose[:3, :3] - DRIVE[-1, :3, :3]).max() < 0.02


@pytest.mark.parametrize("sensor", ["stereo", "mono"])
@pytest.mark.parametrize(
    ("scene", "view"),
    [
        (make_planar_scene((0, 0, 1), 0.0), make_pose_deg(z=3, pitch=90)),
        (make_planar_scene((0, 0, 1), 0.0), make_pose_deg(z=3, pitch=25)),
        (make_planar_scene((0, 1, 0), 8.0), make_pose_deg(z=1, yaw=90)),
        (make_planar_scene((1, 0, 0), 25.0), make_pose_deg(z=1)),
    ],
)
def test_planar_scene_is_tracked_or_reported(sensor, scene, view):
    simulator = TrackSimulator(
        sensor, scene=scene, base_from_camera=view @ make_pose_deg(roll=-90, yaw=-90)
    )
    odometry_run = run_odometer(make_trajectory(40, 0.3), simulator)
    assert len(odometry_run.posed[0]) == 40 and odometry_run.results[-1].ok
    assert_correct_or_reported(odometry_run, metres=0.05, degrees=0.4)


def test_essential_matrix_gives_rotation_while_depth_is_missing():
    def remove_depth_and_ids(index, tracks):  # new tracks too, so that the map is of no help
        if not 20 <= index < 40:
            return tracks
        return Tracks(tracks.ids + 10**6, tracks.pixels)

    odometry_run = run_odometer(DRIVE, TrackSimulator("depth"), remove_depth_and_ids)
    assert (
        "scale_unconfirmed" in odometry_run.get_codes(slice(21, 40)) and odometry_run.results[-1].ok
    )
    assert np.abs(odometry_run.results[-1].pose[:3, :3] - DRIVE[-1, :3, :3]).max() < 0.01
    assert odometry_run.drift < 0.03


@pytest.mark.parametrize("fault", ["zero", "all zero", "repeated", "swapped", "nan", "tiny"])
def test_invalid_stamps_give_no_wrong_twist_and_no_reset(fault):
    stamps = 100.0 + PERIOD_S * np.arange(30)
    invalid_stamps = {"zero": 0.0, "nan": np.nan, "repeated": stamps[14], "tiny": stamps[14] + 1e-3}
    stamps[15] = invalid_stamps.get(fault, stamps[13] + 0.05)
    odometry_run = run_odometer(
        DRIVE[:30], TrackSimulator(), stamps=0 * stamps if fault == "all zero" else stamps
    )
    assert len(odometry_run.posed[0]) == 30 and odometry_run.drift < 0.001
    assert (
        odometry_run.results[-1].values["breaks"] == 0 and "bad_stamp" in odometry_run.get_codes()
    )
    assert all(abs(r.twist[0] - 10.0) < 0.5 for r in odometry_run.results if r.twist is not None)


@pytest.mark.parametrize("first", [0.0, 100.0])
def test_a_looping_bag_resumes_with_no_jump(first):
    simulator, odometer = TrackSimulator(), TrackOdometer(PINHOLE, None, MOUNTING)
    frames = [simulator.observe_tracks(each, 0.0) for each in make_trajectory(20, 0.2)]
    results = [odometer.track(first + PERIOD_S * (i % 20), frames[i % 20]) for i in range(40)]
    assert results[20].pose is not None and results[20].twist is None
    assert np.allclose(results[21].pose, results[19].pose, atol=0.3)
    assert results[-1].ok and results[-1].values["breaks"] >= 1


def make_match_converter(kind, jitter=0.0):
    """An `edit` that turns tracks into matches with the frame before."""
    history, rng = [], np.random.default_rng(0)

    def edit(_, now):
        history.append(now)
        before = history[max(len(history) - 2, 0)]
        _, old, new = np.intersect1d(before.ids, now.ids, return_indices=True)
        starts = before.pixels[old] + rng.normal(0, jitter, (len(old), 2))
        if kind is Pairs:
            return Pairs(
                starts, now.pixels[new], depth=None if now.depth is None else now.depth[new]
            )
        rays = np.c_[(starts - (PINHOLE.cx, PINHOLE.cy)) / PINHOLE.fx, np.ones(len(old))]
        return PointMatches(rays * before.depth[old, None], now.pixels[new])

    return edit


@pytest.mark.parametrize(("kind", "jitter"), [(Pairs, 0.0), (Pairs, 0.5), (PointMatches, 0.0)])
def test_matches_with_depth_are_metric_and_calibrated(kind, jitter):
    simulators = (TrackSimulator("depth", outlier_fraction=0.2, seed=seed) for seed in range(4))
    runs = [
        run_odometer(DRIVE, simulator, make_match_converter(kind, jitter))
        for simulator in simulators
    ]
    assert all(
        result.ok and result.scaled for odometry_run in runs for result in odometry_run.results[1:]
    )
    assert max(odometry_run.drift for odometry_run in runs) < 0.005
    assert np.mean([odometry_run.coverage for odometry_run in runs]) > 0.87


def test_pairs_that_chain_keep_one_scale():
    odometry_run = run_odometer(DRIVE, TrackSimulator("mono"), make_match_converter(Pairs))
    assert odometry_run.compute_scale_drift(20) < 0.02 and odometry_run.results[-1].ok


def test_pairs_that_do_not_chain_get_their_scale_from_the_wheels():
    odometry_run = run_odometer(
        DRIVE, TrackSimulator("mono"), make_match_converter(Pairs, 0.5), priors=DRIVE
    )
    assert odometry_run.drift < 0.01


@pytest.mark.parametrize("kind", [Pairs, PointMatches])
def test_a_gap_in_the_stamps_breaks_a_chain_of_matches(kind):
    simulator, odometer = TrackSimulator("depth"), TrackOdometer(PINHOLE, None, MOUNTING)
    edit = make_match_converter(kind)
    frames = [edit(0, simulator.observe_tracks(each, 0.0)) for each in DRIVE[:20]]
    results = {i: odometer.track(PERIOD_S * i, frames[i]) for i in range(20) if i != 10}
    assert "break" in {finding.code for finding in results[11].findings}
    assert results[11].twist is None and results[12].ok and results[19].values["breaks"] == 1
    assert np.allclose(results[19].pose, DRIVE[19], atol=0.1)


def test_the_trial_cap_holds_for_the_whole_frame():
    results = run_odometer(DRIVE[:10], TrackSimulator(outlier_fraction=0.8), max_trials=20).results
    assert max(result.trials for result in results) <= 20
    assert any(result.stop == "trial_cap" for result in results)


def test_expired_deadline_cuts_refinement_and_is_reported():
    simulator, odometer = TrackSimulator(), TrackOdometer(PINHOLE, None, MOUNTING)
    for index in range(10):
        deadline = 0.0 if index > 5 else np.inf
        result = odometer.track(
            PERIOD_S * index, simulator.observe_tracks(DRIVE[index], 0), None, deadline
        )
    assert "refinement_cut" in {finding.code for finding in result.findings}
    assert np.allclose(result.pose, DRIVE[9], atol=0.02)


def test_quality_saves_trials():
    def add_ranked_outliers(_, tracks):
        wrong = rng.random(len(tracks.ids)) < 0.5
        pixels = np.where(wrong[:, None], rng.permutation(tracks.pixels), tracks.pixels)
        return tracks._replace(
            pixels=pixels, quality=rng.random(len(wrong)) - wrong if use else None
        )

    trials = []
    for use in (False, True):  # noqa: B007
        rng = np.random.default_rng(0)
        trials.append(
            sum(
                r.trials_needed
                for r in run_odometer(DRIVE[:15], TrackSimulator(), add_ranked_outliers).results
            )
        )
    assert trials[1] < 0.7 * trials[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sensor", ["stereo", "depth", "mono"])
def test_invalid_values_and_repeated_ids_are_ignored(sensor):
    rng = np.random.default_rng(0)

    def corrupt_input(_, tracks):
        tracks = tracks._replace(ids=np.r_[tracks.ids[:-9], tracks.ids[:9]], noise=np.ones(350))
        for values in (tracks.pixels, tracks.u_right, tracks.depth, tracks.noise):
            if values is not None:
                values.flat[rng.integers(0, values.size, 12)] = [
                    np.nan,
                    np.inf,
                    -np.inf,
                    0,
                    -1,
                    1e300,
                ] * 2
        return tracks

    odometry_run = run_odometer(DRIVE[:30], TrackSimulator(sensor), corrupt_input)
    assert len(odometry_run.posed[0]) == 30
    assert_correct_or_reported(odometry_run)


@pytest.mark.parametrize("pixels", [np.full((99, 2), 7.0), np.linspace((0, 0), (900, 300), 99)])
def test_features_at_one_point_or_on_one_line_are_never_healthy(pixels):
    odometer = TrackOdometer(PINHOLE)
    for index in range(6):
        tracks = Tracks(np.arange(99), pixels + index, depth=np.full(99, 5.0))
        assert odometer.track(index, tracks).ok == (index == 0)


@pytest.mark.parametrize(
    ("features", "prior", "name"),
    [
        (Tracks([1, 2], [[1, 2, 3], [4, 5, 6]]), None, "pixels"),
        (Tracks([1], [[1, 2], [4, 5]]), None, "ids"),
        (Tracks([1], [[1, 2]], depth=["far"]), None, "depth"),
        (NO_TRACKS, np.full((4, 4), np.nan), "prior"),
        (np.zeros((5, 2)), None, "features"),
    ],
)
def test_invalid_argument_is_named(features, prior, name):
    with pytest.raises(InputError, match=name):
        TrackOdometer(PINHOLE).track(0.0, features, prior)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_mixture_of_faults_gives_finite_results(seed):
    rng = np.random.default_rng(seed)
    simulator = TrackSimulator(["stereo", "depth", "mono"][seed % 3], count=120, seed=seed)
    odometer, pairs = TrackOdometer(PINHOLE, None, MOUNTING), make_match_converter(Pairs)
    truth, truth_index, stamp = make_trajectory(90, 0.4), 0, 50.0
    for _ in range(90):
        truth_index += rng.random() < 0.8
        tracks = simulator.observe_tracks(truth[truth_index - 1], 0.0)
        faults = [
            NO_TRACKS,
            pairs(0, tracks),
            tracks._replace(u_right=None, depth=None),
            tracks._replace(ids=tracks.ids + rng.integers(-(2**62), 2**62)),
            tracks._replace(pixels=rng.permutation(tracks.pixels)),
            tracks._replace(depth=np.exp(rng.normal(0, 8, len(tracks.ids))), u_right=None),
            PointMatches(rng.normal(0, 9, (len(tracks.ids), 3)), tracks.pixels),
        ]
        features = faults[rng.integers(len(faults))] if rng.random() < 0.3 else tracks
        stamp += rng.choice([PERIOD_S, 0.0, -3.0, 1e6, -0.05], p=[0.9, 0.04, 0.02, 0.02, 0.02])
        prior = truth[rng.choice([truth_index - 1, 0])] if rng.random() < 0.3 * (seed > 5) else None
        assert np.isfinite(odometer.predict_landmarks(stamp, prior).camera_from_map).all()
        result = odometer.track(stamp, features, prior)
        assert np.isfinite(result.points).all() and (result.pose is not None or not result.ok)
        for value, covariance in (
            (result.pose, result.pose_covariance),
            (result.twist, result.twist_covariance),
        ):
            if value is not None:
                assert np.isfinite(value).all() and np.isfinite(covariance).all()
                np.linalg.cholesky(covariance)
