"""Hash a function together with the functions, classes and constants that it can reference.

Numba's own cache key covers only the kernel's file, so it runs stale code after an edit to a
callee in another file. This follows the references as Numba does: through the function's globals.
"""

import enum
import functools
import hashlib
import pickle
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

_PACKAGE = __name__.partition(".")[0]
# Their versions are part of the cache key instead.
_OPAQUE_PACKAGES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}
_SCALAR_TYPES = (int, float, complex, str, bytes, np.generic, enum.Enum, type(None), range)


class _Summary(NamedTuple):
    digest: bytes  # of the definition's own code and constants
    references: list[Any]  # functions and classes


def compute_fingerprint(roots: Iterable[Any]) -> bytes:
    """The SHA-256 of the functions and classes in `roots` and of their transitive references."""
    definitions = list(roots)
    visited = set(definitions)
    digest = hashlib.sha256()
    for definition in definitions:
        is_immutable = definition.__module__.partition(".")[0] == _PACKAGE
        summary = (_summarize_cached if is_immutable else _summarize_definition)(definition)
        digest.update(summary.digest)
        definitions += [item for item in dict.fromkeys(summary.references) if item not in visited]
        visited.update(summary.references)
    return digest.digest()


def _summarize_definition(definition: Any) -> _Summary:
    attributes = vars(definition)
    if isinstance(definition, type):
        methods = [value for value in attributes.values() if hasattr(value, "jit_options")]
        layout = [attributes.get(name) for name in ("_fields", "_field_defaults", "_member_map_")]
        contents: list[Any] = [methods, definition.__bases__, layout]
    else:
        function = attributes.get("__wrapped__", definition)
        names = tuple(dict.fromkeys(_list_names(function.__code__)))
        contents = [
            _extract_code(function.__code__, function.__doc__),
            function.__defaults__,
            attributes.get("jit_options"),
            [cell.cell_contents for cell in function.__closure__ or ()],
            _resolve_names(function.__globals__, names, ()),
        ]
    references: list[Any] = []
    description = _describe_value(contents, references)
    return _Summary(hashlib.sha256(description.encode()).digest(), references)


_summarize_cached = functools.cache(_summarize_definition)


def _list_names(code: CodeType) -> list[str]:
    """The global and attribute names in `code` and in the functions nested in it."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _list_names(inner))]


def _extract_code(code: CodeType, docstring: str | None = None) -> tuple[Any, ...]:
    """The parts of `code` that affect compilation: no line numbers and no docstring."""
    constants = [
        _extract_code(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    if docstring and constants and constants[0] == docstring:
        constants[0] = None
    return code.co_code, code.co_names, code.co_varnames[: code.co_argcount], constants


def _resolve_names(
    namespace: dict[str, Any], names: tuple[str, ...], parents: tuple[ModuleType, ...]
) -> dict[str, Any]:
    """The values of `names` in `namespace`, with each module replaced by its own such values."""
    values = {name: namespace[name] for name in names if name in namespace}
    for name, value in values.items():
        if isinstance(value, ModuleType):
            is_opaque = value.__name__.partition(".")[0] in _OPAQUE_PACKAGES or value in parents
            values[name] = (
                value.__name__
                if is_opaque
                else _resolve_names(vars(value), names, (*parents, value))
            )
    return values


def _describe_value(value: Any, references: list[Any]) -> str:
    """Text that identifies `value` across processes. Appends its definitions to `references`."""
    if isinstance(value, _SCALAR_TYPES):
        return repr(value)
    if isinstance(value, Dispatcher):
        value = value.py_func
    if isinstance(value, FunctionType | type):
        if str(value.__module__).partition(".")[0] not in _OPAQUE_PACKAGES:
            references.append(value)
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, np.dtype):
        return pickle.dumps(value).hex()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list | set | frozenset):
        items = [_describe_value(item, references) for item in value]
        ordered = items if isinstance(value, tuple | list) else sorted(items)
        return f"{_describe_value(type(value), references)}({','.join(ordered)})"
    return str(getattr(value, "__name__", type(value).__name__))
