"""Finding the table in a text file: its separator, its header, and the rows around that which are no data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, takewhile

import pyarrow as pa

from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.sources.limits import MAX_LINE_BYTES, TOO_MANY_FIELDS
from gapweave.sources.numbers import marks_shown
from gapweave.sources.rows import ALIGNED, Rows, split_by_place, split_widely
from gapweave.sources.sheet import MAX_COLUMNS, Decimal, Heading, loose, respelled

HEAD_LINES = 300
TIME_NAME = re.compile(
    r"time|date|stamp|epoch|zeit|datum|fecha|heure|\bhora|^#?(ts|t|dt|yy|yyyy|yr|year|when|utc)$|[a-z]_at$",
    re.I,
)
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.I)
_DATE = re.compile(
    r"\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4}|\d\d? [a-z]{3,9} \d{4}|[a-z]{3,9} \d\d?, \d{4}", re.I
)
_LONG_TIME = re.compile(r"\d{9,}([.,]\d+)?|\d{8}[T _]\d.*|[A-Za-z]{3},? .*\d:\d\d.*")
_CLOCK = re.compile(r"\d\d?:\d\d.*|[ap]m", re.I)
_CLOCK_NAME = re.compile(r"time|zeit|uhr|clock|hour|hora|heure|hh|utc|^hr", re.I)
_SNIFFED_BYTES = 4_000


@dataclass(frozen=True)
class Layout:
    separator: str
    headings: list[Heading | None]  # None for a column of row names
    decimal: Decimal
    header: list[str] = field(default_factory=list)  # as written; empty if there is none
    preamble: list[bytes] = field(
        default_factory=list
    )  # the rows before the data, skipped wherever they recur
    time_at: int = 0
    # Of an aligned table: the words in each column, and where its heading is if values keep under it.
    words: list[int] = field(default_factory=list)
    places: list[tuple[int, int]] | None = None

    @property
    def nameless_first(self) -> bool:
        return bool(self.header) and (self.headings[0] is None or self.headings[0].name == "column1")


def sniff_separator(head: bytes) -> str:
    import clevercsv

    # The last lines are the ones most surely past any titles.
    lines = [line.rstrip(b"\r")[:_SNIFFED_BYTES] for line in head.split(b"\n") if line.strip()][-40:]
    kept = max(sum(size <= _SNIFFED_BYTES for size in accumulate(map(len, reversed(lines)))), 3)
    sample = b"\n".join(lines[-kept:]).decode(errors="replace").replace("\0", "")
    # The space inside a time, and padding, would otherwise pass for the separator.
    sample = re.sub(" +", " ", re.sub(r"(?<=\d) (?=\d\d?[:.]\d\d[:.]|\d\d?:\d\d|[AP]M\b)", "T", sample))
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|", ALIGNED]) if sample else None
    return (dialect and dialect.delimiter) or ","


def find_layout(head: bytes, source: SourceConfig, fields: Collection[str], complete: bool) -> Layout | None:
    """The layout of a table that starts with these UTF-8 lines; None if it may yet begin further down.

    A source without `time` takes the header that looks most like one, or numbers the columns.
    """
    head = b"\n".join(head.split(b"\n", HEAD_LINES)[:-1]) + b"\n"
    separator = source.separator or sniff_separator(head)
    split = Rows.split(head, separator)
    numbers = [at for at in range(len(split)) if split.filled[at] and len(split.raw(at)) <= MAX_LINE_BYTES]
    if numbers and split.filled[numbers[-1]] > MAX_COLUMNS and split.filled[numbers[0]] > MAX_COLUMNS:
        raise InputError(f"{TOO_MANY_FIELDS}.")
    rows, raws = [split.row(at)[: MAX_COLUMNS + 1] for at in numbers], [split.raw(at) for at in numbers]
    is_data = [_is_data(row) for row in rows]
    if not any(is_data) and len(rows) < (2 if complete else HEAD_LINES):
        return None
    sizes = [len(_words(row)) if separator == ALIGNED else len(row) for row in compress(rows, is_data)]
    # Rows are often short of cells, and seldom have too many.
    width = sorted(sizes)[len(sizes) * 4 // 5] if sizes else 0

    at = _header_row(rows, raws, is_data, width, source, separator)
    if at is None:
        header, first = [], next((at for at, row in enumerate(rows) if is_data[at] and _fits(row, width)), 0)
        under = []
    else:
        header, under = rows[at], list(takewhile(_describes_columns, rows[at + 1 : at + 6]))
        first = at + 1 + len(under)
        if b"\xef\xbf\xbd" not in raws[at] and "\ufffd" in "".join(header):
            raise InputError('its header is not UTF-8. Set `encoding` in the source, such as "cp1251".')
    data = [row for row, data in zip(rows[first:], is_data[first:], strict=True) if data]
    names = source.names or header or [""] * max(map(len, data), default=0)
    words: list[int] = []
    if separator == ALIGNED:
        header_text = "" if at is None or source.names else raws[at].decode(errors="replace")
        names, words = _aligned_names(names, header_text, data)
    row_names = bool(header) and not source.names and _has_row_names(names, data, sum(words))
    names, words = [""] * row_names + names, [1] * (row_names and bool(words)) + words
    if header and not source.names and separator != ALIGNED:
        names += [""] * (split.count[numbers[at or 0]] + row_names - len(names))
    headings = _headings(names, under, bool(header), source, fields)
    spelled = [heading.name if heading else None for heading in headings]
    _check_columns(source, spelled, separator)
    times = [spelled.index(name) for name in source.time_columns if name in spelled]
    places = None
    if at is not None and words and not row_names:
        full = [raw for raw, row in zip(raws[first:], rows[first:], strict=True) if len(row) == sum(words)]
        places = _places(raws[at].decode(errors="replace"), names, words, full)
    decimal = source.decimal or _decimal(data, times, separator)
    time_at = times[0] if times else 0
    # Records may come before a header that the logger repeats.
    preamble = [
        raw for raw, row in zip(raws[:first], rows, strict=False) if not _is_record(row, width, time_at)
    ]
    return Layout(separator, headings, decimal, header, preamble, time_at, words, places)


def _is_record(row: Sequence[str], width: int, time_at: int) -> bool:
    others = [cell for at, cell in enumerate(row) if cell and at != time_at]
    only_readings = bool(others) and all(map(_NUMBER.fullmatch, others))
    return len(row) > time_at and _is_time(row[time_at]) and (len(row) >= width or only_readings)


def _is_data(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if cell]
    return any(map(_is_time, cells)) or 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)


def _is_time(cell: str) -> bool:
    return bool(_DATE.match(cell) or _LONG_TIME.fullmatch(cell))


def _fits(row: Sequence[str], width: int) -> bool:
    return not row[0].startswith("#") and (2 * len(row) > width or _is_time(row[0]))


def _describes_columns(row: Sequence[str]) -> bool:
    """Whether a row under the header holds units, kinds of average or a rule."""
    if any(_is_time(cell) or (_NUMBER.fullmatch(cell) and cell != "1") for cell in row):
        return False
    return (len(row) > 1 and not row[0][:1].isdigit()) or not any(map(str.isalnum, row[0]))


def _header_row(
    rows: list[list[str]],
    raws: list[bytes],
    is_data: list[bool],
    width: int,
    source: SourceConfig,
    separator: str,
) -> int | None:
    wanted = {loose(name) for name in source.time_columns} if source.time else set()
    ranks, data_before = {}, 0
    for at, row in enumerate(rows):
        wide = split_widely(raws[at].decode(errors="replace")) if separator == ALIGNED else []
        wide = wide if len(wide) > 1 else []
        dated = any(map(_DATE.match, row))
        labels = [] if dated else [cell for cell in row + wide if not _NUMBER.fullmatch(cell)]
        named = bool(wanted) and wanted <= {loose(label) for label in labels}
        timely = any(map(TIME_NAME.search, labels)) and 2 * len(row) > width
        if named or (data_before < 2 and 2 * len(row) > width and (timely or not is_data[at])):
            misfit = max(min(len(row), len(wide or row)) - width - 1, 0)
            ranks[at] = (
                named and 2 * len(row) > width,
                timely,
                named,
                min(len(set(row) - {""}), width) - misfit,
            )
        data_before += is_data[at] and len(row) >= width > 2
    best = max(ranks, key=lambda at: ranks[at], default=None)
    if source.names and best is not None and not (ranks[best][1] or ranks[best][2]):
        return best if not any(is_data[:best]) else None
    return best and next((at for at in range(best) if _is_earlier_header(rows, at, rows[best])), best)


def _is_earlier_header(rows: list[list[str]], at: int, header: list[str]) -> bool:
    """Whether the table began here, under other columns. Its records must not pass for titles."""
    if any(_is_time(cell) or _NUMBER.fullmatch(cell) for cell in rows[at]):
        return False
    shared = {loose(name) for name in rows[at] if name} & {loose(name) for name in header}
    times = [
        column for column, name in enumerate(rows[at]) if loose(name) in shared and TIME_NAME.search(name)
    ]
    dated = (
        any(_is_time(row[column]) for column in times if column < len(row)) for row in rows[at + 1 : at + 3]
    )
    records = sum(takewhile(bool, dated))
    return records >= (1 if len(shared) > 1 else 2)


def _words(row: list[str]) -> list[int]:
    """The words in each cell of an aligned row, if a date and its clock are one cell."""
    words: list[int] = []
    for at, cell in enumerate(row):
        if at and _CLOCK.fullmatch(cell) and (_DATE.match(row[at - 1]) or cell.isalpha()):
            words[-1] += 1
        else:
            words.append(1)
    return words


def _aligned_names(names: list[str], header: str, data: list[list[str]]) -> tuple[list[str], list[int]]:
    """The names of an aligned table, and the words in each of its columns."""
    row = sorted(data, key=len)[len(data) * 4 // 5] if data else []
    words = _words(row)
    if not any(names):
        return [""] * len(words), words
    wide = split_widely(header.removeprefix("# ") if row and _is_time(row[0]) else header)
    # A comment sign, as opposed to the heading of the rows' numbers.
    if len(names) > 1 and names[0] == "#" and (len(names) > len(row) or _is_time(row[0])):
        names = names[1:]
    if len(wide) >= max(len(words), 2):  # so single spaces are inside names
        names = wide
    date_at = next((at for at, count in enumerate(words) if count > 1), None)
    if date_at is None or date_at >= len(names):
        return names, [1] * len(names)
    spanned, clock_name = words[date_at], "".join(names[date_at + 1 : date_at + 2])
    apart = _CLOCK_NAME.search(clock_name) or (not header and len(names) > len(words))
    split = [1, spanned - 1] if apart else [spanned]
    return names, [1] * date_at + split + [1] * (len(names) - date_at - len(split))


def _places(
    header: str, names: list[str], words: list[int], full_rows: list[bytes]
) -> list[tuple[int, int]] | None:
    places, end = [], 0
    for name in names:
        if (start := header.find(name, end)) < 0:
            return None
        places.append((start, end := start + len(name)))
    for raw in full_rows[:30]:
        cells = split_by_place(raw.decode(errors="replace"), places)
        if cells is None or [len(cell.split()) for cell in cells] != words:
            return None
    # Lines with single spaces can line up by chance.
    return places if any(b"  " in raw for raw in full_rows) else None


def _has_row_names(names: list[str], data: list[list[str]], words: int) -> bool:
    """Whether rows start with a cell that the header leaves out, as R and pandas can write them."""
    longer = [row[0] for row in data if len(row) == (words or len(names)) + 1]
    if 2 * len(longer) <= len(data) or len(set(longer)) < len(longer):
        return False
    return not (_is_time(longer[0]) and TIME_NAME.search(names[0]))


def _headings(
    names: list[str], under: list[list[str]], has_header: bool, source: SourceConfig, fields: Collection[str]
) -> list[Heading | None]:
    tidy = [
        " ".join(unicodedata.normalize("NFC", name).split()) or f"column{at}"
        for at, name in enumerate(names, 1)
    ]
    taken, seen = set(tidy), Counter[str]()
    for at, name in enumerate(tidy):
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}_{seen[name]}" in taken:
                seen[name] += 1
            tidy[at] = f"{name}_{seen[name]}"
    configured = [*key_columns(source)[0 if source.time else 1 :], *source.ignore, *source.columns]
    tidy = respelled(tidy, [*configured, *fields])
    units = next((row for row in under if any(map(str.isalpha, "".join(row))) and len(row) <= len(tidy)), [])
    units = units + [""] * (len(tidy) - len(units))
    headings: list[Heading | None] = [
        Heading(name, unit.strip("[]()") or None) for name, unit in zip(tidy, units, strict=True)
    ]
    if has_header and source.time and names and not names[0] and tidy[0] not in configured:
        headings[0] = None
    return headings


def key_columns(source: SourceConfig) -> list[str]:
    """The columns that say whose record it is, when, and of what."""
    return [
        *source.time_columns,
        *source.entity_columns,
        *filter(None, (source.metric, source.value, source.unit)),
    ]


def _check_columns(source: SourceConfig, names: Sequence[str | None], separator: str) -> None:
    needed = {"time": source.time_columns if source.time else [], "entity": source.entity_columns}
    for key, wanted in (
        needed | {"metric": [source.metric], "value": [source.value], "unit": [source.unit]}
    ).items():
        if absent := [name for name in wanted if name and name not in names]:
            shown = ", ".join(repr(name[:40]) for name in names[:30] if name)
            raise InputError(
                f"it has no column {absent[0]!r}, which `{key}` names. Split at {separator!r}, its columns "
                f"are {shown or 'none'}. Set `{key}`; or `names` if there is no header; or `separator` or "
                "`encoding` if those columns look wrong."
            )


def _decimal(data: list[list[str]], times: list[int], separator: str) -> Decimal:
    cells = {cell for row in data for at, cell in enumerate(row) if at not in times}
    marks = marks_shown(pa.array(list(cells), pa.string()))
    if len(marks) == 1 and separator not in marks:
        return marks.pop()
    return "either" if separator == ";" or len(marks) == 2 else "likely ."
