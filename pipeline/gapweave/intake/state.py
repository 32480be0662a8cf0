"""What each commit of readings saves with them."""

from dataclasses import dataclass, field
from typing import Any

from gapweave.arrow import EARLIEST
from gapweave.columns import LATE, MERGED
from gapweave.config import Config
from gapweave.config.base import format_duration
from gapweave.errors import ConfigError
from gapweave.merge.windows import Merge
from gapweave.store.store import LEDGER


@dataclass
class IntakeState:
    settings: dict[str, Any] = field(default_factory=dict)  # see `settings_of`
    generation: int = 0  # of `live` and `settled`; a rebuild starts a new one
    ledger: dict[str, int] = field(default_factory=lambda: dict.fromkeys(LEDGER, 0))
    arrivals: int = 0  # the next arrival number
    faults: int = 0  # rejected records and cells
    frontier: int = EARLIEST  # the start of the first open window, in µs
    last_arrival: float = 0.0  # wall time, in seconds
    entities: int = 0
    numeric: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    catalog: dict[str, Any] | None = None
    accepted: dict[str, int] = field(default_factory=dict)  # by source: records that were not rejected
    positions: dict[str, dict[str, Any]] = field(default_factory=dict)  # by source
    provisional: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)  # by source, then name
    withdrawals: int = 0
    lines: dict[str, dict[str, int]] = field(default_factory=dict)  # by source and file: the highest read
    held_back: list[str] = field(default_factory=list)  # files whose last line has no line end
    notices: list[str] = field(default_factory=list)
    snapshots: list[str] = field(default_factory=list)  # of the event clock, oldest first

    def merge(self, config: Config, *, late: bool) -> Merge:
        statuses = frozenset([MERGED, LATE] if late else [MERGED])
        return Merge(config, self.numeric, self.text, list(self.accepted), statuses)

    def require_fit(self, config: Config) -> None:
        """Refuse a config under which new rows would be unlike the stored ones."""
        if changes := self.changes(config):
            raise ConfigError(
                f"The config no longer fits the store {config.store_location}: {'; '.join(changes)}. "
                "Undo that, or run `gapweave rebuild CONFIG` to recompute the store under the new config."
            )

    def changes(self, config: Config) -> list[str]:
        if not self.arrivals:
            return []
        old, new = self._binding(self.settings), self._binding(settings_of(config))
        # A source that has left the config, or has yet to yield a record, mixes nothing.
        gone = tuple(
            f"source {name}:" for name in self.settings["columns"].keys() - {s.name for s in config.sources}
        )
        return [
            f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key) and not key.startswith(gone)
        ]

    def _binding(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings that the stored fields depend on, by the name that a user knows."""
        binding = {"window": format_duration(settings["window"])}
        for name, rule in settings["fields"].items():
            if name in self.numeric:
                binding |= {f"fields.{name}.{key}": value for key, value in rule.items() if key != "range"}
        for source, columns in settings["columns"].items():
            for column, (name, unit) in columns.items():
                if self.accepted.get(source) and name in self.numeric:
                    binding[f"source {source}: the unit of {column}"] = unit
        return binding


def settings_of(config: Config) -> dict[str, Any]:
    """The part of a config that gives stored values their meaning."""
    meaning = {"unit", "aggregate", "circular", "range"}
    return {
        "window": config.window,
        "fields": {
            name: rule.model_dump(mode="json", include=meaning, exclude_defaults=True)
            for name, rule in config.fields.items()
        },
        "columns": {
            source.name: {
                name: [rule.field or name, rule.unit] for name, rule in source.columns.items() if rule.unit
            }
            for source in config.sources
        },
    }
