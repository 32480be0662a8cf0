"""How well the regimes stand apart: silhouettes and the dendrogram."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from gapweave.arrow import micros
from gapweave.cluster.drivers.silhouette import silhouettes
from gapweave.health.recent import observed_values
from gapweave.panel import Floats, Ints
from gapweave.regimes.describe import regime_name
from gapweave.regimes.model import RegimeModel
from gapweave.report.style import INK, MUTED, name_ticks, regime_colours

_OUTLINE_POINTS = 200
_LEAVES = 30
_SAMPLE_ROWS = 3_000


class Key(NamedTuple):
    """How a regime appears everywhere."""

    name: str
    colour: str


def regime_keys(ids: Iterable[int], names: Mapping[int, str]) -> dict[int, Key]:
    return {regime: Key(regime_name(regime, names), colour) for regime, colour in regime_colours(ids).items()}


def as_clustered(sample: pa.Table, model: RegimeModel) -> tuple[Floats, Ints]:
    """Some of these fused rows as the regimes see them: scaled, without fills, and with their labels."""
    sample = sample.take(np.arange(0, len(sample), len(sample) // _SAMPLE_ROWS + 1))
    features = model.scaling.features_of(observed_values(sample, model.fields), model.fields)
    placed = ~np.isnan(features).all(axis=1)  # a row may hold only fields that are newer than the model
    return features[placed], micros(sample["cluster"])[placed]


def draw_silhouette(axes: Axes, rows: Floats, labels: Ints, keys: Mapping[int, Key]) -> float:
    """Draw each cluster's sorted silhouette values, and give their mean."""
    values = silhouettes(rows, labels)
    clusters, top, middles = np.unique(labels).tolist(), 0.0, []
    space = len(values) / max(40, 3 * len(clusters))
    for cluster in clusters:
        own = np.sort(values[labels == cluster])[::-1]
        edges = np.unique(np.linspace(0, len(own), _OUTLINE_POINTS).round().astype(int))
        outline = own[(edges[:-1] + edges[1:]) // 2]
        axes.stairs(outline, top + edges, orientation="horizontal", fill=True, color=keys[cluster].colour)
        middles.append(top + len(own) / 2)
        top += len(own) + space
    mean = float(values.mean())
    axes.axvline(mean, color=INK, linestyle="--", linewidth=1.1)
    above = axes.get_xaxis_transform()
    axes.text(mean, 1.01, f"mean {mean:.2f}", transform=above, ha="center", va="bottom")
    named = {middles[0]: keys[clusters[0]].name}
    for middle, cluster in zip(middles, clusters, strict=True):
        if middle - max(named) > top / 26:  # or the names would overlap
            named[middle] = keys[cluster].name
    name_ticks(axes.yaxis, list(named), list(named.values()))
    axes.set(xlim=(min(values.min(), 0) - 0.05, 1), ylim=(top, -space), xlabel="silhouette")
    return mean


def draw_dendrogram(
    axes: Axes, matrix: Floats, labels: Ints | None, keys: Mapping[int, Key], leaf_of: Ints | None = None
) -> None:
    """Draw the last merges of a SciPy linkage matrix. A bar under each branch shows its rows' labels.

    `leaf_of` gives each row's leaf, if the tree is of a summary.
    """
    tree = hierarchy.dendrogram(matrix, _LEAVES, "lastp", no_plot=True)
    for across, up in zip(tree["icoord"], tree["dcoord"], strict=True):
        axes.plot(across, up, color=MUTED, linewidth=1)
    places = 5 + 10 * np.arange(len(tree["leaves"]))
    height = float(matrix[:, 2].max()) or 1.0
    members = [_leaves_under(matrix, branch) for branch in tree["leaves"]]
    if leaf_of is not None:
        members = [np.flatnonzero(np.isin(leaf_of, leaves)) for leaves in members]
    depth = 0.0
    if labels is not None:
        depth, below = 0.1 * height, np.full(len(places), -0.012 * height)
        for cluster in np.unique(labels).tolist():
            shares = (
                np.array([np.sum(labels[rows] == cluster) / max(len(rows), 1) for rows in members]) * depth
            )
            some = shares > 0
            axes.bar(places[some], -shares[some], 8.5, below[some], color=keys[cluster].colour)
            below -= shares
    name_ticks(axes.xaxis, places, [f"{len(rows):,}" for rows in members], rotation=90, fontsize=7.5)
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= height])
    axes.set(xlim=(0, 10 * len(places)), ylim=(-1.2 * depth, 1.04 * height))
    axes.set(xlabel="rows in each branch", ylabel="distance at which branches join")


def _leaves_under(matrix: Floats, node: int) -> Ints:
    count, found, nodes = len(matrix) + 1, [], np.array([node])
    while len(nodes):
        found.append(nodes[nodes < count])
        nodes = matrix[nodes[nodes >= count] - count, :2].astype(np.int64).ravel()
    return np.concatenate(found)
