"""Rows that wait for a commit."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa

from gapweave.store.folder import Folder
from gapweave.store.parts import Part, View, write_part
from gapweave.threads import may_start_threads

_FILE_BYTES = 12_000_000


class Appender:
    """Once there are enough rows for a file it is written in the background, so a commit has little left."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._writer = ThreadPoolExecutor(1, "gapweave-write")
        self.clear()

    def clear(self) -> None:
        self.parts: list[Part] = []
        self.bytes = 0
        self._begun: list[tuple[Future[Part], tuple[Part, ...]]] = []
        self._rest: list[Part] = []
        self._rest_bytes = 0

    def append(self, rows: pa.Table) -> None:
        part = Part.in_memory(rows)
        self.parts.append(part)
        self._rest.append(part)
        self.bytes += part.size
        self._rest_bytes += part.size
        if self._rest_bytes >= _FILE_BYTES and may_start_threads():
            parts, self._rest, self._rest_bytes = tuple(self._rest), [], 0
            self._begun.append((self._writer.submit(self._write, parts), parts))

    def files(self) -> list[Part]:
        """All the rows as files, each with its rows still in memory. If this fails it can be called again."""
        last = [self._write(tuple(self._rest))] if self._rest else []
        return [
            self._write(parts) if begun.exception() else begun.result() for begun, parts in self._begun
        ] + last

    def _write(self, parts: tuple[Part, ...]) -> Part:
        return replace(write_part(self._folder, list(View(self._folder, parts).scan())), cached=parts)
