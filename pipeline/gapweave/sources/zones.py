"""From a source's own clock to UTC, through the hours that daylight saving repeats and skips."""

from datetime import datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from gapweave.config.sources import parse_zone
from gapweave.panel import Ints
from gapweave.sources.time_patterns import NEVER

_MINUTE, _DAY = 60_000_000, 86_400_000_000
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_OUT_OF_ORDER = 10 * _MINUTE  # a step back shorter than this is a straggler, not the clock


def offsets(zone: tzinfo, local: Ints) -> tuple[Ints, Ints]:
    """Each time's offset from UTC before and after any change of the clocks that it falls in.

    The first is greater in a repeated hour, and less in a skipped one.
    """

    def at(times: Ints, fold: int) -> Ints:
        moments = (_EPOCH + time * _MICROSECOND for time in times.tolist())
        found = [zone.utcoffset(moment.replace(fold=fold)) or timedelta() for moment in moments]
        return np.array([offset // _MICROSECOND for offset in found], np.int64)

    first_day = local.min() // _DAY
    day = local // _DAY - first_day
    days = np.bincount(day).nonzero()[0]
    morning, night = np.zeros((2, days[-1] + 1), np.int64)
    morning[days], night[days] = at((days + first_day) * _DAY, 0), at((days + first_day + 1) * _DAY - 1, 1)
    before, after = morning[day], night[day]
    if len(changing := (before != after).nonzero()[0]):
        minutes, which = np.unique(local[changing] // _MINUTE * _MINUTE, return_inverse=True)
        before[changing], after[changing] = at(minutes, 0)[which], at(minutes, 1)[which]
    return before, after


def second_passes(
    local: list[int],
    entities: list[str],
    fields: list[list[str]],
    newest_first: bool,
    memory: dict[str, Any],
) -> list[bool]:
    """Whether each record of a repeated hour belongs to its second pass, going by their order.

    An entity passes over when its clock steps back, or when it gives a field again for the same time.
    `memory` carries what each entity has sent so far from batch to batch.
    """
    result = []
    for time, entity, own in zip(local, entities, fields, strict=True):
        time = -time if newest_first else time
        seen = memory.get(entity)
        if seen is None or abs(time - seen["latest"]) > _DAY:
            seen = memory[entity] = {"latest": time, "first": time, "over": False, "fields": []}
        seen["over"] |= time <= seen["latest"] - _OUT_OF_ORDER
        over = seen["over"]
        if not over and time >= seen["latest"]:
            earlier = seen["fields"] if time == seen["latest"] else []
            # After other times in this hour, the same time again is a duplicate or a second sensor.
            over = seen["first"] == time and any(name in earlier for name in own)
            seen["latest"], seen["fields"] = time, sorted({*earlier, *own})
        result.append(over != newest_first)
    return result


def in_repeated_hour(zone: str, local: Ints) -> bool:
    return bool(local.min() > NEVER and np.greater(*offsets(parse_zone(zone), local)).all())
