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
from gapweave.sources.catalog import says_no_reading, vote
from gapweave.sources.formats import HEAD_BYTES, Reader
from gapweave.sources.markers import find_markers
from gapweave.sources.numbers import read_numbers
from gapweave.sources.pieces import cut, open_stream
from gapweave.sources.sheet import Column, Sheet, joined, loose
from gapweave.sources.time_columns import find_time

_ENTITY = re.compile(
    r"(entity|station|site|device|dev|machine|asset|buoy|node|logger|mote|meter|turbine|vehicle|host|location"
    r"|room|sensor|messstelle|standort|gerät)[.-]?(id|name|code|no|eui)?|id|bn|serial(number)?|mac|deveui"
)
_METRIC = re.compile(
    r"(metric|variable|param(eter)?|measure(ment)?|quantity|field|channel|tag|signal|sensor)(name|type)?"
    r"|name|key|type"
)
_VALUE = re.compile(r"value|val|reading|result|wert|messwert")
_COUNTER = re.compile(
    r"#|no\.?|nr\.?|n|id|idx|index|row|record|rec|recno|seq(uence)?|sample|scan|entryid|unnamed.*"
)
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
    cells = column.cells
    return bool(
        re.fullmatch(r"column\d+", column.name) and cells is not None and (cells.starts == cells.ends).all()
    )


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
        self.fields = {name: read_numbers(column, self.sheet.decimal, ()) for name, column in others.items()}
        self.kinds = {name: vote([column]) for name, column in self.fields.items()}
        self.settings |= self._long_layout()
        if entity := source.entity or self._entity():
            self.settings["entity"] = entity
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
        values = [name for name in self.fields if _VALUE.fullmatch(loose(name))]
        metrics = [
            name for name in self._filled() if _METRIC.fullmatch(loose(name)) and self.kinds[name] == "text"
        ]
        if not (values and metrics) or self.reader.format == "lp":
            return {}
        # Of "sensor" and "metric", the first is more likely the entity.
        metrics.sort(key=lambda name: (bool(_ENTITY.fullmatch(loose(name))), not self.codes(name).max() > 1))
        return {"metric": metrics[0], "value": values[0]}

    def _filled(self) -> list[str]:
        sound = len(self.sheet) - len(self.sheet.faults)
        return [name for name, column in self.fields.items() if len(column.rows) >= 0.8 * sound]

    def _entity(self) -> str | None:
        """The column that is named like an entity, or else the one that tells simultaneous records apart."""
        moments = np.zeros(len(self.sheet), np.int64)
        if self.time:
            moments = np.unique(self.time.micros, return_inverse=True)[1]
        metric = self.codes(self.settings.get("metric"))
        moments = moments * (metric.max() + 1) + metric
        size, alone = len(moments), len(np.unique(moments))
        ranks = {}
        for name in self._filled():
            column, named = self.fields[name], _ENTITY.fullmatch(loose(name).rpartition(".")[2])
            assert column.numbers is not None
            label = self.kinds[name] != "number" or not np.nansum(np.abs(column.numbers % 1))
            if (
                name in self.settings.values()
                or not label
                or not (named or (self.time and alone < 0.8 * size))
            ):
                continue
            codes = self.codes(name)
            count, apart = codes.max(), len(np.unique(codes * (moments.max() + 1) + moments))
            if named and (count < size or (size < 10 and self.kinds[name] == "text") or alone == 1):
                ranks[name] = (round(apart / size, 1), True, self.kinds[name] == "text", -named.start(), 0)
            elif (
                apart >= 0.95 * size
                and 2 * count <= size + 1
                and (count * alone <= 2 * size or self.kinds[name] == "text")
            ):
                ranks[name] = (round(apart / size, 1), False, self.kinds[name] == "text", 0, -count)
        tags = [
            name
            for name in self._filled()
            if self.reader.format == "lp" and self.fields[name].heading.is_text
        ]
        return max(
            ranks, key=lambda name: ranks[name], default=next((t for t in tags if t != "measurement"), None)
        )

    def _is_bookkeeping(self, name: str) -> bool:
        """Whether a column only numbers the rows, or gives their time again."""
        if name in self.settings.values():
            return False
        if (self.time and name in self.time.repeats) or (
            "metric" in self.settings and loose(name) in ("unit", "units")
        ):
            return True
        numbers = self.fields[name].numbers
        assert numbers is not None
        counts = len(numbers) > 1 and np.mean(np.abs(np.diff(numbers)) == 1) >= 0.9
        return bool(counts and _COUNTER.fullmatch(loose(name)))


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
