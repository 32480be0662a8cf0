"""`gapweave.backtest`: how well the fills do on the user's own data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gapweave.fill import holdout
from gapweave.fill.channels import Channels
from gapweave.fill.domain import Domain
from gapweave.fill.impute import fill_panel, usual_step
from gapweave.fill.layout import Layout
from gapweave.fill.table import Declared, Table

SCHEMA = pa.schema(
    [
        ("field", pa.string()),
        ("cells", pa.int64()),
        *((name, pa.float64()) for name in ("error", "linear_error", "last_value_error", "coverage")),
    ]
)


def backtest(
    frame: Any,
    time: str = "time",
    entity: str | None = "entity",
    *,
    fields: Declared | None = None,
    live: bool = False,
    method: str = "context",
    regimes: int | None = None,
    seed: int = 0,
) -> pa.Table:
    """Hide a tenth of the observed cells in the pattern of the real gaps, fill them, and score the fills.

    Takes what `impute` takes, or a fused table, of which only observed cells count. Gives a row for each
    field: the `cells` hidden; the mean absolute `error` of our fills, of interpolation (`linear_error`) and
    of the last value (`last_value_error`), in the field's units; and the `coverage` of the 90% intervals.
    """
    panel = Table.of(frame, time, entity, fields).panel
    scores: list[dict[str, Any]] = [{"field": field.name, "cells": 0} for field in panel.fields]
    if np.isnan(panel.values).all():
        return pa.Table.from_pylist(scores, SCHEMA)
    layout = Layout.of(panel, usual_step(panel))
    usable = Channels.of(layout, panel.fields, logarithms=False).usable
    # Another stream of random numbers than the fill's own, which must not hide the same cells again.
    hidden = holdout.hide(layout, usable, 1, np.random.default_rng([seed % 2**63, 0, 1])) > 0
    shown = replace(panel, values=np.where(layout.restore(hidden), np.nan, panel.values))
    fills = fill_panel(shown, live, method, None, regimes, seed)
    for number, (field, score) in enumerate(zip(panel.fields, scores, strict=True)):
        known, filled = layout.values[number], ~np.isnan(fills.values[layout.order, number])
        sides = layout.sides(usable[number] & ~hidden[number], hidden[number] & filled)
        if not len(sides.cells):
            continue
        domain, truth = Domain.of(field, signed=True), known[sides.cells]
        ours, low, high = (array[layout.order[sides.cells], number] for array in fills)
        line = domain.between(known[sides.left], known[sides.right], layout.share(sides))
        score |= {"cells": len(truth), "coverage": domain.covers(ours, low, high, truth)}
        for name, guess in (("error", ours), ("linear_error", line), ("last_value_error", known[sides.left])):
            score[name] = float(np.abs(domain.difference(guess, truth)).mean())
    return pa.Table.from_pylist(scores, SCHEMA)
