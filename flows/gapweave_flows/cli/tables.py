"""`gapweave impute` and `gapweave backtest`: fills for one table, with no config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gapweave.errors import InputError

_RECENT_CELLS = 2_000_000  # of a store, how much a backtest reads
_FEWEST_WINDOWS = 200

_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
_OPTIONS = [
    click.option("--time", multiple=True, help="The time column. Repeat it for a time in several columns."),
    click.option("--time-format", help='How times are written, such as "%d/%m/%Y %H:%M".'),
    click.option("--entity", help="The column that says whose row it is."),
    click.option("--missing", multiple=True, help="A value that means a gap. May be repeated."),
    click.option("--real", multiple=True, type=float, help="A reading that looks like a missing marker."),
    click.option(
        "--range",
        "ranges",
        type=(str, float, float),
        multiple=True,
        metavar="FIELD LOW HIGH",
        help="The values that a field can take.",
    ),
    click.option(
        "--circular",
        type=(str, float),
        multiple=True,
        metavar="FIELD PERIOD",
        help="A field that wraps around, such as a direction.",
    ),
    click.option("--live", is_flag=True, help="Fill each row from rows no later than itself."),
    click.option(
        "--method", type=click.Choice(["context", "conditional", "centres"]), help="Default: context."
    ),
    click.option("--seed", type=int, help="Default: 0."),
]


def _table_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@_file
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@_table_options
@click.option("--max-gap", help='Leave longer gaps missing, such as "2h".')
def impute(file: Path, out: Path, max_gap: str | None, **options: Any) -> None:
    """Fill the gaps in one table, and write it as .parquet or .csv."""
    from gapweave.arrow import among
    from gapweave.columns import IMPUTED, MISSING, STATE
    from gapweave.fill.impute import impute as fill
    from gapweave.store.export import check_destination, write_table
    from gapweave_flows.cli.terminal import say

    check_destination(out)
    if out.exists() and out.samefile(file):
        raise InputError(f"Cannot write {out}: it is the file to fill. Choose another name.")
    table = fill(**_from_file(file, options) | _fill_arguments(options), max_gap=max_gap)
    write_table(table, out)
    states = [table[name] for name in table.column_names if name.endswith(STATE)]
    filled, left = (
        sum(among(column, frozenset([state])).sum() for column in states) for state in (IMPUTED, MISSING)
    )
    say(f"Wrote {len(table):,} rows to {out}: {filled:,} cells filled, {left:,} left missing.")


@click.command()
@_file
@_table_options
def backtest(file: Path, **options: Any) -> None:
    """Hide observed cells, fill them, and show the errors. FILE is a table, or the config of a store."""
    from gapweave.fill.backtest import backtest as score
    from gapweave_flows.cli.terminal import say, show_table

    arguments = _from_store(file, options) if file.suffix.lower() == ".toml" else _from_file(file, options)
    given = _fill_arguments(options)
    given["fields"] = arguments.get("fields", {}) | given["fields"]
    rows = [
        [row["field"], f"{row['cells']:,}"]
        + [
            f"{row[name]:.3g}" if row["cells"] else ""
            for name in ("error", "linear_error", "last_value_error")
        ]
        + [f"{row['coverage']:.0%}" if row["cells"] else ""]
        for row in score(**arguments | given).to_pylist()
    ]
    show_table(["field", "cells", "gapweave", "interpolation", "last value", "coverage"], rows)
    say("Mean absolute error on hidden cells, in each field's units, and how many the 90% intervals covered.")


def _fill_arguments(options: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, dict[str, Any]] = {
        name: {"range": (low, high)} for name, low, high in options["ranges"]
    }
    for name, period in options["circular"]:
        fields.setdefault(name, {})["circular"] = period
    return {"fields": fields} | {
        key: options[key] for key in ("live", "method", "seed") if options[key] is not None
    }


def _from_file(file: Path, options: dict[str, Any]) -> dict[str, Any]:
    from pydantic import ValidationError

    from gapweave.config.sources import SourceConfig
    from gapweave.sources.plain import read_table
    from gapweave_flows.cli.terminal import say

    given = {
        key: value for key in ("time", "time_format", "entity", "missing", "real") if (value := options[key])
    }
    try:
        source = SourceConfig.model_validate(
            {k: list(v) if isinstance(v, tuple) else v for k, v in given.items()}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}.") from None
    table, time, entity = read_table(file, source, lambda text: say(text, stderr=True))
    if time is None:
        raise InputError(
            f"Found no time in {file}. Name its column with --time: {', '.join(table.column_names)}."
        )
    return {"frame": table, "time": time, "entity": entity}


def _from_store(file: Path, options: dict[str, Any]) -> dict[str, Any]:
    """The store's newest rows, and how its config would fill them."""
    import numpy as np

    from gapweave.arrow import micros
    from gapweave.columns import STATE
    from gapweave.config import load_config
    from gapweave.merge.spans import Occupancy
    from gapweave.store.fused import Fused

    if any(options[key] for key in ("time", "time_format", "entity", "missing", "real")):
        raise click.UsageError("With a config, it is the config that says how the data are read.")
    config = load_config(file)
    whole = Fused(config.store_location)
    numeric = [name.removesuffix(STATE) for name in whole.schema.names if name.endswith(STATE)]
    occupancy = Occupancy.of((micros(group["time"]) for group in whole.groups(["time"])), config.window)
    newest = np.cumsum(occupancy.readings[::-1]) * len(numeric)
    windows = max(int(np.searchsorted(newest, _RECENT_CELLS)), _FEWEST_WINDOWS)
    start = int(occupancy.starts[-windows]) if windows < len(newest) else None
    recent = Fused(config.store_location, start=start, fields=numeric)
    return {
        "frame": recent.sort(recent.groups()),
        "fields": {name: config.field(name) for name in numeric},
        "method": config.recluster.completion,
        "regimes": None if config.cluster.k == "auto" else config.cluster.k,
        "seed": config.cluster.seed,
    }
