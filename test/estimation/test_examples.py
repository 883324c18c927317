"""Each script in examples/ draws its figure and finds the simulated models."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
CHECKS = {
    "panorama": lambda names: abs(names["result"].model[0, 2] - 362) < 3,
    "room_planes": lambda names: (
        [np.abs(plane.model.normal).argmax() for plane in names["planes"]] == [2, 1, 0]
    ),
    "vanishing_points": lambda names: (
        [result.inliers[:180].sum() > 40 for result in names["results"]] == [True] * 3
    ),
    "robust_regression": lambda names: (
        abs(names["regressors"]["RANSAC"].estimator_.coef_[0] - 3.0) < 0.1
    ),
    "learned_sampling": lambda names: (
        np.mean(names["success_rates"][-20:]) > 0.9 > 1.5 * np.mean(names["success_rates"][:10])
    ),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_finds_its_models_and_draws_them(path, tmp_path, monkeypatch):
    output = tmp_path / f"{path.stem}.png"
    monkeypatch.setattr(sys, "argv", [str(path), str(output)])
    plt.switch_backend("agg")
    assert CHECKS[path.stem](runpy.run_path(str(path)))
    plt.close("all")
    assert plt.imread(output).std() > 0.02
