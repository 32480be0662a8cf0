"""One settled pass: survey the blocks, fit the regimes, settle the blocks, and commit it all at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import TypeVar

import numpy as np

from gapweave.config import Config
from gapweave.execution import Executor
from gapweave.intake import IntakeState
from gapweave.panel import Arrays, Panel, nest, unnest
from gapweave.progress import Progress
from gapweave.recluster.blocks import Job, Settled
from gapweave.recluster.plan import plan
from gapweave.recluster.series import Series
from gapweave.regimes.assign import refine
from gapweave.regimes.fit import fit_regimes
from gapweave.regimes.model import RegimeModel
from gapweave.store import Store
from gapweave.store.rewrite import cut_out
from gapweave.store.rows import fused_schema

Result = TypeVar("Result")

_SAMPLE_ROWS = 20_000
_MODELS_NAMED = 3


@dataclass(frozen=True)
class ReclusterResult:
    rows: int = 0  # settled, or settled again
    model: RegimeModel | None = None
    new_regimes: list[int] = field(default_factory=list)
    quality: dict[str, dict[str, float]] = field(default_factory=dict)  # by field, on held-back cells


def recluster(
    config: Config, store: Store, executor: Executor, progress: Progress, now: float
) -> ReclusterResult:
    """Settle all that is new or changed. The caller holds the store's recluster lock."""
    table = store.settled
    intake = IntakeState(**store.intake_state())
    intake.require_fit(config)
    previous = store.regimes()
    current = table.state.get("generation") == intake.generation
    done = table.state["arrivals"] if current else 0
    if done == intake.arrivals:
        return ReclusterResult(model=previous)

    def each(name: str, tasks: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        results = executor.map(call, tasks)
        for count in range(len(tasks)):
            progress(name, count, len(tasks))
            yield executor.step(name, partial(next, results))
        progress(name, len(tasks), len(tasks))

    published = (store.published() if current else None) or {}
    readings = store.readings.view()
    # Without the last model, what is known of each series has to be gathered from all history again.
    todo = plan(config, intake, readings, done if published else 0)
    merge = intake.merge(config, late=True)
    jobs = [Job(block, merge, readings.only(block.context), intake.withdrawals) for block in todo.blocks]
    share = _SAMPLE_ROWS / max(sum(block.most_rows for block in todo.blocks), 1)
    surveys = list(each("merge", [partial(job.survey, int(job.block.most_rows * share) + 1) for job in jobs]))
    state = {"models": [], **table.state, "generation": intake.generation, "window": config.window}
    state |= {"arrivals": intake.arrivals, "frontier": intake.frontier, "time": now}
    result, settled = ReclusterResult(model=previous), []
    if any(len(survey.sample) for survey in surveys):
        known = [Series.from_arrays(unnest("series", published))] if published else []
        series = Series.sum(known + [survey.series for survey in surveys], intake.numeric)
        sample = _joined([survey.sample for survey in surveys], series)
        model = executor.step(
            "recluster", lambda: fit_regimes(sample, previous, config.cluster, config.recluster)
        )
        levels = [series.level[series.rows_of(survey.series.entities)] for survey in surveys]
        signed = series.signed.sum(axis=0) > 0
        tasks = [
            partial(job.settle, model, at, signed, table.folder) for job, at in zip(jobs, levels, strict=True)
        ]
        settled = [block for block in each("settle", tasks) if block]
        model = refine(model, [block.statistics for block in settled])
        arrays = nest("regimes", model.to_arrays()) | nest("series", series.to_arrays())
        name = store.snapshots.save("model", arrays | _live_models(settled, published))
        born = set(model.ids.tolist()) - set(previous.ids.tolist() if previous else [])
        result = ReclusterResult(
            sum(block.part.rows for block in settled), model, sorted(born), _quality(settled)
        )
        state |= {
            "models": [*(state["models"] if current else []), name][-_MODELS_NAMED:],
            "quality": result.quality,
        }
    remainders, removed = cut_out(table.view(), todo.ranges) if current else ([], table.parts)
    added = remainders + [block.part for block in settled]
    table.commit(fused_schema(intake.numeric, intake.text), added, state, removed)
    return result


def _joined(samples: Sequence[Panel], series: Series) -> Panel:
    entity = np.concatenate([series.rows_of(sample.entities)[sample.entity] for sample in samples])
    time = np.concatenate([sample.time for sample in samples])
    joined = Panel(
        series.entities, samples[0].fields, entity, time, np.concatenate([s.values for s in samples])
    )
    # Neighbouring blocks share their margins.
    return joined.take(np.unique(np.stack([time, entity]), axis=1, return_index=True)[1])


def _live_models(settled: Sequence[Settled], published: Arrays) -> Arrays:
    arrays: Arrays = {}
    for number, model in enumerate(block.live_model for block in settled if block.live_model):
        arrays |= nest(f"fill{number}", model)
    return arrays or {name: array for name, array in published.items() if name.startswith("fill")}


def _quality(settled: Sequence[Settled]) -> dict[str, dict[str, float]]:
    """The blocks' figures for each field, weighted by their held-back cells."""
    quality = {}
    for name in dict.fromkeys(name for block in settled for name in block.quality):
        figures = [block.quality[name] for block in settled if name in block.quality]
        cells = sum(figure["cells"] for figure in figures)
        quality[name] = {key: sum(f[key] * f["cells"] for f in figures) / cells for key in figures[0]} | {
            "cells": cells
        }
    return quality
