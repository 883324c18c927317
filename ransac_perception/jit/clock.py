"""A monotonic clock for kernels. It is an intrinsic, since a ctypes call cannot be cached."""

import math
import time
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from ransac_perception.errors import InputError


def get_monotonic_time() -> float:
    """Monotonic seconds, on the same clock in Python and in kernels."""
    return time.monotonic()


def compute_deadline(deadline_ms: float | None) -> float:
    """The monotonic time `deadline_ms` from now; infinite if that is None."""
    if deadline_ms is not None and not deadline_ms >= 0:
        raise InputError(f"deadline_ms must be 0 or more, not {deadline_ms}")
    return math.inf if deadline_ms is None else get_monotonic_time() + deadline_ms / 1e3


def compute_remaining_ms(deadline: float) -> float:
    """The inverse of `compute_deadline`; 0 once the deadline has passed."""
    return 1e3 * max(deadline - get_monotonic_time(), 0.0)


@intrinsic
def _read_monotonic_clock(_typing_context: Any) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        int64, float64 = ir.IntType(64), ir.DoubleType()
        timespec = cgutils.alloca_once(builder, ir.LiteralStructType([int64, int64]))
        prototype = ir.FunctionType(ir.IntType(32), [ir.IntType(32), timespec.type])
        clock_gettime = cgutils.get_or_insert_function(builder.module, prototype, "clock_gettime")
        builder.call(clock_gettime, [ir.IntType(32)(time.CLOCK_MONOTONIC), timespec])
        seconds, nanoseconds = (
            builder.sitofp(builder.extract_value(builder.load(timespec), i), float64)
            for i in (0, 1)
        )
        return builder.fadd(seconds, builder.fmul(nanoseconds, float64(1e-9)))

    return types.float64(), emit_code


@overload(get_monotonic_time)
def _overload_monotonic_time() -> Any:
    return lambda: _read_monotonic_clock()  # type: ignore[call-arg]
