import runpy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import gapweave as gw
from gapweave._kernels.fuzzy import MODULUS, run_chains
from gapweave.cluster.cmfa import Schedule
from gapweave.cluster.drivers.fuzzy import FuzzyModel
from gapweave.cluster.drivers.gaussian import Gaussians, GroupedRows, maximise
from gapweave.errors import InputError
from oracles import clustering as twin
from oracles.cluster_samples import blobs, same_partition, tables, with_gaps

CLUSTERS = st.integers(1, 5)
M = st.sampled_from([1.1, 1.5, 2, 3.3])
COVARIANCE = st.sampled_from(["none", "full"])


def some_centres(rows, k):
    return np.random.default_rng(k).uniform(-10, 10, (k, rows.shape[1]))


@given(tables(), CLUSTERS, M, st.integers(1, 4))
def test_steps_equal_the_twins(rows, k, m, steps):
    model = gw.OCS(k, m, init=some_centres(rows, k), max_iter=steps, tol=0).fit(rows)
    centres, memberships, completed = twin.ocs(rows, some_centres(rows, k), m, steps)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-6)
    np.testing.assert_allclose(model.memberships_, memberships, atol=1e-5)
    np.testing.assert_allclose(model.completed_, completed, atol=1e-6)
    assert model.energy_ == pytest.approx(twin.fuzzy_energy(completed, centres, memberships, m), abs=1e-6)


@given(tables(), CLUSTERS, M)
def test_the_energy_never_rises_and_converges(rows, k, m):
    model = gw.OCS(k, m, init="random", max_iter=20_000).fit(rows)
    assert model.n_iter_ < 20_000
    assert all(after <= before * (1 + 1e-12) + 1e-20 for before, after in pairwise(model.energy_trace_))


@given(tables(), CLUSTERS, M, COVARIANCE)
def test_memberships_sum_to_one_and_observed_cells_are_kept(rows, k, m, covariance):
    model = gw.OCS(k, m, covariance, max_iter=20).fit(rows)
    others = np.vstack([rows[::-1] * 3, np.full(rows.shape[1], np.nan), model.cluster_centers_])
    for memberships in (model.memberships_, model.predict_proba(others)):
        assert memberships.min() >= 0
        np.testing.assert_allclose(memberships.sum(axis=1), 1)
    for table, completed in ((rows, model.completed_), (others, model.transform(others))):
        assert np.isfinite(completed).all()
        np.testing.assert_equal(np.where(np.isnan(table), np.nan, completed), table)
        if covariance == "none":
            within = np.clip(
                completed, model.cluster_centers_.min(axis=0), model.cluster_centers_.max(axis=0)
            )
            np.testing.assert_equal(completed[np.isnan(table)], within[np.isnan(table)])


@given(tables(), CLUSTERS, M, COVARIANCE, st.integers(1, 7))
def test_a_rows_completion_ignores_its_batch(rows, k, m, covariance, cut):
    fitted = gw.OCS(k, m, covariance, max_iter=5).fit(rows)
    model = FuzzyModel(fitted.cluster_centers_, m, fitted.weights_, fitted.covariances_)
    parts = model.complete(rows[:cut]), FuzzyModel.from_arrays(model.to_arrays()).complete(rows[cut:])
    np.testing.assert_equal(
        [np.vstack(both) for both in zip(*parts, strict=True)], list(model.complete(rows))
    )


@given(tables(), CLUSTERS, M)
def test_shards_statistics_add_up_to_one_step(rows, k, m):
    model = FuzzyModel(some_centres(rows, k), m)
    memberships, completed = model.complete(rows)
    total = model.statistics(rows[:5]) + model.statistics(rows[5:])
    np.testing.assert_allclose(
        total.moved(model.centres), twin.fuzzy_centres(completed, memberships, m), atol=1e-9
    )
    assert total.energy == pytest.approx(twin.fuzzy_energy(completed, model.centres, memberships, m))


@given(tables(), CLUSTERS)
def test_a_gaussian_step_equals_the_twins(rows, k):
    rng, fields = np.random.default_rng(0), rows.shape[1]
    factors = rng.normal(0, 4, (k, fields, fields + 2))
    model = Gaussians(some_centres(rows, k), factors @ factors.transpose(0, 2, 1), rng.dirichlet([5] * k))
    shares, completed, energy, means, scatters = twin.gaussian_expectation(rows, model.shares, *model[:2])
    grouped = GroupedRows(rows, k)
    found, found_energy = grouped.finish(model)
    np.testing.assert_allclose(found.memberships, shares, atol=1e-9)
    np.testing.assert_allclose(found.completed, completed, atol=1e-9)
    assert found_energy == pytest.approx(energy)
    after, weights = maximise(model, grouped.expect(model)[0], np.zeros(fields), 20), shares.sum(axis=0)
    shrunk = (scatters + 20 * scatters.sum(axis=0) / len(rows)) / (weights + 20)[:, None, None]
    np.testing.assert_allclose(after.centres[weights > 0.01], means[weights > 0.01], atol=1e-6)
    np.testing.assert_allclose(after.covariances, shrunk, atol=1e-6)


def test_full_covariance_fills_along_a_correlation():
    line = np.random.default_rng(0).normal(size=(400, 1)) * [1, 2, -1]
    rows = line + np.random.default_rng(1).normal(0, 0.01, line.shape)
    assert np.abs(gw.OCS(1, covariance="full").fit(with_gaps(rows)).completed_ - rows).max() < 0.1


@pytest.mark.parametrize(("m", "temperature"), [(2.0, 0.02), (2.0, 1.0), (1.4, 0.3)])
def test_chains_sample_the_boltzmann_distribution(m, temperature):
    rng, squares = np.random.default_rng(0), np.array([1.0, 2.0, 6.0])
    spins, table = np.full((3, 16, 32), 1 / 3), np.tile(squares[:, None, None], (1, 16, 32))
    partners = (np.arange(3) + rng.integers(1, 3, (1000, 3))) % 3
    means = run_chains(
        spins, table, m, temperature, partners, rng.integers(1, MODULUS, (16, 32)).astype(float)
    )
    np.testing.assert_allclose(
        means.mean(axis=(1, 2)), twin.boltzmann_mean(squares, m, temperature), atol=0.004
    )
    np.testing.assert_allclose(spins.sum(axis=0), 1)
    assert spins.min() >= 0


@given(tables(most_rows=60), CLUSTERS, M)
def test_cmfa_ends_at_an_ocs_fixed_point_no_higher_than_ocs(rows, k, m):
    settings = {"init": some_centres(rows, k), "tol": 1e-14, "max_iter": 20_000}
    model = gw.CMFA(k, m, schedule=Schedule(cooling=0.6), **settings).fit(rows)
    assert model.energy_ <= gw.OCS(k, m, **settings).fit(rows).energy_
    memberships = twin.memberships(model.completed_, model.cluster_centers_, m)
    completed = twin.fuzzy_fills(rows, model.cluster_centers_, memberships, m)
    np.testing.assert_allclose(completed, model.completed_, atol=1e-3)
    np.testing.assert_allclose(
        twin.fuzzy_centres(completed, memberships, m), model.cluster_centers_, atol=1e-3
    )


@pytest.mark.parametrize("count", [300, 30_000])
def test_annealing_escapes_a_minimum_that_traps_ocs(count):
    truth = np.arange(count) % 3
    rows = np.array([[0, 0], [20, 0], [20, 8]])[truth] + np.random.default_rng(0).normal(0, 0.5, (count, 2))
    settings = {"m": 1.2, "init": [[-0.5, 0], [0.5, 0], [20, 4]]}
    assert not same_partition(gw.OCS(3, **settings).fit_predict(rows), truth)
    assert not same_partition(gw.CMFA(3, schedule=Schedule(1e-4), **settings).fit_predict(rows), truth)
    assert same_partition(gw.CMFA(3, **settings).fit_predict(rows), truth)


@pytest.mark.parametrize("setting", [{"cooling": 1}, {"start_temperature": 1e-9}, {"chain_length": 0}])
def test_a_bad_schedule_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        gw.CMFA(2, schedule=Schedule(**setting)).fit([[0], [1]])


@pytest.mark.parametrize("kind", ["OCS", "CMFA"])
@pytest.mark.parametrize("share", [0, 0.25])
def test_25_blobs_in_8_dimensions_keep_25_distinct_centres(kind, share):
    rows, _, centres = blobs(1000, 25, 8, spread=1)
    found = getattr(gw, kind)(25).fit(with_gaps(rows, share)).cluster_centers_
    assert pdist(found).min() > 0.8 * pdist(centres).min()


@pytest.mark.parametrize(("lost", "plain", "full"), [(1, 16.00, 5), (2, 17.33, 9.5), (3, None, None)])
def test_iris_beats_the_paper(lost, plain, full, pytestconfig):
    measure = runpy.run_path(pytestconfig.rootpath / "benchmarks" / "paper.py")["measure"]
    error, energy = measure("CMFA", lost, 20)
    assert energy <= measure("OCS", lost, 20)[1]
    if plain:
        assert error <= plain
        assert measure("CMFA, full covariance", lost, 20)[0] <= full
    else:
        assert measure("CMFA, file order as its start", lost, 20)[0] < 25 < error
