"""Readings that no longer hold. The table is append-only, so a later row takes such a one back."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gapweave.arrow import micros
from gapweave.panel import Ints
from gapweave.store.parts import EVERYTHING, Selection, View


def withdrawn_in(readings: View, wanted: Selection = EVERYTHING) -> Ints:
    """Their arrival numbers. A withdrawal has the time of what it withdraws, so one selection finds both."""
    found = [micros(group[0]) for group in readings.scan(wanted, ["_withdraws"]) if group.num_columns]
    return np.concatenate([np.zeros(0, np.int64), *(numbers[numbers >= 0] for numbers in found)])


def standing(
    readings: View, wanted: Selection, columns: Sequence[str], withdrawals: int
) -> Iterator[pa.Table]:
    """A scan without the withdrawn readings. `withdrawals` is how many the store has had."""
    if not withdrawals or not len(withdrawn := withdrawn_in(readings, wanted)):
        return readings.scan(wanted, columns)
    groups = readings.scan(wanted, list(dict.fromkeys([*columns, "_arrival"])))
    return (group.filter(~np.isin(micros(group["_arrival"]), withdrawn)) for group in groups)
