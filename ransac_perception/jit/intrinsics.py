"""Register intrinsic functions and SIMD vector types with Numba."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin, lower_cast
from numba.core.typeconv import Conversion
from numba.core.typing import templates

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}


class VectorType(types.Type):
    """`width` values of one LLVM type."""

    def __init__(self, name: str, element: Any, width: int) -> None:
        super().__init__(name)
        self.element, self.width = element, width

    @property
    def llvm(self) -> Any:
        return ir.VectorType(self.element, self.width)


class FloatVectorType(VectorType):
    """A vector of floats. A scalar operand is broadcast to every lane."""

    def __init__(self, name: str, scalar: Any, width: int) -> None:
        super().__init__(name, ir.DoubleType() if scalar.bitwidth == 64 else ir.FloatType(), width)
        self.scalar = scalar

    def unify(self, _context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None

    def can_convert_from(self, _context: Any, other: Any) -> Any:
        return Conversion.promote if isinstance(other, types.Float) else None


for _type in (VectorType, FloatVectorType):
    register_default(_type)(
        lambda manager, value_type: models.PrimitiveModel(manager, value_type, value_type.llvm)
    )


def emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, width)(None))


@lower_cast(types.Number, FloatVectorType)
def _cast_scalar_to_lanes(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return emit_broadcast(
        builder, context.cast(builder, value, source, target.scalar), target.width
    )


def _register_typing(function: Any, infer_types: Callable[..., Any], literals: bool) -> None:
    class IntrinsicTemplate(templates.AbstractTemplate):
        key = function
        prefer_literal = literals

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            inferred_types = infer_types(*arguments)
            return inferred_types and templates.signature(*inferred_types)

    templates.infer_global(function, types.Function(IntrinsicTemplate))


def register_intrinsic(
    function: Any, infer_types: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    """Compile `function` by `emit`. `infer_types` returns (result, *arguments) types, or None."""
    _register_typing(function, infer_types, literals=True)
    lower_builtin(function, types.VarArg(types.Any))(emit)


def register_vector_operator(
    function: Any, operands: list[Any], result: Any, emit: Callable[..., Any]
) -> None:
    """Extend an operator to operands of one vector type, of which some may be scalars."""

    def infer_types(*value_types: Any) -> Any:
        is_supported = all(
            value_type in operands or isinstance(value_type, types.Number)
            for value_type in value_types
        )
        return (result, *operands) if is_supported and operands[0] in value_types else None

    _register_typing(function, infer_types, literals=False)
    lower_builtin(function, *operands)(lambda _c, builder, _s, values: emit(builder, *values))


def register_arithmetic(value_type: FloatVectorType) -> None:
    """Register elementwise +, -, * and / for `value_type`, and their in-place forms."""
    for name, instruction in _ARITHMETIC.items():
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            register_vector_operator(
                function, [value_type, value_type], value_type, getattr(ir.IRBuilder, instruction)
            )


def emit_llvm_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on the type of the last of `values`."""
    value_type = values[-1].type
    count, element = (
        (f"v{value_type.count}", value_type.element)
        if hasattr(value_type, "count")
        else ("", value_type)
    )
    name = f"llvm.{name}.{count}{element.intrinsic_name}"
    prototype = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), values)


def make_elementwise_emitter(name: str) -> Callable[..., Any]:
    """An emitter of the LLVM intrinsic `name`, whose result has its argument's type."""
    return lambda _c, builder, _s, values: emit_llvm_call(builder, name, values[0].type, *values)


def emit_lane_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The sum of the lanes, as a float64."""
    value_type = signature.args[0]
    lane_sum = emit_llvm_call(
        builder, "vector.reduce.fadd", value_type.element, value_type.element(-0.0), *values
    )
    return context.cast(builder, lane_sum, value_type.scalar, types.float64)
