"""The options of a replay. They are pickled for the workers, so they hold plain data only."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

from ransac_perception.parameters.parameter_file import ParameterSection


class NodeAssignment(NamedTuple):
    """`NODE.NAME=VALUE`, for a parameter or a port. The node may have a namespace."""

    node: str
    name: str
    value: Any


@dataclasses.dataclass(frozen=True)
class ReplayOptions:
    sections: tuple[ParameterSection, ...] = ()  # of the parameter files
    overrides: tuple[NodeAssignment, ...] = ()  # from --set and --sweep
    remaps: tuple[NodeAssignment, ...] = ()
    only: tuple[str, ...] = ()  # the nodes to run; empty for all that the bag has inputs for
    all_sensors: bool = False
    start_s: float = 0.0  # from the start of the bag
    duration_s: float = math.inf
    bag_content: str = "full"  # of the output bag: full, light or none
    extra_outputs: tuple[str, ...] = ()  # outputs that are written on request, without "~/"
    export_video: bool = False
    reference: str = ""
    input_paths: tuple[Path, ...] = ()  # of the whole command: no run may delete them


def get_node_type(node: str) -> str:
    """A node's name without its namespace."""
    return node.rpartition("/")[2]
