"""Expand our XML launch files into command lines, since the ROS wheels have no `ros2 launch`.

It implements only the subset that we use, and raises on anything else.
"""

import re
from typing import NamedTuple
from xml.etree import ElementTree

_ATTRIBUTES = {
    "arg": {"name", "default", "description"},
    "let": {"name", "value"},
    "set_env": {"name", "value"},
    "group": set(),
    "include": {"file"},
    "executable": {"cmd", "output"},
    "node": {
        *("pkg", "exec", "name", "namespace", "args", "ros_args"),
        *("output", "respawn", "respawn_delay"),
    },
}
_INNERMOST_SUBSTITUTION = re.compile(r'\$\(eval "([^$"]*)"\)|\$\(([^()"]*)\)')
_ESCAPED_SPACE = "\0"  # a space in a substitution's result, which does not split words


class Command(NamedTuple):
    package: str | None
    words: list[str]
    environment: dict[str, str]
    respawn: bool


class LaunchExpander:
    """`file` is the name of one of our launch files, or a path."""

    def __init__(self, share, file, environment=None, **arguments):
        self.share, self.variables = share, dict(arguments)
        self.environment = dict(environment or {})
        self.declared = set()
        self.commands = []
        (path,) = share.rglob(f"{file}.launch.xml") if isinstance(file, str) else [file]
        self._expand_children(ElementTree.parse(path).getroot())
        assert arguments.keys() <= self.declared

    def _expand_children(self, parent):
        for element in parent:
            assert element.attrib.keys() - {"if", "unless"} <= _ATTRIBUTES[element.tag]
            if self._get_flag(element, "if", "true") and not self._get_flag(element, "unless"):
                getattr(self, f"_expand_{element.tag}")(element)

    def _expand_group(self, element):
        outer_scope = dict(self.variables), dict(self.environment)
        self._expand_children(element)
        self.variables, self.environment = outer_scope

    def _expand_arg(self, element):
        name = element.attrib["name"]
        self.declared.add(name)
        if name not in self.variables:
            self.variables[name] = self._substitute_text(element.attrib["default"])

    def _expand_let(self, element):
        self.variables[element.attrib["name"]] = self._substitute_text(element.attrib["value"])

    def _expand_set_env(self, element):
        self.environment[element.attrib["name"]] = self._substitute_text(element.attrib["value"])

    def _expand_include(self, element):
        for argument in element:
            assert argument.tag == "arg"
            self._expand_let(argument)
        path = self._substitute_text(element.attrib["file"])
        self._expand_children(ElementTree.parse(path).getroot())

    def _expand_executable(self, element):
        self._add_command(element, self._split_words(element.attrib["cmd"]))

    def _expand_node(self, element):
        words = [element.attrib["exec"], *self._split_words(element.get("args", "")), "--ros-args"]
        words += self._split_words(element.get("ros_args", ""))
        if "name" in element.attrib:
            words += ["-r", f"__node:={self._substitute_text(element.attrib['name'])}"]
        if namespace := self._substitute_text(element.get("namespace", "")):
            words += ["-r", f"__ns:=/{namespace.lstrip('/')}"]
        for remap in element:
            assert remap.tag == "remap"
            words += ["-r", self._substitute_text("{from}:={to}".format_map(remap.attrib))]
        self._add_command(element, words)

    def _add_command(self, element, words):
        respawn = self._get_flag(element, "respawn")
        self.commands.append(Command(element.get("pkg"), words, dict(self.environment), respawn))

    def _get_flag(self, element, name, default="false"):
        text = self._substitute_text(element.get(name, default))
        return {"true": True, "false": False}[text.lower()]

    def _substitute_text(self, text):
        return " ".join(self._split_words(text))

    def _split_words(self, text):
        while _INNERMOST_SUBSTITUTION.search(text):
            text = _INNERMOST_SUBSTITUTION.sub(
                lambda match: self._evaluate_substitution(match).replace(" ", _ESCAPED_SPACE), text
            )
        return [word.replace(_ESCAPED_SPACE, " ") for word in text.split()]

    def _evaluate_substitution(self, match):
        if match[1]:
            return str(eval(match[1].replace(_ESCAPED_SPACE, " "), {}))
        match match[2].split():
            case ["var" | "env" as source, name, *default]:
                values = self.variables if source == "var" else self.environment
                return values.get(name, *default) if default else values[name]
            case ["find-pkg-share", "ransac_perception"]:
                return str(self.share)
        raise ValueError(f"unknown substitution {match[0]}")
