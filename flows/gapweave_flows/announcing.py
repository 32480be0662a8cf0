"""What a flow run leaves in Prefect: artifacts for people, and events for automations."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import orjson
from prefect.artifacts import create_table_artifact
from prefect.events import emit_event
from prefect.events.worker import EventsWorker

from gapweave.config import Config
from gapweave.health.checkup import latest_checkup
from gapweave.pipeline import IngestResult
from gapweave.recluster import ReclusterResult
from gapweave.regimes.describe import Description, describe_regimes
from gapweave.store import Store
from gapweave.store.maintenance import MaintenanceResult
from gapweave.text import one_line
from gapweave_flows.naming import deployment_name

_MOST_ROWS = 1_000
_ANNOUNCED = "announced.json"


def _table(config: Config, kind: str, title: str, rows: Sequence[dict[str, Any]]) -> None:
    """Users' text goes only into cells, which Prefect shows as text. A title is Markdown."""
    if len(rows) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS:,} of {len(rows):,})"
    cells = [
        {key: one_line(cell) if isinstance(cell, str) else cell for key, cell in row.items()}
        for row in rows[:_MOST_ROWS]
    ]
    key = re.sub(r"[^a-z0-9]+", "-", f"{deployment_name(config)}-{kind}".lower())
    create_table_artifact(cells, key=key, description=title)


def ingested(config: Config, result: IngestResult) -> None:
    totals = Store(config.store_location).ledger()
    rows = [{"records": name, "this run": result.ledger[name], "in all": totals[name]} for name in totals]
    _table(config, "ledger", f"The ledger. This run closed {result.rows:,} live rows.", rows)
    if notices := result.notices + [f"The last line of {file} is held back." for file in result.held_back]:
        _table(config, "notices", "Notices", [{"notice": notice} for notice in notices])


def reclustered(config: Config, result: ReclusterResult) -> None:
    if result.model is None:
        return
    store, regimes = Store(config.store_location), describe_regimes(result.model, config)
    health = latest_checkup(config, store, time.time())
    failing = [row | {"since": row["since"].isoformat()} for row in health["failing"]]
    quality = store.settled.state.get("quality", {})
    _table(config, "regimes", f"Regimes. This run settled {result.rows:,} rows.", list(map(_regime, regimes)))
    _table(
        config,
        "fill-quality",
        "Fills on held-back cells",
        [{"field": name} | {key: round(x, 6) for key, x in row.items()} for name, row in quality.items()],
    )
    _table(config, "sensor-health", "Failing sensors", failing)
    _emit_what_is_new(config, store, regimes, failing)


def maintained(config: Config, result: MaintenanceResult) -> None:
    _table(config, "maintenance", "Files joined and deleted, and rows expired", [asdict(result)])


def _regime(regime: Description) -> dict[str, Any]:
    share = round(regime.share, 4)
    return {
        "id": regime.id,
        "name": regime.name,
        "active": regime.active,
        "share": share,
        "traits": regime.summary,
    }


def _emit_what_is_new(
    config: Config, store: Store, regimes: list[Description], failing: list[dict[str, Any]]
) -> None:
    """The store remembers what was announced, so a crash may repeat an event but does not skip it."""
    try:
        known = orjson.loads(store.folder.read(_ANNOUNCED))
    except (FileNotFoundError, ValueError):
        known = {"regimes": [], "series": []}
    for regime in regimes:
        if regime.id not in known["regimes"]:
            _emit(config, "regime.new", f"regime.{regime.id}", regime.name, _regime(regime))
    series = [(row["entity"], row["condition"], row["field"]) for row in failing]
    announced, fields = set(map(tuple, known["series"])), defaultdict(list)
    for key, row in zip(series, failing, strict=True):
        if key not in announced:
            fields[key[:2]].append({name: row[name] for name in ("field", "since", "detail")})
    for (entity, condition), rows in fields.items():
        _emit(config, f"sensor.{condition}", f"entity.{entity}", entity, {"entity": entity, "fields": rows})
    EventsWorker.instance().wait_until_empty()
    with store.folder.create(_ANNOUNCED) as file:
        file.write(orjson.dumps({"regimes": [regime.id for regime in regimes], "series": series}))


def _emit(config: Config, event: str, subject: str, name: str, payload: dict[str, Any]) -> None:
    fleet = deployment_name(config)
    resource = {
        "prefect.resource.id": one_line(f"gapweave.{fleet}.{subject}")[:400],
        "prefect.resource.name": one_line(name)[:400],
        "gapweave.fleet": fleet,
    }
    emit_event(f"gapweave.{event}", resource, payload=payload)
