"""Slow, obvious twins of the regime policy's kernels."""

import math


def first_core_within(row, cores, reaches):
    for number, (core, reach) in enumerate(zip(cores, reaches, strict=True)):
        if sum((a - b) ** 2 for a, b in zip(row, core, strict=True) if not math.isnan(a - b)) <= reach**2:
            return number
    return -1


def along_and_across(row, start, end):
    """None if the row shows too little of the line's direction."""
    cells = [(x - a, b - a) for x, a, b in zip(row, start, end, strict=True) if not math.isnan(x)]
    shown = sum(step**2 for _, step in cells)
    if shown <= 0.3 * math.dist(start, end) ** 2:
        return None
    along = sum(offset * step for offset, step in cells) / shown
    return along, sum((offset - along * step) ** 2 for offset, step in cells) / max(len(cells) - 1, 1)
