import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapweave._kernels.regimes import along_and_across
from gapweave.config import parse_config
from gapweave.regimes.density import CoreSet, density_labels
from gapweave.regimes.describe import describe_event, describe_regimes, outlier_fields
from gapweave_sim import Faults, Scenario, simulate_panel
from gapweave_sim.scoring import outlier_rates
from oracles import regimes as twin

TWO = [[0, 0, 0, 0], [20, 10, 0, 0]]


def gappy(random, rows, fields):
    return np.where(random.random((rows, fields)) < 0.3, np.nan, random.normal(size=(rows, fields)))


@given(st.integers(0, 2**32), st.integers(0, 80), st.integers(1, 6))
def test_the_core_search_matches_its_twin(seed, count, fields):
    random = np.random.default_rng(seed)
    rows, cores, reach = gappy(random, 20, fields), gappy(random, count, fields), random.random(count)
    found = CoreSet(cores, np.arange(count), reach).label(rows)
    assert found.tolist() == [twin.first_core_within(row, cores, reach) for row in rows]


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_the_projection_matches_its_twin(seed, fields):
    random = np.random.default_rng(seed)
    rows, ends, (along, across) = (
        gappy(random, 20, fields),
        random.normal(size=(2, fields)),
        np.empty((2, 20)),
    )
    along_and_across(rows.T.copy(), *ends, along, across)
    for row, found in zip(rows, zip(along, across, strict=True), strict=True):
        expected = twin.along_and_across(row, *ends)
        assert found == pytest.approx(expected, abs=1e-9) if expected else found[1] == np.inf


def test_spikes_are_outliers_and_their_fields_are_named(fit):
    panel, truth = simulate_panel(Scenario(seed=31, faults=Faults(spike=0.001)))
    model = fit(panel)
    found, flagged = outlier_rates(truth, density_labels(model, panel, panel.values) == -1)
    assert found > 0.95 and flagged < 0.01
    spikes = truth.cells("spike")
    rows = np.flatnonzero(spikes.any(axis=1))
    expected = [{truth.fields[column] for column in np.flatnonzero(spikes[row])} for row in rows]
    named = outlier_fields(model, panel.take(rows))
    assert np.mean([set(fields) == true for fields, true in zip(named, expected, strict=True)]) > 0.9


def test_a_loose_regime_is_not_noise_and_hides_no_spike_in_a_tight_one(stream, fit):
    tight, loose = stream.random.normal(0, 0.1, (2800, 4)), stream.random.normal(40, 4, (200, 4))
    panel = stream.of(np.vstack([tight, loose, [[0, 0, 0, 4]]]))
    outlier = density_labels(fit(panel), panel, panel.values) == -1
    assert outlier[-1] and outlier[2800:3000].mean() < 0.05


def test_a_wild_fill_makes_no_outlier(stream, fit):
    model = fit(stream.blobs(TWO)[0])
    wild = np.array([[0, 0, 0, 500.0]] * 2)
    assert (density_labels(model, stream.of([[0, 0, 0, np.nan], wild[1]]), wild) == -1).tolist() == [
        False,
        True,
    ]


def test_density_ids_last_from_model_to_model(stream, fit):
    probe = stream.of(TWO)
    first = fit(stream.blobs(TWO, shares=[0.7, 0.3])[0])
    second = fit(stream.blobs([*TWO, [0, 0, 30, 30]], shares=[0.1, 0.3, 0.6])[0], first)
    assert density_labels(first, probe, probe.values).tolist() == [0, 1]
    assert density_labels(second, probe, probe.values).tolist() == [0, 1]
    assert set(second.cores.ids) == {0, 1, 2}


def test_regimes_are_described_in_original_units_under_their_names(stream, fit):
    model = fit(stream.blobs([[0, 100, 0, 0], [20, 94, 0, 0]], shares=[0.75, 0.25], rows=8000)[0])
    settings = {"cluster": {"names": {"1": "hot"}}, "fields": {"f0": {"unit": "degC"}}}
    config = parse_config({"window": "1m", "sources": [{}], **settings})
    usual, hot = describe_regimes(model, config)
    assert (usual.name, hot.name) == ("regime 0", "hot")
    assert hot.share == pytest.approx(0.25, abs=0.02)
    assert hot.summary == "high f0 (20 degC; others 0), low f1 (94.0; others 100.0)"
    assert [describe_event(event, config.cluster.names) for event in hot.history] == ["hot appeared"]
