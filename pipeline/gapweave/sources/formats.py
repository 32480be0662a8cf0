"""Which parser a file needs, and the pure work of parsing one piece."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

import pyarrow as pa

from gapweave.columns import ROW_COLUMNS
from gapweave.config.sources import Format, SourceConfig
from gapweave.errors import InputError
from gapweave.sources.delimited import parse_delimited
from gapweave.sources.encoding import TextForm
from gapweave.sources.json_document import holds_lines, parse_document
from gapweave.sources.json_lines import parse_json_lines
from gapweave.sources.layout import Layout, find_layout
from gapweave.sources.limits import MAX_DOCUMENT_BYTES
from gapweave.sources.line_protocol import parse_line_protocol
from gapweave.sources.pieces import Stream
from gapweave.sources.shape import Shaped, shape
from gapweave.sources.sheet import Sheet
from gapweave.sources.typed import read_batches, sheet_of

HEAD_BYTES = 1 << 18
_EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".json", ".senml", ".sensml"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    ".lp": "lp",
}
_OTHER_KINDS = {b"PK\3\4": "a workbook or a zip archive", b"\xd0\xcf\x11\xe0": "a workbook"}


def is_export(path: Path, head: bytes) -> bool:
    """Whether a file is a fused table of ours, whose fills must not come back as readings."""
    if not head.startswith(b"PAR1"):
        names = head[:100].decode("utf-8-sig", "replace").replace('"', "").split(",")
        return tuple(names[:4]) == ROW_COLUMNS[:4]
    from pyarrow import parquet

    try:
        return tuple(parquet.read_schema(path).names[:4]) == ROW_COLUMNS[:4]
    except (pa.ArrowException, OSError):
        return False


@dataclass(frozen=True)
class Reader:
    """How to read one file. It pickles."""

    format: Format  # "json" is one whole value; SenML is read as JSON
    text: TextForm
    layout: Layout | None = None

    @classmethod
    def of(
        cls, name: str, head: bytes, source: SourceConfig, fields: Collection[str] = (), final: bool = True
    ) -> "Reader | None":
        """For the file that starts with `head`; None for a table that has no records yet."""
        if kind := _OTHER_KINDS.get(head[:4]):
            raise InputError(f"it is {kind}. Save or unpack it as CSV.")
        # A rotated file has its extension before a number.
        extensions = [_EXTENSIONS.get(suffix.lower()) for suffix in reversed(PurePath(name).suffixes)]
        by_content: Format = "jsonl" if head.lstrip()[:1] == b"{" else "csv"
        format: Format = source.format or next((known for known in extensions if known), by_content)
        if format in ("parquet", "arrow"):
            return cls(format, TextForm("utf-8", "\n"))
        text = TextForm.of(head, source.encoding, format == "csv")
        lines = text.lines(head)
        indented = not source.format and format == "jsonl" and re.match(rb'\s*(\[\s*\n|\{\s*\n\s+")', lines)
        if format in ("json", "senml") or indented:
            return cls("jsonl" if holds_lines(lines, len(head) < HEAD_BYTES) else "json", text)
        if format != "csv":
            return cls(format, text)
        # Half a line could mislead the sniffer, so it counts only where there is no other record.
        ended = lines if head.endswith(text.newline) else lines[: lines.rfind(b"\n", 0, -1) + 1]
        layout = find_layout(ended, source, fields, final and ended == lines)
        if not layout and ended != lines and (final or len(head) >= HEAD_BYTES):
            layout = find_layout(lines, source, fields, True)
        return cls(format, text, layout) if layout else None

    @property
    def by_lines(self) -> bool:
        return self.format in ("csv", "jsonl", "lp")

    def parse(self, data: bytes) -> Sheet:
        lines = self.text.settled(data).lines(data)
        if self.layout:
            return parse_delimited(lines, self.layout)
        return parse_line_protocol(lines) if self.format == "lp" else parse_json_lines(lines)


@dataclass(frozen=True)
class Job:
    source: SourceConfig
    origin: str
    reader: Reader | None
    content: bytes | pa.Table | Sheet


def sheet_from(reader: Reader | None, content: bytes | pa.Table | Sheet) -> Sheet:
    if isinstance(content, bytes):
        return reader.parse(content) if reader and content else parse_json_lines(b"")
    return content if isinstance(content, Sheet) else sheet_of(content)


def run(job: Job) -> Shaped:
    with blaming(job.origin):
        return shape(sheet_from(job.reader, job.content), job.source)


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """Put the file's name into an error about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {origin}: {error}") from None


def whole_contents(
    path: Path, stream: Stream, reader: Reader, source: SourceConfig, skip: int = 0
) -> Iterator[tuple[pa.Table | Sheet, float]]:
    """The batches of a format that cannot be cut at line ends, with the share of the file then read."""
    if reader.format != "json":
        yield from read_batches(path, reader.format, skip)
        return
    stream.seek(0)
    if len(data := stream.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"it is one JSON value past the limit of {MAX_DOCUMENT_BYTES:,} bytes. Save it as JSON lines."
        )
    for sheet in parse_document(reader.text.lines(data), source.time_columns[0]):
        skip -= sheet.lines
        if skip < 0:
            yield sheet, 1.0
