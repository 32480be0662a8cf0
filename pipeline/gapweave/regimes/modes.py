"""Groups of rows with a gap between them.

K-Means cuts the rows into many pieces, and two pieces are joined unless the rows thin out on the line between
them. Unlike a silhouette, this finds one group as readily as thirty, and a small group beside large ones.
"""

from itertools import combinations

import numpy as np

from gapweave._kernels.regimes import along_and_across
from gapweave.cluster.drivers.lloyd import lloyd, nearest_centres
from gapweave.cluster.drivers.rows import field_means
from gapweave.cluster.drivers.starts import start_centres
from gapweave.panel import Floats, Ints, Mask

_PIECES = (24, 96)  # the second if the first turns out to be too few
_ROWS_IN_PIECE = 12
_SMALLEST_SHARE, _FEWEST_ROWS = 0.005, 8
_CLOSEST = 0.1  # in features; nearer groups are one, however tight
_BINS = 16  # between two centres; rows are counted over a quarter of that
# A gap is (the most that the valley may be of the lower peak, the standard errors between the two).
# Regimes that are already known need less of one, so that a borderline pair does not flicker.
_NEW_GAP, _KNOWN_GAP = (0.5, 3.5), (0.7, 1.5)
_PLAIN_GAP, _FIELD_BINS = (0.05, 6.0), 64
_STRADDLING = 0.1  # of all rows lie across such a gap from most of their group


def _dithered(rows: Floats, rng: np.random.Generator) -> Floats:
    """The rows, with the gaps between a coarse sensor's steps filled in. A few states are left apart."""
    steps = np.zeros(rows.shape[1])
    for field, column in enumerate(rows.T):
        if len(levels := np.unique(column[~np.isnan(column)].round(9))) > 4:
            steps[field] = np.median(np.diff(levels))
    return rows + steps * rng.uniform(-0.5, 0.5, rows.shape)


def _valleys(counts: Floats, depth: float, certainty: float) -> Mask:
    peak = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    errors = np.sqrt(2 * peak + 0.75) - np.sqrt(2 * counts + 0.75)  # Anscombe's transform of two counts
    valleys: Mask = (counts < depth * peak) & (errors > certainty)
    return valleys


class _Groups:
    def __init__(self, rows: Floats, known: Floats, plain: bool) -> None:
        self._rows, self._known, self._plain = rows, known, plain
        self._columns = np.ascontiguousarray(rows.T)
        self._along, self._across = np.empty((2, len(rows)))
        self.members: dict[int, Ints] = {}
        self.centres: dict[int, Floats] = {}
        self._was: dict[int, int] = {}  # the nearest known regime
        self._added = 0

    def add(self, members: Ints) -> int:
        group = self._added = self._added + 1
        self.members[group] = members
        self.centres[group] = centre = np.nan_to_num(field_means(self._rows[members]))
        self._was[group] = int(((self._known - centre) ** 2).sum(axis=1).argmin()) if len(self._known) else 0
        return group

    def remove(self, group: int) -> Ints:
        del self.centres[group]
        return self.members.pop(group)

    def distance(self, one: int, other: int) -> float:
        offset = self.centres[one] - self.centres[other]
        return float(np.sqrt(offset @ offset))

    def has_gap(self, one: int, other: int) -> bool:
        if self.distance(one, other) < _CLOSEST:
            return False
        along, across = self._along, self._across
        along_and_across(self._columns, self.centres[one], self.centres[other], along, across)
        # Every row near the line counts, or the rows of a third piece would leave a false gap between these.
        width = 0.0
        for group in (one, other):
            own = across[self.members[group]]
            if len(own := np.sort(own[np.isfinite(own)])):
                width = max(width, own[len(own) * 3 // 4])
        place = (along[across <= width + 1e-9] + 0.5) * _BINS
        binned = np.bincount(place[(place >= 0) & (place < 2 * _BINS)].astype(np.int64), minlength=2 * _BINS)
        counts = np.convolve(binned, np.ones(_BINS // 4), "valid")
        gap = _NEW_GAP if self._was[one] == self._was[other] else _KNOWN_GAP
        return bool(_valleys(counts, *(_PLAIN_GAP if self._plain else gap))[_BINS // 2 : -(_BINS // 2)].any())

    def join(self) -> None:
        """Join the closest two groups with no gap between them, until there are none."""
        untried = {pair: self.distance(*pair) for pair in combinations(self.centres, 2)}
        while untried:
            pair = min(untried, key=untried.__getitem__)
            del untried[pair]
            if not self.has_gap(*pair):
                untried = {p: far for p, far in untried.items() if p[0] not in pair and p[1] not in pair}
                joined = self.add(np.concatenate([self.remove(group) for group in pair]))
                untried |= {(g, joined): self.distance(g, joined) for g in self.centres if g != joined}


def _joined(rows: Floats, labels: Ints, known: Floats, plain: bool) -> Floats:
    """The centres of the groups that these pieces make up, less those too small to be a regime."""
    groups = _Groups(rows, known, plain)
    for label in np.unique(labels):
        groups.add(np.flatnonzero(labels == label))
    groups.join()
    sizes = {group: len(members) for group, members in groups.members.items()}
    least = min(max(_FEWEST_ROWS, _SMALLEST_SHARE * len(rows)), max(sizes.values()))
    return np.array([groups.centres[group] for group, size in sizes.items() if size >= least])


def find_modes(rows: Floats, known: Floats, rng: np.random.Generator, plain: bool = False) -> Floats:
    """The groups' centres. `known` holds those of earlier regimes. `plain` gaps are all but empty."""
    rows = _dithered(rows, rng)
    centres = _modes(rows, known, rng, plain)
    # Beside fields of pure noise, pieces are wide enough to bridge a gap that one field shows plainly.
    labels = nearest_centres(rows, centres).labels
    levels = max((_levels(column) for column in rows.T), key=lambda levels: _straddling(labels, levels))
    if _straddling(labels, levels) < _STRADDLING:
        return centres
    return np.vstack([_modes(rows[levels == level], known, rng, plain) for level in range(levels.max() + 1)])


def _levels(column: Floats) -> Ints:
    """Which of a field's plainly separate levels each value is at; -1 for a gap."""
    seen = column[~np.isnan(column)]
    low, high = np.quantile(seen, [0.01, 0.99]) if len(seen) else (0.0, 0.0)
    counts, edges = np.histogram(seen, _FIELD_BINS, (low, max(high, low + _CLOSEST * _FIELD_BINS / 4)))
    valleys = _valleys(np.convolve(counts, np.ones(3), "same"), *_PLAIN_GAP)
    starts, ends = np.flatnonzero(np.diff(valleys, prepend=False, append=False)).reshape(-1, 2).T
    return np.where(np.isnan(column), -1, np.searchsorted((edges[starts] + edges[ends]) / 2, column))


def _straddling(labels: Ints, levels: Ints) -> float:
    table = np.zeros((labels.max() + 1, levels.max() + 2))
    np.add.at(table, (labels, levels + 1), levels >= 0)
    return float((table.sum() - table.max(axis=1).sum()) / len(labels))


def _modes(rows: Floats, known: Floats, rng: np.random.Generator, plain: bool) -> Floats:
    if (most := len(rows) // _ROWS_IN_PIECE) < 2:
        return field_means(rows)[None]
    for pieces in _PIECES:
        labels = lloyd(rows, start_centres(rows, min(pieces, most), rng), max_iter=5).labels
        centres = _joined(rows, labels, known, plain)
        if pieces >= min(3 * len(centres), most):
            break
    # A faint group's centre may wander off and halve its neighbour, so the gaps must outlast K-Means too.
    while len(fewer := _joined(rows, lloyd(rows, centres).labels, known, plain)) < len(centres):
        centres = fewer
    return fewer
