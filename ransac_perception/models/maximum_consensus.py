"""MaxCon: the provably largest inlier set of a small linear regression.

Both exact methods here work for any slope, unlike an integer program with a big-M bound.
"""

import dataclasses
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from ransac_perception.errors import InputError
from ransac_perception.estimation.result import Estimate
from ransac_perception.estimation.validation import validate_number
from ransac_perception.jit import get_monotonic_time
from ransac_perception.models.regression import (
    Regression,
    estimate_regression,
    validate_regression_rows,
)

_MAX_ROWS = 2000
_MAX_SWEEP_EVENTS = 3e8  # about 20 s; larger problems go to the integer program
_SWEEP_CHUNK_EVENTS = 500_000
_THRESHOLD_TOLERANCE = 1e-9  # relative: at a vertex, residuals equal the threshold up to rounding


def _fit_minimax(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The Chebyshev fit: its parameters, its largest residual, and the rows that determine it."""
    ones = np.ones((len(design), 1))
    solution = optimize.linprog(
        np.append(np.zeros(design.shape[1]), 1.0),
        np.block([[design, -ones], [-design, -ones]]),
        np.concatenate([target, -target]),
        bounds=(None, None),
    )
    basis = np.flatnonzero(solution.ineqlin.marginals.reshape(2, -1).any(axis=0))
    return solution.x[:-1], solution.x[-1], basis


def _sweep_edges(
    design: np.ndarray, target: np.ndarray, deadline: float
) -> tuple[np.ndarray, bool]:
    """The largest set with residuals up to 1, and whether the search finished before `deadline`.

    An optimal model exists where d - 1 residuals are +1 or -1. Those models form a line, on which
    each row is an inlier in one interval, so a sort finds the best point.
    """
    count, size = design.shape
    signs = np.array(list(itertools.product((-1.0, 1.0), repeat=size - 1))).reshape(
        2 ** (size - 1), -1
    )
    subsets, best = itertools.combinations(range(count), size - 1), np.zeros(count, bool)
    chunk_size, limit = (
        max(_SWEEP_CHUNK_EVENTS // (2 * count * len(signs)), 1),
        1.0 + _THRESHOLD_TOLERANCE,
    )
    while chunk := list(itertools.islice(subsets, chunk_size)):
        rows = np.array(chunk, int).reshape(len(chunk), size - 1)
        directions = np.linalg.svd(design[rows])[2][:, -1] if size > 1 else np.ones((1, 1))
        origins = (target[rows][:, None] + signs) @ np.linalg.pinv(design[rows]).transpose(0, 2, 1)
        offsets, slopes = origins @ design.T - target, (directions @ design.T)[:, None]
        slopes = np.where(np.abs(slopes) < 1e-13, 1e-100, slopes)  # the row is constant on the line
        centers, half_widths = -offsets / slopes, limit / np.abs(slopes)
        ends = np.concatenate([centers - half_widths, centers + half_widths], axis=-1).reshape(
            -1, 2 * count
        )
        order = np.argsort(np.clip(ends, -1e50, 1e50), axis=1, kind="stable")
        is_outside = (ends[:, :count] > 1e50) | (ends[:, count:] < -1e50)
        changes = np.where(order < count, 1, -1) * ~np.take_along_axis(is_outside, order % count, 1)
        coverage = np.cumsum(changes, axis=1)
        line, event = np.unravel_index(coverage.argmax(), coverage.shape)
        if coverage[line, event] > best.sum():
            passed = np.bincount(order[line, : event + 1] % count, minlength=count)
            best = (passed == 1) & ~is_outside[line]
        if get_monotonic_time() > deadline:
            return best, False
    return best, True


def _solve_hitting_set(
    design: np.ndarray, target: np.ndarray, best: np.ndarray, deadline: float
) -> tuple[np.ndarray, bool]:
    """Like `_sweep_edges`, for few outliers in many dimensions, starting from the set `best`.

    The outliers must hit every infeasible basis. An integer program finds the smallest set that
    hits the bases known so far, which bounds the outlier count from below.
    """
    count, bases, is_kept = len(design), [], np.ones(len(design), bool)
    while (timeout_s := deadline - get_monotonic_time()) > 0.0:
        while is_kept.any():  # collect disjoint infeasible bases
            rows = np.flatnonzero(is_kept)
            _, residual, basis = _fit_minimax(design[rows], target[rows])
            if residual <= 1.0 + _THRESHOLD_TOLERANCE or get_monotonic_time() > deadline:
                break
            bases.append(np.isin(np.arange(count), rows[basis]))
            is_kept[rows[basis]] = False
        if residual <= 1.0 + _THRESHOLD_TOLERANCE and is_kept.sum() > best.sum():
            best = is_kept
        if not bases:
            return best, bool(best.all())
        constraint = optimize.LinearConstraint(np.array(bases, float), lb=1.0)
        costs = 1.0 + 0.5 / count * best  # among equal sets, prefer the outliers of `best`
        solution = optimize.milp(
            costs,
            constraints=constraint,
            integrality=np.ones(count),
            bounds=(0, 1),
            options={"time_limit": timeout_s, "mip_rel_gap": 0.0},
        )
        if not solution.success:
            break
        is_kept = solution.x < 0.5
        if is_kept.sum() <= best.sum():
            return best, True
    return best, False


def maximize_consensus(
    X: ArrayLike, y: ArrayLike, threshold: float, *, deadline_ms: float = 60_000.0
) -> Estimate[Regression]:
    """The linear model with the most rows within `threshold`, as the Chebyshev fit to those rows.

    `stop` is "confident" if the count is proved optimal, and "deadline" if it is the best so far.
    """
    rows = validate_regression_rows(X, y)
    if len(rows) > _MAX_ROWS:
        raise InputError(
            f"X has {len(rows)} rows; the limit is {_MAX_ROWS}: use estimate_regression"
        )
    threshold = validate_number("threshold", threshold, 0.0, math.inf)
    result = estimate_regression(rows[:, :-1], rows[:, -1], threshold=threshold, score="count")
    deadline = get_monotonic_time() + 1e-3 * validate_number(
        "deadline_ms", deadline_ms, 0, math.inf
    )
    is_finite = np.isfinite(rows).all(axis=1)
    if not is_finite.any():
        return result
    centers = np.median(rows[is_finite], axis=0)
    centered = rows[is_finite] - centers
    scales = np.abs(centered[:, :-1]).max(axis=0) + 1e-300
    # An orthonormal basis of the columns has full rank, which the vertex argument needs.
    u, singular_values, vt = np.linalg.svd(
        np.column_stack([centered[:, :-1] / scales, np.ones(len(centered))]), full_matrices=False
    )
    size = np.count_nonzero(singular_values > 1e-12 * singular_values[0])
    design, target = u[:, :size], centered[:, -1] / threshold
    if math.comb(len(design), size - 1) * 2**size * len(design) < _MAX_SWEEP_EVENTS:
        best, is_optimal = _sweep_edges(design, target, deadline)
    else:
        best, is_optimal = _solve_hitting_set(design, target, result.inliers[is_finite], deadline)
    if not is_optimal and best.sum() < max(result.inliers.sum(), 1):
        return dataclasses.replace(result, stop="deadline")
    parameters = (
        threshold
        * vt[:size].T
        @ (_fit_minimax(design[best], target[best])[0] / singular_values[:size])
    )
    coefficients = parameters[:-1] / scales
    model = Regression(
        coefficients, float(parameters[-1] + centers[-1] - centers[:-1] @ coefficients)
    )
    result = estimate_regression(
        rows[:, :-1], rows[:, -1], threshold=threshold, score="count", prior=model
    )
    inliers, stop = np.zeros(len(rows), bool), "confident" if is_optimal else "deadline"
    inliers[is_finite] = best
    return dataclasses.replace(
        result, model=model, inliers=inliers, inlier_fraction=float(inliers.mean()), stop=stop
    )
