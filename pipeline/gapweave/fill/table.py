"""A user's frame as a panel, and the fills back as the same kind of frame."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from gapweave.arrow import among, from_codes, from_numpy
from gapweave.columns import HIGH, IMPUTED, LOW, MISSING, OBSERVED, ROW_COLUMNS, STATE
from gapweave.config.sources import FieldConfig
from gapweave.errors import InputError
from gapweave.fill.keys import entities_of, times_of
from gapweave.frames import is_frame, library_of, to_arrow
from gapweave.panel import Field, Fills, Floats, Ints, Panel

Declared = Mapping[str, Mapping[str, Any] | FieldConfig | Field]
MOST_FIELDS = 2_000
_MOST_CLASHES = 0.05  # of rows; a few come from a repeated hour, many from an entity column left unnamed


@dataclass(frozen=True)
class Table:
    frame: Any
    arrow: pa.Table
    values: Floats  # the frame's rows x fields
    panel: Panel  # sorted by time and entity name
    place: Ints  # the panel's row for each of the frame's

    @classmethod
    def of(cls, frame: Any, time: str, entity: str | None, declared: Declared | None) -> "Table":
        arrow = _as_arrow(frame, time)
        if entity == "entity" and entity not in arrow.column_names:
            entity = None
        for argument, name in (("time", time), ("entity", entity)):
            if name is not None and name not in arrow.column_names:
                choices = ", ".join(arrow.column_names)
                raise InputError(f"There is no column {name!r}. Set `{argument}` to one of: {choices}.")
        fields = _fields(_field_names(frame, arrow, {time, entity}), declared or {})
        values = np.empty((len(fields), len(arrow)))
        for column, field in zip(values, fields, strict=True):
            column[:] = _readings(arrow, field)
        names, codes = entities_of(arrow, entity)
        times = times_of(arrow, time)
        order = np.lexsort((codes, times))
        opens = np.ones(len(order), np.bool_)
        opens[1:] = (np.diff(times[order]) != 0) | (np.diff(codes[order]) != 0)
        place = np.empty(len(order), np.int64)
        place[order] = np.cumsum(opens) - 1
        merged = values.T[order[opens]]
        clashes = _merge_repeats(merged, values.T[order[~opens]], place[order[~opens]])
        if clashes > max(_MOST_CLASHES * len(order), 0 if len(merged) < 20 else 2):
            whose = f"time and {entity!r}" if entity else "time"
            raise InputError(
                f"{clashes:,} rows repeat another row's {whose} with other values. "
                "Set `entity` to the column that tells them apart, or aggregate them first."
            )
        panel = Panel(names, fields, codes[order[opens]], times[order[opens]], np.ascontiguousarray(merged))
        return cls(frame, arrow, values.T, panel, place)

    def with_fills(self, fills: Fills) -> Any:
        """The frame with each field filled, and followed by its state and interval."""
        made: dict[str, dict[str, pa.Array]] = {}
        for number, field in enumerate(self.panel.fields):
            seen = ~np.isnan(self.values[:, number])
            value = np.where(seen, self.values[:, number], fills.values[self.place, number])
            known = ~np.isnan(value)
            # A gap that a repeat of its row supplies has no interval of its own.
            low, high = (
                np.fmin(fills.low[self.place, number], value),
                np.fmax(fills.high[self.place, number], value),
            )
            column = from_numpy(value, known)
            made[field.name] = {
                field.name: column.cast(pa.bool_()) if self.arrow[field.name].type == pa.bool_() else column,
                field.name + STATE: from_codes(known.view(np.int8) + seen, [MISSING, IMPUTED, OBSERVED]).cast(
                    pa.string()
                ),
                field.name + LOW: from_numpy(low, known & ~seen),
                field.name + HIGH: from_numpy(high, known & ~seen),
            }
        new = {name: column for columns in made.values() for name, column in columns.items()}
        library = library_of(self.frame)
        had = list(self.frame.columns) if library == "pandas" else self.arrow.column_names
        names = [
            name
            for old in had
            if str(old) in made or str(old) not in new
            for name in made.get(str(old), [old])
        ]
        if library == "pandas":
            import pandas as pd

            labels = {str(label): label for label in had}
            filled = pa.table(new).to_pandas().set_axis(self.frame.index) if new else None
            together = pd.concat(
                [self.frame[[label for label in had if str(label) not in new]], filled], axis=1
            )
            return together[names].rename(columns=labels)
        if library == "polars":
            columns = [new[name] if name in new else self.frame[name] for name in names]
            return type(self.frame)(dict(zip(names, columns, strict=True)))
        table = pa.table([new[name] if name in new else self.arrow[name] for name in names], names=names)
        return (
            pa.record_batch([c.combine_chunks() for c in table.columns], names)
            if isinstance(self.frame, pa.RecordBatch)
            else table
        )


def _as_arrow(frame: Any, time: str) -> pa.Table:
    if not is_frame(frame) or not (hasattr(frame, "columns") or hasattr(frame, "schema")):
        raise InputError(f"Expected an Arrow table, or a pandas or Polars frame, not {type(frame).__name__}.")
    if library_of(frame) == "pandas" and frame.index.dtype.kind == "M" and time not in frame.columns:
        frame = frame.rename_axis(time if time == "time" else frame.index.name)
    if library_of(frame) == "pandas":
        from pandas.api.types import infer_dtype

        # Arrow has no type for words among numbers. Such a column is no field, and passes through as it is.
        mixed = [name for name, cells in frame.items() if infer_dtype(cells) in ("mixed", "mixed-integer")]
        frame = frame.astype(dict.fromkeys(mixed, "string"))
    try:
        arrow = to_arrow(frame)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"Cannot read the frame: {'. '.join(map(str, error.args))}.") from None
    if twice := [name for name, count in Counter(arrow.column_names).items() if count > 1]:
        raise InputError(f"Two columns have the name {twice[0]!r}. Rename one.")
    return arrow


def _field_names(frame: Any, arrow: pa.Table, keys: set[str | None]) -> list[str]:
    """The numeric columns, less the keys and whatever an earlier fill added."""
    columns = set(arrow.column_names)
    filled = {name for name in columns if name + STATE in columns and _holds_states(arrow[name + STATE])}
    added = {name + suffix for name in filled for suffix in (STATE, LOW, HIGH)}
    skipped = keys | added | (set(ROW_COLUMNS) if columns >= set(ROW_COLUMNS) else set())
    if library_of(frame) == "pandas":
        skipped |= set(map(str, frame.index.names))
    names = [name for name in arrow.column_names if name not in skipped and _is_numeric(arrow[name])]
    if len(names) > MOST_FIELDS:
        raise InputError(f"There are {len(names):,} numeric columns; the limit is {MOST_FIELDS:,}.")
    if taken := [name + end for name in names for end in (STATE, LOW, HIGH) if name + end in columns - added]:
        raise InputError(f"The column {taken[0]!r} has a name that the result needs. Rename it.")
    return names


def _holds_states(column: pa.ChunkedArray) -> bool:
    return set(column.unique().to_pylist()) <= {OBSERVED, IMPUTED, MISSING}


def _is_numeric(column: pa.ChunkedArray) -> bool:
    if pa.types.is_integer(column.type):  # larger ones are ids or clocks, which float64 would change
        return all(abs(end or 0) <= 2**53 for end in pc.min_max(column).as_py().values())
    return any(
        test(column.type)
        for test in (pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    )


def _fields(names: list[str], declared: Declared) -> list[Field]:
    if unknown := [name for name in declared if name not in names]:
        raise InputError(f"`fields` names {unknown[0]!r}, but the numeric columns are: {', '.join(names)}.")
    fields = []
    for name in names:
        rules = declared.get(name, {})
        try:
            rules = rules if isinstance(rules, Field) else FieldConfig.model_validate(rules)
        except ValidationError as error:
            fault = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(
                f"fields[{name!r}] = {rules!r}: {fault}. "
                'Give {"range": (low, high)} or {"circular": period}.'
            ) from None
        fields.append(Field(name, rules.range, rules.circular))
    return fields


def _readings(arrow: pa.Table, field: Field) -> Floats:
    """The field's observed values. Infinities, values out of range and earlier fills are gaps."""
    values = arrow[field.name].cast(pa.float64()).to_numpy()
    good = np.isfinite(values)
    if field.range:
        good &= (values >= field.range[0]) & (values <= field.range[1])
    if field.name + STATE in arrow.schema.names:
        good &= among(arrow[field.name + STATE], frozenset([OBSERVED]))
    return np.where(good, values, np.nan)


def _merge_repeats(merged: Floats, repeats: Floats, place: Ints) -> int:
    """Give rows what only their repeats have, and count the repeats that disagree with them."""
    row, field = np.nonzero(np.isnan(merged[place]) & ~np.isnan(repeats))
    merged[place[row], field] = repeats[row, field]
    return int(((merged[place] != repeats) & ~np.isnan(repeats)).any(axis=1).sum())
