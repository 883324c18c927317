"""Read ROS 2 parameter files the way that ROS reads them."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import format_unknown_name

_MARKER = "ros__parameters"
_MIN_NAME_SIMILARITY = 0.8
_BOOLEAN_LITERALS = {"y": True, "yes": True, "true": True, "on": True}
_BOOLEAN_LITERALS |= {"n": False, "no": False, "false": False, "off": False}


class ParameterSection(NamedTuple):
    """One `ros__parameters` block."""

    key: str  # a node's full name, perhaps with wildcards: /ns/node, /**/node, /**
    values: dict[str, Any]

    def matches_node(self, node: str) -> bool:
        """Whether ROS applies this section to the fully qualified name `node`."""
        wildcards = {"**": r"(/[^/]+)*", "*": r"/[^/]+"}
        parts = (wildcards.get(part, re.escape(f"/{part}")) for part in self.key.split("/")[1:])
        return re.fullmatch("".join(parts), node) is not None


def read_sections(path: Path) -> list[ParameterSection]:
    """The file's blocks in order. A key may repeat; later values override earlier ones."""
    try:
        documents = list(yaml.compose_all(path.read_bytes(), yaml.SafeLoader))
        sections = [section for root in documents for section in _parse_sections(root, "")]
    except OSError as error:
        raise ParameterError(f"cannot read the parameter file {path}: {error.strerror}") from error
    except (yaml.YAMLError, ParameterError, RecursionError) as error:
        raise ParameterError(f"{path}: {_format_error(error)}") from error
    if not sections:
        raise ParameterError(f"{path} has no {_MARKER} block")
    return sections


def select_known_values(
    values: Mapping[str, Any], known: Collection[str], is_shared: bool
) -> tuple[dict[str, Any], list[str]]:
    """The values with known names, and warnings about the others.

    An unknown name is an error, unless the block is shared with other nodes, as `/**` is.
    """
    warnings = []
    for name in values:
        if name not in known and not is_shared:
            raise ParameterError(format_unknown_name("parameter", name, known))
        if name not in known and difflib.get_close_matches(
            name, known, cutoff=_MIN_NAME_SIMILARITY
        ):
            warnings.append(f"ignored {format_unknown_name('parameter', name, known)}")
    return {name: value for name, value in values.items() if name in known}, warnings


def parse_value(text: str) -> Any:
    """The value of `name:=text` on a ROS command line."""
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ParameterError(f"cannot read the value {text!r}: {_format_error(error)}") from error
    return _parse_node(node) if isinstance(node, yaml.ScalarNode | yaml.SequenceNode) else text


def _format_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return str(error).splitlines()[0]


def _get_mapping_entries(node: yaml.Node, expected: str) -> list[tuple[str, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        return [(str(name.value), child) for name, child in node.value]
    if node.value == "":  # all of its lines are commented out
        return []
    raise ParameterError(f"line {node.start_mark.line + 1}: expected {expected}")


def _parse_sections(node: yaml.Node, key: str) -> Iterator[ParameterSection]:
    for name, child in _get_mapping_entries(
        node, f"a node's name, or {_MARKER} (two underscores) under one"
    ):
        if name != _MARKER:
            yield from _parse_sections(child, f"{key}/{name.strip('/')}".rstrip("/"))
        elif key:
            yield ParameterSection(key, dict(_parse_values(child, "")))
        else:
            raise ParameterError(f"{_MARKER} must be indented under a node's name, or under /**")


def _parse_values(node: yaml.Node, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, child in _get_mapping_entries(node, "lines of the form name: value"):
        if isinstance(child, yaml.MappingNode):
            yield from _parse_values(child, f"{prefix}{name}.")
        else:
            yield prefix + name, _parse_node(child)


def _parse_node(node: yaml.Node) -> Any:
    """Apply ROS's typing rules, under which 1e-3 is a number although YAML 1.1 makes it text."""
    if isinstance(node, yaml.SequenceNode):
        return [_parse_node(item) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):
        raise ParameterError(f"line {node.start_mark.line + 1}: a list may only hold plain values")
    if node.style:
        return node.value
    if not node.value:
        return None  # a name with no value, which no parameter accepts
    for number in (int, float):
        try:
            return number(node.value)
        except ValueError:
            continue
    return _BOOLEAN_LITERALS.get(node.value.lower(), node.value)
