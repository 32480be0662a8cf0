import json

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gapweave.errors import InputError
from gapweave.sources.cells import Cells
from gapweave.sources.json_lines import parse_json_lines

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=5)
)
KEYS = st.sampled_from(["a", "ab", "b", "", "é", 'q"'])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)
RECORDS = st.lists(st.dictionaries(KEYS, VALUES), max_size=5)


def flat(value, path=None):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        name = str(key) if path is None else f"{path}.{key}"
        if isinstance(item, dict | list):
            yield from flat(item, name)
        elif item is not None and item != "NaN":
            yield name, item


def assert_read_as_orjson_does(lines):
    sheet = parse_json_lines(b"\n".join([*lines, b""]))
    found = [{} for _ in range(len(sheet))]
    for column in sheet.columns:
        for row, text, number in zip(
            column.rows, column.text().to_pylist(), column.cells.decimals(), strict=True
        ):
            found[row][column.name] = (text, number)
    for row, line in enumerate(sheet.line):
        try:
            expected = orjson.loads(lines[line])
        except orjson.JSONDecodeError as error:
            assert row in sheet.faults or "infinity" in str(error) or b"NaN" in lines[line]
            continue
        if isinstance(expected, dict):
            assert row not in sheet.faults
            for name, value in flat(expected):
                text, number = found[row][name]
                if isinstance(value, str | bool):
                    assert text == (value if isinstance(value, str) else json.dumps(value))
                else:
                    assert number == float(value)


@settings(max_examples=150)
@given(RECORDS, st.booleans(), st.sampled_from([(",", ":"), (" , ", " : ")]))
def test_the_scanner_agrees_with_orjson(records, escaped, separators):
    lines = [json.dumps(record, ensure_ascii=escaped, separators=separators).encode() for record in records]
    assert_read_as_orjson_does(lines)
    assert len(parse_json_lines(b"\n".join([*lines, b""]))) == len(lines)


def test_the_scanner_agrees_with_orjson_on_every_small_damage():
    line = rb'{"a":-1.5e+3,"b":{"c":[10,true,{}],"d":"x\u00e9\n"},"e":null}'
    damaged = [
        line[:at] + byte + line[at + drop :]
        for at in range(len(line))
        for drop in (0, 1)
        for byte in (b"", *(bytes([b]) for b in b'"\\,:{}[]0.e- \t\xff'))
    ]
    assert_read_as_orjson_does([each for one in damaged for each in (line, one)])


@settings(max_examples=300)
@given(
    st.from_regex(r"[+-]?[0-9]{0,20}\.?[0-9]{0,20}([eE][+-]?[0-9]{0,3})?", fullmatch=True)
    | st.floats().map(repr)
)
@example("9007199254740993")
@example("2.2250738585072011e-308")
@example("1e23")
def test_numbers_are_correctly_rounded(text):
    try:
        expected = float(text.replace("inf", "nan"))
    except ValueError:
        expected = float("nan")
    assert repr(float(Cells.of([text]).decimals()[0])) == repr(expected)


def test_a_whole_number_and_then_a_decimal_are_both_exact(read):
    text = '{"time":1,"v":1}\n' * 5_000 + '{"time":2,"v":1.7}\n'
    assert read(text, "a.jsonl").values("v")[-2:] == [1, 1.7]
    assert read("time,v\n" + "1,1\n" * 5_000 + "2,1.7\n").values("v")[-2:] == [1, 1.7]


def test_a_key_only_in_the_last_record_is_kept(read, feed):
    records = [{"time": 1, "v": 1}] * 5_000 + [{"time": 2, "late": 3.5}]
    assert read("\n".join(map(json.dumps, records)), "a.jsonl").cells[-1] == {"late": 3.5}
    assert feed().push(records).cells[-1] == {"late": 3.5}


def test_ids_and_nanoseconds_keep_every_digit(read):
    taken = read('{"time":1714521600123456999,"id":12345678901234567891}\n', "a.jsonl", entity="id")
    assert taken.rows == [("12345678901234567891", "2024-05-01T00:00:00.123456", {})]


def test_two_values_for_one_field_are_not_lost(read):
    taken = read('{"time":1,"a":{"b":1},"a.b":2,"c":3,"c":3}\n', "a.jsonl")
    assert taken.cells == [{"a.b": 1, "c": 3}]
    assert [reject[:3] for reject in taken.rejects] == [(1, "a.b", "2")]


ITEMS = [{"time": 1, "id": "é", "env": {"t": 1.5}, "xy": [1, 2]}, {"time": 2, "id": "é", "env": {"t": 2.5}}]
LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in ITEMS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.log", LINES),
        ("a.json", LINES),
        ("a.jsonl", LINES.replace("\n", "\r\n").encode("utf-16")),
        ("a.jsonl", LINES.encode("utf-8-sig")),
        ("a.jsonl", json.dumps(ITEMS) + "\n"),
        ("a.jsonl", json.dumps(ITEMS, indent=2)),
        ("a.json", json.dumps(ITEMS)),
        ("a.json", "[" + ",\n".join(map(json.dumps, ITEMS)) + "]"),
        ("a.json", "\n".join(json.dumps(item, indent=2) for item in ITEMS)),
        (
            "a.json",
            json.dumps({"id": "é", "data": [{k: v for k, v in i.items() if k != "id"} for i in ITEMS]}),
        ),
    ],
)
def test_json_in_each_of_its_shapes(read, name, content):
    taken = read(content, name, entity="id")
    assert taken.cells == [{"env.t": 1.5, "xy.0": 1, "xy.1": 2}, {"env.t": 2.5}]
    assert {entity for entity, _, _ in taken.rows} == {"é"}


def test_json_with_a_list_for_each_column(read):
    taken = read('{"id": "a", "hourly": {"time": [60, 120], "t": [1.5, null]}}', "a.json", entity="id")
    assert taken.rows == [("a", "1970-01-01T00:01:00", {"t": 1.5}), ("a", "1970-01-01T00:02:00", {})]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_typed_files_read_as_json_does(read, name):
    table, sink = pa.Table.from_pylist(ITEMS), pa.BufferOutputStream()
    writer = {"a.parquet": pq.ParquetWriter, "a.arrow": pa.ipc.new_file, "a.arrows": pa.ipc.new_stream}[name]
    with writer(sink, table.schema) as file:
        file.write_table(table)
    content = sink.getvalue().to_pybytes()
    assert read(content, name, entity="id").rows == read(LINES, "a.jsonl", entity="id").rows
    with pytest.raises(InputError, match="not a whole"):
        read(content[:-30], name)


def test_senml_resolves_its_base_fields(read):
    pack = [
        {"bn": "urn:dev:1:", "bt": 1714521600.5, "bu": "Cel", "bv": 20, "n": "temp", "v": 0.1},
        {"n": "temp", "t": 60, "u": "K", "v": 273.15},
        {"bn": "urn:dev:2:", "n": "door", "t": -0.5, "vb": True},
        {"n": "label", "vs": "12"},
        {"n": "energy", "s": 5, "bs": 10},
        {"n": "x", "v": 1, "must_": 1},
    ]
    for name, text in (("a.senml", json.dumps(pack, indent=1)), ("a.jsonl", json.dumps(pack) + "\n")):
        taken = read(text, name)
        assert taken.rows == [
            ("urn:dev:1", "2024-05-01T00:00:00.500000", {"temp": 20.1}),
            ("urn:dev:1", "2024-05-01T00:01:00.500000", {"temp": pytest.approx(20)}),
            ("urn:dev:2", "2024-05-01T00:00:00", {"door": 1}),
            ("urn:dev:2", "2024-05-01T00:00:00.500000", {"label": "12"}),
            ("urn:dev:2", "2024-05-01T00:00:00.500000", {"energy.sum": 15}),
        ]
        assert len(taken.rejects) == 1


def test_a_relative_senml_time_needs_an_arrival(read, feed):
    pack = b'[{"n":"temp","t":-60,"v":1}]'
    assert "`bt`" in read(pack, "a.senml").rejects[0][3]
    assert feed().messages([pack]).times == ["2024-04-30T23:59:00"]


def test_plain_line_protocol_reads_as_the_full_parser_does(read):
    lines = ["air,site=a,floor=1 t=1.5,n=-4i 60", "soil t=2e1,n=5u 120\r", "air,site=é t=1,t=2,x=1.2.3 180"]
    plain, odd = (read("".join(f"{start}{line}\n" for line in lines), "a.lp") for start in ("", " "))
    assert (plain.rows, plain.rejects) == (odd.rows, odd.rejects)
    assert (len(plain.rows), len(plain.rejects)) == (3, 1)


def test_line_protocol(read):
    text = (
        "# a comment\n"
        r'air,site=New\ York,floor=3 temp=21.5,n=4i,ok=t,note="a, \"b\"=c" 1714521600000000000' + "\n"
        "soil,site=b temp=-1e1 1714521660\n"
        "air,site=b temp=1\n"
        "air temp\n"
    )
    taken = read(text, "a.lp", entity="site", ignore=["measurement"])
    assert taken.rows == [
        (
            "New York",
            "2024-05-01T00:00:00",
            {"floor": "3", "temp": 21.5, "n": 4, "ok": 1, "note": 'a, "b"=c'},
        ),
        ("b", "2024-05-01T00:01:00", {"soil.temp": -10}),
    ]
    assert [line for line, *_ in taken.rejects] == [4, 5]
