"""Small arrays and records on a kernel's stack, which avoid a heap allocation.

Sizes must be constants. An allocation is valid only until its function returns: never return one.
"""

import math
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from ransac_perception.jit.intrinsics import register_intrinsic
from ransac_perception.jit.simd_float64 import LANES


def allocate_floats(*shape: int) -> np.ndarray:
    """An uninitialised float64 array."""
    return np.empty(shape)


def allocate_integers(*shape: int) -> np.ndarray:
    """An uninitialised int64 array."""
    return np.empty(shape, np.int64)


def allocate_lanes(*shape: int) -> np.ndarray:
    """An uninitialised array whose entries are `Lanes`."""
    return np.empty(shape, object)


def allocate_record(dtype: np.dtype) -> Any:
    """A zeroed record."""
    return np.zeros(1, dtype).view(np.recarray)[0]


def load_column(array: np.ndarray, index: int, template: tuple[float, ...]) -> Any:
    """`array[: len(template), index]` as a tuple."""
    return tuple(array[: len(template), index])


def _make_array_typer(dtype: Any) -> Any:
    def infer_types(*shape: Any) -> Any:
        constant = all(isinstance(size, types.IntegerLiteral) for size in shape)
        return (types.Array(dtype, len(shape), "C"), *shape) if constant else None

    return infer_types


def _emit_alloca(builder: Any, value_type: Any, count: int) -> Any:
    with builder.goto_entry_block():
        return builder.alloca(value_type, count)


def _emit_array(context: Any, builder: Any, signature: Any, _values: Any) -> Any:
    shape = [size.literal_value for size in signature.args]
    value_type = context.get_data_type(signature.return_type.dtype)
    size = context.get_abi_sizeof(value_type)
    strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    array = context.make_array(signature.return_type)(context, builder)
    shape_values, stride_values = ([cgutils.intp_t(n) for n in part] for part in (shape, strides))
    data = _emit_alloca(builder, value_type, math.prod(shape))
    populate_array(array, data, shape_values, stride_values, size, meminfo=None)
    return array._getvalue()


def _emit_record(context: Any, builder: Any, signature: Any, _values: Any) -> Any:
    size = signature.return_type.size
    memory = _emit_alloca(builder, cgutils.intp_t, -(-size // 8))
    cgutils.memset(builder, memory, cgutils.intp_t(size), 0)
    return builder.bitcast(memory, context.get_value_type(signature.return_type))


def _emit_column(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value_type, template = signature.args[0], signature.return_type
    array = context.make_array(value_type)(context, builder, values[0])
    entries = [
        cgutils.get_item_pointer(
            context, builder, value_type, array, [cgutils.intp_t(row), values[1]]
        )
        for row in range(len(template))
    ]
    return context.make_tuple(builder, template, [builder.load(entry) for entry in entries])


register_intrinsic(allocate_floats, _make_array_typer(types.float64), _emit_array)
register_intrinsic(allocate_integers, _make_array_typer(types.int64), _emit_array)
register_intrinsic(allocate_lanes, _make_array_typer(LANES), _emit_array)
register_intrinsic(allocate_record, lambda dtype: (dtype.dtype, dtype), _emit_record)
register_intrinsic(
    load_column,
    lambda array, _index, template: (template, array, types.intp, template),
    _emit_column,
)
