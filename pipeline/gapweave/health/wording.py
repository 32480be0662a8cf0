"""Numbers, times and durations as people read them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from gapweave.config.base import SECOND
from gapweave.health.finding import CONDITIONS

_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


def moment(microseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(microseconds))


def clock(time: datetime) -> str:
    """The time in UTC, with seconds only if it has any."""
    return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def counted(count: float, one: str, many: str = "") -> str:
    return f"{count:,.0f} {one if count == 1 else many or one + 's'}"


def roughly(microseconds: float) -> str:
    """A duration in the largest unit of which it holds at least two."""
    seconds = microseconds / SECOND
    for unit, size in _UNITS:
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size), unit)
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.2g} seconds"


def amount(value: float, unit: str | None = None, digits: int = 4) -> str:
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
    return f"{text} {unit}" if unit else text


def percent(part: float, whole: float = 1) -> str:
    """A share that never rounds something to nothing, or nearly all to all."""
    share = part / whole if whole else 0
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """As in "a, b and c", cut short if there are many."""
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def ledger_in_words(records: Mapping[str, int]) -> str:
    counts = "{merged:,} merged ({late:,} late), {duplicate:,} duplicate, {rejected:,} rejected".format(
        **records
    )
    return f"{counted(records['read'], 'record')} read: {counts}"


def health_in_words(health: Mapping[str, Any]) -> str:
    counts = [f"{health[condition]:,} {condition}" for condition in CONDITIONS if health[condition]]
    series = counted(health["series"], "series", "series")
    if not counts:
        return f"No fault found in {series}"
    return f"{len(health['failing']):,} of {series} failing: {listed(counts)}"
