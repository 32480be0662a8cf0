import csv
from datetime import datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gapweave as gw
from gapweave.arrow import TIME
from gapweave.errors import ConfigError, InputError, StoreBusyError, StoreError
from gapweave.store import Store, export
from gapweave.store.folder import Folder
from gapweave.store.fused import Fused
from gapweave.store.maintenance import maintain
from gapweave.store.table import Table
from oracles.tables import T0, minutes, observed, record


@pytest.fixture
def filled(pipeline):
    """A store of many small commits."""
    with pipeline(store="filled") as pipe:
        for n in range(12):
            pipe.push(
                [
                    record(60 * n, name, v=n + 0.5, u="ERR" if n == 5 else 1.0, note=f"={name}")
                    for name in "abc"
                ]
            )
            pipe.commit()
        pipe.recluster()
    return pipe


def test_other_readers_see_the_same_tables(filled):
    store = filled.config.store_location
    settled = pl.read_delta(f"{store}/settled").sort("entity", "time").to_arrow()
    assert settled.to_pylist() == gw.read(store).to_pylist()
    assert pl.read_delta(f"{store}/readings")["_arrival"].sort().to_list() == list(range(36))
    rejects = pl.read_delta(f"{store}/rejects")
    assert rejects.select("source", "origin", "field", "text").rows() == [("s", "push", "u", "ERR")] * 3


def test_read_filters(filled):
    store = filled.config.store_location
    table = gw.read(
        store, entities=["c", "a"], start="2024-05-01T02:03+02:00", end=datetime(2024, 5, 1, 0, 5), fields="v"
    )
    assert observed(table) == {(name, T0 + 60 * n): {"v": n + 0.5} for name in "ac" for n in (3, 4)}
    with pytest.raises(InputError, match="no field 'w'"):
        gw.read(store, fields=["w"])
    with pytest.raises(InputError, match="'yesterday' is not a time"):
        gw.read(store, start="yesterday")
    with pytest.raises(StoreError, match="no store"):
        gw.read(store + "-absent")


def test_an_export_too_large_for_memory_is_in_the_same_order(filled, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_CELLS_IN_MEMORY", 100)
    assert export.export(Fused(filled.config.store_location), tmp_path / "out.parquet") == 36
    assert pq.read_table(tmp_path / "out.parquet") == gw.read(filled.config.store_location)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@SUM(A1)", " +cmd|x", "-2.5", "a=b", None]
    export.write_table(pa.table({"=name": texts, "v": [-1.5] * 6}), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").open(encoding="utf-8-sig"))
    assert header == ["'=name", "v"]
    assert rows == [[text, "-1.5"] for text in ["'=1+1", "'@SUM(A1)", "' +cmd|x", "-2.5", "a=b", ""]]


def test_maintenance_beside_an_ingest_keeps_every_row(filled, pipeline, tmp_path):
    before = gw.read(tmp_path / "filled")
    with pipeline(store="filled") as pipe:
        pipe.push(record(60 * 11, "a", v=11.5, u=1.0, note="=a"))
        pipe.commit()
        result = pipeline(store="filled").maintain()
        pipe.push(record(0, "a", v=0.5, u=1.0, note="=a"))
    store = Store(tmp_path / "filled")
    assert result.compacted >= 20
    assert len(store.readings.parts) == 2
    assert maintain(store, None, 0, keep_hours=0).deleted >= 20
    assert Store(tmp_path / "filled").ledger()["duplicate"] == 2
    assert pipeline(store="filled").recluster().rows == 0
    assert gw.read(tmp_path / "filled") == before


def test_retention_counts_back_from_the_streams_present(filled, pipeline, tmp_path):
    with pipeline(store="filled") as pipe:
        pipe.push(record(60 * 11 + 1, v=1.0))
        assert pipeline(store="filled", retention="4m").maintain().expired > 0
        pipe.recluster()
    assert minutes(gw.read(tmp_path / "filled", entities="a")) == list(range(6, 12))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"window": "2m"}, "window was 1m and is now 2m"),
        ({"fields": {"v": {"unit": "degC"}}}, "fields.v.unit was not set and is now degC"),
        ({"fields": {"v": {"aggregate": "max"}}}, "fields.v.aggregate"),
    ],
)
def test_a_config_that_would_mix_unlike_rows_is_refused(filled, pipeline, change, named):
    for act in (gw.Pipeline.ingest, gw.Pipeline.recluster):
        with pytest.raises(ConfigError, match=f"{named}.*gapweave rebuild"):
            act(pipeline(store="filled", **change))


def test_rebuild_under_a_new_window(filled, pipeline, tmp_path):
    with pipeline(store="filled", window="2m") as pipe:
        pipe.rebuild()
        assert gw.read(tmp_path / "filled", entities="a")["v"].to_pylist() == [1, 3, 5, 7, 9, 11]
        pipe.push([record(60 * n, name, v=n + 0.5) for n in range(12, 18) for name in "abc"])
    assert gw.read(tmp_path / "filled", entities="a")["v"].to_pylist() == [1, 3, 5, 7, 9, 11, 13]
    assert pl.read_delta(str(tmp_path / "filled/live")).height == 21


def test_rebuild_converts_units(pipeline, tmp_path):
    def configured(column, field):
        source = {"name": "s", "entity": "entity", "columns": {"T": {"field": "temp", "unit": column}}}
        return pipeline(store="s", sources=[source], fields={"temp": {"unit": field}})

    with configured("degC", "degC") as pipe:
        pipe.push([record(0, T=50.0), record(60, T=212.0)])
    for units, expected in [(("degF", "degC"), [10, 100]), (("degF", "K"), [283.15, 373.15])]:
        with pytest.raises(ConfigError, match="rebuild"):
            configured(*units).ingest()
        configured(*units).rebuild()
        assert gw.read(tmp_path / "s")["temp"].to_pylist() == pytest.approx(expected)


def test_a_newer_format_is_refused_untouched(pipeline, tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s/gapweave.json").write_text('{"format": 2}')
    for act in (lambda: pipeline(store="s").ingest(), lambda: gw.read(tmp_path / "s")):
        with pytest.raises(StoreError, match="format 2"):
            act()
    assert [path.name for path in (tmp_path / "s").iterdir()] == ["gapweave.json"]


def test_the_log_refuses_a_second_writer_that_no_lock_kept_out(filled):
    first, second, third = (Store(filled.config.store_location).readings for _ in range(3))
    first.commit(pa.schema([]), [], {"writer": 1})
    for table, schema in ((second, []), (third, [("new", pa.float64())])):
        with pytest.raises(StoreBusyError):
            table.commit(pa.schema(schema), [], {"writer": 2})
    assert Store(filled.config.store_location).intake_state() == {"writer": 1}


def test_a_large_state_is_logged_as_patches_and_read_back_whole(tmp_path):
    table, state = Store(tmp_path).readings, {"files": {f"file{n}": {"at": n} for n in range(2000)}}
    for step in range(5):
        state["files"][f"file{step}"] = {"at": None, "more": [step]}
        del state["files"][f"file{100 + step}"]
        table.commit(pa.schema([("time", pa.timestamp("us", "UTC"))]), [], state)
        table = Store(tmp_path).readings
        assert table.state == state
    assert max((tmp_path / "readings/_delta_log").glob("*.json")).stat().st_size < 2000


def test_a_store_is_never_made_over_the_users_own_folders(pipeline, tmp_path):
    (tmp_path / "data/readings").mkdir(parents=True)
    (tmp_path / "data/readings/mine.csv").write_text("kept")
    with pytest.raises(StoreError, match="folder of its own"):
        pipeline(store="data").ingest()


def test_the_log_stays_short_however_fast_commits_come(tmp_path, monkeypatch):
    monkeypatch.setattr("gapweave.store.table._LOG_COMMITS", 20)
    folder, schema = Folder(str(tmp_path)), pa.schema([("time", TIME)])
    writer, state = Table(folder), {"files": {str(number): number for number in range(2_000)}}
    writer.commit(schema, [], state)
    idle = Table(folder)
    for number in range(330):
        writer.commit(schema, [], state | {"number": number})
    Table(folder).tidy(24)
    versions = [int(path.stem) for path in (tmp_path / "_delta_log").glob("*.json")]
    assert min(versions) == 299
    writer.commit(schema, [], state | {"number": "last"})
    idle.refresh()
    assert Table(folder).state == idle.state == state | {"number": "last"}


def test_trimming_the_log_keeps_the_state_of_a_writer_that_has_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("gapweave.store.table._LOG_COMMITS", 5)
    folder, schema = Folder(str(tmp_path)), pa.schema([("time", TIME)])
    table = Table(folder)
    table.commit(schema, [], {"number": 1})
    for _ in range(110):
        table.commit(schema, [], None)
    Table(folder).tidy(24)
    assert Table(folder).state == {"number": 1}


def test_rebuild_converts_units_that_the_file_states(pipeline, tmp_path):
    (tmp_path / "a.csv").write_text("time,temp\nUTC,degC\n2024-05-01 00:00,100\n")
    sources = [{"path": "a.csv", "time": "time"}]
    pipeline(store="s", sources=sources).run()
    pipeline(store="s", sources=sources, fields={"temp": {"unit": "degF"}}).rebuild()
    assert gw.read(tmp_path / "s")["temp"].to_pylist() == pytest.approx([212])
