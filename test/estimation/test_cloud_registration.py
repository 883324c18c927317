"""`register_clouds` on independently sampled surfaces."""

import cv2
import numpy as np
import pytest

import ransac_perception as rp
from support.estimator_scenes import compute_rotation_error_deg, make_generators


def sample_terrain(rng, count, x_range=(-3, 3)):
    x, y = rng.uniform(*x_range, count), rng.uniform(-3, 3, count)
    return np.column_stack([x, y, 0.5 * np.sin(x + 0.2 * x * x) * np.cos(y + 0.4 * x * y)])


def sample_box(rng, count, axis_count=3):
    """The walls of a 6 x 4 x 3 m room that are normal to the last `axis_count` axes."""
    points = rng.uniform(-1, 1, (count, 3))
    points[np.arange(count), 2 - rng.integers(axis_count, size=count)] = rng.choice([-1, 1], count)
    return points * [3, 2, 1.5]


def make_clouds(rng, source, target, angle_deg=8.0, distance=0.3):
    axis, direction = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
    rotation, translation = cv2.Rodrigues(np.radians(angle_deg) * axis)[0], distance * direction
    source, target = (cloud + rng.normal(0, 0.005, cloud.shape) for cloud in (source, target))
    return (source - translation) @ rotation, target, (rotation, translation)


def is_accurate(result, truth):
    return (
        compute_rotation_error_deg(result.model.R, truth[0]) < 0.3
        and np.linalg.norm(result.model.t - truth[1]) < 0.02
    )


@pytest.mark.parametrize("sample_surface", [sample_terrain, sample_box])
def test_clouds_with_outliers_are_registered(sample_surface):
    for rng in make_generators(3):
        source, target, truth = make_clouds(
            rng, sample_surface(rng, 3000), sample_surface(rng, 4000)
        )
        source[:600], source[600:610], target[:500] = rng.uniform(-4, 4, (600, 3)), np.nan, 0.0
        result = rp.register_clouds(source, target)
        assert result.ok and is_accurate(result, truth) and result.inliers[610:].mean() > 0.95


def test_partial_overlap_is_registered():
    for rng in make_generators(3):
        source, target, truth = make_clouds(
            rng, sample_terrain(rng, 4000, (-4, 2)), sample_terrain(rng, 4000, (-2, 4))
        )
        result = rp.register_clouds(source, target)
        assert result.ok and is_accurate(result, truth)


def test_large_motion_needs_initial_pose_and_is_otherwise_not_ok():
    for rng in make_generators(3):
        source, target, truth = make_clouds(
            rng, sample_terrain(rng, 2000), sample_terrain(rng, 2000), 100.0, 2.0
        )
        assert is_accurate(rp.register_clouds(source, target, (truth[0], truth[1] + 0.1)), truth)
        result = rp.register_clouds(source, target)
        assert not result.ok or is_accurate(result, truth)


@pytest.mark.parametrize("axis_count", [1, 2])
def test_planes_and_corridors_are_degenerate(axis_count):
    rng = np.random.default_rng(0)
    source, target, _ = make_clouds(rng, *(sample_box(rng, 4000, axis_count) for _ in range(2)))
    assert rp.register_clouds(source, target).verdict == "degenerate"


def test_same_points_in_a_volume_are_registered_and_unrelated_ones_are_not_ok():
    rng = np.random.default_rng(0)
    points, unrelated = rng.uniform(-2, 2, (2, 1000, 3))
    source, target, truth = make_clouds(rng, points, points)
    result = rp.register_clouds(source, target)
    assert result.ok and is_accurate(result, truth)
    assert not rp.register_clouds(unrelated, target).ok
    assert rp.register_clouds(source[:5], target).verdict == "too_few_points"
