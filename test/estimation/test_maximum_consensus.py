"""`maximize_consensus` against an enumeration of all vertices."""

import itertools

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.models import maximum_consensus
from support.estimator_scenes import MODELS, make_generators, to_homogeneous


def enumerate_max_consensus(X, y, threshold):
    design, size = to_homogeneous(X), X.shape[1] + 1
    subsets = np.array(list(itertools.combinations(range(len(y)), size)))
    signs = np.array(list(itertools.product((-threshold, threshold), repeat=size)))
    models = (y[subsets][:, None] + signs) @ np.linalg.pinv(design[subsets]).transpose(0, 2, 1)
    return (np.abs(models @ design.T - y) <= threshold * (1 + 1e-9)).sum(axis=-1).max()


@pytest.mark.parametrize("feature_count", [1, 2, 3])
@pytest.mark.parametrize("use_integer_program", [False, True])
def test_consensus_equals_enumerated_maximum(feature_count, use_integer_program, monkeypatch):
    if use_integer_program:
        monkeypatch.setattr(maximum_consensus, "_MAX_SWEEP_EVENTS", 0)
    for index, rng in enumerate(make_generators(2 if use_integer_program else 9)):
        X = rng.normal(size=(13, feature_count))
        X = np.rint(2 * X) if index % 3 == 1 else X  # repeated feature rows
        y = X @ rng.normal(0, 1e4 if index % 3 == 2 else 1, feature_count) + rng.normal(0, 0.4, 13)
        y[:3] += rng.normal(0, 5, 3)
        result = rp.maximize_consensus(X, y, 0.3)
        assert result.stop == "confident" and result.inliers.sum() == enumerate_max_consensus(
            X, y, 0.3
        )
        assert np.abs(result.model.predict(X) - y)[result.inliers].max() < 0.3 + 1e-6


def test_many_features_with_few_outliers_are_solved():
    scene = MODELS["regression"](np.random.default_rng(0), 80, 0.95, feature_count=7)
    result = rp.maximize_consensus(*scene.data, 2.0)
    assert (
        result.ok and result.stop == "confident" and np.array_equal(result.inliers, scene.is_inlier)
    )


def test_deadline_returns_the_best_set_so_far():
    scene = MODELS["regression"](np.random.default_rng(0), 300, 0.5, feature_count=4)
    result = rp.maximize_consensus(*scene.data, 2.0, deadline_ms=30)
    assert result.stop == "deadline" and result.inliers.sum() >= 150
