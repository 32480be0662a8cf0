"""The report: one HTML page that needs no network and no script."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gapweave.cluster.drivers.hierarchy import merge_tree
from gapweave.config import Config, load_config, parse_config
from gapweave.config.base import SECOND
from gapweave.errors import InputError
from gapweave.health import wording
from gapweave.health.outliers import explained
from gapweave.health.recent import Recent, from_store
from gapweave.health.status import by_sensor, store_status
from gapweave.progress import Progress, no_progress
from gapweave.regimes.describe import describe_event, describe_regimes
from gapweave.regimes.model import RegimeModel
from gapweave.report import charts, clusters, examples, timelines
from gapweave.report.style import FILL, GAP_SHADES, INK, MUTED, RULE, margin
from gapweave.report.summary import error_ratio, summary
from gapweave.report.survey import Survey, survey_of
from gapweave.report.svg import HALF, canvas, inline, page_style
from gapweave.store import Store
from gapweave.store.folder import replacing
from gapweave.text import one_line

_STAGE, _STEPS = "report", 5
_MOST_BARS = 10
_FILTERS = ("amount", "clock", "counted", "health_in_words", "listed", "moment", "percent", "roughly")


def write_report(
    config: Config | str | Path | Mapping[str, Any], path: str | Path, *, progress: Progress = no_progress
) -> Path:
    """Write the report on a config's store. An earlier file of that name stays until the new one is whole."""
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {path}: the name should end in .html.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write the report to {path}: there is no folder {path.parent}.")
    if not isinstance(config, Config):
        config = parse_config(config) if isinstance(config, Mapping) else load_config(config)
    with page_style():
        content = _content(config, Store(config.store_location).require(), progress)
        content["charts"] = {name: inline(figure) for name, figure in content.pop("figures").items()}
    with replacing(path) as draft:
        draft.write_text(_template().render(content), encoding="utf-8")
    progress(_STAGE, _STEPS, _STEPS)
    return path


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gapweave.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else one_line(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(wording, name) for name in _FILTERS} | {"number": "{:,}".format}
    shades = ", ".join(to_hex(colour) for colour in GAP_SHADES(np.linspace(0, 1, 7)))
    environment.globals["colour"] = {"ink": INK, "muted": MUTED, "rule": RULE, "fill": FILL, "gaps": shades}
    return environment.get_template("page.html")


def _content(config: Config, store: Store, progress: Progress) -> dict[str, Any]:
    progress(_STAGE, 0, _STEPS)
    now, recent, model = time.time(), from_store(store), store.regimes()
    status = store_status(config, store, now, recent)
    failing = status["health"]["failing"]
    progress(_STAGE, 1, _STEPS)
    survey = survey_of(store, [row["entity"] for row in failing])
    progress(_STAGE, 2, _STEPS)
    units = (store.intake_state().get("catalog") or {}).get("units", {})
    regimes = describe_regimes(model, config) if model else []
    changes = _changes(model, config.cluster.names) if model else []
    content: dict[str, Any] = {
        "title": config.folder.name,
        "written": int(now) * SECOND,
        "status": status,
        "sensors": by_sensor(failing),
        "survey": survey,
        "recent": recent,
        "units": units,
        "regimes": regimes,
        "changes": changes,
        "most_profiles": charts.MOST_PROFILES,
        "figures": {},
        "scores": [],
        "blamed": {},
    }
    if survey:
        ids = [*(regime.id for regime in regimes), *survey.regimes_by_line]
        content["keys"] = clusters.regime_keys(ids, config.cluster.names)
        _add_regimes(content, survey, model)
        progress(_STAGE, 3, _STEPS)
        _add_series(content, store, survey, recent, failing)
        progress(_STAGE, 4, _STEPS)
    content["summary"] = summary(status, survey, regimes, changes, content["scores"], content["blamed"])
    return content


def _changes(model: RegimeModel, names: Mapping[int, str]) -> list[tuple[int, str]]:
    """What happened to the regimes at each time, the newest first."""
    return [
        (when, wording.listed([describe_event(event, names) for event in events]))
        for when, events in groupby(sorted(model.history, key=attrgetter("time")), attrgetter("time"))
    ][::-1]


def _add_regimes(content: dict[str, Any], survey: Survey, model: RegimeModel | None) -> None:
    figures: dict[str, Figure] = content["figures"]
    keys = content["keys"]
    if survey.regimes_by_line:
        figures["timeline"] = timelines.regimes_over_time(survey, keys)
    if survey.outlier_rows:
        content["outliers"] = explained(survey.latest_outliers, survey.fields, model).to_pylist()
        causes = Counter(name for row in content["outliers"] for name in row["fields"])
        content["blamed"] = dict(causes.most_common(_MOST_BARS))
        figures["outliers"] = timelines.outliers_over_time(survey)
        if causes:
            figures["causes"] = charts.ranking(content["blamed"], "outlier rows that the field is behind")
    if not (model and model.fields):
        return
    figures["profiles"] = charts.profiles(model, survey.sample, keys, content["units"])
    if len(model.energy_trace):
        figures["energy"] = charts.energy_curve(model.energy_trace)
    rows, labels = clusters.as_clustered(survey.sample, model)
    content["sampled"] = len(rows)
    if len(np.unique(labels)) > 1:
        figure = figures["silhouette"] = canvas(
            HALF, 3, left=margin([key.name for key in keys.values()]), top=0.3, bottom=0.65
        )
        content["silhouette"] = clusters.draw_silhouette(figure.subplots(), rows, labels, keys)
    if len(rows) > 1:
        figure = figures["dendrogram"] = canvas(HALF, 3, left=0.7, top=0.3, bottom=0.65)
        clusters.draw_dendrogram(figure.subplots(), merge_tree(rows, "ward").matrix, labels, keys)


def _add_series(
    content: dict[str, Any],
    store: Store,
    survey: Survey,
    recent: Recent,
    failing: Sequence[Mapping[str, Any]],
) -> None:
    figures: dict[str, Figure] = content["figures"]
    if not survey.observed_cells:
        return
    figures["gaps"] = timelines.gap_map(survey)
    for name, choose in (("series", examples.fill_examples), ("faults", examples.fault_examples)):
        if chosen := choose(store, recent, failing, content["units"]):
            figures[name] = charts.excerpts(chosen, survey.step)
    tested, scores = examples.recent_backtest(store, recent)
    content |= {"scores": scores, "tested_rows": len(tested)}
    if error_ratio(scores):
        figures["backtest"] = charts.backtest_errors(scores)
