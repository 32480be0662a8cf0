"""What every estimator promises."""

import doctest
import pickle
import pkgutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gapweave as gw
import gapweave.cluster
from gapweave.cluster.cmfa import Schedule
from gapweave.errors import InputError
from oracles.cluster_samples import blobs, records, same_partition, with_gaps

QUICK = Schedule(cooling=0.6)
ESTIMATORS = {
    "KMeans": gw.KMeans(3),
    "MiniBatchKMeans": gw.MiniBatchKMeans(3),
    "DBSCAN": gw.DBSCAN(3, 4),
    "OnlineDBSCAN": gw.OnlineDBSCAN(3, 4),
    "Agglomerative": gw.Agglomerative(3),
    "OCS": gw.OCS(3),
    "OCS full": gw.OCS(3, covariance="full"),
    "CMFA": gw.CMFA(3, schedule=QUICK),
    "CMFA full": gw.CMFA(3, covariance="full", schedule=QUICK),
}
FULL, TRUTH, _ = blobs(150, 3, 6)
FULL = FULL.round(0)  # whole numbers, which every type holds exactly
ROWS = with_gaps(FULL)
NAMES = [f"f{field}" for field in range(6)]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
WITH_NONE = np.where(np.isnan(ROWS), None, ROWS)
FORMS = {
    "float32": ROWS.astype(np.float32),
    "Fortran order": np.asfortranarray(ROWS),
    "strided": np.repeat(ROWS, 2, axis=1)[:, ::2],
    "masked": np.ma.masked_equal(np.nan_to_num(ROWS, nan=99).astype(int), 99),
    "lists with None": WITH_NONE.tolist(),
    "objects with NA": FRAME.astype("Float64").to_numpy(),
    "pandas": FRAME,
    "pandas with a named index": FRAME.rename_axis("time"),
    "nullable pandas": FRAME.astype("Int64"),
    "pandas objects": pd.DataFrame(WITH_NONE, columns=NAMES),
    "Arrow": pa.Table.from_pandas(FRAME.astype("Int16")),
    "Arrow batch": pa.RecordBatch.from_pandas(FRAME),
    "Polars": pl.from_pandas(FRAME),
    "absent keys": records(ROWS),
    "None in dicts": [dict(zip(NAMES, row, strict=True)) for row in WITH_NONE],
    "NaN in dicts": FRAME.to_dict("records"),
}


@pytest.fixture(params=ESTIMATORS)
def model(request):
    return clone(ESTIMATORS[request.param])


def results(model):
    names = ["labels_", "cluster_centers_", "memberships_", "completed_", "linkage_matrix_"]
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def with_clusters(model, k):
    return model.set_params(n_clusters=k) if "n_clusters" in model.get_params() else model


def test_passes_scikit_learns_checks(model):
    checks = check_estimator(model.set_params(eps=0.5) if hasattr(model, "eps") else model, on_skip=None)
    assert sum(check["status"] == "passed" for check in checks) > 35


def test_finds_clear_clusters_through_gaps(model):
    assert same_partition(model.fit_predict(ROWS), TRUTH)


def test_every_form_of_rows_and_gaps_gives_the_same_fit(model):
    expected = results(clone(model).fit(ROWS))
    for name, form in FORMS.items():
        np.testing.assert_equal(results(model.fit(form)), expected, name)
    np.testing.assert_equal(results(model.fit(FULL.astype(int))), results(clone(model).fit(FULL)))


def test_works_in_a_pipeline(model):
    model = model.set_params(eps=0.8) if hasattr(model, "eps") else model
    labels = make_pipeline(StandardScaler().set_output(transform="pandas"), model).fit_predict(FRAME)
    np.testing.assert_equal(labels, clone(model).fit_predict(StandardScaler().fit_transform(FRAME)))
    assert model.feature_names_in_.tolist() == NAMES


def test_thirty_clear_clusters_are_found_by_default(model):
    rows, truth, _ = blobs(1800, 30, 10, seed=3)
    assert adjusted_rand_score(with_clusters(model, 30).fit_predict(with_gaps(rows)), truth) > 0.98


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (2.0**-70, 0), (2.0**200, 0)])
def test_labels_hold_far_from_the_origin_and_at_any_scale(model, scale, offset):
    rows = with_gaps(blobs(150, 3, 6)[0])
    expected = clone(model).fit_predict(rows)
    model = model.set_params(eps=model.eps * scale) if hasattr(model, "eps") else model
    assert same_partition(model.fit_predict(rows * scale + offset), expected)


def test_results_ignore_the_thread_count(model, monkeypatch):
    monkeypatch.setattr("gapweave.cluster.drivers.rows._SHARD_WORK", 500)
    rows, fits = with_gaps(blobs(600, 3, 6, spread=3)[0]), []
    for threads in "13":
        monkeypatch.setenv("GAPWEAVE_THREADS", threads)
        fits.append(results(clone(model).fit(rows)))
    np.testing.assert_equal(*fits)


def test_predicting_goes_by_name_and_changes_nothing(model):
    if not hasattr(model, "predict"):
        pytest.skip("a merge tree has no rule for new rows")
    rows = ROWS.copy()
    before = pickle.dumps(model.fit(pd.DataFrame(rows, columns=NAMES, copy=False)))
    np.testing.assert_equal(rows, ROWS)
    rows[:] = 0
    for form in (ROWS, FRAME[NAMES[::-1]], FORMS["Polars"].select(NAMES[::-1]), records(ROWS)):
        np.testing.assert_equal(model.predict(form), model.labels_)
    assert model.predict(ROWS[:0]).shape == (0,)
    assert pickle.dumps(model) == before
    np.testing.assert_equal(pickle.loads(before).predict(ROWS), model.labels_)
    with pytest.raises(NotFittedError):
        clone(model).predict(ROWS)


def test_a_field_with_no_observation_changes_nothing(model):
    expected = clone(model).fit_predict(ROWS)
    assert same_partition(model.fit_predict(np.insert(ROWS, 2, np.nan, axis=1)), expected)
    if hasattr(model, "predict"):
        assert same_partition(model.predict(np.insert(ROWS, 2, 1e6, axis=1)), expected)


def test_rows_with_no_observation_join_the_largest_cluster_or_are_noise(model):
    rows = np.vstack([np.full((40, 6), np.nan), ROWS, ROWS[TRUTH == 1]])
    labels = model.fit_predict(rows)
    assert same_partition(labels[40:190], TRUTH)
    assert set(labels[:40]) == {-1 if hasattr(model, "eps") else labels[-1]}


def test_duplicates_constants_and_one_wild_row_stay_finite(model):
    wild = np.vstack([ROWS, np.full(6, 1e30)])
    for rows in (np.ones((20, 2)), np.tile([[0.1, 5], [70.3, 5]], (10, 1)), np.c_[ROWS, np.ones(150)], wild):
        assert all(np.isfinite(values).all() for values in results(model.fit(rows)).values())
    spare = not isinstance(model, gw.MiniBatchKMeans)  # which leaves a wild row out
    assert same_partition(with_clusters(model, 3 + spare).fit_predict(wild)[:-1], TRUTH)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FRAME.replace(FULL[0, 1], -np.inf), "Row 0 has -inf in field 'f1'"),
        (ROWS * 1e200, "must lie within"),
        (ROWS * np.nan, "Every value is missing"),
        (ROWS[:0], "n_samples=0"),
        (ROWS[0], "Expected 2D array"),
        ([[1, 2], [3]], "inhomogeneous"),
        ({"a": [1, 2, 3]}, "one dict"),
        (FRAME.assign(site="007"), "Field 'site' holds '007'"),
        (FRAME.assign(time=pd.Timestamp(2020, 1, 1)), "Field 'time' holds"),
        (FORMS["Polars"].with_columns(site=pl.lit("a")), "Field 'site' holds"),
        (FRAME.set_axis(list("aabcde"), axis=1), "Two columns are named 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows_get_a_clear_error(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows)


def test_every_parameter_is_checked(model):
    for name in model.get_params():
        for value in (-1, "nonsense"):
            with pytest.raises(InputError, match=name):
                clone(model).set_params(**{name: value}).fit(ROWS)


@pytest.mark.parametrize("name", ["KMeans", "Agglomerative", "OCS", "CMFA"])
def test_fewer_rows_than_clusters_are_refused(name):
    with pytest.raises(InputError, match=r"n_samples=2 is too few.* at least 3"):
        clone(ESTIMATORS[name]).fit(ROWS[:2])


@pytest.mark.parametrize("name", ["KMeans", "DBSCAN", "OCS"])
def test_a_misspelt_column_is_named(name):
    with pytest.raises(InputError, match=r"\['F0'\] are new and \['f0'\] are absent"):
        clone(ESTIMATORS[name]).fit(FRAME).predict(FRAME.rename(columns={"f0": "F0"}))


def test_docstring_examples_hold():
    modules = pkgutil.iter_modules(gapweave.cluster.__path__, "gapweave.cluster.")
    failed, attempted = np.sum([doctest.testmod(import_module(module.name)) for module in modules], axis=0)
    assert failed == 0 < attempted


def test_drivers_import_no_heavy_library():
    script = """if True:
        import pkgutil, sys, numba, gapweave.cluster.drivers as drivers
        before = set(sys.modules)
        for module in pkgutil.iter_modules(drivers.__path__, "gapweave.cluster.drivers."):
            __import__(module.name)
        loaded = {name.split(".")[0] for name in set(sys.modules) - before}
        print(loaded & {"sklearn", "river", "scipy", "pandas"})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
