import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapweave.config.sources import SourceConfig
from gapweave.errors import InputError
from gapweave.sources import pieces
from gapweave.sources.limits import MAX_FIELDS, MAX_LINE_BYTES, MAX_NESTING
from gapweave.sources.plain import read_table
from gapweave.sources.proposal import propose

FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",;:=\\ \t\r\n\n\0\xff#-.e'),
    *b'time "time": "v": "n": "bt": 1 1,5 1e999 2024-10-27 02:30'.split(),
    *b"13/01/24 NaN true \\ud800 \xc3\xa9 \xff\xfe".split(),
]
BYTES = st.binary(max_size=60) | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join)
KEYS = st.sampled_from(["time", "id", "v", "n", "bn", "bt", "bv", "t", "u", "s", "vb"]) | st.text(max_size=2)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(exclude_categories=()), max_size=4)
)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)
SOUND = {
    "a.jsonl": b'{"time":1,"v":1}\n',
    "a.lp": b"m v=1 1\n",
    "a.csv": b"2024-05-01,1\n",
    "a.txt": b"2024-05-01   1\n",
}


@pytest.mark.parametrize("name", SOUND)
@given(BYTES)
def test_any_bytes_among_sound_lines_give_records_or_rejects(read, name, junk):
    header = {"a.csv": b"time,v\n", "a.txt": b"time         v\n"}.get(name, b"")
    content = header + SOUND[name] * 3 + junk + b"\n" + SOUND[name] * 3
    table = {"separator": " " if name == "a.txt" else ",", "decimal": "."} if header else {}
    try:
        taken = read(content, name, encoding="utf-8", timezone="Europe/Berlin", **table)
    except InputError as error:
        assert "time_format" in str(error) or "second header" in str(error)
    else:
        assert taken.values("v").count(1) >= 6


@pytest.mark.parametrize("name", [*SOUND, "a.json", "a.parquet", "a.arrow", "a.csv.gz"])
@given(BYTES)
def test_any_file_is_read_or_refused(read, tmp_path, name, content):
    content = gzip.compress(content)[:-9] + content if name.endswith("gz") else content
    for attempt in (
        lambda: read(content, name),
        lambda: propose([tmp_path / name], tmp_path, SourceConfig()),
        lambda: read_table(tmp_path / name),
    ):
        with suppress(InputError):
            attempt()


@settings(max_examples=100)
@given(st.lists(BYTES | JSON.map(lambda value: json.dumps(value).encode()), max_size=4))
def test_every_message_gives_records_or_a_reject(feed, payloads):
    (batch,) = feed(timezone="Europe/Berlin").messages(payloads).batches
    silent = set(range(1, len(payloads) + 1)) - set(batch.line.tolist())
    assert all(payloads[line - 1].startswith(b"[{") for line in silent)  # a pack of base fields alone


@given(st.lists(JSON, max_size=4))
def test_any_values_pushed_give_as_many_records(feed, values):
    assert len(feed().push(values).batches[0]) == len(values)


@pytest.mark.parametrize("size", [MAX_LINE_BYTES, 6 * MAX_LINE_BYTES])
@pytest.mark.parametrize("name", SOUND)
def test_a_long_line_is_one_reject(read, monkeypatch, name, size):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1 << 20)
    header = {"a.csv": b"time,v\n", "a.txt": b"time         v\n"}.get(name, b"")
    taken = read(header + SOUND[name] + b'{"a":"' + b"x" * size + b'"}\n' + SOUND[name], name)
    ((line, _, text, reason),) = taken.rejects
    assert (taken.values("v"), line) == ([1, 1], 2 + bool(header))
    assert "limit" in reason and len(text) <= 2_000


@pytest.mark.parametrize("depth", [MAX_NESTING, MAX_NESTING + 1, 100_000])
def test_nesting(read, depth):
    taken = read('{"time":1,"v":' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}\n", "a.jsonl")
    assert ["nested" in reason for *_, reason in taken.rejects] == [True] * (depth > MAX_NESTING)


@pytest.mark.parametrize("count", [MAX_FIELDS + 1, 10 * MAX_FIELDS])
def test_too_many_fields(read, feed, count):
    records = [{"time": 1, f"v{number}": 1} for number in range(count)]
    wide = "time," + ",".join(f"v{number}" for number in range(count)) + "\n2024-05-01" + ",1" * count + "\n"
    for attempt in (lambda: read("\n".join(map(json.dumps, records)) + "\n", "a.jsonl"), lambda: read(wide)):
        with pytest.raises(InputError, match="limit of 2,000"):
            attempt()


def test_fields_past_the_limit_only_reject_their_messages(feed):
    source = feed()
    source.saved = {"names": {f"v{number}": f"v{number}" for number in range(MAX_FIELDS)}}
    taken = source.messages([b'{"v1":1,"new":2}'])
    assert (taken.cells, taken.rejects[0][1:3]) == ([{"v1": 1}], ("new", "2"))
