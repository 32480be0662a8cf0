"""Teaches numba the vector type of lanes.py, and its operations in LLVM's portable instructions."""

import operator
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

WIDTH, QUAD = 32, 4

Function = TypeVar("Function", bound=Callable[..., Any])
# (IR builder, the result's LLVM type, *arguments) -> the result
Emitter: TypeAlias = Callable[..., Any]

_MANTISSA_BITS = 52
_BIAS = 1023
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count)
        )


def _kinds(given: tuple[Any, ...]) -> dict[str, Any]:
    """What the words of a signature mean in one call. "lanes" follows the first vector, or else the array."""
    dtype = next((kind.dtype for kind in given if isinstance(kind, Vector | types.Array)), types.float64)
    count = next((kind.count for kind in given if isinstance(kind, Vector)), WIDTH)
    vectors = {"lanes": (dtype, count), "quad": (dtype, QUAD), "singles": (types.float32, count)}
    plain = {"int": types.int64, "unsigned": types.uint64, "float": types.float64, "none": types.none}
    return plain | {word: Vector(*shape) for word, shape in vectors.items()}


def _address(context: Any, builder: Any, given: list[tuple[Any, Any]]) -> Any:
    """Take an array and its indices off `given`: all but the last, or as many as there are."""
    value, kind = given.pop(0)
    index = [context.cast(builder, *given.pop(0), types.intp) for _ in range(min(kind.ndim - 1, len(given)))]
    index += [cgutils.intp_t(0)] * (kind.ndim - len(index))
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, value), index
    )


def compiled(signature: str, emit: Emitter, *, is_operator: bool = False) -> Callable[[Function], Function]:
    """Compile calls of a function to `emit`. A plain number is spread where lanes are wanted."""
    *takes, _, gives = signature.split()

    def typed(_: Any, given: tuple[Any, ...], keywords: Any) -> Any:
        if is_operator and not any(isinstance(kind, Vector) for kind in given):
            return None
        return _kinds(given)[gives](*map(unliteral, given))

    def lower(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
        kinds, given = _kinds(call.args), list(zip(values, call.args, strict=True))
        arguments = []
        for word in takes:
            if word == "array":
                arguments.append(_address(context, builder, given))
            elif word == "lanes" and not isinstance(given[0][1], Vector):
                number = context.cast(builder, *given.pop(0), kinds[word].dtype)
                arguments.append(_spread(builder, number, kinds[word].count))
            else:
                arguments.append(context.cast(builder, *given.pop(0), kinds[word]))
        result = emit(builder, context.get_value_type(call.return_type), *arguments)
        return context.get_dummy_value() if gives == "none" else result

    def register(function: Function) -> Function:
        template = type("Template", (AbstractTemplate,), {"key": function, "generic": typed})
        infer_global(function, types.Function(template))
        operands = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
        for pattern in operands if is_operator else [(VarArg(types.Any),)]:
            lower_builtin(function, *pattern)(lower)
        return function

    return register


def _shuffle(builder: Any, a: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(a, a, ir.VectorType(cgutils.int32_t, len(places))(places))


def _spread(builder: Any, number: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, cgutils.int32_t(0))
    return _shuffle(builder, single, [0] * count)


def _call(builder: Any, name: str, gives: Any, vector: Any, values: list[Any], **flags: Any) -> Any:
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(gives, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def intrinsic(name: str) -> Emitter:
    return lambda builder, kind, *values: _call(builder, name, kind, kind, list(values))


def load(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)


def store(builder: Any, kind: Any, a: Any, address: Any) -> None:
    builder.store(a, builder.bitcast(address, a.type.as_pointer()), align=4)


def load_part(builder: Any, kind: Any, address: Any, start: Any, length: Any) -> Any:
    left = _spread(builder, builder.sub(length, start), QUAD)
    inside = builder.icmp_signed(">", left, left.type(list(range(QUAD))))
    first = builder.bitcast(builder.gep(address, [start], source_etype=kind.element), kind.as_pointer())
    return _call(builder, "masked.load", kind, kind, [first, cgutils.int32_t(8), inside, kind(None)])


def prefetch(builder: Any, kind: Any, address: Any, offset: Any) -> None:
    cell = builder.gep(address, [offset], source_etype=ir.DoubleType())
    reading, keep, data = map(cgutils.int32_t, (0, 3, 1))
    values = [builder.bitcast(cell, cgutils.voidptr_t), reading, keep, data]
    call = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(cgutils.get_or_insert_function(builder.module, call, "llvm.prefetch.p0"), values)


def transpose(builder: Any, kind: Any, address: Any) -> None:
    block = load(builder, ir.VectorType(ir.FloatType(), QUAD * WIDTH), address)
    quads = [eight + place for eight in range(0, WIDTH, 8) for place in (0, 2, 4, 6, 1, 3, 5, 7)]
    store(
        builder, kind, _shuffle(builder, block, [QUAD * q + f for f in range(QUAD) for q in quads]), address
    )


def comparison(sign: str) -> Emitter:
    def emit(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(sign, a, b), ir.IntType(a.type.count)), kind)

    return emit


def choice(sign: str) -> Emitter:
    return lambda builder, kind, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def where(builder: Any, kind: Any, mask: Any, a: Any, b: Any) -> Any:
    flags = builder.bitcast(
        builder.trunc(mask, ir.IntType(kind.count)), ir.VectorType(ir.IntType(1), kind.count)
    )
    return builder.select(flags, a, b)


def add_square(gaps: Literal["none", "first", "either"]) -> Emitter:
    """One register at a time: given whole lanes, the compiler starts all parts at once and spills."""

    def emit(builder: Any, kind: Any, sums: Any, a: Any, b: Any) -> Any:
        size, parts = 8 if kind.element == ir.FloatType() else 4, []
        for start in range(0, kind.count, size):
            summed, x, y = (_shuffle(builder, whole, [*range(start, start + size)]) for whole in (sums, a, b))
            step = builder.fsub(y, x)
            if gaps == "first":
                step = builder.select(builder.fcmp_ordered("ord", x, x), step, step.type(None))
            added = _call(builder, "fmuladd", step.type, step.type, [step, step, summed])
            parts.append(choice(">")(builder, kind, added, summed) if gaps == "either" else added)
        while len(parts) > 1:
            both = ir.VectorType(cgutils.int32_t, 2 * parts[0].type.count)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(*pair, both([*range(both.count)])) for pair in pairs]
        return parts[0]

    return emit


def total(builder: Any, kind: Any, a: Any) -> Any:
    return _call(builder, "vector.reduce.fadd", kind, a.type, [kind(-0.0), a], fastmath=("reassoc",))


def first_lane(builder: Any, kind: Any, mask: Any) -> Any:
    return builder.cttz(mask, cgutils.true_bit)


def power_of_two(builder: Any, kind: Any, a: Any) -> Any:
    # Adding 2^52 leaves a whole number in the low bits, from where it is shifted into the exponent.
    biased = builder.bitcast(builder.fadd(a, kind([2.0**_MANTISSA_BITS + _BIAS] * WIDTH)), _WORDS)
    return builder.bitcast(builder.shl(biased, _WORDS([_MANTISSA_BITS] * WIDTH)), kind)


def exponent(builder: Any, kind: Any, a: Any) -> Any:
    biased = builder.lshr(builder.bitcast(a, _WORDS), _WORDS([_MANTISSA_BITS] * WIDTH))
    large = builder.or_(biased, builder.bitcast(kind([2.0**_MANTISSA_BITS] * WIDTH), _WORDS))
    return builder.fsub(builder.bitcast(large, kind), kind([2.0**_MANTISSA_BITS + _BIAS] * WIDTH))


def _arithmetic(instruction: str) -> Emitter:
    return lambda builder, kind, a, b: getattr(builder, instruction)(a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        compiled("lanes lanes -> lanes", _arithmetic(_instruction), is_operator=True)(_operator)
