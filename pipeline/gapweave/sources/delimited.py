"""The rows of a text table as a sheet, given its layout."""

import codecs
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave._kernels.delimited import BAD_QUOTE, DOUBLED_QUOTE, by_column
from gapweave.errors import InputError
from gapweave.panel import Mask
from gapweave.sources.cells import Cells, as_bytes
from gapweave.sources.layout import Layout
from gapweave.sources.limits import LONG_LINE, MAX_LINE_BYTES
from gapweave.sources.rows import Rows, split_by_place, split_widely
from gapweave.sources.sheet import Column, Sheet, SheetBuilder, interleave, loose

_NOT_TEXT = "not UTF-8; set `encoding` if the whole file is in another"
_OPEN_QUOTE = "a quote is not closed"
_TOO_LONG = "more cells than the header has names; check `separator` and `names`"
_MISALIGNED = (
    "the cells of a space-separated row cannot be matched to the columns; check `separator` and `names`"
)


def parse_delimited(data: bytes, layout: Layout) -> Sheet:
    """`data` is UTF-8 and ends with a line feed."""
    rows = Rows.split(data, layout.separator)
    words = layout.words or [1] * len(layout.headings)
    wanted = (rows.filled > 0) & ~_among(rows.text, layout.preamble)
    faults = {
        LONG_LINE: rows.text.ends - rows.text.starts > MAX_LINE_BYTES,
        _NOT_TEXT: np.isin(np.arange(len(rows)), rows.text.not_utf8()),
    }
    wanted &= ~_headers(rows, wanted & ~faults[LONG_LINE] & ~faults[_NOT_TEXT], layout)
    faults[_OPEN_QUOTE] = rows.flags & BAD_QUOTE > 0
    faults[_MISALIGNED if layout.words else _TOO_LONG] = (
        rows.filled != sum(words) if layout.words else rows.filled > len(words)
    )
    faulty = np.logical_or.reduce(list(faults.values()))
    odd = SheetBuilder()
    for row in (wanted & faulty).nonzero()[0].tolist():
        reason = next(reason for reason, rows_with in faults.items() if rows_with[row])
        if reason == _MISALIGNED and (texts := _realigned(rows.raw(row).decode(), layout)):
            odd.add(row, [(name, cell) for name, cell in zip(layout.headings, texts, strict=True) if name])
        else:
            odd.reject(row, reason)

    sound = (wanted & ~faulty).nonzero()[0]
    bounds, found = np.zeros(len(words), np.int32), np.empty((3, len(rows.cells)), np.int32)
    column_of = np.repeat(np.arange(len(words), dtype=np.int32), words)
    by_column(
        rows.first[sound], rows.filled[sound], column_of, rows.cells.starts, rows.cells.ends, bounds, found
    )
    columns, doubled = [], (rows.flags & DOUBLED_QUOTE).any()
    for heading, (start, end) in zip(layout.headings, pairwise([0, *bounds.tolist()]), strict=True):
        if heading:
            cells = Cells(data, found[1, start:end], found[2, start:end])
            cells = Cells.of(pc.replace_substring(cells.text(), '""', '"')) if doubled else cells
            columns.append(Column(heading, found[0, start:end], cells))
    sheet = interleave([Sheet(sound, columns), odd.sheet(rows.text)], rows.text)
    lines = int(rows.line[-1]) + data.count(b"\n", rows.text.starts[-1])
    return replace(
        sheet, line=rows.line[sheet.line].astype(np.int64), lines=lines, headed=True, decimal=layout.decimal
    )


def _among(rows: Cells, texts: list[bytes]) -> Mask:
    """Which rows are one of `texts`. Joined files repeat their header, and its byte-order mark."""
    known = [mark + text + end for text in texts for end in (b"", b"\r") for mark in (b"", codecs.BOM_UTF8)]
    found = np.isin(rows.ends - rows.starts, [len(text) for text in known])
    if found.any():
        same = pc.is_in(rows[found].text().view(pa.binary()), pa.array(known))
        found[found] = same.to_numpy(zero_copy_only=False)
    return found


def _headers(rows: Rows, wanted: Mask, layout: Layout) -> Mask:
    """The rows that give the header again. One with other columns would misname all that follows."""
    found = np.zeros(len(rows), bool)
    time = layout.headings[layout.time_at] if layout.header else None
    if time is None:
        return found
    cell = rows.first + np.minimum(sum(layout.words[: layout.time_at]) or layout.time_at, rows.count - 1)
    letter = as_bytes(rows.cells.data)[rows.cells.starts[cell]]
    suspects = (wanted & ((letter < ord("0")) | (letter > ord("9")))).nonzero()[0]
    named = pc.match_substring(rows.text[suspects].text(), time.name.lstrip("# "), ignore_case=True)
    header = [loose(name) for name in layout.header]
    for row in suspects[named.to_numpy(zero_copy_only=False)].tolist():
        names = [loose(name) for name in rows.row(row)]
        found[row] = names == header
        if (
            not found[row]
            and loose(time.name) in names
            and len(names) > 1
            and all(name[:1].isalpha() for name in names)
        ):
            start = rows.raw(row)[:80].decode(errors="replace")
            raise InputError(f"a second header, with other columns, starts {start!r}. Split the file there.")
    return found


def _realigned(line: str, layout: Layout) -> list[str] | None:
    """The cells of an aligned row with blanks for gaps, or with spaces inside a cell."""
    if len(cells := split_widely(line)) == len(layout.headings):
        return cells
    return split_by_place(line, layout.places) if layout.places else None
