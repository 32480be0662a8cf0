"""`gapweave serve`"""

import signal
from contextlib import suppress
from pathlib import Path

import click


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=4200,
    show_default=True,
    help="Port of the server that is started if none is configured. If it is taken, a free one is used.",
)
@click.option("--work-pool", metavar="NAME", help="Register the deployments with this work pool, and exit.")
def serve(config: Path, port: int, work_pool: str | None) -> None:
    """Run both passes and maintenance on Prefect schedules.

    Uses the Prefect server that you have configured. If there is none, starts one on 127.0.0.1.
    """
    from gapweave.config import load_config
    from gapweave_flows.cli.terminal import say

    settings = load_config(config)  # before Prefect is imported, so that a mistake is told at once
    from gapweave_flows import deployments, serving

    if work_pool:
        deployments.deploy(config, work_pool)
        say("\n  ".join([f"Registered with the work pool {work_pool}:", *deployments.describe(settings)]))
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the runner sets its own
    with suppress(KeyboardInterrupt):
        serving.serve(config, port=port, tell=say)
