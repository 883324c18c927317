"""The panel's connection to the selected node: its inlier image and its reset service."""

import time
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image, PointCloud2
from std_srvs.srv import Trigger

from ransac_perception.messages.previews import PreviewRenderer

_PREVIEW_TYPES = {"debug_image": Image, "labelled": PointCloud2}
_RESET_TIMEOUT_S = 5.0


class NodeClient:
    """A node renders its inlier image only while it has a subscriber."""

    def __init__(self, node: Node, name: str) -> None:
        self.name = name
        self._node = node
        self._renderer = PreviewRenderer()
        self._subscription: Any = None
        self._message: Any = None
        self._reset_client = node.create_client(Trigger, f"{name}/reset")
        self._reset_future: Any = None
        self._reset_deadline = 0.0
        self.can_reset = self._reset_client.service_is_ready

    @property
    def is_subscribed(self) -> bool:
        return self._subscription is not None

    def update_subscription(self, is_enabled: bool) -> None:
        """Subscribe once the node has a preview topic, or unsubscribe."""
        if self._subscription and not is_enabled:
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._message = None
        for leaf, message_type in _PREVIEW_TYPES.items():
            topic = f"{self.name}/{leaf}"
            if is_enabled and not self._subscription and self._node.count_publishers(topic):
                # Best effort loses most large messages, but a reliable subscriber would not
                # match a best-effort publisher.
                policies = [
                    p.qos_profile.reliability
                    for p in self._node.get_publishers_info_by_topic(topic)
                ]
                is_reliable = all(policy == ReliabilityPolicy.RELIABLE for policy in policies)
                policy = (
                    ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
                )
                profile = QoSProfile(depth=1, reliability=policy)
                self._subscription = self._node.create_subscription(
                    message_type, topic, self._store_message, profile
                )

    def pop_image(self) -> np.ndarray | None:
        """The newest message as a BGR image, or None if none has arrived since the last call."""
        message, self._message = self._message, None
        return None if message is None else self._renderer.render_message(message)

    def request_reset(self) -> None:
        self._reset_future = self._reset_client.call_async(Trigger.Request())
        self._reset_deadline = time.monotonic() + _RESET_TIMEOUT_S

    def pop_reset_error(self) -> str | None:
        """Once for each request: "" if it succeeded, or else the cause. Otherwise None."""
        future = self._reset_future
        if future is None or not (future.done() or time.monotonic() > self._reset_deadline):
            return None
        self._reset_future = None
        if not future.done():
            return f"no response within {_RESET_TIMEOUT_S:g} s"
        return "" if future.result().success else future.result().message or "rejected"

    def close(self) -> None:
        self.update_subscription(False)
        self._node.destroy_client(self._reset_client)

    def _store_message(self, message: Any) -> None:
        self._message = message
