"""InfluxDB line protocol: `measurement,tag=value field=value timestamp`."""

import re
from functools import lru_cache

from gapweave.sources.limits import LONG_LINE, MAX_LINE_BYTES
from gapweave.sources.sheet import Heading, Sheet, SheetBuilder, split_lines

# Possessive, so that no line can make a pattern backtrack.
_NAME = r"(?:[^\\ ,=]++|\\.)++"
_VALUE = r'"(?:[^\\"]++|\\.)*+"|[^ ,"]++'
_PAIR = rf"{_NAME}=(?:{_VALUE})"
_LINE = re.compile(
    rf"((?:[^\\ ,]++|\\.)++)((?:,{_NAME}={_NAME})*+) ++({_PAIR}(?:,{_PAIR})*+)(?: ++(-?\d++))?", re.ASCII
)
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_TRUTHS = dict.fromkeys(("t", "T", "True", "TRUE"), "true") | dict.fromkeys(
    ("f", "F", "False", "FALSE"), "false"
)
_TIME, _MEASUREMENT = Heading("time"), Heading("measurement", is_text=True)


def parse_line_protocol(data: bytes) -> Sheet:
    builder = SheetBuilder()
    for line, text in enumerate(data.split(b"\n")[:-1]):
        add_point(builder, line, text)
    return builder.sheet(split_lines(data))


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
