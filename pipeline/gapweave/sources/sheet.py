"""What every parser gives: records as sparse columns, not yet interpreted."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from gapweave._kernels.spans import Places
from gapweave.panel import Floats, Ints
from gapweave.sources.cells import Cells
from gapweave.sources.limits import MAX_FIELDS, TOO_MANY_FIELDS

SHOWN_BYTES = 2_000  # of a rejected record's text
MAX_COLUMNS = 2 * MAX_FIELDS  # in one sheet: room for ignored ones

# The decimal mark, or how much is known of it. With a known mark the other one may group thousands.
Decimal = Literal[".", ",", "only .", "likely .", "either"]


class Heading(NamedTuple):
    name: str
    unit: str | None = None  # as the input itself states it
    group: str | None = None  # line protocol's measurement
    is_text: bool = False  # the format says so, whatever the values look like


@dataclass(frozen=True)
class Column:
    heading: Heading
    rows: Places  # ascending; rows without a value are left out
    cells: Cells | None = None
    numbers: Floats | None = None  # NaN where a cell is no number
    typed: pa.Array | None = None  # in place of `cells`, from a format that has types

    @property
    def name(self) -> str:
        return self.heading.name

    def __getitem__(self, which: Any) -> "Column":
        return Column(
            self.heading,
            self.rows[which],
            None if self.cells is None else self.cells[which],
            None if self.numbers is None else self.numbers[which],
            None if self.typed is None else _picked(self.typed, which),
        )

    def split(self, codes: Places, count: int) -> Iterator["Column"]:
        """The cells with each code below `count`, which is at most MAX_COLUMNS."""
        order = np.argsort(np.minimum(codes, count).astype(np.int16), kind="stable")
        ordered, bounds = self[order], np.searchsorted(codes[order], np.arange(count + 1))
        return (ordered[start:stop] for start, stop in pairwise(bounds.tolist()))

    def text(self) -> pa.StringArray:
        if self.cells is not None:
            return self.cells.text()
        assert self.typed is not None
        return self.typed.cast(pa.string())


def _picked(values: pa.Array, which: Any) -> pa.Array:
    if isinstance(which, slice):
        return values[which]
    return values.filter(which) if which.dtype == bool else values.take(which)


@dataclass(frozen=True)
class Sheet:
    line: Ints  # of each record, from 0
    columns: list[Column]  # several may have one name
    faults: dict[int, str] = field(default_factory=dict)  # by row: why the record cannot be read
    raw: Cells | pa.Table | None = None  # each record as it came
    lines: int = 0  # in the input, blank ones too
    headed: bool = False  # people typed its names, so case and spaces count for little
    decimal: Decimal = "only ."

    def __len__(self) -> int:
        return len(self.line)

    def shown(self, rows: Sequence[int]) -> list[str]:
        """These records' text, for a reject."""
        if isinstance(self.raw, Cells):
            data, starts, ends = self.raw.data, self.raw.starts[rows].tolist(), self.raw.ends[rows].tolist()
            return [
                data[start : min(end, start + SHOWN_BYTES)].decode(errors="backslashreplace").rstrip("\r")
                for start, end in zip(starts, ends, strict=True)
            ]
        assert self.raw is not None
        named = list(zip(self.raw.column_names, self.raw.columns, strict=True))
        return [
            ", ".join(f"{name}={_printed(cells[row])}" for name, cells in named)[:SHOWN_BYTES] for row in rows
        ]


def _printed(cell: pa.Scalar) -> Any:
    # Python's own types cannot hold every timestamp.
    return (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell).as_py()


def loose(name: str) -> str:
    """What is left of a name without its case, its spacing and a header's comment sign."""
    folded = re.sub(
        r"(?<=\d)[\s_]+(?=\d)", "/", unicodedata.normalize("NFKC", name).casefold()
    )  # T_1_1, T_11
    return re.sub(r"[\s_]+", "", folded).removeprefix("#") or name


def respelled(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """`names`, each in the spelling of a wanted name that it alone matches loosely."""
    result = list(names)
    wanted = dict.fromkeys(wanted)
    if absent := [name for name in wanted if name not in names]:
        free: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            if name not in wanted:
                free.setdefault(loose(name), []).append(at)
        for name in absent:
            if len(places := free.pop(loose(name), [])) == 1:
                result[places[0]] = name
    return result


class SheetBuilder:
    """Collects the records of a parser that works one line at a time."""

    def __init__(self) -> None:
        self._line: list[int] = []
        self._faults: dict[int, str] = {}
        self._columns: dict[Heading, tuple[list[int], list[str]]] = {}

    def add(self, line: int, cells: Iterable[tuple[Heading, str]]) -> None:
        cells = list(cells)
        if len(self._columns) + len(cells) > MAX_COLUMNS:
            new = {heading for heading, _ in cells if heading not in self._columns}
            if len(self._columns) + len(new) > MAX_COLUMNS:
                return self.reject(line, TOO_MANY_FIELDS)
        for heading, text in cells:
            rows, texts = self._columns.get(heading) or self._columns.setdefault(heading, ([], []))
            rows.append(len(self._line))
            texts.append(text)
        return self._line.append(line)

    def reject(self, line: int, reason: str) -> None:
        self._faults[len(self._line)] = reason
        self._line.append(line)

    def sheet(self, lines: Cells) -> Sheet:
        line = np.array(self._line, np.int64)
        columns = [
            Column(heading, np.array(rows, np.int32), Cells.of(texts))
            for heading, (rows, texts) in self._columns.items()
        ]
        return Sheet(line, columns, self._faults, lines[line], len(lines))


def interleave(sheets: Sequence[Sheet], lines: Cells) -> Sheet:
    """One sheet from several that each hold some of `lines`."""
    if len(filled := [sheet for sheet in sheets if len(sheet)]) <= 1:
        only = (filled or sheets)[0]
        return replace(
            only, raw=lines if np.array_equal(only.line, np.arange(len(lines))) else lines[only.line]
        )
    line = np.concatenate([sheet.line for sheet in filled])
    order = np.argsort(line, kind="stable")
    place = np.empty(len(line), np.int32)
    place[order] = np.arange(len(line))
    columns: list[Column] = []
    faults: dict[int, str] = {}
    for sheet in filled:
        own, place = place[: len(sheet)], place[len(sheet) :]
        columns += [replace(column, rows=own[column.rows]) for column in sheet.columns]
        faults |= {int(own[row]): reason for row, reason in sheet.faults.items()}
    return Sheet(line[order], columns, faults, lines[line[order]], len(lines))


def joined(columns: Sequence[Column]) -> Column:
    """One column from several, in the order of rows. A row that several have comes several times."""
    if len(columns) == 1:
        return columns[0]
    rows = np.concatenate([column.rows for column in columns])
    read = [column.numbers for column in columns if column.numbers is not None]
    whole = Column(
        columns[0].heading, rows, None, np.concatenate(read) if len(read) == len(columns) else None
    )
    typed = [column.typed for column in columns if column.typed is not None]
    if len(typed) == len(columns) and len({values.type for values in typed}) == 1:
        whole = replace(whole, typed=pa.concat_arrays(typed))
    else:
        whole = replace(whole, cells=Cells.of(pa.concat_arrays([column.text() for column in columns])))
    return whole[np.argsort(rows, kind="stable")]


def split_lines(data: bytes) -> Cells:
    """The lines of `data`, which ends with a line feed."""
    ends = (np.frombuffer(data, np.uint8) == ord("\n")).nonzero()[0].astype(np.int32)
    return Cells(data, np.r_[np.int32(0), ends + 1][:-1], ends)
