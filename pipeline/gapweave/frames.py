"""Arrow, pandas and Polars frames in and out, without importing a library that the caller has not."""

from typing import Any

import pyarrow as pa


def library_of(frame: Any) -> str:
    return type(frame).__module__.partition(".")[0]


def is_frame(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and not isinstance(data, list)


def to_arrow(frame: Any) -> pa.Table:
    """Any frame as an Arrow table. A named pandas index becomes columns."""
    if library_of(frame) == "pandas":
        named = any(name is not None for name in frame.index.names)
        return pa.Table.from_pandas(frame, preserve_index=named)
    return pa.table(frame)
