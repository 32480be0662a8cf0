"""Splitting separated text so that a short row or a stray quote spoils only its own line."""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.spans import Bytes, Places

# Columns of `rows`.
LINE, START, END, FIRST_CELL, CELLS, FILLED, FLAGS = range(7)
BAD_QUOTE, DOUBLED_QUOTE = 1, 2

_QUOTE, _SPACE, _TAB, _RETURN, _NEWLINE = b'" \t\r\n'
_LONGEST_QUOTED = 1 << 16  # of a cell with line breaks, so that an open quote is soon given up


@exact_kernel
def split(data: Bytes, separator: int, rows: Places, starts: Places, ends: Places) -> int:
    """Split `data`, which ends with a line feed, into cells without their quotes and outer blanks.

    A space as separator means any run of blanks. FILLED counts a row's cells up to the last that is not
    empty. Returns the number of rows.
    """
    aligned = separator == _SPACE
    tab = _SPACE if separator == _TAB else _TAB
    at, line, count, cell = 0, 0, 0, 0
    while at < len(data):
        row = rows[count]
        row[LINE], row[START], row[FIRST_CELL], row[FILLED], row[FLAGS] = line, at, cell, 0, 0
        while True:
            while data[at] == _SPACE or data[at] == tab:
                at += 1
            start, end = at, -1
            if data[at] == _QUOTE:
                at += 1
                breaks, flags = 0, 0
                while at < len(data) - 1 and (not breaks or at - start < _LONGEST_QUOTED):
                    if data[at] == _QUOTE:
                        if data[at + 1] != _QUOTE:
                            end = at
                            break
                        flags = DOUBLED_QUOTE
                        at += 1
                    breaks += data[at] == _NEWLINE
                    at += 1
                if end >= 0:
                    at += 1
                    while data[at] == _SPACE or data[at] == tab or data[at] == _RETURN:
                        at += 1
                    if not (data[at] == separator or data[at] == _NEWLINE or (aligned and at > end + 1)):
                        end = -1
                if end < 0:
                    at, flags, breaks = start, BAD_QUOTE, 0
                else:
                    start += 1
                row[FLAGS] |= flags
                line += breaks
            if end < 0:
                while data[at] != separator and data[at] != _NEWLINE and not (aligned and data[at] == _TAB):
                    at += 1
                end = at
            while end > start and data[end - 1] <= _SPACE:
                end -= 1
            while start < end and data[start] <= _SPACE:
                start += 1
            starts[cell], ends[cell] = start, end
            cell += 1
            if end > start:
                row[FILLED] = cell - row[FIRST_CELL]
            if data[at] == _NEWLINE:
                break
            at += not aligned
        row[END], row[CELLS] = at, cell - row[FIRST_CELL]
        at, line, count = at + 1, line + 1, count + 1
    return count


@exact_kernel
def by_column(
    first: Places,
    filled: Places,
    column_of: Places,
    starts: Places,
    ends: Places,
    bounds: Places,
    out: Places,
) -> None:
    """Sort the rows' cells that are not empty by column, into `out`'s rows, starts and ends.

    `column_of` has each place's column. Places that share one, as a date and its clock do, make one cell.
    `bounds` starts as zeros, and gets the end of each column's run.
    """
    for writing in range(2):
        for row in range(len(first)):
            previous = -1
            for place in range(filled[row]):
                cell, column = np.uint32(first[row] + place), column_of[place]
                if ends[cell] > starts[cell]:
                    bounds[column] += column != previous
                    if writing:
                        at = np.uint32(bounds[column] - 1)
                        if column != previous:
                            out[0, at], out[1, at] = row, starts[cell]
                        out[2, at] = ends[cell]
                    previous = column
        total = 0
        for column in range(0 if writing else len(bounds)):
            bounds[column], total = total, total + bounds[column]
