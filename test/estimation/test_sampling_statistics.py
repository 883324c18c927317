"""The textbook statistics of RANSAC, and the guarantees of its variants."""

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.geometry.se3 import so3_log
from support import estimator_scenes
from support.estimator_scenes import MODELS, make_generators


@pytest.mark.parametrize(
    ("inlier_ratio", "size", "trials"),
    [
        *[(0.5, 2, 17), (0.3, 2, 49), (0.1, 2, 459), (0.5, 4, 72), (0.3, 4, 567)],
        *[(0.6, 5, 57), (0.3, 5, 1893), (0.5, 8, 1177), (1.0, 5, 1), (0.0, 5, 2**53)],
    ],
)
def test_required_trials(inlier_ratio, size, trials):
    assert rp.required_trials(inlier_ratio, size, confidence=0.99) == trials


@pytest.mark.parametrize(
    ("sigmas", "inlier_fractions"),
    [(0.33, 0.26), (0.5, 0.38), (1.0, 0.68), (1.96, 0.95), (2.58, 0.99)],
)
def test_inlier_fraction_follows_gaussian_quantiles(sigmas, inlier_fractions):
    result = MODELS["line"](np.random.default_rng(0), 20_000, 1.0, 1.5).fit(threshold=1.5 * sigmas)
    assert result.ok and result.inlier_fraction == pytest.approx(inlier_fractions, abs=0.012)


@pytest.mark.parametrize("noise", [{"threshold": 3.0}, {}])
def test_line_with_half_outliers_is_found_where_least_squares_fails(noise):
    """100 inliers with noise 1.5 and 100 uniform outliers, where least squares fails."""
    inlier_fractions, slopes = [], []
    for rng in make_generators(100):
        x = rng.uniform(0, 100, 100)
        inliers = np.column_stack([x, 0.7 * x + 10]) + rng.normal(0, 1.5, (100, 2))
        points = np.vstack([inliers, rng.uniform(0, 100, (100, 2))])
        result = rp.estimate_line(points, max_trials=100, **noise)
        direction = result.model.direction
        assert result.ok and direction[1] / direction[0] == pytest.approx(0.7, abs=0.03)
        inlier_fractions.append(result.inliers[:100].sum())
        slopes.append(np.polyfit(*points.T, 1)[0])
    assert np.mean(inlier_fractions) == pytest.approx(95, abs=2) and max(slopes) < 0.6


@pytest.mark.parametrize("confidence", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("name", ["line", "plane", "homography", "essential"])
def test_success_rate_reaches_confidence(name, confidence):
    """With the cap at the formula's count, and with the adaptive rule alone."""
    inlier_ratio, size = {
        "line": (0.1, 2),
        "plane": (0.2, 3),
        "homography": (0.3, 4),
        "essential": (0.5, 5),
    }[name]
    scene = MODELS[name](np.random.default_rng(0), 1000, inlier_ratio, 0.01)
    for cap in (rp.required_trials(inlier_ratio, size, confidence), 10_000):
        options = {"threshold": 0.5, "confidence": confidence, "max_trials": cap}
        results = [
            scene.fit(seed=seed, **options).inliers[scene.is_inlier].mean() > 0.9
            for seed in range(500)
        ]
        assert np.mean(results) > confidence - 3 * np.sqrt(confidence * (1 - confidence) / 500)


def test_search_stops_at_required_trials():
    result = estimator_scenes.make_essential_scene(np.random.default_rng(0), 1200, 0.6).fit(
        threshold=2.0
    )
    assert result.stop == "confident" and result.trials >= result.trials_needed
    assert result.trials_needed == pytest.approx(57, abs=5)


def measure_median_trials(name, quality=None, **options):
    trials = []
    for rng in make_generators(20):
        scene = MODELS[name](rng, 1000, 0.3)
        row_quality = None if quality is None else quality * scene.is_inlier + rng.normal(size=1000)
        result = scene.fit(sigma=0.5, quality=row_quality, **options)
        assert result.ok and result.inliers[scene.is_inlier].mean() > 0.85
        trials.append(result.trials)
    return np.median(trials)


@pytest.mark.parametrize("name", ["absolute_pose", "homography", "essential"])
def test_prosac_reduces_trials_and_tolerates_misleading_ranking(name):
    uniform = measure_median_trials(name)
    assert measure_median_trials(name, quality=2.0) < uniform / 4
    assert measure_median_trials(name, quality=0.0) < 1.8 * uniform
    assert measure_median_trials(name, quality=-5.0) < 2.2 * uniform


def test_prosac_finds_majority_when_minority_ranks_first():
    results = []
    for rng in make_generators(50):
        minority, majority = (
            estimator_scenes.make_homography_scene(rng, 200, 1.0),
            estimator_scenes.make_homography_scene(rng, 800, 0.8),
        )
        x0, x1 = (np.vstack(pair) for pair in zip(minority.data, majority.data, strict=True))
        result = rp.estimate_homography(x0, x1, sigma=0.5, quality=-np.arange(1000))
        results.append(majority.compute_error(result.model) < 0.5)
    assert sum(results) >= 45  # a majority is found with 90 % confidence


def test_local_optimization_reduces_trials():
    scene = estimator_scenes.make_homography_scene(np.random.default_rng(0), 1000, 0.4)
    with_optimization, without = (
        sum(scene.fit(sigma=0.5, seed=seed, local_optimisation=on).trials for seed in range(20))
        for on in (True, False)
    )
    assert with_optimization < 0.7 * without


@pytest.mark.parametrize(
    ("name", "quantile"), [("absolute_pose", 12.59), ("rigid", 12.59), ("essential", 11.07)]
)
def test_covariance_covers_95_percent_of_errors(name, quantile):
    is_covered = []
    for rng in make_generators(300):
        scene = MODELS[name](rng, 400, 0.7)
        result, (rotation, translation) = scene.fit(sigma=0.5), scene.truth
        error = np.array([*translation - result.model.t, *so3_log(rotation @ result.model.R.T)])
        is_covered.append(error @ np.linalg.pinv(result.covariance, 1e-10, True) @ error < quantile)
    assert 0.9 <= np.mean(is_covered) <= 0.98


@pytest.mark.parametrize("count", [5, 43])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_rows_are_drawn_with_their_probabilities(count, is_weighted):
    points = np.random.default_rng(0).normal(size=(count, 2))
    weights = np.arange(count) if is_weighted else np.ones(count)
    options = {
        "threshold": 1e-9,
        "confidence": 1 - 1e-15,
        "max_trials": 100,
        "weights": weights if is_weighted else None,
    }
    results = [rp.estimate_line(points, seed=seed, **options) for seed in range(300)]
    first = weights / weights.sum()
    expected = first * (
        1 + (first / (1 - first)).sum() - first / (1 - first)
    )  # two draws without replacement
    actual = sum(r.sample_counts for r in results) / sum(r.trials for r in results)
    assert actual == pytest.approx(expected, rel=0.15, abs=1e-3)
