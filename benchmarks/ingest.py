"""Ingest: against a script on river, by push, under --follow, and as the store grows.

python -m benchmarks.ingest [race] [push] [follow] [growth] [entities] [beijing]
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import orjson

import gapweave as gw
from benchmarks import DATA
from gapweave.store import Store
from gapweave_sim import Faults, Scenario, write_simulation

GAPWEAVE = Path(sys.executable).with_name("gapweave")
RECORDS_A_ROW = 8  # four sensors, two reports a window
# A child starts with its parent's peak memory, so a small launcher stands between the two.
LAUNCHER = (
    "import resource, subprocess, sys, time; began = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def process(*command):
    """The seconds and peak megabytes of a whole process."""
    printed = subprocess.run([sys.executable, "-c", LAUNCHER, *command], check=True, stdout=subprocess.PIPE)
    return tuple(map(float, printed.stdout.split()))


def fleet(folder, records, entities=100):
    windows = records // entities // RECORDS_A_ROW
    faults = Faults.only(dropped=0.15)
    write_simulation(
        Scenario(seed=7, entities=entities, windows=windows, fleet="uniform", faults=faults), folder
    )
    return folder / "gapweave.toml", folder / "raw/records.jsonl"


def fresh_ingest(config):
    shutil.rmtree(config.parent / "store", ignore_errors=True)
    return process(GAPWEAVE, "ingest", config)


def race(folder):
    config, feed = fleet(folder, 2_000_000)
    peer = [sys.executable, "-m", "benchmarks.ingest_peer", feed, folder / "peer.parquet", "600"]
    rounds = [(fresh_ingest(config)[0], process(*peer)[0]) for _ in range(3)]
    ours, theirs = np.median(rounds, axis=0)
    yield "2 M JSON lines, whole process", f"{ours:.2f} s; the script {theirs:.1f} s; {theirs / ours:.1f}x"


def push(folder):
    for entities in (1, 100):
        _, feed = fleet(folder / str(entities), 500_000, entities)
        records = [orjson.loads(line) for line in feed.open("rb")]
        store = str(folder / f"store{entities}")
        began = time.perf_counter()
        with gw.Pipeline.from_config(
            {"store": store, "window": "10m", "sources": [{"entity": "entity"}]}
        ) as pipe:
            for record in records:
                pipe.push(record)
        rate = len(records) / (time.perf_counter() - began)
        yield f"`push` of single dicts, fleet of {entities}", f"{rate:,.0f} records/s"


def follow(folder, seconds=60, rate=10_000):
    """A window closes when the first record `lateness` past its end is written."""
    config, feed = fleet(folder, seconds * rate, entities=1_250)
    config.write_text(config.read_text().replace('"10m"', '"1s"'))
    records = [orjson.loads(line) for line in feed.open("rb")]
    feed.write_bytes(b"")
    follower = subprocess.Popen([GAPWEAVE, "ingest", config, "--follow"], stdout=subprocess.DEVNULL)
    time.sleep(3)
    start = int(time.time()) + 1

    def write():
        with feed.open("ab", buffering=0) as file:
            for at in range(0, len(records), rate // 50):
                time.sleep(max(start + at / rate - time.time(), 0))
                stamp = datetime.fromtimestamp(start + at / rate, UTC).isoformat()
                file.write(
                    b"".join(orjson.dumps(r | {"time": stamp}) + b"\n" for r in records[at : at + rate // 50])
                )

    writer = threading.Thread(target=write)
    writer.start()
    delays = []
    for window in range(start, start + seconds - 3):
        closes = window + 2
        time.sleep(max(closes - time.time(), 0))
        while not len(gw.read(folder / "store", start=window * 10**6, end=(window + 1) * 10**6)):
            time.sleep(0.05)
        delays.append(time.time() - closes)
    writer.join()
    follower.send_signal(signal.SIGTERM)
    follower.wait()
    median, worst = np.percentile(delays, [50, 99])
    yield (
        "`--follow` at 10,000 records/s: closed to readable",
        f"median {median:.2f} s, 99th percentile {worst:.2f} s",
    )


def growth(folder):
    for millions in (2, 20):
        config, feed = fleet(folder / str(millions), millions * 1_000_000)
        with feed.open("r+b") as file:  # the last 1.6 MB or so come later
            file.seek(-1_600_000, os.SEEK_END)
            file.readline()
            cut, tail = file.tell(), file.read()
            file.truncate(cut)
        seconds, peak = fresh_ingest(config)
        yield f"`ingest`, {millions} M records", f"{seconds / millions:.2f} µs a record, {peak:,.0f} MB"
        seconds, peak = process(GAPWEAVE, "recluster", config)
        yield f"`recluster`, {millions} M records", f"{seconds / millions:.1f} µs a record, {peak:,.0f} MB"
        with feed.open("ab") as file:
            file.write(tail)
        small = [process(GAPWEAVE, command, config)[0] for command in ("ingest", "recluster", "status")]
        yield (
            "then 20 more windows",
            "`ingest` {:.2f} s, `recluster` {:.1f} s, `status` {:.2f} s".format(*small),
        )
        shutil.rmtree(config.parent)


def entities(folder):
    config, _ = fleet(folder, 4_000_000, entities=10_000)
    for command in ("ingest", "recluster", "status"):
        seconds, peak = process(GAPWEAVE, command, config)
        yield f"`{command}`, 10,000 entities, 4 M records", f"{seconds:.1f} s, {peak:,.0f} MB"


def beijing(folder):
    files = DATA.glob("beijing/*.csv")
    process(GAPWEAVE, "init", *files, "--out", config := folder / "gapweave.toml")
    for name, *command in (
        ("run", "run", config),
        ("run again", "run", config),
        ("status", "status", config),
        ("export", "export", config, folder / "out.parquet"),
        ("report", "report", config, folder / "out.html"),
    ):
        seconds, peak = process(GAPWEAVE, *command)
        yield (
            f"Beijing, {Store(folder / 'store').ledger()['read']:,} records: {name}",
            f"{seconds:.1f} s, {peak:,.0f} MB",
        )


def main(names):
    with tempfile.TemporaryDirectory() as folder:  # compiles the kernels
        process(GAPWEAVE, "run", fleet(Path(folder), 40_000)[0])
    print("| What | Measured |\n|---|---|")
    for part in (race, push, follow, growth, entities, beijing):
        if part.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder:
                for what, measured in part(Path(folder)):
                    print(f"| {what} | {measured} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
