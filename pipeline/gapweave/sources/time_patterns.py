"""Times that are not plain ISO 8601, read through patterns over whole columns."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.panel import Ints, Mask

NEVER = np.iinfo(np.int64).min
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_ZONE = r"Z|UTC?|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?"
_HALF = r"[AP](?:\.?M\.?)?"
_DIRECTIVES = {
    **{letter: rf"(?P<{letter}>\d\d?)" for letter in "mdHMS"},
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "j": r"(?P<j>\d{1,3})",
    "I": r"(?P<H>\d\d?)",
    "f": r"(?P<f>\d+)",
    "b": r"(?P<b>[a-z]+)",
    "B": r"(?P<b>[a-z]+)",
    "p": f"(?P<p>{_HALF})",
    "z": f"(?P<z>{_ZONE})",
    "Z": "(?P<Z>Z|UTC|GMT)",
    "a": "[a-z]+",
    "A": "[a-z]+",
    "%": "%",
}
_ENDING = rf"\s*(?P<p>{_HALF})?\s*(?P<z>{_ZONE})?"
_CLOCK = (
    r"(?:(?:T|_|,?\s+)(?P<H>\d\d?)(?:[:.\s](?P<M>\d\d?)(?:[:.\s](?P<S>\d\d?)(?:[.,](?P<f>\d+))?)?)?"
    rf"{_ENDING})?"
)
_PACKED_CLOCK = rf"(?P<H>\d\d)(?P<M>\d\d)(?:(?P<S>\d\d)(?:[.,](?P<f>\d+))?)?{_ENDING}"
_YEAR_FIRST = r"(?P<Y>\d{4})[-/.\s]\s*(?P<m>\d\d?)[-/.\s]\s*(?P<d>\d\d?)\.?"
_WEEKDAY = r"(?:[a-z]{3,9},?\s+)?"
# In these the day is `d`; where it could as well be the month, both readings are given.
PLAIN = (
    _YEAR_FIRST + _CLOCK,
    rf"{_YEAR_FIRST}[T_\s]{_PACKED_CLOCK}",
    rf"(?P<Y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)[T_\s]{_PACKED_CLOCK}",
    rf"(?P<Y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d){_CLOCK}",
    rf"{_WEEKDAY}(?P<d>\d\d?)[-/.\s]+(?P<b>[a-z]+)[-/.,\s]+(?P<Y>\d{{4}}){_CLOCK}",
    rf"{_WEEKDAY}(?P<b>[a-z]+)[-/.\s]+(?P<d>\d\d?)[-/,\s]+(?P<Y>\d{{4}}){_CLOCK}",
)
DAY_OR_MONTH_FIRST = (
    rf"(?P<d>\d\d?)[-/.\s](?P<m>\d\d?)[-/.\s](?P<Y>\d{{4}}){_CLOCK}",
    rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<y>\d\d){_CLOCK}",
)


class Matched(NamedTuple):
    found: Mask
    micros: Ints  # NEVER for what does not match, or is no date
    swapped: Ints  # with day and month the other way round
    zoned: Mask


@cache
def pattern_of(time_format: str) -> str:
    """The pattern for a format in strptime's notation."""
    time_format = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    parts = re.findall(r"%-?.|\s+|.", time_format)
    patterns = []
    for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
        if part[0] != "%":
            patterns.append(r"\s+" if part.isspace() else re.escape(part))
        else:
            # Numbers that touch must have all their digits, or 130 could be 13:00 as well as 01:30.
            packed = any(other[:1] == "%" and other[-1] in "YymdjHIMS" for other in (before, after))
            patterns.append(
                _DIRECTIVES[part[-1]].replace(r"\d\d?", r"\d\d") if packed else _DIRECTIVES[part[-1]]
            )
    return "".join(patterns)


def match(text: pa.Array, pattern: str) -> Matched:
    groups = pc.extract_regex(text, f"(?i)^(?:{pattern})$")
    found = groups.is_valid().to_numpy(zero_copy_only=False)
    result = Matched(found, np.full(len(text), NEVER), np.full(len(text), NEVER), np.zeros(len(text), bool))
    if not found.any():
        return result
    groups = groups.filter(found)
    parts = {member.name: part for member, part in zip(groups.type, groups.flatten(), strict=True)}

    def number(name: str) -> Ints:
        if name not in parts:
            return np.zeros(len(groups), np.int64)
        digits = (
            pc.utf8_slice_codeunits(pc.utf8_rpad(parts[name], 6, "0"), 0, 6) if name == "f" else parts[name]
        )
        values: Ints = pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()
        return values

    def word(name: str) -> Ints:
        if name not in parts:
            return np.full(len(groups), NEVER)
        coded = pc.dictionary_encode(parts[name])
        meanings = np.array([_meaning(name, each.lower()) for each in coded.dictionary.to_pylist()])
        values: Ints = meanings[coded.indices.to_numpy()]
        return values

    year = number("Y") if "Y" in parts else (number("y") - 69) % 100 + 1969
    month, day = word("b") if "b" in parts else number("m"), number("d")
    hour, minute, second, half, offset = number("H"), number("M"), number("S"), word("p"), word("z")
    valid = (minute < 60) & (second <= 60) & np.where(half == NEVER, True, (hour >= 1) & (hour <= 12))
    hour = np.where(half == NEVER, hour, hour % 12 + half)
    valid &= (hour < 24) | ((hour == 24) & (minute + second == 0))  # loggers end a day at 24:00
    zoned = (offset != NEVER) | ("Z" in parts)
    offset = np.where(offset == NEVER, 0, offset)
    valid &= np.abs(offset) < 24 * 60
    clock = ((hour * 60 + minute - offset) * 60 + second) * 1_000_000 + number("f")

    def instant(month: Ints, day: Ints, months: int = 1) -> Ints:
        first = ((year - 1970) * 12 + np.clip(month, 1, 12) - 1).astype("datetime64[M]")
        start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (first, first + months))
        real = valid & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        return np.where(real, (start + day - 1) * 86_400_000_000 + clock, NEVER)

    result.micros[found] = (
        instant(np.ones_like(day), number("j"), 12) if "j" in parts else instant(month, day)
    )
    result.swapped[found], result.zoned[found] = instant(day, month), zoned
    return result


def _meaning(directive: str, word: str) -> int:
    """A month's number, the hours that AM or PM adds, or a zone's offset in minutes."""
    if not word:
        return NEVER
    if directive == "b":
        return next((at for at, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)), 0)
    if directive == "p":
        return 12 * word.startswith("p")
    if not (offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", word)):
        return 0
    return (int(offset[2]) * 60 + int(offset[3] or 0)) * (-1 if offset[1] == "-" else 1)


def format_like(example: str, first: str) -> str | None:
    """The format of a time written in numbers, if its "day", "month" or two-digit "year" comes first."""
    numbers = re.findall(r"\d+", example)
    if len(numbers) < 3 or len(numbers) > 7:
        return None
    half = re.search(r"(?i)[ap](\.?m\.?)?$", example)
    year, hour = "Y" if len(numbers[2]) == 4 else "y", "I" if half else "H"
    letters = iter({"day": f"dm{year}", "month": f"md{year}", "year": "ymd"}[first] + f"{hour}MSf")
    return re.sub(r"\d+", lambda _: f"%{next(letters)}", example.replace(half[0], "%p") if half else example)
