"""The RANSAC loop. It allocates no heap memory, so other kernels can call it at a high rate."""

import math

import numpy as np

from ransac_perception.estimation.model_interface import (
    MAX_COORDINATES,
    MAX_MODEL_LENGTH,
    MAX_SAMPLE_SIZE,
    MAX_SOLUTIONS,
    Model,
    ModelDimensions,
    Problem,
)
from ransac_perception.estimation.ransac_state import (
    COUNT,
    RESIDUAL_ROW,
    SCORING_BLOCK_SIZE,
    Ransac,
    get_padded_count,
    pad_with_nan,
)
from ransac_perception.estimation.refinement import run_local_optimization
from ransac_perception.estimation.sampling import (
    INLIER_SUBSET_SIZE,
    draw_inner_samples,
    draw_samples,
    schedule_inner_samples,
)
from ransac_perception.estimation.scoring import (
    compute_histogram_score,
    compute_point_scores,
    count_inliers,
)
from ransac_perception.estimation.termination import (
    UNBOUNDED_TRIALS,
    compute_all_inlier_probability,
    compute_required_trials,
    compute_trial_count,
    design_sprt,
    get_next_batch_size,
    is_deadline_exceeded,
    should_reject_early,
)
from ransac_perception.jit import helper, inline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    broadcast_scalar,
    store_lanes,
    sum_lanes,
    where,
)
from ransac_perception.jit.stack_arrays import allocate_floats, load_column

_SAMPLE_COLUMNS = MAX_SAMPLE_SIZE * WIDTH
_SOLUTION_COLUMNS = MAX_SOLUTIONS * WIDTH
_COMPARED_INLIER_COUNT = 64  # on which two models are compared
_MIN_NEW_INLIER_RATIO = 0.02  # of those, for the models to be distinct
_SPRT_UPDATE_TRIALS = 8 * WIDTH


@helper
def run_ransac(
    problem: Problem,
    points: np.ndarray,
    ransac: Ransac,
    prior: Model,
    column_table: np.ndarray | None = None,
) -> Model:
    """The best model for the first `point_count` columns of `points`, or else `prior`.

    `points` is C-contiguous float64 in random column order, with room for `pad_with_nan` and a
    last row for the residuals. Omitting `column_table` (see `sampling`) compiles the loop without
    guided sampling, local optimisation and the scores other than MSAC and count.
    """
    samples = allocate_floats(MAX_COORDINATES, _SAMPLE_COLUMNS)
    solutions = allocate_floats(MAX_MODEL_LENGTH, _SOLUTION_COLUMNS)
    subset = allocate_floats(MAX_COORDINATES, INLIER_SUBSET_SIZE)
    best, dimensions = prior, problem.get_dimensions()
    if not reset_search(dimensions, points, ransac):
        return best
    if not math.isnan(prior[0]) and problem.is_admissible(prior):
        msac = compute_msac_score(problem, points, ransac, prior, False)
        best = _optimize_candidate(problem, points, ransac, prior, msac, best, column_table, subset)
        ransac.state.best_minimal_msac = 0.5 * msac  # a prior may be refined already
        design_sprt(ransac)
    while _draw_next_batch(points, column_table, ransac, dimensions, subset, samples):
        best_index = -1
        solution_count = problem.solve_minimal(samples, ransac.options.threshold, solutions)
        for index in range(WIDTH * solution_count):
            if not math.isnan(solutions[0, index]):
                model = load_column(solutions, index, prior)
                msac = compute_msac_score(problem, points, ransac, model, True)
                if msac >= 0.0 and update_best_minimal_score(points, ransac, msac, column_table):
                    best_index = index
        if best_index >= 0:
            model, msac = load_column(solutions, best_index, prior), ransac.state.best_minimal_msac
            best = _optimize_candidate(
                problem, points, ransac, model, msac, best, column_table, subset
            )
    return best


@helper
def reset_search(dimensions: ModelDimensions, points: np.ndarray, ransac: Ransac) -> bool:
    """Discard the previous best model's statistics; return whether a sample can be drawn."""
    data, state, report = ransac.dataset, ransac.state, ransac.report
    _, data.sample_size, data.degrees_of_freedom, data.residual_dimension = dimensions
    report.score = state.best_minimal_score = -math.inf
    report.inlier_count = report.stop_reason = 0
    report.required_trials = UNBOUNDED_TRIALS
    state.best_minimal_msac = state.rejected_msac = state.rejected_point_count = 0.0
    state.sprt_slope = state.sprt_offset = 0.0
    state.next_block = state.inner_batches = state.subset_size = 0
    pad_with_nan(points, data.point_count)
    return data.point_count >= data.sample_size


@inline
def _draw_next_batch(
    points: np.ndarray,
    column_table: np.ndarray | None,
    ransac: Ransac,
    dimensions: ModelDimensions,
    subset: np.ndarray,
    samples: np.ndarray,
) -> bool:
    """Fill `samples`, or return False if the search stops. Inner samples are not trials."""
    state, report = ransac.state, ransac.report
    is_inner = state.inner_batches > 0 and not is_deadline_exceeded(ransac)
    lane_count = WIDTH if is_inner else get_next_batch_size(ransac)
    if lane_count == 0:
        return False
    draw_samples(points, column_table, ransac, dimensions, lane_count, is_inner, samples)
    if column_table is not None:  # noqa: SIM102, as Numba prunes only a bare test for None
        if is_inner:
            draw_inner_samples(subset, ransac, dimensions.coordinate_count, samples)
            return True
    report.trials += lane_count
    if report.trials % _SPRT_UPDATE_TRIALS < lane_count and report.score > -math.inf:
        design_sprt(ransac)
        # When all-inlier samples are too rare for `max_trials`, only inner samples make progress.
        is_capped = report.required_trials > ransac.options.max_trials
        state.inner_batches = is_capped and state.subset_size > 0 and dimensions.sample_size > 4
    return True


@helper
def compute_msac_score(
    problem: Problem, points: np.ndarray, ransac: Ransac, model: Model, reject_early: bool
) -> float:
    """Store the squared residuals and sum the points' scores, each from 0 to 1.

    With `reject_early` it returns -1 as soon as `should_reject_early` holds. The next model then
    starts at the next block, so that one block with few inliers cannot reject every model.
    """
    state, count = ransac.state, ransac.dataset.point_count
    scores, scored_count, block = 0.0, 0, state.next_block if reject_early else 0
    limit, is_count = ransac.options.threshold**2, ransac.options.score == COUNT
    while scored_count < count:
        for start in range(block, block + SCORING_BLOCK_SIZE, WIDTH):
            squared = problem.compute_squared_residuals(model, points, start)
            store_lanes(points, RESIDUAL_ROW, start, squared)
            scores += compute_point_scores(squared, limit, is_count)
        scored_count += min(SCORING_BLOCK_SIZE, count - block)
        block = block + SCORING_BLOCK_SIZE if block + SCORING_BLOCK_SIZE < count else 0
        if reject_early and scored_count < count:
            partial_score = sum_lanes(scores)
            if should_reject_early(ransac, partial_score, scored_count):
                _record_rejection(ransac, partial_score, scored_count)
                state.next_block = block
                return -1.0
    return sum_lanes(scores)


@inline
def _record_rejection(ransac: Ransac, msac: float, scored_count: int) -> None:
    """Accumulate the score rate of bad models for the SPRT. The cap excludes nearly good ones."""
    ransac.state.rejected_msac += min(msac, 2.0 + 0.02 * scored_count)
    ransac.state.rejected_point_count += scored_count


@helper
def _compute_score(
    points: np.ndarray, ransac: Ransac, msac: float, column_table: np.ndarray | None
) -> float:
    """The score that `options.score` selects, for the stored residuals."""
    if column_table is not None:
        return compute_histogram_score(points, ransac) if ransac.options.score > COUNT else msac
    return msac


@helper
def update_best_minimal_score(
    points: np.ndarray, ransac: Ransac, msac: float, column_table: np.ndarray | None
) -> bool:
    """Whether the stored residuals are the best of any unrefined model so far."""
    score = _compute_score(points, ransac, msac, column_table)
    if score <= ransac.state.best_minimal_score:
        _record_rejection(ransac, msac, ransac.dataset.point_count)
        return False
    ransac.state.best_minimal_score, ransac.state.best_minimal_msac = score, msac
    design_sprt(ransac)
    return True


@helper
def update_best_score(
    points: np.ndarray, ransac: Ransac, msac: float, column_table: np.ndarray | None
) -> bool:
    """Whether the stored residuals are the best so far, in which case the report is updated."""
    data, report = ransac.dataset, ransac.report
    score = _compute_score(points, ransac, msac, column_table)
    if score <= report.score:
        return False
    report.score, report.inlier_count = score, count_inliers(points, ransac)
    if column_table is not None:
        report.required_trials = compute_required_trials(points, column_table, ransac)
    else:
        probability = compute_all_inlier_probability(
            report.inlier_count, data.point_count, data.sample_size
        )
        report.required_trials = compute_trial_count(probability, ransac.options.confidence)
    return True


@helper
def _optimize_candidate(
    problem: Problem,
    points: np.ndarray,
    ransac: Ransac,
    model: Model,
    msac: float,
    best: Model,
    column_table: np.ndarray | None,
    subset: np.ndarray,
) -> Model:
    """The best of `best`, `model`, and `model` after local optimisation."""
    options, data = ransac.options, ransac.dataset
    if column_table is not None:
        min_msac = max(data.sample_size + 0.5, 0.3 * options.min_inlier_ratio * data.point_count)
        is_candidate = msac > min_msac and not options.skip_local_optimization
        if is_candidate and _has_new_inliers(problem, points, ransac, model, msac, best):
            optimized = run_local_optimization(problem, points, ransac, model, msac)
            previous_inlier_count = ransac.report.inlier_count
            optimized_msac = compute_msac_score(problem, points, ransac, optimized, False)
            if update_best_score(points, ransac, optimized_msac, column_table):
                best = optimized
                schedule_inner_samples(points, ransac, previous_inlier_count, subset)
    if options.score <= COUNT and msac <= ransac.report.score:
        return best
    msac = compute_msac_score(problem, points, ransac, model, False)
    return model if update_best_score(points, ransac, msac, column_table) else best


@helper
def _has_new_inliers(
    problem: Problem, points: np.ndarray, ransac: Ransac, model: Model, msac: float, best: Model
) -> bool:
    """False if the inliers of `model` also fit `best`, so that refining would converge to `best`.

    Always True for scalar residuals, since the same matches can fit two epipolar geometries.
    """
    count, limit = ransac.dataset.point_count, ransac.options.threshold**2
    if problem.get_dimensions().residual_dimension == 1 or msac > ransac.report.inlier_count:
        return True
    inliers = new_inliers = broadcast_scalar(0.0)
    compared_count = min(count, int(_COMPARED_INLIER_COUNT * count / msac))
    for start in range(0, get_padded_count(compared_count), WIDTH):
        inlier = where(problem.compute_squared_residuals(model, points, start) < limit, 1.0, 0.0)
        fits_best = problem.compute_squared_residuals(best, points, start) < 4.0 * limit
        inliers, new_inliers = inliers + inlier, new_inliers + where(fits_best, 0.0, inlier)
    return sum_lanes(new_inliers) > _MIN_NEW_INLIER_RATIO * sum_lanes(inliers)
