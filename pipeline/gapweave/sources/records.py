"""What every source yields."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from gapweave.panel import Ints

REJECTS = pa.schema(
    [
        ("row", pa.int64()),  # index into the batch, ascending
        ("field", pa.string()),  # null when the whole record is rejected
        ("text", pa.string()),
        ("reason", pa.string()),
    ]
)


@dataclass(frozen=True)
class Records:
    """A batch of one source's records in the order read, rejected ones too. It may be empty."""

    source: str
    origin: str  # the file, relative to the config; the topic; or "push"
    line: Ints  # each record's line or row in its origin, from 1
    entity: pa.DictionaryArray  # of strings; null exactly where the record is rejected
    time: Ints  # µs since the epoch; means nothing where the record is rejected
    cells: dict[str, pa.Array]  # by field: finite float64, or string; null is missing
    rejects: pa.Table  # see REJECTS
    # Changes to the source's positions, committed with these records. None removes a key.
    positions: dict[str, Any] = field(default_factory=dict)
    # Set on a batch that holds only a last line with no line end, so that it can be withdrawn.
    provisional: str | None = None
    withdraws: str | None = None  # the `provisional` name of an earlier batch that no longer holds
    earlier_origins: tuple[str, ...] = ()  # names that the file has had
    notices: tuple[str, ...] = ()  # what the user should be told, once

    def __len__(self) -> int:
        return len(self.time)
