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


def plain_by_kind(
    error: Floats, plain_error: Floats, entity: Ints, kind: Ints, checking: Mask, spread: Floats
) -> Mask:
    """By cell, judging each kind of gap apart. `entity` and `kind` go on past the cells with known errors."""
    tried_entity, tried_kind = entity[: len(error)], kind[: len(error)]
    plain: Mask = plain_is_better(error, plain_error, tried_entity, checking, spread)[entity]
    for own in np.unique(tried_kind):
        tried = tried_kind == own
        judges = checking[tried] if checking[tried].any() else np.ones(tried.sum(), np.bool_)
        better = plain_is_better(error[tried], plain_error[tried], tried_entity[tried], judges, spread)
        plain[kind == own] = better[entity[kind == own]]
    return plain
