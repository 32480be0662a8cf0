"""The data sets and hiding patterns of the fill benchmark."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import DATA
from gapweave_sim import NO_FAULTS, Scenario, simulate_panel

POLLUTANTS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3"]
WEATHER = ["TEMP", "PRES", "DEWP", "RAIN", "WSPM"]


class Wide(NamedTuple):
    """A row for each time, and a column for each (entity, field)."""

    table: pd.DataFrame
    scored: list[str]

    def long(self, table):
        return table.stack("entity").reset_index()

    def unstacked(self, long, suffix=""):
        """A long frame's fields, or their `suffix` columns, in the shape of `table`."""
        fields = list(self.table.columns.unique("field"))
        columns = long.set_index(["time", "entity"])[[field + suffix for field in fields]]
        wide = columns.set_axis(pd.Index(fields, name="field"), axis=1).unstack("entity")
        return wide.swaplevel(axis=1).reindex_like(self.table)


def _wide(by_entity, scored=None):
    table = pd.concat(by_entity, axis=1, names=["entity", "field"]).astype(float).rename_axis("time")
    table.index = table.index.tz_localize("UTC").as_unit("us")
    return Wide(table.sort_index(), scored or list(table.columns.unique("field")))


@cache
def _stations():
    stations = {}
    for path in sorted((DATA / "beijing").glob("*.csv")):
        rows = pd.read_csv(path)
        times = pd.to_datetime(rows[["year", "month", "day", "hour"]])
        stations[rows["station"][0]] = rows[POLLUTANTS + WEATHER].set_axis(times)
    return stations


def beijing(hours=slice(-7_296, None)):
    return _wide({name: rows.iloc[hours] for name, rows in _stations().items()}, POLLUTANTS)


def air_quality():
    rows = pd.read_csv(DATA / "air_quality/AirQualityUCI.csv", sep=";", decimal=",").dropna(subset="Date")
    times = pd.to_datetime(rows["Date"] + " " + rows["Time"], format="%d/%m/%Y %H.%M.%S")
    readings = rows.loc[:, "CO(GT)":"AH"].drop(columns="NMHC(GT)").replace(-200, np.nan)
    return _wide({"street": readings.set_axis(times)})


def room():
    rows = pd.read_csv(DATA / "room_occupancy/Occupancy_Estimation.csv")
    times = pd.to_datetime(rows["Date"] + " " + rows["Time"])
    return _wide({"room": rows.loc[:, "S1_Temp":"S5_CO2"].set_axis(times)})


def buoy():
    rows = pd.read_csv(DATA / "buoy/44013.txt", sep=r"\s+", skiprows=[1], na_values="MM")
    times = pd.to_datetime(rows.iloc[:, :5].set_axis(["year", "month", "day", "hour", "minute"], axis=1))
    fields = ["WSPD", "GST", "WVHT", "DPD", "APD", "PRES", "WTMP"]
    return _wide({"44013": rows[fields].set_axis(times)})


def fleet(entities=16, windows=2_000):
    scenario = Scenario(seed=23, entities=entities, windows=windows, fleet="uniform", faults=NO_FAULTS)
    panel, _ = simulate_panel(scenario)
    rows = pd.DataFrame(panel.values, pd.to_datetime(panel.time, unit="us"), [f.name for f in panel.fields])
    return _wide({panel.entities[number]: own for number, own in rows.groupby(panel.entity)})


PROTOCOL = {"Beijing": beijing, "Air quality": air_quality, "Room": room}
OTHERS = {"Beijing 2013": lambda: beijing(slice(7_296)), "Buoy": buoy, "Simulated fleet": fleet}


def hidden_cells(table, pattern, seed):
    """`point` is 10% of observed cells; `outage` is, in each series, rows/180 runs of 6 to 30 steps."""
    random = np.random.default_rng(seed)
    hidden = random.random(table.shape) < 0.1
    if pattern == "outage":
        hidden[:] = False
        for series in hidden.T:
            for length in random.integers(6, 31, len(table) // 180):
                start = random.integers(len(table) - length)
                series[start : start + length] = True
    return table.notna() & hidden
