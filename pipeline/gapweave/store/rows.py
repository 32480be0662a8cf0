"""The fused table's columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gapweave.arrow import TIME, conform, from_codes, from_numpy, transposed
from gapweave.columns import HIGH, IMPUTED, LOW, MISSING, NOISE, OBSERVED, STATE
from gapweave.panel import Fills, Labels, Panel


def fused_schema(numeric: Sequence[str], text: Sequence[str]) -> pa.Schema:
    columns = [
        ("entity", pa.string()),
        ("time", TIME),
        ("stage", pa.string()),
        ("cluster", pa.int64()),
        ("membership", pa.float64()),
        ("density_cluster", pa.int64()),
    ]
    for name in numeric:
        columns += [(name, pa.float64()), (name + STATE, pa.string())]
        columns += [(name + LOW, pa.float64()), (name + HIGH, pa.float64())]
    return pa.schema(columns + [(name, pa.string()) for name in text])


def fused_rows(
    stage: str, panel: Panel, texts: Mapping[str, pa.Array], fills: Fills, labels: Labels
) -> pa.Table:
    """Rows as the tables `live` and `settled` hold them."""
    labelled = labels.cluster >= 0
    columns = {
        "entity": from_codes(panel.entity, panel.entities),
        "time": from_numpy(panel.time, kind=TIME),
        "stage": from_codes(np.zeros(len(panel), np.int32), [stage]),
        "cluster": from_numpy(labels.cluster, labelled, pa.int64()),
        "membership": from_numpy(labels.membership, labelled),
        "density_cluster": from_numpy(labels.density, labels.density >= NOISE, pa.int64()),
    }
    states = pa.array([MISSING, IMPUTED, OBSERVED])
    observed = ~np.isnan(panel.values)
    values, observed = transposed(np.where(observed, panel.values, fills.values)), transposed(observed)
    known = ~np.isnan(values)
    filled, low, high = known & ~observed, transposed(fills.low), transposed(fills.high)
    for index, field in enumerate(panel.fields):
        columns[field.name] = from_numpy(values[index], known[index])
        columns[field.name + STATE] = from_codes(known[index].view(np.int8) + observed[index], states)
        columns[field.name + LOW] = from_numpy(low[index], filled[index])
        columns[field.name + HIGH] = from_numpy(high[index], filled[index])
    return pa.table({**columns, **texts})


def present(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows as users get them. A field that came after they were written is `missing`."""
    rows = conform(rows, schema)
    for index, (name, column) in enumerate(zip(schema.names, rows.columns, strict=True)):
        if name.endswith(STATE) and column.null_count:
            rows = rows.set_column(index, name, column.fill_null(MISSING))
    return rows
