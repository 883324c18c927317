"""The commands that need no sensor data: `compare` and `report`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ransac_perception.bags.bag_reader import open_bag
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import builders, serialization
from ransac_perception.simulation.message_generator import GROUND_TRUTH_TOPIC, START_STAMP_NS
from support import bags
from support.browser import render_in_browser

BLIND_FRAMES = (5, 6)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs on a drive in which the camera is covered for `BLIND_FRAMES`."""
    directory = tmp_path_factory.mktemp("runs")

    def cover_lens(record):
        if (
            "image_rect" not in record.topic
            or (record.stamp - START_STAMP_NS) // 10**8 not in BLIND_FRAMES
        ):
            return record
        pixels = np.zeros((record.message.height, record.message.width), np.uint8)
        return record._replace(message=builders.make_image(record.message.header, pixels, "mono8"))

    records = map(cover_lens, bags.get_records("left", "right", "lidar", "tf_static", "truth"))
    bag = write_bag(tmp_path_factory.mktemp("input") / "drive", records)
    for name, trial_count in ("<i>a", 100), ("b", 200):
        option = f"--set=visual_odometry.max_trials={trial_count}"
        bags.run_replay(bag, directory / name, option, "--reference", GROUND_TRUTH_TOPIC, "--light")
    return directory / "<i>a", directory / "b"


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_figures(directory):
    text = (directory / "report.html").read_text()
    return json.loads(text.rpartition("const figures = ")[2].partition(";\n")[0])


def test_comparison_shows_differences_metrics_and_overlaid_plots(runs, tmp_path, capsys):
    assert run_command("compare", *runs, "-o", tmp_path) == 0
    page = render_in_browser(tmp_path / "report.html")
    assert page.count('js-plotly-plot"') == 3
    assert "visual_odometry.max_trials" in page and "visual_odometry.confidence" not in page
    assert "&lt;i&gt;a" in page and ">tracking lost<" in page
    assert "<i>a" not in page.replace('data-unformatted="<i>a"', "")
    ate = bags.read_results(runs[1]).nodes["visual_odometry"]["reference"]["ate_m"]
    assert (
        f"{ate:.3f}" in page and f"b: visual_odometry: ATE (m) {ate:.3f}" in capsys.readouterr().out
    )
    assert all(len(panel["curves"]) == 2 for panel in read_figures(tmp_path)[0]["panels"])


def test_first_release_results_give_the_same_curves(runs, tmp_path):
    old = shutil.copytree(runs[1], tmp_path / "old")
    bags.convert_to_first_release(old)
    assert run_command("compare", old, runs[1], "-o", tmp_path / "out") == 0
    figure = read_figures(tmp_path / "out")[0]
    for key in "x", "y", "seconds", "level", "losses":
        assert np.array(figure["paths"][0][key]) == pytest.approx(
            np.array(figure["paths"][1][key]), abs=1e-4
        )
    old_curve, new_curve = (np.array(c["y"], float) for c in figure["panels"][0]["curves"])
    assert old_curve == pytest.approx(new_curve, abs=1e-4, nan_ok=True)
    assert all(row["intervals"] for row in figure["timeline"])


def test_first_release_summary_alone_is_compared(runs, tmp_path):
    assert run_command("compare", Path(__file__).parent / "format_1", runs[1], "-o", tmp_path) == 0
    assert len(json.loads((tmp_path / "summary.json").read_text())["runs"]) == 2


def test_compare_never_replaces_a_run_and_rejects_other_directories(runs, tmp_path, capsys):
    assert run_command("compare", *runs, "-o", runs[0]) == 1
    assert run_command("compare", runs[0], tmp_path, "-o", tmp_path / "out") == 1
    overwritten, unreadable = capsys.readouterr().err.splitlines()
    assert "would be overwritten" in overwritten and "no readable summary.json" in unreadable
    assert len(bags.read_results(runs[0]).rows) == 2 * bags.FRAME_COUNT


def copy_topics(source, target, suffixes, extra_records=()):
    with open_bag(source) as bag:
        entries = bag.read_entries([name for name in bag.topics if name.endswith(suffixes)])
        records = [(*entry.channel[:2], entry.time, entry.decode_message()) for entry in entries]
    return write_bag(target, [*records, *extra_records])


def test_report_from_recorded_health_matches_the_replay(runs, tmp_path):
    suffixes = ("/health", "/diagnostics", "/odom")
    bag = copy_topics(runs[1] / "bag", tmp_path / "bag", suffixes, bags.get_records("truth"))
    options = ["--reference", GROUND_TRUTH_TOPIC, "--fail-on", "warn"]
    assert run_command("report", bag, "-o", tmp_path / "out", *options) == 3
    reported, replayed = bags.read_results(tmp_path / "out"), bags.read_results(runs[1])

    def select_cells(run):
        return sorted([v for k, v in row.items() if k != "elapsed_ms"] for row in run.rows)

    assert select_cells(reported) == select_cells(replayed)
    assert reported.poses == pytest.approx(replayed.poses, abs=1e-8)
    node, expected = reported.nodes["visual_odometry"], replayed.nodes["visual_odometry"]
    assert node["reference"] == pytest.approx(expected["reference"], abs=1e-6)
    assert [[*s["causes"]] for s in node["spells"]] == [[*s["causes"]] for s in expected["spells"]]
    assert ">tracking lost<" in render_in_browser(tmp_path / "out/report.html")
    assert run_command("compare", tmp_path / "out", runs[1], "-o", tmp_path / "both") == 0


def test_report_from_diagnostics_alone_has_the_worst_level_and_the_path(runs, tmp_path):
    bag = copy_topics(runs[1] / "bag", tmp_path / "bag", ("/diagnostics", "/pose"))
    assert run_command("report", bag, "-o", tmp_path / "out") == 0
    reported, replayed = bags.read_results(tmp_path / "out"), bags.read_results(runs[1])
    assert reported.summary["level"] == replayed.summary["level"] != "OK"
    assert "worst of one second" in reported.summary["notes"][0]
    assert reported.poses == pytest.approx(replayed.poses, abs=1e-8)


def test_report_has_the_faults_between_frames(runs, tmp_path):
    def make_status(seconds, name):
        stamp, values = START_STAMP_NS + seconds * 10**9, {"inlier_fraction": "nan"}
        status = builders.make_diagnostic_array(stamp, name, "", Level.ERROR, "no messages", values)
        return "/diagnostics", serialization.DIAGNOSTICS, stamp, status

    extra = [make_status(2, "/ground_removal: health"), make_status(9, "battery")]
    bag = copy_topics(runs[1] / "bag", tmp_path / "bag", ("ground_removal/health",), extra)
    assert run_command("report", bag, "-o", tmp_path / "out") == 0
    run = bags.read_results(tmp_path / "out")
    assert run.nodes["ground_removal"]["spells"][0]["causes"] == {"no_messages": "no messages"}
    with open_bag(bag) as reader:  # it starts with the first result, which waited for tf
        start_s = (reader.start - START_STAMP_NS) / 1e9
    assert f"no status from {2 - start_s:.1f} to {9 - start_s:.1f} s" in run.summary["problems"][0]


def test_report_without_health_topics_names_what_to_record(tmp_path, capsys):
    bag = write_bag(tmp_path / "bag", bags.get_records("truth"))
    assert run_command("report", bag, "-o", tmp_path / "out") == 1
    assert "record /diagnostics" in capsys.readouterr().err
