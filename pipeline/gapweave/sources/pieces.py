"""Cutting a file, gzipped or not, into pieces of whole lines."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from gapweave.errors import InputError
from gapweave.sources.limits import MAX_LINE_BYTES

PIECE_BYTES = 8 << 20
_LONGEST = 4 * (MAX_LINE_BYTES + 1)  # past the limit in any encoding
_QUOTED_REACH = 1 << 16


class Stream:
    """A file's content. Gzip that is still being written reads as far as it goes."""

    def __init__(self, file: IO[bytes]) -> None:
        self.is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        self._file, self._unzipped = file, gzip.GzipFile(fileobj=file) if self.is_gzip else None
        self.cut_short = False

    def read(self, size: int) -> bytes:
        if not self._unzipped:
            return self._file.read(size)
        parts = []
        try:
            while size and (part := self._unzipped.read1(min(size, 1 << 20))):
                parts.append(part)
                size -= len(part)
        except EOFError:
            self.cut_short = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"its gzip is damaged ({error}).") from None
        return b"".join(parts)

    def seek(self, offset: int) -> None:
        if not self._unzipped:
            self._file.seek(offset)
            return
        if offset < self._unzipped.tell():
            self._unzipped.rewind()
        while (ahead := offset - self._unzipped.tell()) and self.read(min(ahead, PIECE_BYTES)):
            pass

    @property
    def inode(self) -> int:
        return os.fstat(self._file.fileno()).st_ino

    @property
    def stored_offset(self) -> int:
        return self._file.tell()


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    with path.open("rb") as file:
        yield Stream(file)


class Piece(NamedTuple):
    data: bytes
    end: int  # offset in the content
    crc: int  # of all content up to `end`
    ended: bool  # False for a last line with no line end


def cut(stream: Stream, offset: int, crc: int, newline: bytes, quoted: bool) -> Iterator[Piece]:
    """The content from `offset`. Of a line far past the limit only enough is kept to reject it."""
    stream.seek(offset)
    rest, overlong = b"", b""
    while block := stream.read(PIECE_BYTES):
        full = len(block) == PIECE_BYTES
        block = rest + block if rest else block
        end = _line_end(block, newline, len(block))
        if overlong and end:
            end = _first_line_end(block, newline)
        elif quoted and full and end:
            end = _outside_quotes(block, newline, end)
        if not end and (overlong or len(block) > _LONGEST):
            overlong = overlong or block[:_LONGEST]
            offset, crc, rest = offset + len(block), zlib.crc32(block, crc), b""
            continue
        data, rest = block[:end], block[end:]
        if data:
            offset, crc = offset + end, zlib.crc32(data, crc)
            yield Piece(overlong or data, offset, crc, True)
            overlong = b""
    if end := _line_end(rest, newline, len(rest)):
        offset, crc = offset + end, zlib.crc32(rest[:end], crc)
        yield Piece(rest[:end], offset, crc, True)
        rest = rest[end:]
    if overlong or len(rest) > _LONGEST:
        raise InputError(
            f"its last line has no end, and is longer than the limit of {MAX_LINE_BYTES:,} bytes."
        )
    if rest:
        yield Piece(rest, offset + len(rest), zlib.crc32(rest, crc), False)


def _line_end(block: bytes, newline: bytes, before: int) -> int:
    """Where the last whole line before `before` ends, or 0."""
    while (at := block.rfind(newline, 0, before)) >= 0 and at % len(newline):
        before = at + len(newline) - 1
    return at + len(newline) if at >= 0 else 0


def _first_line_end(block: bytes, newline: bytes) -> int:
    at = block.find(newline)
    while at % len(newline):
        at = block.find(newline, at + 1)
    return at + len(newline)


def _outside_quotes(block: bytes, newline: bytes, end: int) -> int:
    """`end`, or the line end before it that does not split a quoted cell."""
    if block.find(b'"', max(end - _QUOTED_REACH, 0), end) < 0:
        return end
    at, quotes = end, block.count(b'"', 0, end)
    while quotes % 2 and at and end - at < _QUOTED_REACH:
        earlier = _line_end(block, newline, at - len(newline))
        at, quotes = earlier, quotes - block.count(b'"', earlier, at)
    return at if at and not quotes % 2 else end
