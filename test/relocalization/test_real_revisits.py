"""Loops and cold starts in real sequences, against their ground truth."""

import pytest

from support import mapping_runs as runs
from support.camera_sequences import load_directory, load_sequence


def test_kitti_loop_is_found_and_reduces_the_error(data):
    run = runs.run_mapping(load_sequence("kitti05_loop_stereo_imu", data))
    assert len(run.loop_errors) >= 5
    assert all(error.distance < 0.3 and error.angle < 1.0 for error in run.loop_errors)
    assert run.optimized_ate < 0.9 * run.odometry_ate


def test_keyframes_a_second_apart_form_one_map_although_the_odometry_breaks(data):
    run = runs.run_mapping(load_directory(data / "keyframes/euroc_v101_keyframes", "stereo"))
    assert run.localized_fraction >= 0.9
    assert run.optimized_ate < 0.1
    assert all(error.distance < 0.5 and error.angle < 5.0 for error in run.loop_errors)
    assert sum(error.distance > 0.3 for error in run.loop_errors) <= 1


@pytest.mark.parametrize(
    ("name", "other_name"), [("kitchen_rgbd", "tum_rpy_rgbd"), ("tum_rpy_rgbd", "kitchen_rgbd")]
)
def test_cold_starts_localize_only_in_their_own_map(data, tmp_path, name, other_name):
    sequence, other, path = (
        load_sequence(name, data),
        load_sequence(other_name, data),
        tmp_path / "site.map",
    )
    indices = range(len(sequence.frames))
    starts = runs.run_cold_starts(sequence, indices[::2], indices[1::2], path, stride=6)
    assert all(s.error and s.error.distance < 0.15 and s.error.angle < 7.0 for s in starts)
    assert not any(runs.start_in_map(other, range(i, i + 5), path) for i in range(0, 110, 20))
