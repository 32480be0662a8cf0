"""`gapweave.impute`: a gappy frame in, a filled one out."""

from datetime import timedelta
from typing import Any

import numpy as np

from gapweave.config.base import parse_duration
from gapweave.config.regimes import ClusterConfig, ReclusterConfig
from gapweave.errors import InputError
from gapweave.fill.intervals import unfilled
from gapweave.fill.live import LiveFiller, fit_live_model
from gapweave.fill.settled import METHODS, complete
from gapweave.fill.table import Declared, Table
from gapweave.panel import Fills, Floats, Ints, Panel
from gapweave.regimes.assign import assign
from gapweave.regimes.fit import fit_regimes

_REGIME_SAMPLE = 8_000  # rows
_FIRST_CHECKPOINT = 64  # windows
_LIVE_MEMORY = 150_000, 300  # a live model is fitted to this many rows, or windows if that is more


def impute(
    frame: Any,
    time: str = "time",
    entity: str | None = "entity",
    live: bool = False,
    *,
    method: str = "context",
    max_gap: str | timedelta | None = None,
    fields: Declared | None = None,
    regimes: int | None = None,
    seed: int = 0,
) -> Any:
    """The same rows in the same kind of frame, with the gaps in numeric columns filled.

    Each such column `f` is followed by `f__state`, and by `f__lo` and `f__hi`, a fill's 90% interval.

    Args:
        frame: An Arrow table, or a pandas or Polars frame, with rows in any order.
        time: The column of times.
        entity: The column that says whose row it is. Without one, all rows are one entity's.
        live: Fill each row from rows no later than itself.
        method: "context", or from the row alone, "conditional" or "centres".
        max_gap: Leave longer gaps missing, such as "2h".
        fields: By column, `{"range": (low, high)}` or `{"circular": period}`.
        regimes: How many regimes to find. By default the data decide.
        seed: The same seed gives the same fills.
    """
    longest = _microseconds(max_gap)
    table = Table.of(frame, time, entity, fields)
    return table.with_fills(fill_panel(table.panel, live, method, longest, regimes, seed))


def fill_panel(
    panel: Panel, live: bool, method: str, max_gap: int | None, regimes: int | None, seed: int
) -> Fills:
    """Fill a whole panel, sorted by time and entity name."""
    if method not in (allowed := ["context"] if live else METHODS):
        raise InputError(
            f"method = {method!r}: {'live fills take' if live else 'choose from'} {', '.join(allowed)}."
        )
    if regimes is not None and not (isinstance(regimes, int) and regimes > 0):
        raise InputError(f"regimes = {regimes!r}: it should be a whole number from 1 up, or None.")
    gaps = np.isnan(panel.values)
    if gaps.all() or not gaps.any():
        return unfilled(panel.values)
    cluster = ClusterConfig(k=regimes or "auto", seed=seed)
    if live:
        return _fill_live(panel, max_gap, cluster)
    # Every series that can be filled has an observation here, so its level is never used.
    levels = np.full((len(panel.entities), len(panel.fields)), np.nan)
    for field, seen in enumerate(~gaps.T):
        levels[panel.entity[seen], field] = 0
    memberships, step = _memberships(panel, cluster), usual_step(panel)
    return complete(
        panel, memberships, levels=levels, step=step, method=method, max_gap=max_gap, seed=seed
    ).fills


def usual_step(panel: Panel) -> int:
    steps = _steps(panel)
    return int(np.median(steps[steps > 0])) if steps.any() else 1


def _steps(panel: Panel) -> Ints:
    """For each row, the time since its entity's row before; 0 for the first."""
    order, steps = np.argsort(panel.entity, kind="stable"), np.zeros(len(panel), np.int64)
    steps[order[1:]] = np.diff(panel.time[order]) * (np.diff(panel.entity[order]) == 0)
    return steps


def _memberships(panel: Panel, cluster: ClusterConfig) -> Floats:
    if cluster.k == 1:
        return np.ones((len(panel), 1))
    random = np.random.default_rng(cluster.seed % 2**63)
    sample = np.sort(random.choice(len(panel), min(_REGIME_SAMPLE, len(panel)), replace=False))
    return assign(fit_regimes(panel.take(sample), None, cluster, ReclusterConfig()), panel).memberships


def _fill_live(panel: Panel, max_gap: int | None, cluster: ClusterConfig) -> Fills:
    """Everything is refitted at checkpoints, on earlier rows only. No choice here looks at a later row."""
    steps = _steps(panel)
    filler = LiveFiller(int(steps[np.argmax(steps > 0)]) or 1, max_gap)
    openings = np.flatnonzero(np.diff(panel.time, prepend=panel.time[0] - 1))
    parts, start, checkpoint = [], 0, _FIRST_CHECKPOINT
    while checkpoint < len(openings):
        end = int(openings[checkpoint])
        parts.append(filler.fill(panel.take(slice(start, end))))
        oldest = min(max(end - _LIVE_MEMORY[0], 0), int(openings[max(checkpoint - _LIVE_MEMORY[1], 0)]))
        past = panel.take(slice(oldest, end))
        filler.adopt(
            [fit_live_model(past, _memberships(past, cluster), step=usual_step(past), seed=cluster.seed)]
        )
        start, checkpoint = end, checkpoint + min(checkpoint // 2, 2 * len(np.unique(past.time)))
    parts.append(filler.fill(panel.take(slice(start, None))))
    return Fills(*map(np.concatenate, zip(*parts, strict=True)))


def _microseconds(max_gap: str | timedelta | None) -> int | None:
    if max_gap is None:
        return None
    try:
        return (
            max_gap // timedelta(microseconds=1)
            if isinstance(max_gap, timedelta)
            else parse_duration(max_gap)
        )
    except ValueError as error:
        raise InputError(f"max_gap = {max_gap!r} {error}.") from None
