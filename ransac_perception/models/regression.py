"""Linear regression with residuals in the target alone."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.estimation.a_contrario import exceeds_permuted_support
from ransac_perception.estimation.majority import estimate_preferring_majority
from ransac_perception.estimation.model_interface import Model, ModelDimensions
from ransac_perception.estimation.normalization import (
    MAX_THRESHOLD_SPREADS,
    ORIGIN,
    Normalization,
    compute_normalization,
    normalize_points,
    set_units,
)
from ransac_perception.estimation.point_set import EstimatorCall, prepare_points
from ransac_perception.estimation.python_driver import PythonModel, run_python_ransac
from ransac_perception.estimation.ransac_state import (
    NO_SUPPORT,
    OK,
    RANSAC_DTYPE,
    RESIDUAL_ROW,
    Ransac,
)
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.sampling import copy_column, draw_index
from ransac_perception.estimation.validation import Loss, Score, validate_options, validate_prior
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    broadcast_scalar,
    load_lanes,
    sqrt,
    store_lanes,
    where,
)
from ransac_perception.jit.stack_arrays import (
    allocate_floats,
    allocate_lanes,
    allocate_record,
    load_column,
)
from ransac_perception.validation import validate_numeric

MAX_COMPILED_FEATURES = 7  # the loop's sample size limit, less the intercept
_NO_MODEL = (math.nan,) * (MAX_COMPILED_FEATURES + 1)
_SPREAD_DEVIATIONS = 2.5  # absolute deviations of y in one spread, which is about half its range
_PERMUTED_COUNT = 2048  # pairs of features and another row's target


class Regression(NamedTuple):
    """`y = X @ coefficients + intercept`."""

    coefficients: np.ndarray
    intercept: float

    def predict(self, X: ArrayLike) -> np.ndarray:
        return np.reshape(X, (-1, len(self.coefficients))) @ self.coefficients + self.intercept


class RegressionProblem(NamedTuple):
    """A point is its features, then y. The model is the intercept, then zero-padded slopes."""

    feature_count: int

    @inline
    def get_dimensions(self) -> ModelDimensions:
        size = self.feature_count + 1
        return ModelDimensions(
            coordinate_count=size, sample_size=size, degrees_of_freedom=size, residual_dimension=1
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """Gram-Schmidt on the equations. Dependent ones are dropped, giving the minimum norm."""
        size, rows = self.feature_count + 1, allocate_lanes(8, 9)
        for entry in range(MAX_COMPILED_FEATURES + 1):
            store_lanes(solutions, entry, 0, 0.0)
        for k in range(size):
            rows[k, 0] = 1.0
            for entry in range(size):
                rows[k, entry + 1] = load_lanes(samples, entry, k * WIDTH)
            for earlier in range(k + 1):
                product = broadcast_scalar(0.0)
                for entry in range(size):
                    product += rows[k, entry] * rows[earlier, entry]
                # Subtract each earlier row's component; the last pass normalises row k itself.
                factor = 1.0 - where(product < 1e-20, 0.0, 1.0 / sqrt(product))
                product = product if earlier < k else factor
                for entry in range(size + 1):
                    rows[k, entry] = rows[k, entry] - product * rows[earlier, entry]
            for entry in range(size):
                total = load_lanes(solutions, entry, 0) + rows[k, size] * rows[k, entry]
                store_lanes(solutions, entry, 0, total)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        residual = _compute_residuals(self.feature_count, model, points, start)
        return residual * residual

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """The residual follows the last feature, and fills the unused entries."""
        count, residual = (
            self.feature_count,
            _compute_residuals(self.feature_count, model, points, start),
        )
        return (
            (
                1.0,
                load_lanes(points, 0, start),
                load_lanes(points, 1, start) if count > 1 else residual,
                load_lanes(points, 2, start) if count > 2 else residual,
                load_lanes(points, 3, start) if count > 3 else residual,
                load_lanes(points, 4, start) if count > 4 else residual,
                load_lanes(points, 5, start) if count > 5 else residual,
                load_lanes(points, 6, start) if count > 6 else residual,
                residual,
            ),
        )

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        entries = allocate_floats(8, 1)
        for entry in range(len(model)):
            entries[entry, 0] = model[entry] + step[entry] if entry <= self.feature_count else 0.0
        return load_column(entries, 0, model)

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@inline
def _compute_residuals(feature_count: int, model: Model, points: np.ndarray, start: int) -> Lanes:
    residual = model[0] - load_lanes(points, feature_count, start)
    for row in range(MAX_COMPILED_FEATURES):  # a constant bound, so that the loop is unrolled
        if row < feature_count:
            residual += model[row + 1] * load_lanes(points, row, start)
    return residual


@helper
def _normalize_columns(
    points: np.ndarray, ransac: Ransac, centers: np.ndarray, scales: np.ndarray
) -> None:
    """Normalise each feature and the target separately, and set the units from the target."""
    data, target_row = ransac.dataset, points.shape[0] - 2
    for row in range(target_row + 1):
        normalization = compute_normalization(points, data.point_count, row, 1)
        normalize_points(points, row, 1, normalization)
        centers[row], scales[row] = normalization.center[0], normalization.scale
    spread = Normalization(
        ORIGIN, _SPREAD_DEVIATIONS * scales[target_row], normalization.is_integer
    )
    set_units(ransac, spread, scales[target_row], 1.0)
    # Outliers raise the mean deviation, so that a constant y with outliers is significant too.
    mean_deviation = 0.0
    for column in range(data.point_count):
        mean_deviation += abs(points[target_row, column]) / data.point_count
    data.spread = max(data.spread, _SPREAD_DEVIATIONS * mean_deviation)
    data.max_threshold = MAX_THRESHOLD_SPREADS * data.spread


@helper
def _is_target_dependent(
    problem: RegressionProblem, points: np.ndarray, ransac: Ransac, model: Model
) -> bool:
    """The permutation test, for noise that is a large part of the target's spread."""
    count, target_row = ransac.dataset.point_count, problem.feature_count
    permuted = np.empty((target_row + 2, _PERMUTED_COUNT))
    for column in range(_PERMUTED_COUNT):
        copy_column(points, draw_index(ransac, count), permuted, column)
        permuted[target_row, column] = points[target_row, draw_index(ransac, count)]
    for start in range(0, _PERMUTED_COUNT, WIDTH):
        squared = problem.compute_squared_residuals(model, permuted, start)
        store_lanes(permuted, RESIDUAL_ROW, start, squared)
    return exceeds_permuted_support(points, permuted, ransac)


@kernel
def _fit_regression(rows: np.ndarray, parameters: np.ndarray, call: EstimatorCall) -> Any:
    """`parameters` holds the prior's coefficients and intercept, and receives the result's."""
    count, ransac = rows.shape[1] - 1, allocate_record(RANSAC_DTYPE)
    problem = RegressionProblem(count)
    point_set = prepare_points(problem.get_dimensions(), rows, allocate_floats(0, 0), call, ransac)
    centers, scales, entries = allocate_floats(8), allocate_floats(8), allocate_floats(8, 1)
    _normalize_columns(point_set.points, ransac, centers, scales)
    entries[0, 0] = (parameters[count] - centers[count]) / scales[count]
    for row in range(MAX_COMPILED_FEATURES):
        entries[row + 1, 0] = parameters[row] * scales[row] / scales[count] if row < count else 0.0
        entries[0, 0] += parameters[row] * centers[row] / scales[count] if row < count else 0.0
    model = fit_and_classify(problem, point_set, ransac, load_column(entries, 0, _NO_MODEL), call)
    is_unsupported = ransac.report.verdict == NO_SUPPORT
    if is_unsupported and _is_target_dependent(problem, point_set.points, ransac, model):
        ransac.report.verdict = OK
    parameters[count] = centers[count] + scales[count] * model[0]
    for row in range(count):
        parameters[row] = model[row + 1] * scales[count] / scales[row]
        parameters[count] -= parameters[row] * centers[row]
    return summarize_estimate(ransac)


def fit_least_squares(rows: np.ndarray) -> Regression:
    """The least-squares regression of the last column of `rows` on the others."""
    means = rows.mean(axis=0)
    centered = rows - means
    scales = np.abs(centered[:, :-1]).max(axis=0) + 1e-300
    coefficients = (
        np.linalg.lstsq(centered[:, :-1] / scales, centered[:, -1], rcond=None)[0] / scales
    )
    return Regression(coefficients, float(means[-1] - means[:-1] @ coefficients))


def _compute_row_residuals(model: Regression, rows: np.ndarray) -> np.ndarray:
    return model.predict(rows[:, :-1]) - rows[:, -1]


def _estimate_from_rows(rows: np.ndarray, keywords: dict[str, Any]) -> Estimate[Regression]:
    feature_count, prior = rows.shape[1] - 1, keywords["prior"]
    parameters = np.full(feature_count + 1, np.nan)
    if prior is not None:
        parameters[:] = validate_prior(prior, coefficients=(feature_count,), intercept=())
        keywords = keywords | {"prior": Regression(parameters[:-1], parameters[-1])}
    if feature_count > MAX_COMPILED_FEATURES:
        model = PythonModel(fit_least_squares, _compute_row_residuals, feature_count + 1, 1)
        return run_python_ransac(model, rows, keywords)
    call = validate_options(len(rows), keywords)
    summary = _fit_regression(rows, parameters, call)
    return make_estimate(Regression(parameters[:-1], float(parameters[-1])), call, summary)


def validate_regression_rows(X: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The features and the target as the columns of one array."""
    features, target = validate_numeric("X", X), validate_numeric("y", y)
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or features.shape[1] == 0:
        raise InputError(f"X must have shape (N,) or (N, features), not {features.shape}")
    if target.shape not in ((len(features),), (len(features), 1)):
        raise InputError(f"y must have shape ({len(features)},), not {target.shape}")
    rows = np.empty((len(features), features.shape[1] + 1))
    rows[:, :-1], rows[:, -1] = features, target.ravel()
    return rows


def estimate_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sigma: float | None = None,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    deadline_ms: float | None = None,
    score: Score = "msac",
    loss: Loss = "tukey",
    local_optimisation: bool = True,
    quality: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    prior: Any = None,
    seed: int = 0,
) -> Estimate[Regression]:
    """Fit `y = X @ coefficients + intercept` to (N,) or (N, features) X and (N,) y."""
    rows = validate_regression_rows(X, y)
    return estimate_preferring_majority(_estimate_from_rows, rows, locals())
