"""MiniBatchKMeans, and what it shares with OnlineDBSCAN."""

import pickle

import numpy as np
import pandas as pd
import pytest
import river.base
import river.checks
from hypothesis import given
from hypothesis import strategies as st
from river.preprocessing import StandardScaler
from sklearn.metrics import adjusted_rand_score

import gapweave as gw
from gapweave._kernels.centres import absorb_one
from gapweave.cluster.drivers.minibatch import MiniBatchState
from gapweave.errors import InputError
from oracles import clustering as twin
from oracles.cluster_samples import blobs, records, same_partition, tables, with_gaps

ROWS, TRUTH, CENTRES = blobs(1200, 3, 6)


@pytest.fixture(params=["MiniBatchKMeans", "OnlineDBSCAN"])
def model(request):
    return gw.MiniBatchKMeans(3) if request.param == "MiniBatchKMeans" else gw.OnlineDBSCAN(3, 4, window=300)


def feed(model, rows, size):
    for start in range(0, len(rows), size):
        if size == 1:
            model.learn_one(rows[start])
        else:
            model.learn_many(rows[start : start + size])
    return model


def state_of(model):
    return (
        model.cluster_centers_ if isinstance(model, gw.MiniBatchKMeans) else (model.completed_, model.labels_)
    )


@given(tables(ties=False), st.integers(1, 6), st.sampled_from([2, 1000]))
def test_steps_equal_the_twins(rows, k, memory):
    state = MiniBatchState.at(blobs(k, k, rows.shape[1])[2], 2, memory)
    for batch in np.array_split(rows, 3):
        expected = twin.minibatch_step(batch, state.centres, state.weights, memory)
        labels = state.learn(batch)
        np.testing.assert_allclose((state.centres, state.weights), expected, atol=1e-9)
        np.testing.assert_equal(labels, twin.squared_distances(batch, state.centres).argmin(axis=1))
        state = MiniBatchState.from_arrays(state.to_arrays())
        expected = twin.minibatch_step(batch[:1], state.centres, state.weights, memory)
        assert absorb_one(batch[0].tobytes(), state.centres, state.weights, float(memory), np.inf) >= 0
        np.testing.assert_allclose((state.centres, state.weights), expected, atol=1e-9)


def test_passes_rivers_checks(model):
    river.checks.check_estimator(model)
    assert isinstance(model, river.base.Clusterer)
    stream = [(record, None) for record in records(ROWS[:40])]
    for name in (
        "learn_one",
        "no_state_aliasing_with_input",
        "clone_is_independent",
        "bounded_memory_growth",
    ):
        getattr(river.checks.common, f"check_{name}")(model.clone(), stream)


def test_works_in_rivers_pipelines(model):
    pipeline = StandardScaler() | (model.set_params(eps=0.8) if hasattr(model, "eps") else model)
    feed(pipeline, records(with_gaps(ROWS[:900])), 1)
    pipeline.learn_many(pd.DataFrame(records(ROWS[900:])))
    assert same_partition([pipeline.predict_one(record) for record in records(ROWS[:60])], TRUTH[:60])
    assert same_partition(pipeline.predict_many(pd.DataFrame(records(ROWS))), TRUTH)


def test_every_way_to_write_a_gap_gives_the_same_state(model):
    absent = records(with_gaps(ROWS[:400])[::-1])
    expected = feed(model.clone(), absent, 1)
    for gap in (np.nan, None, pd.NA):
        spelt = [record | {f"f{i}": gap for i in range(7) if f"f{i}" not in record} for record in absent]
        found = feed(model.clone(), spelt, 1)
        np.testing.assert_equal(state_of(found), state_of(expected))
        assert list(map(found.predict_one, spelt[:30])) == list(map(expected.predict_one, absent[:30]))


@pytest.mark.parametrize("size", [1, 7, 256])
def test_a_fifth_of_keys_dropped_agrees_nearly_as_well_as_the_true_centres(model, size):
    gappy = with_gaps(ROWS)
    labels = feed(model, records(gappy), size).predict(records(gappy))
    best = adjusted_rand_score(twin.squared_distances(gappy, CENTRES).argmin(axis=1), TRUTH)
    assert len(set(labels) - {-1}) == 3
    assert adjusted_rand_score(labels, TRUTH) > best - 0.02


@pytest.mark.parametrize("size", [1, 50])
def test_a_field_that_appears_mid_stream_keeps_the_ids(model, size):
    before = feed(model, records(ROWS[:600, :5]), size).predict(records(CENTRES[:, :5]))
    np.testing.assert_equal(model.predict(records(CENTRES)), before)
    for start in range(600, 1200, 50):
        feed(model, records(ROWS[start : start + 50] + np.eye(6)[5] * 1000), size)
        np.testing.assert_equal(model.predict(records(CENTRES + np.eye(6)[5] * 1000)), before)
        assert np.isfinite(state_of(model)[0]).all()
    assert model.feature_names_in_.tolist() == list(records(ROWS[:1])[0])


def test_key_order_is_irrelevant_and_one_row_is_predicted_as_many_are(model):
    stream = records(with_gaps(ROWS[:300]))
    shuffled = stream[:1] + [dict(reversed(record.items())) for record in stream[1:]]
    np.testing.assert_equal(state_of(feed(model.clone(), shuffled, 1)), state_of(feed(model, stream, 1)))
    queries = [*stream[:50], {}, {"unheard of": 1}]
    assert list(map(model.predict_one, queries)) == model.predict_many(queries).tolist()


@pytest.mark.parametrize("bad", [np.inf, "high", "1.5", [1], 10**400, 1j], ids=lambda bad: f"{bad}"[:5])
def test_a_bad_value_is_refused_and_never_reaches_the_state(model, bad):
    before = pickle.dumps(feed(model, records(ROWS[:300]), 100))
    for record in (records(ROWS[:1])[0] | {"f2": bad}, {"f2": bad, "new": 1}):
        for call in (model.learn_one, model.predict_one, lambda x: model.learn_many([x])):
            with pytest.raises(InputError, match="'f2'"):
                call(record)
    assert pickle.dumps(model) == before


def test_empty_batches_and_records_are_harmless(model):
    for _ in range(2):
        for empty in ([], ROWS[:0], [{}], pd.DataFrame(records(ROWS[:1]))[:0]):
            model.learn_many(empty)
        assert same_partition(feed(model, records(ROWS), 300).predict(ROWS), TRUTH)


def test_arrays_and_dicts_are_not_mixed_up(model):
    with pytest.raises(InputError, match="one record as a dict"):
        model.learn_one(ROWS[0])
    with pytest.raises(InputError, match="began on an array"):
        model.partial_fit(ROWS).learn_one(records(ROWS)[0])


def test_a_frame_with_none_of_the_fields_is_refused(model):
    with pytest.raises(InputError, match="None of the columns"):
        model.fit(records(ROWS)).predict(pd.DataFrame(ROWS))


def test_a_model_restored_from_read_only_memory_learns_on(model):
    buffers, stream = [], records(with_gaps(ROWS[:400]))
    saved = pickle.dumps(model.fit(stream[:380]), 5, buffer_callback=buffers.append)
    restored = pickle.loads(saved, buffers=[bytes(buffer.raw()) for buffer in buffers])
    for stage in (model, restored):
        feed(stage, stream[380:390], 1).partial_fit(stream[390:])
    np.testing.assert_equal(state_of(restored), state_of(model))


def test_ten_times_the_rows_of_a_very_dense_stream_take_no_more_memory(model):
    dense = blobs(10_000, 3, 6, spread=1e-3)[0]
    short, long = (len(pickle.dumps(feed(model.clone(), dense[:count], 100))) for count in (1000, 10_000))
    assert long < 1.1 * short


@pytest.mark.parametrize("size", [1, 100])
def test_regimes_keep_their_ids_through_a_quiet_spell(size):
    model = feed(gw.MiniBatchKMeans(3), records(ROWS), size)
    before = model.predict(CENTRES)
    feed(model, records(np.random.default_rng(0).normal(CENTRES[0], 0.5, (3500, 6))), size)
    np.testing.assert_equal(model.predict(CENTRES), before)
    np.testing.assert_equal(feed(model, records(ROWS), size).predict(ROWS), before[TRUTH])


def test_centres_follow_drift():
    rows, _, centres = blobs(30_000, 3, 6)
    model = feed(gw.MiniBatchKMeans(3, memory=200), rows + np.linspace(0, 20, len(rows))[:, None], 100)
    np.testing.assert_allclose(model.cluster_centers_[model.predict(centres + 20)], centres + 20, atol=0.6)


@pytest.mark.parametrize("size", [1, 32, 500])
def test_regimes_that_arrive_one_after_another_each_get_a_centre(size):
    rows, truth, _ = blobs(5000, 5, 8)
    model = feed(gw.MiniBatchKMeans(5), records(with_gaps(rows[np.argsort(truth)])), size)
    assert same_partition(model.predict(rows), truth)


@pytest.mark.parametrize("size", [1, 256])
def test_a_stream_finds_thirty_clusters(size):
    rows, truth, _ = blobs(3000, 30, 10)
    assert same_partition(feed(gw.MiniBatchKMeans(30), records(with_gaps(rows)), size).predict(rows), truth)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("place", [50, 1000])
def test_one_wild_value_costs_no_regime_its_centre(size, place):
    spiked = ROWS.copy()
    spiked[place, 0] = 1e9
    assert same_partition(feed(gw.MiniBatchKMeans(3), records(spiked), size).predict(ROWS), TRUTH)


@pytest.mark.parametrize("size", [1, 100])
def test_a_lasting_jump_however_far_is_followed(size):
    model = feed(gw.MiniBatchKMeans(1, memory=20), records(np.vstack([ROWS, ROWS + 1e5])), size)
    np.testing.assert_allclose(model.cluster_centers_[0], ROWS.mean(axis=0) + 1e5, atol=5)


@pytest.mark.parametrize("value", [np.inf, -1.5e100, 1e300])
@pytest.mark.parametrize("scale", [0, 1, 1e98])
@pytest.mark.parametrize("unseen", [False, True])
def test_a_value_that_is_too_large_is_refused_in_a_running_stream_and_changes_nothing(value, scale, unseen):
    rows = ROWS * scale
    rows[:, 2] = np.nan if unseen else rows[:, 2]
    model = gw.MiniBatchKMeans(3).partial_fit(rows).partial_fit(rows)
    before, batch = pickle.dumps(model), rows[:100].copy()
    batch[70, 2] = value
    with pytest.raises(InputError, match="Row 70"):
        model.partial_fit(batch)
    assert pickle.dumps(model) == before
