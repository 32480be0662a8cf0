"""The data that the clustering races run on."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks import DATA

BEIJING = DATA / "beijing"
BEIJING_FIELDS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]


class Shape(NamedTuple):
    fields: int
    clusters: int
    real: bool = False

    @classmethod
    def parse(cls, text):
        return cls(len(BEIJING_FIELDS), 8, True) if text == "beijing" else cls(*map(int, text.split("x")))

    def __str__(self):
        return f"{'Beijing' if self.real else 'blobs'} {self.fields} x {self.clusters}"

    def rows(self, count, seed):
        """Complete rows in random order. Blobs have deviation 1 and centres anywhere in [-10, 10]."""
        rng = np.random.default_rng(seed)
        if self.real:
            real = _beijing()
            rows = real[np.resize(rng.permutation(len(real)), count)]
            # A little jitter keeps apart the repeats that a million rows need.
            return rows + rng.normal(0, 0.01, rows.shape) if count > len(real) else rows
        centres = rng.uniform(-10, 10, (self.clusters, self.fields))
        rows = rng.standard_normal((count, self.fields))
        rows += centres[rng.integers(self.clusters, size=count)]
        return rows


@cache
def _beijing():
    types = dict.fromkeys(BEIJING_FIELDS, pl.Float64)
    table = pl.scan_csv(BEIJING / "*.csv", null_values="NA", schema_overrides=types)
    rows = table.select(BEIJING_FIELDS).drop_nulls().collect().to_numpy(order="c")
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def with_gaps(rows, seed, share=0.25):
    hidden = np.random.default_rng(seed + 1).random(rows.shape, dtype=np.float32) < share
    return np.where(hidden, np.nan, rows)
