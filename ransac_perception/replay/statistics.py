"""Accumulate one node's frames into its summary and its plotted series."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.replay.ground_truth import Evaluation
from ransac_perception.replay.incidents import IncidentLog
from ransac_perception.replay.series import FrameSeries, PoseSeries

_MAX_REMARKS = 50


class FrameRecord(NamedTuple):
    """One frame of a replay, of a robot's recorded health, or of `health.csv`."""

    health: Health
    seconds: float  # from the start of the bag
    pose: np.ndarray | None = None
    is_scaled: bool = True
    render_image: Callable[[], str] = str  # a data URL, or "" without an image


class NodeStatistics:
    def __init__(self, expected_frame_count: int = 0) -> None:
        self.incidents = IncidentLog()
        self.poses = PoseSeries()
        self.evaluation: Evaluation | None = None
        self.frame_count = 0
        self.example_image = ""  # of an OK frame, near the middle of the run if there is one
        self._example_index = expected_frame_count // 2
        self._needs_example = True
        self._frames = FrameSeries()
        self._levels = Counter(dict.fromkeys(Level, 0))
        self._states: Counter[str] = Counter()
        self._remarks: dict[str, str] = {}
        self._fraction_sum = self._elapsed_sum = 0.0
        self._fraction_count = 0

    def add_frame(self, record: FrameRecord) -> None:
        health, seconds, level = record.health, record.seconds, record.health.level
        self.frame_count += 1
        self._frames.add_frame(health, seconds)
        self._levels[level] += 1
        self._states[health.state] += 1
        self._elapsed_sum += health.elapsed_ms
        if not math.isnan(health.inlier_fraction):
            self._fraction_sum += health.inlier_fraction
            self._fraction_count += 1
        for finding in health.findings:
            if finding.level == Level.OK and len(self._remarks) < _MAX_REMARKS:
                self._remarks[finding.code] = finding.text
        self._needs_example |= self.frame_count == self._example_index
        if level > Level.OK:
            self.incidents.add_fault(health, seconds, record.render_image)
            return
        self.incidents.end_incident()
        if self._needs_example:
            self.example_image, self._needs_example = record.render_image(), False

    def add_pose(self, record: FrameRecord) -> None:
        """Add the record's pose, or count a frame without one."""
        if record.pose is None:
            self.poses.add_lost_frame()
            return
        stamp_s = record.health.stamp / NANOSECONDS_PER_SECOND
        self.poses.add_pose(stamp_s, record.seconds, record.health.level, record.pose)
        self.poses.is_scaled &= record.is_scaled

    def make_summary(self) -> dict[str, Any]:
        self.incidents.end_incident()
        columns, groups = self._frames.make_columns(), self.incidents.list_groups()
        fractions, times = columns.get("inlier_fraction"), columns.get("elapsed_ms")
        return {
            "level": (groups[0].level if groups else Level.OK).name,
            "frames": self.frame_count,
            "levels": {level.name: count for level, count in self._levels.items()},
            "states": dict(self._states),
            "inlier_fraction": {
                "mean": self._fraction_sum / self._fraction_count if fractions else None,
                "min": float(np.nanmin(fractions)) if fractions else None,
            },
            "elapsed_ms": {
                "mean": self._elapsed_sum / self.frame_count if times else None,
                "max": float(np.nanmax(times)) if times else None,
            },
            "remarks": list(self._remarks.values()),
            "spell_count": self.incidents.incident_count,
            "spells": [incident.make_summary() for incident in self.incidents.incidents],
            "incident_groups": [group.make_summary() | {"count": group.count} for group in groups],
        }

    def make_series(self) -> dict[str, Any]:
        """This node's entry of `series.json`."""
        return {
            "frames": self._frames.make_columns(),
            "poses": self.poses.make_columns(self.evaluation) if len(self.poses) else {},
            "is_metric": self.poses.is_scaled or self.evaluation is not None,
            "findings": self.incidents.intervals,
        }
