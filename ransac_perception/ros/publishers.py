"""Publishers of serialised messages, and the latched ~/ok flag."""

import threading
import time
from types import SimpleNamespace

from rclpy.duration import Duration
from rclpy.node import Node

from ransac_perception.messages import serialization
from ransac_perception.messages.builders import Message
from ransac_perception.pipelines.frame_result import OutputPort
from ransac_perception.ros import compat, qos
from ransac_perception.ros.subscriptions import import_message_class

_HEARTBEAT_PERIOD_S = 1.0
_DELIVERY_TIMEOUT_S = 0.1


class OutputPublisher:
    def __init__(self, node: Node, topic: str, declaration: OutputPort) -> None:
        """`topic` is the name before remapping."""
        self.unresolved_topic = topic
        self.declaration = declaration
        self._node = node
        policies = {"depth": 1, "durability": "transient_local"} if declaration.latched else {}
        policies |= qos.get_overrides(node, node.resolve_topic_name(topic), "publisher")
        self._is_latched = policies.get("durability") == "transient_local"
        self._publisher = node.create_publisher(
            import_message_class(declaration.type),
            topic,
            qos.make_profile(**policies),  # type: ignore[arg-type]
        )

    def is_needed(self) -> bool:
        """Whether a message could reach a subscriber, now or as a late joiner."""
        return self._is_latched or bool(self._publisher.get_subscription_count())

    def publish_message(self, message: Message) -> None:
        data = serialization.serialize_message(message, self.declaration.type)
        compat.publish_serialized(self._publisher, data)

    def wait_for_delivery(self) -> None:
        self._publisher.wait_for_all_acked(Duration(seconds=_DELIVERY_TIMEOUT_S))

    def destroy(self) -> None:
        self._node.destroy_publisher(self._publisher)


class OkPublisher:
    """Publishes ~/ok when it changes, and once a second. Any thread may call it."""

    def __init__(self, node: Node) -> None:
        self._publisher = OutputPublisher(
            node, "~/ok", OutputPort(serialization.BOOL, latched=True)
        )
        message_class = import_message_class(serialization.BOOL)
        profile = qos.make_profile(reliability="best_effort")
        self._echo = compat.RawSubscription(node, message_class, "~/ok", profile)
        self._published_count = self._received_count = self._foreign_count = 0
        self._lock = threading.Lock()
        self._expiry_s = 0.0
        self._published_value: bool | None = None
        self._next_heartbeat_s = 0.0

    def set_valid_for(self, seconds: float) -> None:
        """Make the flag true for the next `seconds`. 0 makes it false."""
        self._expiry_s = time.monotonic() + seconds
        self.publish_if_due()

    def has_other_publisher(self) -> bool:
        """Whether another node has published on ~/ok since the last call.

        The ROS graph cannot tell, since it lists a killed process until its lease expires.
        """
        with self._lock:
            self._take_echoes()
            previous = self._foreign_count
            self._foreign_count = max(self._received_count - self._published_count, previous)
            return self._foreign_count > previous

    def _take_echoes(self) -> None:
        while self._echo.take_message():
            self._received_count += 1

    def publish_final_value(self) -> None:
        """Publish false, and wait until it has been sent, since publishing is asynchronous."""
        self.set_valid_for(0.0)
        self._publisher.wait_for_delivery()

    def publish_if_due(self) -> None:
        with self._lock:
            now = time.monotonic()
            value = now < self._expiry_s
            if value != self._published_value or now >= self._next_heartbeat_s:
                self._take_echoes()
                self._publisher.publish_message(SimpleNamespace(data=value))
                self._published_count += 1
                self._published_value, self._next_heartbeat_s = value, now + _HEARTBEAT_PERIOD_S
