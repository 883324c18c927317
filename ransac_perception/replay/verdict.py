"""A run's summary as text, for the terminal and the top of the report."""

from typing import Any

from ransac_perception.diagnostics.findings import Level
from ransac_perception.replay.result_files import Summary


def format_verdict(summary: Summary) -> list[str]:
    lines = list_run_faults(summary)
    for name, node in summary["nodes"].items():
        counts = ", ".join(f"{count} {level}" for level, count in node["levels"].items() if count)
        if node["frames"]:
            mean_ms = node["elapsed_ms"]["mean"] or 0.0
            frames = format_count(node["frames"], "frame")
            lines.append(f"{name}: {frames} ({counts}), {mean_ms:.1f} ms a frame")
        for group in node["incident_groups"][:1]:
            lines.append(
                f"{name}: {group['level']} {format_extent(group)}: {_get_first_cause(group)}"
            )
        if errors := node.get("reference"):
            lines.append(f"{name}: {_format_accuracy(errors, node['trajectory']['scaled'])}")
        if "loops" in node:
            errors = node.get("optimized_reference")
            accuracy = f", optimised ATE {errors['ate_m']:.3f} m" if errors else ""
            lines.append(f"{name}: {format_count(len(node['loops']), 'loop')}{accuracy}")
    return lines


def list_run_faults(summary: Summary) -> list[str]:
    """The faults that belong to no frame."""
    faults = [summary["error"]] if "error" in summary else []
    if summary["status"] == "interrupted" and "duration_s" in summary:
        faults.append(f"interrupted after {summary['duration_s']:.1f} s of the bag")
    return [*faults, *summary.get("problems", ())]


def get_primary_cause(summary: Summary) -> str:
    """The run's first fault, or else the cause of its most severe incidents, or ""."""
    nodes = summary.get("nodes", {}).values()
    groups = (group for node in nodes for group in node.get("incident_groups", node["spells"]))
    worst = max(groups, key=lambda group: (Level[group["level"]], group["frames"]), default=None)
    return next(iter(list_run_faults(summary)), _get_first_cause(worst) if worst else "")


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_extent(group: dict[str, Any]) -> str:
    """When a group of incidents occurred, and in how many frames."""
    start, end = f"{group['start']:.2f}", f"{group['end']:.2f}"
    frames = format_count(group["frames"], "frame")
    if group["count"] > 1:
        return f"{group['count']} times between {start} and {end} s ({frames})"
    return f"at {start} s ({frames})" if start == end else f"from {start} to {end} s ({frames})"


def _get_first_cause(group: dict[str, Any]) -> str:
    return str(next(iter(group["causes"].values()), ""))


def _format_accuracy(errors: dict[str, Any], is_scaled: bool) -> str:
    text = f"ATE {errors['ate_m']:.3f} m on {errors['path_m']:.1f} m against {errors['source']}"
    if errors["drift_percent"] is not None:
        text += f", drift {errors['drift_percent']:.2f} % over {errors['drift_over_m']:.3g} m"
    return text if is_scaled else f"{text}, after fitting the scale"
