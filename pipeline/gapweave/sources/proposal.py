"""The config that some files seem to need."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gapweave.config.base import parse_duration
from gapweave.config.sources import ColumnConfig, SourceConfig
from gapweave.errors import InputError
from gapweave.panel import Floats, Ints
from gapweave.sources.catalog import vote
from gapweave.sources.formats import blaming
from gapweave.sources.shape import shape
from gapweave.sources.sheet import loose
from gapweave.sources.survey import Survey, by_name, markers_in
from gapweave.sources.time_columns import FoundTime
from gapweave.sources.time_patterns import NEVER
from gapweave.sources.timing import proven_order

_WINDOWS = (
    *("1ms", "2ms", "5ms", "10ms", "20ms", "50ms", "100ms", "200ms", "250ms", "500ms"),
    *("1s", "2s", "3s", "5s", "10s", "15s", "20s", "30s", "1m", "2m", "3m", "5m", "10m", "15m", "20m", "30m"),
    *("1h", "2h", "3h", "4h", "6h", "8h", "12h", "1d", "7d"),
)
_DIRECTION = re.compile(
    r"(wind|wave|w|mw)\.?(dir(ection)?|d)(\W*deg.*)?|heading|bearing|azimuth|windrichtung"
)


@dataclass
class FieldSeen:
    kind: str | None
    unit: str | None = None
    unit_in_cells: str | None = None
    low: float = np.inf
    high: float = -np.inf
    markers: set[float | str] = field(default_factory=set)
    readings: set[float] = field(default_factory=set)  # that would be lost if declared missing
    step: float | None = None  # the usual µs between two values

    def add(self, other: "FieldSeen") -> None:
        self.kind, self.unit = self.kind or other.kind, self.unit or other.unit
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.markers |= other.markers
        self.readings |= other.readings
        self.step = min(filter(None, (self.step, other.step)), default=None)


@dataclass
class FileSeen:
    """What is kept of a survey, so that many files take little memory."""

    path: Path
    settings: dict[str, Any]
    time: FoundTime
    fields: dict[str, FieldSeen]
    constants: dict[str, str]  # text columns with one value throughout
    series: tuple[Ints, Floats]  # of its first numeric field
    header: frozenset[str]
    label: str = ""  # the part of its path that tells its entity


@dataclass
class SourceProposal:
    settings: dict[str, Any]
    fields: dict[str, FieldSeen]
    time: FoundTime


@dataclass
class Proposal:
    window: str
    sources: list[SourceProposal]
    circular: list[str]


def propose(paths: Sequence[Path], folder: Path, given: SourceConfig) -> Proposal:
    """For a config in `folder`. What `given` sets is taken as it is."""
    groups: dict[str, list[FileSeen]] = {}
    for path in dict.fromkeys(paths):
        with blaming(str(path)):
            seen = _look_at(path, given)
        keys = {key: value for key, value in seen.settings.items() if key != "ignore"}
        groups.setdefault(repr((keys, sorted(seen.header), path.suffix.lower() == ".lp")), []).append(seen)
    sources = [_source(files, folder, given) for group in groups.values() for files in _by_entity(group)]
    _name(sources)
    steps = [seen.step for source in sources for seen in source.fields.values() if seen.step]
    window = min(_WINDOWS, key=lambda size: abs(np.log(parse_duration(size) / min(steps)))) if steps else "1m"
    circular = [
        name
        for source in sources
        for name, seen in source.fields.items()
        if seen.kind == "number" and (_DIRECTION.fullmatch(loose(name)) or seen.unit == "degT")
        if seen.low >= 0 and 2 * np.pi < seen.high <= 360
    ]
    return Proposal(
        window, sources, list({name.casefold(): name for name in reversed(circular)}.values())[::-1]
    )


def _look_at(path: Path, given: SourceConfig) -> FileSeen:
    survey = Survey(path, given)
    if survey.time is None:
        names = ", ".join(repr(name[:40]) for name in list(survey.columns)[:30])
        raise InputError(
            "no column holds a time in a known form. Give the column with --time and, if need be, its form "
            f"with --time-format. There are {names}."
        )
    # Shaped as a run would, but for the time, which is known and may be in doubt.
    keys = {key: survey.settings.get(key) for key in ("entity", "metric", "value", "unit")}
    ignore = [*survey.settings["ignore"], *(set(survey.columns) - set(survey.fields))]
    units = {name: ColumnConfig(unit=unit) for name, unit in survey.units.items()}
    shaped = shape(survey.sheet, SourceConfig(time="\0", ignore=ignore, columns=units, **keys))
    fields: dict[str, FieldSeen] = {}
    constants, series = {}, (np.empty(0, np.int64), np.empty(0))
    for column in by_name(shaped.sheet).values():
        assert column.numbers is not None
        seen = FieldSeen(vote([column]), column.heading.unit, survey.units.get(column.name))
        if seen.kind != "text":
            seen.markers, seen.readings = markers_in(column)
            numbers = [marker for marker in seen.markers if not isinstance(marker, str)]
            times = survey.time.micros[column.rows]
            sound = np.isfinite(column.numbers) & ~np.isin(column.numbers, numbers) & (times != NEVER)
            if sound.any():
                seen.low, seen.high = column.numbers[sound].min(), column.numbers[sound].max()
                seen.step = _usual_step(times[sound], shaped.entity[column.rows[sound]])
                series = series if len(series[0]) else (times[sound][:10_000], column.numbers[sound][:10_000])
        elif len(column.rows) == len(shaped) and len(values := column.text().unique()) == 1:
            constants[column.name] = values[0].as_py()
        fields[column.name] = seen
    known = survey.time.micros[survey.time.micros != NEVER]
    survey.time.micros = np.array([known.min(), known.max()])
    header = frozenset(
        map(loose, survey.columns) if survey.sheet.headed or "entity" not in survey.settings else ()
    )
    return FileSeen(path, survey.settings, survey.time, fields, constants, series, header)


def _usual_step(times: Ints, entity: np.ndarray) -> float | None:
    order = np.lexsort((times, entity))
    steps = np.diff(times[order])[np.diff(entity[order]) == 0]
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else None


def _by_entity(files: list[FileSeen]) -> list[list[FileSeen]]:
    """Like files as one source, unless only their names tell whose records they hold."""
    if "entity" in files[0].settings or len(files) == 1:
        return [files]
    for name in files[0].constants:
        values = {file.constants.get(name) for file in files}
        if None not in values and len(values) > 1:
            for file in files:
                file.settings["entity"] = name
                del file.fields[name]
            return [files]
    if not _clash(files):
        return [files]
    for label in (_folder_of, _undated_stem):
        groups: dict[str, list[FileSeen]] = {}
        for file in files:
            groups.setdefault(label(file.path), []).append(file)
        if all(groups) and not any(map(_clash, groups.values())):
            for file in files:
                file.label = label(file.path)
            return list(groups.values())
    return [[file] for file in files]


def _folder_of(path: Path) -> str:
    return path.resolve().parent.name


def _undated_stem(path: Path) -> str:
    return re.sub(r"[\W_]*\d{4}[-_]?\d\d([-_]?\d\d)?[\W_]*", "", _stem(path))


def _clash(files: list[FileSeen]) -> bool:
    return any(_differ(*pair) for pair in pairwise(sorted(files, key=lambda file: file.time.micros[0])))


def _differ(earlier: FileSeen, later: FileSeen) -> bool:
    """Whether two files cover the same time with other values, as two exports of one logger do not."""
    (start, end), (next_start, next_end) = earlier.time.micros, later.time.micros
    if 2 * (min(end, next_end) - next_start) < min(end - start, next_end - next_start) or next_start > end:
        return False
    _, own, other = np.intersect1d(earlier.series[0], later.series[0], return_indices=True)
    return not len(own) or np.mean(earlier.series[1][own] == later.series[1][other]) < 0.9


def _source(files: list[FileSeen], folder: Path, given: SourceConfig) -> SourceProposal:
    first = files[0]
    fields: dict[str, FieldSeen] = {}
    for file in files:
        for name, seen in file.fields.items():
            fields.setdefault(name, seen).add(seen)
    stem = re.sub(r"[\W_\d]+$", "", _shared_start([_stem(file.path) for file in files]))
    name = _stem(first.path) if len(files) == 1 else stem or _folder_of(first.path)
    settings = {
        "name": first.label or name or "data",
        "path": _pattern([file.path for file in files], folder),
        **first.settings,
    }
    settings |= given.model_dump(exclude_defaults=True)
    time = next((file.time for file in files if file.time.doubt), first.time)
    proofs = {order: sum(file.time.proofs.get(order, 0) for file in files) for order in ("day", "month")}
    formats = {file.time.formats.get(proven_order(proofs) or "") for file in files}
    if len(formats) == 1 and None not in formats:
        settings["time_format"], time.doubt = formats.pop(), None

    if not given.time_format and (choices := _year_may_come_first(settings.get("time_format"), files)):
        del settings["time_format"]
        time.doubt, time.formats = "in its dates the year could come first or last.", choices
    readings = set().union(*(seen.readings for seen in fields.values()))
    # One column's 999 may be another's pressure, so a number is the source's only if most columns show it.
    shown = Counter(marker for seen in fields.values() for marker in seen.markers)
    numeric = sum(seen.kind != "text" for seen in fields.values())
    everywhere = {
        marker for marker, count in shown.items() if isinstance(marker, str) or 2 * count > numeric
    } - readings
    settings["missing"] = sorted(everywhere, key=str)
    own = {name: sorted(seen.markers - seen.readings - everywhere, key=str) for name, seen in fields.items()}
    declared = {name: {"unit": seen.unit_in_cells, "missing": own[name]} for name, seen in fields.items()}
    settings["columns"] = {name: keys for name, keys in declared.items() if any(keys.values())}
    return SourceProposal(settings, fields, time)


def _year_may_come_first(time_format: str | None, files: list[FileSeen]) -> dict[str, str]:
    """Both formats, if from file to file the years change more than the days, which no one file shows."""
    if not time_format or not (parts := re.fullmatch(r"%d(.)%m(.)%y(.*)", time_format)):
        return {}
    dates = np.concatenate([file.time.micros for file in files]).astype("datetime64[us]").tolist()
    if len({date.day for date in dates}) >= len({date.year for date in dates}):
        return {}
    return {"year": "%y{}%m{}%d{}".format(*parts.groups()), "day": time_format}


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071  (by letter, not by folder)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _pattern(paths: list[Path], folder: Path) -> str | list[str]:
    """A glob that matches just these files today, and so their like tomorrow; or else a list."""
    names = []
    for path in paths:
        relative = os.path.relpath(os.path.abspath(path), folder.resolve())
        near = relative.count(os.pardir + os.sep) <= 2 and (folder / relative).exists()
        names.append(Path(relative if near else os.path.abspath(path)).as_posix())
    if len(names) == 1:
        return names[0]
    start = re.sub(r"\d[\d_-]*$", "", _shared_start(names))
    pattern = f"{glob.escape(start)}*{glob.escape(paths[0].suffix)}"
    return (
        pattern
        if {Path(name).as_posix() for name in glob.glob(pattern, root_dir=folder)} == set(names)
        else names
    )


def _name(sources: list[SourceProposal]) -> None:
    """Give each source its own name, and an entity to those that have no column for it.

    Sources share an entity if their files have one name, or if no two of them have the same field.
    """
    bare = [source for source in sources if "entity" not in source.settings]
    names = [name for source in bare for name in source.fields]
    one_place = len(bare) == len(sources) and len(names) == len(set(names))
    taken: dict[str, SourceProposal] = {}
    for source in bare:
        name = bare[0].settings["name"] if one_place else source.settings["name"]
        twin = taken.setdefault(name, source)
        if (
            twin is not source and twin.fields.keys() == source.fields.keys()
        ):  # such as a/log.csv and b/log.csv
            name = str(source.settings["path"])
        source.settings["entity_name"] = name
    used: set[str] = set()
    for number, source in enumerate(sources, 1):
        if source.settings["name"] in used:
            source.settings["name"] += f"_{number}"
        used.add(source.settings["name"])
