"""Synchronisation, timeouts, skipping and errors, on a pipeline that returns its input."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.errors import MessageError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.synchronizer import MAX_QUEUE_LENGTH, SyncTolerance
from ransac_perception.pipelines.base import TF_INPUTS, MountedConfig, Pipeline
from ransac_perception.pipelines.frame_result import FrameResult, InputPort

BASE_FROM_SENSOR = make_pose_from_euler((1, 0, 2, 0, 0.3, 0))


class EchoPipeline(Pipeline):
    name, config_type, own_outputs = "echo", MountedConfig, {}
    paired = False

    def get_input_ports(self):
        return {
            "left": InputPort((serialization.IMAGE,)),
            "right": InputPort((serialization.IMAGE,)),
        } | TF_INPUTS

    def get_secondary_ports(self):
        return {"right": SyncTolerance(0.05, 0.5)} if self.paired else {}

    def reset(self):
        pass

    def process_frame(self, frame, mounting, deadline):
        if error := frame.messages["left"].error:
            raise error
        return FrameResult(Health("ok"), result=mounting.base_from_sensor)


def make_pipeline(paired=False, live=False, **settings):
    pipeline = EchoPipeline(MountedConfig(**settings), live=live)
    pipeline.paired = paired
    return pipeline


def make_message(seconds, name=None, error=None):
    return SimpleNamespace(
        header=builders.make_header(round(seconds * 1e9), "sensor"), name=name, error=error
    )


def process_ready_frames(pipeline, now=math.inf):
    return list(iter(lambda: pipeline.process_next_frame(now), None))


def synchronize_events(events):
    pipeline, results = make_pipeline(paired=True, tf_wait_ms=0), []
    for now, (port, seconds, name) in enumerate(events):
        pipeline.push_message(port, make_message(seconds, name), now / 100)
        results += process_ready_frames(pipeline, now / 100)
    return [tuple(m.name for m in result.frame.messages.values()) for result in results]


@pytest.mark.parametrize("period", [0.1, 0.01])
@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_dropped_right_image_is_not_replaced_by_an_adjacent_one(period, order):
    events = [(port, 1 + i * period, i) for i in range(6) for port in order]
    events.remove(("right", 1 + 3 * period, 3))
    assert synchronize_events(events) == [(0, 0), (1, 1), (2, 2), (3,), (4, 4), (5, 5)]


@pytest.mark.parametrize("stamps", [[0] * 4, [5] * 4, [5, 5.1, 1, 1.1], [1, 1.2, 1.1, 1.3]])
@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_zero_repeated_and_looping_stamps_still_pair(stamps, order):
    events = [(port, stamp, i) for i, stamp in enumerate(stamps) for port in order]
    assert synchronize_events(events) == [(i, i) for i in range(4)]


def test_frame_waits_for_a_secondary_input_that_lags():
    events = [(port, 1 + i / 10, i) for port in ("left", "right") for i in range(5)]
    assert synchronize_events(events) == [(i, i) for i in range(5)]


def test_queue_of_unpaired_frames_is_bounded():
    pipeline = make_pipeline(paired=True)
    for i in range(200):
        pipeline.push_message("left", make_message(1 + i / 10), 0.0)
        process_ready_frames(pipeline, 0.0)
    assert len(pipeline.sync.frames) == MAX_QUEUE_LENGTH


def test_frame_waits_for_delayed_tf():
    pipeline = make_pipeline()
    pipeline.push_message("left", make_message(1), 0.0)
    assert not process_ready_frames(pipeline, 0.04)
    pipeline.push_message(
        "/tf", builders.make_tf_message(10**9, {("base_link", "sensor"): BASE_FROM_SENSOR}), 0.05
    )
    (result,) = process_ready_frames(pipeline, 0.05)
    np.testing.assert_allclose(result.result, BASE_FROM_SENSOR, atol=1e-12)
    assert result.health.reason == ""


@pytest.mark.parametrize(
    ("edges", "level", "expected_text"),
    [
        ({}, Level.OK, "no tf"),
        ({("odom", "base_link"): BASE_FROM_SENSOR}, Level.OK, "no tf"),
        ({("base_link", "wheel"): BASE_FROM_SENSOR}, Level.WARN, "base_link -> sensor"),
        ({("sensor_link", "sensor"): BASE_FROM_SENSOR}, Level.WARN, "base_link -> sensor_link"),
    ],
)
def test_only_the_first_frame_waits_for_missing_tf(edges, level, expected_text):
    pipeline = make_pipeline()
    pipeline.push_message("/tf_static", builders.make_tf_message(0, edges), 0.0)
    pipeline.push_message("left", make_message(1), 0.0)
    assert not process_ready_frames(pipeline, 0.1)
    pipeline.push_message("left", make_message(2), 1.0)
    first, second = process_ready_frames(pipeline, 1.0)
    assert first.health.level == second.health.level == level
    assert expected_text in second.health.reason


def test_mounting_parameter_replaces_tf():
    pipeline = make_pipeline(mounting=(1, 0, 2, 0, 0.3, 0))
    pipeline.push_message("left", make_message(1), 0.0)
    np.testing.assert_allclose(pipeline.process_next_frame(0.0).result, BASE_FROM_SENSOR)


@pytest.mark.parametrize(
    ("live", "processing_s", "processed_count"),
    [(True, 1.0, 1), (True, 0.001, 10), (False, 1.0, 10)],
)
def test_frames_are_skipped_only_in_live_overload(live, processing_s, processed_count):
    pipeline = make_pipeline(live=live)
    pipeline.budget.record_processing(processing_s)
    for i in range(10):
        pipeline.push_message("left", make_message(1 + i / 10, i), i / 10)
    results = process_ready_frames(pipeline)
    assert (len(results), pipeline.counts["skipped"]) == (processed_count, 10 - processed_count)
    assert results[-1].frame.messages["left"].name == 9


@pytest.mark.parametrize(
    ("live", "deadline_ms", "budget_ms"),
    [(True, -1, 80), (True, 0, math.inf), (False, -1, math.inf), (False, 25, 25)],
)
def test_live_budget_is_a_fraction_of_the_stamp_period(live, deadline_ms, budget_ms):
    pipeline = make_pipeline(live=live, deadline_ms=deadline_ms)
    for i in range(5):  # arrival times as Cyclone DDS reports them for a queue taken at once
        pipeline.push_message("left", make_message(1 + i / 10), 4e-5 * i)
    assert process_ready_frames(pipeline)[-1].health.budget_ms == pytest.approx(budget_ms)


def test_budget_uses_arrival_times_when_stamps_are_zero():
    pipeline = make_pipeline(live=True)
    for i in range(5):
        pipeline.push_message("left", make_message(0), i / 20)
    assert process_ready_frames(pipeline)[-1].health.budget_ms == pytest.approx(40)


def test_malformed_message_is_skipped_counted_and_named(caplog):
    pipeline = make_pipeline()
    pipeline.push_message("left", make_message(1, error=MessageError("it is truncated")), 0.0)
    pipeline.push_message("left", make_message(2), 0.1)
    failed, valid = (result.health for result in process_ready_frames(pipeline))
    assert (failed.level, failed.stamp, valid.level) == (Level.ERROR, 10**9, Level.OK)
    assert failed.codes == "bad_message no_tf"
    assert "it is truncated" in failed.reason
    assert (valid.values["bad_messages"], valid.values["internal_errors"]) == (1, 0)
    assert not caplog.records


@pytest.mark.parametrize("method", ["buffer_message", "is_ready", "process_frame"])
def test_internal_exception_is_reported_and_its_traceback_logged_once(method, caplog, monkeypatch):
    def raise_key_error(*_arguments):
        raise KeyError("missing")

    pipeline = make_pipeline()
    monkeypatch.setattr(pipeline, method, raise_key_error)
    for i in range(3):
        pipeline.push_message("left", make_message(1 + i), i)
        (result,) = process_ready_frames(pipeline)
        assert (result.health.level, result.health.codes.split()[0]) == (
            Level.ERROR,
            "internal_error",
        )
        assert "KeyError: 'missing'" in result.health.reason
    assert (pipeline.counts["internal_errors"], pipeline.counts["bad_messages"]) == (3, 0)
    assert caplog.text.count("in raise_key_error") == 1
    monkeypatch.undo()
    pipeline.push_message("left", make_message(5), 5)
    assert process_ready_frames(pipeline)[0].health.level < Level.ERROR
