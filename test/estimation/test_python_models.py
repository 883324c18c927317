"""`estimate_model`, wide regressions, `RansacRegressor` and compiled custom models."""

import math
import pickle
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from sklearn import linear_model, pipeline, preprocessing
from sklearn.utils import estimator_checks

import ransac_perception as rp
from ransac_perception import custom_models as cm
from support.estimator_scenes import MODELS, make_generators, project_points, to_homogeneous


def fit_homography(rows):
    return cv2.findHomography(rows[:, :2], rows[:, 2:])[0]


def compute_transfer_errors(model, rows):
    return np.linalg.norm(project_points(to_homogeneous(rows[:, :2]), model) - rows[:, 2:], axis=1)


def fit_line_to_two_rows(rows):
    first, second = to_homogeneous(rows)
    line = np.cross(first, second)
    return line / np.hypot(*line[:2])


def compute_line_distances(line, rows):
    return to_homogeneous(rows) @ line


@pytest.mark.parametrize(
    "options", [{}, {"threshold": 2.0}, {"sigma": 0.7, "residual_dimension": 2}, {"score": "lmeds"}]
)
def test_python_homography_is_accurate_and_ok(options):
    for rng, count in zip(make_generators(4), (100, 300, 1000, 20_000), strict=True):
        scene = MODELS["homography"](rng, count, 0.6)
        rows = np.hstack(scene.data)
        rows[:5], rows[5:10] = np.nan, rows[10]
        result = rp.estimate_model(rows, fit_homography, compute_transfer_errors, **options)
        assert result.ok and scene.compute_error(result.model) < 0.5
        assert np.array_equal(
            result.inliers, compute_transfer_errors(result.model, rows) < result.threshold
        )
        assert result.sample_counts.sum() == 4 * result.trials


@pytest.mark.parametrize("noise", [{}, {"threshold": 3.0}])
def test_python_model_of_outliers_is_never_ok(noise):
    for rng in make_generators(20):
        rows, options = (
            rng.uniform(0, 500, (rng.choice([12, 60, 900]), 4)),
            noise | {"max_trials": 100},
        )
        assert not rp.estimate_model(rows, fit_homography, compute_transfer_errors, **options).ok
        assert not rp.estimate_model(
            rows[:, :2], fit_line_to_two_rows, compute_line_distances, 2, **options
        ).ok


def test_fit_may_accept_only_minimal_samples():
    scene = MODELS["line"](np.random.default_rng(0), 300, 0.5)
    result = rp.estimate_model(*scene.data, fit_line_to_two_rows, compute_line_distances, 2)
    assert result.ok and scene.compute_error((result.model[:2], result.model[2])) < 0.5


@pytest.mark.parametrize(
    ("count", "verdict"), [(0, "too_few_points"), (3, "too_few_points"), (50, "degenerate")]
)
def test_python_model_without_a_hypothesis_has_a_verdict(count, verdict):
    rows = np.random.default_rng(0).random((count, 2))
    result = rp.estimate_model(rows, lambda rows: None, compute_line_distances, max_trials=50)
    assert (result.model, result.verdict, result.inliers.sum()) == (None, verdict, 0)


def test_estimate_many_accepts_a_python_model():
    rows = np.vstack([MODELS["line"](rng, 200, 0.9).data[0] for rng in make_generators(2)])
    arguments = rows, fit_line_to_two_rows, compute_line_distances, 2
    results = rp.estimate_many(rp.estimate_model, *arguments, threshold=2.0, max_trials=300)
    assert [result.inliers.sum() for result in results] == pytest.approx([180, 180], abs=10)


@pytest.mark.parametrize("feature_count", [1, 7, 8, 20])
def test_regression_accepts_any_feature_count(feature_count):
    for rng in make_generators(3):
        scene = MODELS["regression"](rng, 600, 0.85, feature_count=feature_count)
        result = scene.fit()
        assert result.ok and scene.compute_error(result.model) < 0.2
        assert result.sigma == pytest.approx(0.5, rel=0.2)


@pytest.mark.filterwarnings("ignore")
def test_regressor_passes_scikit_learn_checks():
    estimator_checks.check_estimator(rp.RansacRegressor())


def test_regressor_predicts_and_survives_pickling():
    scene = MODELS["regression"](np.random.default_rng(0), 400, 0.6)
    X, y = scene.data
    regressor = pickle.loads(pickle.dumps(rp.RansacRegressor().fit(X, y.ravel())))
    assert regressor.predict(X) == pytest.approx(X @ scene.truth[0] + scene.truth[1], abs=0.3)
    assert np.mean(regressor.inlier_mask_ == scene.is_inlier) > 0.93


def test_regressor_wraps_another_estimator():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (300, 1))
    y = np.where(
        rng.random(300) < 0.3, rng.uniform(0, 9, 300), x[:, 0] ** 2 + rng.normal(0, 0.05, 300)
    )
    quadratic = pipeline.make_pipeline(
        preprocessing.PolynomialFeatures(2), linear_model.LinearRegression()
    )
    regressor = rp.RansacRegressor(quadratic, sample_size=3).fit(x, y)
    assert regressor.predict(x) == pytest.approx(x[:, 0] ** 2, abs=0.05)


def test_regressor_warns_and_fits_all_rows_without_support():
    X, y = np.random.default_rng(0).random((2, 100))
    with pytest.warns(UserWarning, match="no_support"):
        assert rp.RansacRegressor().fit(X[:, None], y).inlier_mask_.all()


class TranslationProblem(NamedTuple):
    """A point has four coordinates: x0, y0, x1, y1."""

    @cm.inline
    def get_dimensions(self):
        return cm.ModelDimensions(4, 1, 2, 2)

    @cm.helper
    def solve_minimal(self, samples, threshold, solutions):
        x, y, _ = cm.subtract_vectors(
            cm.load_homogeneous(samples, 2, 0), cm.load_homogeneous(samples, 0, 0)
        )
        cm.store_solution(solutions, 0, (x, y), abs(x) < math.inf)
        return 1

    @cm.inline
    def compute_squared_residuals(self, model, points, start):
        first, second = self.compute_jacobian(model, points, start)
        return first[2] * first[2] + second[2] * second[2]

    @cm.inline
    def compute_jacobian(self, model, points, start):
        x, y, _ = cm.subtract_vectors(
            cm.load_homogeneous(points, 0, start), cm.load_homogeneous(points, 2, start)
        )
        return (1.0, 0.0, x + model[0]), (0.0, 1.0, y + model[1])

    @cm.helper
    def apply_step(self, model, step):
        return model[0] + step[0], model[1] + step[1]

    @cm.helper
    def is_admissible(self, model):
        return True


@cm.kernel
def fit_translation(rows, call):
    problem, ransac = TranslationProblem(), cm.allocate_record(cm.RANSAC_DTYPE)
    point_set, (center, scale, _) = cm.prepare_point_set(
        problem.get_dimensions(), rows, call, ransac
    )
    x, y = cm.fit_and_classify(problem, point_set, ransac, (math.nan, math.nan), call)
    return (
        x * scale + center[2] - center[0],
        y * scale + center[3] - center[1],
    ), cm.summarize_estimate(ransac)


def test_compiled_model_may_have_four_coordinates():
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 500, (200, 4))
    rows[:100, 2:] = rows[:100, :2] + rng.normal((7, -3), 0.3, (100, 2))
    call = cm.validate_keywords(len(rows))
    model, summary = fit_translation(rows, call)
    assert cm.make_estimate(model, call, summary).ok and model == pytest.approx((7, -3), abs=0.1)
