"""Reading the time of each record, as far as that needs no other record."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave._kernels import spans
from gapweave.config.sources import EPOCH_FORMATS
from gapweave.errors import InputError
from gapweave.panel import Ints, Mask
from gapweave.sources import time_patterns
from gapweave.sources.cells import Cells, as_bytes
from gapweave.sources.sheet import Column
from gapweave.sources.time_patterns import NEVER

EARLIEST, LATEST = (int(np.datetime64(year, "us").astype(np.int64)) for year in ("1700", "2200"))
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PACKED = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SHORT_DATES = {"year": "%y%m%d", "day": "%d%m%y"}
_EXCEL_EPOCH, _DAY = 25_569, 86_400_000_000


class UnclearTimeError(InputError):
    """Times that can be read in several ways, each with its `time_format`."""

    def __init__(self, doubt: str, formats: dict[str, str]) -> None:
        choices = " or ".join(f'`time_format = "{each}"`' for each in formats.values())
        super().__init__(f"{doubt} Set {choices} in the source.")
        self.formats = formats


@dataclass
class Stamps:
    micros: Ints  # NEVER where there is no time, or none that can be read
    local: Mask  # on the source's clock, as opposed to UTC
    given: Mask
    # Where dates such as 01/02/2024 are read day first in `micros`: the rows, and their month-first reading.
    doubtful: Ints | None = None
    month_first: Ints | None = None


def read_stamps(parts: Sequence[Column], size: int, time_format: str | None, from_table: bool) -> Stamps:
    """`parts` are the time's columns, each with at most one cell a row."""
    column = parts[0] if len(parts) == 1 else spliced(parts, " ")
    if column.typed is not None and column.numbers is None:
        found = _typed(column.typed)
    else:
        cells = column.cells if column.cells is not None else Cells.of(_digits(column))
        found = _from_text(cells, time_format, from_table)
    found.micros[(found.micros < EARLIEST) | (found.micros >= LATEST)] = NEVER
    if len(column.rows) == size:
        return found
    stamps = Stamps(np.full(size, NEVER), np.zeros(size, bool), np.zeros(size, bool))
    stamps.micros[column.rows], stamps.local[column.rows] = found.micros, found.local
    stamps.given[column.rows] = found.given
    if found.doubtful is not None:
        stamps.doubtful, stamps.month_first = column.rows[found.doubtful].astype(np.int64), found.month_first
    return stamps


def _digits(column: Column) -> pa.Array:
    """A column's text, with floats written out: Arrow would give an epoch an exponent."""
    if column.typed is None or not pa.types.is_floating(column.typed.type):
        return column.text()
    assert column.numbers is not None
    numbers = np.where(np.abs(column.numbers) < 9e18, column.numbers, 9.1e18)
    whole = np.trunc(numbers)
    millionths = np.minimum(np.round(np.abs(numbers - whole) * 1e6), 999_999).astype(np.int64)
    text = pa.array(whole.astype(np.int64)).cast(pa.string())
    fraction = pc.utf8_lpad(pa.array(millionths).cast(pa.string()), 6, "0")
    return pc.if_else(millionths > 0, pc.binary_join_element_wise(text, fraction, "."), text)


def spliced(parts: Sequence[Column], joint: str) -> Column:
    """The columns' text joined, in the rows that all of them have."""
    rows = parts[0].rows
    for part in parts[1:]:
        if not np.array_equal(rows, part.rows):
            rows = np.intersect1d(rows, part.rows, assume_unique=True)
    texts = [
        _digits(part if len(part.rows) == len(rows) else part[np.isin(part.rows, rows)]) for part in parts
    ]
    return Column(parts[0].heading, rows, Cells.of(pc.binary_join_element_wise(*texts, joint)))


def _typed(values: pa.Array) -> Stamps:
    if pa.types.is_date(values.type):
        values = values.cast(pa.date64()).cast(pa.int64()).cast(pa.timestamp("ms"))
    micros = _scaled(values.cast(pa.int64()).to_numpy(), 0, _NANOSECONDS[values.type.unit])
    return Stamps(micros, np.full(len(values), values.type.tz is None), np.ones(len(values), bool))


def _scaled(counts: Ints, billionths: Ints | int, nanoseconds: Ints | int) -> Ints:
    """Counts of a unit as µs."""
    factor, divisor = np.maximum(nanoseconds // 1_000, 1), np.where(nanoseconds == 1, 1_000, 1)
    micros = counts // divisor * factor + (billionths * factor // divisor + 500_000_000) // 10**9
    return np.where(np.abs(counts // divisor) < 2**62 // factor, micros, NEVER)


def _from_text(cells: Cells, time_format: str | None, from_table: bool) -> Stamps:
    size = len(cells)
    stamps = Stamps(np.full(size, NEVER), np.zeros(size, bool), cells.ends > cells.starts)
    if time_format and time_format not in EPOCH_FORMATS:
        # A pushed datetime arrives as ISO 8601, whatever the format of text is.
        iso = (
            []
            if from_table or re.search("%-?d.*%-?m", time_format.partition("%Y")[2])
            else time_patterns.PLAIN[:1]
        )
        _match(stamps, cells, np.arange(size), [time_patterns.pattern_of(time_format), *iso])
        return stamps
    kinds, counts, billionths = np.empty(size, np.int8), np.zeros(size, np.int64), np.zeros(size, np.int64)
    spans.read_times(as_bytes(cells.data), cells.starts, cells.ends, kinds, counts, billionths)
    stamps.micros, stamps.local = counts, kinds == spans.LOCAL
    if len(unread := (kinds == spans.UNREAD).nonzero()[0]):
        # An epoch with a sign or an exponent.
        numbers = cells[unread].decimals()
        usable = np.abs(numbers) < 9e18
        rows, whole = unread[usable], np.floor(numbers[usable])
        kinds[rows], counts[rows], billionths[rows] = spans.EPOCH, whole, (numbers[usable] - whole) * 1e9
        unread = unread[~usable]
        counts[unread] = NEVER
    if len(epochs := (kinds == spans.EPOCH).nonzero()[0]):
        _read_epochs(stamps, cells, epochs, billionths[epochs], time_format, from_table)
    if len(unread):
        unread = _match(stamps, cells, unread, time_patterns.PLAIN)
    if len(unread):
        if from_table:
            _refuse_a_year_that_may_come_first(cells[unread].text())
        _match(stamps, cells, unread, time_patterns.DAY_OR_MONTH_FIRST, either_order=True)
    return stamps


def _refuse_a_year_that_may_come_first(text: pa.Array) -> None:
    """In 24/05/14, 24/05/15, ... it is hardly the year that moves while the day stays."""
    dates = pc.extract_regex(text.unique(), r"^(?P<first>\d\d)[-/.]\d\d[-/.](?P<third>\d\d)\b").drop_null()
    if len(dates.field("first").unique()) < len(dates.field("third").unique()):
        example = text[len(text) // 2].as_py()
        formats = {order: time_patterns.format_like(example, order) for order in ("year", "day", "month")}
        if known := {order: spelled for order, spelled in formats.items() if spelled}:
            raise UnclearTimeError(f"in {example!r} the year could come first or last.", known)


def _read_epochs(
    stamps: Stamps, cells: Cells, rows: Ints, billionths: Ints, unit: str | None, from_table: bool
) -> None:
    counts = stamps.micros[rows]
    if unit == "excel":
        # To the millisecond, which is all that a day's fraction keeps.
        days = np.clip(counts, -(10**6), 10**6) - _EXCEL_EPOCH
        stamps.micros[rows] = days * _DAY + (billionths * 864 + 5_000) // 10_000 * 1_000
        stamps.local[rows] = True
        return
    if unit:
        stamps.micros[rows] = _scaled(counts, billionths, _NANOSECONDS[unit])
        return
    low, high = int(counts.min()), int(counts.max())
    if from_table and low >= 20_000 and high < 80_000:
        raise UnclearTimeError(
            f"the time {low} could be a spreadsheet's serial date or a count of seconds.",
            {"serial": "excel", "seconds": "s"},
        )
    middle = str(counts[len(counts) // 2])
    # Ten digits from 19 or 20 are also seconds in the 2030s, so one or two such values prove nothing.
    if len(middle) in _PACKED and middle[:2] in ("19", "20") and (len(middle) != 10 or len(rows) > 2):
        dates = time_patterns.match(cells[rows].text(), time_patterns.pattern_of(_PACKED[len(middle)])).micros
        if np.mean(dates != NEVER) >= 0.9:
            stamps.micros[rows], stamps.local[rows] = dates, True
            return
    # As epochs, these would lie before 2002 or after 2036.
    if (
        from_table
        and low != high
        and len(rows) > 2
        and (len(middle) == 12 or (len(middle) == 10 and middle > "21"))
    ):
        formats = {order: (date + "%H%M%S")[: len(middle)] for order, date in _SHORT_DATES.items()}
        patterns = map(time_patterns.pattern_of, formats.values())
        if any((time_patterns.match(cells[rows].text(), each).micros != NEVER).all() for each in patterns):
            epoch = {"epoch": "ms" if len(middle) == 12 else "s"}
            raise UnclearTimeError(f"the time {middle} could be a date or an epoch.", formats | epoch)
    # Each unit takes over where the one before passes the year 5000.
    sizes = np.searchsorted([10**11, 10**14, 10**17], np.abs(counts), side="right")
    one_unit = low >= 0 and sizes.min() == sizes.max()
    stamps.micros[rows] = _scaled(counts, billionths, 1_000 ** (3 - (int(sizes[0]) if one_unit else sizes)))


def _match(
    stamps: Stamps, cells: Cells, rows: Ints, patterns: Sequence[str], either_order: bool = False
) -> Ints:
    """Read these rows by the first pattern that fits each, and give those that none fits."""
    coded = pc.dictionary_encode(cells[rows].text())
    text, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    micros, swapped, zoned = np.full(len(text), NEVER), np.full(len(text), NEVER), np.zeros(len(text), bool)
    left = np.ones(len(text), bool)
    for pattern in patterns:
        if len(tried := left.nonzero()[0]):
            found, micros[tried], swapped[tried], zoned[tried] = time_patterns.match(
                text.take(tried), pattern
            )
            left[tried] = ~found
    stamps.micros[rows], stamps.local[rows] = micros[codes], ~zoned[codes]
    if either_order and not left.all():
        other = swapped[codes][~left[codes]]
        stamps.doubtful = rows[~left[codes]]
        stamps.month_first = np.where((other >= EARLIEST) & (other < LATEST), other, NEVER)
    unmatched: Ints = rows[left[codes]]
    return unmatched
