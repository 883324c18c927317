"""Default arguments on the real matches and scans. These tests skip without the data."""

import numpy as np
import pytest

import ransac_perception as rp
from support.estimator_scenes import load_real_pair


def load_pairs(data, directory):
    rng = np.random.default_rng(0)
    return [load_real_pair(path, rng) for path in sorted((data / "matches" / directory).iterdir())]


@pytest.mark.parametrize(
    ("directory", "threshold", "max_error"), [("essential", 1, 0.08), ("homography", 3, 1.7)]
)
def test_easy_pairs_are_accurate_and_ok(data, directory, threshold, max_error):
    results = [(pair, pair.fit(threshold=threshold)) for pair in load_pairs(data, directory)]
    assert np.mean([r.ok for _, r in results]) > 0.95
    assert np.exp(np.mean([np.log(pair.compute_error(r.model)) for pair, r in results])) < max_error


@pytest.mark.parametrize(
    ("directory", "min_count"), [("wide_baseline", 42), ("registration", 55), ("extreme_view", 8)]
)
def test_difficult_pairs_are_solved_by_default(data, directory, min_count):
    assert (
        sum(pair.compute_error(pair.fit().model) < 15.0 for pair in load_pairs(data, directory))
        >= min_count
    )


def test_unrelated_images_are_never_ok(data):
    for path in sorted((data / "matches/unrelated").iterdir()):
        pair = np.load(path)
        assert not rp.estimate_relative_pose(pair["x0"], pair["x1"], pair["K"]).ok, path
        assert not rp.estimate_fundamental(pair["x0"], pair["x1"]).ok, path
        assert not rp.estimate_homography(pair["x0"], pair["x1"]).ok, path


def test_facade_rarely_gives_its_second_planar_motion(data):
    """Under half of this pair's inliers are on one plane, but 95 % fit a pose 20 degrees off."""
    pair = load_real_pair(data / "matches/essential/entry-P10_8_9.npz", np.random.default_rng(0))
    results = [pair.fit(threshold=1.0, seed=seed) for seed in range(1000)]
    assert sum(r.ok and pair.compute_error(r.model) > 5.0 for r in results) <= 8


@pytest.mark.parametrize("max_tilt_deg", [15, None])
def test_plane_of_a_scan_is_the_ground(data, max_tilt_deg):
    paths = [
        *(data / "lidar").glob("kitti*"),
        data / "lidar/pandaset_001.npz",
        data / "lidar/rellis_104.npz",
    ]
    for path in paths:
        scan = np.load(path)
        result = rp.estimate_plane(scan["points"][:, :3], max_tilt_deg=max_tilt_deg)
        labels = scan["ground"][result.inliers]
        assert result.ok and result.threshold < 0.5 and labels[labels >= 0].mean() > 0.8, path


def test_room_has_horizontal_planes_and_walls(data):
    points = np.load(data / "matches/room/room_scan1.npz")["points"]
    results = rp.estimate_many(rp.estimate_plane, points, max_models=6)
    verticality = np.abs([result.model.normal[2] for result in results])
    assert (verticality > 0.99).sum() >= 2 and (verticality < 0.1).sum() >= 2
    assert max(result.threshold for result in results) < 0.15
