"""Which history needs settling, in blocks of a bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gapweave.arrow import EARLIEST, among, codes_of, micros
from gapweave.columns import LATE, MERGED, WITHDRAWN
from gapweave.config import Config
from gapweave.fill.settled import CONTEXT_WINDOWS, MARGIN_WINDOWS
from gapweave.intake import IntakeState
from gapweave.merge.spans import Occupancy
from gapweave.panel import Ints
from gapweave.store.parts import Selection, View

BLOCK_CELLS = 1_600_000
_FEWEST_ENTITIES, _BLOCK_ENTITIES = 16, 2_000
_CHANGING = frozenset([MERGED, LATE, WITHDRAWN])


@dataclass(frozen=True)
class Block:
    """Some entities' rows from `start` up to `end`, and the times that are read to settle them."""

    start: int
    end: int
    context: Selection
    entities: frozenset[str] | None  # None is all
    most_rows: int
    is_newest: bool


@dataclass(frozen=True)
class Plan:
    ranges: list[tuple[int, int]]  # whose settled rows are replaced
    blocks: list[Block]


def plan(config: Config, intake: IntakeState, readings: View, since_arrival: int) -> Plan:
    window = config.window
    changed = Occupancy.of(_changed_times(readings, since_arrival), window).starts
    if not len(changed):
        return Plan([], [])
    # The present is always taken in, so that old records alone never decide what the regimes are now.
    present = intake.frontier if intake.frontier > EARLIEST else int(changed[-1])
    margin = max(MARGIN_WINDOWS, config.max_silence + 1, (config.max_gap or 0) // window + 2) * window
    changed = np.union1d(changed, [present])
    breaks = np.flatnonzero(np.diff(changed) > 2 * margin + CONTEXT_WINDOWS * window)
    starts, ends = changed[np.r_[0, breaks + 1]] - margin, changed[np.r_[breaks, -1]] + window + margin
    ranges = list(zip(starts.tolist(), ends.tolist(), strict=True))
    blocks = [
        block for edges in ranges for block in _blocks(config, intake, readings, edges, margin, present)
    ]
    return Plan(ranges, blocks)


def _changed_times(readings: View, since_arrival: int) -> Iterator[Ints]:
    for group in readings.scan(Selection(since_arrival=since_arrival), ["time", "_arrival", "_status"]):
        new = (micros(group["_arrival"]) >= since_arrival) & among(group["_status"], _CHANGING)
        yield micros(group["time"])[new]


def _blocks(
    config: Config, intake: IntakeState, readings: View, edges: tuple[int, int], margin: int, present: int
) -> Iterator[Block]:
    window, names = config.window, set[str]()

    def times() -> Iterator[Ints]:
        for group in readings.between(edges[0] - margin, edges[1] + margin, ["time", "entity"]):
            codes, words = codes_of(group["entity"])
            names.update(words.take(np.flatnonzero(np.bincount(codes[codes >= 0]))).to_pylist())
            yield micros(group["time"])

    occupancy = Occupancy.of(times(), window)
    if not names:
        return
    # A span is several margins long at least, or most of the work would go into margins.
    shortest = min(4 * margin, int(np.ptp(occupancy.starts)) + window) // window
    budget = BLOCK_CELLS // max(len(intake.numeric), 10)
    most = min(_BLOCK_ENTITIES, max(budget // shortest, _FEWEST_ENTITIES))
    ordered, count = sorted(names), -(-len(names) // most)
    groups = [
        frozenset(ordered[i * len(names) // count : (i + 1) * len(names) // count]) for i in range(count)
    ]
    size, rows = len(groups[-1]), occupancy.most_rows(len(names), config.max_silence)
    budget = max(budget, size * shortest)
    for start, end in occupancy.cut(*edges, rows, budget * count):
        inside = (occupancy.starts >= start) & (occupancy.starts < end)
        held = int(np.ptp(occupancy.starts[inside])) + window if inside.any() else 0
        reach = max(margin, min(CONTEXT_WINDOWS, budget // size) * window - held)
        context = Selection(start - reach, end + reach)
        for group in groups:
            entities = group if count > 1 else None
            yield Block(
                start, end, context, entities, int(rows[inside].sum()) // count + 1, start <= present < end
            )
