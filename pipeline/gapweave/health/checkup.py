"""The whole fleet's health. That of a large fleet takes seconds, so each recluster keeps it for `status`."""

from collections import Counter
from datetime import datetime
from typing import Any

import orjson

from gapweave.config import Config
from gapweave.config.base import SECOND
from gapweave.health.finding import CONDITIONS
from gapweave.health.recent import Recent, from_store
from gapweave.health.sensors import examine
from gapweave.health.wording import moment
from gapweave.store import Store

_KEPT = "health.json"
_MANY_SERIES = 3_000


def checkup(recent: Recent | None) -> dict[str, Any]:
    failing = examine(recent).to_pylist() if recent else []
    counts = Counter(row["condition"] for row in failing)
    return {
        "series": int(recent.known().sum()) if recent else 0,
        "as_of": moment(recent.end) if recent and recent.windows else None,
        **{condition: counts[condition] for condition in CONDITIONS},
        "failing": failing,
    }


def keep_checkup(store: Store, now: float) -> None:
    """The caller holds the store's recluster lock."""
    state = store.intake_state()
    if state["entities"] * len(state["numeric"]) > _MANY_SERIES:
        kept = {"time": now, "generation": state["generation"], "arrivals": state["arrivals"]}
        with store.folder.create(_KEPT) as file:
            file.write(orjson.dumps(kept | {"health": checkup(from_store(store))}))


def latest_checkup(config: Config, store: Store, now: float) -> dict[str, Any]:
    """The kept one, unless records have come since and reclusters have stopped."""
    state = store.intake_state()
    try:
        kept = orjson.loads(store.folder.read(_KEPT))
    except (FileNotFoundError, ValueError):
        return checkup(from_store(store))
    on_time = 0 <= now - kept["time"] <= 2 * config.recluster.every / SECOND
    if kept["generation"] != state["generation"] or not (on_time or kept["arrivals"] == state["arrivals"]):
        return checkup(from_store(store))
    health: dict[str, Any] = kept["health"]
    return health | {
        "as_of": health["as_of"] and datetime.fromisoformat(health["as_of"]),
        "failing": [row | {"since": datetime.fromisoformat(row["since"])} for row in health["failing"]],
    }
