"""The example configs use real outputs, and keep the properties that make them safe."""

from pathlib import Path

import pytest
import yaml

from ransac_perception.pipelines.registry import get_pipeline_type

CONFIG_DIRECTORY = Path(__file__).resolve().parents[2] / "config"
TOPIC_TYPES = {
    f"/{node}/{port[2:]}": output.type.rsplit("/", 1)[1]
    for node in ("ground_removal", "visual_odometry")
    for port, output in get_pipeline_type(node).own_outputs.items()
}


def load_config(name):
    return yaml.safe_load((CONFIG_DIRECTORY / name).read_text())


@pytest.mark.parametrize("name", ["local_costmap", "global_costmap"])
def test_costmap_sources_time_out_and_have_no_height_cut(name):
    layer = load_config("nav2_costmap.yaml")[name][name]["ros__parameters"]["obstacle_layer"]
    sources = [layer[source] for source in layer["observation_sources"].split()]
    for source in sources:
        assert TOPIC_TYPES[source["topic"]] == source["data_type"]
        assert 0 < source["expected_update_rate"] <= 1
        assert source["marking"]  # Nav2 checks the age of marking and clearing sources only
    for section in (layer, *sources):
        assert section["min_obstacle_height"] < -1e4 < 1e4 < section["max_obstacle_height"]


def test_local_costmap_keeps_the_occupancy_grid_under_the_scan():
    costmap = load_config("nav2_costmap.yaml")["local_costmap"]["local_costmap"]["ros__parameters"]
    layer = costmap[costmap["plugins"][0]]
    assert TOPIC_TYPES[layer["map_topic"]] == "OccupancyGrid"
    assert not layer["map_subscribe_transient_local"]  # the publisher is volatile
    assert costmap["rolling_window"]
    assert costmap["obstacle_layer"]["combination_method"] == 1


def test_collision_monitor_reacts_to_one_range_and_to_silence():
    monitor = load_config("nav2_collision_monitor.yaml")["collision_monitor"]["ros__parameters"]
    (source,) = map(monitor.get, monitor["observation_sources"])
    assert (source["type"], TOPIC_TYPES[source["topic"]]) == ("scan", "LaserScan")
    assert 0 < monitor["source_timeout"] <= 0.5
    for polygon in map(monitor.get, monitor["polygons"]):
        assert polygon["min_points"] == polygon["max_points"] + 1 == 1


def test_rviz_displays_match_the_types_of_their_topics():
    for display in load_config("ransac_perception.rviz")["Visualization Manager"]["Displays"][1:]:
        display_type = display["Class"].split("/")[1]
        expected = {"Map": "OccupancyGrid"}.get(display_type, display_type)
        assert TOPIC_TYPES[display["Topic"]["Value"]].startswith(expected)
