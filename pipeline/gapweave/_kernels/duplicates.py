"""Hashing records, and finding those that came before."""

import numpy as np
from numpy.typing import NDArray

from gapweave._kernels.jit import exact_kernel
from gapweave.panel import Ints, Mask


@exact_kernel
def add_cells(keys: NDArray[np.uint64], salt: np.uint64, bits: NDArray[np.uint64], present: Ints) -> None:
    """Add a hash of each present cell to its record's key. A sum ignores the order of the columns."""
    for i in present:
        mixed = (np.uint64(0) if bits[i] == np.uint64(1 << 63) else bits[i]) ^ salt  # -0.0 is 0.0
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys[i] += mixed ^ (mixed >> np.uint64(31))


@exact_kernel
def _slot(slots: NDArray[np.int32], keys: Ints, times: Ints, key: int, time: int) -> int:
    mask = len(slots) - 1
    slot = key & mask
    while slots[slot] >= 0 and (keys[slots[slot]] != key or times[slots[slot]] != time):
        slot = (slot + 1) & mask
    return slot


@exact_kernel
def index_records(slots: NDArray[np.int32], keys: Ints, times: Ints, rows: Ints, repeated: Mask) -> None:
    """Enter `rows` in the open-addressed table `slots`, and mark each that is there already."""
    for i in rows:
        slot = _slot(slots, keys, times, keys[i], times[i])
        if slots[slot] < 0:
            slots[slot] = i
        else:
            repeated[i] = True


@exact_kernel
def mark_known(
    slots: NDArray[np.int32], keys: Ints, times: Ints, old_keys: Ints, old_times: Ints, repeated: Mask
) -> None:
    """Mark the indexed records that equal an old one."""
    for i in range(len(old_keys)):
        found = slots[_slot(slots, keys, times, old_keys[i], old_times[i])]
        if found >= 0:
            repeated[found] = True
