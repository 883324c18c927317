"""The decorators that compile code. Only this package uses Numba's internals."""

import functools
import gc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from ransac_perception.jit.cache import KernelCache, has_source_file
from ransac_perception.jit.clock import get_monotonic_time as get_monotonic_time
from ransac_perception.jit.linker import register_helper

Function = TypeVar("Function", bound=Callable[..., Any])

# These flags let loops vectorise and, unlike `fastmath=True`, keep comparisons with NaN false.
# `math.isfinite(x)` compiles to `x - x`, which they can fold to 0: write `abs(x) < math.inf`.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
_ENTRY_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}


def kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL. Call it with one signature only.

    It is cached on disk, unless it was defined interactively.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    dispatcher: Any = numba.njit(**_ENTRY_OPTIONS)(function)
    if has_source_file(function):
        dispatcher._cache = KernelCache(function)
    dispatcher.compile = _disable_gc_during(dispatcher.compile)
    return cast(Function, dispatcher)


def _disable_gc_during(compile_signature: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap `compile_signature`, whose allocations would trigger many garbage collections."""

    def compile_without_gc(signature: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return compile_signature(signature)
        finally:
            if was_enabled:
                gc.enable()

    return compile_without_gc


def helper(function: Function) -> Function:
    """Let kernels call `function`, or a NamedTuple's method. From Python it runs uncompiled."""
    register_helper(function, function, {"forceinline": False, **_OPTIONS})
    return function


def inline(function: Function) -> Function:
    """A `helper` that is always inlined, for the body of a loop that must vectorise."""
    register_helper(function, function, {"forceinline": True, **_OPTIONS})
    return function


def noinline(function: Function) -> Function:
    """A `helper` that is optimised for size and never inlined, which reduces compile time."""
    register_helper(function, function, {"forceinline": False, **_OPTIONS}, "optsize", "noinline")
    return function


def kernel_and_helper(function: Function) -> Function:
    """A `kernel` when called from Python, and a `helper` when called from compiled code."""
    dispatcher = kernel(function)

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        return dispatcher(*arguments)

    register_helper(call_kernel, function, {"forceinline": False, **_OPTIONS})
    return cast(Function, call_kernel)
