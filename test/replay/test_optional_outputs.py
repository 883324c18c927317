"""The optional outputs of `replay`: videos, the terrain map and the loop closure map."""

import cv2
import numpy as np
import pytest

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.simulation.message_generator import (
    TOPICS,
)
from support import bags
from support.bags import FRAME_COUNT, get_records, run_replay

LIDAR = ("lidar", "tf_static")


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("input") / "drive", get_records())


def test_exported_videos_have_every_frame_and_the_inlier_overlay(bag, tmp_path):
    for _ in range(2):
        run_replay(bag, tmp_path, "--export-video", "--no-bag")
    for name in "inliers.mp4", "inliers_ground_removal.mp4":
        capture = cv2.VideoCapture(str(tmp_path / name))
        assert capture.get(cv2.CAP_PROP_FPS) == pytest.approx(10)
        frames = [capture.read()[1] for _ in range(FRAME_COUNT + 1)]
        assert frames[-1] is None
        _, green, red = frames[-2][30:-30].astype(int).transpose(2, 0, 1)
        assert np.count_nonzero(green > red + 60) > 200


def test_map_outputs_use_the_replays_own_odometry(bag, tmp_path):
    options = [f"--include={name}" for name in ("scan", "occupancy", "elevation")]
    assert run_replay(bag, tmp_path, "--light", *options).summary["level"] == "OK"
    messages = bags.read_bag(tmp_path / "bag")
    assert len(messages["/ground_removal/scan"]) == FRAME_COUNT
    assert {0, 100} <= set(messages["/ground_removal/occupancy"][-1].data.tolist())
    assert messages["/ground_removal/elevation"][-1].header.frame_id == "odom"


def test_extra_points_are_merged_into_one_node(tmp_path):
    rear = [record._replace(topic="/rear") for record in get_records("lidar")]
    path = write_bag(tmp_path / "bag", get_records(*LIDAR) + rear)
    options = ["--all-sensors", "--set", "ground_removal.extra_points=[/rear]"]
    (node,) = run_replay(path, tmp_path / "out", *options).nodes.values()
    assert list(node["topics"].values()) == [TOPICS["points"], "/rear"]


def test_map_that_a_parameter_names_is_not_replaced(bag, tmp_path, capsys):
    run_replay(bag, tmp_path, "--no-bag", "--set", "visual_odometry.loop_closure=true")
    option = f"--set=visual_odometry.map_file={tmp_path / 'site.map'}"
    assert main(["replay", str(bag), "-o", str(tmp_path), option]) == 1
    assert "site.map would be overwritten" in capsys.readouterr().err
