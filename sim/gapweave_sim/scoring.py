"""Scoring results against the truth."""

from collections.abc import Set
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.columns import HIGH, IMPUTED, LOW, NOISE, OBSERVED, STATE
from gapweave.panel import Floats, Ints, Mask
from gapweave_sim.truth import Truth


class Score(NamedTuple):
    """How a fused table compares with the truth. A figure with nothing to measure is NaN."""

    rows: int
    agreement: float  # adjusted Rand index of the regimes
    fills: int
    fill_error: float  # mean absolute, in standard deviations of the series
    interpolation_error: float  # of straight lines, on the same cells
    coverage: float  # of the true values by the fills' intervals
    spikes_found: float  # share of the rows with a spike that are outliers
    clean_flagged: float  # share of the rows with no wrong value that are outliers


def agreement(regime: Ints, cluster: Ints) -> float:
    """The adjusted Rand index: 1 for the same partition under any names, about 0 for chance."""
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(regime, cluster))


def precision_and_recall(found: Set[object], true: Set[object]) -> tuple[float, float]:
    """Each is 1 where there was nothing to get wrong."""
    right = len(found & true)
    return right / len(found) if found else 1.0, right / len(true) if true else 1.0


def _mean(values: Floats | Mask) -> float:
    return float(values.mean()) if values.size else float("nan")


def outlier_rates(truth: Truth, outlier: Mask, rows: Ints | slice = slice(None)) -> tuple[float, float]:
    """The shares of spiked and of clean rows that are flagged. `outlier` speaks of the truth's `rows`."""
    spiked = truth.cells("spike")[rows].any(axis=1)
    wrong = truth.cells("spike", "stuck", "drifting")[rows].any(axis=1)
    return _mean(outlier[spiked]), _mean(outlier[~wrong])


def score(fused: pa.Table, truth: Truth) -> Score:
    """Score a table from `gapweave.read`, on the rows that it shares with the truth."""
    keys = truth.to_table().select(["entity", "time"]).append_column("_row", pa.array(range(len(truth.time))))
    fused = fused.set_column(fused.column_names.index("entity"), "entity", fused["entity"].cast(pa.string()))
    fused = fused.join(keys, ["entity", "time"], join_type="inner").sort_by("_row")
    rows = fused["_row"].to_numpy()
    entity, time = truth.entity[rows], truth.time[rows]
    by_entity = np.split(np.argsort(entity, kind="stable"), np.cumsum(np.bincount(entity))[:-1])
    # A failing sensor's gaps are left out: its own readings do not follow the truth either.
    failing = truth.cells("stuck", "drifting")[rows]

    ours, straight, covered = [np.empty(0)], [np.empty(0)], [np.empty(0, bool)]
    for column, field in enumerate(truth.fields):
        if field not in fused.column_names:
            continue
        true, (value, low, high) = (
            truth.values[rows, column],
            (fused[field + s].to_numpy() for s in ("", LOW, HIGH)),
        )
        observed, imputed = (pc.equal(fused[field + STATE], s).to_numpy() for s in (OBSERVED, IMPUTED))
        for series in by_entity:
            known, gaps = series[observed[series]], series[imputed[series] & ~failing[series, column]]
            if len(known) and (spread := true[series].std()):
                ours.append(np.abs(value[gaps] - true[gaps]) / spread)
                straight.append(
                    np.abs(np.interp(time[gaps], time[known], value[known]) - true[gaps]) / spread
                )
                covered.append((low[gaps] <= true[gaps]) & (true[gaps] <= high[gaps]))
    return Score(
        len(rows),
        agreement(truth.regime[rows], fused["cluster"].fill_null(-1).to_numpy()),
        sum(map(len, ours)),
        _mean(np.concatenate(ours)),
        _mean(np.concatenate(straight)),
        _mean(np.concatenate(covered)),
        *outlier_rates(truth, fused["density_cluster"].fill_null(0).to_numpy() == NOISE, rows),
    )
