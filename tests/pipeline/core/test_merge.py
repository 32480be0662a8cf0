import itertools
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapweave as gw
from gapweave.intake import IntakeState
from gapweave.store import Store
from oracles import merge as twin
from oracles.tables import T0, minutes, observed, record

AGGREGATES = {"a": "mean", "b": "sum", "c": "min", "d": "max", "e": "last", "note": "last"}
FIELDS = {name: {"aggregate": how} for name, how in AGGREGATES.items() if name != "note"}
number = st.one_of(st.none(), st.just(float("nan")), st.integers(-90, 90).map(lambda n: n / 10))
records = st.fixed_dictionaries(
    {"entity": st.sampled_from("xyz")},
    optional={"time": st.integers(T0, T0 + 400), "note": st.sampled_from(["on", "off"])}
    | dict.fromkeys(FIELDS, number),
)


@st.composite
def arrivals(draw):
    """Records, some of them twice, in any order and cut anywhere."""
    once = [record(0, "x", a=1.0), *draw(st.lists(records, max_size=30))]
    stream = draw(st.permutations(once + draw(st.lists(st.sampled_from(once), max_size=8))))
    cuts = sorted(draw(st.sets(st.integers(0, len(stream)), max_size=6)) | {0, len(stream)})
    return [stream[start:end] for start, end in itertools.pairwise(cuts)]


def merged(pipe):
    """What the settled pass is given, without the time that clustering would take."""
    store = Store(pipe.config.store_location)
    merge = IntakeState(**store.intake_state()).merge(pipe.config, late=True)
    rows = merge.rows(store.readings.view().scan(), 0, 2**60)
    panel, texts = rows.panel, {name: column.to_pylist() for name, column in rows.texts.items()}
    return {
        (panel.entities[panel.entity[row]], panel.time[row] // 1_000_000): {
            **{
                field.name: value
                for field, value in zip(panel.fields, panel.values[row], strict=True)
                if value == value
            },
            **{name: column[row] for name, column in texts.items() if column[row] is not None},
        }
        for row in range(len(panel))
    }


@given(arrivals(), st.sets(st.integers(0, 6)))
def test_pushes_equal_the_twin(pipeline, batches, commits):
    with pipeline(fields=FIELDS) as pipe:
        for number, batch in enumerate(batches):
            pipe.push(batch)
            if number in commits:
                pipe.commit()
    ledger, rows = twin.merge(list(itertools.chain(*batches)), 60, AGGREGATES)
    found = Store(pipe.config.store_location).ledger()
    assert found["read"] == found["merged"] + found["duplicate"] + found["rejected"]
    assert found.pop("late") <= found["merged"]
    assert (found, merged(pipe)) == (ledger, rows)


@settings(max_examples=15)
@given(arrivals())
def test_a_growing_file_equals_the_twin(pipeline, tmp_path_factory, batches):
    feed = tmp_path_factory.mktemp("feed") / "feed.jsonl"
    pipe = pipeline(
        fields=FIELDS, max_silence=0, sources=[{"path": str(feed), "time": "time", "entity": "entity"}]
    )
    batches = [[record(0, "x", a=1.0)], *batches]
    for batch in batches:
        with feed.open("a") as file:
            file.writelines(json.dumps(item) + "\n" for item in batch)
        pipe.ingest()
    pipe.recluster()
    ledger, rows = twin.merge(list(itertools.chain(*batches)), 60, AGGREGATES)
    assert Store(pipe.config.store_location).ledger().items() >= ledger.items()
    assert observed(gw.read(pipe.config.store_location)) == rows


def settle(pipe, *pushes):
    with pipe:
        for records in pushes:
            pipe.push(records)
        pipe.recluster()
    return gw.read(pipe.config.store_location)


def test_readings_300_ms_apart_share_a_row(pipeline):
    table = settle(pipeline(), [record(10, temp=20.0), record(10.3, vib=0.5)])
    assert observed(table) == {("a", T0): {"temp": 20.0, "vib": 0.5}}


def test_a_logger_that_jitters_leaves_no_gaps(pipeline):
    table = settle(pipeline(), [record(60 * n + 5 + (-1) ** n * (n % 5), v=float(n)) for n in range(30)])
    assert table["v__state"].to_pylist() == ["observed"] * 30


@pytest.mark.parametrize(
    ("directions", "mean"),
    [
        ([355, 5, 15], 5),
        ([350, 340], 345),
        ([359.9, 0.1], 0),
        ([360], 360),
        ([-170, -150], -160),
        ([7.3, 7.3], 7.3),
    ],
)
def test_directions_are_averaged_round_the_circle(pipeline, directions, mean):
    readings = [record(second, wind=value) for second, value in enumerate(directions)]
    assert settle(pipeline(fields={"wind": {"circular": 360}}), readings)["wind"].to_pylist() == [mean]


@pytest.mark.parametrize("value", [0.1, 1.7e308, 5e-324, -273.15])
def test_the_mean_of_equal_values_is_that_value(pipeline, value):
    with pipeline() as pipe:
        pipe.push([record(second, v=value) for second in range(7)])
    assert merged(pipe) == {("a", T0): {"v": value}}


def test_a_duplicate_is_found_long_after_its_window_closed(pipeline):
    settle(pipeline(store="one"), [record(60 * n, v=float(n)) for n in range(50)])
    pipe = pipeline(store="one")
    table = settle(pipe, [record(60, v=1.0), record(60, v=2.0)])
    assert Store(pipe.config.store_location).ledger() == {
        "read": 52,
        "merged": 51,
        "duplicate": 1,
        "rejected": 0,
        "late": 1,
    }
    assert table["v"][1].as_py() == 1.5


def test_the_same_values_from_another_source_are_no_duplicate(pipeline):
    sources = [{"name": name, "entity": "entity"} for name in ("one", "two")]
    with pipeline(sources=sources, fields={"v": {"aggregate": "sum"}}) as pipe:
        pipe.push(record(0, v=2.0), "one")
        pipe.push(record(0, v=2.0), "two")
    assert merged(pipe) == {("a", T0): {"v": 4.0}}


def test_silence_is_filled_live_and_kept_only_between_near_records(pipeline):
    heard = {"a": range(30), "b": [0, 3, 12, 13], "c": range(30)}
    with pipeline(max_silence=4, lateness="0s") as pipe:
        live = pipe.push([record(60 * n, name, v=1.0 + n) for name, times in heard.items() for n in times])
        pipe.recluster()
    assert minutes(live.filter(pa.compute.field("entity") == "b")) == [*range(8), *range(12, 18)]
    settled = gw.read(pipe.config.store_location, entities="b")
    assert minutes(settled) == [0, 1, 2, 3, 12, 13]
    assert settled["v__state"].to_pylist() == [
        "observed",
        "imputed",
        "imputed",
        "observed",
        "observed",
        "observed",
    ]
