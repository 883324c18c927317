"""Declare a pipeline's parameters on its node, and validate changes to them."""

from collections.abc import Iterable
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter as RosParameter

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import (
    Config,
    Parameter,
    format_unknown_name,
    get_declarations,
)
from ransac_perception.parameters.node_config import NodeConfig
from ransac_perception.parameters.parameter_file import (
    ParameterSection,
    parse_value,
    select_known_values,
)
from ransac_perception.ros import qos
from ransac_perception.ros.arguments import CommandLineParameter

AnyConfig = TypeVar("AnyConfig", bound=Config)

_USE_SIM_TIME = Parameter(False, "Whether to follow /clock.")


def declare_parameters(
    node: Node, config_type: type[AnyConfig], sections: Iterable[ParameterSection]
) -> tuple[AnyConfig, NodeConfig]:
    """Declare the node's parameters with the values in `sections`, and return them as configs."""
    dynamic, fixed = get_declarations(config_type), get_declarations(NodeConfig)
    values = _collect_values(node, sections, [*dynamic, *fixed, *node.get_parameters_by_prefix("")])
    config = config_type().apply_changes({name: values[name] for name in dynamic if name in values})
    node_config = NodeConfig(**{name: values[name] for name in fixed if name in values})
    for name, parameter in dynamic.items():
        _declare_parameter(node, name, parameter, getattr(config, name), read_only=False)
    for name, parameter in fixed.items():
        _declare_parameter(node, name, parameter, getattr(node_config, name), read_only=True)
    for name in (name for name in values if name.startswith(qos.PREFIX)):
        parameter = qos.get_override_declaration(name)
        value = parameter.validate_value(name, values[name])
        _declare_parameter(node, name, parameter, value, read_only=True)
    use_sim_time = _USE_SIM_TIME.validate_value("use_sim_time", values.get("use_sim_time", False))
    node.set_parameters([RosParameter("use_sim_time", value=use_sim_time)])
    return config, node_config


def apply_request(
    node: Node, config: AnyConfig, requested: list[RosParameter]
) -> tuple[AnyConfig, list[RosParameter]]:
    """The changed config, and the request with each value converted to its declared type."""
    dynamic = get_declarations(type(config))
    changes = {}
    for parameter in requested:
        name, value = parameter.name, parameter.value
        if name.startswith(qos.PREFIX):
            raise ParameterError(f"{name} is read only at start-up")
        if name in dynamic and isinstance(dynamic[name].default, tuple) and isinstance(value, str):
            value = parse_value(value)  # how `ros2 param set` sends a list such as [0, 1.5]
        if name in dynamic or not node.has_parameter(name):
            changes[name] = value
    config = config.apply_changes(changes)
    typed = [RosParameter(name, value=_to_ros_value(getattr(config, name))) for name in changes]
    return config, typed + [parameter for parameter in requested if parameter.name not in changes]


def _collect_values(
    node: Node, sections: Iterable[ParameterSection], declared: list[str]
) -> dict[str, Any]:
    collected: dict[str, Any] = {}
    for section in sections:
        if not section.matches_node(node.get_fully_qualified_name()):
            continue
        known = declared + [name for name in section.values if name.startswith(qos.PREFIX)]
        values, warnings = select_known_values(section.values, known, section.key.endswith("*"))
        if isinstance(section, CommandLineParameter) and len(values) < len(section.values):
            error_text = format_unknown_name("parameter", next(iter(section.values)), known)
            if warnings:
                raise ParameterError(error_text)
            # It resembles no parameter of ours, so a launch file probably sets it for all nodes.
            warnings = [f"ignored {error_text}"]
        for warning in warnings:
            node.get_logger().warning(warning)
        collected |= values
    return collected


def _declare_parameter(
    node: Node, name: str, parameter: Parameter, value: Any, read_only: bool
) -> None:
    descriptor = ParameterDescriptor(
        description=parameter.doc, additional_constraints=parameter.constraint, read_only=read_only
    )
    low, high = parameter.low, parameter.high
    if low is not None and high is not None and type(value) is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
    elif low is not None and high is not None and type(value) is float:
        limits = FloatingPointRange(from_value=float(low), to_value=float(high))
        descriptor.floating_point_range = [limits]
    node.declare_parameter(name, _to_ros_value(value), descriptor)


def _to_ros_value(value: Any) -> Any:
    """An empty list has no element type in ROS, so its convention is a list of one empty string."""
    return [""] if value == () else value
