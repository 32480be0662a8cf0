"""Playing a recording at a chosen speed: into a file, a broker or a pipeline."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import orjson
import pyarrow as pa

from gapweave.config import Config
from gapweave.config.mqtt import MqttConfig
from gapweave.config.sources import SourceConfig
from gapweave.progress import Progress, no_progress
from gapweave_sim.recording import Batch, Recording


def play(
    recording: Recording,
    speed: float,
    progress: Progress = no_progress,
    *,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Batch]:
    """Each batch when it is due. `speed` is seconds of event time in a second, and may be infinite."""
    began, first, done, total = clock(), None, 0, len(recording)
    for batch in recording.batches():
        first = batch.due if first is None else first
        # Measured from the start, so that the time taken by the receiver does not add up.
        if (wait := began + (batch.due - first) / 1e6 / speed - clock()) > 0:
            sleep(wait)
        yield batch
        progress("Replaying", done := done + len(batch.records), total)


def _documents(records: pa.Table) -> Iterator[bytes]:
    rows = records.set_column(0, "time", records["time"].cast(pa.timestamp("us"))).to_pylist()
    for row in rows:
        present = {name: value for name, value in row.items() if value is not None}
        yield orjson.dumps(present, option=orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z)


def to_stream(batches: Iterable[Batch], stream: BinaryIO) -> None:
    """As JSON lines, flushed after each batch."""
    for batch in batches:
        stream.write(b"\n".join([*_documents(batch.records), b""]))
        stream.flush()


def to_broker(batches: Iterable[Batch], mqtt: MqttConfig, password: str | None = None) -> None:
    """As one JSON message a record, to the config's topic."""
    from gapweave.sources.broker import publish

    messages = ((mqtt.topic, document) for batch in batches for document in _documents(batch.records))
    publish(mqtt, messages, password=password)


def to_store(batches: Iterable[Batch], config: Config, store: Path) -> None:
    """Through `Pipeline.push` into a store of their own, which is then settled."""
    from gapweave.pipeline import Pipeline

    sources = [
        SourceConfig(
            name=source.name,
            entity="entity",
            real=[*source.real, *(value for column in source.columns.values() for value in column.real)],
        )
        for source in config.sources
    ]
    config = config.model_copy(update={"sources": sources, "store": str(store.resolve())})
    now = time.time()
    # The wall clock stands still, or a slow replay would look idle and have its windows closed early.
    with Pipeline(config, clock=lambda: now) as pipeline:
        for batch in batches:
            pipeline.push(batch.records, batch.source)
        pipeline.recluster()
