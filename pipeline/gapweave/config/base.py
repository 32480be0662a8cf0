"""What the sections of the config share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

SECOND = 1_000_000
_UNITS = {"d": 86_400 * SECOND, "h": 3_600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1_000, "us": 1}
_PART = r"\s*(\d+(?:\.\d+)?)\s*(us|ms|min|[smhd])\s*"


def parse_duration(text: object) -> int:
    """Microseconds in a duration such as "90s" or "1h30m"."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+|0", text):
        raise ValueError('should be a duration in quotes, such as "500ms", "30s", "10m", "1h" or "1d"')
    parts = re.findall(_PART, text)
    return round(sum(float(number) * _UNITS[unit.removesuffix("in")] for number, unit in parts))


def format_duration(microseconds: int) -> str:
    """The duration in the largest unit that divides it."""
    return next(f"{microseconds // size}{unit}" for unit, size in _UNITS.items() if microseconds % size == 0)


Duration = Annotated[int, BeforeValidator(parse_duration)]  # µs


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
