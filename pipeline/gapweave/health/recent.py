"""The latest windows of the fused table, as a grid of observed values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gapweave.arrow import EARLIEST, LATEST, TIME, among, codes_of, micros
from gapweave.columns import IMPUTED, OBSERVED, STATE
from gapweave.config.base import SECOND
from gapweave.errors import InputError
from gapweave.panel import Arrays, Field, Floats, Ints, Mask, pack_json, unnest, unpack_json
from gapweave.store import Store
from gapweave.store.fused import Fused

DAY = 86_400 * SECOND
MOST_WINDOWS, FEWEST_WINDOWS = 2_016, 416
_CELLS = 4_000_000  # a fleet that would need more gets a shorter span
OBSERVED_ONLY, IMPUTED_ONLY = frozenset([OBSERVED]), frozenset([IMPUTED])


class Past(NamedTuple):
    """What the settled pass knows of each series over all time. Each array is fields x entities."""

    last: Ints  # when it was last observed; EARLIEST if not known
    interval: Floats  # mean windows between its observations; NaN if not known
    level: Floats  # a typical value; NaN if not known


@dataclass(frozen=True)
class Recent:
    entities: Sequence[str]
    fields: Sequence[Field]
    start: int  # of the first window, in µs
    step: int
    values: Floats  # fields x entities x windows; NaN where not observed
    filled: Mask  # fields x entities: has a fill, and so was observed at some time
    past: Past

    @property
    def windows(self) -> int:
        return int(self.values.shape[2])

    @property
    def end(self) -> int:
        return self.time(self.windows)

    def time(self, window: int) -> int:
        return self.start + int(window) * self.step

    def known(self) -> Mask:
        """Fields x entities: the series that have ever been observed."""
        return np.asarray(~np.isnan(self.values).all(axis=2) | self.filled | (self.past.last > EARLIEST))


def from_store(store: Store) -> Recent:
    state, fields = store.intake_state(), store.field_rules()
    first, last = Fused(store).extent()
    if first > last:
        return _gather([], fields, 0, 1, 0, {})
    step = state["settings"]["window"]
    # Only closed windows count. They close by most sensors' clocks, so one from the future silences no other.
    closed = max(table.state.get("frontier", EARLIEST) for table in (store.live, store.settled))
    end = (min(closed, last + step) if closed > first else last + step) // step * step
    windows = min(_span(state["entities"] * len(fields)), -((first - end) // step))
    start = end - windows * step
    groups = Fused(store, start=start, end=end).groups(value_columns(fields))
    return _gather(
        groups, fields, start, step, windows, unnest("series", store.published() or {}), state["entities"]
    )


def numeric_fields(table: pa.Table) -> list[str]:
    """The numeric fields of a fused table, which must be one."""
    names = table.schema.names
    fields = [name for name in names if name + STATE in names]
    timed = "time" in names and pa.types.is_timestamp(table.schema.field("time").type)
    if not (fields and timed and "entity" in names):
        raise InputError(
            f"This is not a fused table: it needs `entity`, a timestamp `time`, and `f` with `f{STATE}` "
            f"for each field, and has {', '.join(names[:12]) or 'no columns'}. "
            "Pass a store, or what gapweave.read gives."
        )
    return fields


def normalised(table: pa.Table) -> pa.Table:
    """A fused table with the store's types, whichever library it has been through."""
    kinds = {"entity": pa.string(), "time": TIME}
    for name in numeric_fields(table):
        kinds |= {name: pa.float64(), name + STATE: pa.string()}
    columns = zip(table.schema.names, table.columns, strict=True)
    table = pa.table({name: cells.cast(kinds.get(name, cells.type), safe=False) for name, cells in columns})
    if table["entity"].null_count or table["time"].null_count:
        raise InputError("This is not a fused table: some rows have no entity or no time.")
    return table


def window_of(table: pa.Table) -> int:
    """The usual time between an entity's rows."""
    entity, time = codes_of(table["entity"])[0], micros(table["time"])
    order = np.lexsort((time, entity))
    steps = np.diff(time[order])
    steps = steps[(steps > 0) & (np.diff(entity[order]) == 0)]
    return int(np.quantile(steps, 0.5, method="lower")) if len(steps) else SECOND


def from_table(table: pa.Table) -> Recent:
    table = normalised(table)
    fields = [Field(name) for name in numeric_fields(table)]
    if not len(table):
        return _gather([], fields, 0, 1, 0, {})
    times = micros(table["time"])
    step = window_of(table)
    span = _span(len(table["entity"].unique()) * len(fields))
    last = _last_time(times, step)
    windows = min(span, (last - int(times.min())) // step + 1)
    start = last - (windows - 1) * step
    rows = table.select(value_columns(fields)).filter((times >= start) & (times <= last))
    return _gather([rows], fields, start, step, windows, _series_of(table, fields))


def _series_of(table: pa.Table, fields: Sequence[Field]) -> Arrays:
    """What the settled pass would have published of each series."""
    (entity, names), time = codes_of(table["entity"]), micros(table["time"])
    shape = len(fields), len(names)
    first, last, count, total = (
        np.full(shape, LATEST),
        np.full(shape, EARLIEST),
        np.zeros(shape),
        np.zeros(shape),
    )
    for index, field in enumerate(fields):
        seen = among(table[field.name + STATE], OBSERVED_ONLY)
        np.minimum.at(first[index], entity[seen], time[seen])
        np.maximum.at(last[index], entity[seen], time[seen])
        count[index] = np.bincount(entity[seen], minlength=len(names))
        total[index] = np.bincount(entity[seen], table[field.name].to_numpy()[seen], len(names))
    level = total / np.where(count, count, np.nan)
    keys = {"entities": pack_json(names.to_pylist()), "fields": pack_json([field.name for field in fields])}
    return keys | {"first": first.T, "last": last.T, "weight": count.T, "level": level.T}


def _last_time(times: Ints, step: int) -> int:
    """The table's last time, leaving aside a few stray rows far ahead of the rest."""
    ordered = np.sort(times)[-1 - max(1, min(len(times) // 200, 1_000)) :]
    leaps = np.flatnonzero(np.diff(ordered) > 12 * step)
    return int(ordered[leaps[0] if len(leaps) else -1])


def _span(series: int) -> int:
    return min(max(_CELLS // max(series, 1), FEWEST_WINDOWS), MOST_WINDOWS)


def observed_values(rows: pa.Table, fields: Sequence[Field]) -> Floats:
    """Rows x fields of a fused table, with NaN in place of each fill."""
    values = np.full((len(fields), len(rows)), np.nan)
    have = set(rows.schema.names)
    for column, field in zip(values, fields, strict=True):
        if field.name in have:
            seen = among(rows[field.name + STATE], OBSERVED_ONLY)
            np.copyto(column, rows[field.name].to_numpy(), where=seen)
    return values.T


def value_columns(fields: Sequence[Field]) -> list[str]:
    return ["entity", "time", *(field.name + suffix for field in fields for suffix in ("", STATE))]


def _gather(
    groups: Iterable[pa.Table],
    fields: Sequence[Field],
    start: int,
    step: int,
    windows: int,
    series: Arrays,
    expected: int = 0,
) -> Recent:
    remembered = unpack_json(series["entities"]) if series else []
    place = {name: index for index, name in enumerate(remembered)}
    values = np.full((len(fields), max(len(place), expected), windows), np.nan)
    filled = np.zeros(values.shape[:2], bool)
    for group in groups:
        codes, words = codes_of(group["entity"])
        entity = np.array([place.setdefault(word, len(place)) for word in words.to_pylist()])[codes]
        if (short := len(place) - filled.shape[1]) > 0:
            short = max(short, filled.shape[1] // 4)
            values = np.pad(values, [(0, 0), (0, short), (0, 0)], constant_values=np.nan)
            filled = np.pad(filled, [(0, 0), (0, short)])
        cell = entity * windows + (micros(group["time"]) - start + step // 2) // step
        have = set(group.schema.names)
        for index, field in enumerate(fields):
            if field.name in have:
                seen = among(group[field.name + STATE], OBSERVED_ONLY)
                values[index].reshape(-1)[cell[seen]] = group[field.name].to_numpy()[seen]
                filled[index, entity[among(group[field.name + STATE], IMPUTED_ONLY)]] = True
    past = _past(series, [field.name for field in fields], len(place), step)
    # In order of name, so that results do not depend on the order of the rows.
    entities = sorted(place)
    order = [place[name] for name in entities]
    for grid in values:
        grid[: len(order)] = grid[order]
    past = Past._make(array[:, order] for array in past)
    return Recent(entities, fields, start, step, values[:, : len(order)], filled[:, order], past)


def _past(series: Arrays, fields: Sequence[str], entities: int, step: int) -> Past:
    shape = len(fields), entities
    past = Past(np.full(shape, EARLIEST), np.full(shape, np.nan), np.full(shape, np.nan))
    for column, name in enumerate(unpack_json(series["fields"]) if series else []):
        if name in fields:
            first, last, count = (series[key][:, column] for key in ("first", "last", "weight"))
            past.last[fields.index(name), : len(last)] = last
            past.level[fields.index(name), : len(last)] = series["level"][:, column]
            interval = (last - first) / step / np.maximum(count - 1, 1)
            past.interval[fields.index(name), : len(last)] = np.where(last > first, interval, np.nan)
    return past
