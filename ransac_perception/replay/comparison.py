"""The `compare` command: one page for several runs, of this or the first release."""

import csv
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from ransac_perception.bags.datasets.dataset import parse_seconds, read_table
from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.status_parser import parse_health
from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.replay.output_directory import reserve_output_directory
from ransac_perception.replay.plots import NodeSeries, make_comparison_figure
from ransac_perception.replay.report import write_page
from ransac_perception.replay.result_files import (
    HEALTH_FILE,
    REPORT_FILE,
    SERIES_FILE,
    Summary,
    read_summary,
    replace_non_finite,
    write_summary,
)
from ransac_perception.replay.statistics import FrameRecord, NodeStatistics
from ransac_perception.replay.verdict import get_primary_cause, list_run_faults

_ABSENT = "\N{EN DASH}"


class Metric(NamedTuple):
    title: str
    key: str
    format: str
    select_best: Callable[..., Any] | None  # min or max


METRICS = (
    Metric("ATE (m)", "ate_m", ".3f", min),
    Metric("Optimised ATE (m)", "optimized_ate_m", ".3f", min),
    Metric("Max. error (m)", "max_error_m", ".3f", min),
    Metric("Drift (%)", "drift_percent", ".2f", min),
    Metric("Frames", "frames", "d", None),
    Metric("Poses", "poses", "d", max),
    Metric("OK (%)", "ok_percent", ".1f", max),
    Metric("Incidents", "incidents", "d", min),
    Metric("Mean inlier fraction", "mean_inlier_fraction", ".3f", None),
    Metric("Mean time (ms)", "mean_ms", ".1f", min),
    Metric("Max. time (ms)", "max_ms", ".1f", min),
)


class _Run(NamedTuple):
    directory: Path
    summary: Summary
    series: dict[str, NodeSeries]


def compare_runs(paths: list[Path], directory: Path) -> Summary:
    """Compare the results in `paths`, of which a batch or a sweep stands for all its runs."""
    directories = [run for path in paths for run in _list_run_directories(path)]
    runs = [_load_run(path) for path in directories]
    with reserve_output_directory(directory, [REPORT_FILE], [*paths, *directories]):
        summary = {"status": "complete", "runs": _write_page(directory, runs, [])}
        write_summary(directory, summary)
    return summary


def write_comparison(directory: Path, run_directories: list[Path], failures: list[str]) -> None:
    """Write the page of a sweep. `failures` describes its runs without results."""
    _write_page(directory, [_load_run(path) for path in run_directories], failures)


def _list_run_directories(path: Path) -> list[Path]:
    directory = path.parent if path.is_file() else path
    summary = read_summary(directory)
    names = sorted(entry["folder"] for entry in summary.get("bags", ()) if entry["folder"])
    if not names and "nodes" not in summary:
        raise InputError(f"{directory} has no results of a run: its status is {summary['status']}")
    return [directory / name for name in names] or [directory]


def _load_run(directory: Path) -> _Run:
    summary = read_summary(directory)
    try:
        if (directory / SERIES_FILE).is_file():
            return _Run(directory, summary, json.loads((directory / SERIES_FILE).read_bytes()))
        return _Run(directory, summary, _compute_series(directory, summary))
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise InputError(f"the results in {directory} are damaged: {error!r}") from error


def _compute_series(directory: Path, summary: Summary) -> dict[str, NodeSeries]:
    """The series of a run without `series.json`, from its `health.csv` and trajectories."""
    statistics = {name: NodeStatistics() for name in summary["nodes"]}
    poses: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for name, node in summary["nodes"].items():
        path = directory / node.get("trajectory", {}).get("file", "")
        for stamp, *values in read_table(path) if path.is_file() else ():
            pose = make_pose_from_vector(np.array(values, np.float64))
            pose[:3, 3] *= node.get("reference", {}).get("scale", 1.0)
            poses[name][parse_seconds(stamp)] = pose
    first_stamp = None
    if (directory / HEALTH_FILE).is_file():
        with (directory / HEALTH_FILE).open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                name, node = row["node"], summary["nodes"][row["node"]]
                health = parse_health(Level[row["level"]], row["reason"], row)
                health.stamp = parse_seconds(row["stamp"])
                first_stamp = health.stamp if first_stamp is None else first_stamp
                seconds = summary["start_s"] + (health.stamp - first_stamp) / NANOSECONDS_PER_SECOND
                is_metric = "reference" in node or node.get("trajectory", {}).get("scaled", True)
                record = FrameRecord(health, seconds, poses[name].get(health.stamp), is_metric)
                statistics[name].add_frame(record)
                statistics[name].add_pose(record)
    return {name: replace_non_finite(each.make_series()) for name, each in statistics.items()}


def _name_runs(directories: list[Path]) -> list[str]:
    """The shortest path suffixes that distinguish the runs."""
    paths = [directory.resolve().parts for directory in directories]
    lengths = range(1, max(map(len, paths)) + 1)
    length = next(n for n in lengths if len({path[-n:] for path in paths}) == len(set(paths)))
    return [str(Path(*path[-length:])) for path in paths]


def _compute_metrics(node: Summary) -> dict[str, Any]:
    errors = node.get("reference", {})
    metrics = {key: errors.get(key) for key in ("ate_m", "max_error_m", "drift_percent")} | {
        "optimized_ate_m": node.get("optimized_reference", {}).get("ate_m"),
        "frames": node["frames"],
        "poses": node.get("trajectory", {}).get("poses"),
        "ok_percent": 100 * node["levels"]["OK"] / node["frames"] if node["frames"] else None,
        "incidents": node["spell_count"],
        "mean_inlier_fraction": node["inlier_fraction"]["mean"],
        "mean_ms": node["elapsed_ms"]["mean"],
        "max_ms": node["elapsed_ms"]["max"],
    }
    return {k: v for k, v in metrics.items() if v is not None and math.isfinite(v)}


def _format_metric_columns(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """A column for each metric that a run has, with the best of its differing cells marked."""
    columns = []
    for metric in METRICS:
        values = [row.get(metric.key) for row in rows]
        cells = [_ABSENT if value is None else format(value, metric.format) for value in values]
        if known := [value for value in values if value is not None]:
            best = metric.select_best and format(metric.select_best(known), metric.format)
            has_difference = len(set(cells) - {_ABSENT}) > 1
            columns.append({"title": metric.title, "cells": cells, "best": has_difference and best})
    return columns


def _list_differences(runs: list[_Run]) -> list[tuple[str, list[str]]]:
    """The inputs and parameters that differ between runs that have them, with each run's value."""
    settings = []
    for _, summary, _ in runs:
        values = {"input": summary["bag"], "version": summary.get("version")}
        values["time range"] = f"{summary['duration_s']:.1f} s from {summary['start_s']:.1f} s"
        for name, node in summary["nodes"].items():
            values |= {f"{name}: {port}": topic for port, topic in node["topics"].items()}
            values |= {f"{name}.{key}": value for key, value in node["parameters"].items()}
            values[f"{name}: reference"] = node.get("reference", {}).get("source")
        settings.append(values)
    differences = []
    for key in dict.fromkeys(key for values in settings for key in values):
        node, is_input = key.partition(": ")[0], ": " in key
        # An input that one run lacks is a difference; a parameter that its release lacks is not.
        candidates = [
            str(values.get(key))
            for values, run in zip(settings, runs, strict=True)
            if key in values or (is_input and node in run.summary["nodes"])
        ]
        if len(set(candidates)) > 1:
            cells = [
                _ABSENT if values.get(key) is None else str(values[key]) for values in settings
            ]
            differences.append((key, cells))
    return differences


def _write_page(directory: Path, runs: list[_Run], failures: list[str]) -> list[Summary]:
    """Write the page, and return each run's metrics."""
    names = _name_runs([run.directory for run in runs])
    entries = [
        {
            "name": name,
            "directory": str(run.directory),
            "level": run.summary["level"],
            "cause": get_primary_cause(run.summary),
            "nodes": {key: _compute_metrics(node) for key, node in run.summary["nodes"].items()},
        }
        for name, run in zip(names, runs, strict=True)
    ]
    node_names = list(dict.fromkeys(name for run in runs for name in run.summary["nodes"]))
    node_names.sort(key=lambda n: not any(run.series.get(n, {}).get("poses") for run in runs))
    sections, figures = [], []
    for node in node_names:
        indices = [index for index, run in enumerate(runs) if node in run.summary["nodes"]]
        columns = _format_metric_columns([entries[index]["nodes"][node] for index in indices])
        levels = [runs[index].summary["nodes"][node]["level"] for index in indices]
        sections.append({"node": node, "indices": indices, "columns": columns, "levels": levels})
        figures.append(make_comparison_figure({i: runs[i].series[node] for i in indices}, names))
    faults = [
        f"{n}: {f}" for n, r in zip(names, runs, strict=True) for f in list_run_faults(r.summary)
    ]
    reports = (run.directory.resolve() / REPORT_FILE for run in runs)
    write_page(
        directory / REPORT_FILE,
        "comparison.html",
        figures,
        entries=entries,
        links=["./" + quote(os.fsencode(os.path.relpath(p, directory.resolve()))) for p in reports],
        differences=_list_differences(runs),
        sections=sections,
        faults=failures + faults,
    )
    return entries
