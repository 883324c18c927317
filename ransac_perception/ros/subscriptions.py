"""A pipeline's inputs as subscriptions that match their publishers' QoS and count lost messages.

The worker polls them. rclpy's executor would cost more for each message than many frames take.
"""

import time
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from rclpy.node import Node

from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.messages.synchronizer import PeriodEstimator
from ransac_perception.pipelines.frame_result import InputPort
from ransac_perception.ros import qos
from ransac_perception.ros.compat import RawSubscription, SerializedMessage

# Small messages at a high rate, which are taken in batches and do not wake the worker.
_SAMPLE_TYPES = (serialization.TF, serialization.ODOMETRY, serialization.IMU)
_SAMPLE_QUEUE_DEPTH = 2000  # 5 s of a 400 Hz IMU
_FRAME_QUEUE_DEPTH = 10


def import_message_class(type_name: str) -> Any:
    """The rclpy class of a type such as `sensor_msgs/msg/Image`."""
    module, _, name = type_name.replace("/", ".").rpartition(".")
    return getattr(import_module(module), name)


def is_type_installed(type_name: str) -> bool:
    """Only tf2_msgs may be missing: the node then behaves as on a robot without tf."""
    return type_name != serialization.TF or find_spec("tf2_msgs") is not None


class EndpointInfo(NamedTuple):
    """What a publisher offers or a subscription requests."""

    type: str
    reliability: str
    durability: str


class ReceivedMessage(NamedTuple):
    arrival_s: float  # monotonic time at which the middleware received it
    port: str
    type: str
    data: bytes
    missing_count: int | None  # of the messages just before it; None after an uncounted overflow


class InputSubscription:
    """One input. Only the worker calls its methods; any thread may read its attributes."""

    def __init__(self, node: Node, port: str, declaration: InputPort, topic: str) -> None:
        """`topic` is the name before remapping."""
        self.port = port
        self.declaration = declaration
        self.unresolved_topic = topic
        self.topic: str = node.resolve_topic_name(topic)
        self.is_remapped = self.topic != node.resolve_topic_name(topic, only_expand=True)
        self.is_sample_stream = declaration.types[0] in _SAMPLE_TYPES
        self.is_calibration = declaration.types == (serialization.CAMERA_INFO,)
        self.publishers: list[EndpointInfo] = []
        self.received_count = 0
        self.overflow_count = 0  # messages that newer ones displaced from the queue
        self.period = PeriodEstimator()
        self.last_receipt_s = self.last_poll_s = time.monotonic()
        self._node = node
        self._overrides = qos.get_overrides(node, self.topic, "subscription")
        default_depth = _SAMPLE_QUEUE_DEPTH if self.is_sample_stream else _FRAME_QUEUE_DEPTH
        self._depth = self._overrides.get("depth", default_depth)
        self._sequence_number: int | None = None
        self._sequence_gap_count = 0
        self._create_subscription(self._select_endpoint())

    @property
    def lost_count(self) -> int:
        """Messages lost in transport. Some middlewares number messages, and some report losses."""
        return max(self._sequence_gap_count, self.subscription.reported_loss_count)

    def match_publishers(self, force: bool) -> None:
        """Subscribe again if the publishers' type or QoS requires it.

        Without `force`, the costly graph query runs only if the number of publishers has changed.
        """
        if not force and self._node.count_publishers(self.topic) == len(self.publishers):
            return
        had_publisher = bool(self.publishers)
        endpoint = self._select_endpoint()
        if self.publishers and not had_publisher and not self.received_count:
            self.last_receipt_s = time.monotonic()  # restarts the timeout for the first message
        if endpoint != self.endpoint and self.publishers:
            self.subscription.destroy()
            self._create_subscription(endpoint)

    def take_messages(self) -> list[ReceivedMessage]:
        """The messages received since the last call, oldest first."""
        batch: list[SerializedMessage] = []
        while len(batch) < self._depth and (message := self.subscription.take_message()):
            batch.append(message)
        self.last_poll_s = now = time.monotonic()
        if not batch:
            return []
        system_time_ns, was_full = time.time_ns(), len(batch) == self._depth
        messages: list[ReceivedMessage] = []
        for data, received_ns, sequence_number in batch:
            queued_s = (system_time_ns - (received_ns or system_time_ns)) / NANOSECONDS_PER_SECOND
            self.last_receipt_s = min(max(now - queued_s, self.last_receipt_s), now)
            missing_count = self._count_missing_messages(sequence_number)
            if was_full:
                self.overflow_count += missing_count or 0
            else:
                self._sequence_gap_count += missing_count or 0
            if missing_count is None and (messages or not was_full):
                missing_count = 0
            messages.append(
                ReceivedMessage(
                    self.last_receipt_s, self.port, self.endpoint.type, data, missing_count
                )
            )
        self.period.add_event(self.last_receipt_s)
        self.received_count += len(batch)
        return messages

    def _count_missing_messages(self, sequence_number: int | None) -> int | None:
        # Each publisher numbers its own messages, and Jazzy does not identify the publisher.
        current = sequence_number if len(self.publishers) == 1 else None
        previous, self._sequence_number = self._sequence_number, current
        return max(current - previous - 1, 0) if previous and current else None

    def _select_endpoint(self) -> EndpointInfo:
        """The strongest QoS that every publisher offers, unless a parameter overrides it."""
        self.publishers = [
            EndpointInfo(
                info.topic_type,
                info.qos_profile.reliability.short_key,
                info.qos_profile.durability.short_key,
            )
            for info in self._node.get_publishers_info_by_topic(self.topic)
        ]
        types = self.declaration.types
        usable = [publisher for publisher in self.publishers if publisher.type in types]
        is_lossy = any(publisher.reliability == "best_effort" for publisher in usable)
        is_latched = {publisher.durability for publisher in usable} == {"transient_local"}
        # Old frames are of no use, but an old calibration or static transform is.
        needs_history = self.port == "/tf_static" or (self.is_calibration and is_latched)
        return EndpointInfo(
            usable[0].type if usable else types[0],
            self._overrides.get("reliability", "best_effort" if is_lossy else "reliable"),
            self._overrides.get("durability", "transient_local" if needs_history else "volatile"),
        )

    def _create_subscription(self, endpoint: EndpointInfo) -> None:
        self.endpoint, self._sequence_number = endpoint, None
        profile = qos.make_profile(self._depth, endpoint.reliability, endpoint.durability)
        self.subscription = RawSubscription(
            self._node, import_message_class(endpoint.type), self.unresolved_topic, profile
        )
