from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapweave.errors import ConfigError, InputError

MOMENT = "2024-05-13T14:30:00"


@pytest.mark.parametrize(
    "text",
    [
        *("2024-05-13T14:30:00Z", "2024-05-13 14:30", "2024-05-13t16:30:00+02:00", "2024-05-13T09:00-0530"),
        *("2024-05-13 16:30:00 +02", "2024-05-13 14:30:00 UTC", "20240513T143000Z", "20240513143000"),
        *("2024/5/13 2:30 PM", "2024 05 13 14 30", "13.05.2024 14.30.00", "5/13/24 2:30:00 pm"),
        *("13 May 2024 14:30", "Mon, 13 May 2024 14:30:00 GMT", "May 13, 2024 2:30 PM", "13-MAY-2024 14:30"),
        *(
            "1715610600",
            "1715610600.0",
            "1715610600000",
            "1715610600000000",
            "1715610600000000000",
            "1.7156106e9",
        ),
    ],
)
def test_times_that_need_no_format(feed, text):
    assert feed().push([{"time": text}]).times == [MOMENT]


@pytest.mark.parametrize(
    ("text", "time_format", "right"),
    [
        ("01/02/2024 18.00.00", "%d/%m/%Y %H.%M.%S", "2024-02-01T18:00:00"),
        ("01/02/24 12:05 AM", "%m/%d/%y %I:%M %p", "2024-01-02T00:05:00"),
        ("2024 366 2400", "%Y %j %H%M", "2025-01-01T00:00:00"),
        ("2024-05-13 14:30:00.25 +0200", "%F %T.%f %z", "2024-05-13T12:30:00.250000"),
        ("45425.604166667", "excel", MOMENT),
        ("1500", "ms", "1970-01-01T00:00:01.500000"),
        ("-1.5", "s", "1969-12-31T23:59:58.500000"),
    ],
)
def test_formats(read, text, time_format, right):
    assert read(f"time,v\n{text},1\n", time_format=time_format).times == [right]


@pytest.mark.parametrize(
    "text",
    [
        "2023-02-29T00:00:00",
        "2024-04-31",
        "2024-05-13T25:00",
        "14:30",
        "2024-05-13 14:30 CET",
        "9" * 30,
        "0001-01-01T00:00:00Z",
    ],
)
def test_what_is_no_time_is_rejected_and_never_rolled_over(feed, text):
    taken = feed().push([{"time": text}])
    assert not taken.rows
    assert "time_format" in taken.rejects[0][3]


@given(st.datetimes(datetime(1701, 1, 1), datetime(2199, 1, 1)), st.integers(-1_439, 1_439))
def test_iso_agrees_with_the_standard_library(feed, moment, minutes):
    zoned = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    right = zoned.astimezone(UTC).replace(tzinfo=None).isoformat()
    assert (
        feed().push([{"time": zoned.isoformat()}, {"time": zoned.isoformat().replace("-", "/", 2)}]).times
        == [right] * 2
    )


def test_a_proven_order_of_day_and_month_lasts_and_a_contrary_one_is_refused(feed):
    source = feed()
    assert source.push([{"time": "13/01/2024"}], [{"time": "01/02/2024"}]).times[1] == "2024-02-01T00:00:00"
    with pytest.raises(InputError, match="time_format"):
        source.push([{"time": "02/13/2024"}, {"time": "02/03/2024"}])
    assert "time_format" in feed().messages([b'{"time":"01/02/2024"}']).rejects[0][3]


def autumn(minutes):
    """UTC times across the change of the clocks, and the lines of two entities' logs in Berlin's time."""
    moments = [
        datetime(2024, 10, 26, 22, 10, tzinfo=UTC) + timedelta(minutes=at) for at in range(0, 360, minutes)
    ]
    pairs = [(moment, site) for moment in moments for site in "ab"]
    lines = [
        f"{moment.astimezone(ZoneInfo('Europe/Berlin')):%Y-%m-%d %H:%M},{site},1\n" for moment, site in pairs
    ]
    return [f"{moment:%Y-%m-%dT%H:%M:%S}" for moment, _ in pairs], lines


@pytest.mark.parametrize("minutes", [1, 10, 30, 45, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_repeated_hour_goes_by_the_order_of_records(read, minutes, direction):
    right, lines = autumn(minutes)
    taken = read("time,site,v\n" + "".join(lines[::direction]), entity="site", timezone="Europe/Berlin")
    assert taken.times == right[::direction]


def test_the_repeated_hour_across_runs_and_a_rewrite(feed, tmp_path):
    right, lines = autumn(30)
    source, times = feed(path="a.csv", time="time", entity="site", timezone="Europe/Berlin"), []
    for count in range(1, len(lines) + 1):
        (tmp_path / "a.csv").write_text("time,site,v\n" + "".join(lines[:count]))
        times += source.read().times
    assert times == right
    (tmp_path / "a.csv").write_text("time,site,w\n" + "".join(lines))
    assert source.read().times == right


def test_a_duplicate_in_the_repeated_hour_stays_in_its_pass(read):
    taken = read(
        "time,v\n" + "".join(f"2024-10-27 02:{m},1\n" for m in ("00", "10", "10", "20")),
        timezone="Europe/Berlin",
    )
    assert [time[11:16] for time in taken.times] == ["00:00", "00:10", "00:10", "00:20"]


def test_the_skipped_hour_is_rejected_with_a_fixed_offset_to_try(read):
    text = "time,v\n2024-03-31 02:30,1\n2024-03-31 03:30,1\n2024-03-31T02:30Z,1\n"
    taken = read(text, timezone="Europe/Berlin")
    assert taken.times == ["2024-03-31T01:30:00", "2024-03-31T02:30:00"]
    assert 'timezone = "+01:00"' in taken.rejects[0][3]
    assert read(text, timezone="+01:00").times[0] == "2024-03-31T01:30:00"


@pytest.mark.parametrize(
    "settings",
    [
        {"timezone": "Mars/Base"},
        {"time_format": "%H:%M"},
        {"time_format": "%d/%m/%Y %I:%M"},
        {"path": "a.csv"},
        {"encoding": "hex"},
    ],
)
def test_bad_settings_are_refused(feed, settings):
    with pytest.raises(ConfigError, match=r"time|encoding"):
        feed(**settings)


@pytest.mark.parametrize("minutes", [1, 10, 30, 60])
@pytest.mark.parametrize("singly", [False, True])
def test_the_repeated_hour_sent_again_gets_the_same_times(feed, minutes, singly):
    right, lines = autumn(minutes)
    records = [{"time": line[:16], "site": line[17], "v": number} for number, line in enumerate(lines)]
    source = feed(time="time", entity="site", timezone="Europe/Berlin", real=[999])
    for _ in range(2):
        assert source.push(*([[record] for record in records] if singly else [records])).times == right


def test_a_rolling_file_through_the_repeated_hour(feed, tmp_path):
    right, lines = autumn(10)
    lines = [line.replace(",1\n", f",{number}\n") for number, line in enumerate(lines)]
    source = feed(path="a.csv", time="time", entity="site", timezone="Europe/Berlin")
    for start in range(0, len(lines) - 12, 6):
        (tmp_path / "a.csv").write_text("time,site,v\n" + "".join(lines[start : start + 12]))
        assert source.read().times == right[start : start + 12]


@pytest.mark.parametrize("time_format", ["%y/%m/%d %H:%M", "%y%m%d%H%M%S", "%y%m%d%H%M"])
def test_a_year_that_may_come_first_is_not_guessed(read, time_format):
    moments = [datetime(2024, 5, 14) + timedelta(hours=hour) for hour in range(60)]
    text = "time,v\n" + "".join(f"{moment:{time_format}},1\n" for moment in moments)
    with pytest.raises(InputError, match=f'time_format = "{time_format}"'):
        read(text)
    assert read(text, time_format=time_format).times == [moment.isoformat() for moment in moments]


def test_a_repeat_of_the_hours_first_record_does_not_move_the_rest(read):
    minutes = ["00", "00", "10", "20", "00", "10"]
    taken = read("time,v\n" + "".join(f"2024-10-27 02:{m},1\n" for m in minutes), timezone="Europe/Berlin")
    assert [time[11:16] for time in taken.times] == ["00:00", "00:00", "00:10", "00:20", "01:00", "01:10"]


@pytest.mark.parametrize(
    ("files", "right"),
    [
        ([["00,0", "30,1"], ["00,0", "30,1"]], ["00:00", "00:30", "01:00", "01:30"]),
        ([["00,5"], ["00,5", "00,6"]], ["00:00", "00:00", "01:00"]),
    ],
)
def test_short_files_within_the_repeated_hour(feed, tmp_path, files, right):
    for number, lines in enumerate(files):
        (tmp_path / f"{number}.csv").write_text("time,v\n" + "".join(f"2024-10-27 02:{x}\n" for x in lines))
    taken = feed(path="*.csv", time="time", timezone="Europe/Berlin").read()
    assert [time[11:16] for time in taken.times] == right
