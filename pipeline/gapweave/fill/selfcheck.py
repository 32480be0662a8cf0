"""Finding the series that the simple method fills better."""

import numpy as np

from gapweave.panel import Floats, Ints, Mask

_FIELD_VOTES = 100  # the whole field's result counts as this many cells of each series


def plain_is_better(error: Floats, plain_error: Floats, entity: Ints, checking: Mask, spread: Floats) -> Mask:
    """By entity. Cells that were learnt from flatter the model, so they can only speak against it."""
    loss = (np.abs(error) - np.abs(plain_error)) / np.where(spread > 0, spread, np.inf)[entity]
    if not checking.any():
        return np.ones(len(spread), np.bool_)
    checked = (
        np.bincount(entity[checking], loss[checking], len(spread)) + _FIELD_VOTES * loss[checking].mean()
    )
    overall = np.bincount(entity, loss, len(spread))
    tried = np.bincount(entity, minlength=len(spread)) >= _FIELD_VOTES
    better: Mask = (checked >= 0) | (tried & (overall >= 0)) | (spread == 0)
    return better
