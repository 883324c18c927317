"""Group the messages of several topics by their stamps."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
)
from ransac_perception.motion.timestamp_policy import PeriodEstimator, StampClassifier, StampOrder

MAX_QUEUE_LENGTH = 40  # messages buffered for each port
_SECONDARY_TIMEOUT_S = 1.0


class SyncTolerance(NamedTuple):
    """The maximum difference between a secondary and a primary stamp: the smaller of two limits."""

    seconds: float
    periods: float  # at most 0.5, so that a neighbouring frame cannot match


@dataclasses.dataclass
class MessageSet:
    """One message of the primary port, and the secondary messages matched with it."""

    stamp: int
    frame_id: str
    messages: dict[str, Message]  # by port
    arrival: float  # of its last message, on the host's clock
    sequence_number: int  # of its primary message, among the messages of all ports
    order: StampOrder = StampOrder.IN_ORDER


class _QueuedMessage(NamedTuple):
    stamp: int
    message: Message
    arrival: float
    sequence_number: int


class Synchronizer:
    """Matches each message of `primary_port` with the nearest message of each secondary port."""

    def __init__(self, primary_port: str) -> None:
        self.primary_port = primary_port
        self.frames: deque[MessageSet] = deque()
        self._classifier = StampClassifier()
        self.period: PeriodEstimator = self._classifier.period
        self._queues: dict[str, deque[_QueuedMessage]] = {}
        self._latest: dict[str, _QueuedMessage] = {}
        self._message_count = 0

    def add(self, port: str, message: Message, now: float) -> None:
        stamp = get_stamp(message)
        self._message_count += 1
        if port == self.primary_port:
            frame_id, order = get_frame_id(message), self._classifier.classify_stamp(stamp)
            frame = MessageSet(stamp, frame_id, {port: message}, now, self._message_count, order)
            self.frames.append(frame)
        else:
            queued = self._latest[port] = _QueuedMessage(stamp, message, now, self._message_count)
            self._queues.setdefault(port, deque(maxlen=MAX_QUEUE_LENGTH)).append(queued)

    def get_latest_stamp(self, port: str) -> int | None:
        """The stamp of the message that was last received on a secondary `port`."""
        return self._latest[port].stamp if port in self._latest else None

    def match_secondary_messages(
        self, frame: MessageSet, tolerances: Mapping[str, SyncTolerance], now: float
    ) -> bool:
        """Add the matching messages to `frame`. False while a missing one may still arrive."""
        is_resolved = [
            port in frame.messages
            or self._match_message(frame, port, tolerance)
            or self._has_newer_message(frame, port)
            or now - frame.arrival > _SECONDARY_TIMEOUT_S
            for port, tolerance in tolerances.items()
        ]
        return all(is_resolved)

    def _match_message(self, frame: MessageSet, port: str, tolerance: SyncTolerance) -> bool:
        queue = self._queues.get(port)
        if not queue:
            return False
        nearest = min(queue, key=lambda queued: abs(queued.stamp - frame.stamp))
        limit_s = min(tolerance.seconds, tolerance.periods * self.period.seconds)
        if abs(nearest.stamp - frame.stamp) > limit_s * NANOSECONDS_PER_SECOND:
            return False
        frame.messages[port] = nearest.message
        frame.arrival = max(frame.arrival, nearest.arrival)
        remaining = (
            queued
            for queued in queue
            if queued.sequence_number > nearest.sequence_number or queued.stamp > nearest.stamp
        )
        self._queues[port] = deque(remaining, maxlen=MAX_QUEUE_LENGTH)
        return True

    def _has_newer_message(self, frame: MessageSet, port: str) -> bool:
        # A newer stamp that arrived before `frame` may remain from a bag's previous loop.
        latest = self._latest.get(port)
        return (
            latest is not None
            and latest.stamp > frame.stamp
            and latest.sequence_number > frame.sequence_number
        )
