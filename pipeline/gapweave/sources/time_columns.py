"""Finding the columns that hold a file's time, and the settings that read them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.panel import Ints, Mask
from gapweave.sources.layout import TIME_NAME
from gapweave.sources.sheet import Column, loose
from gapweave.sources.time_patterns import NEVER, format_like
from gapweave.sources.times import UnclearTimeError, read_stamps, spliced
from gapweave.sources.timing import order_proofs, proven_order

_PARTS = (
    "y{2,4}|yr|year|jahr",
    "mm?|mo|mon|month|monat",
    "dd?|dy|day|tag",
    "hh?|hr|hour|stunde",
    "mm|mn|min(ute)?",
    "ss|sec(ond)?|sekunde",
)
_DAY_OF_YEAR = re.compile("doy|jday|julian(day)?|dayofyear|yday")
_CLOCK = r"(?i)^\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?  ?([AP]M?)?$"
_NUMBER = r"^[+-]?\d*[.,]?\d+([eE][+-]?\d+)?$"
_ELAPSED = re.compile(r"(?:elapsed)?time\W*(?:(ms|us|ns)|s|sec|seconds)\W*")
_HOUR = re.compile("hh?|hr|hour|stunde|time|hora|heure")
_ZONE = re.compile(r"(?:GMT|UTC) ?([+-]\d\d?(?::?\d\d)?)")
_DAY = 86_400_000_000
_RECENT = (631_152_000_000_000, 2_524_608_000_000_000)  # 1990 to 2050
_TRIED_ROWS = 200


@dataclass
class FoundTime:
    columns: list[str]
    settings: dict[str, Any]
    micros: Ints  # on the file's own clock; NEVER where unreadable
    local: bool = False
    # For dates such as 01/02/2024: the format with the day first and the month first, and the dates that
    # fit only that one.
    formats: dict[str, str] = field(default_factory=dict)
    proofs: dict[str, int] = field(default_factory=dict)
    doubt: str | None = None  # why the user must choose a `time_format`
    repeats: list[str] = field(default_factory=list)  # other columns that give the same time


def find_time(
    columns: Mapping[str, Column], size: int, source: SourceConfig, from_table: bool
) -> FoundTime | None:
    columns = {name: column for name, column in columns.items() if len(column.rows)}
    head = {name: column[column.rows < _TRIED_ROWS] for name, column in columns.items()}
    ranks = []
    for names, time_format in _candidates(head, source):
        if all(name in head and len(head[name].rows) for name in names):
            tried = _read(names, head, min(size, _TRIED_ROWS), source.time_format or time_format, from_table)
            known = tried.micros[tried.micros != NEVER]
            named = len(names) > 1 or bool(source.time) or bool(TIME_NAME.search(names[0]))
            is_number = len(names) == 1 and _share(head[names[0]], _NUMBER, tried.micros != NEVER) > 0.5
            recent = len(known) > 0 and _RECENT[0] < np.median(known) < _RECENT[1]
            # A bare number is a time only by its name, or as a recent epoch that varies.

            fits = not is_number or source.time or (recent and (named or np.ptp(known) > 0))
            fits = (
                fits
                or time_format
                or loose(names[0]) in ("time", "timestamp", "ts", "date", "datetime", "epoch")
            )
            fits = fits or (names == ["t"] and bool(np.all(np.diff(known) >= 0)))
            if fits and 2 * len(known) >= len(tried.micros):
                with_clock = bool((known % _DAY).any())
                ranks.append(
                    ((recent or not is_number, named, with_clock, not tried.local), tried, time_format)
                )
    if not ranks:
        return None
    _, best, time_format = max(ranks, key=lambda rank: (*rank[0][:3], len(rank[1].columns), rank[0][3]))
    if not source.time:
        _refuse_a_list_of_times(best.columns[0], columns)
    found = _read(best.columns, columns, size, source.time_format or time_format, from_table)
    for (_, named, *_), other, _ in ranks:
        both = (best.micros != NEVER) & (other.micros != NEVER)
        if named and both.any() and np.abs(best.micros - other.micros)[both].max() <= _DAY:
            found.repeats += [name for name in other.columns if name not in best.columns]
    if found.local and (zone := _ZONE.search(" ".join(found.columns))):
        found.settings["timezone"] = zone[1]
    return found


def _refuse_a_list_of_times(chosen: str, names: Iterable[str]) -> None:
    listed = re.fullmatch(r"(.+)\.\d+\.([^.]+)", chosen)
    if listed and {f"{listed[1]}.{index}.{listed[2]}" for index in (0, 1)} <= set(names):
        raise InputError(
            f"each record holds a list, {listed[1]!r}, of readings with their own times. "
            "Save each of them as a record of its own."
        )


def _candidates(
    columns: Mapping[str, Column], source: SourceConfig
) -> Iterator[tuple[list[str], str | None]]:
    """Columns that could make up a time, with the format that they need, if any."""
    if source.time:
        yield source.time_columns, None
        return
    left, parts = list(columns), []
    for pattern in _PARTS:
        if name := next((name for name in left if re.fullmatch(pattern, loose(name))), None):
            left.remove(name)
        parts.append(name)
    year, clock = parts[0], [name for name in parts[3 : [*parts[3:], None].index(None) + 3] if name]
    clocks = [
        name
        for name, column in columns.items()
        if _share(column, _CLOCK) > 0.8 and _share(column, _NUMBER) < 0.5
    ]
    if year:
        start = "%y" if _share(columns[year], r"^\d\d$") > 0.8 else "%Y"
        ending = " %H %M %S"[: 3 * len(clock)]
        if parts[1] and parts[2]:
            date = [year, parts[1], parts[2]]
            yield date + (clock or clocks[:1]), None if start == "%Y" else f"%y %m %d{ending}"
        elif day := next((name for name in columns if _DAY_OF_YEAR.fullmatch(loose(name))), None):
            yield [year, day, *clock], f"{start} %j{ending}"
    yield from _nameless_parts(columns)
    halves = [name for name, column in columns.items() if _share(column, r"(?i)^[ap]\.?m\.?$") > 0.8][:1]
    hours = clock or [name for name in columns if _HOUR.fullmatch(loose(name))][:1]
    for name, column in columns.items():
        elapsed = _ELAPSED.fullmatch(loose(name))
        yield [name], (elapsed[1] or "s") if elapsed and _share(column, _NUMBER) > 0.8 else None
        if halves and _share(column, r" \d\d?:\d\d(:\d\d)?$") > 0.8:
            yield [name, *halves], None
        if _share(column, r"^\w{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}( 00:00:00)?$|^(19|20)\d{6}$") > 0.8:
            later = [other for other in clocks if list(columns).index(other) > list(columns).index(name)]
            if ending_columns := (later or clocks)[:1] or [other for other in hours if other != name]:
                yield [name, *ending_columns, *halves], None


def _nameless_parts(columns: Mapping[str, Column]) -> Iterator[tuple[list[str], None]]:
    """With no header: a year and as few of the next columns as it takes to tell the rows apart."""
    if "column1" in columns and _share(columns["column1"], r"^(19|20)\d\d$") > 0.8:
        for count in range(3, min(len(columns), 7)):
            names = list(columns)[:count]
            times = spliced([columns[name] for name in names], " ").text()
            if len(times.unique()) > 0.9 * len(times):
                yield names, None
                return


def _share(column: Column, pattern: str, rows: Mask | None = None) -> float:
    """How many of the column's values match, in the marked rows."""
    text = (column if rows is None else column[rows[column.rows]]).text()
    text = text.filter(pc.not_equal(text, ""))
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _read(
    names: list[str], columns: Mapping[str, Column], size: int, time_format: str | None, from_table: bool
) -> FoundTime:
    parts, doubt, formats = [columns[name] for name in names], None, {}
    try:
        stamps = read_stamps(parts, size, time_format, from_table)
    except UnclearTimeError as error:
        doubt, formats = str(error), error.formats
        tried = (read_stamps(parts, size, choice, from_table) for choice in formats.values())
        stamps = max(tried, key=lambda reading: np.count_nonzero(reading.micros != NEVER))
    settings = {"time": names if len(names) > 1 else names[0]} | (
        {"time_format": time_format} if time_format else {}
    )
    found = FoundTime(names, settings, stamps.micros, bool(stamps.local.any()), doubt=doubt)
    if doubt:
        found.formats = formats
    elif stamps.doubtful is not None and stamps.month_first is not None:
        rows = stamps.doubtful
        readings = {"day": stamps.micros[rows], "month": stamps.month_first}
        found.proofs = order_proofs(readings)
        telling = rows[
            np.argmax(
                (readings["day"] != readings["month"])
                & (np.maximum(readings["day"], readings["month"]) > NEVER)
            )
        ]
        example = " ".join(part[part.rows == telling].text()[0].as_py() for part in parts)
        for order, reading in readings.items():
            # Only a format that reads every date as we did is worth fixing.
            if (spelled := format_like(example, order)) and np.array_equal(
                read_stamps(parts, size, spelled, True).micros[rows], reading
            ):
                found.formats[order] = spelled
        likely = proven_order(found.proofs) or "day"
        found.micros[rows] = readings[likely]
        if not proven_order(found.proofs) and not np.array_equal(readings["day"], readings["month"]):
            found.doubt = f"in {example!r} the day and the month cannot be told apart."
    return found
