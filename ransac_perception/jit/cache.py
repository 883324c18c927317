"""Compiled kernels on disk: one checksummed file for each fingerprint, signature and CPU model."""

import functools
import hashlib
import os
import pickle
import sys
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize, types
from numba.core.runtime import rtsys

from ransac_perception.jit.fingerprint import compute_fingerprint

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    """The directory of compiled kernels. It is outside the package, which may be read-only."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ransac_perception")
    except RuntimeError:  # a user with no home directory, as in some containers
        return Path("/.cache/ransac_perception")


def has_source_file(function: Callable[..., Any]) -> bool:
    """Whether `function` is defined in a module file, and not in a notebook or on stdin."""
    module_file = getattr(sys.modules.get(function.__module__), "__file__", None)
    return module_file is not None and Path(module_file).is_file()


class KernelCache(caching.NullCache):
    """Replaces Numba's cache, whose shared index loses entries and whose data is not verified."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The cached compile result, or None if its file is missing or fails its checksum."""
        path = self._compute_path(signature, context.codegen())
        try:
            contents = path.read_bytes()
        except OSError:
            return None
        payload = contents[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != contents[:_CHECKSUM_BYTES]:
            return None
        caching._cache_log("[cache] data loaded from %s", path)  # with NUMBA_DEBUG_CACHE=1
        rtsys.initialize(context)  # only compiling needs the slower `context.refresh()`
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # their addresses differ between processes
            return
        payload = serialize.dumps(result._reduce())
        path = self._compute_path(signature, result.codegen)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(path)
            caching._cache_log("[cache] data saved to %s", path)
        except OSError as error:
            _warn_once(
                f"cannot write compiled kernels to {get_cache_directory()} ({error.strerror}), so "
                "every start compiles them again; set XDG_CACHE_HOME to a writable directory"
            )

    def _compute_path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        digest = hashlib.sha256(_hash_toolchain())
        digest.update(compute_fingerprint([function, *_list_tuple_classes(signature)]))
        bounds_check = config.BOUNDSCHECK  # type: ignore[attr-defined]
        digest.update(f"{signature} {codegen.magic_tuple()} {bounds_check}".encode())
        name = f"{function.__module__}.{function.__name__}-{digest.hexdigest()[:24]}.kernel"
        return get_cache_directory() / name


def _list_tuple_classes(argument_types: Any) -> list[type]:
    """The NamedTuple classes among `argument_types`, whose methods the kernel may call."""
    classes = []
    for argument_type in argument_types:
        if isinstance(argument_type, types.NamedTuple | types.NamedUniTuple):
            classes.append(argument_type.instance_class)
        if isinstance(argument_type, types.BaseTuple):
            classes += _list_tuple_classes(argument_type)
    return classes


@functools.cache
def _hash_toolchain() -> bytes:
    """Hash the library versions and this package, whose code generators no kernel references."""
    versions = sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _warn_once(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=1)
