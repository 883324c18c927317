"""Transparent huge pages for a kernel's large arrays. NumPy requests them; Numba does not."""

import mmap
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from ransac_perception.jit import helper
from ransac_perception.jit.intrinsics import register_intrinsic

_MIN_ARRAY_BYTES = 2**22
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)  # replay also runs on macOS
_PAGE_BYTES = mmap.PAGESIZE


@helper
def request_huge_pages(array: np.ndarray) -> None:
    """Call before filling `array`: page faults on 4 KiB pages cost more than a plane fit."""
    if array.nbytes >= _MIN_ARRAY_BYTES:
        _call_madvise(
            (int(np.int64(array.ctypes.data)) // _PAGE_BYTES + 1) * _PAGE_BYTES,
            array.nbytes - _PAGE_BYTES,
        )


def _call_madvise(address: int, size: int) -> None:
    """A no-op when uncompiled, since NumPy has already called madvise."""


def _emit_madvise(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    intp, int32 = cgutils.intp_t, ir.IntType(32)
    prototype = ir.FunctionType(int32, [intp, intp, int32])
    madvise = cgutils.get_or_insert_function(builder.module, prototype, "madvise")
    builder.call(madvise, [*values, int32(_ADVICE)])
    return context.get_dummy_value()


register_intrinsic(
    _call_madvise, lambda _address, _size: (types.none, types.intp, types.intp), _emit_madvise
)
