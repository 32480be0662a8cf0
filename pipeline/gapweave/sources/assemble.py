"""From shaped records to `Records`: all that depends on the catalog, done in the order of arrival."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from gapweave.arrow import from_codes, from_numpy
from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.panel import Floats, Ints, Mask
from gapweave.sources import timing
from gapweave.sources.catalog import VOTERS, Catalog
from gapweave.sources.limits import MAX_FIELDS, MAX_NAME_LENGTH, TOO_MANY_FIELDS
from gapweave.sources.markers import find_markers
from gapweave.sources.records import REJECTS, Records
from gapweave.sources.shape import Shaped, tidy
from gapweave.sources.sheet import SHOWN_BYTES, Column, joined
from gapweave.sources.time_patterns import NEVER

_NO_REJECTS = REJECTS.empty_table()
_NOT_A_NUMBER = 'not a number; list it under `missing`, or set `kind = "text"` for the field'
_TWICE = "the record has another value for this field; give the columns their own `field`"


class Assembler:
    """Turns one source's batches into `Records`.

    What stops a file or a push with an error only rejects a message, which a broker would send for ever.
    """

    def __init__(
        self, source: SourceConfig, catalog: Catalog, feed: Literal["file", "push", "message"]
    ) -> None:
        self._source, self._catalog, self._feed = source, catalog, feed
        self._rejects: list[tuple[Sequence[int], str | None, Sequence[str], Sequence[str]]] = []

    def records(
        self, shaped: Shaped, origin: str, first_line: int = 1, arrivals: Ints | None = None
    ) -> Records:
        """`arrivals` are the times of records that carry none."""
        self._rejects, size = [], len(shaped)
        time, faults = self._times(shaped, arrivals)
        columns, kept = shaped.sheet.columns, None
        if faults:
            rows = sorted(faults)
            self._rejects.append((rows, None, shaped.sheet.shown(rows), [faults[row] for row in rows]))
            kept = np.ones(size, bool)
            kept[rows], time[rows] = False, 0
            columns = [column if (own := kept[column.rows]).all() else column[own] for column in columns]
        cells = {}
        for name, own_columns in self._by_field(columns, shaped).items():
            if (values := self._cells(name, own_columns, size)) is not None:
                cells[name] = values
        entity = _entities(shaped, kept)
        line, notices = shaped.sheet.line + first_line, self._catalog.take_notices()
        return Records(
            self._source.name, origin, line, entity, time, cells, self._reject_table(), notices=notices
        )

    def _times(self, shaped: Shaped, arrivals: Ints | None) -> tuple[Ints, dict[int, str]]:
        """Each record's time, and why some records are rejected."""
        source, stamps, memory = self._source, shaped.stamps, self._catalog.memory(self._source)
        time, faults = timing.settle_order(shaped, memory, refuse=self._feed != "message")
        if arrivals is not None:
            time = np.where(stamps.given, time, arrivals)
        if shaped.entity.min(initial=0) < 0:
            reason = (
                f"no entity of up to {MAX_NAME_LENGTH} characters in {source.entity!r}, which `entity` names"
            )
            faults |= dict.fromkeys((shaped.entity < 0).nonzero()[0].tolist(), reason)
        if time.min(initial=0) == NEVER:
            where = " and ".join(map(repr, source.time_columns))
            unread = f"the time in {where} is not a date from 1700 to 2199 " + (
                f"in `time_format`, {source.time_format!r}"
                if source.time_format
                else "in a known form; set `time_format`"
            )
            for row in (time == NEVER).nonzero()[0].tolist():
                faults[row] = unread if stamps.given[row] else f"no time in {where}, which `time` names"
        faults |= shaped.sheet.faults
        if (
            self._feed != "message"
            and TOO_MANY_FIELDS in faults.values()
            and len(shaped.sheet.columns) > MAX_FIELDS
        ):
            raise InputError(f"{TOO_MANY_FIELDS}. Leave some out with `ignore`.")
        if source.timezone != "UTC":
            local = stamps.local & stamps.given
            local[list(faults)] = False
            if len(rows := local.nonzero()[0]):
                faults |= timing.to_utc(time, rows, shaped, source, memory, self._feed == "file")
        return time, faults

    def _by_field(self, columns: list[Column], shaped: Shaped) -> dict[str, list[Column]]:
        catalog = self._catalog
        header = (
            {column.name for column in columns} if shaped.sheet.headed and not self._source.metric else ()
        )
        # In the order of their first values, which is the same however the records are cut into batches.
        columns = sorted(
            (column for column in columns if len(column.rows)), key=lambda column: column.rows[0]
        )
        wanted = [catalog.wanted_name(self._source, column.heading, header) for column in columns]
        new = {name for name in wanted if not catalog.known(name)}
        if len(catalog) + len(new) > MAX_FIELDS and self._feed != "message":
            raise InputError(
                f"{TOO_MANY_FIELDS}, such as {max(new)[:60]!r}. Leave some out with `ignore`; names that "
                "hold ids or times belong in values."
            )
        fields: dict[str, list[Column]] = {}
        for name, column in zip(wanted, columns, strict=True):
            if len(name) > MAX_NAME_LENGTH:
                self._reject(
                    column, name[:MAX_NAME_LENGTH], f"a name past the limit of {MAX_NAME_LENGTH} characters"
                )
            elif len(catalog) >= MAX_FIELDS and not catalog.known(name):
                self._reject(column, name, TOO_MANY_FIELDS)
            else:
                fields.setdefault(catalog.stored_name(name), []).append(column)
        return fields

    def _cells(self, name: str, columns: list[Column], size: int) -> pa.Array | None:
        kind = self._catalog.kind(name, columns)
        if kind == "text":
            return self._text(name, self._once_a_row(name, joined(columns), by_text=True), size)
        alike: dict[object, list[Column]] = {}
        for column in columns:
            alike.setdefault(column.heading, []).append(column)
        columns = [self._numbers(name, joined(own)) for own in alike.values()]
        if kind is None:
            return None
        column = self._once_a_row(name, joined(columns), by_text=False)
        assert column.numbers is not None
        if len(column.rows) == size:
            return from_numpy(column.numbers)
        values = np.full(size, np.nan)
        values[column.rows] = column.numbers
        return from_numpy(values, values == values)

    def _text(self, name: str, column: Column, size: int) -> pa.Array:
        assert column.numbers is not None
        declared = name in self._catalog.config.fields or column.heading.is_text
        if not declared and len(column.rows) >= VOTERS and np.isnan(column.numbers).mean() < 0.1:
            self._catalog.tell(
                f"kind {name}",
                f"The field {name!r} is text, as its first values were, but now brings numbers. To have them "
                'merged and filled, give the column a new `field` of `kind = "number"`.',
            )
        text = tidy(column.text())
        if len(text) == size:
            return text
        places = np.full(size, -1, np.int32)
        places[column.rows] = np.arange(len(text))
        return text.take(from_numpy(places, places >= 0))

    def _numbers(self, name: str, column: Column) -> Column:
        """The column's sound values, in the field's unit."""
        source, catalog = self._source, self._catalog
        column = self._without(column, ~np.isfinite(_values(column)), name, _NOT_A_NUMBER)
        own, declared = source.columns.get(column.name), catalog.config.fields.get(name)
        factors = catalog.conversion(source, column.heading, name) if len(column.rows) else None
        memory = catalog.memory(source).setdefault("extremes", {}).setdefault(column.name, {})
        places = find_markers(_values(column), [*source.real, *(own.real if own else ())], memory)
        marked = _values(column)[places]
        if factors:
            with np.errstate(over="ignore"):
                column = replace(column, numbers=(_values(column) * factors[0] + factors[1]) / factors[2])
        if len(places):
            for marker in np.unique(marked).tolist():
                advice = "list it under `missing`, or under `real` if it is a reading"
                self._reject(
                    column[places[marked == marker]],
                    name,
                    f"{marker:g} looks like a missing marker; {advice}",
                )
                catalog.tell(
                    f"marker {source.name} {marker}",
                    f"{marker:g} in {name!r} of the source {source.name!r} looks like a missing marker, and "
                    f"became a gap. In the source, {advice}.",
                )
            column = column[np.delete(np.arange(len(column.rows)), places)]
        if factors:
            column = self._without(
                column, np.isinf(_values(column)), name, "too large for the field's `unit`"
            )
        if declared and declared.range:
            (low, high), values = declared.range, _values(column)
            reason = f"outside the field's `range`, {low:g} to {high:g}"
            column = self._without(column, (values < low) | (values > high), name, reason)
        return column

    def _once_a_row(self, name: str, column: Column, by_text: bool) -> Column:
        again = column.rows[1:] == column.rows[:-1]
        if not again.any():
            return column
        later = again.nonzero()[0] + 1
        values = column.text().to_numpy(zero_copy_only=False) if by_text else _values(column)
        self._reject(column[later[values[later] != values[later - 1]]], name, _TWICE)
        return column[np.r_[True, ~again]]

    def _without(self, column: Column, bad: Mask, name: str, reason: str) -> Column:
        if not bad.any():
            return column
        self._reject(column[bad], name, reason)
        return column[~bad]

    def _reject(self, column: Column, name: str, reason: str) -> None:
        texts = [text[:SHOWN_BYTES] for text in column.text().to_pylist()]
        self._rejects.append((column.rows.tolist(), name, texts, [reason] * len(texts)))

    def _reject_table(self) -> pa.Table:
        if not self._rejects:
            return _NO_REJECTS
        parts = [
            pa.table([rows, [name] * len(rows), texts, reasons], schema=REJECTS)
            for rows, name, texts, reasons in self._rejects
        ]
        return pa.concat_tables(parts).sort_by("row")


def _values(column: Column) -> Floats:
    assert column.numbers is not None
    return column.numbers


def _entities(shaped: Shaped, kept: Mask | None) -> pa.DictionaryArray:
    """Each record's entity, with no name in the dictionary that only rejected records have."""
    codes, names = shaped.entity, shaped.entities
    used = np.bincount(codes if kept is None else codes[kept], minlength=len(names)) > 0
    if not used.all():
        codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
        names = [name for name, is_used in zip(names, used.tolist(), strict=True) if is_used]
    return from_codes(np.maximum(codes, 0), names, kept)
