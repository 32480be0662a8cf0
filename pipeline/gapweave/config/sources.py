"""The config's `[[sources]]` and `[fields]`."""

import codecs
import re
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from gapweave.config.base import Section
from gapweave.config.mqtt import MqttConfig

Format = Literal["csv", "jsonl", "json", "senml", "lp", "parquet", "arrow"]
EPOCH_FORMATS = ("s", "ms", "us", "ns", "excel")
_DIRECTIVES = "YymdjbBHIMSfpzZaAFT%"


def parse_zone(name: str) -> tzinfo:
    """A zone from its IANA name or a fixed offset."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?", name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('should be a zone such as "Europe/Rome", or an offset such as "+01:00"') from None


class ColumnConfig(Section):
    field: Annotated[str, Field(min_length=1)] | None = None
    unit: str | None = None
    missing: list[float | str] = []
    real: list[float] = []


class SourceConfig(Section):
    name: str = ""  # `Config` names a source that has none
    path: str | list[str] | None = None
    mqtt: MqttConfig | None = None
    format: Format | None = None
    time: str | Annotated[list[str], Field(min_length=1)] | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    entity: str | Annotated[list[str], Field(min_length=1)] | None = None
    entity_name: Annotated[str, Field(min_length=1)] | None = None
    metric: str | None = None
    value: str | None = None
    unit: str | None = None
    missing: list[float | str] = []
    real: list[float] = []
    ignore: list[str] = []
    columns: dict[str, ColumnConfig] = {}
    names: Annotated[list[str], Field(min_length=1)] | None = None
    separator: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, name: str) -> str:
        parse_zone(name)
        return name

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError('should be an encoding such as "utf-8", "cp1251" or "shift_jis"') from None
        return name and codecs.lookup(name).name

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, text: str | None) -> str | None:
        if text is None or text in EPOCH_FORMATS:
            return text
        used = re.findall(r"%-?(.?)", text.replace("%F", "%Y%m%d").replace("%T", "%H%M%S"))
        known = all(letter and letter in _DIRECTIVES for letter in used)
        letters = [letter for letter in used if letter != "%"]
        has = set(letters)
        dated = has & set("Yy") and ("j" in has or ("d" in has and has & set("mbB")))
        if not (known and dated and len(has) == len(letters)):
            raise ValueError(
                'should give the year, month and day once each, as "%d/%m/%Y %H:%M:%S" does, with '
                f"{' '.join('%' + letter for letter in _DIRECTIVES)}; or be one of {', '.join(EPOCH_FORMATS)}"
            )
        if "I" in has and "p" not in has:
            raise ValueError("has %I, a 12-hour clock, so it needs %p for AM and PM; a 24-hour clock is %H")
        return text

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.path is not None and self.mqtt:
            raise ValueError("give `path` or `mqtt`, not both")
        if self.entity and self.entity_name:
            raise ValueError("give `entity` (a column) or `entity_name` (one name for all), not both")
        if (self.metric is None) != (self.value is None):
            raise ValueError("`metric` and `value` go together")
        if self.unit and not self.metric:
            raise ValueError(
                "`unit` names a column beside `metric` and `value`; a column's own is under `columns`"
            )
        own_time = self.format in ("senml", "lp") or all(
            path.lower().removesuffix(".gz").endswith((".lp", ".senml", ".sensml")) for path in self.paths
        )
        if self.time is None and not own_time:
            raise ValueError("`time` is required with `path`: name the column that holds the time")
        return self

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    @property
    def time_columns(self) -> list[str]:
        return self.time if isinstance(self.time, list) else [self.time or "time"]

    @property
    def entity_columns(self) -> list[str]:
        return [self.entity] if isinstance(self.entity, str) else self.entity or []


class FieldConfig(Section):
    kind: Literal["number", "text"] | None = None
    unit: str | None = None
    range: tuple[float, float] | None = None
    aggregate: Literal["mean", "last", "min", "max", "sum"] = "mean"
    circular: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    cluster: bool | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.range and not self.range[0] <= self.range[1]:
            raise ValueError(f"`range` is {list(self.range)}, and should be [lowest, highest]")
        if self.kind == "text" and (self.unit or self.range or self.circular):
            raise ValueError('a field of `kind = "text"` takes no `unit`, `range` or `circular`')
        return self

    @property
    def is_numeric(self) -> bool:
        """Whether anything declared makes sense only for numbers."""
        summed_up = "aggregate" in self.model_fields_set and self.aggregate != "last"
        return self.kind != "text" and bool(
            self.kind or self.unit or self.range or self.circular or summed_up
        )
