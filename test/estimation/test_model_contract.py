"""The contract that every model satisfies."""

import numpy as np
import pytest

from ransac_perception.estimation.ransac_state import LOSSES, SCORES
from support.estimator_scenes import MODELS

# Several times the typical error with 150 inliers, in the units of `compute_error`.
MAX_ERRORS = dict.fromkeys(MODELS, 0.4) | {
    "absolute_pose": 6.0,
    "essential": 0.6,
    "fundamental": 0.35,
}
pytestmark = pytest.mark.parametrize("name", MODELS)


def make_scenes(name, scene_count, count=300, inlier_ratio=0.5, **layout):
    return [
        MODELS[name](np.random.default_rng(seed), count, inlier_ratio, **layout)
        for seed in range(scene_count)
    ]


def split_arguments(scene):
    """The arguments with a row for each point, and the rest."""
    return scene.data[:2], scene.data[2:]


@pytest.mark.parametrize("noise", [{"sigma": 0.5}, {"threshold": 2.0}, {"threshold": 6.0}, {}])
def test_typical_problem_is_accurate_and_ok(name, noise):
    results = [(scene, scene.fit(**noise)) for scene in make_scenes(name, 100)]
    assert (
        sum(r.ok and scene.compute_error(r.model) < MAX_ERRORS[name] for scene, r in results) >= 98
    )
    assert np.median([r.sigma for _, r in results]) == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("option", [{"score": s} for s in SCORES] + [{"loss": s} for s in LOSSES])
@pytest.mark.parametrize("noise", [{"sigma": 0.5}, {}])
def test_every_score_and_loss_finds_the_model(name, option, noise):
    for scene in make_scenes(name, 10, inlier_ratio=0.7):
        result = scene.fit(**option, **noise)
        assert result.ok and scene.compute_error(result.model) < MAX_ERRORS[name]


def test_sigma_keeps_95_percent_of_the_inliers(name):
    inlier_fractions = [
        scene.fit(sigma=0.5).inliers[scene.is_inlier].mean()
        for scene in make_scenes(name, 20, 1000)
    ]
    assert np.mean(inlier_fractions) == pytest.approx(0.95, abs=0.012)


def test_sigma_is_estimated_with_majority_of_outliers(name):
    for scene in make_scenes(name, 10, 1000, inlier_ratio=0.3):
        result = scene.fit()
        assert result.ok and result.sigma == pytest.approx(0.5, rel=0.25)


@pytest.mark.parametrize("noise", [{"threshold": 1.0}, {"threshold": 1e-5}, {}])
@pytest.mark.parametrize("inlier_ratio", [0.6, 1.0])
def test_exact_data_gives_the_exact_model(name, noise, inlier_ratio):
    for scene in make_scenes(name, 10, 60, inlier_ratio, sigma=0.0):
        result = scene.fit(**noise)
        assert result.ok and scene.compute_error(result.model) < 1e-6
        assert result.inliers[scene.is_inlier].all()


def test_minimal_solver_finds_true_model_in_99_percent(name):
    options = {"threshold": 1e-3, "max_trials": 1, "local_optimisation": False}
    results = [
        scene.fit(**options).inlier_fraction == 1.0
        for scene in make_scenes(name, 500, 30, 1.0, sigma=0.0)
    ]
    assert np.mean(results) >= 0.99


def test_integer_input_is_accurate_and_ok(name):
    for scene in make_scenes(name, 10, sigma=0.0):
        rounded = 1 if name == "absolute_pose" else 2  # its 3D points are in metres
        data = [np.rint(array).astype(np.int32) for array in scene.data[:rounded]]
        result = scene.estimate(*data, *scene.data[rounded:])
        assert result.ok and scene.compute_error(result.model) < MAX_ERRORS[name]


@pytest.mark.parametrize("noise", [{"sigma": 0.5}, {}])
def test_non_finite_rows_are_outliers(name, noise):
    for scene in make_scenes(name, 5, 600, 0.7):
        rows, _ = split_arguments(scene)
        rows[0][:60], rows[-1][60:120, -1], rows[0][120:150, 0] = np.nan, -np.inf, 1e200
        result = scene.fit(**noise)
        assert result.ok and scene.compute_error(result.model) < MAX_ERRORS[name]
        assert not result.inliers[:150].any()
        assert result.inlier_fraction == pytest.approx(result.inliers.mean())


@pytest.mark.parametrize("count", [3000, 60_000])
def test_result_does_not_depend_on_sorted_rows(name, count):
    for scene in make_scenes(name, 3, count, 0.4):
        (rows, rest), order = split_arguments(scene), np.argsort(scene.is_inlier)
        result = scene.estimate(*(array[order] for array in rows), *rest, sigma=0.5)
        assert result.ok and scene.compute_error(result.model) < MAX_ERRORS[name]


def test_input_up_to_sample_size_has_too_few_points(name):
    for count in range(3):
        for noise in ({"sigma": 0.5}, {}):
            result = make_scenes(name, 1, count, 1.0)[0].fit(**noise)
            assert result.verdict == "too_few_points" and result.inliers.shape == (count,)


@pytest.mark.parametrize("noise", [{"sigma": 0.5}, {}])
def test_twelve_inliers_are_significant(name, noise):
    count = 16 if name == "fundamental" else 12
    assert sum(scene.fit(**noise).ok for scene in make_scenes(name, 100, count, 1.0)) >= 90


def test_prior_is_scored_first_and_wrong_prior_is_replaced(name):
    scene, other = make_scenes(name, 2, inlier_ratio=0.3)
    assert (
        scene.compute_error(scene.fit(sigma=0.5, prior=scene.truth, max_trials=1).model)
        < 2 * MAX_ERRORS[name]
    )
    result = scene.fit(sigma=0.5, prior=other.fit(sigma=0.5).model)
    assert scene.compute_error(result.model) < 2 * MAX_ERRORS[name]


def test_result_is_deterministic_for_a_seed(name):
    (scene,) = make_scenes(name, 1)
    first, again, other = (
        scene.compute_error(scene.fit(sigma=0.5, **s).model) for s in ({}, {}, {"seed": 1})
    )
    assert first == again != other


def test_any_layout_and_dtype_is_accepted_and_not_modified(name):
    (scene,) = make_scenes(name, 1)
    data = [array.astype(np.float32).astype(float) for array in scene.data]
    for array in data:
        array.flags.writeable = False
    expected = scene.estimate(*data, sigma=0.5).inliers
    for convert in (np.ndarray.tolist, np.asfortranarray, np.float32, lambda a: a.astype(">f8")):
        assert np.array_equal(scene.estimate(*map(convert, data), sigma=0.5).inliers, expected)


@pytest.mark.parametrize(("scale", "shift"), [(1.0, 5e6), (1e-9, 0.0), (1e9, 0.0)])
@pytest.mark.parametrize("is_sigma_given", [True, False])
def test_result_is_invariant_to_unit_and_origin(name, scale, shift, is_sigma_given):
    (scene,) = make_scenes(name, 1)
    rows, rest = split_arguments(scene)
    change = np.array([[scale, 0, shift], [0, scale, shift], [0, 0, 1]])
    data = [array * scale + shift for array in rows] + [change @ K for K in rest]
    expected = scene.fit(sigma=0.5 if is_sigma_given else None)
    moved = scene.estimate(*data, sigma=0.5 * scale if is_sigma_given else None)
    assert moved.ok and np.array_equal(moved.inliers, expected.inliers)


def test_trial_cap_and_deadline_are_reported(name):
    (scene,) = make_scenes(name, 1, inlier_ratio=0.0)
    capped = scene.fit(sigma=0.5, max_trials=13)
    assert (capped.stop, capped.trials) == ("trial_cap", 13) and capped.trials_needed > 13
    expired = scene.fit(deadline_ms=0, max_trials=10**12)
    assert expired.stop == "deadline" and expired.trials <= 8 and not expired.ok


def test_repeated_row_does_not_replace_the_model(name):
    """The copies outnumber the inliers. Of a match, only one side repeats."""
    for scene in make_scenes(name, 5, 400, 0.3):
        copies = np.flatnonzero(~scene.is_inlier)[:130]
        for array in scene.data[: 2 if name == "regression" else 1]:
            array[copies] = array[copies[0]]
        result = scene.fit()
        assert result.ok and scene.compute_error(result.model) < 2 * MAX_ERRORS[name]


def test_sample_counts_add_up_to_the_trials(name):
    (scene,) = make_scenes(name, 1)
    weights = np.where(scene.is_inlier, 1.0, 0.0)
    uniform, weighted = scene.fit(sigma=0.5), scene.fit(sigma=0.5, weights=weights)
    sample_size = uniform.sample_counts.sum() // uniform.trials
    assert uniform.sample_counts.sum() == sample_size * uniform.trials
    assert weighted.sample_counts[scene.is_inlier].sum() == sample_size * weighted.trials
    assert weighted.ok and weighted.trials <= uniform.trials
