"""The rows that a fit looks at: the new ones, and those that the last model remembers."""

import zlib
from collections.abc import Sequence

import numpy as np

from gapweave.panel import Field, Ints, Panel
from gapweave.regimes.model import Memory, RegimeModel
from gapweave.regimes.scaling import Scaling, names, pick


def as_memory(panel: Panel) -> Memory:
    hashes = np.array([zlib.crc32(panel.entities[code].encode()) for code in panel.entity.tolist()], np.int64)
    return Memory(panel.values, panel.time, hashes)


def take(memory: Memory, rows: Ints | slice) -> Memory:
    return Memory._make(column[rows] for column in memory)


def join(first: Memory, second: Memory) -> Memory:
    return Memory._make(map(np.concatenate, zip(first, second, strict=True)))


def _keys(memory: Memory) -> Ints:
    """To know a row that comes again."""
    return memory.time ^ (memory.entity << 31)


def _with_fields(memory: Memory, given: Sequence[Field], wanted: Sequence[Field]) -> Memory:
    return memory._replace(values=pick(memory.values, names(given), names(wanted)))


def pooled(new: Memory, fields: Sequence[Field], previous: RegimeModel | None) -> tuple[Scaling, Memory, int]:
    """The pool's scaling; its rows, the new and then the newest remembered; and how many are new."""
    by_name = {field.name: field for field in [*(previous.fields if previous else []), *fields]}
    # In order of name, so that the order in which fields were first seen changes nothing.
    every = [by_name[name] for name in sorted(by_name)]
    pool = new = _with_fields(take(new, np.flatnonzero(~np.isnan(new.values).all(axis=1))), fields, every)
    if previous:
        old = take(previous.memory, np.flatnonzero(~np.isin(_keys(previous.memory), _keys(new))))
        pool = join(
            new, _with_fields(take(old, np.argsort(-old.time, kind="stable")), previous.fields, every)
        )
    scaling = Scaling.measure(
        pool.values, every, pool.entity, pool.time, previous.scaling if previous else None
    )
    return scaling, _with_fields(pool, every, scaling.fields), len(new.time)
