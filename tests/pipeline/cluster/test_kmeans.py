import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st

import gapweave as gw
from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.errors import InputError
from oracles import clustering as twin
from oracles.cluster_samples import blobs, same_partition, tables, with_gaps

CLUSTERS = st.integers(1, 7)


@given(tables(), CLUSTERS, st.sampled_from([1e-30, 1, 1e30]), st.sampled_from([0, 1e3, 1e9]))
def test_nearest_centres_are_exact(rows, k, scale, far):
    centres = np.nan_to_num(rows[:k])
    centres[0] += far  # single precision is relative to this centre, so it cannot tell the others apart
    squares = twin.squared_distances(rows * scale, centres * scale)
    found = nearest_centres(rows * scale, centres * scale)
    np.testing.assert_allclose(squares[np.arange(len(rows)), found.labels], squares.min(axis=1), rtol=1e-12)
    np.testing.assert_allclose(found.costs, squares.min(axis=1), rtol=1e-12)


def test_a_difference_too_fine_for_single_precision_still_decides():
    rows = 0.5 + np.array([[-1e-12], [1e-12]] * 40)
    assert nearest_centres(rows, np.array([[0.0], [1.0]])).labels.tolist() == [0, 1] * 40


@given(tables(most_rows=300, ties=False), CLUSTERS, st.integers(1, 12))
def test_steps_equal_the_twins(rows, k, steps):
    centres = start = np.nan_to_num(rows[:k], nan=0.1) + np.random.default_rng(0).normal(
        0, 0.01, rows[:k].shape
    )
    for _ in range(steps):
        if len(set(twin.squared_distances(rows, centres).argmin(axis=1))) < k:
            return  # the twin has no rule for an empty cluster
        centres = twin.lloyd_step(rows, centres)
    model = gw.KMeans(k, init=start, max_iter=steps, tol=0).fit(rows)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-9)


@given(tables(), CLUSTERS)
def test_the_objective_never_rises_and_the_fit_stops_at_a_fixed_point(rows, k):
    last = gw.KMeans(k, init="random", max_iter=10_000, tol=0).fit(rows)
    assert last.n_iter_ < 100
    inertias = [
        gw.KMeans(k, init="random", max_iter=n + 1, tol=0).fit(rows).inertia_ for n in range(last.n_iter_)
    ]
    assert (np.diff(inertias) <= 1e-9).all()
    squares = twin.squared_distances(rows, last.cluster_centers_)
    assert last.inertia_ == pytest.approx(squares.min(axis=1).sum()) == -last.score(rows)
    moved = twin.lloyd_step(rows, last.cluster_centers_)
    if (np.diff(np.sort(squares)[:, :2]) > 1e-9).all():
        np.testing.assert_allclose(moved, last.cluster_centers_, atol=1e-9)


def test_equals_scikit_learn_on_complete_rows():
    rows = blobs(3000, 6, 5, spread=4)[0]
    ours, theirs = (
        kind(9, init=rows[:9], n_init=1).fit(rows) for kind in (gw.KMeans, sklearn.cluster.KMeans)
    )
    np.testing.assert_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows))


@pytest.mark.parametrize("seed", range(5))
def test_the_start_finds_fifty_clusters_of_unequal_size(seed):
    rows, truth, _ = blobs(10_000, 50, 12, seed)
    kept = np.random.default_rng(seed).random(len(rows)) < np.linspace(0.1, 1, 50)[truth]
    assert same_partition(gw.KMeans(50, seed=seed).fit_predict(with_gaps(rows[kept], 0.1)), truth[kept])


def test_a_far_group_too_small_for_the_sample_gets_a_centre():
    rows, truth, _ = blobs(100_000, 2, 3)
    rows[:2], truth[:2] = 1000, 2
    assert same_partition(gw.KMeans(3).fit_predict(rows), truth)


def test_a_centre_without_rows_is_put_to_use():
    rows, truth, centres = blobs(90, 3, 4)
    assert same_partition(gw.KMeans(3, init=[*centres[:2], [1e6] * 4]).fit_predict(rows), truth)


def test_a_wild_row_passing_through_a_cluster_leaves_no_error():
    rows, truth, centres = blobs(90, 2, 2)
    model = gw.KMeans(3, init=[*centres, [-1e3, -1e3]], tol=0).fit(np.vstack([rows, [1e17, 1e17]]))
    assert same_partition(model.labels_[:-1], truth)
    assert model.inertia_ == pytest.approx(gw.KMeans(2).fit(rows).inertia_)


def test_init_takes_labels_or_named_centres():
    rows, truth, centres = blobs(90, 3, 2)
    frame = pd.DataFrame(rows, columns=["a", "b"])
    for init in (np.array(list("xyz"))[truth], pd.DataFrame(centres[:, ::-1], columns=["b", "a"])):
        np.testing.assert_equal(gw.KMeans(3, init=init, max_iter=1).fit_predict(frame), truth)
    for init, message in [
        (truth % 2, "labels in init is 2"),
        (truth[1:], "90 rows"),
        (centres[:2], r"\(3, 2\)"),
    ]:
        with pytest.raises(InputError, match=message):
            gw.KMeans(3, init=init).fit(frame)


def test_more_starts_are_no_worse_and_both_names_seed():
    rows = blobs(300, 10, 2)[0]
    one, same, many = (
        gw.KMeans(10, init="random", **settings).fit(rows).inertia_
        for settings in ({"seed": 4}, {"random_state": 4}, {"seed": 4, "n_init": 10})
    )
    assert many < one == same
