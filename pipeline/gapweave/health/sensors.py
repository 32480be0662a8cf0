"""Which sensors are failing now."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gapweave.arrow import TIME
from gapweave.frames import is_frame, to_arrow
from gapweave.health.arrivals import dropping, silent
from gapweave.health.drift import drifting
from gapweave.health.finding import CONDITIONS, Finding
from gapweave.health.recent import Recent, from_store, from_table
from gapweave.health.stuck import stuck
from gapweave.store.store import Store, opened

_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("entity", "field", "condition")),
        ("since", TIME),
        ("detail", pa.string()),
    ]
)


def sensor_health(data: Store | str | Path | Any) -> pa.Table:
    """A row for each failing series: `entity`, `field`, `condition`, `since` and `detail`.

    `data` is a store, or a fused table as Arrow, pandas or Polars. `condition` is `silent`, `stuck`,
    `drifting` or `dropping`, as of the last closed window. Only observed cells of the latest windows count.
    """
    if is_frame(data):
        return examine(from_table(to_arrow(data)))
    return examine(from_store(opened(data)))


@np.errstate(over="ignore", invalid="ignore")  # a wild value's square may be infinite
def examine(recent: Recent) -> pa.Table:
    findings: dict[tuple[int, int], Finding] = {}  # a series has only its gravest condition

    def note(found: Iterable[Finding]) -> None:
        for finding in found:
            findings.setdefault((finding.field, finding.entity), finding)

    if recent.values.size:
        fields = range(len(recent.fields))
        note(finding for check in (silent, stuck) for field in fields for finding in check(recent, field))
        faulty = np.zeros(recent.filled.shape, bool)
        for series in findings:
            faulty[series] = True
        note(drifting(recent, faulty))
        note(finding for field in fields for finding in dropping(recent, field))
    ordered = sorted(findings.values(), key=lambda f: (CONDITIONS.index(f.condition), f.entity, f.field))
    rows = [
        f._asdict() | {"entity": recent.entities[f.entity], "field": recent.fields[f.field].name}
        for f in ordered
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)
