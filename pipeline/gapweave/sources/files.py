"""A source of files, read from where the last run stopped."""

import glob
import os
import stat as modes
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gapweave.config import Config
from gapweave.config.sources import SourceConfig
from gapweave.errors import ConfigError, InputError
from gapweave.execution import Executor
from gapweave.sources import formats
from gapweave.sources.assemble import Assembler
from gapweave.sources.catalog import Catalog
from gapweave.sources.formats import HEAD_BYTES, Job, Reader, blaming
from gapweave.sources.pieces import PIECE_BYTES, Stream, cut, open_stream
from gapweave.sources.positions import EDGE_BYTES, REPLACED, Position, continuing, crc_of, reconcile, stat_of
from gapweave.sources.records import Records
from gapweave.sources.shape import Shaped
from gapweave.sources.zones import in_repeated_hour

_CELLS_A_BATCH = 8_000_000  # records times fields, since `Records` holds every cell, given or not


@dataclass(frozen=True)
class _Step:
    """A job, and what the position becomes once its records are taken. Its `line` is filled in then."""

    job: Job
    after: Position
    withdraws: str | None = None
    provisional: bool = False


class FileSource:
    def __init__(
        self, config: Config, source: SourceConfig, catalog: Catalog, missing_ok: bool = False
    ) -> None:
        self._config, self._source, self._catalog, self._missing_ok = config, source, catalog, missing_ok
        self._assembler = Assembler(source, catalog, "file")
        self._readers: dict[int, Reader | None] = {}  # the last one, by the CRC of its file's head
        self.bytes_read = 0
        self.held_back: list[str] = []

    def pending_bytes(self, positions: Mapping[str, Any]) -> int:
        """About how much there is to read, in bytes as stored."""
        pending = 0
        for origin, stat in self._matches().items():
            saved = positions.get(origin, {})
            if saved.get("stat") != stat or not saved.get("done"):
                stored = saved.get("stored", 0)
                pending += stat[1] - stored if stat[1] > stored else stat[1]
        return pending

    def read(
        self, positions: Mapping[str, Any], *, final: bool, executor: Executor, missing_ok: bool = False
    ) -> Iterator[Records]:
        """What is new since `positions`. With `final`, a last line with no line end is taken if it parses."""
        self.bytes_read, matches = 0, self._matches()
        if not (matches or positions or missing_ok or self._missing_ok):
            raise ConfigError(
                f"No file matches `path = {self._source.path!r}` of the source {self._source.name!r}. "
                f"Paths are relative to {self._config.folder}."
            )
        known = {origin: Position(**saved) for origin, saved in positions.items()}
        current, files = reconcile(self._config.folder, matches, known)
        moves: dict[str, Any] = dict.fromkeys(known.keys() - current.keys())
        moves |= {key: new.to_json() for key, new in current.items() if new is not known.get(key)}
        if moves:
            # All at once, so that no commit can hold half of a rotation.
            nothing = formats.run(Job(self._source, "", None, b""))
            yield replace(self._assembler.records(nothing, ""), positions=moves)
        due = {
            origin: stat
            for origin, stat in sorted(files.items())
            if (at := current.get(origin)) is None
            or at.stat != stat
            or not at.done
            or (final and at.tail == "held")
        }
        if due:
            steps: deque[_Step] = deque()

            def jobs() -> Iterator[Job]:
                for origin, stat in due.items():
                    afresh = Position(earlier_names=current.get(origin + REPLACED, Position()).earlier_names)
                    with blaming(origin):
                        for step in self._steps(origin, stat, current.get(origin, afresh), final):
                            steps.append(step)
                            yield step.job

            for shaped in executor.map(formats.run, jobs()):
                step = steps.popleft()
                with blaming(step.job.origin):
                    yield from self._batches(step, shaped, current)
        self.held_back = [
            origin for origin in sorted(files) if current[origin].tail in ("held", "unreadable")
        ]

    def read_before(self, positions: Mapping[str, Any]) -> list[str]:
        """This source's files that another has read, under whatever name, going by its `positions`."""
        known = {origin: Position(**saved) for origin, saved in positions.items()}
        return continuing(self._config.folder, self._matches(), known)

    def _matches(self) -> dict[str, list[int]]:
        folder, found = self._config.folder, {}
        store = os.path.abspath(self._config.store_location) + os.sep
        for pattern in map(os.path.expanduser, self._source.paths):
            if (folder / pattern).is_dir():
                pattern = os.path.join(glob.escape(pattern), "*")
            literal = (folder / pattern).is_file()  # a name may have brackets in it
            for name in [pattern] if literal else glob.iglob(pattern, root_dir=folder, recursive=True):
                path = os.path.normpath(os.path.join(folder, name))
                try:
                    stat = os.stat(path)
                except OSError:
                    continue
                if modes.S_ISREG(stat.st_mode) and not path.startswith(store) and not path.endswith(".toml"):
                    found[os.path.normpath(name).replace(os.sep, "/")] = stat_of(stat)
        return found

    def _steps(self, origin: str, stat: list[int], start: Position, final: bool) -> Iterator[_Step]:
        path, at = self._config.folder / origin, replace(start, stat=stat, done=False)
        nothing = Job(self._source, origin, None, b"")
        try:
            with open_stream(path) as stream:
                head = stream.read(HEAD_BYTES)
                if stream.inode != stat[0] or zlib.crc32(head[: min(at.offset, EDGE_BYTES)]) != at.head:
                    raise FileNotFoundError
                if origin not in map(os.path.normpath, self._source.paths) and formats.is_export(path, head):
                    self._catalog.tell(
                        f"export {origin}", f"{origin} is one of gapweave's exports, and is not read."
                    )
                    head = b""
                reader = self._reader(start.alias or origin, head, final) if head else None
                if reader is None:
                    yield _Step(nothing, replace(at, done=True, tail="held" if head and not final else None))
                elif reader.by_lines and not start.whole:
                    yield from self._line_steps(replace(nothing, reader=reader), stream, at, final)
                else:
                    yield from self._whole_steps(replace(nothing, reader=reader), stream, head, at, final)
        except FileNotFoundError:  # rotated away since the glob; the next read looks for it
            yield _Step(nothing, start)

    def _reader(self, name: str, head: bytes, final: bool) -> Reader | None:
        key = zlib.crc32(head, zlib.crc32(os.fsencode(name), final))
        if key not in self._readers:
            self._readers = dict(list(self._readers.items())[-255:])
            self._readers[key] = Reader.of(name, head, self._source, self._config.fields, final)
        return self._readers[key]

    def _line_steps(self, nothing: Job, stream: Stream, at: Position, final: bool) -> Iterator[_Step]:
        reader = nothing.reader
        assert reader
        if at.tail_mark:
            size, crc = at.tail_mark
            same = crc_of(stream, at.offset, size) == crc
            if same and not stream.read(1):
                yield _Step(nothing, replace(at, done=True))
                return
            # A tail that was replaced, not continued, was a record of its own, and stands.
            withdraws, at = (
                at.provisional if same else None,
                replace(at, tail=None, tail_mark=None, provisional=None),
            )
            yield _Step(nothing, at, withdraws)
        at = replace(at, tail=None)
        for piece in cut(stream, at.offset, at.crc, reader.text.newline, reader.format == "csv"):
            job = replace(nothing, content=piece.data)
            if piece.ended or (stream.is_gzip and not stream.cut_short):
                at = at.after(piece, stream.stored_offset)
                yield _Step(job, at)
            elif stream.cut_short or not piece.data.strip(b" \t\r\0\x1a"):
                break
            elif final or at.alias:
                mark = [len(piece.data), zlib.crc32(piece.data)]
                name = f"{job.origin}@{piece.end}:{piece.crc}"
                yield _Step(
                    job,
                    replace(at, done=True, tail="taken", tail_mark=mark, provisional=name),
                    provisional=True,
                )
                return
            else:
                at = replace(at, tail="held")
        yield _Step(
            nothing, replace(at, done=True, tail=at.tail or ("unreadable" if stream.cut_short else None))
        )

    def _whole_steps(
        self, nothing: Job, stream: Stream, head: bytes, at: Position, final: bool
    ) -> Iterator[_Step]:
        assert nothing.reader and at.stat
        size, stored = 0, at.stat[1]
        if not at.whole:
            stream.seek(crc := 0)
            while block := stream.read(PIECE_BYTES):
                size, crc = size + len(block), zlib.crc32(block, crc)
            at = replace(at, whole=True, offset=size, crc=crc, head=zlib.crc32(head[:EDGE_BYTES]))
        path: Path = self._config.folder / nothing.origin
        try:
            for content, share in formats.whole_contents(path, stream, nothing.reader, self._source, at.line):
                at = replace(at, stored=round(share * stored), skip=0, tail=None)
                yield _Step(replace(nothing, content=content), at)
            yield _Step(nothing, replace(at, done=True, tail=None))
        except InputError:
            if final:
                raise
            yield _Step(nothing, replace(at, done=True, tail="held"))  # it may be half written

    def _batches(self, step: _Step, shaped: Shaped, positions: dict[str, Position]) -> Iterator[Records]:
        origin = step.job.origin
        before = positions.get(origin, Position())
        if len(shaped) and not before.line + before.skip:
            self._begin(step.job, shaped)
        if step.provisional:
            yield self._provisional(step, shaped, before, positions)
            return
        size = max(_CELLS_A_BATCH // max(len(shaped.sheet.columns), 1), 1)
        for start in range(min(before.skip, len(shaped)), len(shaped), size) or [len(shaped)]:
            records = self._assembler.records(shaped.part(start, start + size), origin, before.line + 1)
            after = replace(
                step.after, line=before.line + shaped.sheet.lines, skip=max(before.skip - len(shaped), 0)
            )
            if start + size < len(shaped):
                # Still at the piece's start, but sure of the file's content.
                after = replace(
                    step.after if step.after.whole else before, line=before.line, skip=start + size
                )
                after = replace(after, stat=step.after.stat, done=False)
            self.bytes_read += max(after.stored - positions.get(origin, before).stored, 0)
            positions[origin] = after
            yield replace(
                records,
                positions={origin: after.to_json()},
                withdraws=step.withdraws,
                earlier_origins=tuple(after.earlier_names or ()),
            )

    def _provisional(
        self, step: _Step, shaped: Shaped, before: Position, positions: dict[str, Position]
    ) -> Records:
        origin, after = step.job.origin, replace(step.after, line=before.line)
        memory = self._catalog.memory(self._source)
        kept = deepcopy(memory)
        records = self._assembler.records(shaped, origin, before.line + 1)
        # The line may be read again, and must then be judged as it was now.
        memory.clear()
        memory.update(kept)
        if records.entity.null_count == len(records):
            after = replace(
                after, tail="unreadable" if len(records) else None, tail_mark=None, provisional=None
            )
            records = replace(self._assembler.records(shaped.part(0, 0), origin), notices=records.notices)
        positions[origin] = after
        return replace(records, positions={origin: after.to_json()}, provisional=after.provisional)

    def _begin(self, job: Job, shaped: Shaped) -> None:
        source, reader = self._source, job.reader
        # A file that starts inside a repeated hour carries on from the one before. Any other starts afresh.
        if not (shaped.stamps.local[0] and in_repeated_hour(source.timezone, shaped.stamps.micros[:1])):
            self._catalog.memory(source).pop("repeated", None)
        for seen in self._catalog.memory(source).get("repeated", {}).values():
            seen["new_file"] = True
        if not reader or not reader.layout:
            return
        if reader.text.encoding == "cp1252" and not source.encoding:
            self._catalog.tell(
                f"encoding {source.name}",
                f"{job.origin} was read as Windows-1252. If names look wrong, set `encoding`.",
            )
        names = {heading.name for heading in reader.layout.headings if heading}
        for name in () if source.metric else source.columns.keys() - names:
            self._catalog.tell(
                f"absent {source.name} {name}",
                f"{job.origin} has no column {name!r}, which [sources.columns] lists.",
            )
