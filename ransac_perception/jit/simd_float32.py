"""A SIMD vector of sixteen float32 values, for rows too short for LLVM to vectorise.

Images and grids use this type; geometry uses `simd_float64`. It supports +, -, * and / with vectors
and scalars. Uncompiled it is a NumPy array, so each function's body defines its compiled form.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from ransac_perception.jit.intrinsics import (
    FloatVectorType,
    emit_broadcast,
    emit_lane_sum,
    make_elementwise_emitter,
    register_arithmetic,
    register_intrinsic,
)

Lanes = np.ndarray
Index = tuple[int, ...]
WIDTH = 16


def broadcast_scalar(value: float) -> Lanes:
    return np.full(WIDTH, value, np.float32)


def load_lanes(array: np.ndarray, index: Index) -> Lanes:
    """`WIDTH` elements from `index` of a contiguous uint8 or float32 array; no bounds check."""
    return _get_lane_view(array, index).astype(np.float32)


def store_lanes(array: np.ndarray, index: Index, lanes: Lanes) -> None:
    """The inverse of `load_lanes`. Into uint8 it truncates."""
    _get_lane_view(array, index)[:] = lanes


def sum_lanes(lanes: Lanes) -> float:
    return float(lanes.sum())


def sqrt(lanes: Lanes) -> Lanes:
    return np.sqrt(lanes)


def clamp_lanes(lanes: Lanes, low: Lanes | float, high: float) -> Lanes:
    """Limit each lane to [`low`, `high`]. NaN becomes `low`."""
    return np.fmin(np.fmax(lanes, low), high)


def floor(lanes: Lanes) -> Lanes:
    return np.floor(lanes)


def gather_pixel_pairs(image: np.ndarray, index: Index, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """The uint8 pixels at integer offsets `x`, `y` from `index`, and their right neighbours."""
    start = np.ravel_multi_index(index, image.shape)
    at = start + y.astype(int) * image.shape[-1] + x.astype(int)
    return image.flat[at].astype(np.float32), image.flat[at + 1].astype(np.float32)


def _get_lane_view(array: np.ndarray, index: Index) -> np.ndarray:
    start = int(np.dot(index, array.strides)) // array.itemsize
    return array.reshape(-1)[start : start + WIDTH]


_LANES = FloatVectorType("lanes32", types.float32, WIDTH)
_FLOATS, _WORD = _LANES.llvm, ir.IntType(32)
_WORDS, _PAIRS, _BYTES = (ir.VectorType(ir.IntType(bits), WIDTH) for bits in (32, 16, 8))


def _emit_element_pointer(
    context: Any, builder: Any, value_types: Any, values: Any
) -> tuple[Any, Any]:
    """A pointer to array[index], the first two arguments, and the array's structure."""
    array = context.make_array(value_types[0])(context, builder, values[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(
            cgutils.unpack_tuple(builder, values[1]), value_types[1], strict=True
        )
    ]
    return cgutils.get_item_pointer(context, builder, value_types[0], array, index), array


def _register_emitter(function: Callable[..., Any], result: Any) -> Callable[[Any], None]:
    """Register the decorated generator of LLVM code as the compiled form of `function`."""

    def infer_types(*value_types: Any) -> Any:
        contiguous = not isinstance(value_types[0], types.Array) or value_types[0].layout == "C"
        return (result, *map(types.unliteral, value_types)) if contiguous else None

    return functools.partial(register_intrinsic, function, infer_types)


register_arithmetic(_LANES)
register_intrinsic(
    broadcast_scalar, lambda _value: (_LANES, _LANES), lambda _c, _b, _s, values: values[0]
)
_register_emitter(sum_lanes, types.float64)(emit_lane_sum)
_register_emitter(sqrt, _LANES)(make_elementwise_emitter("sqrt"))
_register_emitter(floor, _LANES)(make_elementwise_emitter("floor"))


@_register_emitter(load_lanes, _LANES)
def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, _ = _emit_element_pointer(context, builder, signature.args, values)
    stored = _BYTES if signature.args[0].dtype == types.uint8 else _FLOATS
    lanes = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
    return builder.uitofp(lanes, _FLOATS) if stored is _BYTES else lanes


@_register_emitter(store_lanes, types.none)
def _emit_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, _ = _emit_element_pointer(context, builder, signature.args, values)
    lanes = values[2]
    if signature.args[0].dtype == types.uint8:
        lanes = builder.trunc(builder.fptosi(lanes, _WORDS), _BYTES)
    builder.store(lanes, builder.bitcast(pointer, lanes.type.as_pointer()), align=1)
    return context.get_dummy_value()


@_register_emitter(clamp_lanes, _LANES)
def _emit_clamp(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    lanes, low, high = (
        context.cast(builder, value, value_type, _LANES)
        for value_type, value in zip(signature.args, values, strict=True)
    )
    lanes = builder.select(builder.fcmp_ordered(">", lanes, low), lanes, low)
    return builder.select(builder.fcmp_ordered("<", lanes, high), lanes, high)


@_register_emitter(gather_pixel_pairs, types.UniTuple(_LANES, 2))
def _emit_gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start, image = _emit_element_pointer(context, builder, signature.args, values)
    stride = builder.trunc(cgutils.unpack_tuple(builder, image.shape)[-1], _WORD)
    x, y = (builder.fptosi(lanes, _WORDS) for lanes in values[2:])
    offsets = builder.add(x, builder.mul(y, emit_broadcast(builder, stride, WIDTH)))
    pairs = _PAIRS(None)
    for lane in map(_WORD, range(WIDTH)):
        offset = builder.zext(builder.extract_element(offsets, lane), ir.IntType(64))
        pointer = builder.bitcast(builder.gep(start, [offset]), _PAIRS.element.as_pointer())
        pairs = builder.insert_element(pairs, builder.load(pointer, align=1), lane)
    words = builder.zext(pairs, _WORDS)
    halves = builder.and_(words, _WORDS([255] * WIDTH)), builder.lshr(words, _WORDS([8] * WIDTH))
    lanes = [builder.sitofp(half, _FLOATS) for half in halves]
    return context.make_tuple(builder, signature.return_type, lanes)
