"""Render the HTML pages. Each is one file that needs no network."""

import functools
import importlib.resources
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import plotly

from ransac_perception import __version__
from ransac_perception.parameters.declarations import Parameter, get_declarations
from ransac_perception.pipelines.registry import get_pipeline_type
from ransac_perception.replay import verdict
from ransac_perception.replay.options import get_node_type
from ransac_perception.replay.plots import Figure, NodeSeries, make_run_figure
from ransac_perception.replay.result_files import INDEX_FILE, REPORT_FILE, Summary, write_atomically
from ransac_perception.replay.statistics import NodeStatistics


@functools.cache
def _load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ransac_perception.replay"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"extent": verdict.format_extent, "count_of": verdict.format_count}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def write_page(path: Path, template: str, figures: list[Figure], **values: Any) -> None:
    """Render `template`, which draws figure i in the elements `series<i>` and `path<i>`."""
    library = importlib.resources.files(plotly) / "package_data" / "plotly.min.js"
    script = library.read_text(encoding="utf-8") if figures else ""
    page = _load_templates().get_template(template)
    write_atomically(
        path, page.render(figures=figures, plotly=script, version=__version__, **values)
    )


def write_report(
    directory: Path,
    summary: Summary,
    series: Mapping[str, NodeSeries],
    statistics: Mapping[str, NodeStatistics],
    images: Mapping[str, Mapping[str, str]],
) -> None:
    """`images` has each node's further data URLs, by caption."""
    nodes = summary["nodes"]
    names = sorted(nodes, key=lambda name: "trajectory" not in nodes[name])
    write_page(
        directory / REPORT_FILE,
        "report.html",
        [make_run_figure(series[name]) for name in names],
        summary=summary,
        names=names,
        faults=verdict.list_run_faults(summary),
        statistics=statistics,
        images=images,
        declarations={n: _get_node_declarations(n) for n in names if nodes[n]["parameters"]},
    )


def write_index(directory: Path, entries: list[Summary]) -> None:
    write_page(directory / INDEX_FILE, "index.html", [], entries=entries)


def _get_node_declarations(node: str) -> dict[str, Parameter]:
    return get_declarations(get_pipeline_type(get_node_type(node)).config_type)
