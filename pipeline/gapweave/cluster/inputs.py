"""What users pass, as float rows with NaN for every kind of gap."""

import math
from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.utils import check_array

from gapweave._kernels.centres import LARGEST, too_large
from gapweave.cluster.drivers.rows import frozen, shards
from gapweave.cluster.records import is_gap, is_records, not_numeric, numbers_of, read_records
from gapweave.errors import InputError
from gapweave.frames import is_frame, library_of
from gapweave.panel import Floats
from gapweave.threads import thread_map

_NUMERIC = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)


class Table(NamedTuple):
    rows: Floats  # read-only, C order, and perhaps the caller's own memory
    names: list[Hashable] | None


def read_table(data: Any) -> Table:
    """An array, a list of rows or of dicts, or an Arrow, pandas or Polars frame."""
    table = read_unchecked(data)
    check_sizes(table)
    return table


def read_unchecked(data: Any) -> Table:
    """Its values may be too large to compute with. See `check_sizes`."""
    names: list[Hashable] | None = None
    if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "fiub" and data.shape[1]:
        rows = data
    elif is_records(data):
        names, rows = read_records(data)
    elif is_frame(data) and len(getattr(data, "shape", "..")) == 2:
        names, rows = _read_pandas(data) if library_of(data) == "pandas" else _read_arrow(data)
    else:
        rows = _read_array(data)
    if names and len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are named {twice!r}. Rename or drop one.")
    return Table(frozen(rows), names)


def check_sizes(table: Table) -> None:
    rows, names = table
    if _any_too_large(rows):
        row, field = np.argwhere(np.abs(rows) > LARGEST)[0].tolist()
        raise InputError(
            f"Row {row} has {rows[row, field]} in field {names[field] if names else field!r}. "
            f"Values must lie within ±{LARGEST}; replace it with NaN to make it a gap."
        )


def _any_too_large(rows: Floats) -> bool:
    if len(parts := shards(len(rows), 2 * rows.shape[1])) == 1:
        return too_large(rows.ravel())
    return any(thread_map(lambda part: too_large(rows[part].ravel()), parts))


def by_name(table: Table, names: list[Hashable]) -> Floats:
    """The table's fields in the order of `names`, with gaps for those that it lacks."""
    if table.names == names:
        return table.rows
    places = {name: place for place, name in enumerate(table.names or ())}
    found = [field for field, name in enumerate(names) if name in places]
    rows = np.full((len(table.rows), len(names)), np.nan)
    rows[:, found] = table.rows[:, [places[names[field]] for field in found]]
    return frozen(rows)


def _read_arrow(frame: Any) -> tuple[list[Hashable], Floats]:
    table = frame if isinstance(frame, pa.Table) else pa.table(frame)
    names, kinds = table.column_names, table.schema.types
    if not all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in set(kinds)):
        for name, kind in zip(names, kinds, strict=True):
            if not any(fits(kind) for fits in _NUMERIC):
                raise not_numeric(name, str(kind))
        table = table.cast(pa.schema((name, pa.float64()) for name in names), safe=False)
    if not table.num_rows or not names:
        return names, np.empty(table.shape)
    return names, table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True).to_numpy()


def _read_pandas(frame: Any) -> tuple[list[Hashable], Floats]:
    names = frame.columns.tolist()
    if all(kind.kind in "fiub" for kind in frame.dtypes.tolist()):
        return names, frame.to_numpy(np.float64, na_value=np.nan)
    return names, np.column_stack([numbers_of(name, column.tolist()) for name, column in frame.items()])


def _read_array(data: Any) -> Floats:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    elif isinstance(data, np.ndarray) and data.dtype == object:
        data = np.where(np.frompyfunc(is_gap, 1, 1)(data).astype(bool), np.nan, data)
    elif type(data) is dict:
        raise InputError("Got one dict where rows were expected. Pass a list of dicts, or a frame.")
    try:
        rows: Floats = check_array(data, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        raise InputError(str(error)) from None
    return rows


def read_labels(labels: Any, count: int, name: str) -> tuple[Any, int]:
    """Labels of any kind as numbers from 0, in sorted order, and how many there are."""
    values = np.asarray(labels)
    if values.shape != (count,):
        raise InputError(f"{name} has shape {values.shape}, but needs one label for each of {count} rows.")
    if values.dtype.kind in "fO" and any(map(is_gap, values.tolist())):
        raise InputError(f"{name} has a missing label. Give every row one, or drop those rows.")
    distinct, numbers = np.unique(values, return_inverse=True)
    return numbers, len(distinct)


def require(holds: bool, name: str, value: Any, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} is {value!r:.80}, but must be {rule}.")


def require_count(name: str, value: Any, least: int = 1) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    require(whole and value >= least, name, value, f"a whole number, {least} or more")


def require_number(
    name: str, value: Any, low: float, high: float = math.inf, *, or_equal: bool = False
) -> None:
    holds = isinstance(value, Real) and (low < float(value) < high or (or_equal and float(value) == low))
    rule = f"a number, {low} or more" if or_equal else f"a number above {low}"
    require(holds, name, value, rule if high == math.inf else f"{rule} and below {high}")


def require_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    require(isinstance(value, str) and value in choices, name, value, " or ".join(map(repr, choices)))
