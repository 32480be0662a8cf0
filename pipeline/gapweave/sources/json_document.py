"""A file that is one JSON value: an array of records, a SenML pack, or an object of records or columns."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gapweave.errors import InputError
from gapweave.sources import senml
from gapweave.sources.cells import Cells
from gapweave.sources.json_lines import DECODER, Pairs, load_json, parse_json_lines
from gapweave.sources.layout import TIME_NAME
from gapweave.sources.limits import MAX_NESTING, TOO_DEEP
from gapweave.sources.sheet import Sheet, SheetBuilder

_RECORDS_A_SHEET = 50_000
_PACK_SAMPLE = 100  # records that show whether an array is SenML
_SKIMMER = json.JSONDecoder(parse_int=len)  # only finds where a value ends
_NOT_BLANK = re.compile(r"\S")


def holds_lines(head: bytes, is_all: bool) -> bool:
    """Whether a file that starts like this has a value on each line, as opposed to one in all."""
    lines = [line for line in head.split(b"\n", 50)[:50] if line.strip()]
    if len(lines) == 1:
        # One object with nothing to unwrap may be the first line of many.
        return is_all and b"[" not in lines[0]
    if not lines or lines[0].strip() in (b"[", b"{"):
        return not lines
    return 2 * sum(map(_is_whole, lines)) >= len(lines) and not lines[0].rstrip().endswith(b",")


def _is_whole(line: bytes) -> bool:
    try:
        return isinstance(load_json(line), list)
    except ValueError:
        return False


def parse_document(data: bytes, time_column: str) -> Iterator[Sheet]:
    """Its records, numbered in order in place of lines."""
    try:
        texts = list(_record_texts(data.decode(), time_column))
        is_pack = senml.is_pack(_objects(texts[:_PACK_SAMPLE]))
        records = [DECODER.decode(text) for text in texts] if is_pack else []
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8, as JSON must be. Set `encoding` in the source.") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f'it is not valid JSON: {error}. For one record a line, set `format = "jsonl"`.'
        ) from None
    except RecursionError:
        raise InputError(f"{TOO_DEEP}.") from None
    if is_pack and all(isinstance(record, Pairs) for record in records):
        builder = SheetBuilder()
        senml.add_pack(builder, range(len(records)), records, None)
        yield builder.sheet(Cells.of(texts))
        return
    for start in range(0, len(texts), _RECORDS_A_SHEET):
        yield parse_json_lines("\n".join([*texts[start : start + _RECORDS_A_SHEET], ""]).encode())


def _objects(texts: list[str]) -> list[Pairs]:
    return [value for value in map(DECODER.decode, texts) if isinstance(value, Pairs)]


def _record_texts(text: str, time_column: str) -> Iterator[str]:
    """Each record on one line. Several values may follow each other, as `jq` prints them."""
    at = _skip(text, 0)
    while at < len(text):
        if text[at] != "[":
            value, at = DECODER.raw_decode(text, at)
            yield from (_written(record, 0) for record in _records(value, time_column))
        else:
            # An item at a time, so that a large array is never held as objects.
            while text[(at := _skip(text, at + 1)) : at + 1] != "]":
                end = _SKIMMER.raw_decode(text, at)[1]
                yield text[at:end].replace("\n", "")
                if text[(at := _skip(text, end)) : at + 1] == "]":
                    break
                if text[at : at + 1] != ",":
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at += 1
        at = _skip(text, at)


def _skip(text: str, at: int) -> int:
    found = _NOT_BLANK.search(text, at)
    return found.start() if found else len(text)


def _records(value: Any, time_column: str) -> list[Any]:
    if not isinstance(value, Pairs):
        return [value]
    shared = [(key, item) for key, item in value if not isinstance(item, list)]
    parts = (value, *(item for _, item in value if isinstance(item, Pairs)))
    lists = [item for _, item in value if type(item) is list and item and isinstance(item[0], Pairs)]
    lists = lists or list(filter(None, map(_transposed, parts)))
    if len(lists) != 1 or (time_column in dict(value) and time_column not in dict(lists[0][0])):
        return [value]
    # What the wrapper says, such as the device, holds for each record that does not say otherwise.
    return [
        Pairs([*item, *(pair for pair in shared if pair[0] not in dict(item))])
        if isinstance(item, Pairs)
        else item
        for item in lists[0]
    ]


def _transposed(value: Pairs) -> list[Pairs]:
    """The records of an object that has a list for each column, one of them the time."""
    columns = [
        (key, item) for key, item in value if type(item) is list and item and not isinstance(item[0], list)
    ]
    if len({len(item) for _, item in columns}) != 1 or not any(TIME_NAME.search(key) for key, _ in columns):
        return []
    return [Pairs((key, item[row]) for key, item in columns) for row in range(len(columns[0][1]))]


def _written(value: Any, depth: int) -> str:
    if isinstance(value, senml.Number):
        return value
    if not isinstance(value, list):
        return json.dumps(value)
    if depth > 2 * MAX_NESTING:
        raise RecursionError
    if isinstance(value, Pairs):
        return "{" + ",".join(f"{json.dumps(key)}:{_written(item, depth + 1)}" for key, item in value) + "}"
    return "[" + ",".join(_written(item, depth + 1) for item in value) + "]"
