"""Reading a frame's time and entity columns."""

import numpy as np
import pyarrow as pa

from gapweave.arrow import codes_of
from gapweave.errors import InputError
from gapweave.panel import Floats, Ints


def entities_of(table: pa.Table, name: str | None) -> tuple[list[str], Ints]:
    """The entities' names in order, and each row's number among them."""
    if name is None or not len(table):
        return [""], np.zeros(len(table), np.int64)
    _refuse_blanks(table, name, "an entity")
    try:
        codes, words = codes_of(table[name])
        words = words.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"The entity column {name!r} holds {table[name].type}; it should hold names or numbers."
        ) from None
    names = words.to_pylist()
    order = sorted(range(len(names)), key=names.__getitem__)
    return [names[number] for number in order], np.argsort(order)[codes]


def times_of(table: pa.Table, name: str) -> Ints:
    """Each row's time in µs, from timestamps, dates, durations, ISO 8601 text or numbers."""
    if not len(table):
        return np.zeros(0, np.int64)
    _refuse_blanks(table, name, "a time")
    column = table[name]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _from_numbers(name, column.to_numpy())
    fault = ""
    # Text with an offset casts only to a zoned time, and text without one only to a plain time.
    kinds = (
        [pa.duration("us")]
        if pa.types.is_duration(column.type)
        else [pa.timestamp("us", "UTC"), pa.timestamp("us")]
    )
    for kind in kinds:
        try:
            times: Ints = column.cast(kind, safe=False).cast(pa.int64()).to_numpy()
            return times
        except pa.ArrowException as error:
            fault = str(error).partition(" as a scalar")[0]
    raise InputError(f"The time column {name!r} should hold timestamps, ISO 8601 text or numbers. {fault}.")


def _from_numbers(name: str, numbers: Floats) -> Ints:
    """Seconds; or ms, µs or ns since the epoch, if as seconds they would lie past the year 5000."""
    largest = float(np.abs(numbers.astype(np.float64)).max())
    if not largest < 9e18:
        raise InputError(f"The time column {name!r} holds {largest}, which is no time.")
    factor = 1e6 / 1000.0 ** int(np.searchsorted([1e11, 1e14, 1e17], largest))
    return np.round(numbers.astype(np.float64) * factor).astype(np.int64)


def _refuse_blanks(table: pa.Table, name: str, need: str) -> None:
    blank = np.flatnonzero(table[name].is_null(nan_is_null=True).to_numpy())
    if len(blank):
        raise InputError(
            f"The column {name!r} is empty in {len(blank):,} of the rows, first in row {blank[0] + 1:,}. "
            f"Every row needs {need}: fill or drop those rows."
        )
