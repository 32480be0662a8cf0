"""From a source's own clock to UTC, through the hours that daylight saving repeats and skips."""

from datetime import datetime, timedelta, tzinfo
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gapweave.config.sources import parse_zone
from gapweave.panel import Ints
from gapweave.sources.time_patterns import NEVER

_MINUTE, _DAY = 60_000_000, 86_400_000_000
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_OUT_OF_ORDER = 10 * _MINUTE  # a step back shorter than this is a straggler, not the clock
_MARKED_EVERY = 5 * _MINUTE  # of a first pass, a record is remembered to know it again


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


class Repeated(NamedTuple):
    """A record of a repeated hour."""

    time: int  # negated if the file is newest first
    fields: list[str]
    mark: int  # a hash of its values


def second_passes(records: list[Repeated], seen: dict[str, Any]) -> list[bool]:
    """Whether each of one entity's records belongs to the second pass of its hour, going by their order.

    The clock has gone back when it steps back, or when it gives a field again for the same time. That is not
    so if what follows is the first pass once more. `seen` carries what was sent so far from batch to batch.
    """
    result: list[bool] = []
    earlier = dict(seen.get("marks", {}))
    while len(result) < len(records):
        first = records[len(result)]
        if not seen or abs(first.time - seen["latest"]) > _DAY:
            seen.update(latest=first.time, first=first.time, fields=[], marks={})
            seen.update(stepped=False, over=False, was_over=False, passes_differ=False)
            earlier = {}
        turned = _turns(first, seen)
        seen["stepped"] |= first.time <= seen["latest"] - _OUT_OF_ORDER
        run = [first]
        _follow(first, seen, turned)
        for record in islice(records, len(result) + 1, None):
            if abs(record.time - seen["latest"]) > _DAY or _turns(record, seen):
                break
            run.append(record)
            _follow(record, seen, False)
        marked = [(earlier[key], record.mark) for record in run if (key := _key(record)) in earlier]
        may_overlap = seen.pop("new_file", False) or not seen["over"]
        if not seen["stepped"] and seen["latest"] > seen["first"]:
            seen["over"] = seen["was_over"] = False  # the first time came twice, but the hour goes on
        elif marked and (turned or (seen["was_over"] and may_overlap)):
            # Both passes may have the same few values, so those alone prove nothing.
            turns_again = len(result) + len(run) < len(records)
            telling = turns_again or seen["passes_differ"] or len({old for old, _ in marked}) > 2
            seen["over"] = not (telling and all(old == new for old, new in marked))
        else:
            seen["over"] |= turned
        seen["was_over"] |= seen["over"]
        _remember(run, seen)
        result += [seen["over"]] * len(run)
    return result


def _remember(run: list[Repeated], seen: dict[str, Any]) -> None:
    marks = seen["marks"]
    for record in run:
        if seen["was_over"]:
            seen["passes_differ"] |= marks.get(_key(record), record.mark) != record.mark
        elif all(abs(record.time - int(key.partition(" ")[0])) >= _MARKED_EVERY for key in marks):
            marks[_key(record)] = record.mark


def _key(record: Repeated) -> str:
    return f"{record.time} {record.fields[:1]}"


def _turns(record: Repeated, seen: dict[str, Any]) -> bool:
    # After other times in this hour, the same time again is a duplicate or a second sensor.
    again = record.time == seen["latest"] == seen["first"] and not set(record.fields).isdisjoint(
        seen["fields"]
    )
    return bool(again or record.time <= seen["latest"] - _OUT_OF_ORDER)


def _follow(record: Repeated, seen: dict[str, Any], turned: bool) -> None:
    if turned or record.time > seen["latest"]:
        seen["latest"], seen["fields"] = record.time, record.fields
    elif record.time == seen["latest"]:
        seen["fields"] = sorted({*seen["fields"], *record.fields})


def in_repeated_hour(zone: str, local: Ints) -> bool:
    return bool(local.min() > NEVER and np.greater(*offsets(parse_zone(zone), local)).all())
