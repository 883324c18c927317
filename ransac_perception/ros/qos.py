"""QoS profiles, and their overrides under ROS's standard parameter names.

An override is the parameter `qos_overrides.<topic>.<publisher or subscription>.<policy>`.
"""

import re
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import Parameter

PREFIX = "qos_overrides."
_POLICIES = {
    "reliability": Parameter("", "A QoS override.", choices=("reliable", "best_effort")),
    "durability": Parameter("", "A QoS override.", choices=("volatile", "transient_local")),
    "history": Parameter("", "A QoS override.", choices=("keep_last",)),
    "depth": Parameter(1, "A QoS override.", 1, 1000),
}


def get_override_declaration(name: str) -> Parameter:
    """The declaration of the override parameter `name`."""
    match = re.fullmatch(rf"{PREFIX}/[\w/]+\.(?:publisher|subscription)\.(\w+)", name)
    if match is None or match[1] not in _POLICIES:
        form = f"{PREFIX}/<topic>.<publisher or subscription>.<{' or '.join(_POLICIES)}>"
        raise ParameterError(f"{name} does not have the form {form}")
    return _POLICIES[match[1]]


def get_overrides(node: Node, topic: str, role: str) -> dict[str, Any]:
    """The overrides for a resolved topic, by policy. `role` is publisher or subscription."""
    parameters = node.get_parameters_by_prefix(f"{PREFIX}{topic}.{role}")
    return {policy: value.value for policy, value in parameters.items() if policy != "history"}


def make_profile(
    depth: int = 10, reliability: str = "reliable", durability: str = "volatile"
) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.get_from_short_key(reliability),
        durability=DurabilityPolicy.get_from_short_key(durability),
    )
