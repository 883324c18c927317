"""Write a run's results: `health.csv` and the trajectories, then the summary and the report."""

import contextlib
import csv
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.errors import InputError
from ransac_perception.replay.ground_truth import Reference, evaluate_trajectory
from ransac_perception.replay.report import write_report
from ransac_perception.replay.result_files import (
    HEALTH_FILE,
    REPORT_FILE,
    SERIES_FILE,
    LineWriter,
    Summary,
    replace_non_finite,
    write_atomically,
    write_summary,
)
from ransac_perception.replay.statistics import FrameRecord, NodeStatistics
from ransac_perception.replay.trajectory_files import TrajectoryWriter, format_stamp

_HEALTH_COLUMNS = (
    "node stamp level state reason inlier_fraction inliers trials trials_needed stop elapsed_ms "
    "codes"
)


def name_node_files(nodes: Iterable[str], template: str) -> dict[str, str]:
    """A file name for each node: `template` with "" for the first, and else with "_<node>"."""
    suffixes = {node: "_" + re.sub(r"\W", "_", node) if i else "" for i, node in enumerate(nodes)}
    return {node: template.format(suffix) for node, suffix in suffixes.items()}


class RunRecorder:
    """Call `open_files` once the output directory is reserved for `output_names`."""

    def __init__(
        self, directory: Path, expected_frame_counts: Mapping[str, int], odometers: Iterable[str]
    ) -> None:
        self.statistics = {name: NodeStatistics(n) for name, n in expected_frame_counts.items()}
        self.problems: list[str] = []
        self.outcome: Summary = {"status": "complete"}
        self.series_extras: dict[str, dict[str, Any]] = {}  # further plot data, by node
        self.images: dict[str, dict[str, str]] = {}  # data URLs by caption, by node
        self._directory = directory
        self._trajectory_names = name_node_files(odometers, "trajectory{}.tum")
        self._trajectories: dict[str, TrajectoryWriter] = {}
        self.output_names = [
            HEALTH_FILE,
            REPORT_FILE,
            SERIES_FILE,
            *self._trajectory_names.values(),
        ]

    def open_files(self, stack: contextlib.ExitStack) -> None:
        """Create the files. `stack` flushes them, also after an exception."""
        health_file = LineWriter(self._directory / HEALTH_FILE)
        stack.callback(health_file.flush)
        self._health = csv.writer(health_file, lineterminator="\n")
        self._health.writerow(_HEALTH_COLUMNS.split())
        for node, name in self._trajectory_names.items():
            self._trajectories[node] = TrajectoryWriter(self._directory / name)
            stack.callback(self._trajectories[node].flush)

    def add_frame(self, node: str, record: FrameRecord) -> None:
        self.statistics[node].add_frame(record)
        self._health.writerow([node, *_format_cells(record.health)])

    def add_pose(self, node: str, record: FrameRecord) -> None:
        self.statistics[node].add_pose(record)
        if record.pose is not None:
            self._trajectories[node].write_pose(record.health.stamp, record.pose, record.is_scaled)

    def record_write_error(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        text = f"cannot write to {self._directory}: {cause}; the earlier output is kept"
        self.outcome |= {"status": "failed", "error": text}

    def summarize_node(self, node: str, reference: Reference | None) -> Summary:
        """The node's statistics, and for an odometer its trajectory and its errors."""
        statistics = self.statistics[node]
        summary, poses = statistics.make_summary(), statistics.poses
        if not statistics.frame_count:
            self.problems.append(f"{node} received no frame")
        if node not in self._trajectory_names:
            return summary
        name = self._trajectory_names[node]
        summary["trajectory"] = {"file": name, "poses": len(poses), "scaled": poses.is_scaled}
        if not len(poses):
            self.problems.append(f"{node} produced no pose")
        elif reference:
            try:
                evaluation = evaluate_trajectory(poses.get_rows(), reference, not poses.is_scaled)
                statistics.evaluation, summary["reference"] = evaluation, evaluation.metrics
            except InputError as error:
                self.problems.append(f"{node} cannot be compared with the reference: {error}")
        return summary

    def write_results(self, details: Summary) -> Summary:
        """Write the remaining files. `details` has `bag`, the time range, `notes` and `nodes`."""
        series = {
            node: statistics.make_series() | self.series_extras.get(node, {})
            for node, statistics in self.statistics.items()
        }
        series = replace_non_finite(series)
        summary = self._make_summary(details)
        try:
            write_summary(self._directory, summary)
            write_atomically(self._directory / SERIES_FILE, json.dumps(series))
            write_report(self._directory, summary, series, self.statistics, self.images)
        except OSError as error:
            self.record_write_error(error)
            summary = self._make_summary(details)
            with contextlib.suppress(OSError):
                write_summary(self._directory, summary)
        return summary

    def _make_summary(self, details: Summary) -> Summary:
        levels = [Level[node["level"]] for node in details["nodes"].values()]
        if self.problems or self.outcome["status"] != "complete":
            levels.append(Level.ERROR if "error" in self.outcome else Level.WARN)
        return {"level": max(levels).name, **self.outcome, "problems": self.problems, **details}


def _format_cells(health: Health) -> list[object]:
    return [
        format_stamp(health.stamp),
        health.level.name,
        health.state,
        health.reason,
        "" if math.isnan(health.inlier_fraction) else f"{health.inlier_fraction:.6g}",
        health.inliers,
        health.trials,
        health.trials_needed,
        health.stop,
        f"{health.elapsed_ms:.3f}",
        health.codes,
    ]
