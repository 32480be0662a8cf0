import gzip
import os
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gapweave.errors import ConfigError
from gapweave.execution import Executor
from gapweave.sources import files, pieces, positions
from gapweave.sources.catalog import Catalog


def table(*values):
    return "time,v\n" + lines(*values)


def lines(*values):
    return "".join(f"{value},{value}\n" for value in values)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "a.csv").write_text(table(1, 2))
    return tmp_path / "a.csv"


@pytest.fixture
def source(feed, log):
    source = feed(path="*.csv*", time="time")
    assert source.read().values("v") == [1, 2]
    return source


def test_with_nothing_new_no_file_is_opened(source, monkeypatch):
    for module in (files, positions):
        monkeypatch.setattr(module, "open_stream", None)
    assert source.read().batches == []
    assert source.source.pending_bytes(source.positions) == 0


def test_appended_lines_keep_their_numbers(source, log):
    append(log, lines(3) + "bad,4\n")
    assert source.source.pending_bytes(source.positions) == 10
    taken = source.read()
    assert (taken.values("v"), taken.rejects[0][0], source.source.bytes_read) == ([3], 5, 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_caught_after_every_byte(feed, tmp_path, encoding):
    content = "Roof\r\ntime;Ċ;v\r\nUTC;C;m\r\n2024-05-01 00:00;1,5;20\r\n2024-05-01 01:00;2,5;30\r\n".encode(
        encoding
    )
    source, cells = feed(path="a.csv", time="time"), []
    for size in range(len(content) + 1):
        (tmp_path / "a.csv").write_bytes(content[:size])
        taken = source.read(final=False)
        cells += taken.cells
        assert not taken.rejects
    assert cells == [{"Ċ": 1.5, "v": 20}, {"Ċ": 2.5, "v": 30}]


def test_an_unended_line_is_held_back_then_taken_then_replaced(source, log):
    append(log, "3,3")
    assert (source.read(final=False).rows, source.source.held_back) == ([], ["a.csv"])
    (batch,) = [batch for batch in source.read().batches if len(batch)]
    assert batch.provisional and batch.cells["v"].to_pylist() == [3] and not source.source.held_back
    log.touch()
    assert not any(len(each) or each.withdraws for each in source.read().batches)
    append(log, ".5\n")
    taken = source.read()
    assert (taken.batches[0].withdraws, taken.values("v")) == (batch.provisional, [3.5])


def test_an_unended_line_that_does_not_parse_stays_held_back(feed, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"time":1,"v":1}\n{"time":2,"v"')
    source = feed(path="a.jsonl", time="time")
    taken = source.read()
    assert (taken.values("v"), taken.rejects, source.source.held_back) == ([1], [], ["a.jsonl"])
    assert source.read().batches == []


def test_a_file_that_always_holds_only_the_latest_record_loses_none(feed, tmp_path):
    source = feed(path="a.json", time="time")
    for value in (1, 20, 300):
        (tmp_path / "a.json").write_text(f'{{"time":{value},"v":{value}}}')
        taken = source.read()
        assert taken.values("v") == [value]
        assert not any(batch.withdraws for batch in taken.batches)


def test_a_renamed_file_is_not_new(source, log):
    log.rename(log.with_name("b.csv"))
    assert source.read().rows == []
    assert list(source.positions) == ["b.csv"]


@pytest.mark.parametrize("way", ["rename", "copy", "gzip"])
@pytest.mark.parametrize("pattern", ["a.csv*", "a.csv"])
def test_rotation_loses_nothing_and_repeats_nothing(feed, log, way, pattern):
    source, values = feed(path=pattern, time="time"), []
    for turn in range(3):
        values += source.read().values("v")
        append(log, lines(10 * turn + 3))
        for older in sorted(log.parent.glob("a.csv.*"), reverse=True):
            older.rename(older.with_name(f"a.csv.{int(older.suffix[1:]) + 1}"))
        if way == "rename":
            log.rename(log.with_name("a.csv.1"))
        else:
            log.with_name("a.csv.1").write_bytes(
                (gzip.compress if way == "gzip" else bytes)(log.read_bytes())
            )
        log.write_text(table(10 * turn + 4))
    assert sorted(values + source.read().values("v")) == [1, 2, 3, 4, 13, 14, 23, 24]
    assert source.read().batches == []


def test_a_rewritten_file_is_read_again_for_the_store_to_find_its_duplicates(source, log):
    log.write_text(table(3, 1, 2))
    assert source.read().values("v") == [3, 1, 2]
    log.write_text(table(3, 7, 2))
    assert source.read().values("v") == [3, 7, 2]


def test_a_file_that_goes_and_returns_is_not_new(source, log, tmp_path):
    (tmp_path / "away").mkdir()
    log.rename(tmp_path / "away/a.csv")
    assert source.read().rows == []
    (tmp_path / "away/a.csv").rename(tmp_path / "0.csv")
    (tmp_path / "00.csv").write_text(table(0))
    assert source.read().values("v") == [0]


def test_files_that_are_still_being_written(feed, tmp_path):
    pq.write_table(pa.table({"time": range(3_000), "v": range(3_000)}), tmp_path / "whole")
    for name, content in (
        ("a.parquet", (tmp_path / "whole").read_bytes()),
        ("a.csv.gz", gzip.compress(table(*range(3_000)).encode())),
    ):
        source = feed(path=name, time="time", real=[999])
        (tmp_path / name).write_bytes(content[: len(content) // 2])
        first = source.read(final=False).values("v")
        assert source.source.held_back == [name]
        (tmp_path / name).write_bytes(content)
        assert first + source.read().values("v") == list(range(3_000))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.json"])
def test_a_stop_after_any_batch_resumes_to_the_same_records(feed, tmp_path, monkeypatch, name):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 64)
    monkeypatch.setattr(files, "_CELLS_A_BATCH", 4)
    text = table(*range(30)).encode() + b"bad,1\n"
    if name == "a.parquet":
        pq.write_table(
            pa.table({"time": [*range(30), None], "v": range(31)}), tmp_path / name, row_group_size=7
        )
    elif name == "a.json":
        (tmp_path / name).write_text("[\n" + "".join(f'{{"time":{n},"v":{n}}},\n' for n in range(30)) + "{}]")
    else:
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    whole, source, rows, rejects = feed(path=name, time="time").read(), feed(path=name, time="time"), [], []
    while (taken := source.read(stop_after=1)).batches:
        rows, rejects = rows + taken.rows, rejects + taken.rejects
    assert len(whole.batches) > 7
    assert whole.values("v") == list(range(30))
    assert (rows, rejects) == (whole.rows, whole.rejects)


def test_the_work_and_its_results_pickle(source, log):
    class Remote(Executor):
        def map(self, work, items):
            return (pickle.loads(pickle.dumps(work(pickle.loads(pickle.dumps(item))))) for item in items)

    reader = files.FileSource(source.config, source.config.sources[0], Catalog(source.config))
    assert sum(map(len, reader.read({}, final=True, executor=Remote()))) == 2


def test_a_glob_leaves_out_the_store_and_exports(feed, log, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/part.csv").write_text(table(9))
    (tmp_path / "out.csv").write_text('"entity","time","stage","cluster","v"\na,1,live,0,9\n')
    taken = feed(path="**/*.csv", time="time").read()
    assert taken.values("v") == [1, 2]
    assert "out.csv" in taken.notices[0]


def test_a_glob_that_has_never_matched_is_an_error(feed):
    with pytest.raises(ConfigError, match=r"nowhere/\*\.csv"):
        feed(path="nowhere/*.csv", time="time").read()


@pytest.mark.parametrize("start", ["", "time,v\n"])
def test_a_log_that_was_empty_when_last_seen_is_followed_through_its_rotation(feed, log, start):
    log.write_text(start)
    source = feed(path="a.csv", time="time")
    assert source.read().rows == []
    append(log, table(1).removeprefix(start))
    log.rename(log.with_name("a.csv.1"))
    log.write_text(table(2))
    assert sorted(source.read().values("v")) == [1, 2]
    assert source.read().batches == []


def test_two_rotations_between_reads_lose_nothing_and_take_no_other_file(feed, log):
    (old := log.with_name("a.csv.9")).write_text(table(9))
    os.utime(old, (0, 0))
    source = feed(path="a.csv", time="time")
    source.read()
    log.rename(log.with_name("a.csv.2"))
    for name, value in (("a.csv.1", 3), ("a.csv.bak", 8), ("a.csv", 4)):
        log.with_name(name).write_text(table(value))
    assert sorted(source.read().values("v")) == [3, 4]


@pytest.mark.parametrize("rotated", ["a.csv.1", "a.1.csv.gz", "a-20240502.csv"])
@pytest.mark.parametrize("when_last_seen", ["empty", "absent"])
def test_a_log_that_filled_and_was_copied_away_between_reads(feed, log, rotated, when_last_seen):
    source = feed(path="a.csv", time="time")
    source.read()
    log.write_text("") if when_last_seen == "empty" else log.rename(log.with_name("a.csv.2"))
    source.read()
    log.with_name(rotated).write_bytes(
        (gzip.compress if rotated.endswith("gz") else bytes)(table(3).encode())
    )
    log.with_name("a-2.csv").write_text(table(8))
    log.write_text(table(4))
    assert sorted(source.read().values("v")) == [3, 4]


def test_a_file_that_is_put_back_is_read_though_backups_were_made(feed, log):
    source = feed(path="a.csv", time="time")
    source.read()
    for values in ([1, 20], [1, 21], [1, 2]):
        log.with_name("a.csv.bak").write_bytes(log.read_bytes())
        log.write_text(table(*values))
        assert source.read().values("v") == values
