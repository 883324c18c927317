"""Diagnose why an input receives no messages."""

import difflib
import math

from rclpy.node import Node

from ransac_perception.diagnostics.codes import node as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.messages import serialization
from ransac_perception.ros.compat import get_large_message_advice
from ransac_perception.ros.subscriptions import InputSubscription

_DISCOVERY_TIMEOUT_S = 0.2  # short, since discovery has run during the warm-up
_FIRST_MESSAGE_TIMEOUT_S = 0.9
_OPTIONAL_INPUT_TIMEOUT_S = 2.0
_MIN_INPUT_TIMEOUT_S = 1.5
_INPUT_TIMEOUT_PERIODS = 3
_MAX_LISTED_TOPICS = 8
_APERIODIC_TYPES = (serialization.TF, serialization.POSE_WITH_COVARIANCE)
# For each policy, the offer that cannot serve the other value.
_WEAK_OFFERS = {"reliability": "best_effort", "durability": "volatile"}


def compute_input_timeout(period_s: float) -> float:
    """The idle time, in seconds, after which an input with this period has stopped."""
    timeout_s = _INPUT_TIMEOUT_PERIODS * period_s if math.isfinite(period_s) else 0.0
    return max(timeout_s, _MIN_INPUT_TIMEOUT_S)


def diagnose_input(node: Node, source: InputSubscription) -> Finding | None:
    """The cause and the remedy, if `source` has been idle for longer than its timeout."""
    idle_s = source.last_poll_s - source.last_receipt_s
    if idle_s < _get_timeout(source) or (source.is_calibration and source.received_count):
        return None
    cause = _find_mismatch(source)
    if cause is None and _expects_messages(source):
        has_publisher = bool(source.publishers)
        cause = _explain_idle(source, idle_s) if has_publisher else _explain_absence(node, source)
    if cause is None or source.declaration.required:
        return cause
    return codes.OPTIONAL_INPUT_UNUSED.make_finding(port=source.port, cause=cause.text)


def _get_timeout(source: InputSubscription) -> float:
    if source.received_count:
        return compute_input_timeout(source.period.seconds)
    if not source.declaration.required:
        return _OPTIONAL_INPUT_TIMEOUT_S
    return _FIRST_MESSAGE_TIMEOUT_S if source.publishers else _DISCOVERY_TIMEOUT_S


def _expects_messages(source: InputSubscription) -> bool:
    """The pipeline itself reports an optional input that stops after its first message."""
    is_connected = source.is_remapped or bool(source.publishers)
    is_periodic = source.declaration.types[0] not in _APERIODIC_TYPES
    return source.declaration.required or (
        is_connected and is_periodic and not source.received_count
    )


def _find_mismatch(source: InputSubscription) -> Finding | None:
    types = source.declaration.types
    publishers = [publisher for publisher in source.publishers if publisher.type in types]
    if source.publishers and not publishers:
        return codes.WRONG_TYPE.make_finding(
            topic=source.topic,
            type=source.publishers[0].type,
            port=source.port,
            expected_types=" or ".join(types),
        )
    for policy, weak_offer in _WEAK_OFFERS.items():
        requested = getattr(source.endpoint, policy)
        offers = {getattr(publisher, policy) for publisher in publishers}
        if offers == {weak_offer} and requested != weak_offer:
            return codes.INCOMPATIBLE_QOS.make_finding(
                topic=source.topic, policy=policy, offered=weak_offer, requested=requested
            )
    return None


def _explain_absence(node: Node, source: InputSubscription) -> Finding | None:
    if node.count_publishers(source.topic):
        return None  # it appeared after the worker's last graph query
    types, graph = source.declaration.types, dict(node.get_topic_names_and_types())
    topics = [
        topic
        for topic, topic_types in graph.items()
        if set(topic_types) & set(types) and node.count_publishers(topic)
        if f"{topic.rpartition('/')[0]}/inlier_fraction" not in graph  # an output of our nodes
    ]
    if nearest := difflib.get_close_matches(source.topic, topics, _MAX_LISTED_TOPICS, cutoff=0.0):
        return codes.NO_PUBLISHER.make_finding(
            topic=source.topic, port=source.port, candidates=", ".join(nearest)
        )
    return codes.NO_PUBLISHER_OF_TYPE.make_finding(topic=source.topic, type=types[0])


def _explain_idle(source: InputSubscription, idle_s: float) -> Finding:
    if source.received_count:
        return codes.INPUT_TIMEOUT.make_finding(topic=source.topic, idle_s=idle_s)
    has_large_messages = not (source.is_calibration or source.is_sample_stream)
    if has_large_messages and source.endpoint.reliability == "best_effort":
        return codes.NO_BEST_EFFORT_MESSAGES.make_finding(
            topic=source.topic, middleware_advice=get_large_message_advice()
        )
    return codes.NO_MESSAGES.make_finding(topic=source.topic)
