"""A config's files as one sequence of records, in the order in which they would have arrived."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from gapweave.config import Config
from gapweave.errors import InputError
from gapweave.execution import Executor
from gapweave.panel import Ints
from gapweave.sources.catalog import Catalog
from gapweave.sources.files import FileSource
from gapweave.sources.records import Records

_BATCHES_IN_WINDOW = 4
_LARGEST_BATCH = 50_000
_NEIGHBOURS = 4  # on each side of a record, to outvote a wrong clock
# A file is not in order of arrival if this share of its records lags by this many windows.
_LAGGING_SHARE, _LAG = 0.25, 10


class Batch(NamedTuple):
    """Records of one source with `time`, `entity` and fields, named and converted as the config says.

    A record that could not be read has no entity, and the time of the one before it.
    """

    due: int  # event time, in µs
    source: str
    records: pa.Table


def _table(records: Records) -> pa.Table:
    rejected = records.entity.is_null().to_numpy(zero_copy_only=False)
    time = pa.array(records.time, pa.timestamp("us", "UTC"), mask=rejected)
    return pa.table({"time": time, "entity": records.entity.cast(pa.string()), **records.cells})


def _file(parts: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(parts, promote_options="default")
    return table.set_column(0, "time", pc.fill_null_backward(pc.fill_null_forward(table["time"])))


def _arrivals(time: pa.ChunkedArray, window: int) -> Ints:
    """When each record of a file arrived. Stragglers keep their place, unless the file has another order."""
    own: Ints = time.cast(pa.int64()).to_numpy()
    around = sliding_window_view(np.pad(own, _NEIGHBOURS, mode="edge"), 2 * _NEIGHBOURS + 1)
    clock: Ints = np.maximum.accumulate(np.sort(around, axis=1)[:, _NEIGHBOURS])
    return own if (clock - own > _LAG * window).mean() > _LAGGING_SHARE or own[0] > own[-1] else clock


@dataclass(frozen=True)
class Recording:
    tick: int  # µs of event time in one batch
    sources: dict[str, tuple[Ints, pa.Table]]  # each record's arrival, ascending, and the records

    @classmethod
    def read(cls, config: Config) -> "Recording":
        """Every file of the config, held in memory."""
        catalog, sources = Catalog(config), {}
        for source in config.sources:
            files: dict[str, list[pa.Table]] = {}
            if source.paths:
                for records in FileSource(config, source, catalog).read({}, final=True, executor=Executor()):
                    files.setdefault(records.origin, []).append(_table(records))
            if tables := [
                table for table in map(_file, files.values()) if table["time"].null_count < len(table)
            ]:
                arrival = np.concatenate([_arrivals(table["time"], config.window) for table in tables])
                order = np.argsort(arrival, kind="stable")
                table = pa.concat_tables(tables, promote_options="default").take(order)
                sources[source.name] = arrival[order], table.combine_chunks()
        if not sources:
            raise InputError("There is nothing to replay: no source has a `path` with a readable record.")
        return cls(max(config.window // _BATCHES_IN_WINDOW, 1), sources)

    def __len__(self) -> int:
        return sum(len(table) for _, table in self.sources.values())

    def batches(self) -> Iterator[Batch]:
        """Cut by the records' own times, so the same at any speed."""
        cuts = []
        for number, (arrival, _) in enumerate(self.sources.values()):
            tick = arrival // self.tick
            edges = np.union1d(np.flatnonzero(np.diff(tick)) + 1, np.arange(0, len(tick), _LARGEST_BATCH))
            cuts += [
                (int(tick[start]), number, start, end)
                for start, end in pairwise([*edges.tolist(), len(tick)])
            ]
        names = list(self.sources)
        for due, number, start, end in sorted(cuts):
            yield Batch(due * self.tick, names[number], self.sources[names[number]][1][start:end])
