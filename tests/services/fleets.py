import shutil

import numpy as np
import pyarrow as pa

import gapweave as gw
from gapweave.store import Store
from gapweave_sim import Scenario, write_simulation


def simulated(folder, settings="", completion="centres", **scenario):
    """The config of a small simulated fleet, with further settings. Its fills are the cheap ones."""
    folder.mkdir(exist_ok=True)
    config = write_simulation(Scenario(**{"entities": 4, "windows": 300} | scenario), folder).config
    config.write_text(f'{config.read_text()}\n[recluster]\ncompletion = "{completion}"\n{settings}\n')
    return config


def twin(config, folder, settings=""):
    """A copy of a fleet's files, and of its store if it has one."""
    copy = shutil.copytree(config.parent, folder) / config.name
    copy.write_text(f"{copy.read_text()}\n{settings}\n")
    return copy


def both_passes(config):
    """What `gapweave ingest` and then `gapweave recluster` do. The clock stands still."""
    with gw.Pipeline.from_config(config, clock=lambda: 0.0) as pipeline:
        pipeline.ingest()
        pipeline.recluster()


def contents(location):
    """All that a user can get from a store."""
    store = Store(location)

    def rows(table, *order):
        groups = [group.cast(_plain(group.schema)) for group in table.view().scan()]
        return pa.concat_tables(groups, promote_options="default").sort_by(
            [(key, "ascending") for key in order]
        )

    return {
        "ledger": store.ledger(),
        "readings": rows(store.readings, "_arrival"),
        "rejects": store.rejects(),
        "live": rows(store.live, "time", "entity"),
        "fused": gw.read(location),
    }


def _plain(schema):
    return pa.schema(
        (c.name, c.type.value_type if pa.types.is_dictionary(c.type) else c.type) for c in schema
    )


def assert_same_table(found, expected, tolerance=0.0):
    assert sorted(found.column_names) == sorted(expected.column_names)
    assert len(found) == len(expected)
    for name in expected.column_names:
        if pa.types.is_floating(expected[name].type):
            pair = found[name].to_numpy(), expected[name].to_numpy()
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert found[name].equals(expected[name]), name


def assert_same_store(location, expected, tolerance=0.0):
    found = contents(location)
    assert found["ledger"] == expected["ledger"]
    assert len(expected["fused"]) > 0
    for name in ("readings", "rejects", "live", "fused"):
        assert_same_table(found[name], expected[name], tolerance)


def observed_cells(table):
    """Each observed value by entity, time and field."""
    fields = [name.removesuffix("__state") for name in table.column_names if name.endswith("__state")]
    return {
        (row["entity"], row["time"], field): row[field]
        for row in table.to_pylist()
        for field in fields
        if row[f"{field}__state"] == "observed"
    }


class Feed:
    """Takes a fleet's files away, and gives them back in parts that end in the middle of a line."""

    def __init__(self, config, parts):
        self._files = {path: path.read_bytes() for path in (config.parent / "raw").iterdir()}
        self._parts, self._given = parts, 0
        for path in self._files:
            path.write_bytes(b"")

    def grow(self):
        self._given += 1
        for path, content in self._files.items():
            with path.open("ab") as file:
                file.write(content[file.tell() : len(content) * self._given // self._parts])
