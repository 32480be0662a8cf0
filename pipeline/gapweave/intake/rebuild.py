"""The first step of a rebuild: bring the readings under a new config, and start a new generation of rows."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from gapweave.arrow import EARLIEST, among, from_numpy, micros, raw_values, validity, whole
from gapweave.config import Config
from gapweave.config.base import SECOND
from gapweave.errors import ConfigError
from gapweave.intake.state import IntakeState, settings_of
from gapweave.merge.duplicates import record_keys
from gapweave.sources.catalog import Catalog
from gapweave.sources.units import conversion
from gapweave.store import Store
from gapweave.store.rewrite import rewritten

Affine: TypeAlias = tuple[float, float]  # scale, offset


def start_generation(config: Config, store: Store, now: float) -> None:
    """One commit. Until the passes have caught up with it, readers see the old rows."""
    state = IntakeState(**store.intake_state())
    settings, catalog = settings_of(config), Catalog(config, state.catalog)
    changes = {source.name: _unit_changes(source.name, state, settings, catalog) for source in config.sources}
    changes |= {
        name: _unit_changes(name, state, state.settings, catalog) for name in state.accepted.keys() - changes
    }
    view = store.readings.view()
    removed = list(view.parts) if any(changes.values()) else []
    convert = partial(_converted, changes=changes, fields=state.numeric + state.text)
    added = [new for part in removed for new in rewritten(view, part, convert)]
    state.settings = {**settings, "columns": state.settings.get("columns", {}) | settings["columns"]}
    state.catalog, state.snapshots = catalog.to_json(), []
    # A wrong clock may have taken the frontier into the future, from where nothing else brings it back.
    frontier = min(state.frontier, round(now * SECOND) - config.patience)
    state.frontier = max(frontier - frontier % config.window, EARLIEST)
    state.generation += 1
    if store.intake_state():
        store.readings.commit(pa.schema([]), added, vars(state), removed)


def _unit_changes(
    source: str, old: IntakeState, settings: dict[str, Any], catalog: Catalog
) -> dict[str, Affine]:
    """By field, what turns this source's stored values into those that reading it now would give."""
    if not old.accepted.get(source) or not old.catalog:
        return {}
    stated = old.catalog["sources"].get(source, {}).get("stated_units", {})
    before, now = old.settings["columns"].get(source, {}), settings["columns"].get(source, {})
    changes = {}
    for field in old.numeric:
        columns = [name for name, (feeds, _) in (before | now).items() if feeds == field] or [""]
        options = set()
        for column in columns:
            was, was_offset = _affine(
                before.get(column, [None, stated.get(field)])[1], old.catalog["units"].get(field)
            )
            scale, offset = _affine(now.get(column, [None, stated.get(field)])[1], catalog.units.get(field))
            options.add((scale / was, offset - was_offset * scale / was))
        change = options.pop()
        if not all(np.allclose(change, other) for other in options):
            raise ConfigError(
                f"The columns {', '.join(columns)} of the source {source!r} all feed {field!r}, "
                "and the store cannot tell their values apart to convert them. Use a new `store`."
            )
        if change != (1, 0):
            changes[field] = change
    return changes


def _affine(given: str | None, wanted: str | None) -> Affine:
    if not given or not wanted:
        return 1.0, 0.0
    try:
        scale, offset, divisor = conversion(given, wanted)
    except ValueError:  # such a column is kept unconverted
        return 1.0, 0.0
    return scale / divisor, offset / divisor


def _converted(group: pa.Table, changes: dict[str, dict[str, Affine]], fields: list[str]) -> pa.Table:
    if "_key" not in group.schema.names:
        return group
    columns = {name: whole(column) for name, column in zip(group.schema.names, group.columns, strict=True)}
    for source, by_field in changes.items():
        own = among(group["_source"], frozenset([source]))
        for field in by_field.keys() & columns.keys():
            (scale, offset), values = by_field[field], raw_values(columns[field], np.float64)
            columns[field] = from_numpy(
                np.where(own, values * scale + offset, values), validity(columns[field])
            )
        cells = {name: columns[name] for name in fields if name in columns}
        keys = record_keys(source, columns["entity"], micros(columns["time"]), cells)
        columns["_key"] = from_numpy(np.where(own, keys, micros(columns["_key"])), validity(columns["_key"]))
    return pa.table(columns)
