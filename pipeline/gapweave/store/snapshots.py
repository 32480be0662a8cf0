"""Model state as files of arrays. A snapshot counts only once a table's commit names it."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from gapweave.panel import Arrays
from gapweave.store.folder import Folder


class Snapshots:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def save(self, kind: str, arrays: Arrays) -> str:
        name = f"{kind}-{os.urandom(8).hex()}.npz"
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **cast(dict[str, Any], arrays))
        with self.folder.create(name) as file:
            file.write(archive.getbuffer())
        return name

    @contextmanager
    def rotating(self, kind: str, arrays: Arrays, earlier: Sequence[str], keep: int) -> Iterator[list[str]]:
        """Save a snapshot, and give the newest `keep` names to commit. After that, delete the others."""
        names = [*earlier, self.save(kind, arrays)]
        yield names[-keep:]
        for name in names[:-keep]:
            self.folder.delete(name)

    def load(self, name: str) -> Arrays | None:
        """None if the file is gone or damaged."""
        try:
            content = self.folder.read(name)
        except FileNotFoundError:
            return None
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # Each member is read to its end, which is when its checksum is compared.
                return {
                    member.removesuffix(".npy"): np.load(io.BytesIO(archive.read(member)))
                    for member in archive.namelist()
                }
        except (zipfile.BadZipFile, ValueError, EOFError, OSError, NotImplementedError, RuntimeError):
            return None

    def newest_whole(self, names: Sequence[str]) -> Arrays | None:
        """The last of `names` that still loads."""
        return next((arrays for name in reversed(names) if (arrays := self.load(name)) is not None), None)
