"""Fitting the regimes to a sample, and carrying on from the model before."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gapweave.cluster.drivers.fuzzy import FuzzyFit, fit_fuzzy
from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.rows import field_means
from gapweave.config.regimes import ClusterConfig, ReclusterConfig
from gapweave.panel import Field, Floats, Ints, Panel
from gapweave.regimes.count import Start, automatic_start, fixed_start
from gapweave.regimes.density import fit_density
from gapweave.regimes.identity import Earlier, trace_lineage
from gapweave.regimes.model import Cores, Event, Memory, RegimeModel, Regimes
from gapweave.regimes.pool import as_memory, pooled, take
from gapweave.regimes.scaling import Scaling

Method = Literal["cmfa", "ocs"]

_STEPS = 100
_REMEMBERED_ROWS = 4_096
_FEWEST_ROWS = 2_000  # a smaller sample is made up with the newest remembered rows
_HISTORY_KEPT, _DORMANT_KEPT = 1_000, 200
_SAME_CLUSTER = 0.7  # of the rows in either of two clusters are in both


def fit_regimes(
    sample: Panel, previous: RegimeModel | None, cluster: ClusterConfig, recluster: ReclusterConfig
) -> RegimeModel:
    """The regimes of a sample of recent rows, under the ids that they had in `previous`."""
    return fit_rows(as_memory(sample), sample.fields, previous, cluster, recluster.method)


def _blank_model(scaling: Scaling) -> RegimeModel:
    points, numbers = np.empty((0, len(scaling.middle))), np.empty(0, np.int64)
    return RegimeModel(
        scaling,
        Regimes(numbers, np.empty(0, bool), points, points, np.empty(0), numbers),
        Cores(points, numbers, np.empty(0)),
        Memory(np.empty((0, len(scaling.fields))), numbers, numbers),
        fuzziness=2.0,
        divided=False,
        next_id=0,
        next_density_id=0,
        history=(),
        energy_trace=np.empty(0),
    )


def fit_rows(
    new: Memory,
    fields: Sequence[Field],
    previous: RegimeModel | None,
    cluster: ClusterConfig,
    method: Method,
    fewest_rows: int = _FEWEST_ROWS,
) -> RegimeModel:
    # The scaling looks further back than the regimes, so a spell in one regime does not magnify its noise.
    scaling, pool, fresh = pooled(new, fields, previous)
    model = previous.rescaled(scaling) if previous else _blank_model(scaling)
    if not len(pool.time):  # no number has been seen yet: one regime, with no fields
        nowhere, now = np.empty((1, 0)), new.time.max(initial=0, keepdims=True)
        only = Regimes(np.zeros(1, np.int64), np.ones(1, bool), nowhere, nowhere, np.ones(1), now)
        birth = Event(int(now[0]), "birth", 0)
        everywhere = Cores(nowhere, only.ids, np.ones(1))
        return previous or replace(
            model, regimes=only, cores=everywhere, next_id=1, next_density_id=1, history=(birth,)
        )
    rng = np.random.default_rng(cluster.seed % 2**63)
    recent = take(pool, slice(max(fresh, fewest_rows)))
    features = scaling.features_of(recent.values, scaling.fields)
    known = model.centre_features[model.active]
    if cluster.k == "auto":
        kind, known_kind = scaling.kind_of(features), scaling.kind_of(known)
        starts = [
            automatic_start(
                features[kind == own],
                recent.entity[kind == own],
                known[known_kind == own],
                model.divided,
                rng,
            )
            for own in np.unique(kind)
        ]
        start = Start(np.vstack([part.centres for part in starts]), any(part.divided for part in starts))
    else:
        start = fixed_start(features, cluster.k, known, rng)

    # The usual exponent of 2 draws centres towards each other, and with many fields all onto the mean.
    fuzziness = 1 + min(0.2, 2 / features.shape[1])
    fit = _fit_from(
        features, start.centres, method, fuzziness, rng, keep=cluster.k == "auto" or len(known) == cluster.k
    )
    used, labels = np.unique(fit.memberships.argmax(axis=1), return_inverse=True)
    model = _with_regimes(model, fit.model.centres[used], features, labels, recent.time)
    kept = np.sort(rng.permutation(len(pool.time))[:_REMEMBERED_ROWS])
    model = replace(
        model,
        memory=take(pool, kept),
        fuzziness=fuzziness,
        divided=start.divided,
        energy_trace=fit.energy_trace,
    )
    return fit_density(model, features, labels, recent.time, rng)


def _fit_from(
    features: Floats, start: Floats, method: Method, m: float, rng: np.random.Generator, keep: bool
) -> FuzzyFit:
    """The least energy may lie in giving up a small regime to halve a large one. `keep` prevents that."""
    before = nearest_centres(features, start).labels
    attempts: list[tuple[Method, int]] = [(method, _STEPS), ("ocs", _STEPS), ("ocs", 2)]
    for how, steps in dict.fromkeys(attempts):
        fit = fit_fuzzy(features, start, method=how, m=m, tol=1e-6, max_iter=steps, seed=rng)
        both = np.zeros((len(start), len(start)))
        np.add.at(both, (before, fit.memberships.argmax(axis=1)), 1)
        either = both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both
        if not keep or (both >= _SAME_CLUSTER * np.maximum(either, 1)).any(axis=1).all():
            break
    return fit


def _with_regimes(
    model: RegimeModel, centres: Floats, features: Floats, labels: Ints, time: Ints
) -> RegimeModel:
    """The model with these clusters as its active regimes."""
    scaling, old = model.scaling, model.regimes
    with np.errstate(invalid="ignore", divide="ignore"):
        radii = np.sqrt(np.nansum(np.where(scaling.spread > 0, old.spreads / scaling.spread, 0) ** 2, axis=1))
    earlier = Earlier(old.ids, old.active, scaling.scale(old.points), radii)
    lineage = trace_lineage(earlier, centres, features, labels, model.next_id)

    members = [labels == label for label in range(len(centres))]
    variances = np.array(
        [field_means((features[rows] - centre) ** 2) for rows, centre in zip(members, centres, strict=True)]
    )
    points = np.where(np.isnan(variances), np.nan, scaling.unscale(centres))
    for new, index in np.argwhere(lineage.ids[:, None] == old.ids):
        points[new] = np.where(np.isnan(points[new]), old.points[index], points[new])
    active = Regimes(
        lineage.ids,
        np.ones(len(centres), bool),
        points,
        np.sqrt(variances) * scaling.spread,
        np.bincount(labels).astype(np.float64),
        np.array([time[rows].max() for rows in members]),
    )
    merged = [regime for kind, regime, _ in lineage.changes if kind == "merge"]
    resting = ~np.isin(old.ids, [*lineage.ids, *merged])
    resting[np.argsort(np.where(resting, -old.last_seen, np.inf), kind="stable")[_DORMANT_KEPT:]] = False
    dormant = old._replace(active=np.zeros_like(old.active), rows=np.zeros_like(old.rows))
    together = [np.concatenate([a, d[resting]]) for a, d in zip(active, dormant, strict=True)]
    regimes = Regimes._make(column[np.argsort(together[0])] for column in together)

    def when(kind: str, regime: int) -> int:
        if kind == "retirement":
            return int(old.last_seen[old.ids == regime][0])
        if kind in ("merge", "split"):
            return int(time.max())
        # A stray row or two must not date a regime.
        times = np.sort(time[members[lineage.ids.tolist().index(regime)]])
        return int(times[len(times) // 100])

    events = sorted(Event(when(*change[:2]), *change) for change in lineage.changes)
    return replace(
        model,
        regimes=regimes,
        next_id=max(model.next_id, int(lineage.ids.max()) + 1),
        history=(*model.history, *events)[-_HISTORY_KEPT:],
    )
