"""`Lanes`: a SIMD vector of eight float64 values.

Arithmetic, `abs`, `<` and `>` are elementwise and broadcast floats; comparisons give masks for
`&`, `|` and `where`. Code written this way is always vectorised, and reads like scalar code.
Outside kernels, lanes are NumPy arrays, so each function's body here is also its definition.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from ransac_perception.jit.intrinsics import (
    FloatVectorType,
    VectorType,
    emit_lane_sum,
    emit_llvm_call,
    make_elementwise_emitter,
    register_arithmetic,
    register_intrinsic,
    register_vector_operator,
)

WIDTH = 8
Lanes = Any
Mask = Any

LANES, _MASK = (
    FloatVectorType("lanes", types.float64, WIDTH),
    VectorType("mask", ir.IntType(1), WIDTH),
)
_VECTOR = LANES.llvm

register_arithmetic(LANES)
register_vector_operator(operator.neg, [LANES], LANES, ir.IRBuilder.fneg)
register_vector_operator(
    abs, [LANES], LANES, lambda builder, a: emit_llvm_call(builder, "fabs", a.type, a)
)
register_vector_operator(
    operator.lt, [LANES] * 2, _MASK, lambda builder, *a: builder.fcmp_ordered("<", *a)
)
register_vector_operator(
    operator.gt, [LANES] * 2, _MASK, lambda builder, *a: builder.fcmp_ordered(">", *a)
)
register_vector_operator(operator.and_, [_MASK] * 2, _MASK, ir.IRBuilder.and_)
register_vector_operator(operator.or_, [_MASK] * 2, _MASK, ir.IRBuilder.or_)


def broadcast_scalar(value: float) -> Lanes:
    """`value` in every lane."""
    return np.full(WIDTH, value)


def sqrt(value: Any) -> Any:
    """The square root of lanes or of a float."""
    return np.sqrt(value)


def where(mask: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` where `mask` (or a bool) is set, else `if_false`. Both may be tuples."""
    if isinstance(if_true, tuple):
        return tuple(where(mask, a, b) for a, b in zip(if_true, if_false, strict=True))
    return np.where(mask, if_true, if_false)[()]


def sum_lanes(value: Lanes) -> float:
    return float(np.sum(value))


def is_any_lane_set(mask: Mask) -> bool:
    return bool(np.any(mask))


def load_lanes(array: np.ndarray, row: int, start: int) -> Lanes:
    """`array[row, start : start + WIDTH]` of a C-contiguous float64 array; no bounds check."""
    return array[row, start : start + WIDTH].copy()


def store_lanes(array: np.ndarray, row: int, start: int, value: Any) -> None:
    """The inverse of `load_lanes`. The entries of a tuple go to one row each."""
    for offset, entry in enumerate(value if isinstance(value, tuple) else (value,)):
        array[row + offset, start : start + WIDTH] = entry


def accumulate_outer_products(sums: np.ndarray, rows: Any, weight: Lanes, mask: Mask) -> None:
    """Add each tuple's weighted outer product with itself to the lower triangle of `sums`."""
    for row in rows:
        for i, j in zip(*np.tril_indices(len(row)), strict=True):
            sums[i, j] = sums[i, j] + np.where(mask, weight * row[i] * row[j], 0.0)


def compute_quadratic_form(matrix: np.ndarray, row: Any) -> Lanes:
    """`row @ matrix @ row` for a symmetric float matrix, excluding the last entry of `row`."""
    size = len(row) - 1
    return sum(matrix[i, j] * row[i] * row[j] for i in range(size) for j in range(size))


def _is_tuple(value_type: Any) -> bool:
    return isinstance(value_type, types.BaseTuple)


def _map_leaf_types(template: Any, leaf: Any) -> Any:
    if _is_tuple(template):
        return types.BaseTuple.from_types([_map_leaf_types(part, leaf) for part in template])
    return leaf


def _infer_where_types(mask: Any, if_true: Any, _otherwise: Any) -> Any:
    result = _map_leaf_types(if_true, LANES if mask == _MASK else types.float64)
    return result, mask, result, result


def _emit_where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    def select(value_type: Any, if_true: Any, if_false: Any) -> Any:
        if not _is_tuple(value_type):
            return builder.select(values[0], if_true, if_false)
        parts = (cgutils.unpack_tuple(builder, value) for value in (if_true, if_false))
        return context.make_tuple(builder, value_type, list(map(select, value_type, *parts)))

    return select(signature.return_type, *values[1:])


def _infer_access_types(result: Any, array: Any, *value: Any) -> Any:
    if array.dtype != types.float64 or array.ndim != 2 or array.layout != "C":
        return None
    return (
        result,
        array,
        types.intp,
        types.intp,
        *(_map_leaf_types(value_type, LANES) for value_type in value),
    )


def _emit_lanes_pointer(
    context: Any, builder: Any, signature: Any, values: Any, offset: int = 0
) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    height, width = cgutils.unpack_tuple(builder, array.shape)
    row = builder.add(values[1], height.type(offset))
    row = builder.select(cgutils.is_neg_int(builder, row), builder.add(row, height), row)
    first = builder.gep(array.data, [builder.add(builder.mul(row, width), values[2])])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _emit_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    entries = (
        [values[3]] if signature.args[3] == LANES else cgutils.unpack_tuple(builder, values[3])
    )
    for offset, entry in enumerate(entries):
        builder.store(
            entry, _emit_lanes_pointer(context, builder, signature, values, offset), align=8
        )
    return context.get_dummy_value()


def _emit_entry_pointer(
    context: Any, builder: Any, signature: Any, values: Any, *indices: Any
) -> Any:
    """The address of the first argument's element at the constant `indices`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    fixed = [cgutils.intp_t(int(index)) for index in indices]
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, fixed)


def _emit_outer_products(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    weight, entries = builder.select(values[3], values[2], _VECTOR(None)), []
    for row in cgutils.unpack_tuple(builder, values[1]):
        parts = cgutils.unpack_tuple(builder, row)
        entries.append([builder.select(values[3], part, _VECTOR(None)) for part in parts])
    finite = ("nnan", "nsz", "contract")  # true once masked; it lets terms with a literal 0 vanish
    for i, j in zip(*np.tril_indices(len(entries[0])), strict=True):
        address = _emit_entry_pointer(context, builder, signature, values, i, j)
        value = builder.load(address)
        for row in entries:
            term = builder.fmul(builder.fmul(row[i], weight, flags=finite), row[j], flags=finite)
            value = builder.fadd(value, term, flags=finite)
        builder.store(value, address)
    return context.get_dummy_value()


def _emit_quadratic_form(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    row, result = cgutils.unpack_tuple(builder, values[1])[:-1], _VECTOR(None)
    for i, entry in enumerate(row):
        row_sum = _VECTOR(None)
        for j in range(i + 1):
            factor = builder.load(_emit_entry_pointer(context, builder, signature, values, i, j))
            factor = builder.fmul(factor, factor.type(1.0 if i == j else 2.0))
            factor = context.cast(builder, factor, types.float64, LANES)
            row_sum = builder.fadd(row_sum, builder.fmul(factor, row[j]))
        result = builder.fadd(result, builder.fmul(row_sum, entry))
    return result


register_intrinsic(
    compute_quadratic_form,
    lambda matrix, row: (LANES, matrix, _map_leaf_types(row, LANES)),
    _emit_quadratic_form,
)
register_intrinsic(
    sqrt,
    lambda value: (LANES, LANES) if value == LANES else (types.float64, types.float64),
    make_elementwise_emitter("sqrt"),
)
register_intrinsic(
    broadcast_scalar, lambda _value: (LANES, LANES), lambda _c, _b, _s, values: values[0]
)
register_intrinsic(where, _infer_where_types, _emit_where)
register_intrinsic(sum_lanes, lambda _value: (types.float64, LANES), emit_lane_sum)
register_intrinsic(
    is_any_lane_set,
    lambda _mask: (types.boolean, _MASK),
    lambda _c, builder, _s, values: emit_llvm_call(
        builder, "vector.reduce.or", ir.IntType(1), *values
    ),
)
register_intrinsic(
    load_lanes,
    lambda array, _row, _start: _infer_access_types(LANES, array),
    lambda context, builder, *call: builder.load(
        _emit_lanes_pointer(context, builder, *call), align=8
    ),
)
register_intrinsic(
    store_lanes,
    lambda array, _row, _start, value: _infer_access_types(types.none, array, value),
    _emit_store,
)
register_intrinsic(
    accumulate_outer_products,
    lambda sums, rows, _weight, _mask: (
        types.none,
        sums,
        _map_leaf_types(rows, LANES),
        LANES,
        _MASK,
    ),
    _emit_outer_products,
)
