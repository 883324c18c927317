"""Everything that differs between ROS distros or middlewares, and all use of rclpy's internals."""

import ctypes
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.utilities import get_rmw_implementation_identifier

from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ModuleNotFoundError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

_RCL = ctypes.CDLL(rclpy_implementation.__file__)  # resolves the symbols of the rcl that it links


class _RclSerializedMessage(ctypes.Structure):
    """`rcutils_uint8_array_t`. Publishing does not use its allocator."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("buffer_length", ctypes.c_size_t),
        ("buffer_capacity", ctypes.c_size_t),
        ("allocator", ctypes.c_void_p * 5),
    )


class ExecutorExclusionGroup(ReentrantCallbackGroup):
    """A callback group whose entities no executor waits on. Their owner polls them."""

    def can_execute(self, entity: Any) -> Any:
        return False


class SerializedMessage(NamedTuple):
    data: bytes
    received_ns: int  # system time; Cyclone DDS gives the time of the take, and 0 on Humble
    sequence_number: int | None  # None on Humble and on Cyclone DDS


class RawSubscription:
    """A subscription that yields serialised messages, bypassing the executor."""

    def __init__(self, node: Node, message_class: Any, topic: str, profile: QoSProfile) -> None:
        self._node = node
        self.reported_loss_count = 0
        subscribe = functools.partial(
            node.create_subscription,
            message_class,
            topic,
            _ignore_callback,
            profile,
            callback_group=ExecutorExclusionGroup(),
            raw=True,
        )
        events = functools.partial(SubscriptionEventCallbacks, use_default_callbacks=False)
        try:
            self._subscription = subscribe(event_callbacks=events(message_lost=_ignore_callback))
        except rclpy_implementation.UnsupportedEventTypeError:
            self._subscription = subscribe(event_callbacks=events())

    def take_message(self) -> SerializedMessage | None:
        taken = self._subscription.handle.take_message(self._subscription.msg_type, True)
        if taken is None:
            return None
        data, info = taken
        return SerializedMessage(
            data, info["received_timestamp"], info.get("publication_sequence_number")
        )

    def add_to_wait_set(self, wait_set: Any) -> None:
        wait_set.add_subscription(self._subscription.handle)
        for event in self._subscription.event_handlers:
            event.add_to_wait_set(wait_set)

    def count_reported_losses(self, wait_set: Any) -> None:
        for event in self._subscription.event_handlers:
            if event.is_ready(wait_set) and (status := event.take_data()):
                self.reported_loss_count += status.total_count_change

    def destroy(self) -> None:
        self._node.destroy_subscription(self._subscription)


def wait_for_messages(
    node: Node, subscriptions: Collection[RawSubscription], guard: Any, timeout_s: float
) -> None:
    """Block until a subscription has a message, `guard` is triggered or `timeout_s` has passed."""
    count = len(subscriptions)
    wait_set = rclpy_implementation.WaitSet(count, 1, 0, 0, 0, count, node.context.handle)
    wait_set.add_guard_condition(guard.handle)
    for subscription in subscriptions:
        subscription.add_to_wait_set(wait_set)
    wait_set.wait(int(timeout_s * NANOSECONDS_PER_SECOND))
    for subscription in subscriptions:
        subscription.count_reported_losses(wait_set)


def publish_serialized(publisher: Any, data: memoryview) -> None:
    """Call rcl directly: rclpy would copy `data` twice, and hold the GIL while it is sent."""
    address = np.frombuffer(data, np.uint8).ctypes.data
    message = _RclSerializedMessage(address, len(data), len(data))
    with publisher.handle:
        status = _RCL.rcl_publish_serialized_message(
            ctypes.c_void_p(publisher.handle.pointer), ctypes.byref(message), None
        )
    if status:
        _RCL.rcutils_reset_error()
        raise RuntimeError(f"rcl failed to publish on {publisher.topic_name}, with status {status}")


def poll_subscription(subscription: Any) -> None:
    """Pass the next message, if any, to the callback of a subscription that no executor serves."""
    if taken := subscription.handle.take_message(subscription.msg_type, False):
        subscription.callback(taken[0])


def reject_invalid_transitions(node: Any) -> None:
    """Fail a lifecycle request that the current state does not allow; rclpy raises in `spin`."""
    service = node._service_change_state
    change_state: Callable[[Any, Any], Any] = service.callback

    def change_state_if_valid(request: Any, response: Any) -> Any:
        machine, transition = node._state_machine, request.transition
        requested = transition.label or transition.id
        if any(requested in (number, label) for number, label, *_ in machine.available_transitions):
            return change_state(request, response)
        node.get_logger().warning(
            f"refused the transition {requested!r} in the state {machine.current_state[1]}"
        )
        response.success = False
        return response

    service.callback = change_state_if_valid


def get_large_message_advice() -> str:
    """How to stop the middleware in use from losing large messages."""
    middleware = get_rmw_implementation_identifier()
    if "fast" in middleware:
        return (
            "give the publisher a larger shared-memory segment by starting it with "
            "FASTDDS_DEFAULT_PROFILES_FILE (up to Jazzy, FASTRTPS_DEFAULT_PROFILES_FILE) set to "
            "ransac_perception's config/fastdds.xml"
        )
    if "cyclone" in middleware:
        return (
            "enlarge Cyclone DDS's receive buffer: run sysctl -w net.core.rmem_max=33554432, and "
            "start this node with CYCLONEDDS_URI set to ransac_perception's config/cyclonedds.xml"
        )
    return f"make the publisher reliable, or enlarge the transport buffers of {middleware}"


def _ignore_callback(_argument: Any) -> None:
    """rclpy requires a callback even if no executor will call it."""
