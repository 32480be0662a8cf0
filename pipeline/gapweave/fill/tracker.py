"""The live state of every series, and the gaps that it describes."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels import fill_stream as kernels
from gapweave._kernels.fill_stream import State, Wiring
from gapweave._kernels.fill_types import Singles
from gapweave.panel import Arrays, Floats, Ints, Mask


class Gaps(NamedTuple):
    row: Ints
    channel: Ints
    series: Ints  # in the wiring; -1 without a model
    elapsed: Ints  # µs since the last observation
    last: Floats
    unit: Floats  # of the candidates; without a model, the usual step, or NaN after one observation
    roam: Floats  # how far the series usually is from its recent mean
    examples: Singles  # for the gaps that have a model


def _blank(entities: int, channels: int) -> State:
    shape = (entities, channels)
    return State(
        np.full(shape, np.nan),
        np.full(shape, np.nan),
        np.zeros((*shape, kernels.HABITS), np.float32),
        np.full(shape, np.nan),
        np.zeros(shape, np.int64),
        np.full((*shape, kernels.CARRIED), np.nan, np.float32),
    )


class Tracker:
    def __init__(self) -> None:
        self._state = _blank(0, 0)

    def follow(
        self, wiring: Wiring, entity: Ints, time: Ints, values: Floats, wanted: Mask, trials: int = 0
    ) -> Gaps:
        """Take whole windows in time order, and describe the `wanted` gaps and some `trials`."""
        self._make_room(*wiring.series.shape)
        most = values.size if trials else np.count_nonzero(wanted)
        cells, frames = np.empty((most, 4), np.int64), np.empty((most, 3))
        examples = np.empty((most if len(wiring.norms) else 0, kernels.WIDTH), np.float32)
        found = kernels.follow(
            self._state, wiring, entity, time, values, wanted, trials, cells, frames, examples
        )
        row, channel, series, elapsed = cells[:found].T
        last, unit, roam = frames[:found].T
        return Gaps(
            row, channel, series, elapsed, last, unit, roam, examples[: np.count_nonzero(series >= 0)]
        )

    def _make_room(self, entities: int, channels: int) -> None:
        have, width = self._state.now.shape
        if entities > have or channels > width:
            # Doubling, so that entities that join one by one do not each copy the whole state.
            larger = _blank(max(entities, 2 * have) if entities > have else have, max(channels, width))
            for new, old in zip(larger, self._state, strict=True):
                np.asarray(new)[:have, :width] = old
            self._state = larger

    def snapshot(self) -> Arrays:
        """Only series in a gap need more than their value and habits."""
        seen = np.argwhere(~np.isnan(self._state.now))
        entities, channels = seen.max(axis=0, initial=-1) + 1
        state = State(*(array[:entities, :channels] for array in self._state))  # type: ignore[arg-type]
        latest = state.heard.max(axis=1, initial=np.iinfo(np.int64).min)
        carrying = ~np.isnan(state.carried[..., 0])
        behind = ((state.heard != latest[:, None]) | carrying) & ~np.isnan(state.now)
        return {
            "now": state.now.copy(),
            "habits": state.habits.copy(),
            "latest": latest,
            "behind": behind,
            "last": state.last[behind],
            "heard": state.heard[behind],
            "carrying": carrying,
            "carried": state.carried[carrying],
        }

    def restore(self, arrays: Arrays) -> None:
        self._state = state = _blank(*arrays["now"].shape)
        state.now[:] = state.before[:] = state.last[:] = arrays["now"]
        state.habits[:] = arrays["habits"]
        state.heard[:] = np.where(np.isnan(state.now), 0, arrays["latest"][:, None])
        state.last[arrays["behind"]], state.heard[arrays["behind"]] = arrays["last"], arrays["heard"]
        state.carried[arrays["carrying"]] = arrays["carried"]
