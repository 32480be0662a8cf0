"""Cells as numbers, however they are spelled, and the spellings of a gap."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.errors import InputError
from gapweave.panel import Floats, Mask
from gapweave.sources.cells import Cells
from gapweave.sources.sheet import Column, Decimal

GAP_WORDS = frozenset({"", "null", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMERAL = re.compile(r"[+-]?[\d.,][\d.,' ]*(?:[eE][+-]?\d+)?", re.ASCII)
# A thousand or so with one mark, and one or so with the other.
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_ONLY: dict[Decimal, str] = {
    ".": r"^[+-]?(\d*|\d{1,3}([,' \x{a0}\x{202f}]\d{3})+)\.\d+([eE][+-]?\d+)?$|^[+-]?\d{1,3}(,\d{3}){2,}$",
    ",": r"^[+-]?(\d*|\d{1,3}([.' \x{a0}\x{202f}]\d{3})+),\d+([eE][+-]?\d+)?$",
}


def _matches(text: pa.Array, pattern: str) -> Mask:
    found: Mask = pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
    return found


def marks_shown(text: pa.Array) -> set[Decimal]:
    """The decimal marks that some cell proves to be in use."""
    clear = text.filter(~_matches(text, _EITHER))
    return {mark for mark, pattern in _ONLY.items() if _matches(clear, pattern).any()}


def _mark_of(column: Column, commas_likely: bool) -> Decimal:
    """The decimal mark of a column whose file shows both, or neither."""
    text = column.text().unique()
    if len(marks := marks_shown(text)) == 1:
        return marks.pop()
    doubtful = text.filter(
        _matches(text, _EITHER if commas_likely or marks else _EITHER.replace("[.,]", ","))
    )
    if len(doubtful):
        value = doubtful[0].as_py()
        raise InputError(
            f"{value!r} in column {column.name!r} could be {float(value.replace(',', '.')):g} or "
            f'{re.sub("[.,]", "", value)}. Set `decimal = ","` or `decimal = "."` in the source.'
        )
    return "."


def read_numbers(
    column: Column, decimal: Decimal, markers: Collection[float | str], unit: str | None = None
) -> Column:
    """The column with its `numbers`, and without its gaps. A number may be followed by its `unit`."""
    if unit and column.cells is not None and np.isnan(column.cells.decimals()).any():
        bare = pc.replace_substring_regex(column.text(), rf"(\d)[\s\pZ]*{re.escape(unit)}$", r"\1")
        column = replace(column, cells=Cells.of(bare))
    numbers, gaps = column.numbers, None
    if column.cells is not None:
        numbers = column.cells.decimals("," if decimal == "," else ".")
        if decimal == "either" or (decimal == "likely ." and np.isnan(numbers).any()):
            decimal = _mark_of(column, decimal == "either")
            numbers = column.cells.decimals(decimal)
        if len(others := np.isnan(numbers).nonzero()[0]):
            coded = pc.dictionary_encode(column.cells[others].text())
            words = {marker.strip().casefold() for marker in markers if isinstance(marker, str)}
            values, absent = _read_words(coded.dictionary, decimal, GAP_WORDS | words)
            gaps, codes = np.zeros(len(numbers), bool), coded.indices.to_numpy()
            numbers[others], gaps[others] = values[codes], absent[codes]
    elif numbers is None:
        numbers = np.full(len(column.rows), np.nan)
    if markers:
        listed = np.isin(numbers, _as_numbers(markers, column))
        gaps = listed if gaps is None else gaps | listed
    column = replace(column, numbers=numbers)
    return column[~gaps] if gaps is not None and gaps.any() else column


def _as_numbers(markers: Collection[float | str], column: Column) -> Floats:
    values = Cells.of([str(marker).strip().replace(",", ".") for marker in markers]).decimals()
    if column.typed is not None and pa.types.is_float32(column.typed.type):
        with np.errstate(over="ignore"):
            return values.astype(np.float32).astype(np.float64)
    return values


def _read_words(text: pa.Array, decimal: str, gap_words: Collection[str]) -> tuple[Floats, Mask]:
    """For distinct cells that are no plain number: the number that each spells, and whether it is a gap."""
    lowered = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    gaps = pc.is_in(lowered, pa.array(list(gap_words))).to_numpy(zero_copy_only=False)
    values = np.full(len(text), np.nan)
    hopeful = _matches(lowered, r"^(true|false|[\pN\pZ\s.,'’+\-−–()e．，－＋]{1,64})$").nonzero()[0]
    values[hopeful] = [_spelled(word, decimal) for word in lowered.take(hopeful).to_pylist()]
    return values, gaps


def _spelled(word: str, decimal: str) -> float:
    if word in _TRUTHS:
        return _TRUTHS[word]
    if any(unicodedata.category(letter) == "No" for letter in word):  # 10² is not 102
        return np.nan
    word = unicodedata.normalize("NFKC", word).translate(str.maketrans("−–’", "--'"))
    if negative := re.fullmatch(r"\(([\d.,' ]+)\)|([\d.,' ]+)-", word):
        word = f"-{negative[1] or negative[2]}"
    if not _NUMERAL.fullmatch(word) or (decimal == "only ." and "," in word and re.match(_EITHER, word)):
        return np.nan
    decimal = decimal[-1]
    grouping = f"[{',' if decimal == '.' else '.'}' ]"
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({grouping})\d{{3}}(\1\d{{3}})*([{decimal}]\d*)?", word):
        word = re.sub(grouping, "", word)
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return np.nan
