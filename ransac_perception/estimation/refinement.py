"""Levenberg-Marquardt on a robust loss, for local optimisation and the final refinement."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.estimation.model_interface import MAX_DEGREES_OF_FREEDOM, Model, Problem
from ransac_perception.estimation.ransac_state import CAUCHY, TUKEY, Ransac
from ransac_perception.estimation.termination import is_deadline_exceeded
from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    accumulate_outer_products,
    broadcast_scalar,
    compute_quadratic_form,
    sqrt,
    sum_lanes,
    where,
)
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_lanes

SYSTEM_SIZE = MAX_DEGREES_OF_FREEDOM + 1  # the normal matrix, with the gradient as one more row
MAX_LEVERAGE_RATIO = 4.0  # to the mean leverage
_MAX_ITERATIONS = 12
_MIN_MALLOWS_WEIGHT = 0.005
_OVERRELAXATION = 1.12  # a reweighted step is shorter than Newton's by about this factor
_LOCAL_INLIER_COUNT = 130.0  # local optimisation uses a prefix of the points with this many
_MAX_MINIMAL_SCORE_RATIO = 0.77  # an unrefined model's MSAC score over its true inlier count


class RefinementOptions(NamedTuple):
    point_count: int
    cutoff: float  # the residual from which the loss is constant
    loss: int
    tolerance: float  # stop at a squared step of this many times the model's variance
    limit_leverage: bool  # an outlier that fits by chance often has a high leverage
    target_inlier_count: float  # with more inliers, `point_count` is reduced


@inline
def _compute_loss_weight(loss: int, squared: Lanes) -> Lanes:
    """The IRLS weight, for a squared residual over the squared cutoff."""
    if loss == TUKEY:
        return (1.0 - squared) * (1.0 - squared)
    if loss == CAUCHY:
        return 1.0 / (1.0 + 6.0 * squared)
    return where(squared > 0.09, 0.3 / sqrt(squared), 1.0)


@helper
def build_normal_equations(
    problem: Problem,
    points: np.ndarray,
    count: int,
    model: Model,
    cutoff: float,
    loss: int,
    leverage_matrix: np.ndarray,
    system: np.ndarray,
) -> float:
    """Fill the lower triangle of `system` from the first `count` points; return their Tukey score.

    A zero in `leverage_matrix[0, 0]` disables Mallows's weights, which limit leverages to 1.
    Its last entry receives an upper bound on the inliers' leverages.
    """
    _, _, degrees_of_freedom, residual_dimension = problem.get_dimensions()
    sums = allocate_lanes(SYSTEM_SIZE, SYSTEM_SIZE)
    clear_sums(sums, degrees_of_freedom)
    score = max_leverage = broadcast_scalar(0.0)
    scale = 1.0 / (cutoff * cutoff)
    limit_leverage = residual_dimension == 1 and leverage_matrix[0, 0] > 0.0
    for start in range(0, count, WIDTH):
        squared = problem.compute_squared_residuals(model, points, start) * scale
        rows = problem.compute_jacobian(model, points, start)
        weight = _compute_loss_weight(loss, squared)
        if limit_leverage:
            leverage = compute_quadratic_form(leverage_matrix, rows[0])
            reduced = _MIN_MALLOWS_WEIGHT + (1.0 - _MIN_MALLOWS_WEIGHT) / (leverage * leverage)
            weight *= where(leverage > 1.0, reduced, 1.0)
            max_leverage = where(
                (squared < 1.0) & (leverage > max_leverage), leverage, max_leverage
            )
        accumulate_outer_products(sums, rows, weight, squared < 1.0)
        score += where(squared < 1.0, (1.0 - squared) * (1.0 - squared) * (1.0 - squared), 0.0)
    reduce_sums(sums, degrees_of_freedom, system)
    leverage_matrix[-1, -1] = math.sqrt(sum_lanes(max_leverage * max_leverage))
    return sum_lanes(score)


@inline
def clear_sums(sums: np.ndarray, size: int) -> None:
    for row in range(size + 1):
        for column in range(row + 1):
            sums[row, column] = 0.0


@noinline
def reduce_sums(sums: np.ndarray, size: int, system: np.ndarray) -> None:
    for row in range(size + 1):
        for column in range(row + 1):
            system[row, column] = sum_lanes(sums[row, column])


@noinline
def _factor_damped_system(
    system: np.ndarray, size: int, damping: float, ridge: float, factor: np.ndarray
) -> bool:
    for row in range(size):
        for column in range(row):
            factor[row, column] = system[row, column]
        factor[row, row] = system[row, row] * (1.0 + damping) + ridge
    return factor_cholesky(factor, size)


@noinline
def _solve_damped_step(system: np.ndarray, size: int, damping: float, step: np.ndarray) -> float:
    """Solve for `step`; return the predicted relative decrease of the squared residuals."""
    factor = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    if not _factor_damped_system(system, size, damping, 1e-12, factor):
        return math.nan
    for row in range(size):
        step[row] = -_OVERRELAXATION * system[size, row]
    solve_cholesky(factor, step, size)
    decrease = 0.0
    for row in range(size):
        decrease -= step[row] * system[size, row]
    return decrease / (system[size, size] + 1e-26)


@noinline
def invert_normal_matrix(
    system: np.ndarray, size: int, scale: float, ridge: float, output: np.ndarray
) -> None:
    """`scale` times the inverse of the normal matrix with `ridge` added to its diagonal."""
    factor = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    is_factored = _factor_damped_system(system, size, 1e-13, ridge, factor)
    for row in range(size):  # invert the triangular factor in place
        inverse = 1.0 / factor[row, row]
        for column in range(row):
            value = 0.0
            for k in range(column, row):
                value -= factor[row, k] * factor[k, column]
            factor[row, column] = value * inverse
        factor[row, row] = inverse
    for row in range(size):
        for column in range(row + 1):
            value = 0.0
            for k in range(row, size):
                value += factor[k, row] * factor[k, column]
            value = scale * (value if is_factored else (column == row) / ridge)
            output[row, column] = output[column, row] = value


@helper
def run_levenberg_marquardt(
    problem: Problem,
    points: np.ndarray,
    ransac: Ransac,
    options: RefinementOptions,
    model: Model,
    system: np.ndarray,
) -> Model:
    """The model at the nearest minimum, with its normal equations in `system`."""
    count, cutoff, loss, tolerance, limit_leverage, target = options
    _, _, size, residual_dimension = problem.get_dimensions()
    step, leverage_matrix = allocate_floats(SYSTEM_SIZE), allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    candidate, score, damping, leverage_matrix[0, 0] = model, 0.0, 1e-9, 0.0
    for iteration in range(_MAX_ITERATIONS):
        candidate_score = build_normal_equations(
            problem, points, count, candidate, cutoff, loss, leverage_matrix, system
        )
        if candidate_score < 0.95 * score:
            candidate, score, damping = model, 0.0, max(100.0 * damping, 1e-2)
            continue
        model, score = candidate, candidate_score
        ransac.state.max_leverage = leverage_matrix[-1, -1] * MAX_LEVERAGE_RATIO * size / score
        decrease = _solve_damped_step(system, size, damping, step)
        candidate, damping = problem.apply_step(model, step), 0.3 * damping
        if math.isnan(decrease) or not problem.is_admissible(candidate):
            break
        has_converged = decrease * score * residual_dimension < tolerance * size
        # The leverages need an iteration to be known, and among few inliers one more to settle.
        min_iteration = limit_leverage * (1 + (score < _LOCAL_INLIER_COUNT))
        if has_converged and iteration >= min_iteration:
            model = candidate
            break
        if is_deadline_exceeded(ransac):
            break
        if score > 1.5 * target:  # the score of the prefix varies, so expect less than `target`
            count, score = int(count * target / score), 0.75 * target
        if limit_leverage:
            scale = score / (MAX_LEVERAGE_RATIO * size)
            invert_normal_matrix(system, size, scale, 1e-12, leverage_matrix)
    ransac.state.local_point_count = int(count * target / score) if score > target else count
    return model


@helper
def run_local_optimization(
    problem: Problem, points: np.ndarray, ransac: Ransac, model: Model, msac: float
) -> Model:
    """LO-RANSAC (Chum, Matas and Kittler, 2003): refine with a wide cutoff, then a narrow one."""
    fraction = min(_MAX_MINIMAL_SCORE_RATIO * _LOCAL_INLIER_COUNT / max(msac, 1.0), 1.0)
    ransac.state.local_point_count = int(ransac.dataset.point_count * fraction)
    system = allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    for cutoff_thresholds, tolerance in ((5.0, 8.0), (2.5, 2.0)):
        count, cutoff = ransac.state.local_point_count, cutoff_thresholds * ransac.options.threshold
        options = RefinementOptions(count, cutoff, TUKEY, tolerance, False, _LOCAL_INLIER_COUNT)
        model = run_levenberg_marquardt(problem, points, ransac, options, model, system)
    return model
