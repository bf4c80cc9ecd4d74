"""A vector of 16 float32 lanes for Numba kernels. LLVM lowers it to whatever the processor has.

Vectors add, subtract, multiply and divide with the usual operators. Memory is addressed as (array, offset),
the offset counting elements from the start of a contiguous array of any rank. Nothing checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Kernels call an intrinsic without its first parameter, which type checkers cannot know.
intrinsic: Callable[[Any], Any] = extending.intrinsic

LANES = 16
ALIGNMENT = 64

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)
_SUFFIX = f"v{LANES}f32"


def padded(width: int) -> int:
    """A width rounded up to whole vectors."""
    return -(-width // LANES) * LANES


def aligned_zeros(rows: int, stride: int) -> np.ndarray:
    """A float32 table that starts on a cache line."""
    raw = np.zeros(rows * stride + LANES, dtype=np.float32)
    skip = -raw.ctypes.data % ALIGNMENT // raw.itemsize
    return raw[skip : skip + rows * stride].reshape(rows, stride)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="vector")


vector = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: vector if left == right == vector else None)
    lower_builtin(function, _Vector, _Vector)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values, flags=["contract"])
    )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    kind, data = signature.args[0], values[0]
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, data).data
    return builder.bitcast(builder.gep(data, [values[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, values: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), values, **options
    )


@intrinsic
def on_stack(typing: Any, count: Any) -> Any:
    """Room for a constant number of floats. Vectors reached only at constant offsets stay in registers."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value // LANES))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(count), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The 16 floats at an offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _FLOATS), align=4)

    return vector(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector at an offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, _FLOATS), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def at(typing: Any, array: Any, offset: Any) -> Any:
    """The element at an offset, without the test for a negative index that `array[offset]` makes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_data_type(array.dtype)))

    return array.dtype(array, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at an offset. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), values[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)([0] * LANES))

    return vector(types.float32), generate


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left·right + addend."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{_SUFFIX}", _FLOATS, values)

    return vector(vector, vector, vector), generate


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """The larger in each lane; `right` where either is NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return vector(vector, vector), generate


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [ir.FloatType()(-0.0), values[0]]
        name = f"llvm.vector.reduce.fadd.{_SUFFIX}"
        return _call(builder, name, ir.FloatType(), arguments, fastmath=["reassoc", "nsz"])

    return types.float32(vector), generate


@intrinsic
def at_least(typing: Any, left: Any, right: Any) -> Any:
    """An integer with bit i set where lane i of `left` is at least that of `right`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *values), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, vector), generate


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(lanes))


@intrinsic
def totals(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The sums of four vectors, repeated in every four lanes, for a third of `total`'s work."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def fold(left: Any, right: Any, low: list[int], high: list[int]) -> Any:
            halves = (
                _shuffle(
                    builder, left, right, [group + lane for group in range(0, LANES, 4) for lane in lanes]
                )
                for lanes in (low, high)
            )
            return builder.fadd(*halves)

        pairs = [fold(values[i], values[i + 1], [0, 16, 1, 17], [2, 18, 3, 19]) for i in (0, 2)]
        sums = fold(pairs[0], pairs[1], [0, 1, 16, 17], [2, 3, 18, 19])
        for distance in (8, 4):
            sums = builder.fadd(
                sums, _shuffle(builder, sums, sums, [lane ^ distance for lane in range(LANES)])
            )
        return sums

    return vector(vector, vector, vector, vector), generate


@intrinsic
def load_four(typing: Any, array: Any, offset: Any) -> Any:
    """The four floats at an offset, laid out as `totals` lays its sums."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, ir.VectorType(ir.FloatType(), 4))
        four = builder.load(address, align=4)
        return _shuffle(builder, four, four, [lane % 4 for lane in range(LANES)])

    return vector(array, types.int64), generate


@intrinsic
def splat_four(typing: Any, value: Any) -> Any:
    """Four vectors, each filled with one of the numbers of a vector laid out as by `totals`."""
    result = types.UniTuple(vector, 4)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [[lane - lane % 4 + which for lane in range(LANES)] for which in range(4)]
        return context.make_tuple(
            builder, result, [_shuffle(builder, values[0], values[0], each) for each in lanes]
        )

    return result(vector), generate


@intrinsic
def put(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write one element, as `at` reads one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type))

    return types.void(array, types.int64, array.dtype), generate


@intrinsic
def claim(typing: Any, cursor: Any) -> Any:
    """The number in an array of one int64, which goes up by one. No two threads get the same."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(cursor)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(cursor), generate
