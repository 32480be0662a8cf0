"""Fields that say nothing of an entity's state."""

from dataclasses import replace

import numpy as np
import pytest

from gapweave.panel import Field
from gapweave.regimes.density import density_labels

CENTRES = [[0, 0], [12, 0], [0, 12]]
TRENDS = {
    "meter": lambda time, random: 3.0 * time + random.random(len(time)),
    "uptime": lambda time, random: time % 2_500.0,
    "battery": lambda time, random: np.round(4.1 - 2e-4 * time + random.normal(0, 0.003, len(time)), 2),
}


def beside(panel, column, **declared):
    fields = [*panel.fields, Field("extra", **declared)]
    return replace(panel, fields=fields, values=np.column_stack([panel.values, column]))


@pytest.mark.parametrize("trend", TRENDS)
def test_a_trend_makes_no_regime_and_no_outlier(stream, fit, trend):
    model = None
    for _ in range(4):
        panel, _ = stream.blobs(CENTRES, 1_000, dropped=0.1)
        panel = beside(panel, TRENDS[trend](panel.time, stream.random))
        if model:
            assert (density_labels(model, panel, panel.values) == -1).mean() < 0.01
        model = fit(panel, model)
        assert model.ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("clustered", "regimes"), [(None, 3), (True, 6)])
def test_a_position_makes_regimes_only_on_request(stream, fit, clustered, regimes):
    panel, _ = stream.blobs(CENTRES)
    panel = replace(panel, entities=["north", "south"], entity=panel.time % 2)
    assert fit(beside(panel, 50.0 + panel.entity, clustered=clustered)).k == regimes


def test_a_field_can_be_left_out(stream, fit):
    panel, _ = stream.blobs(CENTRES)
    assert fit(replace(panel, fields=[panel.fields[0], Field("f1", clustered=False)])).k == 2


def test_regimes_that_follow_each_other_upwards_are_no_trend(stream, fit):
    levels = np.repeat(np.arange(5) * 12.0, 400) + stream.random.normal(size=2_000)
    model = fit(stream.of(np.column_stack([levels, stream.random.normal(size=2_000)])))
    assert (model.scaling.spread > 0).all()


def test_a_trend_is_clustered_if_there_is_nothing_else(stream, fit):
    assert fit(stream.of(np.arange(500.0)[:, None]), k=3).k == 3


def test_a_position_that_jitters(stream, fit):
    panel, _ = stream.blobs(CENTRES)
    panel = replace(panel, entities=["north", "south"], entity=panel.time % 2)
    panel = beside(panel, 50.0 + panel.entity + stream.random.normal(0, 1e-5, len(panel)))
    assert fit(replace(panel, fields=[*panel.fields[:2], Field("gps.lat")])).k == 3


def test_the_last_digit_of_a_steady_field_makes_no_regime(stream, fit):
    panel, _ = stream.blobs(CENTRES)
    assert fit(beside(panel, stream.random.normal(3.3, 0.04, len(panel)).round(1))).k == 3
