"""The whole config."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PrivateAttr, field_validator

from gapweave import panel
from gapweave.config.base import Duration, Section
from gapweave.config.operations import DaskConfig, ScheduleConfig
from gapweave.config.regimes import ClusterConfig, ReclusterConfig
from gapweave.config.sources import FieldConfig, SourceConfig

PositiveDuration = Annotated[Duration, Field(gt=0)]


def _pattern(source: SourceConfig) -> str:
    return next(iter(source.paths), "")


def _name_for(source: SourceConfig) -> str:
    """The last part of the path that has no wildcard: `roof` for "roof.csv", `raw` for "raw/*.csv"."""
    parts = [part.partition(".")[0] for part in Path(_pattern(source)).parts if not set(part) & set("*?[/")]
    return source.name or next(filter(None, reversed(parts)), "source")


class Config(Section):
    store: str = "store"
    window: PositiveDuration
    lateness: Duration | None = None
    max_gap: Duration | None = None
    max_silence: NonNegativeInt = 48
    retention: PositiveDuration | None = None
    sources: Annotated[list[SourceConfig], Field(min_length=1)]
    fields: dict[str, FieldConfig] = {}
    cluster: ClusterConfig = ClusterConfig()
    recluster: ReclusterConfig = ReclusterConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    dask: DaskConfig | None = None

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @field_validator("sources")
    @classmethod
    def _name_sources(cls, sources: list[SourceConfig]) -> list[SourceConfig]:
        defaults = [_name_for(source) for source in sources]
        named = [
            source.model_copy(
                update={"name": source.name or (defaults.count(name) > 1 and _pattern(source)) or name}
            )
            for source, name in zip(sources, defaults, strict=True)
        ]
        names = [source.name for source in named]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two sources have the name {twice[0]!r}; each needs its own")
        return named

    def located_in(self, folder: Path) -> Self:
        """This config with its paths taken as relative to `folder`."""
        located = self.model_copy()
        located._folder = folder.resolve()
        return located

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def store_location(self) -> str:
        return self.store if "://" in self.store else str(self.folder / Path(self.store).expanduser())

    @property
    def patience(self) -> int:
        """How long the live pass waits for stragglers, in µs."""
        return self.window if self.lateness is None else self.lateness

    def field(self, name: str) -> panel.Field:
        if declared := self.fields.get(name):
            return panel.Field(name, declared.range, declared.circular, declared.cluster)
        return panel.Field(name)
