"""Dicts and other Python objects as floats."""

import struct
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from math import inf, nan
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from gapweave._kernels.centres import LARGEST
from gapweave.errors import InputError
from gapweave.panel import Floats

Record = Mapping[Any, Any]
_FLOATS = (float, np.floating, Decimal)
_NUMBERS: tuple[type, ...] = (Real, Decimal, np.bool_)


def is_records(data: Any) -> bool:
    return isinstance(data, (list, tuple)) and (not data or isinstance(data[0], Mapping))


def is_gap(value: Any) -> bool:
    return (
        value is None or type(value).__name__ == "NAType" or (isinstance(value, _FLOATS) and value != value)
    )


def not_numeric(name: Hashable, found: str) -> InputError:
    return InputError(f"Field {name!r} holds {found}, and clustering needs numbers. Drop it or encode it.")


def numbers_of(name: Hashable, values: Collection[Any]) -> Floats:
    """Text is refused even where it would parse: it is more often an id."""
    if set(map(type, values)) <= {float, int, type(None), np.float64}:
        with suppress(OverflowError):
            return np.array(values, dtype=np.float64)
    numbers = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        if not is_gap(value):
            is_number = isinstance(value, _NUMBERS)
            if not is_number:
                raise not_numeric(name, f"{value!r:.60}")
            numbers[place] = inf if type(value) is int and abs(value) > LARGEST else value
    return numbers


def read_records(records: Sequence[Record]) -> tuple[list[Hashable], Floats]:
    """Fields are named only by their values, so that every way to write a gap gives the same table."""
    for kind in set(map(type, records)):
        if not issubclass(kind, Mapping):
            raise InputError(f"A list of dicts also holds a {kind.__name__}. Make every row a dict.")
    keys = list(set().union(*records))
    rows = np.empty((len(records), len(keys)))
    if not keys:
        return [], rows
    for field, key in enumerate(keys):
        rows[:, field] = numbers_of(key, [record.get(key) for record in records])
    seen, places = ~np.isnan(rows), {key: field for field, key in enumerate(keys)}
    # The fullest record sets the order, and any other field follows where it first appears.
    firsts = [seen.sum(axis=1).argmax(), *np.unique(seen.argmax(axis=0))]
    names = list(dict.fromkeys(key for row in firsts for key in records[row] if seen[row, places[key]]))
    return names, rows[:, [places[name] for name in names]]


class RecordPacker:
    """Turns one record into packed floats, in a fraction of the time that making an array would take."""

    __slots__ = ("_order", "_pack", "_values_of", "_width", "names")

    def __init__(self, names: list[Hashable]) -> None:
        self.names, self._order, self._width = frozenset(names), names, len(names)
        self._pack, self._values_of = struct.Struct(f"{len(names)}d").pack, itemgetter(*names or [None])

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordPacker, (self._order,)

    def pack(self, record: Record) -> bytes:
        """Empty if the record has a new field or something that is no number: that takes `read_records`."""
        if type(record) is dict:
            if len(record) == self._width:
                try:
                    return self._pack(*self._values_of(record))
                except (KeyError, TypeError, struct.error):
                    pass
        elif not isinstance(record, Mapping):
            raise InputError(f"Expected one record as a dict, but got {type(record).__name__}. Use *_many.")
        if not self.names.issuperset(record):
            record = {key: value for key, value in record.items() if not is_gap(value)}
            if not self.names.issuperset(record):
                return b""
        values = map(record.get, self._order)
        try:
            return self._pack(
                *[x if type(x) is float else nan if x is None or is_gap(x) else x for x in values]
            )
        except struct.error:
            return b""
