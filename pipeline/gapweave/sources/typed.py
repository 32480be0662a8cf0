"""Arrow tables as sheets: Parquet and Arrow IPC files, and pushed frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.errors import InputError
from gapweave.sources.cells import Cells
from gapweave.sources.limits import MAX_NESTING, TOO_DEEP, TOO_MANY_FIELDS
from gapweave.sources.sheet import MAX_COLUMNS, Column, Heading, Sheet

_CELLS_A_BATCH = 2_000_000


def read_batches(path: Path, format: str, skip: int = 0) -> Iterator[tuple[pa.Table, float]]:
    """The file's rows after the first `skip`, a bounded batch at a time, with the share now read."""
    try:
        with pa.OSFile(str(path)) as file:
            for batch, share in _parquet(file) if format == "parquet" else _ipc(file):
                step = _CELLS_A_BATCH // max(batch.num_columns, 8)
                for start in range(skip, batch.num_rows, step):
                    yield pa.Table.from_batches([batch.slice(start, step)]), share
                skip = max(skip - batch.num_rows, 0)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"not a whole {format} file ({str(error).strip()}).") from None


def _parquet(file: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    from pyarrow import parquet

    reader, done = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False), 0
    for batch in reader.iter_batches(_CELLS_A_BATCH // max(reader.metadata.num_columns, 8)):
        done += batch.num_rows
        yield batch, done / reader.metadata.num_rows


def _ipc(file: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        yield from ((batch, file.tell() / file.size()) for batch in pa.ipc.open_stream(file))
        return
    reader = pa.ipc.open_file(file)
    for number in range(reader.num_record_batches):
        yield reader.get_batch(number), (number + 1) / reader.num_record_batches


def sheet_of(table: pa.Table) -> Sheet:
    columns: list[Column] = []
    every = np.arange(table.num_rows, dtype=np.int32)
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if name.startswith("__index_level_") and not pa.types.is_temporal(chunks.type):
            continue
        for column in _columns(name, chunks.combine_chunks(), every, 1):
            columns.append(column)
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"{TOO_MANY_FIELDS}.")
    return Sheet(every.astype(np.int64), columns, raw=table, lines=table.num_rows)


def _columns(name: str, values: pa.Array, rows: np.ndarray, depth: int) -> Iterator[Column]:
    if depth > MAX_NESTING:
        raise InputError(f"{TOO_DEEP}.")
    if pa.types.is_dictionary(values.type):
        values = _plain(values.dictionary).take(values.indices)
    values = _plain(values)
    kind, types = values.type, pa.types
    if values.null_count or types.is_floating(kind):
        absent = pc.is_null(values, nan_is_null=True).to_numpy(zero_copy_only=False)
        values, rows = values.filter(~absent), rows[~absent]
    if not len(rows):
        yield Column(Heading(name), rows, Cells.of([]))
        return
    if types.is_struct(kind):
        for member, child in zip(kind, values.flatten(), strict=True):
            yield from _columns(f"{name}.{member.name}", child, rows, depth + 1)
    elif types.is_map(kind):
        pairs = values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        (keys, items), owners = pairs.flatten().flatten(), pc.list_parent_indices(pairs).to_numpy()
        for key in keys.unique():
            own = pc.equal(keys, key).to_numpy(zero_copy_only=False)
            yield from _columns(f"{name}.{key}", items.filter(own), rows[owners[own]], depth + 1)
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(values).to_numpy()
        for index in range(lengths.max()):
            items = pc.list_element(values.filter(lengths > index), index)
            yield from _columns(f"{name}.{index}", items, rows[lengths > index], depth + 1)
    elif types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        yield Column(Heading(name), rows, None, values.cast(pa.float64(), safe=False).to_numpy(), values)
    elif types.is_timestamp(kind) or types.is_date(kind):
        yield Column(Heading(name, is_text=True), rows, typed=values)
    else:
        try:
            yield Column(Heading(name), rows, Cells.of(values.cast(pa.string())))
        except pa.ArrowException:
            yield Column(
                Heading(name, is_text=True), rows, Cells.of([str(item) for item in values.to_pylist()])
            )


def _plain(values: pa.Array) -> pa.Array:
    """The values in a type that Arrow's kernels all take."""
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_binary_view(values.type):
        return values.cast(pa.large_binary())
    if pa.types.is_duration(values.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), float(per_second))
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
