"""The launch files, under our expander and, where it is installed, under `ros2 launch`."""

import pytest

pytest.importorskip("rclpy")

import itertools
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import yaml

from ransac_perception.messages import serialization
from ransac_perception.parameters.declarations import get_declarations
from ransac_perception.parameters.node_config import NodeConfig
from ransac_perception.parameters.parameter_file import read_sections
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type
from ransac_perception.simulation.message_generator import TOPICS
from support.launch import LaunchExpander
from support.live import GROUND, ODOMETRY, POINTS, make_records
from support.live_rig import PROFILE_VARIABLES, ROOT

SENSORS = sorted(path.name.split(".")[0] for path in (ROOT / "launch/sensors").iterdir())
ENTRY_FILES = [*NODE_NAMES, "perception", "robot", *SENSORS]
TOPIC_ARGUMENTS = {port.replace("/", "_"): topic for port, topic in TOPICS.items()}


def parse_rules(command, flag):
    """The remappings (`-r`) or parameters (`-p`) of a command."""
    pairs = itertools.pairwise(command.words)
    return dict(rule.split(":=") for option, rule in pairs if option == flag)


def get_node_name(command):
    remaps = parse_rules(command, "-r")
    return f"{remaps.get('__ns', '')}/{remaps['__node']}"


def list_input_ports(command):
    """The ports of the command's node in its mode, or in any mode if none is given."""
    pipeline_type = get_pipeline_type(command.words[0])
    mode = parse_rules(command, "-p").get("mode")
    declaration = get_declarations(pipeline_type.config_type).get("mode")
    modes = [mode] if mode else declaration.choices if declaration else []
    configs = [pipeline_type.config_type(mode=m) for m in modes] or [pipeline_type.config_type()]
    ports = [pipeline_type(config).get_input_ports().items() for config in configs]
    return {name: port for name, port in itertools.chain(*ports) if name[0] not in "/~"}


def write_parent_file(directory, includes):
    """A launch file that includes ours. `includes` maps each sensor to its arguments."""
    root = ElementTree.Element("launch")
    for sensor, arguments in includes.items():
        file = f"$(find-pkg-share ransac_perception)/launch/sensors/{sensor}.launch.xml"
        include = ElementTree.SubElement(root, "include", file=file)
        for name, value in arguments.items():
            ElementTree.SubElement(include, "arg", name=name, value=value)
    path = directory / "parent.launch.xml"
    ElementTree.ElementTree(root).write(path)
    return path


@pytest.mark.parametrize("name", NODE_NAMES)
def test_node_file_remaps_every_port_and_sets_only_declared_parameters(workspace, name):
    (command,) = LaunchExpander(workspace.share, name).commands
    remaps = parse_rules(command, "-r")
    assert command.words[0] == remaps.pop("__node") == name
    assert list_input_ports(command).keys() <= remaps.keys()
    assert all(port == topic for port, topic in remaps.items())
    declared = get_declarations(get_pipeline_type(name).config_type) | get_declarations(NodeConfig)
    parameters = parse_rules(command, "-p")
    assert parameters.keys() - declared.keys() == {"use_sim_time"}
    assert not any(parameters.values())


@pytest.mark.parametrize("distro", ["humble", "jazzy", "kilted"])
@pytest.mark.parametrize("user_variable", [None, *PROFILE_VARIABLES])
def test_profile_applies_unless_the_user_has_set_one(workspace, user_variable, distro):
    environment = {"ROS_DISTRO": distro} | (
        {user_variable: "/my profile.xml"} if user_variable else {}
    )
    expected = "/my profile.xml" if user_variable else str(workspace.share / "config/fastdds.xml")
    ground, odometry = LaunchExpander(workspace.share, "perception", environment).commands
    variable = PROFILE_VARIABLES[distro == "kilted"]
    assert ground.environment[variable] == odometry.environment[variable] == expected


@pytest.mark.parametrize("file", ENTRY_FILES)
def test_no_argument_or_environment_variable_leaks_into_the_parent(workspace, file):
    launch = LaunchExpander(workspace.share, file)
    assert launch.commands
    assert launch.variables.keys() <= {"ransac_perception_ground"}
    assert launch.environment == {}


@pytest.mark.parametrize("sensor", SENSORS)
def test_sensor_file_remaps_the_required_inputs_and_the_imu(workspace, sensor):
    for command in LaunchExpander(workspace.share, sensor).commands:
        remaps = parse_rules(command, "-r")
        for name, port in list_input_ports(command).items():
            assert not port.required or remaps[name].startswith("/")
    for arguments, has_imu in (({}, sensor != "velodyne"), ({"imu": "none"}, False)):
        odometry = LaunchExpander(workspace.share, sensor, odometry="true", **arguments).commands[1]
        assert (parse_rules(odometry, "-r")["imu"] != "imu") == has_imu


def test_arguments_reach_the_nodes(workspace):
    shared = {"base_frame": "chassis", "odom_frame": "world", "tf_namespace": "/r1"}
    arguments = shared | {"preset": "indoor", "publish_tf": "false", "name": "front"}
    ground, odometry = LaunchExpander(workspace.share, "realsense", **arguments).commands
    assert parse_rules(ground, "-p").items() >= (shared | {"preset": "indoor"}).items()
    assert parse_rules(odometry, "-p").items() >= (shared | {"publish_tf": "false"}).items()
    assert get_node_name(ground) == "/front_ground_removal"
    assert get_node_name(odometry) == "/front_visual_odometry"
    (lidar,) = LaunchExpander(workspace.share, "livox", name="front").commands
    assert get_node_name(lidar) == "/front"


@pytest.mark.parametrize(
    ("camera_arguments", "lidar_arguments", "lidar_node"),
    [
        ({}, {}, "/livox/ground_removal"),
        ({"ground": "false"}, {}, "/ground_removal"),
        ({}, {"name": "lidar"}, "/lidar"),
        ({"namespace": "r1"}, {}, "/r1/livox/ground_removal"),
        ({"namespace": "front"}, {"namespace": "rear"}, "/rear/ground_removal"),
    ],
)
def test_two_sensor_files_start_distinct_nodes_on_their_own_topics(
    workspace, tmp_path, camera_arguments, lidar_arguments, lidar_node
):
    parent = write_parent_file(tmp_path, {"realsense": camera_arguments, "livox": lidar_arguments})
    *camera, lidar = LaunchExpander(workspace.share, parent).commands
    assert (get_node_name(lidar), parse_rules(lidar, "-r")["points"]) == (
        lidar_node,
        "/livox/lidar",
    )
    assert lidar_node not in map(get_node_name, camera)
    assert [command.words[0] for command in camera].count(ODOMETRY) == 1


def test_tools_are_declared_in_the_manifest_and_their_files_are_installed(workspace):
    tools = {"rqt": "true", "rviz": "true", "aggregator": "true"}
    commands = LaunchExpander(workspace.share, "robot", **tools).commands
    assert [command.respawn for command in commands] == [True, True, False, False, False]
    for command in commands:
        (path,) = (word for word in command.words if word.startswith(str(workspace.share)))
        assert Path(path).is_file()
    manifest = ElementTree.parse(workspace.share / "package.xml")
    dependencies = {element.text for element in manifest.iter("exec_depend")}
    assert {command.package for command in commands[2:]} | {"ros2bag"} <= dependencies


@pytest.mark.parametrize("loop", ["true", "false"])
def test_bag_file_runs_the_nodes_on_sim_time(workspace, loop):
    *nodes, player = LaunchExpander(workspace.share, "bag", bag="my bag", loop=loop).commands
    assert [node.words.count("use_sim_time:=true") for node in nodes] == [1, 1]
    assert player.words[:4] == ["ros2", "bag", "play", "my bag"]
    assert ("--loop" in player.words) == (loop == "true")
    assert "--clock" in player.words
    assert player.environment == nodes[0].environment != {}


def test_aggregator_needs_no_particular_node():
    parameters = yaml.safe_load((ROOT / "config/aggregator.yaml").read_text())["/**"]
    (analyzer,) = (v for v in parameters["ros__parameters"].values() if isinstance(v, dict))
    assert all(text in "/r1/lidar: health" for text in analyzer["contains"])


def test_ekf_fuses_no_input_whose_covariance_may_be_zero():
    _, ekf = read_sections(ROOT / "config/robot_localization.yaml")
    inputs = [value for name, value in ekf.values.items() if name[-1].isdigit()]
    assert inputs == ["visual_odometry/odom"]


@pytest.mark.parametrize("launcher", ["expander", "ros2 launch"])
def test_camera_and_lidar_files_run_together(rig, workspace, launcher, tmp_path):
    rig.environment = {k: v for k, v in rig.environment.items() if k not in PROFILE_VARIABLES}
    camera = TOPIC_ARGUMENTS | {"namespace": "r1", "mode": "stereo", "ground": "false"}
    lidar = {"points": POINTS, "preset": "indoor"}
    parent = write_parent_file(tmp_path, {"realsense": camera, "livox": lidar})
    clouds = rig.record_topic("/r1/ground_removal/obstacles", serialization.CLOUD)
    poses = rig.record_topic("/r1/visual_odometry/odom", serialization.ODOMETRY)
    if launcher == "expander":
        processes = [
            rig.start_process([workspace.executables / words[0], *words[1:]], environment)
            for _, words, environment, _ in LaunchExpander(workspace.share, parent).commands
        ]
    elif shutil.which("ros2"):
        processes = [rig.start_process(["ros2", "launch", parent])]
    else:
        pytest.skip("no ros2 command")
    indices = itertools.count()

    def publish_frame():
        index = next(indices)
        rig.publish_records(make_records(GROUND, index) + make_records(ODOMETRY, index))

    rig.wait_until(lambda: len(clouds) > 2 and len(poses) > 2, publish_frame)
    assert rig.get_parameter("/r1/ground_removal", "preset") == "indoor"
    for process in processes:
        process.popen.send_signal(signal.SIGINT)  # launch forwards it to the nodes
        assert process.wait_for_exit() == 0
        assert "Traceback" not in process.log
        assert "process has died" not in process.log
