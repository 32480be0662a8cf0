"""Loops over cells of text, each given as a start and an end in one array of UTF-8 bytes."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gapweave._kernels.jit import exact_kernel
from gapweave.panel import Floats, Ints

Bytes: TypeAlias = NDArray[np.uint8]
Places: TypeAlias = NDArray[np.int32]
Codes: TypeAlias = NDArray[np.int8]

UNREAD, LOCAL, ZONED, EPOCH = 0, 1, 2, 3

_POWERS = np.array([10.0**power for power in range(23)])
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_ZERO, _PLUS, _MINUS, _POINT, _COMMA, _COLON, _SPACE, _T, _Z, _E = b"0+-.,: tze"
_LOWER = 32


@exact_kernel
def gather(data: Bytes, starts: Places, ends: Places, out: Bytes) -> None:
    """Copy the cells into `out`, end to end."""
    size = np.uint64(0)
    for cell in range(len(starts)):
        for at in range(np.uint64(starts[cell]), np.uint64(ends[cell])):
            out[size] = data[at]
            size += np.uint64(1)


@exact_kernel
def read_decimals(data: Bytes, starts: Places, ends: Places, point: int, out: Floats) -> None:
    """Each cell's number; NaN if it is none, and infinity if it has too many digits to round here.

    Digits below 2**53 and a power of ten up to 22 are both exact, so one operation rounds correctly.
    """
    for cell in range(len(starts)):
        at, end = int(starts[cell]), int(ends[cell])
        negative = at < end and data[at] == _MINUS
        if negative or (at < end and data[at] == _PLUS):
            at += 1
        whole, digits, decimals = 0, 0, -1
        while at < end:
            byte = int(data[np.uint64(at)])
            if _ZERO <= byte <= _ZERO + 9:
                if digits < 18:
                    whole = whole * 10 + (byte - _ZERO)
                digits += 1
            elif byte == point and decimals < 0:
                decimals = digits
            else:
                break
            at += 1
        power = decimals - digits if decimals >= 0 else 0
        if at + 1 < end and data[at] | _LOWER == _E:
            sign = -1 if data[at + 1] == _MINUS else 1
            at += 2 if at + 2 < end and (sign < 0 or data[at + 1] == _PLUS) else 1
            exponent = 0
            while at < end and _ZERO <= data[at] <= _ZERO + 9:
                exponent = min(exponent * 10 + (int(data[at]) - _ZERO), 1 << 30)
                at += 1
            power += sign * exponent
        if at < end or digits == 0:
            out[cell] = np.nan
        elif digits > 18 or whole > 1 << 53 or abs(power) > 22:
            out[cell] = np.inf
        else:
            value = whole / _POWERS[-power] if power < 0 else whole * _POWERS[power]
            out[cell] = -value if negative else value


@exact_kernel
def _digits(data: Bytes, at: int, count: int, end: int) -> int:
    """The number that `count` digits spell, or -1."""
    if at + count > end:
        return -1
    value = 0
    for place in range(at, at + count):
        digit = int(data[np.uint64(place)]) - _ZERO
        if digit < 0 or digit > 9:
            return -1
        value = value * 10 + digit
    return value


@exact_kernel
def read_times(data: Bytes, starts: Places, ends: Places, kinds: Codes, counts: Ints, parts: Ints) -> None:
    """Read the usual ISO 8601 as µs in `counts`, and a plain number as `counts` and billionths in `parts`."""
    two = len(data[:0]) + 2  # not a literal, so that `_digits` compiles once
    for cell in range(len(starts)):
        at, end = int(starts[cell]), int(ends[cell])
        kinds[cell] = UNREAD
        if end - at >= 16 and data[at + 4] == _MINUS and data[at + 7] == _MINUS:
            year, month = _digits(data, at, two + 2, end), _digits(data, at + 5, two, end)
            day, hour = _digits(data, at + 8, two, end), _digits(data, at + 11, two, end)
            minute, second = _digits(data, at + 14, two, end), 0
            if data[at + 10] | _LOWER != _T and data[at + 10] != _SPACE:
                continue
            if data[at + 13] != _COLON or year < 1 or not 1 <= month <= 12:
                continue
            at += 16
            seconds_given = at < end and data[at] == _COLON
            if seconds_given:
                second = _digits(data, at + 1, two, end)
                at += 3
            leap = month == 2 and year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
            if not (1 <= day <= _MONTH_DAYS[month] + leap and 0 <= hour < 24):
                continue
            if not (0 <= minute < 60 and 0 <= second < 60):
                continue
            # Counting years from March puts the leap day last.
            year -= month <= 2
            days = year * 365 + year // 4 - year // 100 + year // 400 - 719_469
            days += (153 * ((month + 9) % 12) + 2) // 5 + day
            count, kind = ((days * 24 + hour) * 60 + minute) * 60 + second, LOCAL
        else:
            count, kind, first = 0, EPOCH, at
            while at < end and _ZERO <= data[at] <= _ZERO + 9 and count < 9 * 10**17:
                count = count * 10 + (int(data[at]) - _ZERO)
                at += 1
            seconds_given = True
            if at == first:
                continue
        part, size = 0, 100_000_000
        if seconds_given and at + 1 < end and (data[at] == _POINT or data[at] == _COMMA):
            at += 1
            while at < end and _ZERO <= data[at] <= _ZERO + 9:
                part += size * (int(data[at]) - _ZERO)
                size //= 10
                at += 1
        if kind == LOCAL:
            if at + 1 == end and data[at] | _LOWER == _Z:
                kind, at = ZONED, end
            elif at + 6 == end and (data[at] == _PLUS or data[at] == _MINUS) and data[at + 3] == _COLON:
                hour, minute = _digits(data, at + 1, two, end), _digits(data, at + 4, two, end)
                if 0 <= hour < 24 and 0 <= minute < 60:
                    count += (hour * 60 + minute) * (60 if data[at] == _MINUS else -60)
                    kind, at = ZONED, end
            count = count * 1_000_000 + part // 1_000
        if at == end:
            kinds[cell], counts[cell], parts[cell] = kind, count, part
