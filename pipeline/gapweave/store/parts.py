"""A table's Parquet files: writing one, and reading only what a question needs."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gapweave.arrow import EARLIEST, LATEST, conform, extent, micros
from gapweave.panel import Ints
from gapweave.store.folder import Folder

_GROUP_ROWS = 65_536
_COUNTERS = ("time", "_arrival", "_line")


@dataclass(frozen=True)
class Part:
    """One file, or rows that are not in one yet. `first` and `last` bound the times of its rows."""

    name: str | None
    rows: int
    size: int
    first: int
    last: int
    last_arrival: int
    cached: tuple["Part", ...] = field(default=(), compare=False)  # the same rows, in memory
    table: pa.Table | None = field(default=None, compare=False)

    @classmethod
    def in_memory(cls, table: pa.Table) -> "Part":
        first, last = extent(table["time"])
        arrival = extent(table["_arrival"])[1] if "_arrival" in table.schema.names else -1
        return cls(None, len(table), table.get_total_buffer_size(), first, last, arrival, table=table)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "cached": ()}  # a worker reads the file


@dataclass(frozen=True)
class Selection:
    """Which rows are wanted. A scan may give others too, from the same row groups."""

    start: int = EARLIEST
    end: int = LATEST
    since_arrival: int = -1
    times: Ints | None = None  # ascending

    def may_match(self, first: int, last: int, last_arrival: int) -> bool:
        if last_arrival < self.since_arrival:
            return False
        if self.times is not None:
            return bool(np.searchsorted(self.times, first) < np.searchsorted(self.times, last, "right"))
        # Rows with no time have an empty extent, which only a selection of all times matches.
        return (self.start, self.end) == (EARLIEST, LATEST) or (first < self.end and last >= self.start)


EVERYTHING = Selection()


@dataclass(frozen=True)
class View:
    """A table as of one moment. It pickles, so that a worker can read it."""

    folder: Folder
    parts: Sequence[Part]

    def only(self, wanted: Selection) -> "View":
        parts = [part for part in self.parts if wanted.may_match(part.first, part.last, part.last_arrival)]
        return View(self.folder, parts)

    def scan(
        self, wanted: Selection = EVERYTHING, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Row groups that may hold wanted rows, with those of `columns` that they have."""
        for part in self.only(wanted).parts:
            if part.cached:
                yield from View(self.folder, part.cached).scan(wanted, columns)
            elif part.table is not None:
                yield part.table if columns is None else part.table.select(_among(part.table.schema, columns))
            elif part.name is not None:
                yield from self._scan_file(part.name, wanted, columns)

    def between(self, start: int, end: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Exactly the rows from `start` up to `end`."""
        for group in self.scan(Selection(start, end), columns):
            time = micros(group["time"])
            inside = (time >= start) & (time < end)
            if inside.any():
                yield group if inside.all() else group.filter(inside)

    def _scan_file(self, name: str, wanted: Selection, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with self.folder.open(name) as source:
            metadata = pq.read_metadata(source)
            leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            file = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts)
            paths = [leaf.path for leaf in leaves]
            present = None if columns is None else _among(file.schema_arrow, columns)
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                first, last = _group_extent(group, paths, "time")
                if wanted.may_match(first, last, max(_group_extent(group, paths, "_arrival")[1], -1)):
                    table = file.read_row_group(index, present)
                    # Parquet takes "a" as a prefix that also names the column "a.b".
                    yield table if present is None else table.select(present)


def _among(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    names = set(schema.names)
    return [name for name in columns if name in names]


def _group_extent(group: pq.RowGroupMetaData, paths: list[str], column: str) -> tuple[int, int]:
    if column not in paths:
        return LATEST, EARLIEST
    statistics = group.column(paths.index(column)).statistics
    if statistics is None:
        return EARLIEST, LATEST
    return (statistics.min_raw, statistics.max_raw) if statistics.has_min_max else (LATEST, EARLIEST)


def write_part(folder: Folder, tables: Sequence[pa.Table]) -> Part:
    """Write rows as one file, near enough to time order that a scan can skip most of it."""
    table = _concatenate(tables)
    whole = Part.in_memory(table)
    if len(table) > _GROUP_ROWS:
        extents = [extent(table["time"].slice(at, _GROUP_ROWS)) for at in range(0, len(table), _GROUP_ROWS)]
        if sum(max(last - first, 0) for first, last in extents) > 1.5 * (whole.last - whole.first):
            table = table.take(pc.sort_indices(table["time"]))
    names = table.schema.names
    name = f"part-{uuid.uuid4()}.parquet"
    with folder.create(name) as file:
        pq.write_table(
            table,
            file,
            row_group_size=_GROUP_ROWS,
            use_dictionary=[column.name for column in table.schema if pa.types.is_dictionary(column.type)],
            column_encoding={column: "DELTA_BINARY_PACKED" for column in _COUNTERS if column in names},
            write_statistics=[column for column in _COUNTERS if column in names],
            store_schema=False,  # so that other readers see strings, as the Delta schema says
            write_batch_size=16_384,
        )
        size = file.tell()
    return replace(whole, name=name, size=size, table=None)


def _concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    schema = pa.schema({column.name: column.type for table in tables for column in table.schema})
    # Parquet falls back to plain encoding when a column's dictionary changes.
    return pa.concat_tables(conform(table, schema) for table in tables).unify_dictionaries()
