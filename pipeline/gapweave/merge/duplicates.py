"""Records with the same source, entity, time and values."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gapweave._kernels import duplicates as kernel
from gapweave.arrow import codes_of, raw_values, validity, whole, writable
from gapweave.panel import Ints, Mask


@lru_cache(maxsize=200_000)
def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def record_keys(source: str, entity: pa.Array, time: Ints, cells: Mapping[str, pa.Array]) -> Ints:
    """A hash of each record. It is stored, so how it is made is part of the store's format."""
    keys = np.zeros(len(time), np.uint64)
    columns = {
        f"entity of {source}": entity,
        **{f"field {name}": whole(cell) for name, cell in cells.items()},
    }
    kernel.add_cells(keys, np.uint64(_hash("time")), writable(time).view(np.uint64), np.arange(len(time)))
    for name, column in columns.items():
        if column.null_count < len(column):
            kernel.add_cells(keys, np.uint64(_hash(name)), _bits(column), np.flatnonzero(validity(column)))
    return keys.view(np.int64)


def _bits(column: pa.Array) -> NDArray[np.uint64]:
    if column.type == pa.float64():
        return raw_values(column, np.uint64)
    codes, words = codes_of(column)
    return np.array([_hash(word or "") for word in words.to_pylist()], np.uint64)[codes]


def find_repeats(keys: Ints, times: Ints, rows: Ints, earlier: Iterable[tuple[Ints, Ints]]) -> Mask:
    """Which of `rows` repeat one before them, or one of the earlier keys and times."""
    repeated = np.zeros(len(keys), bool)
    slots = np.full(4 << len(rows).bit_length(), -1, np.int32)
    kernel.index_records(slots, keys, times, rows, repeated)
    for old_keys, old_times in earlier:
        kernel.mark_known(slots, keys, times, old_keys, old_times, repeated)
    return repeated
