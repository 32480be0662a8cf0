"""Tables as files for other programs."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from gapweave.arrow import codes_of, plain
from gapweave.errors import InputError
from gapweave.store.folder import replacing
from gapweave.store.fused import Fused
from gapweave.store.store import Store

_CELLS_IN_MEMORY = 25_000_000
# What a spreadsheet would run as a formula. A plain signed number is harmless.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[+\-]?[0-9]*[.,]?[0-9]*([eE][+\-]?[0-9]+)?$"


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"Cannot write {path}: the name should end in .parquet or .csv.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")


def refuse_a_source(path: Path, store: Store, folder: Path) -> None:
    """Never write over a file that records were read from. Origins are relative to `folder`."""
    if path.exists():
        groups = store.readings.view().scan(columns=["_origin"])
        origins = {origin for group in groups for origin in codes_of(group["_origin"])[1].to_pylist()}
        if path.resolve() in {(folder / origin).resolve() for origin in origins}:
            raise InputError(f"Cannot write {path}: it is one of the sources. Choose another name.")


def write_table(table: pa.Table, path: str | Path) -> None:
    """Write .parquet or .csv. An earlier file of that name stays until the new one is whole."""
    _write([table], table.schema, Path(path))


def export(fused: Fused, path: str | Path) -> int:
    """Write the selected rows in order of entity and time, and count them."""
    return _write(_sorted_pieces(fused, Path(path).parent), fused.schema, Path(path))


def _write(tables: Iterable[pa.Table], schema: pa.Schema, path: Path) -> int:
    check_destination(path)
    as_csv = path.suffix.lower() == ".csv"
    header = _as_text(schema.empty_table()).schema if as_csv else schema
    rows = 0
    with (
        replacing(path) as draft,
        (csv.CSVWriter if as_csv else pq.ParquetWriter)(str(draft), header) as writer,
    ):
        for table in tables:
            writer.write_table(_as_text(table) if as_csv else table)
            rows += len(table)
    return rows


def _as_text(table: pa.Table) -> pa.Table:
    """With an apostrophe before each text that a spreadsheet would take for a formula."""
    columns = [
        _defused(column) if column.type in (pa.string(), pa.large_string(), pa.string_view()) else column
        for column in table.cast(plain(table.schema)).columns
    ]
    return pa.table(columns, names=_defused(pa.array(table.schema.names, pa.string())).to_pylist())


def _defused(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    codes, words = codes_of(texts.cast(pa.string()))
    risky = pc.and_not(pc.match_substring_regex(words, _FORMULA), pc.match_substring_regex(words, _NUMBER))
    safe = pc.if_else(risky, pc.binary_join_element_wise("'", words, ""), words)
    return safe.take(pa.array(codes, mask=codes < 0))


def _sorted_pieces(fused: Fused, scratch: Path) -> Iterator[pa.Table]:
    """The table in order, in pieces that fit in memory: rows are dealt to files by entity."""
    most = max(_CELLS_IN_MEMORY // len(fused.schema), 1)
    counts: Counter[str] = Counter()
    for group in fused.groups(["entity", "time"]):
        counts.update(
            {entry["values"]: entry["counts"] for entry in group["entity"].value_counts().to_pylist()}
        )
    if counts.total() <= most:
        yield fused.sort(fused.groups())
        return
    names = sorted(counts)
    piece_of = dict(zip(names, (np.cumsum([counts[name] for name in names]) // most).tolist(), strict=True))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        files: dict[int, list[Path]] = {}
        for number, group in enumerate(fused.groups()):
            codes, words = codes_of(group["entity"])
            pieces = np.array([piece_of.get(word, -1) for word in words.to_pylist()])[codes]
            for piece in np.unique(pieces).tolist():
                file = Path(folder, f"{piece}-{number}.parquet")
                pq.write_table(group.filter(pieces == piece), file)
                files.setdefault(piece, []).append(file)
        for piece in sorted(files):
            yield fused.sort(pq.ParquetFile(file).read() for file in files[piece])
