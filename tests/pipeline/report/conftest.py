import numpy as np
import pytest

import gapweave as gw
from gapweave_sim import Faults, Scenario, read_truth, write_simulation

START = 1_735_689_600  # 2025-01-01, in seconds


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """A simulated fleet that has been through both passes: its config's path, and the truth."""
    folder = tmp_path_factory.mktemp("fleet")
    faults = Faults(silent=0.05, stuck=0.03, dropping=0.03, drifting=0.03, spike=0.001)
    config = write_simulation(Scenario(seed=4_001, entities=8, faults=faults), folder).config
    with gw.Pipeline.from_config(config) as pipeline:
        pipeline.run()
    return config, read_truth(folder)


@pytest.fixture
def pushed(tmp_path):
    """Pushes {entity: {field: a value for each minute}}, and gives the config's path. NaN is not sent."""

    def push(entities, *, settle=True, settings="", extra=()):
        config = tmp_path / "gapweave.toml"
        config.write_text(f'window = "1m"\n{settings}\n[[sources]]\nname = "s"\nentity = "entity"\n', "utf-8")
        records = [
            {"time": START + 60 * minute, "entity": entity, **cells}
            for entity, fields in entities.items()
            for minute, row in enumerate(zip(*fields.values(), strict=True))
            if (cells := {name: float(v) for name, v in zip(fields, row, strict=True) if not np.isnan(v)})
        ]
        with gw.Pipeline.from_config(config) as pipeline:
            pipeline.push([*sorted(records, key=lambda record: record["time"]), *extra])
            if settle:
                pipeline.recluster()
        return config

    return push
