"""`gapweave report`."""

from pathlib import Path

import click

from gapweave_flows.cli.passes import config_argument


@click.command()
@config_argument
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
def report(config: Path, out: Path) -> None:
    """Write one HTML page on regimes, fills and sensor health."""
    from gapweave.report.page import write_report
    from gapweave_flows.cli.terminal import progress_bars, say

    with progress_bars() as progress:
        write_report(config, out, progress=progress)
    say(f"Wrote {out}.")
