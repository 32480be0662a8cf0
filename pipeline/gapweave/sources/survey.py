"""What a file seems to hold, with no config to say: its time, entity and layout, and its markers."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.panel import Ints
from gapweave.sources import formats
from gapweave.sources.catalog import VOTERS, says_no_reading, vote
from gapweave.sources.formats import HEAD_BYTES, Reader
from gapweave.sources.markers import find_markers
from gapweave.sources.numbers import read_numbers
from gapweave.sources.pieces import cut, open_stream
from gapweave.sources.sheet import Column, Sheet, joined, loose
from gapweave.sources.time_columns import find_time
from gapweave.sources.units import is_unit

_ENTITY = re.compile(
    r"(entity|station|site|device|dev|machine|asset|buoy|node|logger|mote|meter|turbine|vehicle|host|location"
    r"|room|sensor|messstelle|standort|gerät)s?[.-]?(id|name|code|no|eui)?|id|bn|serial(number)?|mac|deveui"
)
_METRIC = re.compile(
    r"(metric|variable|param(eter)?|measure(ment)?|quantity|field|channel|tag|signal|sensor)(name|type)?"
    r"|name|key|type"
)
_VALUE = re.compile(r"value|val|reading|result|wert|messwert")
_COUNTER = re.compile(
    r"#|no\.?|nr\.?|n|id|idx|index|row|record|rec|recno|seq(uence)?|sample|scan|entryid|unnamed.*"
)
_WITH_UNIT = re.compile(r"[+-]?\d[\d.,]*(\s?[%°][A-Z]{0,2}|\s[^\W\d][\w/³²]{0,7})")
_RECURRING = 3  # times that a value must come to be proposed as a marker on that ground


def sheets(path: Path, source: SourceConfig) -> Iterator[tuple[Reader, Sheet]]:
    """All of a file, a piece at a time."""
    with open_stream(path) as stream:
        reader = Reader.of(path.name, stream.read(HEAD_BYTES), source)
        if reader is None:
            return
        if reader.by_lines:
            contents: Iterator[Any] = (
                piece.data for piece in cut(stream, 0, 0, reader.text.newline, reader.format == "csv")
            )
        else:
            contents = (content for content, _ in formats.whole_contents(path, stream, reader, source))
        for content in contents:
            yield reader, formats.sheet_from(reader, content)


def by_name(sheet: Sheet) -> dict[str, Column]:
    """The sheet's columns, each with at most one cell a row."""
    alike: dict[str, list[Column]] = {}
    for column in sheet.columns:
        alike.setdefault(column.name, []).append(column)
    columns = {name: joined(own) for name, own in alike.items()}
    return {name: column[np.diff(column.rows, prepend=-1) > 0] for name, column in columns.items()}


def _is_padding(column: Column) -> bool:
    """Whether a column has neither heading nor value, as separators at the ends of rows make."""
    return not len(column.rows) and re.fullmatch(r"column\d+", column.name) is not None


def _unit_in_cells(column: Column) -> str | None:
    """The unit that most cells have after their number, as in 45% or 21.5 °C."""
    cells = column[:VOTERS].text().to_pylist() if column.cells is not None else []
    units = Counter(found[1].strip() for found in map(_WITH_UNIT.fullmatch, cells) if found)
    return next((unit for unit, count in units.items() if 2 * count > len(cells)), None)


class Survey:
    """`settings` are the keys of a source that would read the file, given that `source` is settled."""

    def __init__(self, path: Path, source: SourceConfig) -> None:
        found = next((each for each in sheets(path, source) if len(each[1])), None)
        if found is None:
            raise InputError("it has no records.")
        self.path, (self.reader, self.sheet) = path, found
        if len(self.sheet.faults) == len(self.sheet):
            raise InputError(f"{next(iter(self.sheet.faults.values()))}.")
        self.columns = by_name(self.sheet)
        self.settings: dict[str, Any] = {}
        if (layout := self.reader.layout) and not layout.header:
            self.settings["names"] = list(self.columns)
        self.time = find_time(self.columns, len(self.sheet), source, self.sheet.headed)
        if self.time:
            self.settings |= self.time.settings
        others = {name: column for name, column in self.columns.items() if name not in self.time_columns}
        if layout and layout.nameless_first:
            others.pop("column1", None)
        others = {name: column for name, column in others.items() if not _is_padding(column)}
        self.units = {name: unit for name, column in others.items() if (unit := _unit_in_cells(column))}
        self.fields = {
            name: read_numbers(column, self.sheet.decimal, (), self.units.get(name))
            for name, column in others.items()
        }
        self.kinds = {name: vote([column]) for name, column in self.fields.items()}
        self.settings |= self._long_layout()
        self.entity_columns = source.entity_columns or self._entity()
        if self.entity_columns:
            self.settings["entity"] = (
                self.entity_columns if len(self.entity_columns) > 1 else self.entity_columns[0]
            )
        self.settings["ignore"] = [name for name in self.fields if self._is_bookkeeping(name)]

    @property
    def time_columns(self) -> list[str]:
        return self.time.columns if self.time else []

    def codes(self, name: str | None) -> Ints:
        """A number for each distinct value of a column, by row."""
        codes = np.zeros(len(self.sheet), np.int64)
        if name in self.columns:
            column = self.columns[name]
            codes[column.rows] = pc.dictionary_encode(column.text()).indices.to_numpy() + 1
        return codes

    def _long_layout(self) -> dict[str, str]:
        if {"entity_id", "state"} <= self.fields.keys():  # Home Assistant's history
            return {"metric": "entity_id", "value": "state"}
        values = [
            name for name, column in self.fields.items() if _VALUE.fullmatch(loose(name)) and len(column.rows)
        ]
        metrics = [
            name for name in self._filled() if _METRIC.fullmatch(loose(name)) and self.kinds[name] == "text"
        ]
        if not (values and metrics) or self.reader.format == "lp":
            return {}
        # Of "sensor" and "metric", the first is more likely the entity.
        metrics.sort(key=lambda name: (bool(_ENTITY.fullmatch(loose(name))), not self.codes(name).max() > 1))
        units = [name for name in self.fields if self._holds_units(name, metrics[0])]
        return {"metric": metrics[0], "value": values[0]} | ({"unit": units[0]} if units else {})

    def _holds_units(self, name: str, metric: str) -> bool:
        """As opposed to the names of machines, which are called units too."""
        if loose(name) not in ("unit", "units", "uom") or self.kinds[name] == "number":
            return False
        column, metrics = self.columns[name], self.codes(metric)
        given = column.text().unique().to_pylist()
        if len(np.unique(_refined(metrics, self.codes(name))[column.rows])) == len(
            np.unique(metrics[column.rows])
        ):
            return True
        return 2 * sum(len(unit) > 0 and is_unit(unit) for unit in given[:VOTERS]) > len(given[:VOTERS])

    def _filled(self) -> list[str]:
        sound = len(self.sheet) - len(self.sheet.faults)
        # Among names, NA is one more.
        given = {
            name: (self.columns if kind == "text" else self.fields)[name] for name, kind in self.kinds.items()
        }
        return [name for name, column in given.items() if len(column.rows) >= 0.8 * sound]

    def _entity(self) -> list[str]:
        """The column that is named like an entity, and those that tell simultaneous records apart."""
        size = len(self.sheet)
        moments = np.unique(self.time.micros, return_inverse=True)[1] if self.time else np.arange(size)
        groups = _refined(moments, self.codes(self.settings.get("metric")))
        labels = {name: self.codes(name) for name in self._filled() if self._is_label(name)}
        named = [name for name in labels if _ENTITY.fullmatch(loose(name).rpartition(".")[2])]
        # A name that comes once is a record's, not an entity's, unless the file is only a glimpse.
        named = [name for name in named if labels[name].max() < size or size < 10 or not groups.any()]
        named += [name for name in labels if self.reader.format == "lp" and name != "measurement"]
        chosen: list[str] = []
        while labels:
            apart = {name: _refined(groups, codes).max() + 1 for name, codes in labels.items()}
            best = max(
                labels,
                key=lambda name: (
                    name in named,
                    round(apart[name] / size, 1),
                    self.kinds[name] == "text",
                    -labels[name].max(),
                ),
            )
            before, count = groups.max() + 1, labels[best].max()
            settles = apart[best] >= 0.95 * size and before < 0.8 * size and 2 * count <= size + 1
            # Readings that are whole numbers tell records apart too, but far less tidily.
            tidy = count * before <= 2 * size or self.kinds[best] == "text"
            if (best in named and (not chosen or apart[best] > 1.25 * before)) or (
                settles and tidy and not chosen
            ):
                chosen.append(best)
                groups = _refined(groups, labels[best])
            elif best not in named:
                break
            del labels[best]
        return chosen

    def _is_label(self, name: str) -> bool:
        column = self.fields[name]
        assert column.numbers is not None
        if name in self.settings.values() or (self.time and name in self.time.repeats):
            return False
        if self.reader.format == "lp":
            return column.heading.is_text
        whole = column.numbers == np.floor(column.numbers)
        return self.kinds[name] != "number" or bool(whole.all() and not _counts_rows(column))

    def _is_bookkeeping(self, name: str) -> bool:
        """Whether a column only numbers the rows, or gives their time again."""
        if name in self.settings.values() or name in self.entity_columns:
            return False
        return bool(self.time and name in self.time.repeats) or _counts_rows(self.fields[name])


def _counts_rows(column: Column) -> bool:
    assert column.numbers is not None
    if len(column.rows) < 2 or not _COUNTER.fullmatch(loose(column.name)):
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(column.numbers)
    return bool(
        max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9
        and len(np.unique(column.numbers)) > len(steps) / 2
    )


def _refined(groups: Ints, codes: Ints) -> Ints:
    """Numbers from 0 for the distinct pairs."""
    return np.unique(groups * (codes.max() + 1) + codes, return_inverse=True)[1]


def markers_in(column: Column) -> tuple[set[float | str], set[float]]:
    """A numeric column's likely missing markers, and all its other numbers that could be taken for one."""
    assert column.numbers is not None
    values = column.numbers[np.isfinite(column.numbers)]
    found = find_markers(values, (), {})
    others = np.delete(values, found)
    markers: set[float | str] = set(np.setdiff1d(values[found], others).tolist())
    # Too often real to be refused during a run; worth proposing where they recur far above the rest.
    for marker in (99.0, 99.9, 99.99):
        rest = others[others != marker]
        if len(others) - len(rest) >= _RECURRING and len(rest) >= 20 and np.abs(rest).max() < marker / 2:
            markers.add(marker)
    words = Counter(column[np.isnan(column.numbers)].text().to_pylist())
    markers |= {word for word, count in words.items() if count >= _RECURRING and says_no_reading(word)}
    return markers, set(np.unique(others[np.abs(others) >= 99]).tolist()) - markers
