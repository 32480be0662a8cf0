import numpy as np
import pytest

from gapweave.panel import Field
from gapweave.regimes.assign import assign
from gapweave_sim import Faults, Scenario, simulate_panel

A, B, C, D = 12 * np.eye(4)


def ids_at(model, stream, *centres):
    return assign(model, stream.of(centres)).cluster.tolist()


def changes(model, since):
    return [event[1:] for event in model.history[len(since.history) :]]


def test_a_new_regime_gets_a_new_id_and_a_date(stream, fit):
    first = fit(stream.blobs([A, B])[0])
    panel, _ = stream.blobs([A, B, C], shares=[0.1, 0.1, 0.8])
    second = fit(panel, first)
    assert ids_at(second, stream, A, B, C) == [*ids_at(first, stream, A, B), 2]
    assert changes(second, first) == [("birth", 2, None)]
    assert panel.time[0] <= second.history[-1].time < panel.time[100]


@pytest.mark.parametrize("k", ["auto", 3])
def test_regimes_return_under_their_ids(stream, fit, k):
    model = first = fit(stream.blobs([A, B, C])[0], k=k)
    a, b, c = ids_at(first, stream, A, B, C)
    for _ in range(4):
        model = fit(stream.blobs([A], rows=3500)[0], model, k=k)
    assert a in model.active_ids and not {b, c} & set(model.active_ids)
    assert ids_at(model, stream, B, C) == [b, c]
    model = fit(stream.blobs([A, B, C])[0], model, k=k)
    assert ids_at(model, stream, A, B, C) == [a, b, c]
    assert model.active_ids.tolist() == [0, 1, 2]
    assert [event.kind for event in model.history if event.regime == b] == ["birth", "retirement", "return"]


def test_a_newcomer_does_not_get_a_dormant_id(stream, fit):
    first = fit(stream.blobs([A, B, C])[0])
    second = fit(stream.blobs([A, B, D])[0], first)
    assert ids_at(second, stream, C, D) == [*ids_at(first, stream, C), 3]


def test_a_merge_keeps_the_older_id_and_the_other_is_never_used_again(stream, fit):
    model = fit(stream.blobs([A, B])[0])
    (older,) = ids_at(model, stream, A)
    apart = 0.7 * C
    for distance in np.linspace(1, 0, 9):
        model = fit(stream.blobs([A, B, A + distance * apart], shares=[0.2, 0.3, 0.5])[0], model)
    assert ids_at(model, stream, A) == [older]
    assert [event[1:] for event in model.history[3:]] == [("merge", 2, older)]
    assert fit(stream.blobs([A, B, A + apart])[0], model).ids.tolist() == [0, 1, 3]


def test_a_split_leaves_the_id_with_the_larger_part(stream, fit):
    model = fit(stream.blobs([A, B])[0])
    (parent,) = ids_at(model, stream, A)
    for distance in np.linspace(0.1, 0.4, 4):
        parts = A - distance * C, A + distance * C
        model = fit(stream.blobs([*parts, B], shares=[0.2, 0.5, 0.3])[0], model)
    assert ids_at(model, stream, *parts) == [2, parent]
    assert [event[1:] for event in model.history[2:]] == [("split", 2, parent)]


def test_the_larger_part_inherits_even_if_the_smaller_is_nearer(stream, fit):
    first = fit(stream.of(stream.random.normal(0, 10, (3000, 4))))
    second = fit(stream.blobs([0.1 * C, C], shares=[0.3, 0.7])[0], first)
    assert ids_at(second, stream, 0.1 * C, C) == [1, 0]


def test_single_rows_change_no_regime(stream, fit):
    model = first = fit(stream.blobs([A, B, C])[0])
    for _ in range(3):
        model = fit(stream.blobs([A], rows=1)[0], model)
    assert model.history == first.history
    assert model.centres == pytest.approx(first.centres, abs=0.2)


def test_fields_may_come_and_go(stream, fit):
    first = fit(stream.blobs([A, B, C])[0])
    panel, which = stream.blobs(np.column_stack([[A, B, C], [5, 50, 20]])[:, 1:])
    panel = stream.of(panel.values, [Field(name) for name in ("f1", "f2", "f3", "new")])
    second = fit(panel, first)
    assert second.history == first.history
    assert (assign(second, panel).cluster == np.array(ids_at(first, stream, A, B, C))[which]).all()
    assert second.centres[:, 0] == pytest.approx(first.centres[:, 0])


def test_a_drifting_fleet_keeps_its_ids_over_fifty_reclusterings(fit):
    scenario = Scenario(seed=21, windows=5000, drift=1.0, new_regime_at=0.6, faults=Faults.only(dropped=0.2))
    panel, truth = simulate_panel(scenario)
    model, ids = None, {}
    for rows in np.split(np.arange(len(panel)), 50):
        model = fit(panel.take(rows), model)
        cluster = assign(model, panel.take(rows)).cluster
        for regime in np.flatnonzero(np.bincount(truth.regime[rows]) >= 50):
            ids.setdefault(regime, set()).add(np.bincount(cluster[truth.regime[rows] == regime]).argmax())
    assert sorted(map(sorted, ids.values())) == [[0], [1], [2], [3], [4]]
    assert ids[4] == {4} and model.next_id == 5
