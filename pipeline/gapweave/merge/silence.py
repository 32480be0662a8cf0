"""Rows for windows in which an entity sent nothing."""

from dataclasses import replace

import numpy as np

from gapweave.arrow import EARLIEST, LATEST, from_numpy
from gapweave.merge.windows import Rows
from gapweave.panel import Ints


def with_live_silence(rows: Rows, window: int, most: int, last_heard: Ints, start: int, end: int) -> Rows:
    """Add the first `most` windows of each silence, from `start` up to `end`.

    `last_heard` is the time of each entity's last row before `start`, or `EARLIEST`.
    """
    earlier = np.flatnonzero(last_heard > max(start - (most + 1) * window, EARLIEST))
    entity, time, following = _successions(
        np.concatenate([earlier, rows.panel.entity]), np.concatenate([last_heard[earlier], rows.panel.time])
    )
    stop = np.minimum(np.minimum(following, end), time + (most + 1) * window)
    return _with_empty_rows(rows, window, entity, np.maximum(time + window, start), stop)


def with_settled_silence(rows: Rows, window: int, most: int) -> Rows:
    """Add the windows between two rows of an entity that are at most `most` windows apart."""
    entity, time, following = _successions(rows.panel.entity, rows.panel.time)
    return _with_empty_rows(
        rows, window, entity, time + window, np.where(following - time <= most * window, following, time)
    )


def _successions(entity: Ints, time: Ints) -> tuple[Ints, Ints, Ints]:
    """Rows that are in time order, by entity, each with the time of its entity's next."""
    order = np.argsort(entity, kind="stable")
    entity, time = entity[order], time[order]
    following = np.full(len(time), LATEST)
    following[:-1] = np.where(entity[1:] == entity[:-1], time[1:], LATEST)
    return entity, time, following


def _with_empty_rows(rows: Rows, window: int, entity: Ints, start: Ints, stop: Ints) -> Rows:
    counts = np.maximum(stop - start, 0) // window
    if not (added := int(counts.sum())):
        return rows
    panel = rows.panel
    steps = np.arange(added) - np.repeat(np.cumsum(counts) - counts, counts)
    entity = np.concatenate([panel.entity, np.repeat(entity, counts)])
    time = np.concatenate([panel.time, np.repeat(start, counts) + steps * window])
    by_name = np.argsort(sorted(range(len(panel.entities)), key=panel.entities.__getitem__))
    order = np.lexsort((by_name[entity], time))
    heard = order < len(panel)
    values = np.full((len(order), len(panel.fields)), np.nan)
    values[heard] = panel.values
    texts = {name: column.take(from_numpy(order, heard)) for name, column in rows.texts.items()}
    return Rows(replace(panel, entity=entity[order], time=time[order], values=values), texts)
