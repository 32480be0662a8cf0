import tomllib
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gapweave.errors import InputError
from gapweave.sources.plain import read_table


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    """Saves the files, runs `gapweave init` on them, and gives the config."""
    monkeypatch.chdir(tmp_path)

    def init(files, *options, code=0):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        result = cli("init", *files, *options)
        assert result.returncode == code, result.stderr
        return tomllib.loads((tmp_path / "gapweave.toml").read_text())

    return init


def hourly(header, row, hours=range(6)):
    return "\n".join([header, *(row.format(hour=hour, next=hour + 1) for hour in hours), ""]).lstrip()


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (
            hourly("No,Date,Time,T", "{next},13.05.2024,{hour}:00,1"),
            {"time": ["Date", "Time"], "time_format": "%d.%m.%Y %H:%M", "ignore": ["No"]},
        ),
        (hourly("yr,doy,hr,T", "2024,60,{hour},1"), {"time": ["yr", "doy", "hr"], "time_format": "%Y %j %H"}),
        (hourly("date,hour,T", "2024-05-01,{hour},1"), {"time": ["date", "hour"]}),
        (hourly("T,MESS_DATUM", "1,202405010{hour}"), {"time": "MESS_DATUM"}),
        (
            hourly("", "2024-05-01T0{hour}:00Z,1,2"),
            {"time": "column1", "names": ["column1", "column2", "column3"]},
        ),
        (hourly("time,entity,T", "2024-05-01 0{hour}:00,e001,1"), {"entity": "entity"}),
        (hourly("", "2024 05 01 0{hour} 15 20"), {"time": ["column1", "column2", "column3", "column4"]}),
        (hourly("Date,Time,T", "5/13/24,{next}:00 p,1"), {"time_format": "%m/%d/%y %I:%M %p"}),
        (hourly("time,rh", "2024-05-01 0{hour}:00,4{hour}%"), {"columns": {"rh": {"unit": "%"}}}),
        (
            hourly("entity_id,state,last_changed", "sensor.t,1,2024-05-01T0{hour}:00Z"),
            {"metric": "entity_id"},
        ),
        (hourly("time,wd,T", "2024-05-01 0{hour}:00,NW,1"), {"entity_name": "a"}),
        (hourly("time,who,T", "2024-05-01 0{hour}:00,x,1\n2024-05-01 0{hour}:00,y,2"), {"entity": "who"}),
        (hourly("time,id,T", "2024-05-01 0{hour}:00,1,1\n2024-05-01 0{hour}:00,2,2"), {"entity": "id"}),
        (
            hourly("time,sensor,value,unit", "2024-05-01 0{hour}:00,t,1,C\n2024-05-01 0{hour}:00,p,2,Pa"),
            {"metric": "sensor", "unit": "unit"},
        ),
        (
            hourly("time,a,b", "2024-05-01 0{hour}:00,-9999,---")
            + "2024-05-01 06:00,1,2\n2024-05-01 07:00,1,2\n",
            {"missing": ["---"], "columns": {"a": {"missing": [-9999]}}},
        ),
        (
            hourly("time,t,p", "2024-05-01 0{hour}:00,999,999") + "2024-05-01 06:00,1,1001\n",
            {"columns": {"t": {"missing": [999]}}},
        ),
    ],
)
def test_what_init_proposes(init, text, settings):
    config = init({"a.csv": text})
    assert config["window"] == "1h"
    assert {key: config["sources"][0].get(key) for key in settings} == settings


def test_tags_that_tell_series_apart_all_join_the_entity(init):
    points = "".join(
        f"air,site={s},room={r},make=x t=1 {time}\n" for time in (60, 120) for s in "ab" for r in "cd"
    )
    assert init({"a.lp": points})["sources"][0]["entity"] == ["site", "room"]


def test_files_that_follow_each_other_are_one_source(init):
    files = {f"log-{day}.csv": hourly("time,T", f"2024-05-0{day} 0{{hour}}:00,1") for day in (1, 2)}
    (source,) = init(files)["sources"]
    assert (source["path"], source["entity_name"]) == ("log-*.csv", "log")


def test_like_files_for_the_same_hours_are_not_averaged_into_one_entity(init):
    files = {
        f"{name}.csv": hourly("time,T", f"2024-05-01 0{{hour}}:00,{len(name)}") for name in ("roof", "cellar")
    }
    assert [source["entity_name"] for source in init(files)["sources"]] == ["roof", "cellar"]


def test_one_file_settles_the_order_of_day_and_month_for_another(init):
    files = {f"{day}.csv": hourly("time,T", f"05/{day}/2024 {{hour}}:00,1") for day in ("12", "13")}
    assert init(files)["sources"][0]["time_format"] == "%m/%d/%Y %H:%M"


def test_names_from_a_file_cannot_add_settings(init):
    config = init({"a.jsonl": '{"time":1714521600,"x\\nstore = \\"elsewhere\\"":1}\n'})
    assert (config["store"], "store" in config["sources"][0]) == ("store", False)


def test_a_config_is_replaced_only_on_request(init):
    files = {"a.csv": hourly("time,T", "2024-05-01 0{hour}:00,1")}
    init(files)
    assert init(files, "--window", "2h", code=2)["window"] == "1h"
    assert init(files, "--window", "2h", "--force")["window"] == "2h"


def test_a_plain_table_keeps_its_rows_and_columns(tmp_path):
    text = (
        "No;Date;Time;site;T;wd\n1;13.05.2024;01:00;007;1,5;N\n2;;;007;-9999;\n3;13.05.2024;00:00;007;ERR;S\n"
    )
    (tmp_path / "a.csv").write_text(text)
    told = []
    table, time, entity = read_table(tmp_path / "a.csv", tell=told.append)
    assert table.column_names == ["No", "Date", "Time", "site", "T", "wd", time]
    assert table[time].to_pylist() == [datetime(2024, 5, 13, 1), None, datetime(2024, 5, 13)]
    assert (table[entity].to_pylist(), table["T"].to_pylist()) == (["007"] * 3, [1.5, None, None])
    assert "'-9999', 'ERR'" in told[0]


def test_a_plain_table_needs_no_time_and_loses_no_line_silently(tmp_path):
    pq.write_table(pa.table({"a": [1, None], "b": [None, None]}), tmp_path / "a.parquet")
    table, time, entity = read_table(tmp_path / "a.parquet")
    assert (table.to_pydict(), time, entity) == ({"a": [1, None], "b": [None, None]}, None, None)
    (tmp_path / "a.csv").write_text("a,b\n1,2\n1,2\n3,4,5\n")
    with pytest.raises(InputError, match="line 4"):
        read_table(tmp_path / "a.csv")


def test_a_column_of_am_and_pm_belongs_to_the_time(init):
    rows = [f"05/14/2024,{hour:02}:00:00,{half},1.5\n" for half in ("AM", "PM") for hour in range(1, 12)]
    (source,) = init({"a.csv": "Date,Time,AM/PM,T\n" + "".join(rows)})["sources"]
    assert (source["time"], source["time_format"]) == (["Date", "Time", "AM/PM"], "%m/%d/%Y %I:%M:%S %p")


def test_one_columns_marker_is_not_the_whole_sources(init):
    rows = [f"2024-05-01 00:{minute:02},{999 if minute == 3 else 20},1005\n" for minute in range(40)]
    (source,) = init({"a.csv": "time,temp,press\n" + "".join(rows)})["sources"]
    assert "missing" not in source
    assert source["columns"] == {"temp": {"missing": [999]}}


@pytest.mark.parametrize("name", ["{place}/2024-05-0{day}.csv", "{place}_2024-05-0{day}.csv"])
def test_daily_files_of_several_places(init, tmp_path, name):
    files = {}
    for level, place in enumerate(["roof", "cellar"]):
        (tmp_path / place).mkdir()
        for day in (1, 2):
            files[name.format(place=place, day=day)] = hourly(
                "time,T", f"2024-05-0{day} 0{{hour}}:00,{level}"
            )
    sources = init(files)["sources"]
    assert [source["entity_name"] for source in sources] == ["roof", "cellar"]
    assert all("*" in source["path"] for source in sources)


def test_a_station_called_na(init):
    rows = [f"2024-05-01 0{hour}:00,{name},1.5\n" for hour in range(9) for name in ("EU", "NA", "AP")]
    assert init({"a.csv": "time,station,T\n" + "".join(rows)})["sources"][0]["entity"] == "station"


def test_a_list_of_timed_readings_is_not_taken_for_one_record(tmp_path):
    readings = '[{"ts": "2024-05-01 00:00", "T": 1}, {"ts": "2024-05-01 01:00", "T": 2}]'
    (tmp_path / "a.jsonl").write_text(f'{{"id": "a", "readings": {readings}}}\n' * 2)
    with pytest.raises(InputError, match="a list, 'readings'"):
        read_table(tmp_path / "a.jsonl")


@pytest.mark.parametrize(("units", "key"), [(["AHU-1", "AHU-2"], "entity"), (["degC", "degF"], "unit")])
def test_a_column_called_unit(init, units, key):
    row = "\n".join(f"2024-05-01 0{{hour}}:00,{unit},temp,1.5" for unit in units)
    assert init({"a.csv": hourly("time,unit,metric,value", row)})["sources"][0][key] == "unit"


def test_daily_files_whose_year_may_come_first(init, tmp_path):
    files = {f"{day}.csv": hourly("time,v", f"24/05/{day} 0{{hour}}:00,1.5") for day in (13, 14, 15)}
    assert "time_format" not in init(files, code=2)["sources"][0]
    assert '# time_format = "%y/%m/%d %H:%M"' in (tmp_path / "gapweave.toml").read_text()
