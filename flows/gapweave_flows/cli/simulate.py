"""`gapweave simulate` and `gapweave replay`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import click

if TYPE_CHECKING:
    from gapweave.config.mqtt import MqttConfig

_PASSWORD_VARIABLE = "GAPWEAVE_MQTT_PASSWORD"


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
    """Write a simulated fleet and its truth into a new FOLDER."""
    from gapweave_flows.cli.terminal import progress_bars, say
    from gapweave_sim import Faults, Scenario, write_simulation

    rates = _fault_rates(faults)
    scenario = Scenario(faults=Faults.only(**rates) if only else Faults(**rates), **settings)
    with progress_bars() as progress:
        written = write_simulation(scenario, folder, progress)
    say(written.summary())
    say(f"Next: gapweave run {written.config}")


def _broker(address: str, ca_file: str | None) -> "MqttConfig":
    from gapweave.config.mqtt import MqttConfig

    try:
        url = urlsplit(address, allow_fragments=False)
        topic, user = unquote(url.path[1:]), url.username and unquote(url.username)
        if url.scheme in ("mqtt", "mqtts") and url.password is None and not set(topic) & set("+#{}"):
            # With a user, plain MQTT is left to the config's rule, which never sends a password in the clear.
            tls = True if url.scheme == "mqtts" else None if user or ca_file else False
            return MqttConfig(
                host=url.hostname or "", port=url.port, topic=topic, username=user, tls=tls, ca_file=ca_file
            )
    except ValueError:
        pass
    raise click.BadParameter(  # the address is not quoted, since it may hold a password
        "a broker is mqtt[s]://[USER@]HOST[:PORT]/TOPIC, with no wildcard. "
        f"A password goes in {_PASSWORD_VARIABLE}.",
        param_hint="--to",
    )


@click.command(context_settings={"show_default": True})
@click.argument("config", type=click.Path(exists=True, path_type=Path))
@click.option("--speed", default=600.0, help="Seconds of the records' time in each second; inf never waits.")
@click.option("--to", default="-", help="A new file, - for standard output, or mqtt[s]://HOST[:PORT]/TOPIC.")
@click.option("--store", type=click.Path(path_type=Path), help="Push through a pipeline into this new store.")
@click.option("--ca-file", help="The certificates that vouch for the broker.")
def replay(config: Path, speed: float, to: str, store: Path | None, ca_file: str | None) -> None:
    """Play a config's files as a live feed of JSON records.

    CONFIG may also be a folder that holds gapweave.toml, as `simulate` leaves.
    """
    from gapweave.config import load_config
    from gapweave.errors import InputError
    from gapweave_flows.cli.terminal import progress_bars, say
    from gapweave_sim.files import CONFIG_FILE, require_unused
    from gapweave_sim.recording import Recording
    from gapweave_sim.replay import play, to_broker, to_store, to_stream

    if not speed > 0:
        raise click.BadParameter(f"{speed} is not above 0.", param_hint="--speed")
    if store and to != "-":
        raise click.UsageError("Give --to or --store, not both.")
    if config.is_file() and config.suffix != ".toml":
        raise InputError(f"{config} is not a config. To replay it, first run: gapweave init {config}")
    broker = _broker(to, ca_file) if "://" in to else None
    if store:
        require_unused(store)
    elif not broker and to != "-" and os.path.isfile(to) and os.path.getsize(to):
        raise InputError(f"{to} is not empty, and a replay adds to no file but its own. Name another.")
    settings = load_config(config / CONFIG_FILE if config.is_dir() else config)
    recording = Recording.read(settings)
    if not store and to == "-":
        to_stream(play(recording, speed), sys.stdout.buffer)
        return
    with progress_bars() as progress:
        batches = play(recording, speed, progress)
        if store:
            to_store(batches, settings, store)
        elif broker:
            to_broker(batches, broker, os.environ.get(_PASSWORD_VARIABLE))
        else:
            with open(to, "ab") as file:
                to_stream(batches, file)
    say(f"Replayed {len(recording):,} records.")
