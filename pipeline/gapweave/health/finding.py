"""What a check says of a series."""

from typing import NamedTuple

SILENT, STUCK, DRIFTING, DROPPING = CONDITIONS = ("silent", "stuck", "drifting", "dropping")


class Finding(NamedTuple):
    entity: int  # positions in `Recent`
    field: int
    condition: str
    since: int  # µs
    detail: str
