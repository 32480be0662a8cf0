"""Records that a rewritten file corrects.

A new record replaces an old one of the same file if it has the same entity and time, shares a field with it
or is now blank, and stands where it stood: on the same line, or as far from it as the others have moved.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gapweave.arrow import among, conform, micros, plain, validity, whole
from gapweave.columns import LATE, MERGED
from gapweave.panel import Ints
from gapweave.sources.records import Records

COLUMNS = ("_arrival", "time", "entity", "_source", "_origin", "_status", "_line", "_key")
_MOST_SHIFTS = 8


def corrected(records: Records, keys: Ints, fresh: Ints, earlier: Iterable[pa.Table]) -> pa.Table | None:
    """The earlier readings that the `fresh` rows replace. `earlier` has COLUMNS and the records' fields."""
    source, origin = frozenset([records.source]), frozenset([records.origin, *records.earlier_origins])
    groups = [
        group.filter(
            among(group["_source"], source) & among(group["_origin"], origin) & (micros(group["_line"]) > 0)
        )
        for group in earlier
    ]
    if not sum(map(len, groups)):
        return None
    schema = plain(pa.schema({column.name: column.type for group in groups for column in group.schema}))
    old = pa.concat_tables(conform(group, schema) for group in groups).sort_by([("_arrival", "descending")])
    old_keys = micros(old["_key"])
    last_read = old.take(np.unique(old_keys, return_index=True)[1])
    _, here, there = np.intersect1d(keys, micros(last_read["_key"]), return_indices=True)
    shifts, counts = np.unique(records.line[here] - micros(last_read["_line"])[there], return_counts=True)
    gone = last_read.filter(~np.isin(micros(last_read["_key"]), keys))
    places = pa.table({"entity": gone["entity"], "time": micros(gone["time"]), "old": np.arange(len(gone))})
    new = pa.table(
        {"entity": records.entity.take(fresh).cast(pa.string()), "time": records.time[fresh], "new": fresh}
    )
    if not len(shifts):
        shifts, counts = _shifts_by_time(places, micros(gone["_line"]), new, records.line[fresh])
    given = {name: validity(whole(cells)) for name, cells in records.cells.items()}
    blank = ~np.logical_or.reduce([np.zeros(len(records), bool), *given.values()])
    replaced = []
    for shift in {0, *shifts[np.argsort(-counts)[:_MOST_SHIFTS]].tolist()}:
        pairs = places.append_column("line", [micros(gone["_line"]) + shift]).join(
            new.append_column("line", [records.line[fresh]]), ["entity", "time", "line"], join_type="inner"
        )
        was, now = micros(pairs["old"]), micros(pairs["new"])
        shared = blank[now]
        for name in records.cells.keys() & set(schema.names):
            shared |= validity(whole(gone[name]))[was] & given[name][now]
        replaced.append(micros(gone["_key"])[was[shared]])
    return old.filter(
        np.isin(old_keys, np.concatenate(replaced)) & among(old["_status"], frozenset([MERGED, LATE]))
    )


def _shifts_by_time(old: pa.Table, old_lines: Ints, new: pa.Table, new_lines: Ints) -> tuple[Ints, Ints]:
    """If every record has changed: how far each entity and time's first line has moved, and how often."""
    keys = ["entity", "time"]
    was, now = (
        table.append_column(name, [lines]).group_by(keys).aggregate([(name, "min")])
        for table, name, lines in ((old, "was", old_lines), (new, "now", new_lines))
    )
    pairs = was.join(now, keys, join_type="inner")
    # A rotated log may begin in the moment at which the last one ended. Those are other readings.
    if len(pairs["time"].unique()) < 2 or 2 * len(pairs) <= len(now):
        pairs = pairs.slice(0, 0)
    shifts, counts = np.unique(micros(pairs["now_min"]) - micros(pairs["was_min"]), return_counts=True)
    return shifts, counts
