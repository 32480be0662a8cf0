"""How a store is doing, as plain data."""

from typing import Any

from gapweave.arrow import EARLIEST
from gapweave.config import Config
from gapweave.config.base import SECOND, format_duration
from gapweave.health.checkup import checkup, latest_checkup
from gapweave.health.finding import SILENT
from gapweave.health.recent import Recent
from gapweave.health.wording import moment
from gapweave.regimes.describe import describe_regimes
from gapweave.store import Store
from gapweave.store.fused import Fused

_MOST_REASONS = 20


def store_status(config: Config, store: Store, now: float, recent: Recent | None = None) -> dict[str, Any]:
    """What `gapweave status --json` prints. `now` is the wall time in seconds; times come as datetimes."""
    state = store.intake_state() if store.exists else {}
    status: dict[str, Any] = {
        "store": config.store_location,
        "exists": store.exists,
        "window": format_duration(state.get("settings", {}).get("window", config.window)),
        "records": store.ledger(),
        "entities": state.get("entities", 0),
        "fields": state.get("numeric", []) + state.get("text", []),
        "lag": _lag(store, state, now),
        "held_back": state.get("held_back", []),
        "notices": state.get("notices", []),
        "rejects": store.reject_counts()[:_MOST_REASONS].to_pylist() if state.get("faults") else [],
    }
    model = store.regimes() if state else None
    shown = ("id", "name", "active", "share", "summary", "centre")
    descriptions = describe_regimes(model, config) if model else []
    status["regimes"] = [{key: getattr(regime, key) for key in shown} for regime in descriptions]
    return status | {
        "health": latest_checkup(config, store, now) if state and not recent else checkup(recent)
    }


def _lag(store: Store, state: dict[str, Any], now: float) -> dict[str, Any]:
    settled = store.settled.state if state else {}
    first, last = Fused(store).extent() if state else (0, -1)
    window = state.get("settings", {}).get("window", 1)
    newest = last // window * window if first <= last else None
    frontier = state.get("frontier", EARLIEST)
    up_to_date = settled.get("generation") == state.get("generation")
    return {
        "newest_row": None if newest is None else moment(newest),
        "seconds": None if newest is None else max(now - (newest + window) / SECOND, 0),
        "closed_until": moment(frontier) if newest is not None and frontier > first else None,
        "last_record_arrived": moment(state["last_arrival"] * SECOND) if state.get("last_arrival") else None,
        "last_recluster": moment(settled["time"] * SECOND) if settled else None,
        "unsettled_records": state.get("arrivals", 0) - (settled.get("arrivals", 0) if up_to_date else 0),
    }


def by_sensor(failing: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Failing series, with an entity's fields that fell silent together in one row under `fields`."""
    grouped: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in failing:
        together = row["detail"] if row["condition"] == SILENT else row["field"]
        entry = grouped.setdefault((row["entity"], row["condition"], together), {**row, "fields": []})
        entry["fields"].append(row["field"])
    return list(grouped.values())
