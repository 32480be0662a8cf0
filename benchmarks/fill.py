"""Fills: their error and coverage beside the baselines', and their speed.

python -m benchmarks.fill [protocol] [live] [others] [ablation] [pipeline] [speed] [stream]
"""

import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import gapweave as gw
from benchmarks.fill_data import OTHERS, PROTOCOL, air_quality, beijing, fleet, hidden_cells
from gapweave.config import parse_config
from gapweave.fill.live import LiveFiller, fit_live_model
from gapweave.store import Store
from gapweave_sim import Faults, Scenario, simulate_panel

PATTERNS = ("point", "outage")
SEEDS = (1, 2, 3)
SETTLED = [  # with the number of reclusters
    ("Beijing, 2 years", lambda: beijing(slice(-17_520, None)), 1),
    ("Beijing", beijing, 4),
    ("Air quality", air_quality, 4),
]


class Case:
    def __init__(self, data, pattern, seed):
        self.data, self.truth = data, data.table
        hidden = hidden_cells(data.table, pattern, seed)
        self.shown = data.table.mask(hidden)
        self.scored = hidden.to_numpy() & data.table.columns.isin(data.scored, "field")

    def error(self, filled, rows=True):
        """Mean absolute error in each series' standard deviations. An unfilled cell counts as the mean."""
        errors = (filled.fillna(self.truth.mean()) - self.truth).abs() / self.truth.std()
        return errors.to_numpy()[self.scored & np.reshape(rows, (-1, 1))].mean()

    def ours(self, rows=True, **options):
        """Our error, and our intervals' coverage."""
        result = gw.impute(self.data.long(self.shown), **options)
        filled, low, high = (self.data.unstacked(result, suffix) for suffix in ("", "__lo", "__hi"))
        covered = ((low <= self.truth) & (self.truth <= high)).to_numpy()
        return self.error(filled, rows), covered[self.scored & np.reshape(rows, (-1, 1))].mean()

    def linear(self):
        """The better of interpolating by time and by row."""
        return min(
            self.error(self.shown.interpolate(by, limit_direction="both")) for by in ("time", "linear")
        )

    def iterative(self):
        mean, spread = self.shown.mean(), self.shown.std()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            filled = IterativeImputer(Ridge(), max_iter=4).fit_transform(
                ((self.shown - mean) / spread).to_numpy()
            )
        return pd.DataFrame(filled, self.shown.index, self.shown.columns) * spread + mean


def show(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def head(*names):
    print()
    show(*names)
    print("|" + "---|" * len(names))


def cases(sets, seeds):
    for (name, load), pattern in product(sets.items(), PATTERNS):
        data = load()
        yield f"{name}, {pattern}", [Case(data, pattern, seed) for seed in seeds]


def times(ratios):
    return f"{np.exp(np.log(ratios).mean()):.2f}x"


def protocol(sets=PROTOCOL):
    head("Case", "Linear", "IterativeImputer", "gapweave", "Best baseline / gapweave", "Coverage")
    ratios = []
    for name, runs in cases(sets, SEEDS):
        results = [(case.linear(), case.error(case.iterative()), *case.ours()) for case in runs]
        linear, iterative, ours, coverage = np.mean(results, axis=0)
        ratios.append(min(linear, iterative) / ours)
        show(name, linear, iterative, ours, times(ratios[-1]), f"{coverage:.1%}")
    show("Geometric mean", "", "", "", times(ratios), "")


def others():
    protocol(OTHERS)


def live():
    head("Case", "Last value", "gapweave, live", "Ratio", "Coverage")
    ratios = []
    for name, runs in cases(PROTOCOL, SEEDS):
        moments = runs[0].truth.index
        late = moments > moments[0] + (moments[-1] - moments[0]) / 5
        results = [(case.error(case.shown.ffill(), late), *case.ours(late, live=True)) for case in runs]
        last, ours, coverage = np.mean(results, axis=0)
        ratios.append(last / ours)
        show(name, last, ours, times(ratios[-1]), f"{coverage:.1%}")
    show("Geometric mean", "", "", times(ratios), "")


def ablation():
    parts = {
        "Centres only": {"method": "centres"},
        "Conditional": {"method": "conditional"},
        "Context, no regimes": {"regimes": 1},
        "Context with regimes": {},
    }
    head("Best baseline's error / ours", *parts)
    ratios = []
    for name, [case] in cases(PROTOCOL | {"Simulated fleet": fleet}, SEEDS[:1]):
        best = min(case.linear(), case.error(case.iterative()))
        ratios.append([best / case.ours(**options)[0] for options in parts.values()])
        show(name, *map(times, ratios[-1]))
    show("Geometric mean, real data", *map(times, np.transpose(ratios[: 2 * len(PROTOCOL)])))


def pipeline():
    """The settled table, reclustered once or after each part of the data, beside `gw.impute` on it all."""
    head("Data", "Reclusters", "Settled / impute", "The same, within 48 windows of a seam")
    for (name, load, parts), pattern in product(SETTLED, PATTERNS):
        data = load()
        ratios = [_settled_over_impute(Case(data, pattern, seed), parts) for seed in SEEDS]
        show(f"{name}, {pattern}", parts, *np.mean(ratios, axis=0))


def _settled_over_impute(case, parts):
    data, index = case.data, case.truth.index
    rows = data.long(case.shown)
    with tempfile.TemporaryDirectory() as folder:
        source = {"name": "rows", "time": "time", "entity": "entity"}
        with gw.Pipeline(parse_config({"window": "1h", "sources": [source]}, folder)) as pipe:
            for part in np.array_split(index, parts):
                pipe.push(rows[rows["time"].between(part[0], part[-1])], source="rows")
                pipe.recluster()
        settled = data.unstacked(gw.read(Path(folder, "store")).to_pandas())
        seams = _seams(Path(folder, "store"), index)
    whole = data.unstacked(gw.impute(rows))
    return [case.error(settled, rows) / case.error(whole, rows) for rows in (True, seams)]


def _seams(store, index):
    starts = np.unique([part.first for part in Store(store).settled.view().parts])[1:]
    return (np.abs(index.asi8[:, None] - starts) <= 48 * 3_600e6).any(axis=1)


def seconds(work, repeats=1):
    laps = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        laps.append(time.perf_counter() - began)
    return min(laps)


def speed():
    head("Input", "Rows", "gw.impute, s", "Compared with")
    case = Case(beijing(), "point", SEEDS[0])
    rows = case.data.long(case.shown)
    gw.impute(rows[:20_000])
    ours, peer = seconds(lambda: gw.impute(rows), 2), seconds(case.iterative)
    with threadpool_limits(1):  # the peer counts at its better thread count
        peer = min(peer, seconds(case.iterative))
    show("Beijing", f"{len(rows):,}", f"{ours:.2f}", f"IterativeImputer: {peer:.2f} s")
    first = None
    for entities, windows in ((50, 1_000), (50, 10_000), (500, 1_000)):
        case = Case(fleet(entities, windows), "point", SEEDS[0])
        rows = pa.table(case.data.long(case.shown))
        took = seconds(lambda rows=rows: gw.impute(rows))
        against = f"{took / first:.1f}x the time of the first fleet" if first else ""
        show(f"{entities} entities, {windows:,} windows", f"{len(rows):,}", f"{took:.2f}", against)
        first = first or took


def stream():
    head("Live pass, 100 entities, 16 fields", "250,000 rows, s", "One window, ms")
    scenario = Scenario(
        seed=5, entities=100, windows=3_000, fleet="uniform", faults=Faults.only(dropped=0.17)
    )
    panel, _ = simulate_panel(scenario)
    panel = panel.take(np.lexsort((panel.entity, panel.time)))
    past, rest = panel.take(slice(50_000)), panel.take(slice(50_000, None))
    model = fit_live_model(past, np.ones((len(past), 1)), step=scenario.window_length)
    for name, models in (("Before a model", []), ("With a model", [model])):
        at_once, singly = LiveFiller(scenario.window_length), LiveFiller(scenario.window_length)
        for filler in (at_once, singly):
            filler.adopt(models)
            filler.fill(past)
        whole = seconds(lambda filler=at_once: filler.fill(rest))
        laps = [
            seconds(lambda n=n, filler=singly: filler.fill(rest.take(slice(n, n + 100))))
            for n in range(0, 20_000, 100)
        ]
        show(f"{name}, {np.isnan(rest.values).mean():.1%} gaps", whole, 1e3 * np.median(laps))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (protocol, live, others, ablation, pipeline, speed, stream)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No part is called {unknown.pop()!r}. Choose from: {', '.join(parts)}.")
    for name in sys.argv[1:] or ["protocol"]:
        parts[name]()
