"""InfluxDB line protocol: `measurement,tag=value field=value timestamp`."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.sources.cells import Cells
from gapweave.sources.limits import LONG_LINE, MAX_LINE_BYTES
from gapweave.sources.sheet import MAX_COLUMNS, Column, Heading, Sheet, SheetBuilder, interleave, split_lines

# Possessive, so that no line can make a pattern backtrack.
_NAME = r"(?:[^\\ ,=]++|\\.)++"
_VALUE = r'"(?:[^\\"]++|\\.)*+"|[^ ,"]++'
_PAIR = rf"{_NAME}=(?:{_VALUE})"
_LINE = re.compile(
    rf"((?:[^\\ ,]++|\\.)++)((?:,{_NAME}={_NAME})*+) ++({_PAIR}(?:,{_PAIR})*+)(?: ++(-?\d++))?", re.ASCII
)
_WORD = r'[^\x00-\x20\\,="#]+'
_READING = rf"{_WORD}=-?(?:\d+[iu]|[\d.]+(?:[eE][+-]?\d+)?)"
_PLAIN_LINE = rf"^{_WORD}(?:,{_WORD}={_WORD})* {_READING}(?:,{_READING})* -?\d+\r?$"
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_TRUTHS = dict.fromkeys(("t", "T", "True", "TRUE"), "true") | dict.fromkeys(
    ("f", "F", "False", "FALSE"), "false"
)
_TIME, _MEASUREMENT = Heading("time"), Heading("measurement", is_text=True)


def parse_line_protocol(data: bytes) -> Sheet:
    lines = split_lines(data)
    text = lines.text()
    plain = pc.match_substring_regex(text.view(pa.binary()), _PLAIN_LINE).to_numpy(zero_copy_only=False)
    plain &= lines.ends - lines.starts <= MAX_LINE_BYTES
    plain[lines.not_utf8()] = False
    columns = _plain_columns(text.filter(plain)) if plain.any() else []
    if columns is None:
        plain[:], columns = False, []
    odd = SheetBuilder()
    for line in (~plain).nonzero()[0].tolist():
        add_point(odd, line, data[lines.starts[line] : lines.ends[line]])
    return interleave([Sheet(plain.nonzero()[0], columns, lines=len(lines)), odd.sheet(lines)], lines)


def _plain_columns(lines: pa.Array) -> list[Column] | None:
    """The columns of lines with a timestamp, only numbers, and no escapes; None if there are too many."""
    parts = pc.split_pattern(pc.ascii_rtrim(lines, "\r"), " ")
    series, fields, times = (pc.list_element(parts, at) for at in range(3))
    series = pc.split_pattern(series, ",")
    measurements, every = pc.list_element(series, 0), np.arange(len(lines), dtype=np.int32)
    columns = [Column(_TIME, every, Cells.of(times)), Column(_MEASUREMENT, every, Cells.of(measurements))]
    groups = pc.dictionary_encode(measurements)
    for lists, are_tags in ((pc.list_slice(series, 1), True), (pc.split_pattern(fields, ","), False)):
        rows = pc.list_parent_indices(lists).to_numpy().astype(np.int32)
        pairs = pc.split_pattern(lists.flatten(), "=")
        keys, values = pc.dictionary_encode(pc.list_element(pairs, 0)), pc.list_element(pairs, 1)
        codes = keys.indices.to_numpy().astype(np.int64)
        if not are_tags:
            codes += len(keys.dictionary) * groups.indices.to_numpy()[rows].astype(np.int64)
            values = pc.ascii_rtrim(values, "iu")
        kinds = pc.dictionary_encode(codes)
        if len(columns) + len(kinds.dictionary) > MAX_COLUMNS:
            return None
        pooled = Column(_TIME, rows, Cells.of(values))
        for code, column in zip(
            kinds.dictionary.to_pylist(),
            pooled.split(kinds.indices.to_numpy(), len(kinds.dictionary)),
            strict=True,
        ):
            group, key = divmod(code, len(keys.dictionary))
            owner = None if are_tags else groups.dictionary[group].as_py()
            columns.append(
                replace(column, heading=Heading(keys.dictionary[key].as_py(), None, owner, are_tags))
            )
    return columns


def is_point(text: bytes) -> bool:
    return _LINE.fullmatch(text.decode(errors="replace").strip()) is not None


def add_point(builder: SheetBuilder, line: int, raw: bytes) -> None:
    if len(raw) > MAX_LINE_BYTES:
        return builder.reject(line, LONG_LINE)
    try:
        text = raw.decode().strip()
    except UnicodeDecodeError:
        return builder.reject(line, "not UTF-8, as line protocol must be")
    if not text or text.startswith("#"):
        return None
    if not (match := _LINE.fullmatch(text)):
        return builder.reject(line, "not line protocol: `measurement,tag=value field=value timestamp`")
    measurement, tags, fields, time = match.groups()
    cells = [(_TIME, time)] if time else []
    cells += _series(measurement, tags)
    for name, value in _FIELD.findall(fields):
        if value[0] == '"':
            value = re.sub(r'\\([\\"])', r"\1", value[1:-1])
        elif value[-1] in "iu" and value[:-1].lstrip("-").isdigit():
            value = value[:-1]
        else:
            value = _TRUTHS.get(value, value)
        cells.append((_heading(name, measurement), value))
    return builder.add(line, cells)


def _unescaped(name: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", name)


@lru_cache(4096)
def _heading(name: str, measurement: str) -> Heading:
    return Heading(_unescaped(name), group=_unescaped(measurement))


@lru_cache(1024)
def _series(measurement: str, tags: str) -> tuple[tuple[Heading, str], ...]:
    pairs = [
        (Heading(_unescaped(name), is_text=True), _unescaped(value)) for name, value in _TAG.findall(tags)
    ]
    return (_MEASUREMENT, _unescaped(measurement)), *pairs
