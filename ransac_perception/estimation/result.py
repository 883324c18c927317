"""The result of every `estimate_*` function."""

import dataclasses
import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import STOP_REASONS, VERDICTS, Ransac
from ransac_perception.jit import helper

ModelType = TypeVar("ModelType")
_MAX_REPORTED_TRIALS = 10**9


class EstimateSummary(NamedTuple):
    """A `RansacReport` in the input's units, as a kernel returns it."""

    has_model: bool
    inlier_count: int
    sigma: float
    threshold: float
    trials: int
    required_trials: int
    stop_reason: int
    verdict: int


@dataclasses.dataclass(slots=True, eq=False)
class Estimate(Generic[ModelType]):
    """A model with its evidence. `stop` and `verdict` are independent."""

    model: ModelType | None  # the best hypothesis, even when not `ok`; None if no sample gave one
    inliers: np.ndarray  # one bool a row, from the final model
    inlier_fraction: float  # of all rows
    sigma: float  # as given, or else as measured; NaN with no model
    threshold: float
    trials: int
    trials_needed: int
    stop: str  # one of STOP_REASONS
    verdict: str  # one of VERDICTS
    covariance: np.ndarray | None  # for poses: 6x6, translation then rotation
    sample_counts: np.ndarray  # the number of trials that drew each row

    @property
    def ok(self) -> bool:
        """Whether the data determine the model."""
        return self.verdict == "ok"


@helper
def summarize_estimate(ransac: Ransac) -> EstimateSummary:
    data, report = ransac.dataset, ransac.report
    has_model = report.score > -math.inf
    sigma = ransac.options.sigma or (report.sigma if has_model else math.nan)
    return EstimateSummary(
        has_model=has_model,
        inlier_count=report.inlier_row_count,
        sigma=sigma * data.unit / data.noise_gain,
        threshold=ransac.options.threshold * data.unit,
        trials=report.trials,
        required_trials=min(
            int(report.required_trials), max(_MAX_REPORTED_TRIALS, report.trials + 1)
        ),
        stop_reason=report.stop_reason,
        verdict=report.verdict,
    )


def make_estimate(
    model: ModelType,
    call: EstimatorCall,
    summary: EstimateSummary,
    covariance: np.ndarray | None = None,
) -> Estimate[ModelType]:
    """The `Estimate` of a kernel's outputs."""
    has_model, inlier_count, sigma, threshold, trials, required_trials, stop, verdict = summary
    return Estimate(
        model if has_model else None,
        call.inliers,
        inlier_count / (len(call.inliers) or 1),
        sigma,
        threshold,
        trials,
        required_trials,
        STOP_REASONS[stop],
        VERDICTS[verdict],
        covariance if has_model else None,
        call.sample_counts,
    )
