"""Records that are handed over: dicts and frames from `push`, and a broker's messages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from gapweave.config import Config
from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.frames import is_frame, library_of, to_arrow
from gapweave.panel import Ints
from gapweave.sources import line_protocol
from gapweave.sources.assemble import Assembler
from gapweave.sources.catalog import Catalog
from gapweave.sources.cells import Cells
from gapweave.sources.json_lines import load_json, parse_json_lines, scan_json_lines
from gapweave.sources.layout import key_columns
from gapweave.sources.limits import LONG_LINE, MAX_LINE_BYTES, MAX_NESTING, TOO_DEEP
from gapweave.sources.records import Records
from gapweave.sources.senml import spelled
from gapweave.sources.shape import shape
from gapweave.sources.sheet import Column, Heading, Sheet, SheetBuilder, interleave, loose
from gapweave.sources.typed import sheet_of

_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


class Decoder:
    def __init__(self, config: Config, source: SourceConfig, catalog: Catalog) -> None:
        self._source, self._catalog = source, catalog
        self._pushes = Assembler(source, catalog, "push")
        self._messages = Assembler(source, catalog, "message")

    def records(self, data: Any, now_us: int) -> Records:
        """A record for each dict, or row of a frame. Unless `time` is set, one without gets `now_us`."""
        try:
            shaped = shape(_frame_sheet(data) if is_frame(data) else _dict_sheet(list(data)), self._source)
            arrivals = None
            if self._source.time is None and not shaped.stamps.given.all():
                arrivals = np.full(len(shaped), now_us)
                self._tell_of_arrival_times()
            return self._pushes.records(shaped, "push", 1, arrivals)
        except InputError as error:
            raise InputError(f"Cannot take what was pushed to {self._source.name!r}: {error}") from None

    def messages(
        self,
        payloads: Sequence[bytes],
        arrival_us: int | Sequence[int] | Ints,
        extra: Mapping[str, Sequence[str]],
    ) -> Records:
        """The records in JSON, SenML, line protocol or bare values. `line` is each one's message, from 1.

        `extra` has further columns, with a value for each message.
        """
        arrivals = np.broadcast_to(np.asarray(arrival_us, np.int64), len(payloads))
        sheet = _message_sheet(payloads, arrivals, self._source)
        every = np.arange(len(sheet), dtype=np.int32)
        columns = [column for column in sheet.columns if column.name not in extra]
        if fields := extra.get(self._source.metric or ""):
            columns = self._under_their_field(columns, np.array(list(fields))[sheet.line])
        columns += [
            Column(Heading(name, is_text=True), every, Cells.of(own)[sheet.line])
            for name, own in extra.items()
        ]
        shaped = shape(replace(sheet, columns=columns), self._source)
        if not all(given or row in sheet.faults for row, given in enumerate(shaped.stamps.given.tolist())):
            self._tell_of_arrival_times()
        origin = self._source.mqtt.topic if self._source.mqtt else "message"
        return self._messages.records(shaped, origin, 1, arrivals[sheet.line])

    def _under_their_field(self, columns: list[Column], fields: np.ndarray) -> list[Column]:
        """In a message with no value, keys belong to its topic's field: `acc.x` is not `gyro.x`."""
        source, valued = self._source, np.zeros(len(fields), bool)
        for column in columns:
            valued[column.rows] |= loose(column.name) == loose(source.value or "")
        if valued.all():
            return columns
        shared, named = {loose(name) for name in (*key_columns(source), *source.ignore)}, []
        for column in columns:
            alone = ~valued[column.rows] & (loose(column.name) not in shared and not column.heading.is_text)
            named.append(column[~alone])
            for field in np.unique(fields[column.rows[alone]]).tolist():
                heading = column.heading._replace(name=f"{field}.{column.name}")
                named.append(replace(column[alone & (fields[column.rows] == field)], heading=heading))
        return named

    def _tell_of_arrival_times(self) -> None:
        name, columns = self._source.name, " and ".join(map(repr, self._source.time_columns))
        self._catalog.tell(
            f"arrival {name}",
            f"Records of the source {name!r} with no {columns} get the time of their arrival. If they "
            "carry a time under another name, set `time`.",
        )


def _frame_sheet(frame: Any) -> Sheet:
    try:
        if library_of(frame) == "pandas" and frame.index.name is None and frame.index.dtype.kind == "M":
            frame = frame if "time" in frame.columns else frame.rename_axis("time")
        return sheet_of(to_arrow(frame))
    except (pa.ArrowException, OverflowError) as error:
        if library_of(frame) != "pandas":
            raise InputError(f"{error}.") from None
        # A column that mixes numbers and words has no Arrow type.
        return _dict_sheet((frame.reset_index() if any(frame.index.names) else frame).to_dict("records"))


def _dict_sheet(records: list[Any]) -> Sheet:
    faults: dict[int, str] = {}
    try:
        if not set(map(type, records)) <= {dict}:
            raise TypeError
        lines = list(map(_dumps, records))
    except TypeError:
        lines = [_line(record, row, faults) for row, record in enumerate(records)]
    sheet, with_null = scan_json_lines(b"".join(lines))
    # orjson writes infinity as null, which would pass for a gap and leave no reject.
    if infinite := [row for row in with_null.tolist() if row not in faults and _has_infinity(records[row])]:
        for row in infinite:
            lines[row] = _line(records[row], row, faults)
        sheet = parse_json_lines(b"".join(lines))
    return replace(sheet, faults=sheet.faults | faults) if faults else sheet


def _has_infinity(values: Any) -> bool:
    for value in values.values() if isinstance(values, Mapping) else values:
        if type(value) is float or isinstance(value, np.floating):
            if math.isinf(value):
                return True
        elif (
            value is not None and isinstance(value, (dict, list, tuple, np.ndarray)) and _has_infinity(value)
        ):
            return True
    return False


def _line(record: Any, row: int, faults: dict[int, str]) -> bytes:
    try:
        if not isinstance(record, Mapping):
            raise ValueError("not a dict")
        return _dumps(_plain(record, 1))
    except (TypeError, ValueError) as error:
        faults[row] = str(error)
        return _dumps(ascii(record) if str(error) != TOO_DEEP else "...")


def _plain(value: Any, depth: int) -> Any:
    """`value` in the types that JSON has."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, (Mapping, list, tuple, np.ndarray)):
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        if isinstance(value, Mapping):
            return {str(key): _plain(item, depth + 1) for key, item in value.items()}
        return [_plain(item, depth + 1) for item in value]
    if str(value) in ("<NA>", "NaT"):
        return None
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # As text, which holds any number of digits, and infinity.
    return str(value) if not isinstance(value, (float, Decimal)) or value == value else None


def _message_sheet(payloads: Sequence[bytes], arrivals: Ints, source: SourceConfig) -> Sheet:
    others, lines, documents = SheetBuilder(), [], []
    for at, payload in enumerate(payloads):
        text = payload.removeprefix(b"\xef\xbb\xbf").strip()
        lines.append(text.replace(b"\n", b" "))
        is_json = text[:1] in (b"{", b"[") and source.format != "lp"
        documents.append(lines[-1] if is_json else b"")
        if is_json:
            continue
        if len(text) > MAX_LINE_BYTES or not text:
            others.reject(at, LONG_LINE if text else "the message is empty")
        elif source.format == "lp" or any(map(line_protocol.is_point, text.split(b"\n"))):
            for point in text.split(b"\n"):
                line_protocol.add_point(others, at, point)
        else:
            _add_bare(others, at, text, source.value or "value")
    ends = np.cumsum([len(line) + 1 for line in lines], dtype=np.int32) - 1
    texts = Cells(b"\n".join([*lines, b""]), np.r_[np.int32(0), ends + 1][:-1], ends)
    return interleave([parse_json_lines(b"\n".join([*documents, b""]), arrivals), others.sheet(texts)], texts)


def _add_bare(builder: SheetBuilder, line: int, payload: bytes, name: str) -> None:
    try:
        builder.add(
            line, [(Heading(name), spelled(load_json(payload)) if payload[:1] == b'"' else payload.decode())]
        )
    except ValueError:
        builder.reject(line, "not JSON, line protocol or a value in UTF-8")
