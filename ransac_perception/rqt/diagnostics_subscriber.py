"""Discover the nodes on /diagnostics, and keep the recent health of each."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from ransac_perception.diagnostics.findings import Finding
from ransac_perception.diagnostics.status_parser import STATUS_NAME, parse_health

HISTORY_S = 20.0
STALE = 3  # DiagnosticStatus's level for a node that has stopped publishing
STALE_TEXT = "no status: the node has stopped or is disconnected"
_STALE_TIMEOUT_S = 3.5
_MAX_FRAMES = 6000
_MAX_PENDING_STATUSES = 200
# Best effort matches any publisher, and a slow link to the panel cannot block a node.
_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)


class HealthSample(NamedTuple):
    """A diagnostic status, with its time of arrival."""

    time: float
    level: int
    findings: list[Finding]
    values: dict[str, float | int | str]

    @classmethod
    def from_status(cls, status: Any) -> "HealthSample":
        level = min(ord(status.level), STALE)
        health = parse_health(level, status.message, {p.key: p.value for p in status.values})
        return cls(time.monotonic(), level, health.findings, health.get_measurements())

    def get_number(self, key: str) -> float:
        value = self.values.get(key, math.nan)
        return math.nan if isinstance(value, str) else value


class StatusChange(NamedTuple):
    clock_time: str
    node: str
    level: int
    text: str


@dataclasses.dataclass
class MonitoredNode:
    latest: HealthSample
    frames: deque[HealthSample] = dataclasses.field(
        default_factory=lambda: deque(maxlen=_MAX_FRAMES)
    )
    reported_level: int | None = None
    reported_codes: set[str] = dataclasses.field(default_factory=set)

    @property
    def level(self) -> int:
        return (
            self.latest.level if time.monotonic() - self.latest.time < _STALE_TIMEOUT_S else STALE
        )

    def list_recent_frames(self) -> list[HealthSample]:
        start = time.monotonic() - HISTORY_S
        return [frame for frame in list(self.frames) if frame.time >= start]

    def add_frames(self, message: Any) -> None:
        self.frames.extend(map(HealthSample.from_status, message.status))

    def pop_changes(self) -> list[tuple[int, str]]:
        """The level and text of each fault that is new since the last call, or of a new level."""
        level = self.level
        faults = [finding for finding in self.latest.findings if finding.level and level != STALE]
        changes = [(int(f.level), f.text) for f in faults if f.code not in self.reported_codes]
        if level != self.reported_level and not faults:
            changes.append((level, STALE_TEXT if level else str(self.latest.values["state"])))
        self.reported_level, self.reported_codes = level, {finding.code for finding in faults}
        return changes


class DiagnosticsSubscriber:
    """The callbacks only append, in the executor's thread. The GUI thread does everything else."""

    def __init__(self, node: Node) -> None:
        self.nodes: dict[str, MonitoredNode] = {}
        self._node = node
        self._pending: deque[tuple[str, HealthSample]] = deque(maxlen=_MAX_PENDING_STATUSES)
        self._subscriptions: list[Any] = []
        self._subscribe_topic("/diagnostics", self._queue_statuses)

    def process_statuses(self) -> list[StatusChange]:
        """Apply the pending statuses, and return the changes."""
        for _ in range(len(self._pending)):
            name, sample = self._pending.popleft()
            if name not in self.nodes:
                self.nodes[name] = MonitoredNode(sample)
                self._subscribe_topic(f"{name}/health", self.nodes[name].add_frames)
            self.nodes[name].latest = sample
        return [
            StatusChange(time.strftime("%H:%M:%S"), name, level, text)
            for name, node in self.nodes.items()
            for level, text in reversed(node.pop_changes())
        ]

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _subscribe_topic(self, topic: str, callback: Callable[[Any], None]) -> None:
        subscription = self._node.create_subscription(DiagnosticArray, topic, callback, _QOS)
        self._subscriptions.append(subscription)

    def _queue_statuses(self, message: Any) -> None:
        for status in message.status:
            match = STATUS_NAME.fullmatch(status.name)
            if match and any(pair.key == "inlier_fraction" for pair in status.values):
                self._pending.append((f"/{match[1]}", HealthSample.from_status(status)))
