"""Distances, silhouettes and merge trees."""

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

import gapweave as gw
from gapweave.cluster import distances
from gapweave.errors import InputError
from oracles import clustering as twin
from oracles.cluster_samples import blobs, same_partition, tables, with_gaps

COVARIANCE = np.array([[2, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])
METRICS = {
    "euclidean": lambda rows: distances.euclidean(rows, rows),
    "wasserstein": lambda rows: distances.wasserstein(rows[:, :2], rows[:, :2], *[rows[:, 2:] + 1000] * 2),
    "mahalanobis": lambda rows: distances.mahalanobis(rows, rows, COVARIANCE),
}
LINKAGES = ["single", "complete", "average", "ward"]


def test_every_metric_is_tested():
    assert {name for name, value in vars(distances).items() if getattr(value, "is_metric", False)} == set(
        METRICS
    )


@pytest.mark.parametrize("name", METRICS)
@given(arrays(float, (4, 3), elements=st.integers(-8000, 8000).map(lambda eighths: eighths / 8)))
def test_metric_axioms(name, rows):
    table = METRICS[name](rows)
    assert (table >= 0).all()
    np.testing.assert_equal(table == 0, (rows[:, None] == rows).all(axis=2))
    np.testing.assert_equal(table, table.T)
    assert (table[:, None] <= table[:, :, None] + table[None] + 1e-9).all()


@pytest.mark.parametrize(
    ("distance", "between", "steps", "direct"),
    [(distances.partial, [0, None], 0, 9), (distances.squared_euclidean, [0, 3], 45, 81)],
)
def test_the_others_break_the_triangle_inequality(distance, between, steps, direct):
    assert not distance.is_metric
    assert distance([0, 0], between) + distance(between, [0, 9]) == steps < direct == distance([0, 0], [0, 9])


@given(tables(most_rows=40))
def test_partial_distances_equal_the_twins(rows):
    expected = [[twin.partial_distance(a, b) for b in rows[:5]] for a in rows]
    np.testing.assert_allclose(distances.partial(rows, rows[:5]), expected)


def test_distances_take_rows_tables_frames_and_dicts():
    rows = blobs(40, 2, 3)[0]
    frame = pd.DataFrame(rows, columns=list("abc"))
    np.testing.assert_allclose(distances.euclidean(frame, frame[list("cab")]), cdist(rows, rows))
    expected = cdist(rows[:1], rows, "mahalanobis", VI=np.linalg.inv(COVARIANCE))[0]
    np.testing.assert_allclose(distances.mahalanobis(rows[0], rows, COVARIANCE), expected)
    assert distances.wasserstein([0, 1], [3, 1], b_deviation=[0, 4]) == 5
    assert distances.euclidean({"a": 0, "b": 4}, {"b": 0, "a": 3}) == 5
    assert distances.euclidean(frame.iloc[0], frame.iloc[0][::-1]) == 0
    with pytest.raises(InputError, match="use `partial`"):
        distances.euclidean([0, None], [0, 9])
    with pytest.raises(InputError, match="positive definite"):
        distances.mahalanobis(rows, rows, np.ones((3, 3)))


@given(tables(most_rows=45), st.integers(2, 7))
def test_silhouettes_equal_the_twins_and_lie_within_one(rows, k):
    labels = np.r_[0, 1, np.random.default_rng(k).integers(k, size=len(rows) - 2)]
    values = gw.silhouette_samples(rows, labels)
    np.testing.assert_allclose(values, twin.silhouettes(rows, labels), atol=1e-12)
    assert np.abs(values).max() <= 1


def test_silhouettes_equal_scikit_learns_also_far_from_the_origin(monkeypatch):
    rows, truth, _ = blobs(700, 4, 5, spread=3)
    expected = sklearn.metrics.silhouette_samples(rows, truth)
    values = gw.silhouette_samples(rows + 1e9, truth.astype(str))
    np.testing.assert_allclose(values, expected, atol=1e-6)
    assert gw.silhouette_score(rows, truth, sample_size=300) == pytest.approx(expected.mean(), abs=0.03)
    monkeypatch.setenv("GAPWEAVE_THREADS", "1")
    assert gw.silhouette_score(rows + 1e9, truth) == values.mean()


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2], [0, 1], [0, 1, None]])
def test_unusable_labels_are_refused(labels):
    with pytest.raises(InputError, match="labels"):
        gw.silhouette_score([[0], [1], [2]], labels)


@pytest.mark.parametrize("k", [2, 5, 9])
def test_choose_k_finds_the_number_of_blobs(k):
    choice = gw.choose_k(with_gaps(blobs(400, k, 8)[0]))
    assert (choice.k, len(choice.centres), list(choice.scores)) == (k, k, list(range(2, 11)))


def test_choose_k_says_one_for_rows_that_are_all_alike():
    assert gw.choose_k(np.ones((30, 2))).k == 1


@pytest.mark.parametrize("linkage", LINKAGES)
@given(tables(most_rows=40), st.integers(1, 8))
def test_merge_heights_never_fall_and_a_cut_has_k_clusters(linkage, rows, k):
    model = gw.Agglomerative(k, linkage).fit(rows)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert (np.diff(model.linkage_matrix_[:, 2]) >= 0).all()
    assert set(model.labels_) == set(range(k))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_complete_rows_give_scipys_tree(linkage):
    rows = blobs(80, 4, 3, spread=2)[0]
    model, expected = (
        gw.Agglomerative(None, linkage, distance_threshold=4).fit(rows),
        hierarchy.linkage(rows, linkage),
    )
    np.testing.assert_equal(model.linkage_matrix_, expected)
    assert same_partition(model.labels_, hierarchy.fcluster(expected, 4, "distance"))
    assert same_partition(model.cut(5), hierarchy.fcluster(expected, 5, "maxclust"))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_many_rows_go_through_a_summary_that_keeps_small_far_groups(linkage):
    rows, truth, _ = blobs(30_000, 4, 5)
    rows[:3], truth[:3] = 500 + np.eye(3, 5), 4
    model = gw.Agglomerative(5, linkage, max_leaves=400).fit(rows)
    assert model.linkage_matrix_.shape == (399, 4)
    assert same_partition(model.labels_, truth)
