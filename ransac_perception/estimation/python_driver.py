"""RANSAC for a model in plain Python, which the compiled loop cannot call.

This driver only calls the model's functions. Sampling, scoring, termination, the threshold
schedule and the a-contrario test are the compiled loop's own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.estimation.a_contrario import exceeds_permuted_support
from ransac_perception.estimation.degeneracy import classify_support
from ransac_perception.estimation.model_interface import Model, ModelDimensions
from ransac_perception.estimation.noise_estimation import estimate_sigma
from ransac_perception.estimation.normalization import (
    MAX_THRESHOLD_SPREADS,
    ORIGIN,
    Normalization,
    set_units,
)
from ransac_perception.estimation.point_set import (
    EstimatorCall,
    PointSet,
    prepare_points,
    store_row_outputs,
)
from ransac_perception.estimation.ransac import (
    compute_msac_score,
    reset_search,
    update_best_minimal_score,
    update_best_score,
)
from ransac_perception.estimation.ransac_state import (
    COUNT,
    NO_SUPPORT,
    OK,
    RANSAC_DTYPE,
    RESIDUAL_ROW,
)
from ransac_perception.estimation.result import (
    Estimate,
    EstimateSummary,
    make_estimate,
    summarize_estimate,
)
from ransac_perception.estimation.robust_fit import make_final_refinement_options
from ransac_perception.estimation.sampling import (
    INPUT_ROW,
    count_draws,
    draw_distinct_indices,
    draw_guided_sample,
)
from ransac_perception.estimation.scoring import compute_point_scores, count_inliers
from ransac_perception.estimation.termination import get_next_batch_size, should_reject_early
from ransac_perception.estimation.threshold_schedule import (
    KEEP_MODEL,
    MAX_REFITS,
    RESTORE_MODEL,
    SAVE_MODEL,
    STOP,
    finish_schedule,
    plan_next_round,
    start_schedule,
)
from ransac_perception.estimation.validation import validate_options
from ransac_perception.jit import inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, broadcast_scalar, load_lanes, sum_lanes
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.validation import validate_float_array

_PERMUTED_COUNT = 1024  # rows with independently shuffled columns, which model the outliers
_SCALE_TRIALS = 8  # hypotheses from which the residuals' scale is measured
_PREFIX_COUNT = 128  # rows that a hypothesis is scored on first
_MIN_PREFIXED_COUNT = 768  # with fewer rows, a second call of `residual` costs more than it saves
_REFIT_CUTOFF_THRESHOLDS = 1.5
_MAX_REFIT_LOSS = 0.1  # of the MSAC score; a refit that loses more has diverged


class PythonModel(NamedTuple):
    fit: Callable[[np.ndarray], Any]
    residual: Callable[[Any, np.ndarray], ArrayLike]
    sample_size: int
    residual_dimension: int


class _StoredResiduals(NamedTuple):
    """A problem whose residuals the driver has stored already."""

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return load_lanes(points, RESIDUAL_ROW, start)


@kernel
def _prepare_search(
    record: np.ndarray,
    rows: np.ndarray,
    sample_size: int,
    residual_dimension: int,
    call: EstimatorCall,
) -> PointSet:
    dimensions = ModelDimensions(rows.shape[1], sample_size, sample_size, residual_dimension)
    return prepare_points(dimensions, rows, allocate_floats(0, 0), call, record[0])


@kernel
def _start_search(record: np.ndarray, spread: float) -> None:
    ransac = record[0]
    set_units(ransac, Normalization(ORIGIN, spread, False), 1.0, 1.0)
    ransac.dataset.max_threshold, ransac.report.score = MAX_THRESHOLD_SPREADS * spread, -math.inf
    start_schedule(ransac)


@kernel
def _reset_round(record: np.ndarray, points: np.ndarray) -> bool:
    data = record[0].dataset
    dimensions = ModelDimensions(0, data.sample_size, data.sample_size, data.residual_dimension)
    return reset_search(dimensions, points, record[0])


@kernel
def _draw_sample(record: np.ndarray, column_table: np.ndarray, columns: np.ndarray) -> bool:
    """Write the next sample to `columns`, or return False if the round ends."""
    ransac = record[0]
    if get_next_batch_size(ransac) == 0:
        return False
    if not draw_guided_sample(column_table, ransac, ransac.report.trials, columns):
        draw_distinct_indices(ransac, ransac.dataset.point_count, len(columns), columns)
    for column in columns:
        count_draws(column_table, column, column + 1, 1)
    ransac.report.trials += 1
    return True


@kernel
def _should_reject_prefix(record: np.ndarray, points: np.ndarray) -> bool:
    ransac, scores = record[0], broadcast_scalar(0.0)
    for start in range(0, _PREFIX_COUNT, WIDTH):
        squared = load_lanes(points, RESIDUAL_ROW, start)
        scores += compute_point_scores(
            squared, ransac.options.threshold**2, ransac.options.score == COUNT
        )
    return should_reject_early(ransac, sum_lanes(scores), _PREFIX_COUNT)


@kernel
def _score_residuals(
    record: np.ndarray, points: np.ndarray, column_table: np.ndarray, is_minimal: bool
) -> tuple[float, bool]:
    """The MSAC score of the stored residuals, and whether they are the best so far.

    With `is_minimal`, the score is -1 unless they are the best of any minimal sample.
    """
    problem: Any = _StoredResiduals()
    msac = compute_msac_score(problem, points, record[0], 0.0, False)
    if is_minimal and not update_best_minimal_score(points, record[0], msac, column_table):
        return -1.0, False
    return msac, update_best_score(points, record[0], msac, column_table)


@kernel
def _plan_next_round(record: np.ndarray, points: np.ndarray) -> int:
    return plan_next_round(points, record[0])


@kernel
def _measure_noise(record: np.ndarray, points: np.ndarray) -> float:
    """Update the noise and an estimated threshold; return the cutoff of the final refit."""
    ransac = record[0]
    ransac.report.inlier_count = count_inliers(points, ransac)
    ransac.report.sigma = estimate_sigma(points, ransac, False)
    finish_schedule(points, ransac)
    return 0.5 * make_final_refinement_options(ransac).cutoff


@kernel
def _finish_search(
    record: np.ndarray,
    points: np.ndarray,
    column_table: np.ndarray,
    permuted: np.ndarray,
    call: EstimatorCall,
) -> EstimateSummary:
    """Set the verdict and the row outputs. `permuted` may be empty to skip its test."""
    ransac = record[0]
    if classify_support(points, ransac) == NO_SUPPORT and permuted.shape[1] > 0:
        ransac.report.verdict = (
            OK if exceeds_permuted_support(points, permuted, ransac) else NO_SUPPORT
        )
    store_row_outputs(PointSet(points, column_table), ransac, call.inliers, call.sample_counts)
    return summarize_estimate(ransac)


class _PythonSearch:
    """One search. `self.rows` is the user's array in the order of the columns of `points`."""

    def __init__(self, model: PythonModel, rows: np.ndarray, call: EstimatorCall) -> None:
        self.model, self.call, self.record = model, call, np.zeros(1, (np.record, RANSAC_DTYPE))
        flat = validate_float_array("rows", rows.reshape(len(rows), math.prod(rows.shape[1:])))
        self.points, self.column_table = _prepare_search(
            self.record, flat, model.sample_size, model.residual_dimension, call
        )
        self.data, self.options = self.record[0]["dataset"], self.record[0]["options"]
        self.all_rows = rows
        self.rows = rows.take(self.column_table[INPUT_ROW, : self.data["point_count"]], axis=0)
        self.generator = np.random.default_rng(call.seed)
        self.best: Any = None

    def compute_residuals(self, model: Any, rows: np.ndarray) -> np.ndarray:
        residuals = np.asarray(self.model.residual(model, rows))
        if residuals.shape != (len(rows),):
            raise InputError(f"residual must return shape ({len(rows)},), not {residuals.shape}")
        return residuals

    def store_residuals(self, model: Any, count: int) -> None:
        residuals = self.compute_residuals(model, self.rows[:count])
        np.square(residuals, out=self.points[RESIDUAL_ROW, :count], dtype=np.float64)

    def fit_sample(self, columns: np.ndarray) -> Any:
        try:
            return self.model.fit(self.rows.take(columns, axis=0))
        except np.linalg.LinAlgError:  # a degenerate sample
            return None

    def refit_inliers(self, cutoff: float, count: int) -> Any:
        """The fit to the stored residuals within `cutoff`; None if `fit` takes only samples."""
        columns = np.flatnonzero(self.points[RESIDUAL_ROW, :count] < cutoff * cutoff)
        try:
            return self.fit_sample(columns) if len(columns) > self.model.sample_size else None
        except ValueError:
            return None

    def permute_rows(self, count: int) -> np.ndarray:
        flat = self.rows.reshape(len(self.rows), -1)
        indices = self.generator.integers(len(flat), size=(count, flat.shape[1]))
        return flat[indices, np.arange(flat.shape[1])].reshape(count, *self.rows.shape[1:])

    def measure_spread(self, prior: Any) -> float:
        """The typical residual of an outlier, from hypotheses on permuted rows."""
        sample = self.points[:RESIDUAL_ROW, : min(len(self.rows), 32)]
        row_spread = math.sqrt(np.square(sample - sample[:, ::-1]).sum(axis=0).mean()) / 2.0
        permuted, size, spreads = self.permute_rows(_PREFIX_COUNT), self.model.sample_size, []
        for attempt in range(8 * _SCALE_TRIALS):
            columns = np.arange(attempt * size, (attempt + 1) * size) % len(self.rows)
            model = prior if attempt == 0 and prior is not None else self.fit_sample(columns)
            if model is not None:
                residuals = np.sort(np.abs(self.compute_residuals(model, permuted)))
                # Where permutation keeps the model, as for a level plane, only outliers show.
                outlier_spread = min(1.5 * residuals.mean(), row_spread)
                spreads.append(max(residuals[3 * _PREFIX_COUNT // 4], outlier_spread))
            if len(spreads) == (_SCALE_TRIALS if self.options["threshold"] == 0.0 else 2):
                break
        spreads = sorted(spread for spread in spreads if 0.0 < spread < math.inf)
        spread = spreads[(len(spreads) - 1) // 2] if spreads else row_spread or 1.0
        return float(max(spread, row_spread) if self.call.threshold or self.call.sigma else spread)

    def score_hypothesis(self, model: Any, count: int, is_minimal: bool) -> None:
        """Score `model`. If it is the best minimal one, refit it while that improves the best."""
        if is_minimal and count >= _MIN_PREFIXED_COUNT:
            self.store_residuals(model, _PREFIX_COUNT)
            if _should_reject_prefix(self.record, self.points):
                return
        previous_msac = 0.0
        for _ in range(MAX_REFITS if self.call.local_optimization else 1):
            self.store_residuals(model, count)
            msac, is_best = _score_residuals(
                self.record, self.points, self.column_table, is_minimal
            )
            self.best = model if is_best else self.best
            is_promising = msac > 0.5 * self.record[0]["report"]["score"] or self.call.score > COUNT
            if msac < 1.1 * previous_msac or not (is_promising and self.call.local_optimization):
                return
            model = self.refit_inliers(_REFIT_CUTOFF_THRESHOLDS * self.options["threshold"], count)
            previous_msac, is_minimal = msac, False
            if model is None:
                return

    def refit_best(self, cutoff: float, count: int) -> None:
        """Replace the best model, whose residuals are stored, by its refit unless that diverges."""
        squared = self.points[RESIDUAL_ROW, :count]
        score = np.fmax(cutoff * cutoff - squared, 0.0).sum()
        model = self.refit_inliers(cutoff, count)
        if model is not None:
            self.store_residuals(model, count)
            if np.fmax(cutoff * cutoff - squared, 0.0).sum() > (1.0 - _MAX_REFIT_LOSS) * score:
                self.best = model
            else:
                self.store_residuals(self.best, count)

    def search_rounds(self, prior: Any) -> None:
        columns, action = np.empty(self.model.sample_size, np.int64), KEEP_MODEL
        self.best = saved_model = prior
        while action != STOP and _reset_round(self.record, self.points):
            count = int(self.data["point_count"])
            if self.best is not None:
                self.score_hypothesis(self.best, count, False)
            while _draw_sample(self.record, self.column_table, columns):
                if (model := self.fit_sample(columns)) is not None:
                    self.score_hypothesis(model, count, True)
            if self.best is not None and self.record[0]["schedule"]["is_active"]:
                self.store_residuals(self.best, count)
            action = _plan_next_round(self.record, self.points)
            saved_model = self.best if action == SAVE_MODEL else saved_model
            self.best = saved_model if action == RESTORE_MODEL else self.best

    def finish_estimate(self) -> Estimate[Any]:
        count, no_permutation = len(self.rows), np.empty((1, 0))
        if self.best is not None:
            self.store_residuals(self.best, count)
            self.refit_best(_measure_noise(self.record, self.points), count)
            _measure_noise(self.record, self.points)
            tail = np.arange(count, self.data["column_count"])
            self.points[RESIDUAL_ROW, tail] = np.nan
            repeats = tail[np.isfinite(self.points[:RESIDUAL_ROW, tail]).all(axis=0)]
            if len(repeats):
                rows = self.all_rows[self.column_table[INPUT_ROW, repeats]]
                self.points[RESIDUAL_ROW, repeats] = self.compute_residuals(self.best, rows) ** 2.0
        arguments = self.record, self.points, self.column_table
        summary = _finish_search(*arguments, no_permutation, self.call)
        if summary.verdict == NO_SUPPORT:
            residuals = self.compute_residuals(self.best, self.permute_rows(_PERMUTED_COUNT))
            summary = _finish_search(*arguments, np.square(residuals[None], dtype=float), self.call)
        return make_estimate(self.best, self.call, summary)


def run_python_ransac(
    model: PythonModel, rows: np.ndarray, keywords: dict[str, Any]
) -> Estimate[Any]:
    """Fit `model` to the numeric array `rows`, with the keywords of an `estimate_*` function."""
    search = _PythonSearch(model, rows, validate_options(len(rows), keywords))
    with np.errstate(all="ignore"):  # degenerate samples give NaN, which is an outlier
        has_sample = len(search.rows) >= model.sample_size
        _start_search(
            search.record, search.measure_spread(keywords["prior"]) if has_sample else 1.0
        )
        search.search_rounds(keywords["prior"] if has_sample else None)
        return search.finish_estimate()
