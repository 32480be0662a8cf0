"""32 floats that a kernel treats as one number, and that the compiler keeps in vector registers.

numba's own vectoriser sends every partial sum through memory, and rounds the last rows of a loop differently
from the others. With lanes, a row's result is the same wherever it stands in a batch. A mask is an integer
with a bit for each lane. Each function's body is its meaning, and is what runs with the JIT off.

numba's cache does not watch this file or tiles.py: after editing either, delete `_kernels/__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model
from numpy.typing import NDArray

WIDTH = 32
EVERY_LANE = (1 << WIDTH) - 1

Lanes: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])
Emitter: TypeAlias = Callable[..., Any]

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)
_BITS = 1 << np.arange(WIDTH)
_MANTISSA_BITS = 52
_BIAS = 1023


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def helper(function: Function) -> Function:
    """A part of a kernel, which may take and return lanes."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


def _teach(function: Any, takes: list[Any], gives: Any, emit: Emitter, *, needs_lanes: bool = False) -> None:
    """Compile calls of `function` to `emit(builder, *arguments)`. An array and its indices are an address."""

    def signature(_: Any, given: tuple[Any, ...], keywords: Any) -> Any:
        return None if needs_lanes and _LANES not in given else gives(*map(types.unliteral, given))

    def lower(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
        given = list(zip(values, call.args, strict=True))
        arguments = []
        for wanted in takes:
            value, kind = given.pop(0)
            if wanted is types.Array:
                array = context.make_array(kind)(context, builder, value)
                index = [context.cast(builder, *given.pop(0), types.intp) for _ in range(kind.ndim - 1)]
                first = cgutils.get_item_pointer(context, builder, kind, array, [*index, cgutils.intp_t(0)])
                value = builder.bitcast(first, _FLOATS.as_pointer())
            elif wanted is not _LANES:
                value = context.cast(builder, value, kind, wanted)
            elif kind != _LANES:
                value = _broadcast(builder, context.cast(builder, value, kind, types.float64))
            arguments.append(value)
        result = emit(builder, *arguments)
        return context.get_dummy_value() if gives is types.none else result

    template = type("Template", (AbstractTemplate,), {"key": function, "generic": signature})
    infer_global(function, types.Function(template))
    pairs = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]
    for pattern in pairs if needs_lanes else [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def _compiled(takes: list[Any], gives: Any, emit: Emitter) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _teach(function, takes, gives, emit)
        return function

    return register


def _broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _llvm(name: str, gives: Any = _FLOATS, **flags: Any) -> Emitter:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(gives, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)

    return emit


def _comparison(sign: str) -> Emitter:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        flags = builder.fcmp_ordered(sign, a, b)
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))

    return emit


def _choice(sign: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _emit_where(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.bitcast(builder.trunc(mask, ir.IntType(WIDTH)), _FLAGS), a, b)


def _emit_total(builder: Any, a: Any) -> Any:
    add = _llvm(f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType(), fastmath=("reassoc",))
    return add(builder, ir.DoubleType()(-0.0), a)


def _emit_power_of_two(builder: Any, a: Any) -> Any:
    # Adding 2^52 leaves a whole number in the low bits, from where it is shifted into the exponent.
    biased = builder.bitcast(builder.fadd(a, _FLOATS([2.0**_MANTISSA_BITS + _BIAS] * WIDTH)), _WORDS)
    return builder.bitcast(builder.shl(biased, _WORDS([_MANTISSA_BITS] * WIDTH)), _FLOATS)


def _emit_exponent(builder: Any, a: Any) -> Any:
    biased = builder.lshr(builder.bitcast(a, _WORDS), _WORDS([_MANTISSA_BITS] * WIDTH))
    large = builder.or_(biased, builder.bitcast(_FLOATS([2.0**_MANTISSA_BITS] * WIDTH), _WORDS))
    return builder.fsub(builder.bitcast(large, _FLOATS), _FLOATS([2.0**_MANTISSA_BITS + _BIAS] * WIDTH))


for _name, _emit in {
    "add": ir.IRBuilder.fadd,
    "sub": ir.IRBuilder.fsub,
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _teach(_operator, [_LANES] * 2, _LANES, _emit, needs_lanes=True)


@_compiled([types.Array], _LANES, lambda builder, address: builder.load(address, align=8, typ=_FLOATS))
def load(array: NDArray[np.float64], *index: int) -> Lanes:
    """The last axis at `index`. It must be contiguous and `WIDTH` long."""
    return array[index].copy()


@_compiled([_LANES, types.Array], types.none, lambda builder, a, address: builder.store(a, address, align=8))
def store(a: Lanes, array: NDArray[np.float64], *index: int) -> None:
    array[index] = a


@_compiled([_LANES], _LANES, lambda builder, a: a)
def spread(number: float) -> Lanes:
    return np.full(WIDTH, number)


@_compiled([_LANES] * 3, _LANES, _llvm(f"llvm.fmuladd.v{WIDTH}f64"))
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """In one instruction, and with one rounding, where the processor can."""
    return a * b + c


@_compiled([_LANES], _LANES, _llvm(f"llvm.sqrt.v{WIDTH}f64"))
def sqrt(a: Lanes) -> Lanes:
    return np.sqrt(a)


@_compiled([_LANES], _LANES, _llvm(f"llvm.rint.v{WIDTH}f64"))
def rint(a: Lanes) -> Lanes:
    return np.rint(a)


@_compiled([_LANES], _LANES, _emit_power_of_two)
def power_of_two(whole: Lanes) -> Lanes:
    return np.exp2(whole)


@_compiled([_LANES], _LANES, _emit_exponent)
def exponent(positive: Lanes) -> Lanes:
    return np.frexp(positive)[1] - 1.0


@_compiled([_LANES] * 2, _LANES, _choice("<"))
def smaller(a: Lanes, b: Lanes) -> Lanes:
    """`b` where `a` is NaN."""
    return np.where(a < b, a, b)


@_compiled([_LANES] * 2, _LANES, _choice(">"))
def larger(a: Lanes, b: Lanes) -> Lanes:
    """`b` where `a` is NaN."""
    return np.where(a > b, a, b)


@_compiled([_LANES] * 2, types.int64, _comparison("<"))
def below(a: Lanes, b: Lanes) -> int:
    return int(_BITS @ (a < b))


@_compiled([_LANES] * 2, types.int64, _comparison("<="))
def at_most(a: Lanes, b: Lanes) -> int:
    return int(_BITS @ (a <= b))


@_compiled([_LANES], types.int64, lambda builder, a: _comparison("==")(builder, a, a))
def observed(a: Lanes) -> int:
    return int(_BITS @ ~np.isnan(a))


@_compiled([types.int64, _LANES, _LANES], _LANES, _emit_where)
def where(mask: int, a: Lanes, b: Lanes) -> Lanes:
    return np.where(mask & _BITS, a, b)


@_compiled([_LANES], types.float64, _emit_total)
def total(a: Lanes) -> float:
    return float(a.sum())


@_compiled([types.int64], types.int64, lambda builder, mask: builder.ctpop(mask))
def lane_count(mask: int) -> int:
    return int(mask).bit_count()


@_compiled([types.int64], types.int64, lambda builder, mask: builder.cttz(mask, cgutils.true_bit))
def first_lane(mask: int) -> int:
    return int(mask & -mask).bit_length() - 1
