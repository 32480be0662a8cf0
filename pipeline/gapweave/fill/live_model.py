"""Published live models, stacked and matched by name to a stream's entities and fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gapweave._kernels import fill_stream as kernels
from gapweave._kernels.fill_learner import Learners
from gapweave._kernels.fill_stream import Wiring
from gapweave.fill.channels import channels_of
from gapweave.fill.intervals import CLASSES
from gapweave.panel import Arrays, Field, Floats, Ints, unpack_json

SLOTS = kernels.OWN + kernels.PARTNERS + kernels.CROSSED
LEVELS = 12
# A model's arrays beside its names and learners. A series is entity * channels + channel.
_EMPTY: Arrays = {
    "partners": np.empty((0, kernels.PARTNERS + 1), np.int64),  # by entity
    "norms": np.empty((0, 6)),  # by series; the centre is NaN if it was never observed
    "weights": np.empty((0, SLOTS, kernels.GUIDES), np.float32),
    "carries_last": np.empty(0, np.bool_),  # the last value did better than the model
    "way": np.empty(0, np.int64),  # see `Block.ways`
    "slots": np.empty((0, SLOTS, 2), np.int64),  # by channel
    "regimes": np.empty((0, kernels.REGIMES + 1), np.float32),
    "step": np.empty(0),
    "factors": np.empty((0, CLASSES)),
    "levels": np.empty((0, LEVELS)),  # of a field that has only these few; padded with NaN
}


def channel_keys(fields: Sequence[Field]) -> list[list[Any]]:
    """Names for channels. A field that has since been declared circular matches none of its old ones."""
    return [
        [field.name, field.circular, part]
        for field, channels in zip(fields, channels_of(fields), strict=True)
        for part in range(len(channels))
    ]


class LiveModels:
    def __init__(self, models: Sequence[Arrays]) -> None:
        models = [model for model in models if model]
        self._names = [unpack_json(model["names"]) for model in models]
        self._arrays = {
            name: np.concatenate([empty, *(model.get(name, empty) for model in models)])
            for name, empty in _EMPTY.items()
        }
        self.carries_last, self.way, self.factors, self.levels = map(
            self._arrays.__getitem__, ("carries_last", "way", "factors", "levels")
        )
        stacks = [[model[name] for model in models if name in model] for name in Learners._fields]
        self.learners = Learners(*map(np.concatenate, stacks)) if stacks[0] else None

    def wiring(self, entities: Sequence[str], fields: Sequence[Field]) -> Wiring:
        arrays, keys = self._arrays, channel_keys(fields)
        entity_number = {name: number for number, name in enumerate(entities)}
        channel_number = {tuple(key): number for number, key in enumerate(keys)}
        series = np.full((len(entities), len(keys)), -1)
        partners = np.full((len(entities), kernels.PARTNERS + 1), -1)
        slots, learner = arrays["slots"].copy(), np.empty(len(arrays["norms"]), np.int64)
        first_entity = first_channel = first_series = 0
        for names in self._names:
            entity = _numbers(names["entities"], entity_number)
            channel = _numbers([tuple(key) for key in names["channels"]], channel_number)
            count, width = len(entity) - 1, len(channel) - 1
            own = first_series + np.arange(count * width).reshape(count, width)
            learner[own] = first_channel + np.arange(width)
            here, shared = np.flatnonzero(entity >= 0), np.flatnonzero(channel >= 0)
            own = np.where(np.isnan(arrays["norms"][own, 0]), -1, own)
            series[np.ix_(entity[here], channel[shared])] = own[np.ix_(here, shared)]
            partners[entity[here]] = entity[arrays["partners"][first_entity + here]]
            sources = slots[first_channel : first_channel + width, :, 1]
            sources[:] = channel[sources]
            first_entity, first_channel = first_entity + count, first_channel + width
            first_series += count * width
        return Wiring(
            series,
            partners,
            learner,
            arrays["norms"],
            arrays["weights"],
            slots,
            arrays["regimes"],
            arrays["step"],
        )


def _numbers(names: list[Any], numbers: dict[Any, int]) -> Ints:
    """With a last -1, so that looking up -1 gives -1."""
    return np.array([*(numbers.get(name, -1) for name in names), -1], np.int64)


def nearest_levels(values: Floats, levels: Floats) -> Floats:
    """`levels` has a row for each value, or one for all."""
    nearest = np.fmin(np.abs(levels - values[:, None]), np.inf).argmin(axis=1)
    chosen: Floats = np.broadcast_to(levels, (len(values), LEVELS))[np.arange(len(values)), nearest]
    return chosen
