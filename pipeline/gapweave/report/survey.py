"""What the report shows of the whole fused table, gathered a row group at a time in bounded memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.arrow import LATEST, among, codes_of, conform, micros
from gapweave.columns import NOISE, STATE
from gapweave.health.recent import IMPUTED_ONLY, OBSERVED_ONLY, value_columns
from gapweave.panel import Floats, Ints, Mask
from gapweave.store import Store
from gapweave.store.fused import Fused

_BINS = 504
_MOST_ENTITIES = 30
_SAMPLE_CELLS, _SAMPLE_ROWS = 2_000_000, 6_000
_LATEST_OUTLIERS = 1_000
_STRAYS = 0.002  # of rows at either end, which are not drawn if they would squeeze the rest into a corner
_LABELS = ["stage", "cluster", "density_cluster"]


class Bins(NamedTuple):
    """Equal spans of whole windows."""

    start: int
    end: int
    width: int

    @property
    def edges(self) -> Ints:
        return np.append(np.arange(self.start, self.end, self.width), self.end)


class Survey:
    """Counts over time end in an axis of bins. Each shown entity has a line, and the rest share one."""

    def __init__(
        self, store: Store, entities: list[str], shown: list[str], bins: Bins, empty: pa.Table
    ) -> None:
        self.fields, self.step = store.field_rules(), _step(store)
        self.entities, self.shown, self.bins = entities, shown, bins
        self.rows = self.settled_rows = self.labelled_rows = self.outlier_rows = 0
        self.observed_cells = self.filled_cells = 0
        count = len(bins.edges) - 1
        self.regimes_by_line: dict[int, Ints] = {}  # by id: rows with a measurement
        self.rows_by_bin, self.outliers_by_bin = np.zeros((2, count), np.int64)
        self.observed_by_field = np.zeros((len(self.fields), count), np.int64)
        self.observed_by_line = np.zeros((len(shown) + 1, count), np.int64)
        self.first_observed = np.full((len(self.fields), len(entities)), LATEST)
        self.sample = empty  # labelled rows with a measurement, drawn evenly
        self.latest_outliers = empty  # the newest first

    def unmeasured(self) -> tuple[Floats, Floats]:
        """For shown entities and for fields, the share of cells with no measurement since a series began."""
        edges = self.bins.edges

        def share(observed: Ints, firsts: Ints) -> Floats:
            began = np.sort(np.maximum(firsts[firsts < LATEST] - edges[0], 0)) // self.step
            windows = (edges - edges[0]) // self.step
            count = np.searchsorted(began, windows)
            due = np.diff(count * windows - np.append(0, began.cumsum())[count])
            return np.asarray(1 - observed / np.where(due, due, np.nan))

        place = {name: index for index, name in enumerate(self.entities)}
        of_entities = zip(self.observed_by_line, (place[name] for name in self.shown), strict=False)
        return (
            np.array([share(observed, self.first_observed[:, entity]) for observed, entity in of_entities]),
            np.array(list(map(share, self.observed_by_field, self.first_observed))),
        )


def survey_of(store: Store, notable: Sequence[str] = ()) -> Survey | None:
    """None if there are no rows. Of a large fleet, `notable` entities are shown first."""
    fused, fields = Fused(store), store.field_rules()
    rows, entities, times = _census(fused)
    if not rows:
        return None
    bins = _bins(times, _step(store))
    spaced = [entities[at] for at in np.linspace(0, len(entities) - 1, _MOST_ENTITIES).astype(int)]
    if len(entities) > _MOST_ENTITIES:
        spaced = [
            *[name for name in dict.fromkeys(notable) if name in entities][: _MOST_ENTITIES // 2],
            *spaced,
        ]
    shown = sorted(list(dict.fromkeys(spaced))[:_MOST_ENTITIES])
    columns = [*value_columns(fields), *_LABELS]
    empty = fused.schema.empty_table().select(columns)
    survey = Survey(store, entities, shown, bins, empty)
    random = np.random.default_rng(0)
    chance = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(fields), 1)) / rows
    samples, place = [empty], {name: index for index, name in enumerate(entities)}
    for group in fused.groups(columns):
        informative = _count(survey, group, place)
        samples.append(
            conform(group.filter(informative & (random.random(len(group)) < chance)), empty.schema)
        )
        if len(odd := group.filter(pc.equal(group["density_cluster"], NOISE))):
            newest = pa.concat_tables([survey.latest_outliers, conform(odd, empty.schema)])
            order = [("time", "descending"), ("entity", "ascending")]
            survey.latest_outliers = newest.take(pc.sort_indices(newest, order)[:_LATEST_OUTLIERS])
    survey.sample = pa.concat_tables(samples).combine_chunks()
    return survey


def _step(store: Store) -> int:
    return int(store.intake_state()["settings"]["window"])


def _census(fused: Fused) -> tuple[int, list[str], Ints]:
    """The number of rows, the entities, and four times: the first, the bounds without strays, the last."""
    entities: set[str] = set()
    marks, weights = [], []
    for group in fused.groups(["entity", "time"]):
        codes, words = codes_of(group["entity"])
        entities.update(words.take(np.flatnonzero(np.bincount(codes))).to_pylist())
        time = np.sort(micros(group["time"]))
        at = np.unique(np.linspace(0, len(time) - 1, 1_000).astype(int))
        marks.append(time[at])
        weights.append(np.full(len(at), len(time) / len(at)))
    if not marks:
        return 0, [], np.zeros(0, np.int64)
    weight = np.concatenate(weights)
    times = np.quantile(
        np.concatenate(marks), [0, _STRAYS, 1 - _STRAYS, 1], weights=weight, method="inverted_cdf"
    )
    return round(weight.sum()), sorted(entities), times


def _bins(times: Ints, step: int) -> Bins:
    first, early, late, last = map(int, times)
    usual = late - early + 12 * step
    start, end = (
        (early if early - first > usual / 2 else first),
        (late if last - late > usual / 2 else last) + step,
    )
    return Bins(start, end, -((start - end) // (step * _BINS)) * step)


def _count(survey: Survey, group: pa.Table, place: dict[str, int]) -> Mask:
    """Add a row group to the counts, and say which of its rows have both a regime and a measurement."""
    codes, words = codes_of(group["entity"])
    names, line_of = words.to_pylist(), {name: index for index, name in enumerate(survey.shown)}
    entity = np.array([place.get(name, 0) for name in names])[codes]
    line = np.array([line_of.get(name, len(line_of)) for name in names])[codes]
    time, (start, end, width) = micros(group["time"]), survey.bins
    drawn = (time >= start) & (time < end)
    at, (lines, bins) = np.where(drawn, (time - start) // width, 0), survey.observed_by_line.shape
    cell, measurements = line * bins + at, np.zeros(len(group), np.int64)
    have = set(group.schema.names)
    for index, field in enumerate(survey.fields):
        if field.name in have:
            seen = among(group[field.name + STATE], OBSERVED_ONLY)
            measurements += seen
            survey.filled_cells += int(among(group[field.name + STATE], IMPUTED_ONLY).sum())
            seen &= drawn
            survey.observed_by_field[index] += np.bincount(at[seen], minlength=bins)
            np.minimum.at(survey.first_observed[index], entity[seen], time[seen])
    np.add.at(survey.observed_by_line.reshape(-1), cell, measurements * drawn)
    regime = micros(group["cluster"])
    informative: Mask = (regime >= 0) & (measurements > 0)
    for number in np.unique(regime[informative]).tolist():
        found = np.bincount(cell[informative & drawn & (regime == number)], minlength=lines * bins)
        survey.regimes_by_line[number] = survey.regimes_by_line.get(number, 0) + found.reshape(lines, bins)
    outlier = micros(group["density_cluster"]) == NOISE
    survey.outliers_by_bin += np.bincount(at[drawn & outlier], minlength=bins)
    survey.outlier_rows += int(outlier.sum())
    survey.rows_by_bin += np.bincount(at[drawn], minlength=bins)
    survey.rows += len(group)
    survey.observed_cells += int(measurements.sum())
    survey.labelled_rows += int((regime >= 0).sum())
    survey.settled_rows += int(among(group["stage"], frozenset(["settled"])).sum())
    return informative
