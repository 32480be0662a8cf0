"""Outlier rows, and the fields that made each one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.arrow import TIME, codes_of, micros
from gapweave.columns import NOISE
from gapweave.health.recent import observed_values, value_columns
from gapweave.panel import Field, Panel
from gapweave.regimes.describe import outlier_fields
from gapweave.regimes.model import RegimeModel
from gapweave.store.fused import Fused, Moment, Names
from gapweave.store.store import Store, opened

_SCHEMA = pa.schema(
    [
        ("entity", pa.string()),
        ("time", TIME),
        ("cluster", pa.int64()),
        ("fields", pa.list_(pa.string())),
        ("values", pa.list_(pa.float64())),
    ]
)


def outliers(
    store: Store | str | Path, *, entities: Names = None, start: Moment = None, end: Moment = None
) -> pa.Table:
    """Each outlier's `entity`, `time` and `cluster`, the `fields` that made it one, and their `values`.

    The worst field comes first. Rows are sorted by entity and time, and the filters are those of `read`.
    """
    store = opened(store)
    fused, fields, model = Fused(store, entities, start, end), store.field_rules(), store.regimes()
    tables = [_SCHEMA.empty_table()]
    for group in fused.groups([*value_columns(fields), "cluster", "density_cluster"]):
        tables.append(explained(group.filter(pc.equal(group["density_cluster"], NOISE)), fields, model))
    return pa.concat_tables(tables).sort_by([("entity", "ascending"), ("time", "ascending")])


def explained(rows: pa.Table, fields: Sequence[Field], model: RegimeModel | None) -> pa.Table:
    """These outlier rows of the fused table, with the fields to blame."""
    if not len(rows):
        return _SCHEMA.empty_table()
    entity, names = codes_of(rows["entity"])
    values = np.ascontiguousarray(observed_values(rows, fields))
    panel = Panel(names.to_pylist(), fields, entity, micros(rows["time"]), values)
    blamed = outlier_fields(model, panel) if model else [[] for _ in values]
    column = {field.name: index for index, field in enumerate(fields)}
    readings = [[row[column[name]] for name in some] for row, some in zip(values, blamed, strict=True)]
    return pa.table([names.take(entity), rows["time"], rows["cluster"], blamed, readings], schema=_SCHEMA)
