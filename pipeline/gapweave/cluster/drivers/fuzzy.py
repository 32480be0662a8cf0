"""Fuzzy clustering with gaps: fit by OCS or CMFA, plain or with full covariance, and apply the model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from gapweave.cluster.drivers.annealing import Schedule, anneal
from gapweave.cluster.drivers.gaussian import SHRINKAGE, Gaussians, GroupedRows, refine
from gapweave.cluster.drivers.ocs import SETTLING_ROUNDS, Completion, FilledRows, Statistics, descend
from gapweave.cluster.drivers.rows import cover_fields, sample, with_data
from gapweave.cluster.drivers.starts import start_centres
from gapweave.panel import Arrays, Floats, Ints, Mask

_FEW_ROWS = 20_000  # past this, CMFA's two starts are compared after a few steps, not at the end
_TRIAL_STEPS = 15


@dataclass(frozen=True)
class FuzzyModel:
    """A field whose centres are NaN is unknown to the model: it is ignored, and its gaps stay gaps."""

    centres: Floats
    m: float = 2.0
    shares: Floats | None = None  # the memberships of a row with no observed cell; equal if None
    covariances: Floats | None = None  # clusters x fields x fields

    def complete(self, rows: Floats) -> Completion:
        """The best memberships and fills for these centres. No row's result depends on the others."""
        known = _known_fields(self.centres)
        centres, narrow = _narrow(self.centres, known).copy(), _narrow(rows, known)
        shares = np.full(len(centres), 1 / len(centres)) if self.shares is None else self.shares
        if self.covariances is None:
            result, _ = FilledRows(narrow, len(centres)).finish(centres, self.m, SETTLING_ROUNDS)
        else:
            model = Gaussians(centres, self.covariances[:, known][:, :, known], shares)
            result, _ = GroupedRows(narrow, len(centres)).finish(model)
        _use_shares(result, _empty_rows(narrow), shares, centres)
        return Completion(result.memberships, _widen(result.completed, known, rows))

    def statistics(self, rows: Floats) -> Statistics:
        """One shard's part in a plain OCS step, from fills made afresh."""
        known = _known_fields(self.centres)
        filled = FilledRows(_narrow(rows, known), len(self.centres))
        part = filled.step(_narrow(self.centres, known).copy(), self.m, SETTLING_ROUNDS)
        return Statistics(_widen(part.offsets, known, np.zeros_like(self.centres)), part.weights, part.energy)

    def to_arrays(self) -> Arrays:
        return {name: np.array(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["centres"], arrays["m"].item(), arrays.get("shares"), arrays.get("covariances"))


class FuzzyFit(NamedTuple):
    model: FuzzyModel
    memberships: Floats
    completed: Floats
    energy_trace: Floats  # after each step; with full covariance, the negative log-likelihood


def fit_fuzzy(
    rows: Floats,
    start: int | Floats,
    *,
    method: Literal["cmfa", "ocs"] = "cmfa",
    m: float = 2.0,
    covariance: Literal["none", "full"] = "none",
    max_iter: int = 300,
    tol: float = 1e-8,
    seed: int | np.random.Generator | None = 0,
    schedule: Schedule | None = None,
    shrinkage: float = SHRINKAGE,
) -> FuzzyFit:
    """`start` is the first centres, or how many to find by K-Means. `rows` must have an observed cell."""
    rng = np.random.default_rng(seed)
    known = _observed_fields(rows)
    narrow = _narrow(rows, known)
    if isinstance(start, np.ndarray):
        centres = cover_fields(start[:, known], narrow)
    else:
        centres = start_centres(narrow, start, rng)
    if method == "cmfa":
        centres, result, trace = _anneal_and_descend(
            narrow, centres, m, max_iter, tol, schedule or Schedule(), rng
        )
    else:
        centres, result, trace = descend(narrow, centres, m, max_iter, tol)
    empty = _empty_rows(narrow)
    result.memberships[empty] = 0
    shares = np.einsum("rk->k", result.memberships) / (len(rows) - len(empty))
    covariances = None
    if covariance == "full":
        (centres, narrow_covariances, shares), result, trace = refine(
            narrow, centres, result.memberships, max_iter, tol, shrinkage
        )
        covariances = np.full((len(centres), len(known), len(known)), np.nan)
        covariances[:, np.outer(known, known)] = narrow_covariances.reshape(len(centres), -1)
    _use_shares(result, empty, shares, centres)
    unknown = np.full((len(centres), len(known)), np.nan)
    model = FuzzyModel(_widen(centres, known, unknown), m, shares, covariances)
    return FuzzyFit(model, result.memberships, _widen(result.completed, known, rows), np.array(trace))


def _anneal_and_descend(
    rows: Floats,
    start: Floats,
    m: float,
    max_iter: int,
    tol: float,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[Floats, Completion, list[float]]:
    """Annealing can melt clusters into each other, so its result must beat plain descent from `start`."""
    some = with_data(sample(rows, max(schedule.sample_size, 20 * len(start)), rng))
    starts = (
        [descend(some, anneal(some, start, m, schedule, rng), m, 100, 1e-6)[0], start]
        if len(some)
        else [start]
    )
    trial_steps = max_iter if len(rows) <= _FEW_ROWS else min(max_iter, _TRIAL_STEPS)
    trials = (descend(rows, centres, m, trial_steps, tol) for centres in starts)
    centres, result, trace = min(trials, key=lambda trial: trial[2][-1])
    if len(trace) < trial_steps or trial_steps == max_iter:
        return centres, result, trace
    del result
    return descend(rows, centres, m, max_iter, tol)


def _known_fields(centres: Floats) -> Mask:
    return np.asarray(~np.isnan(centres).any(axis=0))


def _observed_fields(rows: Floats) -> Mask:
    known = np.asarray(~np.isnan(rows[:256]).all(axis=0))
    known[~known] = ~np.isnan(rows[:, ~known]).all(axis=0)
    return known


def _empty_rows(rows: Floats) -> Ints:
    empty = np.flatnonzero(np.isnan(rows[:, :1]).all(axis=1))
    for field in range(1, rows.shape[1]):
        empty = empty[np.isnan(rows[empty, field])]
    return empty


def _use_shares(result: Completion, empty: Ints, shares: Floats, centres: Floats) -> None:
    result.memberships[empty] = shares
    result.completed[empty] = np.clip(np.einsum("k,kf->f", shares, centres), centres.min(0), centres.max(0))


def _narrow(array: Floats, known: Mask) -> Floats:
    return array if known.all() else np.ascontiguousarray(array[:, known])


def _widen(array: Floats, known: Mask, rest: Floats) -> Floats:
    if known.all():
        return array
    wide = np.array(rest, dtype=np.float64)
    wide[:, known] = array
    return wide
