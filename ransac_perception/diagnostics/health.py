"""A frame's health, and the monitor that compares it with a baseline of earlier frames."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable

from ransac_perception.diagnostics.codes import frame as codes
from ransac_perception.diagnostics.findings import Finding, Level

_CLEARING_MARGIN = 1.1  # a low inlier fraction must exceed its warning level by this factor
_BASELINE_FRAMES = 50  # the baseline's time constant; 10x while the fraction is low
_MIN_BASELINE_FRAMES = 5
# Of the highest converged baseline. It bounds the adaptation, so a lasting fault stays a warning.
_MIN_BASELINE_FRACTION = 0.75
_INCIDENT_FRAMES = 3  # this many faulty frames start an incident, and as many healthy ones end it
_BUDGET_TOLERANCE = 1.1
_MAX_WINDOW_FRAMES = 2000


@dataclasses.dataclass
class Health:
    """One frame's health. NaN marks a value that was not measured."""

    state: str
    findings: list[Finding] = dataclasses.field(default_factory=list)
    inlier_fraction: float = math.nan
    inliers: int = 0
    trials: int = 0
    trials_needed: int = 0
    stop: str = ""
    trial_cap: int = 0
    cap_fraction: float = 0.0  # see `compute_min_inlier_fraction`
    values: dict[str, float | int | str] = dataclasses.field(default_factory=dict)
    # The pipeline and its monitor fill in the rest.
    stamp: int = 0
    elapsed_ms: float = 0.0
    budget_ms: float = math.inf
    warning_fraction: float = math.nan

    @property
    def level(self) -> Level:
        return get_max_level(self.findings)

    @property
    def reason(self) -> str:
        return format_reason(self.findings)

    @property
    def codes(self) -> str:
        """The findings' codes, separated by spaces, in the order of their texts in `reason`."""
        return " ".join(finding.code for finding in _sort_by_severity(self.findings))

    def get_measurements(self) -> dict[str, float | int | str]:
        """The key-value pairs of a diagnostic status."""
        names = (
            "state inlier_fraction warning_fraction inliers trials trials_needed trial_cap stop "
            "elapsed_ms budget_ms codes"
        )
        return {name: getattr(self, name) for name in names.split()} | self.values


def get_max_level(findings: Iterable[Finding]) -> Level:
    return max((finding.level for finding in findings), default=Level.OK)


def format_reason(findings: Iterable[Finding]) -> str:
    """The findings' texts, the most severe first. "; " occurs only between two of them."""
    return "; ".join(finding.text.replace("; ", ", ") for finding in _sort_by_severity(findings))


def _sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.level)


def compute_min_inlier_fraction(trial_cap: int, sample_size: int, confidence: float) -> float:
    """The lowest inlier fraction at which `trial_cap` trials still reach `confidence`."""
    return float((1.0 - (1.0 - confidence) ** (1.0 / trial_cap)) ** (1.0 / sample_size))


class HealthMonitor:
    """Adds to each frame the findings that depend on earlier frames."""

    def __init__(self) -> None:
        self.reset_baseline()
        self._faulty_frames = 0
        self._healthy_frames = 0
        self._incident_code = ""
        self._window: deque[Health] = deque(maxlen=_MAX_WINDOW_FRAMES)

    def reset_baseline(self) -> None:
        self._baseline = 0.0
        self._min_baseline = 0.0
        self._measured_frames = 0
        self._fraction_is_low = False

    def evaluate_frame(self, health: Health, warning_share: float) -> None:
        """Warn below `warning_share` of the baseline inlier fraction, or below `cap_fraction`."""
        reported_codes = {finding.code for finding in health.findings}
        new_findings = [*self._check_inlier_fraction(health, warning_share), *_check_limits(health)]
        health.findings += [
            finding for finding in new_findings if finding.code not in reported_codes
        ]
        self._apply_hysteresis(health)
        self._window.append(health)

    def take_window(self) -> Health | None:
        """The worst value of each metric since the last call, so that a one-frame fault shows.

        Another thread may call this while frames are being evaluated.
        """
        frames = [self._window.popleft() for _ in range(len(self._window))]
        if not frames:
            return None
        measured = [frame for frame in frames if not math.isnan(frame.inlier_fraction)] or frames
        min_fraction_frame = min(measured, key=lambda frame: frame.inlier_fraction)
        max_trials_frame = max(frames, key=lambda frame: frame.trials)
        worst = max(reversed(frames), key=lambda frame: frame.level)
        faults = {f.code: f for frame in frames for f in frame.findings if f.level > Level.OK}
        return dataclasses.replace(
            min_fraction_frame,
            stamp=frames[-1].stamp,
            state=worst.state,
            findings=list((faults | {f.code: f for f in worst.findings}).values()),
            inliers=min(frame.inliers for frame in measured),
            trials=max_trials_frame.trials,
            trials_needed=max_trials_frame.trials_needed,
            stop=max_trials_frame.stop,
            elapsed_ms=max(frame.elapsed_ms for frame in frames),
            values=measured[-1].values | frames[-1].values,
        )

    def _check_inlier_fraction(self, health: Health, warning_share: float) -> Iterable[Finding]:
        fraction = health.inlier_fraction
        has_baseline = self._measured_frames >= _MIN_BASELINE_FRAMES
        baseline_level = warning_share * self._baseline if has_baseline else 0.0
        health.warning_fraction = max(health.cap_fraction, baseline_level)
        if math.isnan(fraction):
            return
        margin = _CLEARING_MARGIN if self._fraction_is_low else 1.0
        self._fraction_is_low = fraction < min(margin * health.warning_fraction, 1.0)
        if self._fraction_is_low and baseline_level > health.cap_fraction:
            yield codes.LOW_INLIER_FRACTION.make_finding(fraction=fraction, baseline=self._baseline)
        elif self._fraction_is_low:
            yield codes.INLIER_FRACTION_BELOW_CAP.make_finding(
                fraction=fraction, minimum=health.cap_fraction
            )
        if health.level < Level.ERROR:
            self._measured_frames += 1
            slowdown = 10 if self._fraction_is_low else 1
            time_constant = min(self._measured_frames, _BASELINE_FRAMES) * (
                slowdown if has_baseline else 1
            )
            self._baseline += (fraction - self._baseline) / time_constant
            if self._measured_frames >= _BASELINE_FRAMES:
                self._baseline = max(self._baseline, self._min_baseline)
                self._min_baseline = max(
                    self._min_baseline, _MIN_BASELINE_FRACTION * self._baseline
                )

    def _apply_hysteresis(self, health: Health) -> None:
        """Hold WARN until an incident has been followed by `_INCIDENT_FRAMES` healthy frames."""
        if health.level > Level.OK:
            self._faulty_frames += 1
            self._healthy_frames = 0
            self._incident_code = max(health.findings, key=lambda f: f.level).code
            return
        self._healthy_frames += 1
        if self._faulty_frames >= _INCIDENT_FRAMES > self._healthy_frames:
            cause = self._incident_code.replace("_", " ")
            health.findings.append(codes.RECOVERING.make_finding(cause=cause))
        else:
            self._faulty_frames = 0


def _check_limits(health: Health) -> Iterable[Finding]:
    if health.stop in ("trial_cap", "deadline"):
        finding_type = codes.TRIAL_CAP if health.stop == "trial_cap" else codes.DEADLINE
        yield finding_type.make_finding(trials=health.trials, trials_needed=health.trials_needed)
    if health.elapsed_ms > _BUDGET_TOLERANCE * health.budget_ms:
        yield codes.DEADLINE_MISSED.make_finding(
            elapsed_ms=health.elapsed_ms, budget_ms=health.budget_ms
        )
