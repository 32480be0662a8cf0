"""The commands that write to a store."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gapweave.pipeline import IngestResult, Pipeline
    from gapweave.recluster import ReclusterResult

config_argument = click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
_follow_option = click.option("--follow", is_flag=True, help="Keep reading until SIGINT or SIGTERM.")


@click.command()
@config_argument
@_follow_option
def run(config: Path, follow: bool) -> None:
    """Ingest, then recluster: everything read is settled."""
    with _pipeline(config) as pipeline:
        if follow:
            with _stop_on_signal() as stop:
                _tell_ingest(pipeline.follow(stop, recluster=True))
        else:
            _tell_ingest(pipeline.ingest(final=True))
            _tell_recluster(pipeline.recluster())


@click.command()
@config_argument
@_follow_option
def ingest(config: Path, follow: bool) -> None:
    """Read what is new, and make live rows."""
    with _pipeline(config) as pipeline, _stop_on_signal() as stop:
        _tell_ingest(pipeline.follow(stop) if follow else pipeline.ingest(stop=stop))
        if stop.is_set() and not follow:
            raise click.Abort


@click.command()
@config_argument
def recluster(config: Path) -> None:
    """Settle what is new or was changed by late records."""
    from gapweave.store import Store

    with _pipeline(config) as pipeline:
        Store(pipeline.config.store_location).require()
        _tell_recluster(pipeline.recluster())


@click.command()
@config_argument
def rebuild(config: Path) -> None:
    """Recompute every row from the stored readings.

    Run it after changing the window, a unit or an aggregate.
    """
    with _pipeline(config) as pipeline:
        _tell_recluster(pipeline.rebuild())


@click.command()
@config_argument
def maintain(config: Path) -> None:
    """Join small files, apply retention, delete unused files."""
    from gapweave_flows.cli.terminal import say

    with _pipeline(config) as pipeline:
        result = pipeline.maintain()
    say(
        f"Joined {result.compacted:,} files, deleted {result.deleted:,}, and expired {result.expired:,} rows."
    )


@contextmanager
def _pipeline(config: Path) -> "Iterator[Pipeline]":
    from gapweave_flows.cli.terminal import progress_bars
    from gapweave_flows.opening import open_pipeline

    with progress_bars() as progress, open_pipeline(config, progress=progress) as pipeline:
        yield pipeline


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM asks for a clean stop. A second has its usual effect."""
    stop = threading.Event()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield stop
    finally:
        restore()


def _tell_ingest(result: "IngestResult") -> None:
    from gapweave_flows.cli.terminal import say

    say(
        "Read {read:,} records: {merged:,} merged ({late:,} late), {duplicate:,} duplicate, "
        "{rejected:,} rejected.".format(**result.ledger)
        + f" Closed {result.rows:,} live rows."
    )
    for file in result.held_back:
        say(f"The last line of {file} has no line end yet, and is held back.")


def _tell_recluster(result: "ReclusterResult") -> None:
    from gapweave_flows.cli.terminal import say

    if result.rows and result.model:
        say(f"Settled {result.rows:,} rows. Active regimes: {int(result.model.active.sum())}.")
    else:
        say("Nothing new to settle.")
