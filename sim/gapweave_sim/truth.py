"""What really happened, in memory and on disk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gapweave.panel import Floats, Ints, Mask

TRUTH_FOLDER = "truth"
ROWS_FILE, EPISODES_FILE = f"{TRUTH_FOLDER}/rows.parquet", f"{TRUTH_FOLDER}/episodes.jsonl"


class Episode(NamedTuple):
    """A fault of one series, from the start of one window to the end of another, in µs since the epoch."""

    kind: str  # silent, stuck, dropping, drifting or spike
    entity: str
    sensor: str
    field: str
    start: int
    end: int


@dataclass(frozen=True)
class Truth:
    """A row for every window and entity, sorted by time and then entity."""

    entities: Sequence[str]
    fields: Sequence[str]
    entity: Ints
    time: Ints
    regime: Ints
    values: Floats
    episodes: Sequence[Episode] = ()

    def series(self, kind: str) -> set[tuple[str, str]]:
        """The (entity, field) pairs that have this kind of fault."""
        return {(episode.entity, episode.field) for episode in self.episodes if episode.kind == kind}

    def cells(self, *kinds: str) -> Mask:
        """Rows x fields: where any of these kinds of fault is at work."""
        windows = self.time[:: len(self.entities)]
        number = {name: index for index, name in enumerate(self.entities)}
        marked = np.zeros((len(windows), len(self.entities), len(self.fields)), bool)
        for episode in self.episodes:
            if episode.kind in kinds:
                first, last = np.searchsorted(windows, [episode.start, episode.end])
                marked[first:last, number[episode.entity], self.fields.index(episode.field)] = True
        return marked.reshape(self.values.shape)

    def to_table(self) -> pa.Table:
        return pa.table(
            {
                "entity": pa.array(self.entities).take(self.entity),
                "time": pa.array(self.time, pa.timestamp("us", "UTC")),
                "regime": self.regime,
                **dict(zip(self.fields, self.values.T, strict=True)),
            }
        )


def read_truth(folder: str | Path) -> Truth:
    """The truth that `write_simulation` left in this folder."""
    table = pq.read_table(Path(folder, ROWS_FILE))
    entity = table["entity"].combine_chunks().dictionary_encode()
    fields = table.column_names[3:]
    with Path(folder, EPISODES_FILE).open() as lines:
        episodes = [Episode(**json.loads(line)) for line in lines]
    return Truth(
        entity.dictionary.to_pylist(),
        fields,
        entity.indices.to_numpy().astype(np.int64),
        table["time"].cast(pa.int64()).to_numpy(),
        table["regime"].to_numpy(),
        np.column_stack([table[field].to_numpy() for field in fields]),
        episodes,
    )
