"""The options, state and report of one RANSAC search."""

import math

import numpy as np

from ransac_perception.jit import helper, noinline
from ransac_perception.jit.simd_float64 import WIDTH

SCORING_BLOCK_SIZE = 4 * WIDTH  # points scored between two early-rejection tests
RESIDUAL_ROW = -1  # the row of `points` that holds the squared residuals

SCORES = ("msac", "count", "lmeds", "mlesac", "magsac")
MSAC, COUNT, LMEDS, MLESAC, MAGSAC = range(5)
LOSSES = ("tukey", "cauchy", "huber")
TUKEY, CAUCHY, HUBER = range(3)
STOP_REASONS = ("confident", "trial_cap", "deadline")
CONFIDENT, TRIAL_CAP, DEADLINE = range(3)
VERDICTS = ("ok", "too_few_points", "no_support", "degenerate", "no_parallax", "ambiguous")
OK, TOO_FEW_POINTS, NO_SUPPORT, DEGENERATE, NO_PARALLAX, AMBIGUOUS = range(6)


class DataProperties:
    """The point set and the model's dimensions. Lengths are in normalised units."""

    point_count: int
    column_count: int  # also the padding and the repeated or invalid rows that follow it
    repeated_count: int  # rows that repeat an earlier point
    second_row: int  # the first row of a match's second point; 0 if the data are not matches
    geometry_rows: int  # leading rows that hold 2D or 3D positions in the residual's unit
    sample_size: int
    degrees_of_freedom: int
    residual_dimension: int
    unit: float  # input units in one normalised unit
    noise_gain: float  # the noise of a residual divided by the noise of a coordinate
    spread: float  # the median distance of the points from their centre
    resolution: float  # the minimum noise that the input's rounding implies
    initial_threshold: float  # of the search, when the user gives none
    max_threshold: float  # the limit of an estimated threshold


class RansacOptions:
    """What the caller of `run_ransac` sets. Zero is the default of all but the first four."""

    threshold: float
    confidence: float
    max_trials: int
    deadline: float  # on the clock of `get_monotonic_time`
    score: int
    loss: int
    sigma: float  # the known noise of a residual, or 0
    min_inlier_ratio: float  # models with a lower ratio may be rejected early
    is_ranked: bool  # sample by PROSAC
    is_weighted: bool  # sample by the user's weights
    skip_local_optimization: bool


class RansacState:
    """The working variables of the search."""

    generator: np.uint64  # the random generator's state
    best_minimal_score: float  # of the best model before local optimisation
    best_minimal_msac: float  # its MSAC score, which early rejection compares with
    rejected_msac: float  # the total MSAC score of rejected hypotheses
    rejected_point_count: float  # the points that they were scored on
    sprt_slope: float
    sprt_offset: float
    next_block: int  # the column at which scoring starts
    subset_size: int  # inliers stored for inner samples
    inner_batches: int  # pending batches of inner samples
    local_point_count: int  # points that local optimisation needs
    refined_point_count: int  # points in the last final refinement
    max_leverage: float  # a bound for the last refinement's inliers; 0 if not measured


class ThresholdSchedule:
    """The rounds in which a search estimates its threshold."""

    is_active: bool
    is_probing: bool  # this round searches for a model with less noise than the saved one
    given_threshold: float  # while a first round uses a wider one; otherwise 0
    probed_threshold: float  # the saved model's threshold
    refit_count: int  # rounds without new trials since the last one with them
    max_probe_sigma: float  # for the probe's model to replace the saved one
    idle_round_count: int  # rounds that had trials available but needed none
    round_start_trials: int
    max_trials: int  # of all rounds
    point_count: int  # of the whole point set, of which a round may use a prefix


class RansacReport:
    """The statistics of the best model."""

    score: float  # higher is better; -inf while there is no model
    inlier_count: int  # among the first `point_count` columns
    inlier_row_count: int  # among all rows of the input
    sigma: float  # the measured noise of a residual
    trials: int  # `run_ransac` continues from this count
    required_trials: float  # to reach `confidence`
    stop_reason: int
    verdict: int


class Ransac:
    """The fields of the record `allocate_record(RANSAC_DTYPE)`, which kernels pass by pointer."""

    dataset: DataProperties
    options: RansacOptions
    state: RansacState
    schedule: ThresholdSchedule
    report: RansacReport


def _make_dtype(record_class: type) -> np.dtype:
    fields = [
        (name, _make_dtype(kind) if kind.__module__ == __name__ else kind)
        for name, kind in record_class.__annotations__.items()
    ]
    return np.dtype(fields, align=True)


RANSAC_DTYPE = _make_dtype(Ransac)


@helper
def get_padded_count(count: int) -> int:
    """`count` rounded up to a multiple of `SCORING_BLOCK_SIZE`."""
    return (count + SCORING_BLOCK_SIZE - 1) // SCORING_BLOCK_SIZE * SCORING_BLOCK_SIZE


@noinline
def pad_with_nan(points: np.ndarray, count: int) -> None:
    """Fill the last block after `count` points with NaN, which is an outlier of every model."""
    for row in range(points.shape[0]):
        for index in range(count, get_padded_count(count)):
            points[row, index] = math.nan


@helper
def get_chi_quantile(dimension: int) -> float:
    """The 95 % quantile of the chi distribution with `dimension` degrees of freedom."""
    return 1.959964 if dimension == 1 else 2.447747 if dimension == 2 else 2.795483
