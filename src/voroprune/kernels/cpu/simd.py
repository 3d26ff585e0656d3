"""A short-vector type for Numba.

Numba's automatic vectoriser gives up on loops that keep several running results. These
operations emit LLVM's portable vector instructions, which become AVX2, AVX-512 or NEON.
Indexes count elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.core.config import CPU_FEATURES
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = get_host_cpu_features() if CPU_FEATURES is None else CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
"""This many 32-bit values fill one register, or on Arm two of its 32 registers."""


class Vector(types.Type):
    """The Numba type of `lanes` values that are processed at once."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tell Numba to hold a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    element = builder.gep(array.data, [args[1]])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Return `value` as a `vector`, copying a scalar into every lane."""
    if kind == vector:
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), vector.lanes)(None))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    if array.dtype != vector.dtype or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def filled(typing: Any, array: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane, in the element type of `array`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[1], signature.args[1], vector)

    return vector(array, value, lanes), emit


@intrinsic
def truncated(typing: Any, floats: Any, array: Any) -> Any:
    """Truncate floats to integers of the element type of `array`. They must fit."""
    vector = Vector(array.dtype, floats.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptosi(args[0], context.get_value_type(vector))

    return vector(floats, array), emit


@intrinsic
def if_above(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Pick `then` in each lane where the float `left` is above `right`, and else `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return then(left, right, then, otherwise), emit


def _lanewise(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba to compile `function(vector, vector or scalar)` to `instruction`."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return instruction(builder, args[0], _spread(context, builder, args[1], right, left))

        return left(left, right), emit

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(function)
    def choose(left: Any, right: Any) -> Any:
        return implementation if isinstance(left, Vector) else None


def larger(left: Any, right: Any) -> Any:
    """Return the larger value in each lane."""
    return max(left, right)


def smaller(left: Any, right: Any) -> Any:
    """Return the smaller value in each lane."""
    return min(left, right)


def _pick(relation: str) -> Callable[[Any, Any, Any], Any]:
    def instruction(builder: Any, left: Any, right: Any) -> Any:
        is_integer = isinstance(left.type.element, ir.IntType)
        compare = builder.icmp_signed if is_integer else builder.fcmp_ordered
        return builder.select(compare(relation, left, right), left, right)

    return instruction


_FUSABLE = ("contract",)
_lanewise(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_lanewise(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_lanewise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_lanewise(operator.and_, lambda builder, a, b: builder.and_(a, b))
_lanewise(operator.or_, lambda builder, a, b: builder.or_(a, b))
_lanewise(operator.xor, lambda builder, a, b: builder.xor(a, b))
_lanewise(larger, _pick(">"))
_lanewise(smaller, _pick("<"))
