"""One file as an Arrow table, with no config: read the way `gapweave init` would propose."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.sources.catalog import vote
from gapweave.sources.formats import blaming
from gapweave.sources.markers import find_markers
from gapweave.sources.numbers import read_numbers
from gapweave.sources.shape import entity_column, tidy
from gapweave.sources.sheet import Column, Sheet
from gapweave.sources.survey import Survey, by_name, sheets
from gapweave.sources.time_columns import find_time
from gapweave.sources.time_patterns import NEVER


def read_table(
    path: str | Path, given: SourceConfig | None = None, tell: Callable[[str], None] = lambda _: None
) -> tuple[pa.Table, str | None, str | None]:
    """The file's columns and rows in order, and the names of its time and entity columns.

    Readings are float64, the time a timestamp, and all else text, row numbers too. A time or
    entity in several columns is added as one more. `given` may set `time`, `time_format`, `entity`,
    `missing`, `real`, `decimal`, `separator` and `encoding`. `tell` hears of cells that became gaps.
    """
    path, given = Path(path), given or SourceConfig()
    with blaming(str(path)):
        survey = Survey(path, given)
        sheet = _whole(path, given)
        columns, size = by_name(sheet), len(sheet)
        entity, time_name, arrays = None, None, {}
        labels = {
            *survey.entity_columns,
            *survey.settings["ignore"],
            *(survey.columns.keys() - survey.fields.keys()),
        }
        for name, column in columns.items():
            if name not in labels:
                column = read_numbers(column, sheet.decimal, given.missing, survey.units.get(name))
            if name in labels or (len(column.rows) and vote([column]) != "number"):
                arrays[name] = _labels(column, size)
            else:
                arrays[name] = _readings(column, size, given, tell)
        if names := survey.entity_columns:
            if absent := [name for name in names if name not in columns]:
                raise InputError(f"it has no column {absent[0]!r}.")
            entity = names[0] if len(names) == 1 else _free_name("entity", arrays)
            arrays[entity] = _labels(entity_column([columns[name] for name in names]), size)
        if survey.time:
            pinned = given.model_copy(
                update={"time": survey.time.columns, "time_format": survey.settings.get("time_format")}
            )
            time = find_time(columns, size, pinned, sheet.headed)
            if time is None or time.doubt:
                doubt = time.doubt if time else "most of its times cannot be read."
                raise InputError(f"{doubt} Give the `time_format`, or save the times as 2024-05-31 13:00.")
            time_name = time.columns[0] if len(time.columns) == 1 else _free_name("time", arrays)
            kind = pa.timestamp("us", None if time.local else "UTC")
            arrays[time_name] = pa.array(time.micros, kind, mask=time.micros == NEVER)
    return pa.table(arrays), time_name, entity


def _free_name(name: str, taken: Collection[str]) -> str:
    return _free_name(f"{name}_", taken) if name in map(str.lower, taken) else name


def _whole(path: Path, source: SourceConfig) -> Sheet:
    columns: list[Column] = []
    size = lines = 0
    for _, sheet in sheets(path, source):
        for row, reason in sorted(sheet.faults.items())[:1]:
            raise InputError(f"line {lines + sheet.line[row] + 1}, {sheet.shown([row])[0][:80]!r}: {reason}.")
        columns += [replace(column, rows=column.rows + np.int32(size)) for column in sheet.columns]
        size, lines = size + len(sheet), lines + sheet.lines
    return replace(sheet, line=np.arange(size), columns=columns)


def _labels(column: Column, size: int) -> pa.Array:
    values = tidy(column.text())
    if column.typed is not None and column.numbers is None:
        values = column.typed
    places = np.full(size, -1)
    places[column.rows] = np.arange(len(values))

    return values.take(pa.array(places, mask=places < 0))


def _readings(column: Column, size: int, given: SourceConfig, tell: Callable[[str], None]) -> pa.Array:
    assert column.numbers is not None
    sound = np.isfinite(column.numbers).nonzero()[0]
    sound = np.delete(sound, find_markers(column.numbers[sound], given.real, {}))
    if len(sound) < len(column.rows):
        lost = column[np.delete(np.arange(len(column.rows)), sound)]
        examples = ", ".join(repr(text[:20]) for text in lost.text().unique()[:3].to_pylist())
        tell(f"In {column.name!r}, {len(lost.rows):,} cells such as {examples} count as gaps.")
    values = np.full(size, np.nan)
    values[column.rows[sound]] = column.numbers[sound]
    return pa.array(values, mask=np.isnan(values))
