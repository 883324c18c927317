"""Publish on /diagnostics, and log, the frames' health and the findings that only a node has."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from rclpy.node import Node

from ransac_perception.diagnostics.codes import frame as frame_codes
from ransac_perception.diagnostics.codes import node as codes
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health, get_max_level
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.pipelines.base import TF_INPUTS
from ransac_perception.pipelines.frame_result import OutputPort, make_status_message
from ransac_perception.ros.compat import get_large_message_advice
from ransac_perception.ros.input_watchdog import diagnose_input
from ransac_perception.ros.publishers import OutputPublisher
from ransac_perception.ros.subscriptions import InputSubscription
from ransac_perception.ros.worker import Worker

_HOLD_REPORT_COUNT = 3  # losses and skips show for this many reports, so the level does not flicker
_MAX_SKIPPED_FRACTION = 0.1
_DUPLICATE_HOLD_S = 3.5  # several heartbeats of the other node
_STALL_TIMEOUT_S = 2.0
_MAX_STAMP_OFFSET_S = 1.0  # above any driver's latency, and above Nav2's transform tolerances
_LOG_REPEAT_INTERVAL_S = 30.0  # a finding is logged again after it has been absent for this long


class _Counters(NamedTuple):
    frames: int
    skipped: int
    lost: dict[str, int]  # by topic


class DiagnosticsPublisher:
    """Runs in the executor's thread, so it reports even while the worker is blocked."""

    def __init__(self, node: Node, worker: Worker) -> None:
        self._node = node
        self._worker = worker
        self._publisher = OutputPublisher(
            node, "/diagnostics", OutputPort(serialization.DIAGNOSTICS)
        )
        self._window: Health | None = None
        self._counters = deque([_Counters(0, 0, {})], maxlen=_HOLD_REPORT_COUNT + 1)
        self._had_stamp_offset = False
        self._duplicate_until_s = 0.0
        self._last_occurrence_s: dict[tuple[str, str], float] = {}

    def publish_status(self) -> None:
        pipeline = self._worker.pipeline
        if not self._worker.is_warm:
            health = Health("starting", [codes.WARMING_UP.make_finding()])
        elif not self._worker.is_active:
            health = Health("inactive", [codes.INACTIVE.make_finding()])
        else:
            health = self._compute_active_health()
        if self._is_clock_missing():
            health.findings.append(codes.NO_CLOCK.make_finding())
        if self._worker.ok.has_other_publisher():
            self._duplicate_until_s = time.monotonic() + _DUPLICATE_HOLD_S
        if time.monotonic() < self._duplicate_until_s:
            health.findings.append(codes.DUPLICATE_NODE.make_finding(name=pipeline.node_name))
        health.stamp = self._node.get_clock().now().nanoseconds
        self._log_new_findings(health.findings)
        name = f"{pipeline.node_name}: health"
        self._publisher.publish_message(make_status_message(health, name, pipeline.hardware_id))

    def _compute_active_health(self) -> Health:
        sources = list(self._worker.inputs.values())
        window = self._take_window(sources)
        values: dict[str, float | int | str] = {**self._update_counters(sources)}
        findings = [*self._check_inputs(sources), *self._check_throughput(sources)]
        if window is not None or get_max_level(findings) == Level.ERROR:
            self._window = window  # otherwise the last one is kept, for inputs slower than 1 Hz
        if self._window is None:
            findings = findings or [codes.WAITING_FOR_INPUT.make_finding()]
            return Health("no input", findings, values=values)
        findings += self._window.findings
        values = self._window.values | values
        return dataclasses.replace(self._window, findings=findings, values=values)

    def _take_window(self, sources: list[InputSubscription]) -> Health | None:
        latencies_s, rate = self._worker.latencies_s, self._worker.input_rate
        window = self._worker.pipeline.monitor.take_window()
        if window is None or not sources:
            return None
        latency_s = max((latencies_s.popleft() for _ in range(len(latencies_s))), default=math.nan)
        clock_ns = self._node.get_clock().now().nanoseconds
        window.values |= {
            "rate_hz": rate.arrival_rate_hz,
            "latency_ms": 1e3 * latency_s,
            "age_ms": (clock_ns - window.stamp) / 1e6,
        }
        topic = sources[0].topic
        if rate.has_dropped:
            window.findings.append(
                codes.INPUT_RATE_DROP.make_finding(
                    topic=topic, baseline_hz=rate.baseline_hz, rate_hz=rate.stamp_rate_hz
                )
            )
        window.findings += self._check_stamp_offset(topic, clock_ns / NANOSECONDS_PER_SECOND)
        window.findings += list(self._check_tf_namespace(window))
        return window

    def _check_stamp_offset(self, topic: str, clock_s: float) -> Iterator[Finding]:
        rate, period_s = self._worker.input_rate, self._worker.pipeline.budget.period_s
        offset_s = rate.last_stamp_s - clock_s
        # The clock has advanced since that frame arrived.
        min_offset_s = -_MAX_STAMP_OFFSET_S - (time.monotonic() - rate.last_arrival_s)
        min_offset_s -= period_s if math.isfinite(period_s) else 0.0
        has_offset = offset_s < min_offset_s or offset_s > _MAX_STAMP_OFFSET_S
        # Simulated time can jump between that frame and this report, when a bag loops.
        is_confirmed = self._had_stamp_offset or not self._node.get_clock().ros_time_is_active
        self._had_stamp_offset = has_offset
        if has_offset and is_confirmed and not self._is_clock_missing():
            yield codes.STAMP_OFFSET.make_finding(topic=topic, offset_s=offset_s)

    def _check_tf_namespace(self, window: Health) -> Iterator[Finding]:
        tf_codes = (frame_codes.NO_TF.code, frame_codes.MISSING_TF.code)
        lacks_tf = any(finding.code in tf_codes for finding in window.findings)
        if lacks_tf and (namespaces := self._worker.tf_namespace.list_other_namespaces()):
            topic = self._worker.pipeline.topics.get("/tf_static", "/tf_static")
            yield codes.TF_IN_OTHER_NAMESPACE.make_finding(
                topic=topic, namespaces=", ".join(namespaces)
            )

    def _update_counters(self, sources: list[InputSubscription]) -> dict[str, int]:
        counts = self._worker.pipeline.counts
        skipped = counts["skipped"] + (sources[0].overflow_count if sources else 0)
        lost = {s.topic: s.lost_count for s in sources if s.port not in TF_INPUTS}
        self._counters.append(_Counters(counts["frames"], skipped, lost))
        return counts | {"skipped": skipped, "lost": sum(lost.values())}

    def _check_inputs(self, sources: list[InputSubscription]) -> Iterator[Finding]:
        oldest, newest = self._counters[0], self._counters[-1]
        for source in sources:
            topic = source.topic
            findings = list(filter(None, [diagnose_input(self._node, source)]))
            if (lost_count := newest.lost.get(topic, 0) - oldest.lost.get(topic, 0)) > 0:
                findings.append(
                    codes.MESSAGES_LOST.make_finding(
                        count=lost_count, topic=topic, middleware_advice=get_large_message_advice()
                    )
                )
            self._log_new_findings(findings, topic)
            yield from findings

    def _check_throughput(self, sources: list[InputSubscription]) -> Iterator[Finding]:
        oldest, newest = self._counters[0], self._counters[-1]
        skipped = newest.skipped - oldest.skipped
        total = skipped + newest.frames - oldest.frames
        if skipped > max(_MAX_SKIPPED_FRACTION * total, 1):
            yield codes.FRAMES_SKIPPED.make_finding(skipped=skipped, total=total)
        blocked_s = time.monotonic() - max((s.last_poll_s for s in sources), default=math.inf)
        if blocked_s > _STALL_TIMEOUT_S:
            yield codes.STALLED.make_finding(seconds=blocked_s)

    def _is_clock_missing(self) -> bool:
        node, clock = self._node, self._node.get_clock()
        return clock.ros_time_is_active and not (
            clock.now().nanoseconds and node.count_publishers(node.resolve_topic_name("/clock"))
        )

    def _log_new_findings(self, findings: list[Finding], topic: str = "") -> None:
        """Log each code once for each `topic`. That also counts as logging it without a topic."""
        logger, now = self._node.get_logger(), time.monotonic()
        for level, code, text in findings:
            absent_s = now - self._last_occurrence_s.get((code, topic), -math.inf)
            self._last_occurrence_s |= {(code, topic): now, (code, ""): now}
            if absent_s <= _LOG_REPEAT_INTERVAL_S:
                continue
            # rclpy allows one severity for each call site.
            if level == Level.ERROR:
                logger.error(text)
            elif level == Level.WARN:
                logger.warning(text)
            else:
                logger.info(text)
