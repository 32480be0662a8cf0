"""Labelling rows as they close: mini-batch K-Means for regimes, and online DBSCAN for outliers."""

from dataclasses import replace

import numpy as np

from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.minibatch import MiniBatchState
from gapweave.cluster.drivers.window import DensityWindow
from gapweave.columns import NOISE
from gapweave.config.regimes import ClusterConfig
from gapweave.panel import (
    Arrays,
    Field,
    Floats,
    Ints,
    Labels,
    Mask,
    Panel,
    nest,
    pack_json,
    unnest,
    unpack_json,
)
from gapweave.regimes.assign import nearest_regimes
from gapweave.regimes.density import MIN_SAMPLES, SAMPLE_ROWS, CoreSet, fit_density
from gapweave.regimes.fit import fit_rows
from gapweave.regimes.model import Memory, RegimeModel
from gapweave.regimes.pool import as_memory, join, pooled, take
from gapweave.regimes.scaling import names, pick
from gapweave.regimes.spikes import without_spikes

WARM_UP_ROWS = 256
# A mini-batch is a quarter of the rows since the last hand-over, within these bounds, so a slow stream learns
# soon and a fast one cheaply. It is learnt from through a random sample of the smaller size.
_SMALLEST_BATCH, _LARGEST_BATCH = 256, 4_096
# Until a model is handed over, the pass refits its own as the stream grows: often at first, then seldom.
_EARLY_GROWTH, _LATER_GROWTH = 4, 32
_REFIT_ROWS = 3_072  # the recent ones, made up with remembered ones
_BATCHES_BETWEEN_CHECKS = 6  # of the scaling
_YOUNG_FIELD = (0, 1, 2, 4, 8)  # mini-batches after a field comes, at which it is measured afresh
_CENTRE_MEMORY = 256  # sampled rows


class _Tracker:
    """A model, with its centres and its dense regions following the stream."""

    def __init__(
        self, model: RegimeModel, kmeans: MiniBatchState, window: DensityWindow, density_ids: dict[int, int]
    ) -> None:
        self.model, self.kmeans, self.window = model, kmeans, window
        self.density_ids = density_ids  # by the window's own id for each cluster
        self._published = CoreSet(model.core_features, model.cores.ids, model.cores.reach)
        self._homes = self._published.label(model.centre_features)  # the density cluster at each centre
        self._publish()

    @classmethod
    def of(cls, model: RegimeModel) -> "_Tracker":
        centres = model.scaling.scale(model.regimes.points[model.active])
        kmeans = MiniBatchState.at(centres, model.regimes.rows[model.active], _CENTRE_MEMORY)
        return cls(model, kmeans, DensityWindow(model.eps, MIN_SAMPLES, SAMPLE_ROWS, centres.shape[1]), {})

    def _publish(self) -> None:
        model, core = self.model, self.window.core
        self._centres = model.centre_features.copy()
        self._centres[model.active] = np.nan_to_num(self.kmeans.centres)
        points, own = self.window.rows[core], self.window.core_ids[core]
        known = self._published.label(points)
        # A cluster of the window takes the id of the model's cluster that it touches, and drifts with it.
        next_id = max([model.next_density_id - 1, *self.density_ids.values()]) + 1
        ids = np.empty_like(own)
        for cluster in np.unique(own).tolist():
            if len(touched := known[(own == cluster) & (known != NOISE)]):
                self.density_ids[cluster] = int(np.bincount(touched).argmax())
            elif cluster not in self.density_ids:
                self.density_ids[cluster], next_id = next_id, next_id + 1
            ids[own == cluster] = self.density_ids[cluster]
        self._cores = CoreSet(
            np.vstack([model.core_features, points]),
            np.append(model.cores.ids, ids),
            np.append(model.cores.reach, np.full(len(ids), self.window.eps)),
        )

    def label(self, observed: Floats, completed: Floats) -> tuple[Ints, Floats, Ints]:
        """Each row's index among the model's regimes, its membership, and its density cluster."""
        regime, membership = nearest_regimes(self.model, self._centres, observed, completed)
        return regime, membership, self._cores.label(completed, observed)

    def learn(self, features: Floats) -> None:
        features = features[~np.isnan(features).all(axis=1)]
        if not len(features):
            return
        regime, _, density = self.label(features, features)
        self.window.slide(np.where(np.isnan(features), self._centres[regime], features))
        # Outliers, and rows of a regime that is dormant or has no id yet, would drag an active centre away.
        home = self._homes[regime]
        ordinary = self.model.active[regime] & (density != NOISE) & ((density == home) | (home == NOISE))
        if ordinary.any():
            self.kmeans.learn(features[ordinary])
        self._publish()

    def current(self) -> RegimeModel:
        points = self.model.regimes.points.copy()
        moved = self.model.scaling.unscale(self.kmeans.centres)
        points[self.model.active] = np.where(self.kmeans.weights > 0, moved, np.nan)
        return replace(self.model, regimes=self.model.regimes._replace(points=points))


class LiveLabeller:
    """Labels depend on the rows and on where models were adopted, never on how rows were cut into calls."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self._config = cluster
        self._tracker: _Tracker | None = None
        self._fields: list[Field] = []
        self._recent = Memory(np.empty((0, 0)), np.empty(0, np.int64), np.empty(0, np.int64))  # sampled rows
        self._adopted = False
        self._batches = 0
        self._field_came = -_YOUNG_FIELD[-1]  # the mini-batch that last brought a new field
        self._rows = 0  # in full mini-batches since the last hand-over
        self._next_refit = WARM_UP_ROWS
        self._open_batch()

    def _open_batch(self, filled: int = 0) -> None:
        size = min(max(self._rows // 4, _SMALLEST_BATCH), _LARGEST_BATCH)
        self._sampled: Mask = self._random().permutation(size) < _SMALLEST_BATCH
        self._filled = filled

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._config.seed % 2**63, self._batches])

    def label(self, panel: Panel, completed: Floats) -> Labels:
        """Label each row by the model as of the last full mini-batch. `completed` has the gaps filled."""
        labels = Labels(np.full(len(panel), -1), np.full(len(panel), np.nan), np.full(len(panel), -2))
        if list(panel.fields) != self._fields:
            widened = pick(self._recent.values, names(self._fields), names(panel.fields))
            self._fields, self._recent = list(panel.fields), self._recent._replace(values=widened)
        start = 0
        while start < len(panel):
            sampled = self._sampled[self._filled : self._filled + len(panel) - start]
            part = slice(start, start + len(sampled))
            if tracker := self._tracker:
                views = (
                    tracker.model.scaling.features_of(v[part], panel.fields)
                    for v in (panel.values, completed)
                )
                regime, labels.membership[part], labels.density[part] = tracker.label(*views)
                labels.cluster[part] = tracker.model.ids[regime]
            self._recent = join(self._recent, as_memory(panel.take(start + np.flatnonzero(sampled))))
            start, self._filled = part.stop, self._filled + len(sampled)
            if self._filled == len(self._sampled):
                self._close_batch()
        return labels

    def _close_batch(self) -> None:
        self._rows, self._batches = self._rows + self._filled, self._batches + 1
        self._recent = take(self._recent, slice(-SAMPLE_ROWS, None))
        batch = self._recent.values[-_SMALLEST_BATCH:]
        seen = np.flatnonzero(~np.isnan(batch).all(axis=0))
        observed = {self._fields[column].name for column in seen.tolist()}
        model = self._tracker.model if self._tracker else None
        if model is None or not model.fields or (not self._adopted and self._rows >= self._next_refit):
            self._next_refit = self._rows * (_EARLY_GROWTH if self._rows < _REFIT_ROWS else _LATER_GROWTH)
            self._tracker = _Tracker.of(
                fit_rows(self._calm(), self._fields, self.model(), self._config, "ocs", _REFIT_ROWS)
            )
        else:
            if observed - set(names(model.fields)):
                self._field_came = self._batches
            young = self._batches - self._field_came in _YOUNG_FIELD
            if young or self._batches % _BATCHES_BETWEEN_CHECKS == 0:
                self._follow_scaling(always=young)
        if self._tracker:
            self._tracker.learn(self._tracker.model.scaling.features_of(batch, self._fields))
        self._open_batch()

    def _calm(self) -> Memory:
        recent = self._recent
        return recent._replace(values=without_spikes(recent.values, recent.entity, recent.time))

    def _follow_scaling(self, always: bool) -> None:
        """Measure the scaling again, and change over if the one in use has become a poor fit."""
        assert self._tracker
        model = self._tracker.current()
        scaling, pool, _ = pooled(self._calm(), self._fields, model)
        if always or not scaling.resembles(model.scaling):
            model, features = model.rescaled(scaling), scaling.features_of(pool.values, scaling.fields)
            regimes = nearest_centres(features, model.centre_features[model.active]).labels
            self._tracker = _Tracker.of(fit_density(model, features, regimes, pool.time, self._random()))

    def model(self) -> RegimeModel | None:
        """The regimes as the stream has moved them; None during the warm-up."""
        return self._tracker.current() if self._tracker else None

    def adopt(self, model: RegimeModel) -> None:
        """Label by this model from the next row on."""
        self._tracker, self._adopted, self._rows = _Tracker.of(model), True, 0
        self._open_batch()

    def snapshot(self) -> Arrays:
        tracker = self._tracker
        fields = [tuple(field) for field in self._fields]
        facts = [
            fields,
            self._adopted,
            self._batches,
            self._field_came,
            self._rows,
            self._next_refit,
            self._filled,
        ]
        arrays = {"facts": pack_json(facts), **nest("recent", self._recent._asdict())}
        if tracker:
            arrays |= nest("model", tracker.model.to_arrays()) | nest("kmeans", tracker.kmeans.to_arrays())
            arrays |= nest("window", tracker.window.to_arrays())
            arrays["density_ids"] = pack_json(list(tracker.density_ids.items()))
        return arrays

    def restore(self, arrays: Arrays) -> None:
        fields, self._adopted, self._batches, self._field_came, self._rows, self._next_refit, filled = (
            unpack_json(arrays["facts"])
        )
        self._fields, self._recent = [Field(*field) for field in fields], Memory(**unnest("recent", arrays))
        self._open_batch(filled)
        self._tracker = None
        if "density_ids" in arrays:
            self._tracker = _Tracker(
                RegimeModel.from_arrays(unnest("model", arrays)),
                MiniBatchState.from_arrays(unnest("kmeans", arrays)),
                DensityWindow.from_arrays(unnest("window", arrays)),
                dict(unpack_json(arrays["density_ids"])),
            )
