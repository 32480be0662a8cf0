"""`gapweave simulate` and `gapweave replay`."""

from pathlib import Path
from typing import Any

import click


def _fault_rates(settings: tuple[str, ...]) -> dict[str, float]:
    from gapweave_sim.scenario import Faults

    rates = {}
    for setting in settings:
        name, _, rate = setting.partition("=")
        if name not in (known := vars(Faults())):
            raise click.BadParameter(f"{name!r} is not one of {', '.join(known)}.", param_hint="--fault")
        try:
            rates[name] = float(rate)
        except ValueError:
            raise click.BadParameter(
                f"{setting!r} needs a rate from 0 to 1, as in {name}=0.1.", param_hint="--fault"
            ) from None
    return rates


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--seed", default=0)
@click.option("--entities", default=12)
@click.option("--windows", default=1_008, help="Length of the run.")
@click.option("--window", default="10m", help="Length of a window.")
@click.option("--regimes", default=4)
@click.option("--drift", default=0.2, help="How far the regimes move over the run; they lie about 4 apart.")
@click.option("--new-regime-at", type=float, help="Share of the run after which one more regime occurs.")
@click.option(
    "--fleet",
    type=click.Choice(["mixed", "uniform"]),
    default="mixed",
    help="Five unlike sensors in CSV and JSON, or four alike in one JSON lines file.",
)
@click.option("--fault", "faults", multiple=True, metavar="NAME=RATE", help="A fault's rate, from 0 to 1.")
@click.option("--only", is_flag=True, help="No faults but those named.")
def simulate(folder: Path, faults: tuple[str, ...], only: bool, **settings: Any) -> None:
    """Write a simulated fleet's records, truth and config into a new FOLDER."""
    from gapweave_flows.cli.terminal import progress_bars, say
    from gapweave_sim import Faults, Scenario, write_simulation

    rates = _fault_rates(faults)
    scenario = Scenario(faults=Faults.only(**rates) if only else Faults(**rates), **settings)
    with progress_bars() as progress:
        written = write_simulation(scenario, folder, progress)
    say(written.summary())
    say(f"Next: gapweave run {written.config}")
