"""Missing markers that nobody declared, such as -9999.

A usual marker is a real reading only where the column's other readings reach half of it: 999 among
pressures, but not among temperatures. Each is judged by the readings before it, so that cutting a stream
differently changes nothing; only the first few have too little before them, and look ahead.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from gapweave.panel import Floats, Ints

USUAL_MARKERS = (
    *(-999_999, -99_999, -32_768, -32_767, -9_999.99, -9_999.9, -9_999, -7_999, -6_999),
    *(-999.99, -999.9, -999.25, -999, -200, -127, -99.99, -99.9, -99),
    *(999, 999.9, 999.99, 6_999, 7_999, 9_999, 9_999.9, 9_999.99, 32_767, 65_535, 99_999, 999_999),
)
# Each as it is written, and as single precision keeps it.
_SPELLINGS = {
    spelling: marker for marker in USUAL_MARKERS for spelling in (marker, float(np.float32(marker)))
}
_FIRST = 100
_WITNESSES = 3  # so that one or two wild values vouch for nothing
_SMALLEST = min(map(abs, USUAL_MARKERS))
_NONE = np.empty(0, np.int64)


def find_markers(values: Floats, real: Collection[float], memory: dict[str, Any]) -> Ints:
    """Where finite `values` hold a marker. `memory` keeps the column's count and its extremes."""
    if not len(values):
        return _NONE
    low, high = values.min(), values.max()
    possible = [each for each, marker in _SPELLINGS.items() if low <= each <= high and marker not in real]
    found, others = _NONE, values
    if possible and (suspect := _is_any(values, possible)).any():
        others = values[~suspect]
        places = suspect.nonzero()[0]
        before = places - np.arange(len(places))
        known = np.clip(_FIRST - memory.get("count", 0), before, len(others))
        found = places[_are_far(values[places], known, others, memory)]
    memory["count"] = min(memory.get("count", 0) + len(others), _FIRST)
    for key, sign, reach in (("highest", 1, high), ("lowest", -1, -low)):
        kept = memory.get(key, [])
        floor = kept[0] if len(kept) == _WITNESSES else _SMALLEST / 2 - 1
        if reach > floor:
            beyond = sign * others[sign * others > floor]
            memory[key] = sorted([*kept, *np.sort(beyond)[-_WITNESSES:].tolist()])[-_WITNESSES:]
    return found


def _is_any(values: Floats, markers: list[float]) -> np.ndarray:
    found: np.ndarray = values == markers[0]
    for marker in markers[1:]:
        found |= values == marker
    return found


def _are_far(markers: Floats, known: Ints, others: Floats, memory: dict[str, Any]) -> np.ndarray:
    far = np.zeros(len(markers), bool)
    for marker in np.unique(markers).tolist():
        own, half = markers == marker, abs(marker) / 2
        earlier = sum(reach >= half for reach in memory.get("highest" if marker > 0 else "lowest", []))
        witnesses = earlier + np.r_[0, np.cumsum(np.sign(marker) * others >= half)][known[own]]
        seen = memory.get("count", 0) + known[own]
        # With nothing to compare, only what is often a real reading is taken as one.
        far[own] = np.where(seen, witnesses < np.minimum(_WITNESSES, seen / 10), not 0 < marker < 1_000)
    return far
