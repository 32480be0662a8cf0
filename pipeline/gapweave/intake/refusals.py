"""Input that is refused before any of it is committed, so that a corrected config reads it afresh."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from gapweave.arrow import among
from gapweave.errors import ConfigError, InputError
from gapweave.sources.records import Records
from gapweave.store.parts import View
from gapweave.text import one_line

_MOST_HELD = 1_000_000


def once_one_is_good(batches: Iterable[Records], tolerated: int) -> Iterator[Records]:
    """A new source's batches, held until one has a good record. If none has, `tolerated` rejects may wait."""
    held: list[Records] = []
    batches = iter(batches)
    for records in batches:
        held.append(records)
        if records.entity.null_count < len(records):
            yield from held
            yield from batches
            return
        if sum(map(len, held)) > _MOST_HELD:
            break
    if (count := sum(map(len, held))) > tolerated:
        raise only_rejects(held, "Nothing of it was stored, so correct the config and run again.")
    if not count:
        yield from held


def only_rejects(batches: list[Records], outcome: str) -> InputError:
    rejects = pa.concat_tables(records.rejects for records in batches)
    reason, count = Counter(rejects["reason"].to_pylist()).most_common(1)[0]
    records, first = next(
        (records, reject)
        for records in batches
        for reject in records.rejects.to_pylist()
        if reject["reason"] == reason
    )
    place = f"{records.origin}, line {records.line[first['row']]}"
    return InputError(
        f"Source {records.source!r} gave nothing but rejects. {count:,} of {sum(map(len, batches)):,}: "
        f"{one_line(reason)} (first at {one_line(place)}: {(first['text'] or '')[:200]!r}). {outcome}"
    )


def unless_renamed(
    batches: Iterable[Records], readings: View, former: frozenset[str], moved: dict[str, str]
) -> Iterator[Records]:
    """A new source's batches, unless one of the `former` sources has read the same file.

    `moved` gives the source that read each file under another name.
    """
    read_by = dict(moved)
    for group in readings.scan(columns=["_source", "_origin"]):
        pairs = group.filter(among(group["_source"], former)).group_by(["_origin", "_source"]).aggregate([])
        read_by |= {pair["_origin"]: pair["_source"] for pair in pairs.to_pylist()}
    for records in batches:
        if old := read_by.get(records.origin):
            raise ConfigError(
                f"{one_line(records.origin)} is in the store already, from the source {old!r}. "
                f"Reading it as {records.source!r} would count it twice: "
                f"give that source name = {old!r}, or use a new store."
            )
        yield records
