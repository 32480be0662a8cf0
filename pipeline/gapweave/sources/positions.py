"""How far each file has been read. A file is known by its content, so a new name does not make it new."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gapweave.errors import InputError
from gapweave.sources.pieces import PIECE_BYTES, Piece, Stream, open_stream

EDGE_BYTES = 1_024
_CHECKED_WHOLE = 8 << 20  # beyond this, a file that has only grown is checked at its two ends
REPLACED = "/"  # ends the key of a file whose name another has taken; no path can
_NAMES_KEPT = 3


def stat_of(found: os.stat_result) -> list[int]:
    return [found.st_ino, found.st_size, found.st_mtime_ns]


@dataclass(frozen=True)
class Position:
    stat: list[int] | None = None  # inode, size and time of change when it was last read
    done: bool = False  # that read reached the end
    stored: int = 0  # bytes of the file as stored, for progress
    offset: int = 0  # bytes of content taken
    crc: int = 0  # of those
    head: int = 0  # CRC of the first of them, up to EDGE_BYTES
    edge: list[int] | None = None  # length and CRC of the last of them
    line: int = 0  # lines taken, or rows of a format that has no lines
    skip: int = 0  # records taken beyond that
    whole: bool = False  # its format has no lines, so any change means reading it all again
    # A last line with no line end: "held" for a final read, or "unreadable" in one, or else "taken".
    tail: Literal["held", "unreadable", "taken"] | None = None
    tail_mark: list[int] | None = None  # length and CRC of a tail that was taken
    provisional: str | None = None  # the name of that tail's batch
    alias: str | None = None  # its name in the glob, if it was rotated out
    gone: bool = False
    earlier_names: list[str] | None = None  # under which its readings were stored

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    def after(self, piece: Piece, stored: int) -> "Position":
        # Of an overlong line, a piece has only the start.
        edge = piece.data[-EDGE_BYTES:] if piece.end - self.offset == len(piece.data) else b""
        head = zlib.crc32(piece.data[: max(EDGE_BYTES - self.offset, 0)], self.head)
        return replace(
            self,
            offset=piece.end,
            crc=piece.crc,
            head=head,
            edge=[len(edge), zlib.crc32(edge)],
            stored=stored,
            skip=0,
        )


def crc_of(stream: Stream, start: int, size: int) -> int | None:
    """The CRC of that much content, if there is so much."""
    stream.seek(start)
    crc = 0
    while size and (block := stream.read(min(size, PIECE_BYTES))):
        crc, size = zlib.crc32(block, crc), size - len(block)
    return None if size else crc


def continues(path: Path, stat: list[int], position: Position) -> bool:
    """Whether the file starts with all that was taken."""
    try:
        with open_stream(path) as stream:
            if crc_of(stream, 0, min(position.offset, EDGE_BYTES)) != position.head:
                return False
            if position.whole:
                return crc_of(stream, 0, position.offset) == position.crc and not stream.read(1)
            before = position.stat or [0, 0]
            appended = stat == before or (stat[0] == before[0] and stat[1] > before[1])
            if appended and position.edge and position.offset > _CHECKED_WHOLE:
                return (
                    crc_of(stream, position.offset - position.edge[0], position.edge[0]) == position.edge[1]
                )
            return crc_of(stream, 0, position.offset) == position.crc
    except (OSError, InputError):
        return False


def reconcile(
    folder: Path, files: Mapping[str, list[int]], known: Mapping[str, Position]
) -> tuple[dict[str, Position], dict[str, list[int]]]:
    """Positions under the names that their files now have, and the stat of each file to be read.

    `files` is what the glob matched. A file that was rotated out of it is followed within its folder.
    """
    positions, files, lost = dict(known), dict(files), {}
    for origin, position in known.items():
        stat = files.get(origin) or (_stat(folder / origin) if position.alias and not position.gone else None)
        if stat and (stat == position.stat or continues(folder / origin, stat, position)):
            files[origin] = stat
            positions[origin] = replace(position, gone=False) if position.gone else position
        else:
            lost[origin] = positions.pop(origin)
    begun_anew = _begun_anew(files, known, lost)
    if not lost and not begun_anew:
        return positions, files

    _adopt(
        folder, {origin: stat for origin, stat in files.items() if origin not in positions}, lost, positions
    )
    for origin, position in list(lost.items()):
        if not position.gone and not position.whole:
            taken = {*files, *positions, origin}
            siblings = {name: stat for name, stat in _siblings(folder, origin, position) if name not in taken}
            for name in _adopt(folder, siblings, {origin: position}, positions):
                positions[name] = replace(position, alias=position.alias or origin)
                files[name] = siblings[name]
                del lost[origin]
    # A file that was empty when last seen, or that came and went between two reads, continues no position.
    for origin, last_seen in begun_anew.items():
        for name, stat in _siblings(folder, origin, Position()):
            if (
                name not in files
                and name not in positions
                and stat[2] >= last_seen
                and _is_rotated(origin, name)
            ):
                positions[name], files[name] = Position(alias=origin), stat
    # Kept, in case a file turns up again under a name that the glob matches.
    for origin, position in sorted(lost.items(), key=lambda item: not item[1].gone):
        key = origin + REPLACED if origin in files else origin
        positions[key] = position if position.gone else replace(position, gone=True)
    return positions, files


def _begun_anew(
    files: Mapping[str, list[int]], known: Mapping[str, Position], lost: Collection[str]
) -> dict[str, int]:
    """The logs that may have been rotated since they were last seen, each with its time of change then."""
    last_seen: dict[str, int] = {}
    for key, position in known.items():
        if position.stat and not position.whole:
            origin = position.alias or key
            last_seen[origin] = max(last_seen.get(origin, 0), position.stat[2])

    def may_be_new(origin: str) -> bool:
        position = known.get(origin)
        if position is None or position.gone:
            return origin in files
        return origin in lost or (not position.offset and files[origin] != position.stat)

    return {origin: time for origin, time in last_seen.items() if may_be_new(origin)}


def _is_rotated(origin: str, name: str) -> bool:
    """As a.csv.1, a.csv-20240501.gz, a.1.csv or a-2024-05-01.csv. But a-2.csv may be another logger's."""
    stem, extension = map(re.escape, os.path.splitext(origin))
    after, inside = rf"{extension}[._-]\d[\dT._-]*", rf"(\.\d+|[._-]\d{{4}}-?\d\d-?\d\d[\dT._-]*){extension}"
    return re.fullmatch(rf"{stem}({after}|{inside})(\.gz)?", name) is not None


def _adopt(
    folder: Path, new: Mapping[str, list[int]], lost: dict[str, Position], positions: dict[str, Position]
) -> list[str]:
    """Hand each lost position to a new file that continues it, and name those files."""
    by_head: dict[tuple[int, int], list[str]] = {}
    for origin in sorted(lost, key=lambda origin: -lost[origin].offset) if new else ():
        position = lost[origin]
        start = (min(position.offset, EDGE_BYTES), position.head) if position.offset else position.tail_mark
        if start:
            by_head.setdefault((start[0], start[1]), []).append(origin)
    sizes, adopted = sorted({size for size, _ in by_head}, reverse=True), []
    for name, stat in new.items() if by_head else ():
        try:
            with open_stream(folder / name) as stream:
                head = stream.read(sizes[0])
        except (OSError, InputError):
            continue
        for origin in (
            origin for size in sizes for origin in by_head.get((size, zlib.crc32(head[:size])), [])
        ):
            # A file that is put back as it once was must be read, to undo what replaced it.
            if origin not in lost or origin == name + REPLACED or lost[origin].alias == name:
                continue
            if continues(folder / name, stat, lost[origin]):
                names = [*(lost[origin].earlier_names or []), origin.removesuffix(REPLACED)][-_NAMES_KEPT:]
                positions[name] = replace(lost.pop(origin), gone=False, alias=None, earlier_names=names)
                adopted.append(name)
                break
    return adopted


def _siblings(folder: Path, origin: str, position: Position) -> Iterable[tuple[str, list[int]]]:
    """What rotation could have made of `origin` in its folder: the same file, or its name with an ending."""
    parent, name = os.path.split(position.alias or origin)
    try:
        entries = list(os.scandir(folder / parent))
    except OSError:
        return
    for entry in entries:
        named = entry.name.startswith(name) or _is_rotated(name, entry.name)
        related = named or (position.stat and entry.inode() == position.stat[0])
        if related and entry.is_file() and (stat := _stat(Path(entry))):
            yield Path(parent, entry.name).as_posix(), stat


def _stat(path: Path) -> list[int] | None:
    try:
        return stat_of(path.stat())
    except OSError:
        return None


def continuing(folder: Path, files: Mapping[str, list[int]], known: Mapping[str, Position]) -> list[str]:
    """Those of the files that start with what was taken at one of the `known` positions."""
    return _adopt(folder, files, dict(known), {})
