"""Records that a rewritten file corrects.

A new record replaces an old one of the same file if it has the same entity and time, shares a field with it,
and stands where it stood: on the same line, or as far from it as the unchanged records have moved.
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
    source, origin = frozenset([records.source]), frozenset([records.origin])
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
    replaced = []
    for shift in {0, *shifts[np.argsort(-counts)[:_MOST_SHIFTS]].tolist()}:
        pairs = places.append_column("line", [micros(gone["_line"]) + shift]).join(
            new.append_column("line", [records.line[fresh]]), ["entity", "time", "line"], join_type="inner"
        )
        was, now = micros(pairs["old"]), micros(pairs["new"])
        shared = np.zeros(len(pairs), bool)
        for name in records.cells.keys() & set(schema.names):
            shared |= validity(whole(gone[name]))[was] & validity(whole(records.cells[name]))[now]
        replaced.append(micros(gone["_key"])[was[shared]])
    return old.filter(
        np.isin(old_keys, np.concatenate(replaced)) & among(old["_status"], frozenset([MERGED, LATE]))
    )
