"""Reading speed by format beside other parsers, the cost of bad lines, pushes, and memory.

python -m benchmarks.sources [formats] [pushes] [memory]
"""

import gzip
import shutil
import sys
import tempfile
import timeit
from itertools import islice
from pathlib import Path

import orjson
import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks.ingest import fleet, process
from gapweave.config import parse_config
from gapweave.execution import Executor
from gapweave.sources.catalog import Catalog
from gapweave.sources.files import FileSource
from gapweave.sources.pushed import Decoder

RECORDS = 1_000_000
SETTINGS = {"name": "bench", "time": "time", "entity": "entity"}
READ_IN_A_CHILD = """
import sys
from gapweave.config import parse_config
from gapweave.execution import Executor
from gapweave.sources.catalog import Catalog
from gapweave.sources.files import FileSource
source = {"path": sys.argv[1], "time": "time", "entity": "entity"}
config = parse_config({"window": "1h", "sources": [source]})
for _ in FileSource(config, config.sources[0], Catalog(config)).read({}, final=True, executor=Executor()):
    pass
"""


def best_of(rounds, work):
    return min(timeit.repeat(work, number=1, repeat=rounds))


def read(path, expected, rejected=0):
    config = parse_config({"window": "1h", "sources": [SETTINGS | {"path": str(path)}]})
    source = FileSource(config, config.sources[0], Catalog(config))
    counts = [(len(batch), len(batch.rejects)) for batch in source.read({}, final=True, executor=Executor())]
    assert tuple(map(sum, zip(*counts, strict=True))) == (expected, rejected)


def damaged(path):
    """A copy with every thousandth line cut short inside its time."""
    lines = path.read_bytes().split(b"\n")
    lines[999::1000] = [line[:14] for line in lines[999::1000]]
    copy = path.with_stem("damaged")
    copy.write_bytes(b"\n".join(lines))
    return copy


def zipped(path):
    copy = path.with_name(f"{path.name}.gz")
    with path.open("rb") as plain, gzip.open(copy, "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    return copy


def formats(folder):
    _, jsonl = fleet(folder / "fleet", RECORDS)
    frame = pl.read_ndjson(jsonl, infer_schema_length=1_000)
    csv, parquet, points = (folder / f"records.{ending}" for ending in ("csv", "parquet", "lp"))
    frame.write_csv(csv)
    frame.with_columns(pl.col("time").str.to_datetime(time_zone="UTC")).write_parquet(parquet)
    with jsonl.open("rb") as lines, points.open("w") as out:
        for number, record in enumerate(map(orjson.loads, islice(lines, RECORDS // 2))):
            fields = ",".join(f"{key}={value}" for key, value in list(record.items())[2:]) or "none=0"
            out.write(f"m,entity={record['entity']} {fields} {1_700_000_000 + number}000000000\n")

    def polars_json(path):
        return pl.read_ndjson(path, schema=frame.schema)

    print("| Input | Records/s | With 1 bad line in 1,000 | pyarrow, parsing only | Polars, parsing only |")
    print("|---|---|---|---|---|")
    for name, path, size, peers in (
        ("JSON lines", jsonl, len(frame), (pyarrow.json.read_json, polars_json)),
        ("JSON lines, gzip", zipped(jsonl), len(frame), (pyarrow.json.read_json, polars_json)),
        ("CSV", csv, len(frame), (pyarrow.csv.read_csv, pl.read_csv)),
        ("Parquet", parquet, len(frame), (pyarrow.parquet.read_table, pl.read_parquet)),
        ("Line protocol", points, RECORDS // 2, ()),
    ):
        ours = best_of(3, lambda path=path, size=size: read(path, size))
        cells = [name, f"{size / ours:,.0f}", "", "", ""]
        if path.suffix not in (".gz", ".parquet"):
            bad = damaged(path)
            slowed = best_of(3, lambda bad=bad, size=size: read(bad, size, size // 1_000))
            cells[2] = f"{ours / slowed:.0%} of that"
        for at, peer in enumerate(peers, 3):
            cells[at] = f"{size / best_of(3, lambda peer=peer, path=path: peer(path)):,.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)


def pushes(folder):
    _, jsonl = fleet(folder / "pushes", 8_000)
    payloads = jsonl.read_bytes().splitlines()[:4_096]
    dicts = [orjson.loads(payload) for payload in payloads]
    config = parse_config({"window": "1h", "sources": [SETTINGS]})
    decoder = Decoder(config, config.sources[0], Catalog(config))
    print("\n| Decoding | Speed |\n|---|---|")
    for name, work in (
        ("4,096 dicts", lambda: decoder.records(dicts, 0)),
        ("4,096 JSON messages", lambda: decoder.messages(payloads, 0, {})),
    ):
        print(f"| {name} | {len(dicts) / best_of(20, work):,.0f} records/s |")
    print(f"| 1 dict | {best_of(200, lambda: decoder.records(dicts[:1], 0)) * 1e3:.2f} ms |")


def memory(folder):
    _, jsonl = fleet(folder / "memory", RECORDS)
    packed, large = zipped(jsonl), folder / "large.jsonl.gz"
    large.write_bytes(packed.read_bytes() * 10)
    print("\n| Gzipped JSON lines, whole process | Seconds | Peak MB |\n|---|---|---|")
    for path, times in ((packed, 1), (large, 10)):
        seconds, megabytes = process(sys.executable, "-c", READ_IN_A_CHILD, path)
        print(f"| {times * jsonl.stat().st_size / 1e6:,.0f} MB | {seconds:.1f} | {megabytes:.0f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (formats, pushes, memory)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](Path(scratch))
