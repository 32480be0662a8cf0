"""Which series the report draws, and which rows it tests the fills on."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from gapweave.errors import InputError
from gapweave.fill.backtest import backtest
from gapweave.health.finding import CONDITIONS
from gapweave.health.recent import Recent
from gapweave.health.wording import moment
from gapweave.report.charts import Excerpt, titles
from gapweave.report.style import labels
from gapweave.store import Store
from gapweave.store.fused import read

_EXCERPTS, _EXCERPT_WINDOWS = 4, 132
_TELLING_GAP = 18  # windows
_CANDIDATES = 50  # entities searched for one
_BACKTEST_ROWS, _BACKTEST_ENTITIES, _BACKTEST_FIELDS = 12_000, 12, 24


def fill_examples(
    store: Store, recent: Recent, failing: Sequence[Mapping[str, Any]], units: Mapping[str, str | None]
) -> list[Excerpt]:
    """A few series of different fields, each around a gap. They are chosen without a look at the fills."""
    faulty = {(row["entity"], row["field"]) for row in failing}
    candidates = []
    for field, grid in enumerate(recent.values):
        for entity in np.flatnonzero(~np.isnan(grid).all(axis=1))[:_CANDIDATES]:
            windows = np.flatnonzero(~np.isnan(grid[entity]))
            gaps = np.append(np.diff(windows) - 1, 0)[::-1]
            latest = np.abs(gaps - _TELLING_GAP).argmin()
            middle = windows[-1 - latest] + gaps[latest] // 2
            start = int(np.clip(middle - _EXCERPT_WINDOWS // 2, 0, max(recent.windows - _EXCERPT_WINDOWS, 0)))
            stretch = grid[entity, start : start + _EXCERPT_WINDOWS]
            dull = len(np.unique(stretch[~np.isnan(stretch)])) < 10
            fails = (recent.entities[entity], recent.fields[field].name) in faulty
            candidates.append((fails, dull, abs(gaps[latest] - _TELLING_GAP), field, entity, start))
    chosen: dict[int, Excerpt] = {}
    for *_, field, entity, start in sorted(candidates):
        if field not in chosen and len(chosen) < _EXCERPTS:
            end = min(start + _EXCERPT_WINDOWS, recent.windows)
            chosen[field] = _excerpt(
                store, recent, recent.entities[entity], field, recent.time(start), recent.time(end), units
            )
    return list(chosen.values())


def fault_examples(
    store: Store, recent: Recent, failing: Sequence[Mapping[str, Any]], units: Mapping[str, str | None]
) -> list[Excerpt]:
    """A few failing series, of each condition in turn, from before the fault began."""
    kinds = [
        [row for row in failing if row["condition"] == condition][:_EXCERPTS] for condition in CONDITIONS
    ]
    place, found = {field.name: index for index, field in enumerate(recent.fields)}, []
    for row in list(filter(None, chain(*zip_longest(*kinds))))[:_EXCERPTS]:
        since = (row["since"] - moment(0)) // timedelta(microseconds=1)
        half = min(max(recent.end - since, 50 * recent.step), 1_000 * recent.step)
        excerpt = _excerpt(
            store,
            recent,
            row["entity"],
            place[row["field"]],
            since - half,
            min(since + half, recent.end),
            units,
        )
        if len(excerpt.rows):
            found.append(excerpt._replace(title=f"{excerpt.title}: {row['condition']}", since=since))
    return found


def _excerpt(
    store: Store,
    recent: Recent,
    entity: str,
    field: int,
    start: int,
    end: int,
    units: Mapping[str, str | None],
) -> Excerpt:
    name = recent.fields[field].name
    rows = read(store, entities=entity, start=start, end=end, fields=name)
    at = recent.entities.index(entity)
    place = labels([entity, *recent.entities[max(at - 1, 0) : at + 2]], 22)[0]  # told from the likest names
    return Excerpt(f"{place} · {titles(recent.fields, units, 24)[field]}", recent.fields[field], rows)


def recent_backtest(store: Store, recent: Recent) -> tuple[pa.Table, list[dict[str, Any]]]:
    """The latest rows of a few entities, and the backtest's scores on them; none if they are too few."""
    counts = (~np.isnan(recent.values)).sum(axis=2)
    entities = np.flatnonzero(counts.any(axis=0))[:_BACKTEST_ENTITIES]
    fullest = np.sort(np.argsort(-counts[:, entities].sum(axis=1), kind="stable")[:_BACKTEST_FIELDS])
    fields = [recent.fields[index] for index in fullest]
    start = recent.end - _BACKTEST_ROWS // max(len(entities), 6) * recent.step
    names = [recent.entities[index] for index in entities]
    rows = read(store, entities=names, start=start, end=recent.end, fields=[field.name for field in fields])
    rules = {field.name: {"range": field.range, "circular": field.circular} for field in fields}
    try:
        scores = backtest(rows, time="time", entity="entity", fields=rules).to_pylist()
    except InputError:
        return rows, []
    return rows, [
        score
        for score in scores
        if score["cells"] and np.isfinite(score["error"] + score["linear_error"] + score["last_value_error"])
    ]
