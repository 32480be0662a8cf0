"""The report's charts for notebooks. Each draws on `ax`, or on a new pyplot figure, and gives its axes."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import is_valid_linkage

from gapweave.arrow import EARLIEST, LATEST, among, micros
from gapweave.errors import InputError
from gapweave.frames import is_frame, to_arrow
from gapweave.health.recent import normalised, numeric_fields, window_of
from gapweave.health.wording import listed
from gapweave.panel import Field, Floats, Ints
from gapweave.report.clusters import Key, as_clustered, draw_dendrogram, draw_silhouette, regime_keys
from gapweave.report.series import draw_series
from gapweave.report.style import regime_colours
from gapweave.report.survey import survey_of
from gapweave.store.fused import Moment, micros_of, read
from gapweave.store.store import Store, opened
from gapweave.text import one_line

_MOST_ROWS = 10_000  # a silhouette's time grows with the square of the rows


def plot_silhouette(data: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each cluster's silhouette values, with a line at their mean.

    `data` is a store, or rows (which may have gaps) with their `labels`. Of many rows, a sample is drawn.
    """
    if _is_store(data):
        rows, numbers, keys = _sample_of(data)
    else:
        from gapweave.cluster.inputs import read_table

        rows = read_table(data).rows
        numbers, keys = _keyed(labels, len(rows))
        if len(rows) > _MOST_ROWS:
            some = np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False)
            rows, numbers = rows[some], numbers[some]
    if (count := len(np.unique(numbers))) < 2:
        raise InputError(f"A silhouette compares clusters, so it needs 2 or more. These rows have {count}.")
    ax = ax or _new_axes(6.5, 4.5)
    draw_silhouette(ax, rows, numbers, keys)
    return ax


def plot_dendrogram(data: Any, labels: Any = None, *, linkage: str = "ward", ax: Axes | None = None) -> Axes:
    """The last 30 branches of a merge tree, each with a bar that shows its rows' labels.

    `data` is a store, a fitted `Agglomerative`, a SciPy linkage matrix, or rows to join by `linkage`.
    """
    from gapweave.cluster.agglomerative import Agglomerative

    keys: dict[int, Key] = {}
    numbers = leaf_of = None
    if _is_store(data):
        data, numbers, keys = _sample_of(data)
    if _is_linkage(data):
        matrix, count = data, len(data) + 1
    else:
        tree = data if isinstance(data, Agglomerative) else Agglomerative(1, linkage).fit(data)
        if not hasattr(tree, "linkage_matrix_"):
            raise InputError("This Agglomerative has no tree yet. Call its fit first.")
        matrix, leaf_of, count = tree.linkage_matrix_, tree.leaf_of_, len(tree.leaf_of_)
        labels = tree.labels_ if labels is None and tree is data else labels
    if not len(matrix):
        raise InputError("A dendrogram needs 2 rows or more, and got 1.")
    if labels is not None:
        numbers, keys = _keyed(labels, count)
    ax = ax or _new_axes(7.5, 4.5)
    draw_dendrogram(ax, matrix, numbers, keys, leaf_of)
    return ax


def plot_series(
    data: Any,
    field: str,
    entity: str | None = None,
    *,
    start: Moment = None,
    end: Moment = None,
    ax: Axes | None = None,
) -> Axes:
    """One field of one entity, with fills and their 90% intervals set apart from measurements.

    `data` is a store, or a frame from `read` or `impute` whose keys are called `time` and `entity`.
    """
    if _is_store(data):
        store = opened(data)
        fields = {rule.name: rule for rule in store.field_rules()}
        _require_field(field, list(fields))
        rows = read(store, entities=entity, start=start, end=end, fields=field)
        rule, step = fields[field], store.intake_state()["settings"]["window"]
    elif is_frame(data):
        rows = to_arrow(data)
        if "entity" not in rows.schema.names:
            rows = rows.append_column("entity", [np.full(len(rows), entity or "")])
        rows = normalised(rows)
        _require_field(field, numeric_fields(rows))
        time = micros(rows["time"])
        wanted = (time >= micros_of(start, "start", EARLIEST)) & (time < micros_of(end, "end", LATEST))
        if entity is not None:
            wanted &= among(rows["entity"], frozenset([str(entity)]))
        rows = rows.filter(wanted).sort_by("time")
        rule, step = Field(field), window_of(rows)
    else:
        raise InputError(f"plot_series needs a store or a frame, and got {type(data).__name__}.")
    names = rows["entity"].unique().to_pylist()
    if not names:
        raise InputError(f"No row has entity={entity!r}, start={start!r} and end={end!r}. Check them.")
    if len(names) > 1:
        raise InputError(f"There are {len(names):,} entities: {listed(names)}. Choose one with entity=.")
    ax = ax or _new_axes(10, 3.2)
    marks = draw_series(ax, rows, rule, step)
    ax.legend(handles=marks, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    ax.set_title(one_line(" · ".join(filter(None, (names[0], field)))), loc="left", parse_math=False)
    return ax


def _new_axes(width: float, height: float) -> Axes:
    from matplotlib import pyplot

    axes = pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _is_store(data: Any) -> bool:
    return isinstance(data, Store | str | Path)


def _is_linkage(data: Any) -> bool:
    shaped = isinstance(data, np.ndarray) and data.dtype == np.float64 and data.shape[1:] == (4,)
    return bool(shaped and len(data) and data[-1, 3] == len(data) + 1 and is_valid_linkage(data))


def _require_field(field: str, fields: list[str]) -> None:
    if field not in fields:
        raise InputError(f"There is no numeric field {field!r}. There are: {listed(fields, 30) or 'none'}.")


def _sample_of(location: Store | str | Path) -> tuple[Floats, Ints, dict[int, Key]]:
    store = opened(location)
    survey, model = survey_of(store), store.regimes()
    if not (survey and model and model.fields and len(survey.sample)):
        raise InputError(f"{store.folder.location} has no rows with a regime yet. Run `gapweave run CONFIG`.")
    return *as_clustered(survey.sample, model), regime_keys(
        [*model.ids.tolist(), *survey.regimes_by_line], {}
    )


def _keyed(labels: Any, count: int) -> tuple[Ints, dict[int, Key]]:
    """Labels as numbers. Regime ids keep the colours that the report gives them."""
    from gapweave.cluster.inputs import read_labels

    if labels is None:
        raise InputError("Rows need `labels`, one for each. Only a store brings its own.")
    numbers, _ = read_labels(labels, count, "labels")
    names = np.unique(np.asarray(labels)).tolist()
    ids = names if all(isinstance(name, int) for name in names) else range(len(names))
    colours = regime_colours(ids)
    return numbers, {number: Key(str(name), colours[ids[number]]) for number, name in enumerate(names)}
