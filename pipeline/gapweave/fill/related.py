"""Choosing the bounded few series that each series is predicted from."""

from dataclasses import dataclass

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave.fill.channels import DAY, Channels
from gapweave.fill.layout import Layout
from gapweave.panel import Floats, Ints, Mask

Slot = tuple[int, int, int]  # partner, channel, lag
MOST_PARTNERS = 12
MOST_FIELDS = 16
_SEARCHED_TOGETHER = 512  # entities, neighbours by name
_MOMENTS = 1_024


@dataclass(frozen=True)
class Related:
    partners: Ints  # entities x partners, closest first; column 0 is the entity itself
    closeness: Singles  # entities x partners after the first; each row sums to 1
    near: Ints  # partners x rows: the partner's row nearest in time
    aligned: Mask  # partners x entities: whether those rows follow each other
    channels: list[Ints]  # for each channel, the entity's other channels, closest first

    @classmethod
    def of(cls, layout: Layout, channels: Channels, filled: Singles) -> "Related":
        partners, closeness = _partners(layout, filled[: len(channels)])
        near = np.empty((partners.shape[1], len(layout)), np.int64)
        aligned = np.ones(partners.shape[::-1], np.bool_)
        spans = [
            slice(*ends) for ends in zip(layout.starts[:-1].tolist(), layout.starts[1:].tolist(), strict=True)
        ]
        clocks: dict[bytes, int] = {}
        clock = np.array([clocks.setdefault(layout.time[span].tobytes(), len(clocks)) for span in spans])
        for rank, partner in enumerate(partners.T):
            near[rank] = np.arange(len(layout)) + (layout.starts[partner] - layout.starts[:-1])[layout.entity]
            for entity in np.flatnonzero(clock != clock[partner]):
                own, other = spans[entity], spans[partner[entity]]
                near[rank, own] = other.start + _nearest(layout.position[other], layout.position[own])
                aligned[rank, entity] = (np.diff(near[rank, own]) == 1).all()
        return cls(partners, closeness, near, aligned, _closest_channels(channels, filled))

    def slots(self, channel: int) -> tuple[list[Slot], list[Slot]]:
        """The entity's other channels, twice as many if it is alone, and its partners' same channel."""
        partners = [(rank, channel, 0) for rank in range(1, len(self.near))]
        own = self.channels[channel][: MOST_FIELDS if partners else 2 * MOST_FIELDS]
        return [(0, other, 0) for other in own.tolist()], partners


def seasons(layout: Layout, series: Singles, step: int) -> list[int]:
    """Lags in rows at which a channel may repeat itself: its strongest cycle, or else the day."""
    length = int(np.median(np.diff(layout.starts)))
    sample = series[: 1 << 15]
    period = DAY // step
    if length >= 64:
        changes = _standard(sample[2:] - sample[:-2])
        echo = np.fft.irfft(np.abs(np.fft.rfft(changes, 1 << 16)) ** 2)[: min(length, len(sample)) // 4]
        echo = echo / max(echo[0], 1e-9)
        fallen = int(np.argmax(echo <= 0))
        strong = np.flatnonzero(echo[fallen:] > max(0.25, 0.8 * echo[fallen:].max())) + fallen
        if fallen and len(strong):
            period = int(strong[0] + np.argmax(echo[strong[0] : strong[0] * 5 // 4 + 1]))
    lags = [period * turns for turns in (1, 2, 7) if 2 < period <= length // (4 * turns)]
    return [sign * lag for lag in lags for sign in (-1, 1)]


def _nearest(times: Floats, wanted: Floats) -> Ints:
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def _standard(changes: Singles) -> Singles:
    """Along the last axis: outliers clipped, then scaled to length 1, so that products are correlations."""
    limit = 4 * np.abs(changes).mean(axis=-1, keepdims=True)
    changes = np.clip(changes, -limit, limit)
    changes -= changes.mean(axis=-1, keepdims=True)
    standard: Singles = changes / (np.linalg.norm(changes, axis=-1, keepdims=True) + 1e-9)
    return standard


def _partners(layout: Layout, filled: Singles) -> tuple[Ints, Singles]:
    count = len(layout.entities)
    most = min(count - 1, int(np.clip(len(layout) / count // 60, 3, MOST_PARTNERS)))
    partners = np.tile(np.arange(count)[:, None], most + 1)
    closeness = np.zeros((count, most), np.float32)
    if not most:
        return partners, closeness
    for group in np.array_split(np.arange(count), -(-count // _SEARCHED_TOGETHER)):
        moments = np.unique(layout.position[layout.starts[group[0]] : layout.starts[group[-1] + 1]])
        moments = moments[:: 1 + len(moments) // _MOMENTS]
        spans = [(layout.starts[entity], layout.starts[entity + 1]) for entity in group]
        now = np.array([first + _nearest(layout.position[first:end], moments) for first, end in spans])
        before = np.array([first + _nearest(layout.position[first:end], moments - 3) for first, end in spans])
        likeness = np.zeros((len(group), len(group)), np.float32)
        for series in filled:
            changes = _standard(series[now] - series[before])
            likeness += np.square(_products(changes))
        np.fill_diagonal(likeness, -1)
        closest = np.argsort(-likeness, kind="stable")[:, :most]
        partners[group, 1:] = group[closest]
        closeness[group] = np.take_along_axis(likeness, closest, axis=1) ** 2 + 1e-12
    return partners, closeness / closeness.sum(axis=1, keepdims=True)


def _products(changes: Singles) -> Singles:
    """Summed in double precision: in single, BLAS's thread count would decide close rankings."""
    wide = changes.astype(np.float64)
    products: Singles = (wide @ wide.T).astype(np.float32)
    return products


def _closest_channels(channels: Channels, filled: Singles) -> list[Ints]:
    series = filled[: len(channels)]
    rows = np.arange(0, series.shape[1], 1 + series.shape[1] // 20_000)
    likeness = np.zeros((len(series), len(series)), np.float32)
    for lag in (1, 12):
        changes = _standard(series[:, rows] - series[:, np.maximum(rows - lag, 0)])
        likeness += np.abs(_products(changes))
    field = np.array(channels.field)
    ranked = np.argsort(-likeness, kind="stable")
    return [
        order[(field[order] != own) & (likeness[order, order] > 0)][: 2 * MOST_FIELDS]
        for own, order in zip(field, ranked, strict=True)
    ]
