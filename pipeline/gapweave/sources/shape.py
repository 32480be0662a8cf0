"""From a sheet to times, entities and numbers. Nothing here depends on earlier batches."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave._kernels.spans import Places
from gapweave.config.sources import SourceConfig
from gapweave.sources.layout import key_columns
from gapweave.sources.limits import MAX_NAME_LENGTH, TOO_MANY_FIELDS
from gapweave.sources.numbers import read_numbers
from gapweave.sources.senml import BASE_NAME
from gapweave.sources.sheet import MAX_COLUMNS, Column, Heading, Sheet, joined, respelled
from gapweave.sources.time_patterns import NEVER
from gapweave.sources.times import Stamps, read_stamps, spliced

_BLANKS = " \t\r\n\0\xa0\ufeff\u200b"


@dataclass(frozen=True)
class Shaped:
    sheet: Sheet  # its columns are now the fields', with numbers and without gaps
    stamps: Stamps
    entity: Places  # index into `entities`; -1 for none
    entities: list[str]

    def __len__(self) -> int:
        return len(self.sheet)

    def part(self, start: int, stop: int) -> "Shaped":
        if start == 0 and stop >= len(self):
            return self
        sheet, stamps, rows = self.sheet, self.stamps, slice(start, stop)
        columns = [column[slice(*np.searchsorted(column.rows, [start, stop]))] for column in sheet.columns]
        assert sheet.raw is not None
        sheet = replace(
            sheet,
            line=sheet.line[rows],
            columns=[replace(column, rows=column.rows - np.int32(start)) for column in columns],
            faults={row - start: reason for row, reason in sheet.faults.items() if start <= row < stop},
            raw=sheet.raw[rows],
        )
        part = Stamps(stamps.micros[rows], stamps.local[rows], stamps.given[rows])
        if stamps.doubtful is not None and stamps.month_first is not None:
            own = (stamps.doubtful >= start) & (stamps.doubtful < stop)
            part.doubtful, part.month_first = stamps.doubtful[own] - start, stamps.month_first[own]
        return Shaped(sheet, part, self.entity[rows], self.entities)


def shape(sheet: Sheet, source: SourceConfig) -> Shaped:
    size, faults, keys = len(sheet), dict(sheet.faults), key_columns(source)
    names = list(dict.fromkeys(column.name for column in sheet.columns))
    spelling = dict(zip(names, respelled(names, keys), strict=True))
    keyed: dict[str, list[Column]] = {name: [] for name in keys}
    columns: list[Column] = []
    for column in sheet.columns:
        keyed.get(spelling[column.name], columns).append(column)
    key = {name: _one_a_row(name, found, faults) for name, found in keyed.items()}

    stamps = Stamps(np.full(size, NEVER), np.zeros(size, bool), np.zeros(size, bool))
    if len(parts := [part for name in source.time_columns if (part := key[name])]) == len(
        source.time_columns
    ):
        stamps = read_stamps(parts, size, source.time_format, sheet.headed)
    entity, entities = np.zeros(size, np.int32), [source.entity_name or source.name]
    if source.entity:
        parts = [part for name in source.entity_columns if (part := key[name])]
        whole = len(parts) == len(source.entity_columns)
        entity, entities = _labels(entity_column(parts) if whole else None, size)
    elif not source.entity_name and (bases := [column for column in columns if column.heading == BASE_NAME]):
        # SenML says whose records they are.
        columns = [column for column in columns if column.heading != BASE_NAME]
        codes, others = _labels(joined(bases), size)
        entity, entities = codes + 1, entities + others
    if source.metric and source.value and (values := keyed[source.value]):
        units = _labels(key[source.unit] if source.unit else None, size)
        for column in _by_metric(values, *_labels(key[source.metric], size), source.metric, faults):
            columns += _by_unit(column, *units)

    fields = []
    for column in columns:
        if not _is_ignored(column.name, source):
            own = source.columns.get(column.name)
            markers = [*source.missing, *(own.missing if own else ())]
            fields.append(read_numbers(column, sheet.decimal, markers, own.unit if own else None))
    return Shaped(replace(sheet, columns=fields, faults=faults), stamps, entity, entities)


def entity_column(parts: list[Column]) -> Column:
    return parts[0] if len(parts) == 1 else spliced(parts, "/")


def _is_ignored(name: str, source: SourceConfig) -> bool:
    return any(name == ignored or name.startswith(f"{ignored}.") for ignored in source.ignore)


def _one_a_row(name: str, columns: list[Column], faults: dict[int, str]) -> Column | None:
    if len(columns) <= 1 and not (columns and (columns[0].rows[1:] == columns[0].rows[:-1]).any()):
        return columns[0] if columns else None
    column = joined(columns)
    again = np.r_[False, column.rows[1:] == column.rows[:-1]][: len(column.rows)]
    if len(later := again.nonzero()[0]):
        differ = pc.not_equal(column[later].text(), column[later - 1].text()).to_numpy(zero_copy_only=False)
        faults |= dict.fromkeys(column.rows[later[differ]].tolist(), f"two different values for {name!r}")
    return column[~again]


def tidy(text: pa.Array) -> pa.Array:
    """Text without outer blanks, and with accents in the one form that compares equal."""
    text = pc.utf8_trim(text, _BLANKS)
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    coded = pc.dictionary_encode(text)
    composed = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
    return pa.array(composed, pa.string()).take(coded.indices)


def _labels(column: Column | None, size: int) -> tuple[Places, list[str]]:
    """Each row's index into the column's distinct values, or -1."""
    codes = np.full(size, -1, np.int32)
    if column is None:
        return codes, []
    coded = pc.dictionary_encode(column.text())
    labels: dict[str, int] = {}
    places = [
        labels.setdefault(label, len(labels)) if 0 < len(label) <= MAX_NAME_LENGTH and label != "NaN" else -1
        for label in (
            unicodedata.normalize("NFC", raw.strip(_BLANKS)) for raw in coded.dictionary.to_pylist()
        )
    ]
    codes[slice(None) if len(column.rows) == size else column.rows] = np.array(places, np.int32)[
        coded.indices.to_numpy()
    ]
    return codes, list(labels)


def _by_metric(
    values: list[Column], metric: Places, metrics: list[str], key: str, faults: dict[int, str]
) -> Iterator[Column]:
    """The long layout's values as a column for each metric."""
    for column in values:
        own = metric[column.rows]
        for lost, reason in (
            (own < 0, f"no metric in {key!r}, the column that `metric` names"),
            (own >= MAX_COLUMNS, TOO_MANY_FIELDS),
        ):
            faults |= dict.fromkeys(column.rows[lost].tolist(), reason)
        for name, part in zip(metrics, column.split(own, min(len(metrics), MAX_COLUMNS)), strict=False):
            yield replace(part, heading=Heading(name))


def _by_unit(column: Column, unit: Places, units: list[str]) -> Iterator[Column]:
    if not units:
        yield column
        return
    own = unit[column.rows]
    for code in np.unique(own).tolist():
        yield replace(column[own == code], heading=Heading(column.name, units[code] if code >= 0 else None))
