"""The threshold that is estimated when the user gives none."""

import numpy as np
import pytest

import ransac_perception as rp
from support.estimator_scenes import MODELS, make_generators


def estimate_line_slope(x, y):
    result = rp.estimate_line(np.column_stack([x, y]))
    return result, result.model.direction[1] / result.model.direction[0]


def estimate_regression_slope(x, y):
    result = rp.estimate_regression(x, y)
    return result, result.model.coefficients[0]


def estimate_python_slope(x, y):
    result = rp.estimate_model(
        np.column_stack([x, y]),
        lambda rows: np.polyfit(*rows.T, 1) if np.ptp(rows[:, 0]) else None,
        lambda model, rows: np.polyval(model, rows[:, 0]) - rows[:, 1],
        sample_size=2,
    )
    return result, result.model[0]


SLOPE_ESTIMATORS = [estimate_line_slope, estimate_regression_slope, estimate_python_slope]


@pytest.mark.parametrize("estimate_slope", SLOPE_ESTIMATORS)
@pytest.mark.parametrize("slope", [3000.0, 3.0, 0.003])
def test_slipped_decimals_are_outliers_in_any_unit(estimate_slope, slope):
    for rng in make_generators(15):
        area = rng.uniform(30, 200, 200)
        price = slope * (area + rng.normal(10, 7, 200))
        price[:40] *= rng.choice([0.1, 10], 40)
        result, actual = estimate_slope(area, price)
        assert result.ok and actual == pytest.approx(slope, rel=0.08)


@pytest.mark.parametrize("estimate_slope", SLOPE_ESTIMATORS)
def test_noisy_majority_is_preferred_to_stuck_readings(estimate_slope):
    for rng in make_generators(10):
        x = rng.uniform(0, 100, 300)
        y = np.where(np.arange(300) < 80, 20.5, x + rng.normal(0, 4, 300))
        result, slope = estimate_slope(x, y)
        assert result.ok and slope == pytest.approx(1.0, rel=0.05)


@pytest.mark.parametrize("estimate_slope", SLOPE_ESTIMATORS)
def test_discrete_data_keep_their_frequencies(estimate_slope):
    for rng in make_generators(5):
        x = rng.integers(0, 6, 1000).astype(float)
        y = np.where(np.arange(1000) < 200, rng.uniform(0, 12, 1000), 2 * x + 1)
        result, slope = estimate_slope(x, y)
        assert result.ok and slope == pytest.approx(2.0, rel=1e-3)


@pytest.mark.parametrize("estimate_slope", SLOPE_ESTIMATORS[1:])
@pytest.mark.parametrize(("slope", "outlier_count"), [(1.0, 0), (0.0, 80)])
def test_weak_or_constant_dependence_is_supported(estimate_slope, slope, outlier_count):
    for rng in make_generators(5):
        x = rng.normal(0, 100, 400)
        y = slope * x + rng.normal(0, 60 * slope + 0.1, 400)
        y[:outlier_count] = rng.uniform(-30, 30, outlier_count)
        result, actual = estimate_slope(x, y)
        assert result.ok and actual == pytest.approx(slope, abs=0.15 * slope + 1e-3)


@pytest.mark.parametrize("ground_ratio", [0.15, 0.4])
@pytest.mark.parametrize("max_tilt_deg", [15, None])
def test_ground_is_preferred_to_the_slab_of_a_whole_scan(ground_ratio, max_tilt_deg):
    for rng in make_generators(8):
        points = rng.normal(0, 15, (20_000, 3))
        is_ground = rng.random(len(points)) < ground_ratio
        points[:, 2] = np.where(
            is_ground, rng.normal(0, 0.03, len(points)), rng.uniform(0, 2.5, len(points))
        )
        result = rp.estimate_plane(points, max_tilt_deg=max_tilt_deg)
        assert result.ok and result.threshold < 0.15 and abs(result.model.offset) < 0.03


@pytest.mark.parametrize("name", ["line", "plane", "circle", "rigid", "homography"])
def test_noise_above_the_initial_threshold_is_estimated(name):
    for rng in make_generators(5):
        result = MODELS[name](rng, 600, 0.7, sigma=5.0).fit()
        assert result.ok and result.sigma == pytest.approx(5.0, rel=0.25)
