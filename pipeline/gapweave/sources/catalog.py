"""What is known of the fields, across all sources and for the life of the store."""

import re
from collections.abc import Collection, Sequence
from copy import deepcopy
from itertools import count
from typing import Any, Literal

import numpy as np

from gapweave.columns import HIGH, LOW, READING_COLUMNS, ROW_COLUMNS, STATE
from gapweave.config import Config
from gapweave.config.sources import SourceConfig
from gapweave.errors import ConfigError
from gapweave.sources.sheet import Column, Heading, loose
from gapweave.sources.units import conversion

Kind = Literal["number", "text"]

VOTERS = 100  # the first values of a field, which decide its kind
_OWN_COLUMNS = {*ROW_COLUMNS, *READING_COLUMNS}
# What a sensor says in place of a number. It is no sign that the field is text.
_NO_READING = re.compile(
    r"\W*|#[a-z/0]+[!?]|[+-]?inf(inity)?|mm?|nil|none|nd|n\.[ad]\.?|no ?data"
    r"|miss(ing)?|err(or)?\b.*|err\d+|fehler|fail(ed|ure)?|fault|invalid|bad"
    r"|warm(ing)? ?up|calibrating|initiali[sz]ing"
    r"|un(known|available|defined)|ov(er|f)\w*|under\w*|timeout|offline|[<>~] ?[\d.,]+",
    re.I,
)


# Where such words are the values themselves.
_WORDY = re.compile(r"stat(us|e)|mode|event|message|note|remark|comment|alarm|error|fault|quality|flag", re.I)


def says_no_reading(text: str) -> bool:
    return _NO_READING.fullmatch(text.strip()) is not None


def vote(columns: Sequence[Column]) -> Kind | None:
    """The kind of most of a field's first values; None if none of them shows a kind."""
    if any(column.heading.is_text for column in columns):
        return "text"
    votes: list[tuple[int, bool]] = []
    for column in columns:
        assert column.numbers is not None
        own: list[tuple[int, bool]] = []
        for start in range(0, len(column.rows), 10 * VOTERS):
            part = column[start : start + 10 * VOTERS]
            words, numbers = part.text().to_pylist(), ~np.isnan(column.numbers[start:][: len(part.rows)])
            silent = set() if _WORDY.search(column.name) else set(filter(says_no_reading, set(words)))
            ballots = zip(part.rows.tolist(), numbers.tolist(), words, strict=True)
            own += [(row, number) for row, number, word in ballots if number or word not in silent]
            if len(own) >= VOTERS:
                break
        votes += own
    first = [number for _, number in sorted(votes)[:VOTERS]]
    return None if not first else "number" if 2 * sum(first) >= len(first) else "text"


def _is_reserved(name: str) -> bool:
    return name.lower() in _OWN_COLUMNS or name.lower().endswith((STATE, LOW, HIGH))


class Catalog:
    """Fixes each field's stored name and kind when its first value comes, and never changes them."""

    def __init__(self, config: Config, saved: dict[str, Any] | None = None) -> None:
        self.config = config
        state = deepcopy(saved or {})
        self.numeric: list[str] = state.get("numeric", [])
        self.text: list[str] = state.get("text", [])
        self.units: dict[str, str] = state.get("units", {})
        self._names: dict[str, str] = state.get("names", {})
        self._conversions: dict[str, dict[str, list[float] | None]] = state.get("conversions", {})
        self._memories: dict[str, dict[str, Any]] = state.get("sources", {})
        self._told: dict[str, bool] = state.get("told", {})
        self._kinds: dict[str, Kind] = dict.fromkeys(self.numeric, "number")
        self._kinds.update(dict.fromkeys(self.text, "text"))
        self._taken = {name.casefold() for name in (*self._names.values(), *config.fields)}
        self._notices: list[str] = []
        self._check_fields()
        self._check_units()

    def to_json(self) -> dict[str, Any]:
        state = {"numeric": self.numeric, "text": self.text, "units": self.units, "names": self._names}
        return deepcopy(
            state | {"conversions": self._conversions, "sources": self._memories, "told": self._told}
        )

    def memory(self, source: SourceConfig) -> dict[str, Any]:
        """What a source's earlier records tell about its later ones, as JSON to change in place."""
        return self._memories.setdefault(source.name, {})

    def tell(self, subject: str, notice: str) -> None:
        """Queue a notice, unless one on this subject was ever given."""
        if subject not in self._told:
            self._told[subject] = True
            self._notices.append(notice)

    def take_notices(self) -> tuple[str, ...]:
        notices, self._notices = tuple(self._notices), []
        return notices

    def wanted_name(self, source: SourceConfig, heading: Heading, header: Collection[str]) -> str:
        """The field that a column feeds. `header` has the names beside it, if it comes from a text table."""
        name = heading.name
        if (declared := source.columns.get(name)) and declared.field:
            return declared.field
        if heading.group is not None and "measurement" not in source.entity_columns:
            owner = self.memory(source).setdefault("measurements", {}).setdefault(name, heading.group)
            if owner != heading.group:
                return self.wanted_name(source, Heading(f"{heading.group}.{name}"), header)
        if header:
            spellings = self.memory(source).setdefault("spellings", {}).setdefault(loose(name), [])
            if name not in spellings:
                if len(spellings) == 1 and spellings[0] not in header:
                    return str(spellings[0])
                spellings.append(name)
        return name or "unnamed"

    def known(self, wanted: str) -> bool:
        return wanted in self._names

    def __len__(self) -> int:
        return len(self._names)

    def stored_name(self, wanted: str) -> str:
        if wanted not in self._names:
            name = wanted
            declared = wanted in self.config.fields and wanted not in self._names.values()
            if _is_reserved(wanted) or (wanted.casefold() in self._taken and not declared):
                renamed = {name.casefold() for name in self._names.values()}
                name = next(name for n in count(2) if (name := f"{wanted}_{n}").casefold() not in renamed)
                self.tell(
                    f"name {wanted}",
                    f"The field {wanted!r} is stored as {name!r}, since another column has that name in "
                    "some letter case. To choose its name, set `field` under [sources.columns].",
                )
            self._names[wanted] = name
            self._taken.add(name.casefold())
        return self._names[wanted]

    def kind(self, name: str, columns: Sequence[Column]) -> Kind | None:
        """The field's kind, which these values decide if it has none. None while no value shows it."""
        if name not in self._kinds and (kind := self._declared_kind(name) or vote(columns)):
            self._kinds[name] = kind
            (self.numeric if kind == "number" else self.text).append(name)
        return self._kinds.get(name)

    def _declared_kind(self, name: str) -> Kind | None:
        declared = self.config.fields.get(name)
        if declared and (declared.kind or declared.is_numeric):
            return declared.kind or "number"
        return "number" if name in self.units else None

    def conversion(self, source: SourceConfig, heading: Heading, name: str) -> list[float] | None:
        """How to bring a column into its field's unit; see `units.conversion`. None if there is no need."""
        declared = source.columns.get(heading.name)
        given = (declared and declared.unit) or heading.unit
        if heading.unit:  # for a rebuild under another unit
            self.memory(source).setdefault("stated_units", {}).setdefault(name, heading.unit)
        if not given or given == (wanted := self.units.setdefault(name, given)):
            return None
        try:
            return self._conversion(given, wanted)
        except ValueError as error:
            self._conversions[given][wanted] = None
            self.tell(
                f"unit {name} {given}",
                f"The source {source.name!r} gives {name!r} in {given!r}, and it is kept unconverted: "
                f"{error}. Set `unit`, or another `field`, under [sources.columns].",
            )
            return None

    def _conversion(self, given: str, wanted: str) -> list[float] | None:
        # Kept with the state, so that later runs need not load pint.
        known = self._conversions.setdefault(given, {})
        if wanted not in known:
            known[wanted] = conversion(given, wanted)
        return known[wanted]

    def _check_fields(self) -> None:
        seen: dict[str, str] = {}
        for name in self.config.fields:
            if _is_reserved(name):
                raise ConfigError(
                    f"[fields.{name}] has a name that the fused table uses for itself. Such a field is "
                    f"stored as {name}_2: declare that, or set `field` under [sources.columns]."
                )
            if (other := seen.setdefault(name.casefold(), name)) != name:
                raise ConfigError(f"[fields.{other}] and [fields.{name}] differ by case alone; rename one.")
            if (kind := self._kinds.get(name)) and self._declared_kind(name) not in (None, kind):
                raise ConfigError(
                    f"[fields.{name}] declares another kind than {kind!r}, as which the store holds it. Give "
                    "the column a new `field` under [sources.columns], or use a new `store`."
                )

    def _check_units(self) -> None:
        self.units |= {name: field.unit for name, field in self.config.fields.items() if field.unit}
        for source in self.config.sources:
            for name, column in source.columns.items():
                if column.unit and column.unit != (
                    wanted := self.units.setdefault(column.field or name, column.unit)
                ):
                    try:
                        self._conversion(column.unit, wanted) or conversion(column.unit, wanted)
                    except ValueError as error:
                        raise ConfigError(
                            f"`unit` of the column {name!r} in the source {source.name!r}: {error}."
                        ) from None
