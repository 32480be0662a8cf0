"""Records as the lines that each kind of sensor writes, and the config that reads them back."""

import json
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.panel import Floats, Ints
from gapweave_sim.faults import Reports
from gapweave_sim.scenario import Scenario
from gapweave_sim.sensors import FLEETS, LOCAL_FORMAT, LOCAL_ZONE, Sensor, quantities_of

RECORDS_FOLDER, STORE_FOLDER = "raw", "store"


def _is_csv(sensor: Sensor) -> bool:
    return sensor.file.endswith(".csv")


def _concatenate(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def _numbers(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values)).cast(pa.string())


def _times(sensor: Sensor, time: Ints) -> pa.Array:
    if sensor.spelling == "local":
        return pc.strftime(pa.array(time // 1_000_000, pa.timestamp("s", LOCAL_ZONE)), LOCAL_FORMAT)
    if sensor.spelling == "iso":
        spaced = pa.array(time // 1_000, pa.timestamp("ms")).cast(pa.string())
        return _concatenate('"', pc.binary_replace_slice(spaced, 10, 11, "T"), 'Z"')
    return pa.array(time // (1_000 if sensor.spelling == "epoch_ms" else 1_000_000)).cast(pa.string())


def header(sensor: Sensor) -> str:
    columns = [sensor.time_column, sensor.entity_column, *(q.column for q in sensor.quantities)]
    return ",".join(columns) + "\n" if _is_csv(sensor) else ""


def lines(sensor: Sensor, reports: Reports, entities: pa.Array) -> pa.Array:
    """A line for each record, with its line end."""
    time, entity = _times(sensor, reports.time), entities.take(reports.entity)
    cells = [_numbers(column) for column in reports.values.T]
    if _is_csv(sensor):
        whole = pc.binary_join_element_wise(time, entity, *cells, ",", null_handling="replace")
    else:
        members = [
            pc.fill_null(_concatenate(f',"{quantity.column}":', cell), "")
            for quantity, cell in zip(sensor.quantities, cells, strict=True)
        ]
        if sensor.nested_in:
            members = [f',"{sensor.nested_in}":{{', pc.ascii_ltrim(_concatenate(*members), ","), "}"]
        opening = f'{{"{sensor.time_column}":', time, f',"{sensor.entity_column}":"', entity, '"'
        whole = _concatenate(*opening, *members, "}")
    if reports.damaged.any():
        # Torn inside the time, so that no reader could make a record of it.
        torn = _concatenate(pc.utf8_slice_codeunits(whole.filter(reports.damaged), 0, 7), "~#")
        whole = pc.replace_with_mask(whole, reports.damaged, torn)
    return _concatenate(whole, "\n")


def config_text(scenario: Scenario) -> str:
    text = [f'store = "{STORE_FOLDER}"', f"window = {json.dumps(scenario.window)}"]
    for sensor in {sensor.file: sensor for sensor in FLEETS[scenario.fleet]}.values():
        text += ["", "[[sources]]", f'name = "{PurePath(sensor.file).stem}"']
        text += [f'path = "{RECORDS_FOLDER}/{sensor.file}"', f'time = "{sensor.time_column}"']
        if sensor.spelling == "local":
            text += [f'time_format = "{LOCAL_FORMAT}"', f'timezone = "{LOCAL_ZONE}"']
        text.append(f'entity = "{sensor.entity_column}"')
        for quantity in sensor.quantities:
            if quantity.column != quantity.field:
                column = ".".join(filter(None, [sensor.nested_in, quantity.column]))
                unit = f', unit = "{quantity.sent_unit}"' if quantity.sent_unit else ""
                text.append(f'columns."{column}" = {{ field = "{quantity.field}"{unit} }}')
    if declared := [quantity for quantity in quantities_of(scenario.fleet) if quantity.unit]:
        text += ["", "[fields]"]
    for quantity in declared:
        limits = f", range = {list(quantity.range)}" if quantity.range else ""
        text.append(f'{quantity.field} = {{ unit = "{quantity.unit}"{limits} }}')
    return "\n".join(text) + "\n"
