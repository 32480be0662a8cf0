"""How well and how fast regimes and outliers are found: `python -m benchmarks.regimes [FIRST_SEED]`."""

import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import gapweave as gw
from benchmarks import DATA
from gapweave.config.regimes import ClusterConfig, ReclusterConfig
from gapweave.panel import Field, Panel
from gapweave.regimes.assign import assign, refine
from gapweave.regimes.density import density_labels
from gapweave.regimes.fit import fit_regimes
from gapweave.regimes.live import LiveLabeller
from gapweave.store import Store
from gapweave_sim import Faults, Scenario, read_truth, simulate_panel, write_simulation
from gapweave_sim.scoring import agreement, score

CLUSTER, RECLUSTER = ClusterConfig(), ReclusterConfig()
BEIJING_FIELDS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
Rows = Iterator[tuple[str, str]]


def spread(values, form: str) -> str:
    return f"{np.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def carried_forward(panel: Panel) -> np.ndarray:
    return pd.DataFrame(panel.values).groupby(panel.entity).ffill().to_numpy().copy(order="C")


def demo_fleets(seeds: range) -> Rows:
    scores, live, counts = [], [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            with gw.Pipeline.from_config(write_simulation(Scenario(seed=seed), folder).config) as pipeline:
                pipeline.ingest(final=True)
                store, truth = Store(pipeline.config.store_location), read_truth(folder)
                rows = gw.read(store)
                live.append(score(rows.filter(rows["cluster"].is_valid()), truth))
                counts.append(pipeline.recluster().model.k)
            scores.append(score(gw.read(pipeline.config.store_location), truth))
    for stage, results in {"settled": scores, "live": live}.items():
        yield f"Demo fleet, {stage}: adjusted Rand index", spread([s.agreement for s in results], ".3f")
        yield (
            f"Demo fleet, {stage}: spikes that are outliers",
            spread([s.spikes_found for s in results], ".1%"),
        )
        yield f"Demo fleet, {stage}: clean rows flagged", spread([s.clean_flagged for s in results], ".2%")
    yield "Demo fleet: runs that find exactly the 4 regimes", f"{counts.count(4)} of {len(counts)}"
    gains = [s.interpolation_error / s.fill_error for s in scores]
    yield "Demo fleet: linear interpolation's error over the fills'", spread(gains, ".2f")


def more_regimes(seeds: range) -> Rows:
    for regimes in (2, 8, 16):
        results = []
        for seed in seeds:
            panel, truth = simulate_panel(Scenario(seed=seed, regimes=regimes))
            model = fit_regimes(panel, None, CLUSTER, RECLUSTER)
            results.append(agreement(truth.regime, assign(model, panel, carried_forward(panel)).cluster))
        yield f"{regimes} regimes: adjusted Rand index", spread(results, ".3f")


def lasting_ids(seeds: range) -> Rows:
    """Each reclustering sees 100 new windows and 200 older ones. A regime counts from 5% of those rows."""
    changes = newcomers = 0
    for seed in seeds:
        panel, truth = simulate_panel(Scenario(seed=seed, windows=5_000, drift=1.0, new_regime_at=0.6))
        model, ids, step = None, {}, len(panel) // 50
        for end in range(step, len(panel) + 1, step):
            rows = slice(max(end - 3 * step, 0), end)
            model = fit_regimes(panel.take(rows), model, CLUSTER, RECLUSTER)
            cluster, regime = assign(model, panel.take(rows)).cluster, truth.regime[rows]
            for true in np.flatnonzero(np.bincount(regime) >= 0.05 * len(regime)):
                ids.setdefault(true, set()).add(np.bincount(cluster[regime == true]).argmax())
        changes += sum(len(held) - 1 for held in ids.values())
        newcomers += ids.pop(4).isdisjoint(set().union(*ids.values()))
    yield f"50 reclusterings of each of {len(seeds)} drifting fleets: changes of id", str(changes)
    yield "The same: the regime that appears midway gets a new id", f"{newcomers} of {len(seeds)}"


def speed() -> Rows:
    for windows in (2_500, 25_000):
        scenario = Scenario(entities=100, windows=windows, fleet="uniform", faults=Faults.only(dropped=0.15))
        panel, _ = simulate_panel(scenario)
        completed, live = carried_forward(panel), LiveLabeller(CLUSTER)
        began = time.perf_counter()
        live.label(panel, completed)
        yield f"Live labels, {len(panel):,} rows of 16 fields", f"{time.perf_counter() - began:.2f} s"
    calls = []
    for _ in range(200):
        began = time.perf_counter()
        live.label(panel.take(slice(10)), completed[:10])
        calls.append(time.perf_counter() - began)
    yield "Live labels, a call of 10 rows (median)", f"{np.median(calls) * 1e3:.2f} ms"
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        written = write_simulation(Scenario(entities=100, windows=2_500, fleet="uniform"), folder)
        yield (
            "Simulator, JSON lines written a second",
            f"{written.records / (time.perf_counter() - began):,.0f}",
        )


def beijing() -> Rows:
    if not (files := sorted(DATA.glob("beijing/*.csv"))):
        yield "Beijing", "skipped: set GAPWEAVE_DATA"
        return
    table = pd.concat(map(pd.read_csv, files)).sort_values(["No", "station"])
    entity, stations = pd.factorize(table["station"])
    values = table[BEIJING_FIELDS].to_numpy(float).copy(order="C")
    panel = Panel(list(stations), list(map(Field, BEIJING_FIELDS)), entity, table["No"].to_numpy(), values)
    completed, live = carried_forward(panel), LiveLabeller(CLUSTER)
    sample = panel.take(np.sort(np.random.default_rng(0).choice(len(panel), 20_000, replace=False)))
    began = time.perf_counter()
    labels = live.label(panel, completed)
    model = fit_regimes(sample, live.model(), CLUSTER, RECLUSTER)
    assert len(assign(model, panel).memberships) == len(panel)
    density = density_labels(model, panel, completed)
    model = refine(model, [assign(model, panel, completed).statistics])
    yield (
        f"Beijing, {len(panel):,} rows: all regime work of both passes",
        f"{time.perf_counter() - began:.1f} s",
    )
    yield "Beijing: regimes", str(model.k)
    yield (
        "Beijing: outliers, settled and live",
        f"{(density == -1).mean():.2%} and {(labels.density == -1).mean():.2%}",
    )


def main() -> None:
    first = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000
    print("| Measure | Mean (least to most) |\n|---|---|")
    parts = (
        demo_fleets(range(first, first + 6)),
        more_regimes(range(first, first + 3)),
        lasting_ids(range(first, first + 2)),
        speed(),
        beijing(),
    )
    for rows in parts:
        for measure, result in rows:
            print(f"| {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main()
