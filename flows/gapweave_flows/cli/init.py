"""`gapweave init`: a config from sample files."""

import glob
import shlex
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapweave.errors import ConfigError, InputError

if TYPE_CHECKING:
    from gapweave.config import Config

_PREVIEW_ROWS, _PREVIEW_FIELDS, _PREVIEW_SOURCES = 5, 4, 4


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gapweave.toml",
    show_default=True,
    metavar="CONFIG",
)
@click.option("--force", is_flag=True, help="Replace CONFIG if it exists.")
@click.option("--window", help="The length of a row, such as 10m.  [default: from the data]")
@click.option("--time", multiple=True, help="The time's column; repeat it for several.")
@click.option("--time-format", help="Such as '%d/%m/%Y %H:%M'.")
@click.option("--timezone", help="Of times without an offset, such as Europe/Rome.  [default: UTC]")
@click.option("--entity", help="The column that says whose record it is.")
@click.option("--separator", help="Between the cells of a table.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--encoding", help="Such as cp1251.")
def init(
    files: tuple[str, ...], out: Path, force: bool, window: str | None, time: tuple[str, ...], **more: Any
) -> None:
    """Write a config for your files, and show a preview."""
    from gapweave.config import parse_config
    from gapweave.sources.config_text import config_text
    from gapweave.sources.proposal import propose
    from gapweave_flows.cli.terminal import say

    if out.exists() and not force:
        raise ConfigError(f"{out} exists. Choose another name with --out, or replace it with --force.")
    options = {key: value for key, value in more.items() if value}
    options |= {"time": list(time) if len(time) > 1 else time[0]} if time else {}
    given = parse_config({"window": window or "1h", "sources": [options]}, name="An option").sources[0]
    paths = _paths(files)
    if out.exists() and any(out.samefile(path) for path in paths):
        raise ConfigError(f"{out} is one of the files to read. Choose another name with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        proposal = propose(paths, out.parent, given.model_copy(update={"name": ""}))
    except InputError as error:
        keys = [key for key in ("decimal", "encoding", "separator") if f"`{key}" in str(error)]
        raise InputError(f"{error} Here that is --{keys[0]}." if keys else error) from None
    proposal.window = window or proposal.window
    # Two configs in one folder must not share a store.
    text = config_text(proposal, "store" if out.name == "gapweave.toml" else f"{out.stem}-store")
    config = parse_config(tomllib.loads(text), out.parent)
    out.write_text(text, encoding="utf-8")
    for source in proposal.sources:
        if source.time.doubt:
            raise InputError(
                f"Wrote {out}, but {source.time.doubt} "
                f"Choose a `time_format` for {source.settings['name']!r} there."
            )
    _preview(config)
    say(f"Wrote {out}, with a window of {proposal.window}.")
    say(f"Check it, then: gapweave run {shlex.quote(str(out))}")


def _paths(files: tuple[str, ...]) -> list[Path]:
    """The files named, those in the folders named, and those matched by a glob that no shell expanded."""
    paths = []
    for name in files:
        names = (
            [name]
            if Path(name).is_file()
            else glob.glob(f"{glob.escape(name)}/*") or glob.glob(name, recursive=True)
        )
        found = [path for path in map(Path, sorted(names)) if path.is_file()]
        found = [path for path in found if str(path) == name or path.suffix not in (".toml", ".md")]
        if not found:
            raise InputError(f"No file matches {name}.")
        paths += found
    return paths


def _preview(config: "Config") -> None:
    import numpy as np

    from gapweave.execution import Executor
    from gapweave.sources.catalog import Catalog
    from gapweave.sources.files import FileSource
    from gapweave_flows.cli.terminal import say, show_table

    catalog = Catalog(config)
    for source in config.sources[:_PREVIEW_SOURCES]:
        records = next(
            filter(len, FileSource(config, source, catalog).read({}, final=True, executor=Executor())), None
        )
        if records is None:
            continue
        names = list(records.cells)[:_PREVIEW_FIELDS]
        more = len(records.cells) - len(names)
        say(f"{records.origin}" + (f" ({more} more fields not shown)" if more else ""))
        rows = [
            [
                records.entity[row],
                str(np.datetime64(int(records.time[row]), "us")).replace("T", " ").removesuffix(".000000"),
                *("" if (value := records.cells[name][row].as_py()) is None else value for name in names),
            ]
            for row in np.flatnonzero(records.entity.is_valid())[:_PREVIEW_ROWS]
        ]
        show_table(["entity", "time (UTC)", *names], rows)
        if len(records.rejects):
            first = records.rejects.slice(0, 1).to_pylist()[0]
            say(
                f"Rejects in its first {len(records):,} records: {len(records.rejects):,}. "
                f"Line {records.line[first['row']]}, {first['text'][:60]!r}: {first['reason']}."
            )
        for notice in records.notices:
            say(notice)
        say()
