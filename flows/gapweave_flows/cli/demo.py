"""`gapweave demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gapweave_sim.scoring import Score


@click.command(context_settings={"show_default": True})
@click.option(
    "--out", type=click.Path(path_type=Path), default="gapweave-demo", help="The folder to work in."
)
@click.option("--seed", default=0, help="Of the simulated fleet.")
def demo(out: Path, seed: int) -> None:
    """Run everything on a simulated fleet, and score it."""
    import gapweave as gw
    from gapweave.regimes.describe import describe_regimes
    from gapweave.report.page import write_report
    from gapweave_flows.cli.terminal import progress_bars, say, show_table
    from gapweave_sim import Scenario, read_truth
    from gapweave_sim.demo_folder import REPORT_FILE, write_demo
    from gapweave_sim.scoring import score

    with progress_bars() as progress:
        written = write_demo(Scenario(seed=seed), out, progress)
    say(written.summary())
    with progress_bars() as progress, gw.Pipeline.from_config(written.config, progress=progress) as pipeline:
        ingested, settled = pipeline.run()
    say(
        "Ledger: {read:,} read = {merged:,} merged ({late:,} of them late) + {duplicate:,} duplicate "
        "+ {rejected:,} rejected.\n".format(**ingested.ledger)
    )
    assert settled.model
    regimes = describe_regimes(settled.model, pipeline.config)
    show_table(
        ["Regime", "Share", "Set apart by"],
        [(r.id, f"{r.share:.0%}", r.summary) for r in regimes if r.active],
    )
    _tell_score(score(gw.read(pipeline.config.store_location), read_truth(out)))
    write_report(pipeline.config, out / REPORT_FILE)
    say(f"\nReport: {out / REPORT_FILE}\nNext: gapweave status {written.config}")


def _tell_score(result: "Score") -> None:
    from gapweave_flows.cli.terminal import say

    say(
        f"\nAgainst the truth, on {result.rows:,} rows and {result.fills:,} fills:\n"
        f"  Regimes:   adjusted Rand index {result.agreement:.3f}\n"
        f"  Fills:     mean error {result.fill_error:.3f} standard deviations; linear interpolation "
        f"{result.interpolation_error:.3f} ({result.interpolation_error / result.fill_error:.1f}x as large)\n"
        f"  Intervals: {result.coverage:.0%} of true values lie inside the 90% intervals\n"
        f"  Outliers:  {result.spikes_found:.0%} of spikes found; "
        f"{result.clean_flagged:.2%} of clean rows flagged"
    )
