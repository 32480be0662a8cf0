"""A proposal as a commented config."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gapweave.sources.proposal import FieldSeen, Proposal, SourceProposal
from gapweave.text import one_line

_COMMENTS = {
    "name": "",
    "path": "relative to this file; * and ** match many",
    "names": "the file has no header; name its columns here",
    "encoding": "",
    "separator": "",
    "decimal": "",
    "time": "",
    "time_format": "",
    "timezone": 'of times without an offset, such as "Europe/Rome" or "+01:00"',
    "entity": "the column that says whose record it is",
    "entity_name": "sources with the same entity fuse into its rows",
    "metric": "one reading a line: this column names the field",
    "value": "",
    "unit": "each field is converted to the first unit that it comes in",
    "missing": "these look like markers for a gap",
    "ignore": "these are no readings",
}
_LISTED_FIELDS = 60


def config_text(proposal: Proposal, store: str = "store") -> str:
    lines = [
        "# Proposed by `gapweave init`. Check it, then pass it to `gapweave run`.",
        _setting("store", store, "the folder for the tables"),
        _setting("window", proposal.window, "one row for each entity and window"),
    ]
    for source in proposal.sources:
        lines += ["", "[[sources]]", *_source_lines(source)]
    for name in proposal.circular:
        lines += ["", f"[fields.{_key(name)}]", _setting("circular", 360, "a direction: 359 is next to 1")]
    lines += [
        "",
        "# To rename or convert a column, add under its source:",
        "#   [sources.columns]",
        '#   "T" = { field = "temp", unit = "degF" }',
        "# To describe a field:",
        "#   [fields.temp]",
        '#   unit = "degC"',
        "#   range = [-60, 60]",
        '#   aggregate = "mean"  # or last, min, max, sum',
    ]
    return "\n".join(lines) + "\n"


def _source_lines(source: SourceProposal) -> Iterator[str]:
    settings: dict[str, Any] = ({"timezone": "UTC"} if source.time.local else {}) | source.settings
    for key, comment in _COMMENTS.items():
        if settings.get(key):
            yield _setting(key, settings[key], comment)
        elif key == "time_format" and source.time.doubt:
            yield "# The file does not show how its times are meant. Choose one:"
            choices = source.time.formats or {"day": "%d/%m/%Y %H:%M", "month": "%m/%d/%Y %H:%M"}
            yield from (f"# {_setting(key, choice, '')}" for choice in choices.values())
    width = max(map(len, source.fields), default=0)
    yield "# Fields:"
    for name, seen in list(source.fields.items())[:_LISTED_FIELDS]:
        yield f"#   {one_line(name):{min(width, 30)}}  {one_line(_described(seen))}"
    if len(source.fields) > _LISTED_FIELDS:
        yield f"#   and {len(source.fields) - _LISTED_FIELDS} more"
    if settings["columns"]:
        yield "[sources.columns]"
        for name, column in settings["columns"].items():
            keys = ", ".join(f"{key} = {_value(value)}" for key, value in column.items() if value)
            yield f"{_key(name)} = {{ {keys} }}"


def _described(seen: FieldSeen) -> str:
    if seen.kind == "text":
        return "text"
    return (
        f"{seen.low:g} to {seen.high:g} {seen.unit or ''}".rstrip()
        if seen.low <= seen.high
        else "no value yet"
    )


def _setting(key: str, value: Any, comment: str) -> str:
    line = f"{key} = {_value(value)}"
    return f"{line:32}  # {comment}" if comment else line


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str):
        # JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return repr(value).removesuffix(".0")
