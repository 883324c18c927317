"""Declare a parameter once; ROS descriptors, `--set` and the docs table derive from it."""

import dataclasses
import difflib
import numbers
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ransac_perception.errors import ParameterError

Value = TypeVar("Value", bool, int, float, str, tuple[float, ...], tuple[str, ...])
AnyConfig = TypeVar("AnyConfig", bound="Config")

_MAX_INTEGER = 2**63 - 1  # a ROS integer parameter is an int64
_MAX_LIST_LENGTH = 32
_MAX_TOPIC_LENGTH = 200  # the middleware allows 247 characters, including the namespace
_ABBREVIATED = reprlib.Repr()
_ABBREVIATED.maxstring = 80
_ABBREVIATED.maxlist = _ABBREVIATED.maxtuple = 16


@dataclasses.dataclass(frozen=True)
class Parameter:
    """One parameter's declaration. Its type is that of its default."""

    default: Any
    doc: str
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    length: int | None = None

    @property
    def constraint(self) -> str:
        """A description of the accepted values."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.default == ():
            return f"a list of up to {_MAX_LIST_LENGTH} names"
        value_type = {
            bool: "true or false",
            int: "an integer",
            float: "a number",
            str: "text",
            tuple: f"a list of {self.length} numbers",
        }[type(self.default)]
        return (
            value_type
            if self.low is None
            else f"{value_type} from {self.low:.10g} to {self.high:.10g}"
        )

    def validate_value(self, name: str, value: Any) -> Any:
        """`value` converted to this parameter's type (1 to 1.0), or a `ParameterError`."""
        converted = self._convert_value(value)
        if converted is None or (self.choices and converted not in self.choices):
            raise ParameterError(
                f"{name} must be {self.constraint}, not {_ABBREVIATED.repr(value)}"
            )
        return converted

    def _convert_value(self, value: Any) -> Any:
        value_type = type(self.default)
        if value_type in (bool, str):
            return value if isinstance(value, value_type) else None
        if self.default == ():
            names = [value] if isinstance(value, str) else value
            is_list = isinstance(names, list | tuple) and len(names) <= _MAX_LIST_LENGTH
            is_valid = is_list and all(isinstance(name, str) for name in names)
            return tuple(filter(None, names)) if is_valid else None
        if value_type is tuple:
            items = list(value) if isinstance(value, Iterable) else []
            is_valid = len(items) == self.length and all(map(self._is_in_range, items))
            return tuple(map(float, items)) if is_valid else None
        is_representable = self._is_in_range(value) and (value_type is float or value == int(value))
        return value_type(value) if is_representable else None

    def _is_in_range(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return False
        number: Any = value  # not converted, since float() overflows on a huge integer
        if self.low is None or self.high is None:
            return bool(abs(number) <= _MAX_INTEGER)
        return bool(self.low <= number <= self.high)


def declare_parameter(
    default: Value,
    doc: str,
    low: float | None = None,
    high: float | None = None,
    *,
    choices: Iterable[str] = (),
) -> Value:
    """Declare a field of a `Config`.

    A list of numbers always has its default's length. The default `()` declares a list of strings.
    """
    length = len(default) if isinstance(default, tuple) else None
    declaration = Parameter(default, doc, low, high, tuple(choices), length)
    return dataclasses.field(default=default, metadata={"parameter": declaration})


@dataclasses.dataclass(frozen=True)
class Config:
    """Base of all settings: frozen, and valid once built. Extend `__post_init__` for more rules."""

    def __post_init__(self) -> None:
        for name, parameter in get_declarations(type(self)).items():
            object.__setattr__(self, name, parameter.validate_value(name, getattr(self, name)))

    def apply_changes(self: AnyConfig, changes: Mapping[str, Any]) -> AnyConfig:
        """A new config with `changes` applied, or a `ParameterError`."""
        known = get_declarations(type(self))
        for name in changes:
            if name not in known:
                raise ParameterError(format_unknown_name("parameter", name, known))
        try:
            return dataclasses.replace(self, **changes)
        except OSError as error:  # from a rule that opens a file
            names = ", ".join(changes)
            raise ParameterError(
                f"cannot read a file named by {names}: {error.strerror}"
            ) from error


def get_declarations(config_type: type[Config]) -> dict[str, Parameter]:
    """The declarations of a config class, by name."""
    return {field.name: field.metadata["parameter"] for field in dataclasses.fields(config_type)}


def validate_topic_name(name: str, topic: str) -> None:
    """Raise a `ParameterError` for the parameter `name` unless ROS accepts `topic`."""
    is_valid = re.fullmatch(r"(~?/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", topic, re.ASCII)
    if not is_valid or len(topic) > _MAX_TOPIC_LENGTH:
        raise ParameterError(f"{name} must be a valid ROS name, not {_ABBREVIATED.repr(topic)}")


def format_unknown_name(category: str, name: str, known: Iterable[str]) -> str:
    """The error text for an unknown `name`, with the closest match in `known`."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1, cutoff=0.0)
    return f"unknown {category} {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
