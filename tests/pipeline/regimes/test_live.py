import io
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from gapweave.config.regimes import ClusterConfig
from gapweave.regimes.assign import assign
from gapweave.regimes.density import density_labels
from gapweave.regimes.live import WARM_UP_ROWS, LiveLabeller
from gapweave_sim import Scenario, simulate_panel
from gapweave_sim.scoring import agreement, outlier_rates

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

A, B, C, D = 12 * np.eye(4)


@pytest.fixture
def live():
    return LiveLabeller(ClusterConfig())


def label(labeller, panel):
    return labeller.label(panel, panel.values)


def restored(labeller):
    np.savez(file := io.BytesIO(), **labeller.snapshot())
    file.seek(0)
    fresh = LiveLabeller(ClusterConfig())
    fresh.restore(dict(np.load(file, allow_pickle=False)))
    return fresh


def test_labels_are_null_in_the_warm_up_and_right_after_it(live):
    panel, truth = simulate_panel(Scenario(seed=41))
    labels = live.label(panel, np.where(np.isnan(panel.values), truth.values, panel.values))
    early, late = slice(WARM_UP_ROWS), slice(WARM_UP_ROWS, None)
    assert set(labels.cluster[early]) == {-1} and set(labels.density[early]) == {-2}
    assert np.isnan(labels.membership[early]).all() and (labels.membership[late] > 0).all()
    assert agreement(truth.regime[late], labels.cluster[late]) > 0.9
    found, flagged = outlier_rates(truth, labels.density[late] == -1, late)
    assert found >= 0.9 and flagged < 0.02


def test_cuts_snapshots_and_fields_yet_to_come_change_nothing(fit):
    panel, _ = simulate_panel(Scenario(seed=42, windows=500, regimes=9))
    model, handover = fit(panel.take(slice(2000))), 2500
    joins = np.flatnonzero(~np.isnan(panel.values[:, -1]))[0]

    def run(cuts, restoring):
        labeller, parts = LiveLabeller(ClusterConfig()), []
        for start, end in pairwise(sorted({0, handover, len(panel), *cuts})):
            if start == handover:
                labeller.adopt(model)
            part = panel.take(slice(start, end))
            if restoring and end <= joins:
                part = replace(part, fields=part.fields[:-1], values=part.values[:, :-1].copy())
            parts.append(label(labeller, part))
            labeller = restored(labeller) if restoring else labeller
        return [np.concatenate(column) for column in zip(*parts, strict=True)], labeller.snapshot()

    cuts = [*range(250, 270), *range(4000, 4010), *np.random.default_rng(0).integers(len(panel), size=30)]
    np.testing.assert_equal(run(cuts, restoring=True), run([], restoring=False))


def test_both_passes_share_ids(stream, live, fit):
    panel, _ = stream.blobs([A, B, C])
    early = label(live, panel)
    model = fit(panel, live.model())
    assert (early.cluster == assign(model, panel).cluster)[WARM_UP_ROWS:].all()
    live.adopt(model)
    panel, _ = stream.blobs([A, B, C])
    labels = label(live, panel)
    assert (labels.cluster == assign(model, panel).cluster).all()
    assert (labels.density == density_labels(model, panel, panel.values)).mean() > 0.99


@pytest.mark.parametrize("adopted", [False, True])
def test_quiet_regimes_return_under_their_ids(stream, live, fit, adopted):
    panel, _ = stream.blobs([A, B, C], rows=1000)
    label(live, panel)
    if adopted:
        live.adopt(fit(panel, live.model()))
    ids = label(live, stream.of([A, B, C])).cluster
    label(live, stream.blobs([A], rows=20_000)[0])
    panel, which = stream.blobs([A, B, C])
    assert len(set(ids)) == 3
    assert (label(live, panel).cluster == ids[which]).all()


def test_centres_and_dense_regions_follow_drift(stream, live, fit):
    live.adopt(fit(stream.blobs([A, B])[0]))
    ids = label(live, stream.of([A, B])).cluster
    for shift in np.linspace(0, 2, 60).clip(max=1):
        panel, which = stream.blobs([A + shift * C, B + shift * C], rows=1000)
        labels = label(live, panel)
    assert (labels.cluster == ids[which]).all()
    assert (labels.density == -1).mean() < 0.1
    assert live.model().centres[:, 2] == pytest.approx(12, abs=1.5)


def test_a_new_dense_group_is_noise_at_first_and_then_a_density_cluster(stream, live, fit):
    live.adopt(model := fit(stream.blobs([A, B])[0]))
    panel, which = stream.blobs([A, B, D], rows=1500)
    density = label(live, panel).density[which == 2]
    assert set(density[:50]) == {-1}
    assert (density[-200:] == model.next_density_id).mean() > 0.9
    assert live.model().centres == pytest.approx(model.centres, abs=0.3)


def test_a_wild_value_in_the_warm_up_wrecks_nothing(stream, live):
    panel, which = stream.blobs([A, B, C])
    panel.values[3, 0] = panel.values[900, 1] = 1e30
    labels = label(live, panel)
    assert agreement(which[WARM_UP_ROWS:], labels.cluster[WARM_UP_ROWS:]) > 0.99
    assert labels.density[900] == -1


def test_a_new_field_counts_without_a_recluster(stream, live, fit):
    live.adopt(fit(stream.blobs([A, B])[0]))
    ids = label(live, stream.of([A, B])).cluster
    label(live, stream.blobs([[*A, 0], [*B, 30]])[0])
    only_new = stream.of([[np.nan] * 4 + [value] for value in (0, 30, 900)])
    labels = label(live, only_new)
    assert labels.cluster[:2].tolist() == ids.tolist()
    assert (labels.density == -1).tolist() == [False, False, True]


def test_a_new_field_is_no_outlier_in_a_regime_that_has_yet_to_show_it(stream, live, fit):
    live.adopt(fit(stream.blobs([A, B])[0]))
    label(live, stream.blobs([[*A, 0]])[0])
    assert (label(live, stream.blobs([[*B, 30]], rows=200)[0]).density == -1).mean() < 0.05


@pytest.mark.parametrize("first", [np.empty((600, 0)), np.full((600, 4), np.nan), np.zeros((600, 4))])
def test_a_stream_that_starts_with_nothing_to_cluster_recovers(stream, live, first):
    assert set(label(live, stream.of(first)).cluster[WARM_UP_ROWS:]) == {0}
    live = restored(live)
    panel, which = stream.blobs([A, B, C], rows=8000)
    assert agreement(which[-500:], label(live, panel).cluster[-500:]) > 0.99


def test_state_does_not_grow_with_the_stream(stream, live):
    sizes = []
    for rows in (20_000, 200_000):
        label(live, stream.blobs([A, B, C], rows=rows)[0])
        sizes.append(sum(array.nbytes for array in live.snapshot().values()))
    assert sizes[1] < 1.3 * sizes[0]
