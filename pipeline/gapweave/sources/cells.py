"""Cells of text that stay where they were read until their text is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave._kernels import spans
from gapweave._kernels.spans import Bytes, Places
from gapweave.panel import Floats


def as_bytes(data: Any) -> Bytes:
    """A read-only view, as kernels are compiled for that kind alone."""
    view = np.frombuffer(data, np.uint8)
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Cells:
    data: bytes  # UTF-8
    starts: Places
    ends: Places

    @classmethod
    def of(cls, text: pa.Array | Sequence[str]) -> "Cells":
        """From strings, none of them null."""
        array = text.cast(pa.string()) if isinstance(text, pa.Array) else pa.array(text, pa.string())
        if not len(array):
            return cls(b"", np.empty(0, np.int32), np.empty(0, np.int32))
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int32)[array.offset : array.offset + len(array) + 1]
        own = bounds - bounds[0]
        return cls(data[bounds[0] : bounds[-1]].to_pybytes() if data else b"", own[:-1], own[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> "Cells":
        return Cells(self.data, self.starts[which], self.ends[which])

    def text(self) -> pa.StringArray:
        offsets = np.zeros(len(self) + 1, np.int32)
        np.cumsum(self.ends - self.starts, out=offsets[1:])
        out = np.empty(offsets[-1], np.uint8)
        spans.gather(as_bytes(self.data), self.starts, self.ends, out)
        return pa.StringArray.from_buffers(len(self), pa.py_buffer(offsets), pa.py_buffer(out))

    def decimals(self, point: str = ".") -> Floats:
        """Each cell's number, correctly rounded, or NaN."""
        values = np.empty(len(self))
        spans.read_decimals(as_bytes(self.data), self.starts, self.ends, ord(point), values)
        if len(long := (values == np.inf).nonzero()[0]):
            digits = self[long].text()
            if point != ".":
                digits = pc.replace_substring(digits, point, ".")
            values[long] = digits.cast(pa.float64()).to_numpy()
        return values

    def not_utf8(self) -> list[int]:
        """Which cells are damaged. They must be in the order of `data`."""
        damaged: list[int] = []
        at, view = len(self) if self.data.isascii() else 0, memoryview(self.data)
        while at < len(self):
            # A few at a time, because the error copies all that it was given.
            stop = min(at + 256, len(self))
            try:
                str(view[self.starts[at] : self.ends[stop - 1]], "utf-8")
            except UnicodeDecodeError as error:
                stop = int(np.searchsorted(self.ends, self.starts[at] + error.start)) + 1
                damaged.append(stop - 1)
            at = stop
        return damaged
