"""The store's files, on a disk or in an object store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs


@cache
def _filesystem(location: str) -> fs.FileSystem:
    if "://" not in location:
        return fs.SubTreeFileSystem(location, fs.LocalFileSystem())
    from deltalake.fs import DeltaStorageHandler  # the same client and credentials as the Delta log

    return fs.PyFileSystem(DeltaStorageHandler(location))


@dataclass(frozen=True)
class Folder:
    location: str  # an absolute path, or a URL

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.location.rstrip('/')}/{name}")

    def open(self, name: str) -> pa.NativeFile:
        return _filesystem(self.location).open_input_file(name)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """A new file, which appears whole and durable when the block ends, or not at all."""
        if not self.is_local:
            yield (content := pa.BufferOutputStream())
            # pyarrow's wrapper would pass this stream a Buffer, and it takes only bytes.
            stream = _filesystem(self.location).handler._handler.open_output_stream(name)
            stream.write(content.getvalue().to_pybytes())
            stream.close()
            return
        folder = Path(self.location)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as draft, pa.OSFile(str(draft), "wb") as file:
            yield file

    def entries(self) -> list[fs.FileInfo]:
        if self.is_local and not Path(self.location).is_dir():
            return []
        return list(_filesystem(self.location).get_file_info(fs.FileSelector("", allow_not_found=True)))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            _filesystem(self.location).delete_file(name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.draft")
    try:
        yield draft
        _sync(draft, os.O_RDWR)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        _sync(path.parent, os.O_RDONLY)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
