"""The plots of the pages, as data that `templates/plots.js` draws.

Plotly's Python figures are not used: importing them takes longer than replaying a short bag.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ransac_perception.replay.series import INNOVATION_SUFFIX

NodeSeries = dict[str, Any]  # one node's entry of series.json
Figure = dict[str, Any]


class _Panel(NamedTuple):
    title: str
    table: str  # "frames" or "poses"
    curves: dict[str, str]  # legend names by key; a comparison plots only the first
    limits: dict[str, str] = {}  # noqa: RUF012  # dashed curves
    axis: str = "from_zero"  # or "fraction", "log" or "auto"


_PANELS = (
    _Panel(
        "Inlier fraction",
        "frames",
        {"inlier_fraction": "inlier fraction"},
        {"warning_fraction": "warning level"},
        "fraction",
    ),
    _Panel("Position error against the reference (m)", "poses", {"error": "error"}),
    _Panel("Speed ({unit}/s)", "poses", {"speed": "estimate"}, {"reference_speed": "reference"}),
    _Panel("Tilt of the base in the odom frame (deg)", "poses", {"tilt_deg": "tilt"}),
    _Panel("Tilt of the ground (deg)", "frames", {"tilt_deg": "tilt"}),
    _Panel("Sensor height (m)", "frames", {"sensor_height": "height"}),
    _Panel("Ground coverage", "frames", {"ground_coverage": "coverage"}, axis="fraction"),
    _Panel("Feature count", "frames", {"features": "tracked", "inliers": "inliers"}),
    _Panel("RANSAC trials", "frames", {"trials": "trials"}, {"trial_cap": "cap"}, "log"),
    _Panel("Time per frame (ms)", "frames", {"elapsed_ms": "time"}, {"budget_ms": "budget"}),
)
_INNOVATION_INDEX = 2  # of the innovation panels among the others


def _list_panels(runs: list[NodeSeries]) -> list[_Panel]:
    """The panels that have data, with one for each sensor that reports an innovation."""
    keys = sorted({k for run in runs for k in run["frames"] if k.endswith(INNOVATION_SUFFIX)})
    innovations = [
        _Panel(f"{_format_sensor(key)} innovation (about 1 if consistent)", "frames", {key: key})
        for key in keys
    ]
    unit = "m" if all(run["is_metric"] for run in runs) else "units"
    return [
        panel._replace(title=panel.title.replace("{unit}", unit))
        for panel in (*_PANELS[:_INNOVATION_INDEX], *innovations, *_PANELS[_INNOVATION_INDEX:])
        if any(next(iter(panel.curves)) in run[panel.table] for run in runs)
    ]


def _format_sensor(key: str) -> str:
    name = key.removesuffix(INNOVATION_SUFFIX)
    return "IMU" if name == "imu" else name.replace("_", " ").capitalize()


def _make_curve(series: NodeSeries, table: str, key: str, name: str, color: int) -> Figure:
    """`color` indexes the palette; -1 is a dashed grey line."""
    return {"name": name, "x": series[table]["seconds"], "y": series[table][key], "color": color}


def make_run_figure(series: NodeSeries) -> Figure:
    """One node's findings, metrics and path."""
    panels = []
    for panel in _list_panels([series]):
        styles = [(key, name, index) for index, (key, name) in enumerate(panel.curves.items())]
        styles += [(key, name, -1) for key, name in panel.limits.items()]
        curves = [
            _make_curve(series, panel.table, *s) for s in styles if s[0] in series[panel.table]
        ]
        panels.append({"title": panel.title, "axis": panel.axis, "curves": curves})
    rows = [
        {"name": code, "intervals": intervals} for code, intervals in series["findings"].items()
    ]
    path = series["poses"] | {"name": "estimate", "color": None} if series["poses"] else None
    return {
        "panels": panels,
        "timeline": rows,
        "paths": [path] if path else [],
        "loop_closure": series.get("loop_closure"),
        "unit": "m" if series["is_metric"] else "unscaled",
        "is_comparison": False,
    }


def make_comparison_figure(runs: Mapping[int, NodeSeries], names: list[str]) -> Figure:
    """The same node in several runs, which are by their index in `names`."""
    panels = []
    for panel in _list_panels(list(runs.values())):
        key = next(iter(panel.curves))
        curves = [
            _make_curve(series, panel.table, key, names[index], index)
            for index, series in runs.items()
            if key in series[panel.table]
        ]
        panels.append({"title": panel.title, "axis": panel.axis, "curves": curves})
    rows = [
        {
            "name": names[index],
            "intervals": [[*i, code] for code, each in series["findings"].items() for i in each],
        }
        for index, series in runs.items()
    ]
    return {
        "panels": panels,
        "timeline": rows if any(row["intervals"] for row in rows) else [],
        "paths": [
            s["poses"] | {"name": names[i], "color": i} for i, s in runs.items() if s["poses"]
        ],
        "loop_closure": None,
        "unit": "m" if all(series["is_metric"] for series in runs.values()) else "unscaled",
        "is_comparison": True,
    }
