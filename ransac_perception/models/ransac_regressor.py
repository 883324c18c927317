"""A scikit-learn regressor on the RANSAC loop. scikit-learn is an optional dependency."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.result import Estimate
from ransac_perception.models.python_model import estimate_model
from ransac_perception.models.regression import (
    MAX_COMPILED_FEATURES,
    estimate_regression,
    validate_regression_rows,
)

try:
    from sklearn import base, linear_model
    from sklearn.utils import validation
except ImportError as error:
    raise ImportError("RansacRegressor needs scikit-learn: pip install scikit-learn") from error

_PYTHON_MAX_TRIALS = 500  # the default where each trial is a fit in Python


class RansacRegressor(base.MetaEstimatorMixin, base.RegressorMixin, base.BaseEstimator):
    """Fit `estimator`, by default a linear model, to the inliers of a RANSAC search.

    `sample_size` is the rows that determine `estimator`, by default the feature count plus 1. The
    other parameters are those of `estimate_regression`; `random_state` is its `seed`.

    After `fit`, `estimator_` is the fitted model, `inlier_mask_` its inliers and `estimate_` the
    `Estimate`. If that is not `ok`, `fit` warns.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sample_size: int | None = None,
        sigma: float | None = None,
        threshold: float | None = None,
        confidence: float = 0.99,
        max_trials: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.sample_size = sample_size
        self.sigma = sigma
        self.threshold = threshold
        self.confidence = confidence
        self.max_trials = max_trials
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> "RansacRegressor":
        X, y = self._validate_input(X, y=y, y_numeric=True, ensure_min_samples=2)
        is_linear = self.estimator is None and self.sample_size is None
        is_compiled = is_linear and X.shape[1] <= MAX_COMPILED_FEATURES
        seed = self.random_state
        if not isinstance(seed, int):
            seed = validation.check_random_state(seed).randint(2**31 - 1)
        keywords: dict[str, Any] = {"sigma": self.sigma, "threshold": self.threshold, "seed": seed}
        keywords["confidence"], keywords["max_trials"] = self.confidence, self.max_trials
        if self.max_trials is None:
            keywords["max_trials"] = 10_000 if is_compiled else _PYTHON_MAX_TRIALS
        estimate: Estimate[Any]
        if is_linear:
            estimate = estimate_regression(X, y, **keywords)
        else:
            size = X.shape[1] + 1 if self.sample_size is None else self.sample_size
            rows = validate_regression_rows(X, y)
            estimate = estimate_model(rows, self._fit_rows, _compute_residuals, size, **keywords)
        self.estimate_, self.inlier_mask_, self.n_trials_ = (
            estimate,
            estimate.inliers,
            estimate.trials,
        )
        # Without significant support, the inliers of the best sample are an arbitrary subset.
        is_supported = estimate.model is not None and estimate.verdict in ("ok", "degenerate")
        if not estimate.ok:
            action = "" if is_supported else ", so all rows are fitted"
            warnings.warn(
                f"the RANSAC verdict is {estimate.verdict}{action}", UserWarning, stacklevel=2
            )
        if not is_supported:
            self.inlier_mask_ = np.ones(len(y), bool)
            self.estimator_ = self._fit_rows(validate_regression_rows(X, y))
        else:
            self.estimator_ = (
                _make_linear_estimator(estimate.model) if is_linear else estimate.model
            )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        validation.check_is_fitted(self)
        return self.estimator_.predict(self._validate_input(X, reset=False))

    def _fit_rows(self, rows: np.ndarray) -> Any:
        template = linear_model.LinearRegression() if self.estimator is None else self.estimator
        return base.clone(template).fit(rows[:, :-1], rows[:, -1])

    def _validate_input(self, X: Any, **keywords: Any) -> Any:
        validate = getattr(validation, "validate_data", None) or type(self)._validate_data
        return validate(self, X, **keywords)  # a method before scikit-learn 1.6


def _compute_residuals(estimator: Any, rows: np.ndarray) -> np.ndarray:
    return np.ravel(estimator.predict(rows[:, :-1])) - rows[:, -1]


def _make_linear_estimator(model: Any) -> Any:
    estimator = linear_model.LinearRegression()
    estimator.coef_, estimator.intercept_ = model
    estimator.n_features_in_ = len(estimator.coef_)
    return estimator
