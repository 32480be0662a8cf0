import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.signal

import gapweave as gw
from gapweave import stream
from gapweave.errors import ConfigError, InputError, StoreBusyError
from gapweave.recluster import plan
from gapweave.store import Store
from oracles.tables import T0, minutes, observed, record


def fleet(windows, entities="abc", start=0):
    """Two regimes, a fifth of the fields dropped, a field and an entity that join midway."""
    random = np.random.default_rng(start)
    records = []
    for n in range(start, start + windows):
        for number, name in enumerate(entities):
            level = 10.0 * ((n // 40 + number) % 2)
            cells = {"x": level, "y": -level, "w": level / 2} if n > 150 else {"x": level, "y": -level}
            kept = {
                key: round(value + random.normal(0, 0.3), 3)
                for key, value in cells.items()
                if random.random() > 0.2
            }
            if n > 90 or name != "a":
                records.append(record(60 * n, name, **kept))
    return records


def table_of(pipe):
    return gw.read(pipe.config.store_location)


def write(path, records, mode="w"):
    with path.open(mode) as file:
        file.writelines(json.dumps(item) + "\n" for item in records)


def from_files(pipeline, **settings):
    return pipeline(
        sources=[{"name": "s", "path": "*.jsonl", "time": "time", "entity": "entity"}], **settings
    )


def live_rows(pipe, records, size):
    """Pushes in two halves with a recluster between, and gives all the rows that came back."""
    rows, half = [], len(records) // 2
    with pipe:
        for part in (records[:half], records[half:]):
            rows += [pipe.push(part[at : at + size]) for at in range(0, len(part), size)]
            rows.append(pipe.flush())
            if part[0] is records[0]:
                pipe.recluster()
    return pa.concat_tables(rows, promote_options="default")


def test_pushes_of_any_size_give_the_same_labels_and_fills(pipeline):
    records = fleet(700)
    first, *others = (live_rows(pipeline(), records, size) for size in (1000, 7, 1))
    assert len(first) == len(records) - 6
    assert first["cluster"][-1].is_valid
    for rows in others:
        assert rows.drop_columns("w__state") == first.drop_columns("w__state")  # null before the field came


def test_push_gives_the_same_table_as_files(pipeline, tmp_path):
    records = fleet(400)
    write(tmp_path / "all.jsonl", records)
    files = from_files(pipeline)
    files.run()
    with pipeline() as pushed:
        for item in records:
            pushed.push(item)
        pushed.recluster()
    assert len(table_of(files)) == len(records)
    assert table_of(pushed) == table_of(files)


@pytest.mark.parametrize("frame", [pa.Table.from_pylist, pd.DataFrame, pl.DataFrame, iter])
def test_push_takes_frames(pipeline, frame):
    records = [record(60 * n, v=n / 2, note="ok") for n in range(5)]
    with pipeline() as pipe:
        assert observed(pipe.push(frame(records))) == {
            ("a", T0 + 60 * n): {"v": n / 2, "note": "ok"} for n in range(3)
        }


def test_a_reused_dict_is_taken_as_it_was(pipeline):
    item = {"entity": "a", "env": {}}
    with pipeline() as pipe:
        for n in range(400):
            item["time"], item["env"]["v"] = T0 + 60 * n, float(n)
            pipe.push(item)
    assert table_of(pipe)["env.v"].to_pylist() == list(range(398))


def test_push_from_several_threads(pipeline):
    with pipeline() as pipe:

        def feed(name):
            for n in range(500):
                pipe.push(record(n, name, v=1.0))

        threads = [threading.Thread(target=feed, args=[name]) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert Store(pipe.config.store_location).ledger().items() >= {"read": 2000, "merged": 2000}.items()


def test_what_was_pushed_survives_the_callers_error(pipeline):
    with pytest.raises(KeyError), pipeline() as pipe:
        for n in range(300):
            pipe.push(record(n, v=1.0))
        raise KeyError
    assert Store(pipe.config.store_location).ledger()["merged"] == 300


def test_a_refused_push_takes_no_other_with_it(pipeline, monkeypatch):
    monkeypatch.setattr("gapweave.intake.intake.MAX_ENTITIES", 2)
    with pipeline() as pipe, pytest.raises(InputError, match="limit of 2 entities"):
        for n in range(300):
            pipe.push(record(n, "ab"[n % 2], v=1.0))
        pipe.push(record(0, "c", v=1.0))
        pipe.commit()
    assert Store(pipe.config.store_location).ledger()["read"] == 300


def test_files_at_rest_make_none_late_and_a_second_run_changes_nothing(pipeline, tmp_path, monkeypatch):
    records = fleet(300)
    write(tmp_path / "sorted.jsonl", records)
    expected = from_files(pipeline)
    expected.ingest()
    (tmp_path / "sorted.jsonl").unlink()
    for name, entity in zip("xyz", "cab", strict=True):
        write(tmp_path / f"{name}.jsonl", [item for item in reversed(records) if item["entity"] == entity])
    monkeypatch.setattr(stream, "_SPAN_CELLS", 800)
    pipe = from_files(pipeline)
    assert pipe.ingest().ledger["late"] == 0
    assert table_of(pipe).select(table_of(expected).column_names) == table_of(expected)
    pipe.run()
    before = {
        path: path.stat().st_mtime_ns
        for path in tmp_path.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }
    ingested, settled = pipe.run()
    assert (ingested.ledger["read"], settled.rows) == (0, 0)
    assert before == {
        path: path.stat().st_mtime_ns
        for path in tmp_path.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


def test_a_late_record_is_in_its_row_after_the_next_recluster(pipeline, monkeypatch):
    monkeypatch.setattr(plan, "CONTEXT_WINDOWS", 300)
    with pipeline() as pipe:
        pipe.push(fleet(1200, "b"))
        pipe.recluster()
        pipe.push(record(60 * 10 + 1, "b", z=4.5))
        assert pipe.recluster().rows < 500
    table = table_of(pipe)
    assert minutes(table) == list(range(1200))
    assert observed(table)["b", T0 + 600]["z"] == 4.5
    assert Store(pipe.config.store_location).ledger()["late"] == 1


def test_read_takes_settled_rows_then_live_ones(pipeline):
    with pipeline() as pipe:
        pipe.push([*(record(60 * n, v=1.0) for n in range(10)), record(86_400, v=1.0)])
        pipe.recluster()
        pipe.push([record(60 * n + 1, v=3.0) for n in range(9, 14)])
    table = table_of(pipe)
    assert minutes(table) == [*range(12), 1440]
    assert table["stage"].to_pylist() == ["settled"] * 9 + ["live"] * 3 + ["settled"]
    assert table["v"][9].as_py() == 2.0


def test_small_blocks_settle_every_row_once(pipeline, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_CELLS", 100)
    monkeypatch.setattr(plan, "_BLOCK_ENTITIES", 2)
    records = fleet(1000) + [
        record(60 * n, "d", x=1.0, y=2.0) if n < 9 else record(60 * n, "d", x=1.0) for n in range(1000)
    ]
    with pipeline() as pipe:
        pipe.push(records)
        pipe.recluster()
    table = table_of(pipe)
    assert len(Store(pipe.config.store_location).settled.parts) >= 4
    assert len(table) == len(observed(table)) == len(records)
    assert table["y"].null_count == table["cluster"].null_count == 0
    assert set(table.filter(pc.field("entity") == "d")["w__state"].to_pylist()) == {"missing"}


def test_a_last_line_with_no_end_is_held_then_taken_then_replaced(pipeline, tmp_path):
    feed = tmp_path / "feed.csv"
    feed.write_text(f"time,v\n{T0},1\n{T0 + 60},2")
    pipe = pipeline(sources=[{"path": "feed.csv", "time": "time"}])
    assert pipe.ingest().held_back == ["feed.csv"]
    pipe.run()
    assert table_of(pipe)["v"].to_pylist() == [1, 2]
    with feed.open("a") as file:
        file.write("5.5\n")
    pipe.run()
    assert table_of(pipe).select(["entity", "v"]).to_pydict() == {"entity": ["feed"] * 2, "v": [1, 25.5]}
    assert Store(pipe.config.store_location).ledger().items() >= {"read": 2, "merged": 2}.items()


def test_a_source_of_rejects_is_an_error_and_is_read_afresh_once_put_right(pipeline, tmp_path):
    write(tmp_path / "a.jsonl", [{"when": T0 + n, "v": 1} for n in range(3)])
    with pytest.raises(InputError, match=r"a\.jsonl"):
        pipeline(store="s", sources=[{"path": "a.jsonl", "time": "time"}]).run()
    ingested, _ = pipeline(store="s", sources=[{"path": "a.jsonl", "time": "when"}]).run()
    assert (ingested.ledger["merged"], ingested.ledger["rejected"]) == (3, 0)


def test_a_renamed_source_does_not_count_its_files_twice(pipeline, tmp_path):
    write(tmp_path / "a.jsonl", [record(0, v=1)])
    pipeline(store="s", sources=[{"name": "old", "path": "a.jsonl", "time": "time"}]).run()
    with pytest.raises(ConfigError, match="name = 'old'"):
        pipeline(store="s", sources=[{"name": "new", "path": "a.jsonl", "time": "time"}]).run()


def test_a_second_ingest_is_refused_but_a_recluster_is_not(pipeline):
    with pipeline(store="s") as first:
        first.push([record(60 * n, v=1.0) for n in range(5)])
        first.commit()
        with pytest.raises(StoreBusyError, match="Another ingest"):
            pipeline(store="s").push(record(0, v=1.0))
        assert pipeline(store="s").recluster().rows == 5


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_damaged_snapshots_are_rebuilt_from_the_readings(pipeline, tmp_path, lost):
    def run(store, damage):
        for start in range(0, 800, 200):
            with pipeline(store=store) as pipe:
                pipe.push(fleet(200, start=start))
                if start == 200:
                    pipe.recluster()
            if start == 400 and damage:
                opened = Store(tmp_path / store)
                for name in opened.live.state["snapshots"][2 - lost :] + opened.intake_state()["snapshots"]:
                    path = tmp_path / store / "state" / name
                    path.write_bytes(path.read_bytes()[:-400])
        return table_of(pipe), Store(tmp_path / store).ledger()

    assert run("damaged", True) == run("whole", False)


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_rewritten_file_replaces_what_it_corrects(pipeline, tmp_path, newest_first):
    pipe = from_files(pipeline, fields={"v": {"aggregate": "sum"}}, recluster={"completion": "centres"})
    for values in ([1, 2, 3], [1, 2, 3, 4], [1, 20, 3, 4, 5], [1, 2, 3, 40, 5, 6]):
        records = [record(60 * n, v=value) for n, value in enumerate(values)]
        write(tmp_path / "feed.jsonl", records[::-1] if newest_first else records)
        pipe.run()
        assert table_of(pipe)["v"].to_pylist() == values
        assert Store(pipe.config.store_location).ledger()["merged"] == len(values)


def test_other_readings_of_the_same_second_are_no_corrections(pipeline, tmp_path):
    pipe = from_files(pipeline, fields={"v": {"aggregate": "sum"}})
    for mode, records in [
        ("w", [record(0, v=1), record(0, v=2)]),
        ("a", [record(0, v=4)]),
        ("w", [record(0, v=8), record(0, v=1), record(0, v=2), record(0, v=4)]),
        ("w", [record(0, other=1)]),
    ]:
        write(tmp_path / "feed.jsonl", records, mode)
        pipe.run()
    assert observed(table_of(pipe)) == {("a", T0): {"v": 15, "other": 1}}


def test_corrections_after_a_revert_a_rename_and_a_blank(pipeline, tmp_path):
    pipe = pipeline(sources=[{"name": "s", "path": "*.csv", "time": "time"}])
    file = tmp_path / "a.csv"
    for step in (1, 2, 1, "rename", 6, ""):
        if step == "rename":
            file = file.rename(tmp_path / "b.csv")
        else:
            file.write_text(f"time,v\n{T0},5\n{T0 + 60},{step}\n{T0 + 120},5\n")
        pipe.run()
        if step != "rename":
            assert observed(table_of(pipe)).get(("s", T0 + 60), {}) == ({"v": step} if step else {})


def test_a_rolling_file_whose_every_value_is_revised(pipeline, tmp_path):
    pipe = from_files(pipeline)
    for turn in (0, 1):
        write(tmp_path / "feed.jsonl", [record(60 * n, v=10 * turn) for n in range(turn, turn + 3)])
        pipe.run()
    assert table_of(pipe)["v"].to_pylist() == [0, 10, 10, 10]


def test_a_log_rotated_in_mid_second_corrects_nothing(pipeline, tmp_path):
    pipe = from_files(pipeline, fields={"v": {"aggregate": "sum"}})
    records = [record(n // 4, name, v=n) for n in range(16) for name in "ab"]
    write(tmp_path / "feed.jsonl", records[:20])
    pipe.run()
    write(tmp_path / "feed.jsonl", records[20:])
    pipe.run()
    assert table_of(pipe)["v"].to_pylist() == [120, 120]


def test_a_moved_folder_is_not_counted_twice(pipeline, tmp_path):
    (tmp_path / "raw").mkdir()
    write(tmp_path / "raw/a.jsonl", [record(0, v=1)])
    pipeline(store="s", sources=[{"path": "raw/*.jsonl", "time": "time"}]).run()
    (tmp_path / "raw").rename(tmp_path / "data")
    with pytest.raises(ConfigError, match="name = 'raw'"):
        pipeline(store="s", sources=[{"path": "data/*.jsonl", "time": "time"}]).run()


def test_a_call_reports_what_it_read_though_it_replaced_as_much(pipeline, tmp_path):
    pipe = from_files(pipeline)
    for value in (1, 2):
        write(tmp_path / "feed.jsonl", [record(0, v=value)])
        assert pipe.ingest().ledger == {"read": 1, "merged": 1, "duplicate": 0, "rejected": 0, "late": 0}


def test_threads_take_turns_to_recluster(pipeline):
    with pipeline() as pipe, ThreadPoolExecutor(4) as pool:
        pipe.push([record(60 * n, v=float(n % 7)) for n in range(300)])
        assert sorted(pool.map(lambda _: pipe.recluster().rows, range(4))) == [0, 0, 0, 300]


@pytest.mark.parametrize("size", [50, 5_000])
def test_frequent_spikes_stay_outliers_and_make_no_regime(pipeline, size):
    random, minute = np.random.default_rng(0), np.arange(3_000)
    spiking = minute % 60 == 7
    temp = (
        20
        + 10 * (minute // 100 % 2)
        + random.normal(size=3_000)
        + spiking * size * random.uniform(1, 1.2, 3_000)
    )
    with pipeline() as pipe:
        pipe.push([record(60 * n, temp=temp[n], noise=random.normal()) for n in minute.tolist()])
        assert pipe.recluster().model.k == 2
    outlier = table_of(pipe)["density_cluster"].to_numpy() == -1
    assert outlier[spiking].all()
    assert outlier[~spiking].mean() < 0.02


def test_slowly_wandering_fields_make_few_live_outliers(pipeline):
    random, live = np.random.default_rng(0), []
    values = scipy.signal.lfilter([1], [1, -0.98], random.normal(size=(3_000, 6)), axis=0)
    with pipeline(recluster={"completion": "centres"}) as pipe:
        for part in np.split(np.arange(3_000), 3):
            live.append(
                pipe.push(
                    [record(60 * n, **dict(zip("uvwxyz", values[n], strict=True))) for n in part.tolist()]
                )
            )
            pipe.recluster()
    assert np.mean([label == -1 for rows in live[1:] for label in rows["density_cluster"].to_pylist()]) < 0.03
