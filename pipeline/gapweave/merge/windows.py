"""One row for each entity and window."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gapweave._kernels import merge as kernel
from gapweave.arrow import among, codes_of, from_codes, micros, raw_values, validity, whole
from gapweave.config import Config
from gapweave.panel import Floats, Ints, Panel

_AGGREGATES = {
    "mean": kernel.MEAN,
    "sum": kernel.SUM,
    "min": kernel.MIN,
    "max": kernel.MAX,
    "last": kernel.LAST,
}
_ARRIVALS = 2.0**43  # a reading's rank is its source's times this, plus its arrival number


@dataclass(frozen=True)
class Rows:
    """Merged rows, sorted by time and then by the entity's name."""

    panel: Panel
    texts: dict[str, pa.Array]

    def take(self, rows: slice) -> "Rows":
        return Rows(self.panel.take(rows), {name: column[rows] for name, column in self.texts.items()})


@dataclass(frozen=True)
class Merge:
    """How readings become rows. Memory goes with the rows, however many readings each has."""

    config: Config
    numeric: Sequence[str]
    text: Sequence[str]
    sources: Sequence[str]
    statuses: frozenset[str]  # of the readings that count
    entities: frozenset[str] | None = None

    @property
    def columns(self) -> list[str]:
        return ["_arrival", "time", "entity", "_status", "_source", *self.numeric, *self.text]

    def without_text(self) -> "Merge":
        return replace(self, text=())

    def rows(self, readings: Iterable[pa.Table], start: int, end: int) -> Rows:
        """The rows from `start` up to `end`. The readings may come in any order, and include other times."""
        totals = _Totals(self)
        for group in readings:
            totals.add(group, start, end)
        return totals.rows()

    def rule(self, field: str) -> tuple[int, float]:
        if field in self.text:
            return kernel.LAST, 0.0
        declared = self.config.fields.get(field)
        if declared and declared.circular and declared.aggregate == "mean":
            return kernel.DIRECTION, float(declared.circular)
        return _AGGREGATES[declared.aggregate if declared else "mean"], 0.0


class _Totals:
    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self._rules = {name: merge.rule(name) for name in (*merge.numeric, *merge.text)}
        self._codes: dict[str, int] = {}
        self._words: dict[str, dict[str, int]] = {name: {} for name in merge.text}
        self._count = 0
        self._slots = np.full(1, -1, np.int64)
        self._keys = np.zeros((0, 2), np.int64)
        self._totals: dict[str, Floats] = {}

    def add(self, group: pa.Table, start: int, end: int) -> None:
        merge, columns = self._merge, dict(zip(group.schema.names, group.columns, strict=True))
        time = micros(columns["time"])
        counts = among(columns["_status"], merge.statuses) & (time >= start) & (time < end)
        if not counts.any():
            return
        entity, names = codes_of(columns["entity"])
        codes = [
            self._codes.setdefault(name, len(self._codes))
            if merge.entities is None or name in merge.entities
            else -1
            for name in names.to_pylist()
        ]
        row = self._find_rows(time // merge.config.window, np.where(counts, np.array(codes)[entity], -1))
        order = np.zeros((0, 2))
        for name, (how, period) in self._rules.items():
            if name not in columns or columns[name].null_count == len(group):
                continue
            if how == kernel.LAST and not len(order):
                order = self._order(time, columns)
            column = whole(columns[name])
            values = self._numbered(name, column) if name in self._words else raw_values(column, np.float64)
            kernel.accumulate(
                how, period, values, np.flatnonzero(validity(column)), row, order, self._room(name)
            )

    def _find_rows(self, window: Ints, entity: Ints) -> Ints:
        needed = self._count + len(window)
        if needed > len(self._keys):
            old = self._keys[: self._count]
            self._keys = np.empty((1 << needed.bit_length(), 2), np.int64)
            self._slots = np.full(2 * len(self._keys), -1, np.int64)
            kernel.find_rows(
                old[:, 0].copy(), old[:, 1].copy(), self._slots, self._keys, 0, np.empty(len(old), int)
            )
        row = np.empty(len(window), np.int64)
        self._count = kernel.find_rows(window, entity, self._slots, self._keys, self._count, row)
        return row

    def _room(self, name: str) -> Floats:
        old = self._totals.get(name)
        if old is None or len(old) < self._count:
            # Zeroed memory costs nothing until it is touched.
            self._totals[name] = np.zeros((len(self._keys), kernel.TOTALS))
            if old is not None:
                self._totals[name][: len(old)] = old
        return self._totals[name]

    def _order(self, time: Ints, columns: dict[str, pa.ChunkedArray]) -> Floats:
        """By time, source and arrival. Arrival between sources would depend on how runs were cut."""
        source, names = codes_of(columns["_source"])
        ranks = np.searchsorted(sorted(self._merge.sources), names.to_pylist())
        tie = ranks[source] * _ARRIVALS + micros(columns["_arrival"])
        return np.stack([(time % self._merge.config.window).astype(float), tie], axis=1)

    def _numbered(self, name: str, column: pa.Array) -> Floats:
        known = self._words[name]
        codes, words = codes_of(column)
        return np.array([known.setdefault(word, len(known)) for word in words.to_pylist()], float)[codes]

    def rows(self) -> Rows:
        merge, (window, code) = self._merge, self._keys[: self._count].T
        every_name = list(self._codes)
        used = sorted(np.flatnonzero(np.bincount(code)).tolist(), key=every_name.__getitem__)
        rank = np.zeros(len(every_name), np.int64)
        rank[used] = np.arange(len(used))
        order = np.lexsort((rank[code], window))
        values = np.ascontiguousarray(self._concluded(merge.numeric, order).T)
        words = self._concluded(merge.text, order)
        texts = {
            name: from_codes(np.nan_to_num(codes), list(self._words[name]), ~np.isnan(codes))
            for name, codes in zip(merge.text, words, strict=True)
        }
        fields = [merge.config.field(name) for name in merge.numeric]
        entities = [every_name[index] for index in used]
        return Rows(
            Panel(entities, fields, rank[code[order]], window[order] * merge.config.window, values), texts
        )

    def _concluded(self, names: Sequence[str], order: Ints) -> Floats:
        """Fields x rows."""
        values = np.empty((len(names), len(order)))
        for name, column in zip(names, values, strict=True):
            kernel.conclude(*self._rules[name], self._room(name), order, column)
        return values
