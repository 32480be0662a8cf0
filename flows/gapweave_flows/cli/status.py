"""`gapweave status`."""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gapweave_flows.cli.passes import config_argument

_MOST_SENSORS, _MOST_REASONS = 25, 3


@click.command()
@config_argument
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def status(config: Path, as_json: bool) -> None:
    """Show the ledger, lag, regimes and sensor health."""
    from gapweave.config import load_config
    from gapweave.health.status import store_status
    from gapweave.store import Store

    settings, now = load_config(config), time.time()
    found = store_status(settings, Store(settings.store_location), now)
    if as_json:
        click.echo(json.dumps(found, indent=2, default=datetime.isoformat))
    else:
        _tell(found, config, now)


def _tell(found: dict[str, Any], config: Path, now: float) -> None:
    from gapweave.health.wording import clock, counted, ledger_in_words, roughly
    from gapweave.text import one_line
    from gapweave_flows.cli.terminal import say

    def line(heading: str, text: str) -> None:
        say(f"{heading:<10} {one_line(text)}")

    def ago(when: datetime) -> str:
        return f"{roughly(max(now - when.timestamp(), 1) * 1e6)} ago"

    if not found["exists"]:
        say(one_line(f"There is no store at {found['store']} yet. `gapweave run {config}` makes it."))
        return
    lag = found["lag"]
    fleet = counted(found["entities"], "entity", "entities"), counted(len(found["fields"]), "field")
    line("Store", f"{found['store']}: {', '.join(fleet)}, windows of {found['window']}")
    line("Records", ledger_in_words(found["records"]))
    for reject in found["rejects"][:_MOST_REASONS]:
        what = f"{counted(reject['count'], 'cell')} of {reject['field']}" if reject["field"] else None
        line(
            "Rejects",
            f"{what or counted(reject['count'], 'record')} from {reject['source']}: {reject['reason']}",
        )
    if lag["newest_row"]:
        behind = f"{roughly(lag['seconds'] * 1e6)} behind the clock" if lag["seconds"] else "up to date"
        line("Lag", f"The newest row is of {clock(lag['newest_row'])} UTC, {behind}")
    else:
        line("Lag", f"No window has closed yet; `gapweave run {config}` settles the open ones too")
    if lag["last_record_arrived"]:
        line("Ingest", f"A record last arrived {ago(lag['last_record_arrived'])}")
    last = f"Last ran {ago(lag['last_recluster'])}" if lag["last_recluster"] else "Has not run"
    waiting = lag["unsettled_records"]
    line("Recluster", f"{last}; {counted(waiting, 'record') if waiting else 'nothing'} to settle")
    for file in found["held_back"]:
        line("Held back", f"The last line of {file} has no line end yet")
    for notice in found["notices"]:
        line("Notice", notice)
    _tell_regimes(found["regimes"])
    _tell_health(found["health"])


def _tell_regimes(regimes: list[dict[str, Any]]) -> None:
    from gapweave.health.wording import percent
    from gapweave_flows.cli.terminal import say, show_table

    say()
    if not regimes:
        say("No regimes yet. They come with the first recluster, or after a few hundred live rows.")
        return
    rows = [
        (r["id"], r["name"], percent(r["share"]) if r["active"] else "dormant", r["summary"]) for r in regimes
    ]
    show_table(["Id", "Regime", "Share", "What sets it apart"], rows)


def _tell_health(health: dict[str, Any]) -> None:
    from gapweave.health.status import by_sensor
    from gapweave.health.wording import clock, health_in_words, listed
    from gapweave_flows.cli.terminal import say, show_table

    if not health["as_of"]:
        return
    say()
    say(f"{health_in_words(health)}, as of {clock(health['as_of'])} UTC.")
    if sensors := by_sensor(health["failing"]):
        say()
        rows = [
            (s["entity"], listed(s["fields"]), s["condition"], clock(s["since"]), s["detail"])
            for s in sensors[:_MOST_SENSORS]
        ]
        show_table(["Entity", "Field", "Condition", "Since", "Detail"], rows)
    if len(sensors) > _MOST_SENSORS:
        say(f"And {len(sensors) - _MOST_SENSORS:,} more, which --json lists.")
