"""Sensor health: precision and recall on simulated fleets, and alarms on real data.

python -m benchmarks.health [simulated] [pipeline] [real]

The thresholds were chosen on seeds below 40. These seeds start at 1,000.
"""

import sys
import tempfile
from collections import Counter

import numpy as np
import polars as pl

import gapweave as gw
from benchmarks import DATA
from gapweave.health.finding import CONDITIONS
from gapweave.sources.plain import read_table
from gapweave_sim import Faults, Scenario, read_truth, simulate_panel, write_simulation
from gapweave_sim.scoring import precision_and_recall

FIRST_SEED = 1_000
RATES = {"silent": 0.04, "stuck": 0.03, "dropping": 0.03, "drifting": 0.03}
FLEETS = {
    "The demo's fleet and fault rates": (50, {}),
    "Three times the faults": (20, {"faults": Faults(**RATES)}),
    "60% of cells dropped": (20, {"faults": Faults(dropped=0.6, **RATES)}),
    "A new regime appears late": (20, {"new_regime_at": 0.8, "faults": Faults(**RATES)}),
    "4 entities": (40, {"entities": 4, "faults": Faults(**RATES)}),
    "1 entity": (40, {"entities": 1, "faults": Faults(silent=0.2, stuck=0.1, dropping=0.1, drifting=0.1)}),
    "300 windows": (20, {"windows": 300, "faults": Faults(**RATES)}),
    "4,000 windows": (10, {"windows": 4_000, "faults": Faults(**RATES)}),
    "100 entities, 16 fields, 8 regimes": (4, {"entities": 100, "fleet": "uniform", "regimes": 8}),
    "1,000 entities": (1, {"entities": 1_000}),
}
CUTS = 40


def fused(frame):
    """Readings as a fused table with no fills."""
    frame = frame.fill_nan(None)
    return frame.with_columns(
        pl.when(pl.col(name).is_null())
        .then(pl.lit("missing"))
        .otherwise(pl.lit("observed"))
        .alias(f"{name}__state")
        for name in frame.select(pl.col(pl.Float64)).columns
    )


def merged(scenario):
    panel, truth = simulate_panel(scenario)
    keys = pl.from_arrow(truth.to_table().select(["entity", "time"]))
    return gw.sensor_health(fused(keys.hstack(pl.DataFrame(panel.values, list(truth.fields))))), truth


def through_the_pipeline(scenario):
    with tempfile.TemporaryDirectory() as folder:
        with gw.Pipeline.from_config(write_simulation(scenario, folder).config) as pipeline:
            pipeline.run()
        return gw.sensor_health(pipeline.config.store_location), read_truth(folder)


def score(name, count, settings, run):
    found, true = ({condition: set() for condition in CONDITIONS} for _ in range(2))
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        health, truth = run(Scenario(seed=seed, **settings))
        for row in health.to_pylist():
            found[row["condition"]].add((seed, row["entity"], row["field"]))
        for condition in CONDITIONS:
            true[condition] |= {(seed, *series) for series in truth.series(condition)}
    cells = [
        "{:.2f} / {:.2f} ({})".format(*precision_and_recall(found[c], true[c]), len(true[c]))
        for c in CONDITIONS
    ]
    print("|", " | ".join([name, str(count), *cells]), "|", flush=True)


def heading(*columns):
    print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")


def simulated():
    heading("Precision / recall (faults)", "Fleets", *CONDITIONS)
    for name, (count, settings) in FLEETS.items():
        score(name, count, settings, merged)


def pipeline():
    heading("Precision / recall (faults)", "Fleets", *CONDITIONS)
    score(
        "Three times the faults, from files to a store", 5, {"faults": Faults(**RATES)}, through_the_pipeline
    )


def readings(pattern, window):
    frames = []
    for path in sorted(DATA.glob(pattern)):
        table, time, _ = read_table(path)
        cells = (
            pl.col(pl.Float64),
            pl.col(time).dt.truncate(window).alias("time"),
            pl.lit(path.stem).alias("entity"),
        )
        frames.append(pl.from_arrow(table).select(cells).drop_nulls("time"))
    return pl.concat(frames).sort("time")


def real():
    """Real data has no truth for faults: count the alarms at many moments, then plant faults."""
    sets = {
        "Beijing": readings("beijing/*.csv", "1h"),
        "Air quality": readings("air_quality/*.csv", "1h"),
        "Room occupancy": readings("room_occupancy/*.csv", "30s"),
        "Buoy": readings("buoy/*.txt", "10m"),
    }
    heading(
        f"Alarms at {CUTS} moments",
        "Series judged",
        *CONDITIONS,
        "Planted stuck found",
        "Planted drift found",
    )
    random = np.random.default_rng(FIRST_SEED)
    for name, frame in sets.items():
        entities, alarms, caught, judged = frame["entity"].n_unique(), Counter(), Counter(), 0
        for cut in np.linspace(len(frame) // 5, len(frame) - 1, CUTS).astype(int):
            recent = frame.filter(pl.col("time") <= frame["time"][int(cut)]).tail(2_016 * entities)
            alarms.update(gw.sensor_health(fused(recent))["condition"].to_pylist())
            counts = recent.group_by("entity").agg(pl.col(pl.Float64).count()).unpivot(index="entity")
            judged += (counts["value"] > 0).sum()
            full = counts.filter(pl.col("value") > 0.5 * len(recent) / entities).sort("entity", "variable")
            entity, field, _ = full.row(int(random.integers(len(full))))
            for condition, planted in with_faults(recent, entity, field).items():
                health = pl.from_arrow(gw.sensor_health(fused(planted)))
                caught[condition] += len(health.filter(entity=entity, field=field, condition=condition))
        found = [f"{caught[condition]} of {CUTS}" for condition in ("stuck", "drifting")]
        print(
            "|",
            " | ".join([name, f"{judged:,}", *(str(alarms[c]) for c in CONDITIONS), *found]),
            "|",
            flush=True,
        )


def with_faults(frame, entity, field):
    """The series held still over its last quarter, and drifting over it by three standard deviations."""
    own = pl.col("entity") == entity
    series, onset = frame.filter(own)[field].drop_nulls(), len(frame) * 3 // 4
    progress = (pl.int_range(pl.len()) - onset) / (len(frame) - onset)
    faults = {
        "stuck": series[len(series) * 3 // 4] + 0 * pl.col(field),
        "drifting": pl.col(field) + 3 * series.std() * progress,
    }
    return {
        condition: frame.with_columns(pl.when(own & (progress > 0)).then(value).otherwise(field).alias(field))
        for condition, value in faults.items()
    }


if __name__ == "__main__":
    for part in sys.argv[1:] or ["simulated", "pipeline", "real"]:
        {"simulated": simulated, "pipeline": pipeline, "real": real}[part]()
