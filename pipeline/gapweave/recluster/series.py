"""What is known of each entity's fields over the whole store, which no one block can see."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapweave.arrow import EARLIEST, LATEST
from gapweave.panel import Arrays, Floats, Ints, Mask, Panel, pack_json, unpack_json


@dataclass(frozen=True)
class Series:
    """Each array is entities x fields."""

    entities: Sequence[str]
    fields: Sequence[str]
    weight: Floats  # observed rows behind `level`; a row that is settled twice counts twice
    level: Floats  # a typical value; NaN if the entity has never reported the field
    first: Ints  # the times of the first and last observed rows
    last: Ints
    signed: Mask

    @classmethod
    def blank(cls, entities: Sequence[str], fields: Sequence[str]) -> "Series":
        shape = len(entities), len(fields)
        times = np.full(shape, LATEST), np.full(shape, EARLIEST)
        return cls(entities, fields, np.zeros(shape), np.full(shape, np.nan), *times, np.zeros(shape, bool))

    @classmethod
    def of(cls, panel: Panel) -> "Series":
        series = cls.blank(panel.entities, [field.name for field in panel.fields])
        order = np.argsort(panel.entity, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(panel.entity[order])) + 1) if len(panel) else []:
            entity, values, time = panel.entity[rows[0]], panel.values[rows], panel.time[rows]
            seen = ~np.isnan(values)
            count = series.weight[entity] = seen.sum(axis=0)
            series.level[entity] = np.sort(values, axis=0)[
                count // 2, np.arange(len(count))
            ]  # NaN sorts last
            series.first[entity] = np.where(count, time[seen.argmax(axis=0)], LATEST)
            series.last[entity] = np.where(count, time[-1 - seen[::-1].argmax(axis=0)], EARLIEST)
            series.signed[entity] = (values < 0).any(axis=0)
        return series

    @classmethod
    def sum(cls, parts: Sequence["Series"], fields: Sequence[str]) -> "Series":
        total = cls.blank(sorted({name for part in parts for name in part.entities}), fields)
        for part in parts:
            at = np.ix_(total.rows_of(part.entities), np.array([fields.index(f) for f in part.fields], int))
            weight = total.weight[at] = total.weight[at] + part.weight
            share = part.weight / np.maximum(weight, 1)
            blend = np.nan_to_num(total.level[at]) * (1 - share) + np.nan_to_num(part.level) * share
            total.level[at] = np.where(weight > 0, blend, np.nan)
            total.first[at] = np.minimum(total.first[at], part.first)
            total.last[at] = np.maximum(total.last[at], part.last)
            total.signed[at] |= part.signed
        return total

    def rows_of(self, entities: Sequence[str]) -> Ints:
        row = {name: index for index, name in enumerate(self.entities)}
        return np.array([row[name] for name in entities], np.int64)

    def to_arrays(self) -> Arrays:
        return {**vars(self), "entities": pack_json(self.entities), "fields": pack_json(self.fields)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Series":
        counts = (arrays[name] for name in ("weight", "level", "first", "last", "signed"))
        return cls(unpack_json(arrays["entities"]), unpack_json(arrays["fields"]), *counts)
