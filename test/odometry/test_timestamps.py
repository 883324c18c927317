"""Jittered, irregular and stale frames."""

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.motion_sensors import ImuSimulator
from ransac_perception.simulation.track_simulator import TrackSimulator
from support.fusion_runs import make_line, make_slalom, run_fusion

DRIVE = make_slalom(speed=5.0, surge=0.1)
JITTER_S = np.random.default_rng(0).uniform(-0.007, 0.007, 121)
REGULAR_TIMES = np.arange(121) / 30


def compute_speed_errors(run):
    speeds = np.linalg.norm(np.diff(run.truth[:, :3, 3], axis=0), axis=1) / np.diff(run.times)
    estimates = [np.linalg.norm(result.twist[:3]) for result in run.results[1:]]
    return abs(estimates / speeds - 1.0)


@pytest.mark.parametrize("imu", [None, ImuSimulator()], ids=["vision", "imu"])
@pytest.mark.parametrize("is_jitter", [True, False])
def test_twist_is_right_whether_irregular_stamps_are_jitter_or_true(is_jitter, imu):
    times, errors = (REGULAR_TIMES, JITTER_S) if is_jitter else (REGULAR_TIMES + JITTER_S, 0.0)
    run = run_fusion(DRIVE, TrackSimulator(count=150), imu=imu, times=times, stamp_errors=errors)
    assert compute_speed_errors(run)[30:].max() < 0.05 and run.coverage > 0.8
    assert all(result.ok for result in run.results)


def test_chained_pairs_have_no_break_at_irregular_stamps():
    history, times = [], np.cumsum(np.random.default_rng(1).choice([0.03, 0.03, 0.036, 0.07], 80))

    def convert_to_pairs(_, tracks):
        history.append(tracks)
        before = history[max(len(history) - 2, 0)]
        _, old, new = np.intersect1d(before.ids, tracks.ids, return_indices=True)
        return rp.Pairs(before.pixels[old], tracks.pixels[new], depth=tracks.depth[new])

    run = run_fusion(
        DRIVE, TrackSimulator("depth", 150), edit_tracks=convert_to_pairs, times=times - times[0]
    )
    assert run.results[-1].values["breaks"] == 0 and run.end_error < 0.05


@pytest.mark.parametrize("imu", [None, ImuSimulator()], ids=["vision", "imu"])
@pytest.mark.parametrize("loses_motion", [False, True])
def test_repeated_pixels_are_stale_and_their_motion_is_recovered(loses_motion, imu):
    simulator, history, line = TrackSimulator(count=150, seed=1), [], make_line(5.0)

    def repeat_pixels(seconds, _):
        index = round(seconds * 10)
        if index % 9 != 8:
            history.append(
                simulator.observe_tracks(line((index - loses_motion * (index // 9)) / 10), 0)
            )
        return history[-1]

    run = run_fusion(line, TrackSimulator(count=10), 10, 4, imu, edit_tracks=repeat_pixels)
    assert "stale_features" in run.get_codes(slice(8, 9)) and run.end_error < 0.1
    assert all(abs(r.twist[0] - 5.0) < 0.2 for r in run.results if r.twist is not None)
