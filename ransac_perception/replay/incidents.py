"""Incidents (consecutive frames that are not OK), grouped by their primary finding."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health

MAX_LISTED_INCIDENTS = 50
_MAX_CODES = 200  # a recorded status can hold any text, and codes are derived from it
_MAX_INTERVALS = 200  # for each code; the shortest gaps are then closed
_SEVERITY_STEPS = 25  # the worst frame is rendered again when the inlier fraction falls by a step
_HYSTERESIS_CODE = "recovering"  # extends an incident, and is not a cause

Severity = tuple[int, int]


@dataclasses.dataclass
class Cause:
    finding: Finding  # as reported in the most severe frame
    frame_count: int = 0


@dataclasses.dataclass
class Incident:
    """One incident, or the union of a group of them. Times are seconds from the bag's start."""

    start: float
    end: float = 0.0
    level: Level = Level.WARN
    frame_count: int = 0
    count: int = 1
    # By code: the most severe first, and otherwise in order of their first occurrence.
    causes: dict[str, Cause] = dataclasses.field(default_factory=dict)
    worst_time: float = 0.0
    severity: Severity = (0, 0)

    @property
    def rank(self) -> tuple[Level, int]:
        return self.level, self.frame_count

    @property
    def primary_code(self) -> str:
        return next(iter(self.causes), _HYSTERESIS_CODE)

    def merge_incident(self, later: "Incident") -> None:
        is_worse = later.severity > self.severity
        for code, cause in later.causes.items():
            merged = self.causes.setdefault(code, Cause(cause.finding))
            merged.frame_count += cause.frame_count
            merged.finding = cause.finding if is_worse else merged.finding
        if later.level > self.level:
            self.causes = dict(sorted(self.causes.items(), key=lambda item: -item[1].finding.level))
        if is_worse:
            self.worst_time, self.severity = later.worst_time, later.severity
        self.end, self.level = later.end, max(self.level, later.level)
        self.frame_count += later.frame_count

    def make_summary(self) -> dict[str, Any]:
        return {
            "level": self.level.name,
            "start": self.start,
            "end": self.end,
            "frames": self.frame_count,
            "worst": self.worst_time,
            "causes": {code: cause.finding.text for code, cause in self.causes.items()},
        }


class IncidentLog:
    """Memory is bounded by the number of finding codes."""

    def __init__(self) -> None:
        self.incidents: list[Incident] = []  # the most severe ones, in order of time
        self.incident_count = 0
        self.groups: dict[str, Incident] = {}  # by primary code
        self.images: dict[str, tuple[Severity, str]] = {}  # each group's worst frame
        self.intervals: dict[str, list[list[float]]] = {}  # [start, end, level], by code
        self._current: Incident | None = None
        self._active_codes: set[str] = set()

    def add_fault(self, health: Health, seconds: float, render_image: Callable[[], str]) -> None:
        """Start or extend an incident. `render_image` is called only for a group's worst frame."""
        findings = sorted(health.findings, key=lambda finding: -finding.level)
        causes = {f.code: Cause(f, 1) for f in findings if f.level and f.code != _HYSTERESIS_CODE}
        if len(self.intervals) >= _MAX_CODES:
            causes = {code: cause for code, cause in causes.items() if code in self.intervals}
        severity = _compute_severity(health)
        self._current = self._current or Incident(seconds)
        self._current.merge_incident(
            Incident(
                seconds,
                end=seconds,
                level=health.level,
                frame_count=1,
                causes=causes,
                worst_time=seconds,
                severity=severity,
            )
        )
        for code, cause in causes.items():
            self._extend_interval(code, seconds, cause.finding.level)
        self._active_codes = set(causes)
        code = self._current.primary_code
        if code not in self.images or severity > self.images[code][0]:
            self.images[code] = severity, render_image()

    def end_incident(self) -> None:
        incident, self._current = self._current, None
        if incident is None:
            return
        self._active_codes = set()
        self.incident_count += 1
        group = self.groups.setdefault(incident.primary_code, Incident(incident.start, count=0))
        group.merge_incident(incident)
        group.count += 1
        self.incidents.append(incident)
        if len(self.incidents) > MAX_LISTED_INCIDENTS:
            self.incidents.remove(min(reversed(self.incidents), key=lambda each: each.rank))

    def list_groups(self) -> list[Incident]:
        """The groups, the most severe first."""
        return sorted(self.groups.values(), key=lambda group: group.rank, reverse=True)

    def _extend_interval(self, code: str, seconds: float, level: Level) -> None:
        intervals = self.intervals.setdefault(code, [])
        if code in self._active_codes:
            intervals[-1][1] = seconds
            return
        if len(intervals) == _MAX_INTERVALS:
            index = min(
                range(1, len(intervals)), key=lambda i: intervals[i][0] - intervals[i - 1][1]
            )
            intervals[index - 1][1] = intervals.pop(index)[1]
        intervals.append([seconds, seconds, int(level)])


def _compute_severity(health: Health) -> Severity:
    fraction = health.inlier_fraction if math.isfinite(health.inlier_fraction) else 0.0
    return health.level, -round(fraction * _SEVERITY_STEPS)
