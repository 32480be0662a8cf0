"""The `gapweave` command. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import io
import sys
from importlib import import_module

import click

from gapweave.errors import GapweaveError
from gapweave.text import printable

_MODULES = {
    "demo": "demo",
    "init": "init",
    "run": "passes",
    "ingest": "passes",
    "recluster": "passes",
    "serve": "serve",
    "status": "status",
    "export": "export",
    "report": "report",
    "impute": "tables",
    "backtest": "tables",
    "simulate": "simulate",
    "replay": "simulate",
    "maintain": "passes",
    "rebuild": "passes",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gapweave")
def gapweave() -> None:
    """Merge, cluster and fill late, duplicated and gappy sensor streams.

    Try `gapweave demo`. For your own files: `gapweave init FILE...`, then `gapweave run gapweave.toml`.
    """


def main() -> None:
    # The libraries' many lasting objects would be searched for cycles as they load, and again at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        gapweave()
    except (GapweaveError, OSError) as error:
        click.echo(f"gapweave: {printable(str(error))}", err=True)
        sys.exit(2)
