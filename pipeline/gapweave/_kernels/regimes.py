"""Loops of the regime policy. Rows may hold NaN, and each row's result depends on that row alone."""

import numpy as np

from gapweave._kernels.jit import exact_kernel, kernel
from gapweave.panel import Floats, Ints

CORES_IN_BLOCK = 32


@exact_kernel
def first_core_within(rows: Floats, blocks: Floats, reach: Floats, found: Ints) -> None:
    """For each row not yet `found`, the first core within its squared `reach`, over the cells that both have.

    `blocks` is blocks x fields x cores. An ordinary row ends in the first block or so, whatever their number.
    """
    squares = np.empty(CORES_IN_BLOCK)
    for row in range(rows.shape[0]):
        block = 0
        while found[row] < 0 and block < blocks.shape[0]:
            for core in range(CORES_IN_BLOCK):
                squares[core] = 0.0
            for field in range(rows.shape[1]):
                value = rows[row, field]
                if value == value:
                    for core in range(CORES_IN_BLOCK):
                        difference = blocks[block, field, core] - value
                        squares[core] += difference * difference if difference == difference else 0.0
            for core in range(CORES_IN_BLOCK):
                if squares[core] <= reach[block, core]:
                    found[row] = block * CORES_IN_BLOCK + core
                    break
            block += 1


@kernel
def along_and_across(columns: Floats, start: Floats, end: Floats, along: Floats, across: Floats) -> None:
    """Where each row stands along the line from `start` (0) to `end` (1), and its mean square off the line.

    `columns` is fields x rows. Only observed cells count, since fills from centres would dig a gap of their
    own. A row that shows too little of the line's direction is infinitely far off it.
    """
    count = columns.shape[1]
    shown, cells = np.zeros(count), np.zeros(count)
    for row in range(count):
        along[row], across[row] = 0.0, 0.0
    length = 0.0
    for field in range(columns.shape[0]):
        step, origin = end[field] - start[field], start[field]
        length += step * step
        for row in range(count):
            offset = columns[field, row] - origin
            seen = 1.0 if offset == offset else 0.0
            offset = offset if offset == offset else 0.0
            along[row] += offset * step
            across[row] += offset * offset
            shown[row] += seen * step * step
            cells[row] += seen
    for row in range(count):
        if shown[row] > 0.3 * length:
            off_line = across[row] - along[row] * along[row] / shown[row]
            across[row] = max(off_line, 0.0) / max(cells[row] - 1.0, 1.0)
            along[row] /= shown[row]
        else:
            across[row] = np.inf
