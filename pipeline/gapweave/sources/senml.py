"""SenML (RFC 8428) in JSON. Each record becomes one with `time`, its base name `bn`, and one field."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from gapweave.sources.sheet import Heading, SheetBuilder

BASE_NAME = Heading("bn", is_text=True)
_VALUES = ("v", "vs", "vb", "vd")
_LABELS = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "s", "t", "ut", *_VALUES}
_RELATIVE_BELOW = 2**28  # seconds
_VERSION = 10


class Number(str):
    """A JSON number as it was written."""


def whole(text: str) -> str:
    """`text`, if it is Unicode: a JSON escape can spell half a character."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("not valid JSON: half of a surrogate pair") from None
    return text


def spelled(value: str | bool) -> str:
    return whole(value) if isinstance(value, str) else str(value).lower()


def is_pack(records: Sequence[Iterable[tuple[str, Any]]]) -> bool:
    labels = {label for record in records for label, _ in record}
    if "bn" in labels or "bt" in labels:
        return bool(labels & {*_VALUES, "s"})
    return "n" in labels and bool(labels & set(_VALUES)) and labels <= _LABELS


def add_pack(builder: SheetBuilder, lines: Sequence[int], records: Sequence[Any], now: int | None) -> None:
    base: dict[str, Any] = {}
    for line, pairs in zip(lines, records, strict=True):
        record = {label: value for label, value in pairs if value is not None}
        base |= {label: value for label, value in record.items() if label.startswith("b")}
        if all(label.startswith("b") for label in record):
            continue
        try:
            builder.add(line, _resolved(record | base, now))
        except ValueError as error:
            builder.reject(line, str(error))


def _resolved(record: dict[str, Any], now: int | None) -> list[tuple[Heading, str]]:
    if any(label.endswith("_") for label in record) or _number(record, "bver") > _VERSION:
        raise ValueError(f"SenML with a version past {_VERSION} or an extension that must be understood")
    base_name, name, unit = _text(record, "bn"), _text(record, "n"), _text(record, "u") or _text(record, "bu")
    if not base_name + name:
        raise ValueError("a SenML record needs a name, `n` or `bn`")
    seconds = _number(record, "bt") + _number(record, "t")
    if seconds < _RELATIVE_BELOW:
        if now is None:
            raise ValueError("the SenML time is relative to now, which a file does not say; it needs `bt`")
        seconds += Decimal(now) / 1_000_000
    cells = [(Heading("time"), f"{seconds:.6f}")]
    if base_name:
        cells.append((BASE_NAME, base_name.rstrip(":/.-_") or base_name))
    # With no name of its own, a record is told from its neighbours by its unit, as in the RFC's examples.
    name = name or unit or "value"
    if "v" in record:
        value = _number(record, "bv") + _number(record, "v") if "bv" in record else record["v"]
        cells.append((Heading(name, unit or None), _scalar(value, "v")))
    cells += [(Heading(name, is_text=label != "vb"), _scalar(record[label], label))
              for label in _VALUES[1:] if label in record]  # fmt: skip
    if "s" in record:
        cells.append((Heading(f"{name}.sum"), str(_number(record, "bs") + _number(record, "s"))))
    return cells


def _scalar(value: Any, label: str) -> str:
    if isinstance(value, list):
        raise ValueError(f"SenML's `{label}` should be a single value")
    return spelled(value if isinstance(value, bool) else str(value))


def _text(record: dict[str, Any], label: str) -> str:
    return _scalar(record.get(label, ""), label)


def _number(record: dict[str, Any], label: str) -> Decimal:
    value = record.get(label, Number(0))
    if not isinstance(value, Number) or abs(float(value)) > 1e300:
        raise ValueError(f"SenML's `{label}` should be a number")
    return Decimal(value if float(value) else 0)
