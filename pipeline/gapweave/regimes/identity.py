"""Which earlier regime each new cluster is."""

from typing import NamedTuple

import numpy as np

from gapweave.panel import Floats, Ints, Mask
from gapweave.regimes.model import Change

_INSIDE = 2.5  # standard deviations of a cluster, towards the earlier centre
_NEAR = 1.5  # radii of the earlier regime
_SAME_PLACE = 0.05  # in features, for regimes with no spread at all


class Earlier(NamedTuple):
    """The earlier regimes in order of id, in today's features."""

    ids: Ints
    active: Mask
    centres: Floats
    radii: Floats  # root mean square distance of their rows


class Lineage(NamedTuple):
    ids: Ints  # for each cluster
    changes: list[tuple[Change, int, int | None]]  # kind, regime, other


def _inside(centre: Floats, rows: Floats, offsets: Floats) -> Mask:
    """Whether each offset from a cluster's centre stays within the cloud of its rows."""
    distances = np.linalg.norm(offsets, axis=1)
    along = np.abs(np.nan_to_num(rows - centre) @ offsets.T) / np.maximum(distances, _SAME_PLACE)
    deviation = np.quantile(along, 0.8, axis=0) / 1.28  # as of a normal, but blind to stray rows
    inside: Mask = distances <= np.maximum(_INSIDE * deviation, _SAME_PLACE)
    return inside


def trace_lineage(earlier: Earlier, centres: Floats, features: Floats, labels: Ints, next_id: int) -> Lineage:
    """A merge keeps the older id, a split leaves it with the larger part, and a newcomer gets the next."""
    sizes = np.bincount(labels, minlength=len(centres))
    offsets = np.nan_to_num(earlier.centres[:, None] - centres)
    distance = np.linalg.norm(offsets, axis=2)  # earlier x new
    inside = np.column_stack(
        [_inside(centre, features[labels == new], offsets[:, new]) for new, centre in enumerate(centres)]
    )
    near = inside | (distance <= _NEAR * earlier.radii[:, None])

    # Pair them off, closest first. A dormant regime only gets a cluster that no active one has a claim to.
    heir: dict[int, int] = {}
    pairs = zip(*(axis.tolist() for axis in np.nonzero(near)), strict=True)
    for old, new in sorted(pairs, key=lambda pair: (~inside[pair], ~earlier.active[pair[0]], distance[pair])):
        if old not in heir and new not in heir.values():
            heir[old] = new
    for old, new in heir.items():  # of the parts that lie where it was, the largest inherits
        parts = near[old] & (distance[old] <= max(2 * distance[old, new], earlier.radii[old]))
        parts[[taken for taken in heir.values() if taken != new]] = False
        heir[old] = int(np.argmax(sizes * parts))

    ids = np.full(len(centres), -1)
    ids[list(heir.values())] = earlier.ids[list(heir)]
    changes: list[tuple[Change, int, int | None]] = []
    changes += [("return", int(earlier.ids[old]), None) for old in heir if not earlier.active[old]]
    for old, regime in enumerate(earlier.ids.tolist()):
        if old in heir or not earlier.active[old]:
            continue
        if inside[old].any():
            new = int(np.argmin(np.where(inside[old], distance[old], np.inf)))
            ids[new], younger = sorted([regime, int(ids[new])])
            changes.append(("merge", younger, int(ids[new])))
        else:
            changes.append(("retirement", regime, None))
    for new in sorted(np.flatnonzero(ids < 0).tolist(), key=lambda cluster: -sizes[cluster]):
        parents = [old for old in heir if near[old, new] and earlier.active[old]]
        parent = int(ids[heir[parents[distance[parents, new].argmin()]]]) if parents else None
        changes.append(("birth" if parent is None else "split", next_id, parent))
        ids[new], next_id = next_id, next_id + 1
    return Lineage(ids, changes)


def inherit_ids(clusters: Ints, earlier_ids: Ints, next_id: int) -> Ints:
    """An id for each density cluster, by the same rules, from the ids that its cores had before (or -1)."""
    sizes = np.bincount(clusters)
    ids = np.full(len(sizes), -1)
    for earlier in np.unique(earlier_ids[earlier_ids >= 0])[::-1]:
        ids[np.bincount(clusters[earlier_ids == earlier]).argmax()] = earlier
    largest_first = np.argsort(-sizes, kind="stable")
    new = largest_first[ids[largest_first] < 0]
    ids[new] = next_id + np.arange(len(new))
    return ids
