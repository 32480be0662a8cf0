import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapweave as gw
from gapweave.merge.clock import END, EventClock
from gapweave.store import Store
from oracles.tables import minutes, record

DAY = 86_400


def late(pipe):
    return Store(pipe.config.store_location).ledger()["late"]


def closed(pipe, pushes):
    """The minutes for which entity `a` got a live row."""
    with pipe:
        for records in pushes:
            pipe.push(records)
    return minutes(gw.read(pipe.config.store_location, entities="a"))


def test_a_window_closes_once_lateness_has_passed(pipeline):
    with pipeline(lateness="30s") as pipe:
        given_back = [minutes(pipe.push(record(second, v=1.0))) for second in (0, 59, 89, 90, 149, 150)]
    assert given_back == [[], [], [], [0], [], [1]]


def test_years_old_data_gives_the_same_rows_as_live(pipeline, clock):
    pushes = [
        [record(60 * n, name, v=float(n % 7)) for name in "ab" if (n + ord(name)) % 5] for n in range(40)
    ]
    replayed, live = pipeline(), pipeline()
    closed(replayed, pushes)
    with live:
        for number, records in enumerate(pushes):
            clock.now = record(60 * number)["time"]
            live.tick()
            live.push(records)
    assert len(gw.read(live.config.store_location)) == 76
    assert gw.read(live.config.store_location) == gw.read(replayed.config.store_location)


@pytest.mark.parametrize("place", [0, 1, 5])
@pytest.mark.parametrize("others", ["", "b", "bc"])
def test_one_record_a_day_ahead_makes_none_late(pipeline, place, others):
    pushes = [record(60 * n, name, v=1.0) for n in range(10) for name in "a" + others]
    pushes.insert(place, record(DAY, v=1.0))
    pipe = pipeline()
    assert closed(pipe, pushes) == list(range(8))
    assert late(pipe) == 0


@pytest.mark.parametrize(("others", "offset"), [("", DAY), ("c", DAY), ("c", -DAY), ("", 300)])
@pytest.mark.parametrize("together", [1, 20, 400])
def test_a_wrong_clock_neither_holds_up_nor_makes_late(pipeline, others, offset, together):
    stream = [
        record(60 * n + offset * (name == "b"), name, v=1.0) for n in range(100) for name in "ab" + others
    ]
    pipe = pipeline()
    assert closed(pipe, [stream[at : at + together] for at in range(0, len(stream), together)]) == list(
        range(98)
    )
    assert late(pipe) <= 100 * (offset < 0)  # only the slow clock's own


@pytest.mark.parametrize("together", [1, 7, 400])
def test_one_sensor_falls_silent_then_all(pipeline, clock, together):
    stream = [record(60 * n, name, v=1.0) for n in range(20) for name in ("ab" if n < 5 else "a")]
    with pipeline() as pipe:
        for at in range(0, len(stream), together):
            pipe.push(stream[at : at + together])
        pipe.tick()
        # A silence that begins inside a push is timed to within a window.
        assert minutes(gw.read(pipe.config.store_location, entities="a")) in (
            list(range(17)),
            list(range(18)),
        )
        clock.now += DAY
        pipe.tick()
        assert minutes(gw.read(pipe.config.store_location, entities="a")) == list(range(20))
        pipe.push(record(60 * 20, v=1.0))
    assert late(pipe) == 0


def test_the_frontier_stays_when_the_wall_clock_steps_back(pipeline, clock):
    with pipeline() as pipe:
        pipe.push([record(60 * n, v=1.0) for n in range(5)])
        clock.now += DAY
        pipe.tick()
        clock.now -= 2 * DAY
        pipe.tick()
        pipe.push(record(60 * 4 + 1, v=2.0))
    assert (late(pipe), len(gw.read(pipe.config.store_location))) == (1, 5)


def test_a_fleet_that_returns_from_an_outage_closes_windows_again(pipeline):
    stream = [record(60 * n + DAY * (n >= 5), name, v=1.0) for n in range(10) for name in "ab"]
    assert closed(pipeline(max_silence=0), stream) == [0, 1, 2, 3, 4, 1445, 1446, 1447]


@given(st.lists(st.tuples(st.integers(END, 4), st.integers(-30, 30) | st.integers(-999, 999)), max_size=120))
def test_hearing_in_one_call_equals_one_call_for_each_record(events):
    streams = np.array([stream for stream, _ in events], np.int64)
    times = np.array([3 * number + offset for number, (_, offset) in enumerate(events)], np.int64)
    together, singly = EventClock(10, 5), EventClock(10, 5)
    for clock in (together, singly):
        clock.streams("s", list("abcde"))
    met = together.hear(streams, times).tolist()
    assert met == [singly.hear(streams[at : at + 1], times[at : at + 1])[0] for at in range(len(events))]
    assert met == sorted(met)


def test_time_spent_in_the_callers_own_recluster_is_not_idle(pipeline, clock):
    def slowly(*_):
        clock.now += DAY
        pipe.tick()

    with gw.Pipeline(pipeline().config, clock=clock, progress=slowly) as pipe:
        pipe.push([record(60 * n, v=1.0) for n in range(5)])
        pipe.recluster()
        pipe.tick()
        pipe.push(record(60 * 4 + 1, v=2.0))
    assert late(pipe) == 0


@pytest.mark.parametrize("together", [1, 15])
def test_a_lone_clock_that_is_briefly_years_ahead_makes_none_late(pipeline, together):
    stream = [record(60 * n + 4_000 * DAY * (10 <= n < 14), v=1.0) for n in range(30)]
    pipe = pipeline()
    assert closed(pipe, [stream[at : at + together] for at in range(0, 30, together)]) == list(range(28))
    assert late(pipe) == 0


def test_windows_close_again_after_a_year_of_silence(pipeline):
    year = 365 * 1_440
    stream = [record(60 * n, v=1.0) for n in (*range(5), *range(year, year + 20))]
    assert closed(pipeline(), stream)[-18:] == list(range(year, year + 18))


def test_a_rebuild_brings_the_frontier_back_from_the_future(pipeline, clock):
    clock.now = record(600)["time"]
    pipe = pipeline()
    closed(pipe, [record(4_000 * DAY + 60 * n, v=1.0) for n in range(20)])
    pipe.rebuild()
    assert closed(pipe, [record(60 * n, v=1.0) for n in range(10, 20)])[:8] == list(range(10, 18))
    assert late(pipe) == 0
