"""Health that software can act on: codes, ~/ok, the input's rate and its stamps."""

import pytest

pytest.importorskip("rclpy")

import time

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import serialization
from ransac_perception.ros import compat
from ransac_perception.ros.input_rate import InputRateMonitor
from ransac_perception.simulation.message_generator import TOPICS
from support.live import DRIVE, GROUND, ODOMETRY, POINTS, NodeSession


def record_ok(rig):
    return rig.record_topic(
        "/ground_removal/ok", serialization.BOOL, lambda m: m.data, durability="transient_local"
    )


def test_ok_is_latched_and_true_only_while_results_are_usable(rig):
    def wait_for_ok(expected, on_poll=lambda: None):
        rig.wait_until(lambda: values[-1:] == [expected], on_poll)

    ground = NodeSession(rig, GROUND).connect_inputs()
    values = record_ok(rig)
    wait_for_ok(False)
    assert not any(values)
    wait_for_ok(True, ground.publish_frame)
    (publisher,) = rig.node.get_publishers_info_by_topic("/ground_removal/ok")
    assert publisher.qos_profile.durability.short_key == "transient_local"

    truncated = b"\0\1\0\0" + bytes(8)
    ground.publish_frame()
    rig.wait_until(
        lambda: (
            ground.health[-1:]
            and ground.health[-1].stamp == DRIVE.get_stamp(ground.frame_count - 1)
        )
    )
    wait_for_ok(True)
    rig.publish_message(POINTS, serialization.CLOUD, truncated)
    rig.wait_until(lambda: "bad_message" in ground.health[-1].codes)
    wait_for_ok(False)
    wait_for_ok(True, ground.publish_frame)
    wait_for_ok(False)  # the input has stopped
    wait_for_ok(True, ground.publish_frame)

    deactivate = Transition(label="deactivate")
    rig.call_service("/ground_removal/change_state", ChangeState, transition=deactivate)
    wait_for_ok(False, ground.publish_frame)
    activate = Transition(label="activate")
    rig.call_service("/ground_removal/change_state", ChangeState, transition=activate)
    wait_for_ok(True, ground.publish_frame)
    assert ground.process.send_interrupt() == 0
    wait_for_ok(False)


def test_rate_drop_and_stamp_offset_are_reported(rig):
    ground = NodeSession(rig, GROUND).connect_inputs()
    ground.publish_at_rate(10, 42)
    assert rig.statuses[-1].codes == ["no_tf"]
    assert float(rig.statuses[-1].values["rate_hz"]) == pytest.approx(10, abs=1)
    ground.publish_at_rate(10, 43, drop_every=4)
    status = rig.statuses[-1]
    assert (status.level, status.codes[0]) == (Level.WARN, "input_rate_drop")
    assert float(status.values["rate_hz"]) == pytest.approx(7.5, abs=1)

    for offset_s, expected_text in ((-37, "are -3"), (10**8, "are +")):

        def publish_with_offset(offset_ns=offset_s * 10**9):
            ground.publish_frame(stamp=time.time_ns() + offset_ns)

        status = rig.wait_for_status(expected_text, publish_with_offset)
        assert status.level == Level.WARN
        assert "stamp_offset" in status.codes


@pytest.mark.parametrize("rate_hz", [1, 10, 30, 100])
def test_rate_warning_lasts_as_long_as_the_fault(rate_hz):
    monitor, period_s = InputRateMonitor(), 1 / rate_hz
    warnings = []
    for index in range(360 * rate_hz):
        seconds = index * period_s
        if not (60 <= seconds < 300 and index % 4 == 0):
            jitter_s = 0.3 * period_s * (index % 3)
            monitor.add_frame(seconds + jitter_s / 3, seconds + jitter_s, 0, period_s)
        warnings.append(monitor.has_dropped)
    assert not any(warnings[: 60 * rate_hz] + warnings[330 * rate_hz :])
    assert all(warnings[80 * rate_hz : 300 * rate_hz])


def test_time_jumps_and_playback_speed_are_not_a_rate_drop():
    monitor, arrival_s = InputRateMonitor(), 0.0
    for start_s, speed in ((100, 1.0), (100, 0.2), (5000, 4.0), (0, 1.0)):
        for index in range(200):
            arrival_s += 0.1 / speed
            monitor.add_frame(start_s + index / 10, arrival_s, 0, 0.1)
            assert not monitor.has_dropped
        assert monitor.arrival_rate_hz == pytest.approx(10 * speed)


def test_overload_without_message_metadata_keeps_the_rate_and_the_budget(rig):
    faults = {"delay_ms": 700, "metadata": False}
    ground = NodeSession(rig, GROUND, deadline_ms=-1, faults=faults).connect_inputs()
    ground.publish_at_rate(20, 100)
    status = rig.statuses[-1]
    assert float(status.values["rate_hz"]) == pytest.approx(20, rel=0.3)
    assert float(status.values["budget_ms"]) == pytest.approx(40, abs=0.1)
    assert "frames_skipped" in status.codes
    assert "input_rate_drop" not in status.codes
    counts = rig.wait_for_code("input_timeout").values
    assert int(counts["frames"]) + int(counts["skipped"]) == ground.frame_count


@pytest.mark.parametrize(
    ("middleware", "expected_text"),
    [
        ("rmw_fastrtps_cpp", "config/fastdds.xml"),
        ("rmw_cyclonedds_cpp", "config/cyclonedds.xml"),
        ("rmw_zenoh_cpp", "buffers of rmw_zenoh_cpp"),
    ],
)
def test_advice_names_the_middleware_in_use(monkeypatch, middleware, expected_text):
    monkeypatch.setattr(compat, "get_rmw_implementation_identifier", lambda: middleware)
    assert expected_text in compat.get_large_message_advice()


def test_duplicate_node_is_reported_only_while_it_runs(rig):
    first = rig.start_node(GROUND)
    rig.start_node(GROUND)
    assert rig.wait_for_code("duplicate_node").level == Level.ERROR
    rig.kill_process(first)
    rig.spin_for(0.2)
    rig.wait_for_status(lambda status: "duplicate_node" not in status.codes)
    assert rig.node.count_publishers("/ground_removal/ok") == 2  # the graph is still stale


def test_remapped_optional_input_that_never_arrives_is_reported(rig):
    remaps = TOPICS | {"prior/odom": "/wheel/odom"}
    rig.create_publisher("/diff_drive/odom", serialization.ODOMETRY)
    odometry = NodeSession(rig, ODOMETRY, remaps=remaps).connect_inputs()
    status = rig.wait_for_code("optional_input_unused", odometry.publish_current_frame)
    assert status.codes.count("optional_input_unused") == 1
    assert "no publisher on /wheel/odom: remap prior/odom to one of /diff_drive/odom" in status.text
