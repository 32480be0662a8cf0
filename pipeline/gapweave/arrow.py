"""Between Arrow columns and NumPy arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapweave.panel import Ints, Mask

Column: TypeAlias = Any  # pa.Array or pa.ChunkedArray

TIME = pa.timestamp("us", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())
# Beyond any real time, yet far enough from the ends of int64 to add and subtract.
EARLIEST, LATEST = -(2**61), 2**61


def whole(column: Column) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def from_numpy(values: NDArray[Any], valid: Mask | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """A fixed-width array over the same memory, null where not `valid`."""
    values = np.ascontiguousarray(values)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    kind = kind or pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [bitmap, pa.py_buffer(values)])


def from_codes(codes: NDArray[Any], words: Sequence[str] | pa.Array, valid: Mask | None = None) -> pa.Array:
    """A text column, held as indices into `words`."""
    dictionary = words if isinstance(words, pa.Array) else pa.array(words, pa.string())
    return pa.DictionaryArray.from_arrays(from_numpy(codes.astype(np.int32), valid), dictionary, safe=False)


def raw_values(array: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """A fixed-width array's memory, for reading. What stands at a null is arbitrary."""
    if not len(array):
        return np.zeros(0, dtype)
    return writable(np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :])


def writable(values: NDArray[Any]) -> NDArray[Any]:
    """numba would compile each kernel once more for every read-only or strided argument."""
    return values if values.flags.writeable and values.flags.c_contiguous else values.copy()


def transposed(cells: NDArray[Any]) -> NDArray[Any]:
    """A C-ordered transpose, made a few rows at a time so that they stay in cache."""
    turned = np.empty(cells.shape[::-1], cells.dtype)
    for start in range(0, len(cells), 1_024):
        turned[:, start : start + 1_024] = cells[start : start + 1_024].T
    return turned


def validity(array: pa.Array) -> Mask:
    if array.null_count == 0:
        return np.ones(len(array), bool)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)
    return np.unpackbits(bitmap, count=array.offset + len(array), bitorder="little")[array.offset :].view(
        bool
    )


def micros(column: Column) -> Ints:
    """Timestamps or counters as int64. A null is earlier than `EARLIEST`."""
    array = whole(column)
    values = raw_values(array, np.int64)
    return np.where(validity(array), values, EARLIEST - 1) if array.null_count else values


def codes_of(column: Column) -> tuple[Ints, pa.Array]:
    """Each text's index into the returned words; -1 for a null."""
    array = whole(column)
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    codes = raw_values(array.indices.cast(pa.int64()), np.int64)
    return (np.where(validity(array), codes, -1) if array.null_count else codes), array.dictionary


def among(column: Column, wanted: frozenset[str]) -> Mask:
    """Which rows of a text column hold one of the wanted texts."""
    codes, words = codes_of(column)
    matches: Mask = np.array([word in wanted for word in words.to_pylist()] + [False])
    return matches[codes]


def extent(column: Column) -> tuple[int, int]:
    """The least and the greatest of timestamps or counters; `LATEST` and `EARLIEST` if there is none."""
    found = pc.min_max(column.cast(pa.int64())).as_py()
    return (LATEST, EARLIEST) if found["min"] is None else (found["min"], found["max"])


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly these columns and types. A column that it lacks is null."""
    if table.schema == schema:
        return table
    have = dict(zip(table.schema.names, table.columns, strict=True))
    columns = [
        _cast(have[column.name], column.type) if column.name in have else pa.nulls(len(table), column.type)
        for column in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(column: Column, kind: pa.DataType) -> Column:
    return column if column.type == kind else column.cast(kind)


def plain(schema: pa.Schema) -> pa.Schema:
    """The schema with strings in place of dictionaries."""
    return pa.schema((c.name, pa.string() if pa.types.is_dictionary(c.type) else c.type) for c in schema)
