"""Writing a run to a folder: its records, its truth and a config that reads it."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gapweave.errors import InputError
from gapweave.progress import Progress, no_progress
from gapweave_sim.scenario import Scenario
from gapweave_sim.sensors import FLEETS
from gapweave_sim.simulation import steps
from gapweave_sim.spelling import RECORDS_FOLDER, config_text, header, lines
from gapweave_sim.truth import EPISODES_FILE, ROWS_FILE

CONFIG_FILE = "gapweave.toml"


@dataclass
class Written:
    """What a run's files hold."""

    config: Path
    records: int = 0  # lines, with duplicates and damaged ones
    duplicates: int = 0
    damaged: int = 0
    cells: int = 0
    dropped: int = 0  # of those cells

    def summary(self) -> str:
        return (
            f"Simulated {self.records:,} records: {self.duplicates:,} duplicates, {self.damaged:,} damaged, "
            f"{self.dropped / max(self.cells, 1):.0%} of fields dropped."
        )


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use, and has been left as it is. Name a new or empty folder.")


def write_simulation(scenario: Scenario, folder: str | Path, progress: Progress = no_progress) -> Written:
    """Write the run into a new or empty folder, in bounded memory. Lines are in order of arrival."""
    require_unused(Path(folder))
    return write_files(scenario, Path(folder), progress)


def write_files(scenario: Scenario, folder: Path, progress: Progress) -> Written:
    (folder / RECORDS_FOLDER).mkdir(parents=True)
    (folder / ROWS_FILE).parent.mkdir()
    written = Written(folder / CONFIG_FILE)
    written.config.write_text(config_text(scenario))
    sensors, entities = FLEETS[scenario.fleet], pa.array(scenario.entity_names)
    with ExitStack() as stack:
        episodes = stack.enter_context((folder / EPISODES_FILE).open("w"))
        files = {}
        for name, sensor in {sensor.file: sensor for sensor in sensors}.items():
            files[name] = stack.enter_context((folder / RECORDS_FOLDER / name).open("wb"))
            files[name].write(header(sensor).encode())
        rows, done = None, 0
        for truth, arrived in steps(scenario):
            table = truth.to_table()
            rows = rows or stack.enter_context(
                pq.ParquetWriter(folder / ROWS_FILE, table.schema, use_dictionary=["entity", "regime"])
            )
            rows.write_table(table)
            episodes.writelines(json.dumps(episode._asdict()) + "\n" for episode in truth.episodes)
            for name, file in files.items():
                parts = [pair for pair in zip(sensors, arrived, strict=True) if pair[0].file == name]
                order = np.argsort(np.concatenate([reports.arrival for _, reports in parts]), kind="stable")
                text = pa.concat_arrays([lines(*part, entities) for part in parts]).take(order)
                file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "")[0].as_buffer())
            for reports in arrived:
                written.records += len(reports.time)
                written.duplicates += int(reports.repeated.sum())
                written.damaged += int(reports.damaged.sum())
                written.cells += reports.values.size
                written.dropped += int(np.isnan(reports.values).sum())
            progress("Simulating", done := done + len(table), scenario.windows * scenario.entities)
    return written
