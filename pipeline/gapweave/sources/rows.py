"""Separated or aligned text, split into rows of cells."""

import re
from dataclasses import dataclass

import numpy as np

from gapweave._kernels import delimited as kernel
from gapweave._kernels.spans import Places
from gapweave.sources.cells import Cells, as_bytes

ALIGNED = " "  # as a separator: any run of spaces and tabs


@dataclass(frozen=True)
class Rows:
    cells: Cells
    text: Cells  # of each row
    line: Places
    first: Places  # each row's first cell
    count: Places
    filled: Places  # cells up to the last that is not empty
    flags: Places

    @classmethod
    def split(cls, data: bytes, separator: str) -> "Rows":
        view = as_bytes(data)
        table = np.empty((np.count_nonzero(view == ord("\n")), 7), np.int32)
        starts, ends = np.empty((2, len(data)), np.int32)  # only the pages used are ever mapped
        table = table[: kernel.split(view, ord(separator), table, starts, ends)]
        line, start, end, first, count, filled, flags = np.ascontiguousarray(table.T)
        used = first[-1] + count[-1]
        return cls(
            Cells(data, starts[:used], ends[:used]),
            Cells(data, start, end),
            line,
            first,
            count,
            filled,
            flags,
        )

    def __len__(self) -> int:
        return len(self.line)

    def raw(self, row: int) -> bytes:
        return self.text.data[self.text.starts[row] : self.text.ends[row]].rstrip(b"\r")

    def row(self, row: int) -> list[str]:
        own = self.cells[self.first[row] : self.first[row] + self.filled[row]]
        spans = zip(own.starts.tolist(), own.ends.tolist(), strict=True)
        return [own.data[start:end].decode(errors="replace").replace('""', '"') for start, end in spans]


def split_widely(line: str) -> list[str]:
    """The cells of an aligned line in which single spaces belong to the cell."""
    return re.split(r"\s{2,}|\t", line.strip())


def split_by_place(line: str, places: list[tuple[int, int]]) -> list[str] | None:
    """The words of an aligned line, each under the heading that it overlaps; None if that is unclear."""
    cells, last, last_end, column = [""] * len(places), -1, 0, 0
    for word in re.finditer(r"\S+", line):
        while column < len(places) and places[column][1] <= word.start():
            column += 1
        under = [at for at in range(column, min(column + 2, len(places))) if places[at][0] < word.end()]
        if not under and last >= 0 and word.start() == last_end + 1:
            under = [last]
        if len(under) != 1:
            return None
        last, last_end = under[0], word.end()
        cells[last] = f"{cells[last]} {word[0]}".lstrip()
    return cells
