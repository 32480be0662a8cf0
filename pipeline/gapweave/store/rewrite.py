"""Files written again: without some times, or several as one."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from gapweave.arrow import micros
from gapweave.store.parts import Part, Selection, View, write_part

_SMALL_CELLS = 2_000_000


def rewritten(view: View, part: Part, change: Callable[[pa.Table], pa.Table]) -> list[Part]:
    """A new file with `change` applied to each of the part's row groups; none if no row is left."""
    groups = [changed for group in View(view.folder, [part]).scan() if len(changed := change(group))]
    return [write_part(view.folder, groups)] if groups else []


def cut_out(view: View, ranges: Sequence[tuple[int, int]]) -> tuple[list[Part], list[Part]]:
    """The files to add and to remove, so that no row is left in these ascending ranges of time."""
    edges = np.array(ranges, np.int64).ravel()

    def outside(group: pa.Table) -> pa.Table:
        return group.filter(np.searchsorted(edges, micros(group["time"]), "right") % 2 == 0)

    removed = list({part: None for start, end in ranges for part in view.only(Selection(start, end)).parts})
    straddling = [part for part in removed if not any(a <= part.first and part.last < b for a, b in ranges)]
    return [new for part in straddling for new in rewritten(view, part, outside)], removed


def compacted(view: View, columns: int) -> tuple[list[Part], list[Part]]:
    """The files to add and to remove, so that runs of small files become one each."""
    small = _SMALL_CELLS // max(columns, 10)
    runs: list[list[Part]] = [[]]
    rows = 0
    for part in sorted(view.parts, key=lambda part: (part.last_arrival, part.first)):
        if rows >= small or part.rows >= small:
            runs.append([])
            rows = 0
        if part.rows < small:
            runs[-1].append(part)
            rows += part.rows
    runs = [run for run in runs if len(run) > 1]
    added = [write_part(view.folder, list(View(view.folder, run).scan())) for run in runs]
    return added, [part for run in runs for part in run]
