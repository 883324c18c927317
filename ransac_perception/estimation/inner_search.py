"""Short searches for a second model among the inliers of a fitted one."""

import math

import numpy as np

from ransac_perception.estimation.model_interface import Model, Problem
from ransac_perception.estimation.ransac import run_ransac
from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.estimation.sampling import INLIER_SUBSET_SIZE, copy_inliers
from ransac_perception.jit import helper
from ransac_perception.jit.stack_arrays import allocate_floats


@helper
def configure_inner_search(
    ransac: Ransac, inner: Ransac, threshold: float, max_trials: int
) -> None:
    """Set the options of `inner`, which shares the deadline and the generator of `ransac`."""
    inner.options.threshold, inner.options.max_trials = threshold, max_trials
    inner.options.confidence, inner.options.deadline = 0.99, ransac.options.deadline
    inner.state.generator = ransac.state.generator


@helper
def search_inliers(
    problem: Problem, points: np.ndarray, ransac: Ransac, inner: Ransac, no_model: Model
) -> tuple[Model, float]:
    """The best model of a subset of the inlying matches, and the ratio of them that it fits.

    The verdict depends on it, so no deadline applies.
    """
    subset = allocate_floats(5, INLIER_SUBSET_SIZE)
    inner.dataset.point_count, inner.options.deadline = (
        copy_inliers(points, ransac, subset),
        math.inf,
    )
    model = run_ransac(problem, subset, inner, no_model, np.empty((0, 0), np.int32))
    count = inner.report.inlier_count
    return model, count / inner.dataset.point_count if count > inner.dataset.sample_size else 0.0
