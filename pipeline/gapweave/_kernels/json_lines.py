"""A scanner for JSON lines. It finds each value's key and place, and leaves odd lines to a full parser."""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.spans import Bytes, Places
from gapweave.panel import Ints

# Columns of `keys`. A key is a path: its parent's number, and a name or an index in an array.
PARENT, NAME_START, NAME_END, LAST_LINE, COUNT, ESCAPED, NEXT = range(7)
BLANK, SCANNED, WITH_NULL, ODD = 0, 1, 2, 3

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\,:{}[]'
_ZERO, _NINE, _PLUS, _MINUS, _POINT, _E, _U, _SPACE, _TAB, _RETURN, _NEWLINE = b"09+-.eu \t\r\n"
_WORDS = np.frombuffer(b"null\0true\0false\0NaN\0", np.uint8)
_WORD_STARTS = np.array([0, 5, 10, 16])
_ESCAPES = np.isin(np.arange(256), list(b'"\\/bfnrt'))
_HEX = np.isin(np.arange(256), list(b"0123456789abcdefABCDEF"))
_PLAIN = (np.arange(256) >= 32) & ~np.isin(np.arange(256), list(b'"\\'))
_BLANK = np.isin(np.arange(256), list(b" \t\r"))
_ONE = np.uint64(1)


@exact_kernel
def _string_end(data: Bytes, start: int) -> int:
    """The closing quote's place, negated if there are escapes; 0 for a bad string or a surrogate."""
    at, sign = np.uint64(start), 1
    while True:
        while _PLAIN[data[at]]:
            at += _ONE
        if data[at] != _BACKSLASH:
            return sign * int(np.int64(at)) if data[at] == _QUOTE else 0
        sign = -1
        at += _ONE
        if data[at] == _U:
            for _ in range(4):
                at += _ONE
                if not _HEX[data[at]]:
                    return 0
            if data[np.int64(at) - 3] | 32 == 100 and data[np.int64(at) - 2] > _ZERO + 7:
                return 0
        elif not _ESCAPES[data[at]]:
            return 0
        at += _ONE


@exact_kernel
def scan(data: Bytes, longest: int, deepest: int, keys: Places, cells: Places, lines: Places) -> Ints:
    """Scan `data`, which ends with a line feed, and count the keys and cells found.

    Each row of `lines` gets a line's end and verdict, and each row of `cells` a key, line, start and end.
    Key 0 is the record itself. A line that would overflow `keys` or `cells` is odd.
    """
    slots = np.zeros(1 << 15, np.int32)
    parents, indices = np.zeros(deepest + 1, np.int32), np.zeros(deepest + 1, np.int32)
    key_count, cell_count, at = 1, 0, np.uint64(0)
    for line in range(len(lines)):
        line_start, first_cell, verdict = at, cell_count, SCANNED
        while _BLANK[data[at]]:
            at += _ONE
        if data[at] != _OPEN:
            verdict = BLANK if data[at] == _NEWLINE else ODD
        else:
            at += _ONE
        depth, previous = int(verdict == SCANNED), 0
        parents[1], indices[1] = 0, -1
        while depth:
            # Here a member of an object, or an item of an array, must start.
            while _BLANK[data[at]]:
                at += _ONE
            parent, start, end = parents[depth], -1, int(indices[depth])
            key = int(keys[previous, NEXT])
            if end >= 0:
                indices[depth] += 1
                key = 0
            elif data[at] != _QUOTE:
                break
            else:
                # Keys mostly come in the order that they did before.
                at += _ONE
                start, known = int(np.int64(at)), np.uint64(max(keys[key, NAME_START], 0))
                if key and keys[key, PARENT] == parent and keys[key, NAME_START] >= 0:
                    closing = np.uint64(keys[key, NAME_END])
                    while known <= closing and data[known] == data[at]:
                        known += _ONE
                        at += _ONE
                    key = key if known > closing else 0
                else:
                    key = 0
                if not key:
                    end = abs(_string_end(data, start))
                    if not end:
                        at = np.uint64(start)
                        break
                    at = np.uint64(end + 1)
                while _BLANK[data[at]]:
                    at += _ONE
                if data[at] != _COLON:
                    break
                at += _ONE
                while _BLANK[data[at]]:
                    at += _ONE
            if not key:
                slot = parent * 7919 + (end * 31 if start < 0 else 0)
                for place in range(start, end if start >= 0 else start):
                    slot = (slot * 131 + int(data[place])) & 0xFFFFFFF
                while True:
                    slot &= len(slots) - 1
                    key = int(slots[slot])
                    other = keys[key, NAME_START]
                    same = keys[key, PARENT] == parent and (other < 0) == (start < 0)
                    same = same and keys[key, NAME_END] - other == end - start
                    for place in range(end - start if same and start >= 0 else 0):
                        same = same and data[other + place] == data[start + place]
                    if same or not key:
                        break
                    slot += 1
                if not key:
                    if key_count == len(keys):
                        break
                    key = slots[slot] = key_count
                    keys[key, PARENT], keys[key, NAME_START], keys[key, NAME_END] = parent, start, end
                    key_count += 1
                keys[previous, NEXT] = key
            if keys[key, LAST_LINE] == line + 1 or cell_count == len(cells):
                break
            keys[key, LAST_LINE], previous = line + 1, key

            first, start, end = data[at], int(np.int64(at)), 0
            if first in (_OPEN, _OPEN_LIST):
                if depth == deepest:
                    break
                depth += 1
                parents[depth], indices[depth] = key, -1 if first == _OPEN else 0
                at += _ONE
                if data[at] != first + 2:  # each closing bracket is two past its opening one
                    continue
            elif first == _QUOTE:
                start += 1
                end = _string_end(data, start)
                if not end:
                    break
                if end < 0:
                    keys[key, ESCAPED], end = 1, -end
                at = np.uint64(end + 1)
            elif first == _MINUS or _ZERO <= first <= _NINE:
                if first == _MINUS:
                    at += _ONE
                digits = at
                while _ZERO <= data[at] <= _NINE:
                    at += _ONE
                if at == digits or (data[digits] == _ZERO and at > digits + _ONE):
                    break
                if data[at] == _POINT:
                    at += _ONE
                    while _ZERO <= data[at] <= _NINE:
                        at += _ONE
                if data[at] | 32 == _E and data[at - _ONE] != _POINT:
                    at += _ONE
                    if data[at] == _MINUS or data[at] == _PLUS:
                        at += _ONE
                    while _ZERO <= data[at] <= _NINE:
                        at += _ONE
                if not _ZERO <= data[at - _ONE] <= _NINE:
                    break
                end = int(np.int64(at))
            else:
                word = 0
                while word < 3 and _WORDS[_WORD_STARTS[word]] != first:
                    word += 1
                letter = _WORD_STARTS[word]
                while _WORDS[letter] and _WORDS[letter] == data[at]:
                    letter += 1
                    at += _ONE
                if _WORDS[letter]:
                    break
                if word in (0, 3):
                    verdict = WITH_NULL
                else:
                    end = int(np.int64(at))
            if end:
                cell = cells[cell_count]
                cell[0], cell[1], cell[2], cell[3] = key, line, start, end
                cell_count += 1

            while depth:
                while _BLANK[data[at]]:
                    at += _ONE
                if data[at] != (_CLOSE if indices[depth] < 0 else _CLOSE_LIST):
                    break
                at += _ONE
                depth -= 1
            if depth:
                if data[at] != _COMMA:
                    break
                at += _ONE
        while _BLANK[data[at]]:
            at += _ONE
        odd = depth > 0 or data[at] != _NEWLINE
        while data[at] != _NEWLINE:
            at += _ONE
        if odd or np.int64(at - line_start) > longest:
            verdict, cell_count = ODD, first_cell
        lines[line, 0], lines[line, 1] = at, verdict
        at += _ONE
    found = np.empty(2, np.int64)
    found[0], found[1] = key_count, cell_count
    return found


@exact_kernel
def group(cells: Places, row_of_line: Places, keys: Places, out: Places) -> None:
    """Sort cells by key into `out`'s rows, starts and ends. Each key's COUNT becomes the end of its run."""
    for cell in range(len(cells)):
        keys[cells[cell, 0], COUNT] += 1
    total = 0
    for key in range(len(keys)):
        keys[key, COUNT], total = total, total + keys[key, COUNT]
    for cell in range(len(cells)):
        owner = np.uint32(cells[cell, 0])
        place = np.uint32(keys[owner, COUNT])
        keys[owner, COUNT] += 1
        out[0, place] = row_of_line[np.uint32(cells[cell, 1])]
        out[1, place], out[2, place] = cells[cell, 2], cells[cell, 3]
