"""`gapweave export`."""

from pathlib import Path

import click

from gapweave_flows.cli.passes import config_argument


@click.command()
@config_argument
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--entity", "entities", multiple=True, help="Only this entity. May be repeated.")
@click.option("--field", "fields", multiple=True, help="Only this field. May be repeated.")
@click.option("--start", help="From this time on (ISO 8601; UTC unless it has an offset).")
@click.option("--end", help="Up to, but not including, this time.")
@click.option("--rejects", is_flag=True, help="Write the rejected records and cells instead.")
def export(
    config: Path,
    out: Path,
    entities: tuple[str, ...],
    fields: tuple[str, ...],
    start: str | None,
    end: str | None,
    rejects: bool,
) -> None:
    """Write the fused table as .parquet or .csv."""
    from gapweave.config import load_config
    from gapweave.store import Store
    from gapweave.store import export as files
    from gapweave.store.fused import Fused
    from gapweave_flows.cli.terminal import say

    if rejects and (entities or fields or start or end):
        raise click.UsageError("--rejects writes them all, and takes no filter.")
    settings = load_config(config)
    store = Store(settings.store_location).require()
    files.refuse_a_source(out, store, settings.folder)
    if rejects:
        table = store.rejects()
        files.write_table(table, out)
        rows = len(table)
    else:
        rows = files.export(Fused(store, entities or None, start, end, fields or None), out)
    say(f"Wrote {rows:,} rows to {out}.")
