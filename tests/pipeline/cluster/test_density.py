import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics import adjusted_rand_score

import gapweave as gw
from gapweave.cluster.drivers.donors import completed
from gapweave.cluster.drivers.window import DensityWindow
from oracles import clustering as twin
from oracles.cluster_samples import same_partition, tables, with_gaps

POINTS = tables(most_rows=400, most_fields=3, gaps=False)
EPS = st.sampled_from([0.1, 0.3, 0.5, 1, 2])
MIN_SAMPLES = st.integers(1, 8)


def assert_exact(window):
    core, touched = twin.dbscan(window.rows, window.eps, window.min_samples)
    np.testing.assert_equal(window.core, core)
    assert same_partition(window.core_ids[core], [touched[row][0] for row in np.flatnonzero(core)])
    expected = twin.nearest_core_labels(window.rows, window.rows[core], window.core_ids[core], window.eps)
    assert window.labels().tolist() == expected


@given(POINTS, EPS, MIN_SAMPLES, st.sampled_from([0, 1e7]))
def test_batch_equals_the_twin(rows, eps, min_samples, far):
    rows[::2] += far
    model = gw.DBSCAN(eps, min_samples).fit(rows)
    core, touched = twin.dbscan(rows, eps, min_samples)
    kinds = [
        "core" if is_core else "border" if near else "noise"
        for is_core, near in zip(core, touched, strict=True)
    ]
    assert model.kinds_.tolist() == kinds
    assert model.border_clusters_ == {row: touched[row] for row, kind in enumerate(kinds) if kind == "border"}
    ids = [touched[row][0] for row in np.flatnonzero(core)]
    assert model.labels_.tolist() == twin.nearest_core_labels(rows, rows[core], ids, eps)
    assert model.predict(rows + 0.25).tolist() == twin.nearest_core_labels(rows + 0.25, rows[core], ids, eps)


@pytest.mark.parametrize("eps", [0.3, 0.4, 0.5])
def test_rounded_readings_on_the_radius_fall_as_in_scikit_learn(eps):
    rows = load_iris().data
    ours, theirs = gw.DBSCAN(eps).fit(rows), sklearn.cluster.DBSCAN(eps).fit(rows)
    np.testing.assert_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    np.testing.assert_equal(ours.labels_[ours.kinds_ != "border"], theirs.labels_[ours.kinds_ != "border"])


@given(tables(most_rows=200, most_fields=3), EPS, MIN_SAMPLES)
def test_cores_ignore_row_order(rows, eps, min_samples):
    order = np.random.default_rng(0).permutation(len(rows))
    plain, shuffled = (gw.DBSCAN(eps, min_samples).fit(table) for table in (rows, rows[order]))
    np.testing.assert_equal(plain.kinds_[order], shuffled.kinds_)
    core = shuffled.core_sample_indices_
    assert same_partition(plain.labels_[order][core], shuffled.labels_[core])


@given(
    POINTS, EPS, MIN_SAMPLES, st.integers(8, 200), st.lists(st.integers(1, 150), min_size=1), st.booleans()
)
def test_online_equals_batch_after_any_sequence(rows, eps, min_samples, size, steps, drifting):
    rows = rows[np.argsort(rows[:, 0], kind="stable")] if drifting else rows
    window, restored = (DensityWindow(eps, min_samples, size, rows.shape[1]) for _ in range(2))
    stop, retired = 0, set()
    for step in (steps * 12)[:12]:
        before, start, stop = set(window.cluster_ids), stop, stop + step
        restored = DensityWindow.from_arrays(restored.to_arrays())
        for state in (window, restored):
            state.slide(rows[start:stop])
        np.testing.assert_equal(window.rows, rows[:stop][-size:])
        np.testing.assert_equal(restored.to_arrays(), window.to_arrays())
        assert_exact(window)
        assert not retired & set(window.cluster_ids)
        retired |= before - set(window.cluster_ids)
    window.remeasure(np.c_[window.rows, window.rows[:, 0] % 2], eps * 1.5)
    assert_exact(window)


def test_a_long_stream_of_small_slides_stays_exact():
    rng = np.random.default_rng(0)
    window = DensityWindow(0.06, 4, 500, 2)
    for slide in range(400):
        window.slide(rng.random((rng.choice([1, 1, 5, 40]), 2)))
        if slide % 40 == 39:
            assert_exact(window)


@given(tables(most_fields=3), EPS, MIN_SAMPLES)
def test_online_with_gaps_equals_batch_on_its_completed_window(rows, eps, min_samples):
    model = gw.OnlineDBSCAN(eps, min_samples, window=40)
    for batch in np.array_split(rows, 5):
        batch_model = gw.DBSCAN(eps, min_samples).fit(model.partial_fit(batch).completed_)
        np.testing.assert_equal(model.core_sample_indices_, batch_model.core_sample_indices_)
        np.testing.assert_equal(model.labels_ < 0, batch_model.labels_ < 0)
    np.testing.assert_equal(np.where(np.isnan(rows[-40:]), np.nan, model.completed_), rows[-40:])


def column(*values):
    return np.array(values, dtype=float)[:, None]


def test_a_merge_keeps_the_older_id():
    model = gw.OnlineDBSCAN(1, 2, window=100).partial_fit(column(0, 1)).partial_fit(column(3, 4, 5, 6))
    assert model.labels_.tolist() == [0, 0, 1, 1, 1, 1]
    assert model.partial_fit(column(2)).labels_.tolist() == [0] * 7


def test_a_split_leaves_the_id_with_the_larger_part():
    model = gw.OnlineDBSCAN(1, 2, window=6).partial_fit(column(2)).partial_fit(column(1, 3))
    assert model.partial_fit(column(0, 4, 5)).labels_.tolist() == [0] * 6
    assert model.partial_fit(column(99)).labels_.tolist() == [1, 0, 1, 0, 0, -1]


def test_an_id_outlasts_all_the_rows_that_it_began_with():
    model = gw.OnlineDBSCAN(1, 3, window=20).partial_fit(column(*np.arange(0, 100, 0.3)))
    assert model.labels_.tolist() == [0] * 20


@pytest.mark.parametrize("kind", ["DBSCAN", "OnlineDBSCAN"])
def test_three_far_apart_points_are_noise(kind):
    assert getattr(gw, kind)().fit([[0, 0], [50, 50], [-90, 20]]).labels_.tolist() == [-1] * 3


@pytest.mark.parametrize("kind", ["DBSCAN", "OnlineDBSCAN"])
def test_gaps_neither_bridge_nor_break_curved_clusters(kind):
    rows, truth = make_moons(1000, noise=0.04, random_state=0)
    gappy = with_gaps(rows, 0.4)
    labels, whole = getattr(gw, kind)(0.15, 5).fit_predict(gappy), ~np.isnan(gappy).any(axis=1)
    assert labels.max() == 1
    assert adjusted_rand_score(labels[whole], truth[whole]) > 0.99


@given(tables(most_rows=70, most_fields=5, ties=False))
def test_fills_from_neighbours_equal_the_twins(rows):
    np.testing.assert_allclose(completed(rows, rows), twin.borrowed(rows))
