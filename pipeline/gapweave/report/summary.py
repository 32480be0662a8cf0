"""The report's opening, in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gapweave.health.status import by_sensor
from gapweave.health.wording import clock, counted, health_in_words, ledger_in_words, listed, moment, percent
from gapweave.regimes.describe import Description
from gapweave.report.survey import Survey

_NAMED = 3


def summary(
    status: Mapping[str, Any],
    survey: Survey | None,
    regimes: Sequence[Description],
    changes: Sequence[tuple[int, str]],
    scores: Sequence[Mapping[str, Any]],
    blamed: Mapping[str, int],
) -> list[str]:
    records = f"{ledger_in_words(status['records'])}."
    if survey is None:
        return [records, "No window has closed yet. `gapweave run` settles the open ones too."]
    points = [
        _health(status["health"]),
        _regimes(regimes, changes),
        _fills(survey, scores),
        _outliers(survey, blamed),
        records,
    ]
    if live := survey.rows - survey.settled_rows:
        points.append(
            f"{percent(live, survey.rows)} of rows are live, and the next recluster will revise them."
        )
    return [point for point in points if point]


def _health(health: Mapping[str, Any]) -> str:
    sensors = by_sensor(health["failing"])
    worst = [f"{s['entity']} is {s['condition']} on {listed(s['fields'], 3)}" for s in sensors[:_NAMED]]
    opening = "" if not sensors else " Among them, " if len(sensors) > _NAMED else " "
    return f"{health_in_words(health)}.{opening}{'; '.join(worst)}{'.' if worst else ''}"


def _regimes(regimes: Sequence[Description], changes: Sequence[tuple[int, str]]) -> str:
    active = [regime for regime in regimes if regime.active]
    if not active:
        return "There are no regimes yet. They come with the first recluster."
    largest = max(active, key=lambda regime: regime.share)
    if len(active) == 1:
        text = f"There is one regime: {largest.name}."
    else:
        text = f"There are {len(active)} regimes. The largest, {largest.name} ({percent(largest.share)}), "
        text += f"has {largest.summary}."
    if len(changes) > 1:
        text += f" The latest change was at {clock(moment(changes[0][0]))}: {changes[0][1]}."
    return text


def _fills(survey: Survey, scores: Sequence[Mapping[str, Any]]) -> str:
    cells = survey.observed_cells + survey.filled_cells
    if not cells:
        return "There are no numeric readings."
    text = (
        f"{percent(survey.filled_cells, cells)} of values are fills."
        if survey.filled_cells
        else "No value is a fill."
    )
    if (ratio := error_ratio(scores)) is None:
        return text
    compared = (
        "about as far off as a straight line"
        if abs(ratio - 1) < 0.03
        else f"{percent(abs(ratio - 1))} {'closer' if ratio < 1 else 'further off'} than a straight line"
    )
    covered = np.average(
        [score["coverage"] for score in scores], weights=[score["cells"] for score in scores]
    )
    text += f" On readings hidden as a test, fills were {compared}, "
    text += f"and their 90% intervals held {covered:.0%} of the true values."
    doubtful = [s["field"] for s in scores if s["error"] > 1.25 * s["linear_error"] or s["coverage"] < 0.75]
    return f"{text} Trust those of {listed(doubtful)} least." if doubtful else text


def error_ratio(scores: Sequence[Mapping[str, Any]]) -> float | None:
    """The geometric mean, over fields, of our error over interpolation's."""
    ratios = [
        score["error"] / score["linear_error"] for score in scores if score["linear_error"] and score["error"]
    ]
    return float(np.exp(np.log(ratios).mean())) if ratios else None


def _outliers(survey: Survey, blamed: Mapping[str, int]) -> str:
    if not survey.labelled_rows:
        return ""
    if not survey.outlier_rows:
        return "No row is an outlier."
    verb = "is an outlier" if survey.outlier_rows == 1 else "are outliers"
    cause = f", lately most often because of {listed(list(blamed)[:2])}" if blamed else ""
    share = percent(survey.outlier_rows, survey.labelled_rows)
    return f"{counted(survey.outlier_rows, 'row')} ({share}) {verb}{cause}."
