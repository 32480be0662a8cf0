"""The config's sections on running unattended."""

from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from gapweave.config.base import SECOND, Duration, Section, parse_duration


def _parse_timing(text: object) -> int | str:
    """An interval in µs, or a cron expression, which Prefect checks when it is served."""
    if isinstance(text, str) and (len(text.split()) == 5 or text.startswith("@")):
        return text
    try:
        interval = parse_duration(text)
    except ValueError:
        interval = 0
    if interval < SECOND:
        raise ValueError('should be an interval of "1s" or more, or a cron expression such as "0 3 * * *"')
    return interval


Timing = Annotated[int | str, BeforeValidator(_parse_timing)]


class ScheduleConfig(Section):
    """`[schedule]`"""

    name: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    ingest: Timing = 60 * SECOND
    recluster: Timing | None = None  # `recluster.every`
    maintenance: Timing = 86_400 * SECOND
    timezone: str = "UTC"  # of cron expressions
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    retry_delay: Duration = 10 * SECOND  # doubles with each retry

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('should be an IANA zone, such as "Europe/Rome"') from None
        return zone


class DaskConfig(Section):
    """`[dask]`"""

    address: str | None = None
    workers: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.address is None) == (self.workers is None):
            raise ValueError("give either `address`, of a running scheduler, or a number of local `workers`")
        return self
