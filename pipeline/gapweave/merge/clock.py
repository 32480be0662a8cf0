"""When a window closes.

Each stream (one entity of one source) has a clock, its newest time, and a window closes once most clocks
are `lateness` past its end. So a wrong clock is outvoted. A time that leaps ahead is doubted until a later
record backs it, or a dozen if it leaps by days. A silent stream's clock is moved on a window for each
window that another stream steps through, and in the end it loses its vote. Votes are counted only when a
delivery (one push, or all that an ingest found in files) has ended, so a delivery's records never make each
other late.
"""

import numpy as np

from gapweave._kernels import clock as kernel
from gapweave._kernels.clock import FOREMOST, FRONTIER, NEVER, NEWEST, SPEAKERS, VOTED
from gapweave.config.base import SECOND
from gapweave.panel import Arrays, Ints, pack_json, unpack_json

END = -1  # in place of a stream: the delivery ends here
_HOUR = 3_600 * SECOND


class EventClock:
    def __init__(self, window: int, lateness: int, frontier: int = NEVER) -> None:
        leap = lateness + min(12 * window, max(2 * window, 6 * _HOUR))
        self._rules = kernel.Rules(window, lateness, leap, era=leap + max(200 * window, 72 * _HOUR))
        self._numbers: dict[str, dict[str, int]] = {}  # by source, then entity
        self._count = 0
        self._streams = np.zeros((0, kernel.STEPS + 1), np.int64)
        self._speakers = np.zeros(0, np.int64)
        self._fleet = np.array([frontier, 0, 0, frontier, NEVER], np.int64)
        self.entities: set[str] = set()

    @property
    def frontier(self) -> int:
        """The start of the first open window. It never falls."""
        return int(self._fleet[FRONTIER])

    @property
    def in_delivery(self) -> bool:
        return bool(self._fleet[SPEAKERS])

    def streams(self, source: str, entities: list[str]) -> Ints:
        """The number of each entity's stream."""
        numbers = self._numbers.setdefault(source, {})
        for entity in entities:
            if entity not in numbers:
                numbers[entity] = self._count
                self._count += 1
                self.entities.add(entity)
        if (short := self._count - len(self._streams)) > 0:
            blank = np.zeros((max(short, len(self._streams) // 4), self._streams.shape[1]), np.int64)
            blank[:, [NEWEST, kernel.TRUSTED, kernel.DOUBTED]] = NEVER
            self._streams = np.concatenate([self._streams, blank])
            self._speakers = np.concatenate([self._speakers, np.zeros(len(blank), np.int64)])
        return np.array([numbers[entity] for entity in entities], np.int64)

    def newest(self, streams: Ints) -> Ints:
        """The greatest time that each stream has ever sent."""
        return self._streams[:, NEWEST][streams]

    def hear(self, streams: Ints, times: Ints) -> Ints:
        """Take records in order of arrival, and give the frontier that each one met."""
        met = np.empty(len(times), np.int64)
        kernel.listen(self._streams, self._fleet, self._speakers, self._rules, streams, times, met)
        return met

    def end_delivery(self) -> None:
        self.hear(np.array([END]), np.array([0]))

    def remember(self, streams: Ints, times: Ints) -> None:
        """Note old records, with no vote."""
        np.maximum.at(self._streams[:, NEWEST], streams, times)
        self._fleet[FOREMOST] = times.max(initial=self._fleet[FOREMOST])

    def wait(self, idle: int) -> None:
        """Nothing has come for `idle` µs of wall time: let event time pass too, up to the last record."""
        window, lateness = self._rules.window, self._rules.lateness
        foremost = int(self._fleet[FOREMOST])
        if foremost == NEVER or idle < window + lateness:
            return
        if self._fleet[VOTED] <= NEVER:  # no vote has passed yet
            newest = self._streams[:, NEWEST]
            self._fleet[VOTED] = (newest[newest > NEVER].min() - lateness) // window * window
        reached = min(int(self._fleet[VOTED]) + idle, foremost + window)
        self._fleet[FRONTIER] = max(self.frontier, reached // window * window)

    def snapshot(self) -> Arrays:
        names = [(n, source, entity) for source, of in self._numbers.items() for entity, n in of.items()]
        return {
            "names": pack_json([[source, entity] for _, source, entity in sorted(names)]),
            "streams": self._streams,
            "speakers": self._speakers,
            "fleet": self._fleet,
        }

    def restore(self, arrays: Arrays) -> None:
        for source, entity in unpack_json(arrays["names"]):
            self._numbers.setdefault(source, {})[entity] = self._count
            self._count += 1
            self.entities.add(entity)
        self._streams, self._speakers, self._fleet = arrays["streams"], arrays["speakers"], arrays["fleet"]
