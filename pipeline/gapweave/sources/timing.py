"""Settling times with the help of other records: the order of day and month, and repeated hours."""

import zlib
from typing import Any

import numpy as np

from gapweave.config.sources import SourceConfig, parse_zone
from gapweave.errors import InputError
from gapweave.panel import Ints, Mask
from gapweave.sources import zones
from gapweave.sources.shape import Shaped
from gapweave.sources.time_patterns import NEVER

UNCLEAR_ORDER = (
    "the day and the month cannot be told apart; set `time_format` in the source, such as "
    '"%d/%m/%Y %H:%M" for day first or "%m/%d/%Y %H:%M" for month first'
)


def order_proofs(readings: dict[str, Ints]) -> dict[str, int]:
    """How many dates can only have the day first, and how many only the month."""
    day, month = readings["day"] != NEVER, readings["month"] != NEVER
    return {"day": int(np.count_nonzero(day & ~month)), "month": int(np.count_nonzero(month & ~day))}


def proven_order(proofs: dict[str, int]) -> str | None:
    # A few dates against the rest are damage. More than that means that the dates have no one order.
    return next((order for order, count in proofs.items() if count > 0.9 * sum(proofs.values())), None)


def settle_order(shaped: Shaped, memory: dict[str, Any], refuse: bool) -> tuple[Ints, dict[int, str]]:
    """The times, with dates such as 01/02/2024 in the order that the source's other dates prove."""
    stamps = shaped.stamps
    micros, rows = stamps.micros.copy(), stamps.doubtful
    if rows is None or stamps.month_first is None:
        return micros, {}
    readings = {"day": micros[rows], "month": stamps.month_first}
    day, month = readings["day"] != NEVER, readings["month"] != NEVER
    proofs = order_proofs(readings)
    proven = proven_order(proofs)
    order = memory.setdefault("order", proven) if proven else memory.get("order")
    if order:
        micros[rows] = readings[order]
    unclear = rows[day & month & (readings["day"] != readings["month"])]
    if order and (proven == order or not sum(proofs.values())):
        return micros, {}
    if not order:
        unclear = rows[(day | month) & (readings["day"] != readings["month"])]
    if refuse and len(unclear):
        raise InputError(f"in {shaped.sheet.shown([int(unclear[0])])[0][:80]!r}, {UNCLEAR_ORDER}.")
    return micros, dict.fromkeys(unclear.tolist(), UNCLEAR_ORDER)


def to_utc(
    micros: Ints, rows: Ints, shaped: Shaped, source: SourceConfig, memory: dict[str, Any], in_file: bool
) -> dict[int, str]:
    """Move these rows' times from the source's clock to UTC, and give the rows that cannot be."""
    local = micros[rows]
    before, after = zones.offsets(parse_zone(source.timezone), local)
    micros[rows] = local - before
    if len(repeated := (before > after).nonzero()[0]):
        own = rows[repeated]
        newest_first = in_file and _is_newest_first(
            local[before == after], shaped.entity[rows[before == after]]
        )
        times = local[repeated] * (-1 if newest_first else 1)
        second = _second_passes(shaped, own, times, memory.setdefault("repeated", {})) != newest_first
        micros[own[second]] = (local - after)[repeated[second]]
    skipped = (before < after).nonzero()[0]
    if not len(skipped):
        return {}
    minutes = int(before[skipped[0]]) // 60_000_000
    offset = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    reason = (
        f"clocks in {source.timezone} skip this time; if the logger keeps one offset all year, "
        f'set `timezone = "{offset}"`'
    )
    return dict.fromkeys(rows[skipped].tolist(), reason)


def _second_passes(shaped: Shaped, rows: Ints, times: Ints, memory: dict[str, Any]) -> Mask:
    cells: list[dict[str, str]] = [{} for _ in rows]
    for column in shaped.sheet.columns:
        own = column[np.isin(column.rows, rows)]
        for at, text in zip(np.searchsorted(rows, own.rows).tolist(), own.text().to_pylist(), strict=True):
            cells[at][column.name] = text
    records = [
        zones.Repeated(time, sorted(own), zlib.crc32(repr(sorted(own.items())).encode()))
        for time, own in zip(times.tolist(), cells, strict=True)
    ]
    second, by_entity = np.zeros(len(rows), bool), dict[int, list[int]]()
    for at, code in enumerate(shaped.entity[rows].tolist()):
        by_entity.setdefault(code, []).append(at)
    for code, places in by_entity.items():
        seen = memory.setdefault(shaped.entities[code], {})
        second[places] = zones.second_passes([records[at] for at in places], seen)
    return second


def _is_newest_first(times: Ints, entity: np.ndarray) -> bool:
    order = np.argsort(entity, kind="stable")
    steps = np.sign(np.diff(times[order]))[np.diff(entity[order]) == 0]
    return bool((steps if steps.any() else np.sign(np.diff(times))).sum() < 0)
