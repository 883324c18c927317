"""The node as a process: bad messages, threads, parameters, lifecycle and signals."""

import pytest

pytest.importorskip("rclpy")

import signal
import struct
import sys

import psutil
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import serialization
from ransac_perception.parameters.declarations import get_declarations
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type
from ransac_perception.simulation.message_generator import TOPICS
from support.live import GROUND, ODOMETRY, POINTS, NodeSession, make_records
from support.live_rig import ROOT


def test_malformed_message_is_skipped_and_counted(rig):
    ground = NodeSession(rig, GROUND).connect_inputs()
    cloud = make_records(GROUND, 0)[0].message
    valid = bytes(serialization.serialize_message(cloud, serialization.CLOUD))
    cloud.data = cloud.data[:100]
    for malformed in (cloud, valid[:1000], valid[:12] + b"\xff" * 100):
        start = len(ground.health)
        rig.publish_message(POINTS, serialization.CLOUD, malformed)
        assert rig.wait_until(lambda start=start: ground.health[start:])[0].level == Level.ERROR
    assert rig.wait_for_status(lambda status: status.values.get("bad_messages") == "3")
    assert "internal error" not in "".join(health.text for health in ground.health)
    assert ground.process.log.count("skipped a") == 1

    overflowing_stamp = valid[:4] + struct.pack("<iI", 2**31 - 1, 2**32 - 1) + valid[12:]
    rig.publish_message(POINTS, serialization.CLOUD, overflowing_stamp)
    rig.wait_for_status(lambda status: int(status.values["bad_messages"]) > 3)
    assert ground.process_frames(5)[-1].level == Level.OK


def test_internal_exception_has_its_own_finding_and_one_traceback(rig):
    ground = NodeSession(rig, GROUND, faults={"raises": True}).connect_inputs()
    health = ground.process_frames(3)[-1]
    assert (health.level, health.codes[0]) == (Level.ERROR, "internal_error")
    assert (health.values["internal_errors"], health.values["bad_messages"]) == ("3", "0")
    assert "ZeroDivisionError: injected fault" in rig.wait_for_code("internal_error").text
    assert ground.process.log.count("Traceback") == 1
    assert "in process_frame_with_faults" in ground.process.log


def test_no_thread_pool_starts_by_default(rig):
    def count_threads(**environment):
        odometry = NodeSession(rig, ODOMETRY, environment=environment)
        rig.wait_until(lambda: len(odometry.health) > 3, odometry.publish_frame)
        count = psutil.Process(odometry.process.popen.pid).num_threads()
        assert odometry.process.send_interrupt() == 0
        return count

    rig.environment = {k: v for k, v in rig.environment.items() if "_THREADS" not in k}
    assert count_threads() == count_threads(OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")


def test_parameters_are_described_validated_and_applied_at_runtime(rig):
    name = "/ground_removal"
    ground = NodeSession(rig, GROUND).connect_inputs()
    declared = get_declarations(get_pipeline_type(GROUND).config_type)
    described = rig.call_service(
        f"{name}/describe_parameters", DescribeParameters, names=list(declared)
    )
    assert [d.description for d in described.descriptors] == [p.doc for p in declared.values()]
    limits = {d.name: d for d in described.descriptors}["max_trials"].integer_range[0]
    assert limits.to_value == declared["max_trials"].high

    assert rig.set_parameter(name, "deadline_ms", 50_000).successful
    assert rig.get_parameter(name, "deadline_ms") == 50_000.0
    refused = rig.set_parameter(name, "deadline_ms", 1e9)
    assert not refused.successful
    assert "from -1 to 60000" in refused.reason
    assert not rig.set_parameter(name, "deadline_ms", float("nan")).successful
    assert "did you mean 'max_trials'" in rig.set_parameter(name, "max_trails", 5).reason
    assert ground.process_frame().values["budget_ms"] == "50000"

    assert rig.set_parameter(name, "mounting", "[0, 0, 1.8, 0, 0, 0]").successful
    assert list(rig.get_parameter(name, "mounting")) == [0, 0, 1.8, 0, 0, 0]
    assert "no tf" not in ground.process_frame().text
    assert rig.set_parameter(name, "use_sim_time", True).successful


def test_mode_change_updates_subscriptions(rig):
    odometry = NodeSession(rig, ODOMETRY).connect_inputs()
    odometry.process_frame()
    assert rig.set_parameter("/visual_odometry", "mode", "rgbd").successful
    assert f"no publisher on {TOPICS['depth']}" in rig.wait_for_status(TOPICS["depth"]).text
    rig.wait_until(lambda: not rig.node.count_subscribers(TOPICS["right/image"]))


def test_parameter_file_with_bom_crlf_and_wildcards(rig, tmp_path):
    lines = [
        "\ufeff/**:",
        "  ros__parameters: {base_frame: chassis, odom_frame: other, max_trails: 9, tf_wait_ms: 5}",
        "/robot/front:",
        "  ros__parameters: {mounting: [0, 0, 1.5, 0, 0, 0], tf_wait_ms: 1e2, use_sim_time: true}",
        "/other/front:",
        "  ros__parameters: {base_frame: wrong}",
    ]
    path = tmp_path / "my parameters.yaml"
    path.write_bytes("\r\n".join(lines).encode())
    names = {"__ns": "/robot", "__node": "front"}
    process = rig.start_node(GROUND, "--params-file", path, remaps=names, robot_colour="red")
    assert rig.wait_for_status("/clock").name == "/robot/front: health"
    assert rig.get_parameter("/robot/front", "base_frame") == "chassis"
    assert rig.get_parameter("/robot/front", "tf_wait_ms") == 100.0
    assert rig.get_parameter("/robot/front", "mounting")[2] == 1.5
    assert "ignored unknown parameter 'max_trails'; did you mean 'max_trials'" in process.log
    assert "ignored unknown parameter 'robot_colour'" in process.log
    assert "odom_frame" not in process.log


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["-p", "max_trails:=5"], "did you mean 'max_trials'"),
        (["-p", "deadline_ms:=-5"], "from -1 to 60000"),
        (["-p", "qos_overrides./points.subscription.reliability:=sure"], "best_effort"),
        (["-p", f"max_trials:={'9' * 400}"], "max_trials must be"),
        (["-p", "tf_namespace:=robot-1"], "tf_namespace must be"),
        (["--params-file", "absent.yaml"], "absent.yaml"),
        (["-r", "__ns:=no good"], "no good"),
    ],
)
def test_invalid_argument_exits_with_a_one_line_error(rig, arguments, expected_text):
    process = rig.start_node(GROUND, *arguments)
    assert process.wait_for_exit() == 2
    assert expected_text in process.log.splitlines()[-1]
    assert "Traceback" not in process.log


def test_external_lifecycle_transitions(rig):
    def change_state(label):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{label.upper()}"))
        request = {"transition": transition}
        assert rig.call_service("/ground_removal/change_state", ChangeState, **request).success

    ground = NodeSession(rig, GROUND, "--params-file", ROOT / "config/lifecycle_manager.yaml")
    rig.wait_for_status("inactive")
    assert (
        rig.call_service("/ground_removal/get_state", GetState).current_state.label
        == "unconfigured"
    )
    for _ in range(2):
        change_state("configure")
        change_state("activate")
        assert ground.connect_inputs().process_frame().level == Level.OK
        change_state("deactivate")
        rig.wait_until(lambda: not rig.node.count_subscribers(POINTS))
        change_state("cleanup")


def test_invalid_requests_are_refused_and_the_node_survives(rig):
    odometry = NodeSession(rig, ODOMETRY).connect_inputs()
    name = "/visual_odometry"
    for transition in (
        Transition(id=Transition.TRANSITION_CONFIGURE),
        Transition(id=Transition.TRANSITION_ACTIVATE),
        Transition(id=200),
        Transition(label="configure"),
    ):
        assert not rig.call_service(
            f"{name}/change_state", ChangeState, transition=transition
        ).success
    for parameter, value in [
        ("mask", "m" * 300),
        ("mask", "a/" * 5000),
        ("mounting", f"[{'9' * 400}, 0, 0, 0, 0, 0]"),
        ("mounting", f"[{'9' * 5000}, 0, 0, 0, 0, 0]"),
        ("mounting", "[" * 5000),
        ("mounting", [b"a"]),
        ("max_trials", "9" * 400),
        ("max_trials", 2**63 - 1),
        ("max_trials", None),
        ("use_sim_time", 1),
        ("tf_namespace", "/other"),
    ]:
        result = rig.set_parameter(name, parameter, value)
        assert not result.successful, parameter
        assert result.reason
    assert rig.call_service(f"{name}/get_state", GetState).current_state.label == "active"
    assert odometry.process_frames(2)[-1].level == Level.OK


def test_node_and_warmup_start_beside_an_old_coverage_package(rig, tmp_path):
    (tmp_path / "coverage").mkdir()  # like 7.4.4, it has no coverage.types.Tracer
    (tmp_path / "coverage/types.py").touch()
    (tmp_path / "coverage/__init__.py").write_text("from coverage import types")
    environment = {"PYTHONPATH": f"{tmp_path}:{rig.environment['PYTHONPATH']}"}
    warmup = rig.start_process(["ransac-perception", "warmup"], environment)
    ground = NodeSession(rig, GROUND, environment=environment).connect_inputs()
    assert ground.process_frame().level == Level.OK
    assert warmup.wait_for_exit() == 0, warmup.log


def test_instances_in_separate_namespaces_are_independent(rig):
    received = {}
    for namespace in ("/front", "/rear"):
        received[namespace] = rig.record_topic(
            f"{namespace}/ground_removal/ground", serialization.CLOUD
        )
        rig.start_node(GROUND, remaps={"__ns": namespace})
    rig.wait_for_subscribers({"/front/points": serialization.CLOUD})
    rig.publish_message("/front/points", serialization.CLOUD, make_records(GROUND, 0)[0].message)
    rig.wait_until(lambda: received["/front"])
    assert (
        rig.wait_for_status("no publisher on /rear/points").name == "/rear/ground_removal: health"
    )
    assert not received["/rear"]


@pytest.mark.parametrize("name", NODE_NAMES)
def test_node_autostarts_loads_no_kernel_during_frames_and_exits_cleanly(rig, name):
    session = NodeSession(
        rig, name, environment={"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    )
    session.connect_inputs()
    assert rig.call_service(f"/{name}/get_state", GetState).current_state.label == "active"
    load_count = session.process.log.count("[cache]")
    assert load_count
    session.process_frames(8)
    assert session.process.log.count("[cache]") == load_count
    session.process.popen.send_signal(signal.SIGINT)  # launch sends two
    rig.spin_for(0.05)
    assert session.process.send_interrupt() == 0
    assert "Traceback" not in session.process.log


def test_cold_start_reports_compilation_and_can_be_interrupted(rig, tmp_path):
    process = rig.start_node(ODOMETRY, environment={"XDG_CACHE_HOME": str(tmp_path)})
    assert rig.wait_for_status("compiling them").values["state"] == "starting"
    assert process.send_interrupt() == 0


@pytest.mark.parametrize(
    ("module", "command"),
    [("numba", "-m pip install"), ("cv2", "apt install python3-opencv"), ("rclpy", "setup.bash")],
)
def test_missing_dependency_prints_the_install_command(rig, module, command):
    script = (
        f"import sys; sys.modules['{module}'] = None; "
        "from ransac_perception.ros.main import run_node; sys.exit(run_node('ground_removal'))"
    )
    process = rig.start_process([sys.executable, "-c", script])
    assert process.wait_for_exit() == 1
    (line,) = (line for line in process.log.splitlines() if "[rmw_" not in line)
    assert f"{module} is missing" in line
    assert command in line
