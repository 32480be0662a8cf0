"""JSON lines: a scanner for ordinary objects, and a full parser for every other line."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gapweave._kernels import json_lines as kernel
from gapweave._kernels.spans import Places
from gapweave.panel import Ints
from gapweave.sources import senml
from gapweave.sources.cells import Cells, as_bytes
from gapweave.sources.limits import LONG_LINE, MAX_LINE_BYTES, MAX_NESTING, TOO_DEEP
from gapweave.sources.sheet import MAX_COLUMNS, Column, Heading, Sheet, SheetBuilder, interleave


class Pairs(list[tuple[str, Any]]):
    """An object's members in order, so that a repeated key loses no value."""


# Numbers stay as written, so that an id or an epoch in nanoseconds keeps every digit.
DECODER = json.JSONDecoder(
    parse_float=senml.Number, parse_int=senml.Number, parse_constant=str, object_pairs_hook=Pairs
)


def parse_json_lines(data: bytes, arrivals: Ints | None = None) -> Sheet:
    """`data` ends with a line feed. SenML's relative times count from each line's arrival, in µs."""
    return scan_json_lines(data, arrivals)[0]


def scan_json_lines(data: bytes, arrivals: Ints | None = None) -> tuple[Sheet, Places]:
    """The sheet, and the lines that may hold a null."""
    view = as_bytes(data)
    keys = np.zeros((MAX_COLUMNS if len(data) > MAX_COLUMNS else len(data) + 1, 7), np.int32)
    found = np.empty((len(data) // 2 + 1, 4), np.int32)  # only the pages used are ever mapped
    lines = np.empty((np.count_nonzero(view == ord("\n")), 2), np.int32)
    key_count, cell_count = kernel.scan(view, MAX_LINE_BYTES, MAX_NESTING, keys, found, lines)
    keys, found, ends, verdicts = keys[:key_count], found[:cell_count], lines[:, 0].copy(), lines[:, 1]
    starts = np.zeros(len(ends), np.int32)
    starts[1:] = ends[:-1] + 1
    text = Cells(data, starts, ends)
    if damaged := text.not_utf8():
        verdicts[damaged] = kernel.ODD
        found = found[verdicts[found[:, 1]] != kernel.ODD]

    scanned = (verdicts != kernel.BLANK) & (verdicts != kernel.ODD)
    grouped = np.empty((3, len(found)), np.int32)
    kernel.group(found, np.cumsum(scanned, dtype=np.int32) - 1, keys, grouped)
    columns, names, start = [], [""], 0
    for parent, name_start, name_end, _, end, escaped, _ in keys[1:].tolist():
        name = str(name_end) if name_start < 0 else data[name_start:name_end].decode(errors="replace")
        name = orjson.loads(f'"{name}"') if "\\" in name else name
        names.append(f"{names[parent]}.{name}" if parent else name)
        if end > start:
            cells = Cells(data, grouped[1, start:end], grouped[2, start:end])
            cells = _unescaped(cells) if escaped else cells
            columns.append(Column(Heading(names[-1]), grouped[0, start:end], cells))
        start = end

    with_null = (verdicts >= kernel.WITH_NULL).nonzero()[0].astype(np.int32)
    if scanned.all():
        return Sheet(np.arange(len(text)), columns, {}, text, len(text)), with_null
    odd = SheetBuilder()
    for line in (verdicts == kernel.ODD).nonzero()[0].tolist():
        add_json(
            odd, line, data[starts[line] : ends[line]], None if arrivals is None else int(arrivals[line])
        )
    sheets = [Sheet(scanned.nonzero()[0], columns, lines=len(text)), odd.sheet(text)]
    return interleave(sheets, text), with_null


def _unescaped(cells: Cells) -> Cells:
    coded = pc.dictionary_encode(cells.text())
    quoted = '","'.join(coded.dictionary.to_pylist())
    return Cells.of(pa.array(orjson.loads(f'["{quoted}"]'), pa.string()).take(coded.indices))


def load_json(text: bytes) -> Any:
    """Any JSON value. The ValueError for anything else is a reject's reason."""
    try:
        return DECODER.decode(text.decode("utf-8-sig").strip(" \t\r\n\0\x1e"))
    except UnicodeDecodeError:
        raise ValueError(
            "not UTF-8, as JSON must be; set `encoding` if the whole file is in another"
        ) from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}"
        ) from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def add_json(builder: SheetBuilder, line: int, text: bytes, now: int | None) -> None:
    """Add the records of one JSON value: an object, an array of objects, or a SenML pack."""
    try:
        if len(text) > MAX_LINE_BYTES:
            raise ValueError(LONG_LINE)
        add_value(builder, line, load_json(text), now)
    except ValueError as error:
        builder.reject(line, str(error))


def add_value(builder: SheetBuilder, line: int, value: Any, now: int | None) -> None:
    items = value if type(value) is list and value else [value]
    if type(value) is list and all(isinstance(item, Pairs) for item in items) and senml.is_pack(items):
        return senml.add_pack(builder, [line] * len(items), items, now)
    for item in items:
        add_object(builder, line, item)
    return None


def add_object(builder: SheetBuilder, line: int, value: Any) -> None:
    try:
        if not isinstance(value, Pairs):
            raise ValueError("not a JSON object")
        builder.add(line, _flattened(value, None, 1))
    except ValueError as error:
        builder.reject(line, str(error))


def _flattened(value: list[Any], path: str | None, depth: int) -> Iterator[tuple[Heading, str]]:
    if depth > MAX_NESTING:
        raise ValueError(TOO_DEEP)
    for key, item in value if isinstance(value, Pairs) else enumerate(value):
        name = str(key) if path is None else f"{path}.{key}"
        if isinstance(item, list):
            yield from _flattened(item, name, depth + 1)
        elif item is not None and not (type(item) is str and item == "NaN"):
            yield Heading(senml.whole(name)), senml.spelled(item)
