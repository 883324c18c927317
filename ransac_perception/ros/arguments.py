"""Parse the parameters on a node's command line with the parser that replay uses.

rcl's parser rejects a list such as `[0, 0, 1.5]`, and cannot distinguish a mistyped name from one
that a `/**` block sets for another node.
"""

from collections.abc import Iterable
from pathlib import Path

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.parameter_file import ParameterSection, parse_value, read_sections


class CommandLineParameter(ParameterSection):
    """A `-p name:=value`."""


def split_arguments(argv: Iterable[str]) -> tuple[list[str], list[ParameterSection]]:
    """The arguments that remain for rcl, and the parameters in the order in which they apply."""
    remaining: list[str] = []
    sections: list[ParameterSection] = []
    arguments = iter(argv)
    for argument in arguments:
        if argument == "--params-file":
            sections += read_sections(Path(next(arguments, "")))
        elif argument in ("-p", "--param"):
            sections.append(_parse_assignment(next(arguments, "")))
        else:
            remaining.append(argument)
    return remaining, sections


def _parse_assignment(rule: str) -> CommandLineParameter:
    target, separator, value = rule.partition(":=")
    if not separator:
        raise ParameterError(f"-p takes name:=value, not {rule!r}")
    node, _, name = target.rpartition(":")
    # An empty value sets nothing, so a launch file can pass on an argument that was not given.
    values = {name: parse_value(value)} if value else {}
    return CommandLineParameter(f"/**/{node}" if node else "/**", values)
