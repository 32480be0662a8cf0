"""Floats that a kernel treats as one number, and that the compiler keeps in vector registers.

numba's own vectoriser sends every partial sum through memory, and rounds the last rows of a loop differently
from the others. With lanes, a row's result is the same wherever it stands in a batch. A mask is an integer
with a bit for each lane. Each function's body is its meaning, and is what runs with the JIT off.

numba's cache does not watch this file, lowering.py or tiles.py: after editing one, delete
`_kernels/__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from gapweave._kernels import lowering as emit
from gapweave._kernels.lowering import compiled

WIDTH, QUAD = emit.WIDTH, emit.QUAD
EVERY_LANE = (1 << WIDTH) - 1

Lanes: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    """A part of a kernel, which may take and return lanes."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


def _mask(flags: NDArray[np.bool_]) -> int:
    return int((1 << np.arange(len(flags))) @ flags)


@compiled("array -> lanes", emit.load)
def load(array: NDArray[Any], *index: int) -> Lanes:
    """The last axis at `index`. It must be contiguous and `WIDTH` long."""
    return array[index].copy()


@compiled("lanes array -> none", emit.store)
def store(a: Lanes, array: NDArray[Any], *index: int) -> None:
    array[index] = a


@compiled("array -> quad", emit.load)
def load_quad(array: NDArray[Any], *index: int) -> Lanes:
    """As `load`, from an axis that is `QUAD` long. `store` takes these too."""
    return array[index].copy()


@compiled("array int int -> quad", emit.load_part)
def load_part(array: NDArray[Any], row: int, start: int, length: int) -> Lanes:
    """Four values of a row that is `length` long, from `start` on, and 0 past its end."""
    return np.pad(array[row, start:length], (0, QUAD))[:QUAD]


@compiled("array int -> none", emit.prefetch)
def prefetch(array: NDArray[np.float64], row: int, offset: int) -> None:
    """Start bringing a cell into the cache. It may lie past the end of the row, or of the array."""


@compiled("lanes -> lanes", lambda builder, kind, a: a)
def spread(number: float) -> Lanes:
    return np.full(WIDTH, number)


@compiled("lanes -> singles", lambda builder, kind, a: builder.fptrunc(a, kind))
def narrow(a: Lanes) -> Lanes:
    """In single precision. A plain number takes the precision of the lanes that it meets."""
    return a.astype(np.float32)


@compiled("array -> none", emit.transpose)
def transpose(array: NDArray[Any], block: int) -> None:
    """Turn a block of single floats, with each lane's quad at `quad_place`, into four sets of lanes."""
    array[block] = (
        array[block].reshape(WIDTH, QUAD)[quad_place(np.arange(WIDTH))].T.reshape(array[block].shape)
    )


@helper
def quad_place(lane: Any) -> Any:
    """The order that lets `transpose` shuffle within 128-bit halves, which is the quick kind of shuffle."""
    return lane & ~7 | (lane & 3) << 1 | lane >> 2 & 1


@compiled("lanes lanes lanes -> lanes", emit.intrinsic("fmuladd"))
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """In one instruction, and with one rounding, where the processor can."""
    return a * b + c


@compiled("lanes lanes lanes -> lanes", emit.add_square(gaps="none"))
def add_square(sums: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return sums + (a - b) ** 2


@compiled("lanes lanes lanes -> lanes", emit.add_square(gaps="first"))
def add_observed_square(sums: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Skips the gaps of `a`. Calls with the same `a` share one test for them."""
    return sums + np.where(np.isnan(a), 0, a - b) ** 2


@compiled("lanes lanes lanes -> lanes", emit.add_square(gaps="either"))
def add_shared_square(sums: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Skips the gaps of both."""
    return larger(sums + (a - b) ** 2, sums)


@compiled("lanes -> lanes", emit.intrinsic("sqrt"))
def sqrt(a: Lanes) -> Lanes:
    return np.sqrt(a)


@compiled("lanes -> lanes", emit.intrinsic("rint"))
def rint(a: Lanes) -> Lanes:
    return np.rint(a)


@compiled("lanes -> lanes", emit.power_of_two)
def power_of_two(whole: Lanes) -> Lanes:
    return np.exp2(whole)


@compiled("lanes -> lanes", emit.exponent)
def exponent(positive: Lanes) -> Lanes:
    return np.frexp(positive)[1] - 1.0


@compiled("lanes lanes -> lanes", emit.choice("<"))
def smaller(a: Lanes, b: Lanes) -> Lanes:
    """`b` where either is NaN."""
    return np.where(a < b, a, b)


@compiled("lanes lanes -> lanes", emit.choice(">"))
def larger(a: Lanes, b: Lanes) -> Lanes:
    """`b` where either is NaN."""
    return np.where(a > b, a, b)


@compiled("lanes lanes -> int", emit.comparison("<"))
def below(a: Lanes, b: Lanes) -> int:
    return _mask(a < b)


@compiled("lanes lanes -> int", emit.comparison("<="))
def at_most(a: Lanes, b: Lanes) -> int:
    return _mask(a <= b)


@compiled("lanes -> int", lambda builder, kind, a: emit.comparison("==")(builder, kind, a, a))
def observed(a: Lanes) -> int:
    return _mask(~np.isnan(a))


@compiled("int lanes lanes -> lanes", emit.where)
def where(mask: int, a: Lanes, b: Lanes) -> Lanes:
    """One of `a` and `b` must be lanes, unless `WIDTH` doubles are meant."""
    width = max(np.size(a), np.size(b))
    return np.where(mask >> np.arange(WIDTH if width == 1 else width) & 1, a, b)


@compiled("lanes -> float", emit.total)
def total(a: Lanes) -> float:
    return float(a.sum())


@compiled("int -> unsigned", lambda builder, kind, index: index)
def unsigned(index: int) -> int:
    """An index that numba need not check for being negative."""
    return index


@compiled("int -> int", lambda builder, kind, mask: builder.ctpop(mask))
def lane_count(mask: int) -> int:
    return int(mask).bit_count()


@compiled("int -> int", emit.first_lane)
def first_lane(mask: int) -> int:
    return int(mask & -mask).bit_length() - 1
