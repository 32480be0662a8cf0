"""The config's `[[sources]]` and `[fields]`."""

from typing import Literal

from gapweave.config.base import Section


class ColumnConfig(Section):
    field: str | None = None
    unit: str | None = None
    missing: list[float | str] = []


class SourceConfig(Section):
    name: str = ""  # `Config` names a source that has none
    path: str | None = None
    format: str | None = None
    time: str | list[str] = "time"
    time_format: str | None = None
    timezone: str = "UTC"
    entity: str | None = None
    entity_name: str | None = None
    missing: list[float | str] = []
    ignore: list[str] = []
    columns: dict[str, ColumnConfig] = {}


class FieldConfig(Section):
    unit: str | None = None
    range: tuple[float, float] | None = None
    aggregate: Literal["mean", "last", "min", "max", "sum"] = "mean"
    circular: float | None = None
