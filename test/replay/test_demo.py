"""The demo, its report in a real browser, and its dirty lens."""

import re

import numpy as np
import pytest

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.geometry.trajectory_metrics import compute_relative_errors
from ransac_perception.simulation.message_generator import make_circuit_drive
from support import bags
from support.browser import render_in_browser


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    assert main(["demo", "-o", str(directory)]) == 0
    return directory


def test_dirty_lens_warning_covers_every_large_pose_error(demo):
    run, drive = bags.read_results(demo), make_circuit_drive()
    rows = [row for row in run.rows if row["node"] == "visual_odometry"]
    warning_indices = np.flatnonzero([row["level"] != "OK" for row in rows])
    dirty_from, *_, clean_from = (round(seconds * drive.rate) for seconds, _ in drive.dirt)
    assert dirty_from < warning_indices[0] and warning_indices[-1] < clean_from + 10
    assert not any("bad stereo calibration" in row["reason"] for row in rows)

    frames = np.round((run.poses[:, 0] - run.poses[0, 0]) * drive.rate).astype(int)
    poses = np.array([make_pose_from_vector(row[1:]) for row in run.poses])
    errors, _ = compute_relative_errors(
        poses, np.array([drive.get_pose(frame) for frame in frames]), 1
    )
    has_large_error = errors > 5 * errors[frames[1:] <= dirty_from].max()
    assert set(frames[1:][has_large_error]) <= set(warning_indices)
    assert run.nodes["visual_odometry"]["reference"]["ate_m"] < 0.1


def test_loop_is_closed_and_the_map_is_saved(demo):
    node = bags.read_results(demo).nodes["visual_odometry"]
    assert node["loops"] and (demo / "site.map").stat().st_size
    assert len(np.loadtxt(demo / "trajectory_optimized.tum")) == node["trajectory"]["poses"]
    assert node["optimized_reference"]["ate_m"] < 0.15


def test_ground_is_ok_in_every_frame(demo):
    assert bags.read_results(demo).nodes["ground_removal"]["level"] == "OK"


def test_report_draws_plots_without_external_resources(demo):
    page = render_in_browser(demo / "report.html")
    assert page.count('js-plotly-plot"') == 3
    assert page.count('class="point') >= len(bags.read_results(demo).poses)
    assert "data:image/jpeg" in page and "data:image/png" in page
    for title in (
        "Position error",
        "Speed (m/s)",
        "Tilt of the base",
        "Feature count",
        "Findings",
        "IMU innovation",
        "Wheel innovation",
        "optimised",
        "loop<",
        "The elevation map",
    ):
        assert f">{title}" in page
    assert page.index("ATE") < page.index("<h2")
    assert not re.findall(r'(?:src|href)="(?!data:|#)[^"]*', page)


def test_topic_name_is_escaped_in_report(tmp_path):
    name = "/</script><i>{{7*7}}"
    scans = [record._replace(topic=name) for record in bags.get_records("lidar")]
    bags.run_replay(write_bag(tmp_path / "in", scans), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert name not in page and "/&lt;/script&gt;&lt;i&gt;{{7*7}}" in page
