import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gapweave.panel import Field
from gapweave.regimes.assign import assign, refine
from gapweave.regimes.density import density_labels
from gapweave.regimes.describe import describe_regimes, outlier_fields
from gapweave.regimes.model import RegimeModel
from gapweave_sim import Scenario, simulate_panel
from gapweave_sim.scoring import agreement

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

THREE = 10 * np.eye(3)[:, [0, 1, 2, 0, 1, 2]]
NAN = np.nan


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1e5, 0), (1, 1e9)])
def test_three_blobs_are_three_regimes_at_any_scale(stream, fit, scale, offset):
    panel, which = stream.blobs(THREE, dropped=0.2)
    panel = replace(panel, values=panel.values * scale + offset)
    model = fit(panel, method="cmfa")
    assert model.k == 3
    assert agreement(which, assign(model, panel).cluster) > 0.97
    found = (model.centres - offset) / scale
    assert found[np.argsort(found[:, :3].argmax(axis=1))] == pytest.approx(THREE, abs=0.25)


@pytest.mark.parametrize("fields", [1, 2, 16])
def test_plain_noise_is_one_regime(stream, fit, fields):
    assert fit(stream.blobs(np.zeros((1, fields)), dropped=0.2)[0]).k == 1


def test_many_regimes_are_all_found(stream, fit):
    panel, which = stream.blobs(stream.random.uniform(-20, 20, (25, 8)), dropped=0.1)
    model = fit(panel)
    assert model.k == 25
    assert agreement(which, assign(model, panel).cluster) > 0.98


def test_a_small_regime_is_kept_beside_large_ones(stream, fit):
    panel, _ = stream.blobs(THREE, shares=[0.6, 0.39, 0.01], rows=6000)
    assert sorted(fit(panel, method="cmfa").shares) == pytest.approx([0.01, 0.39, 0.6], abs=0.02)


def test_a_continuum_is_divided_and_keeps_its_parts(stream, fit):
    def skewed():
        return stream.of(
            np.exp(stream.random.normal(size=(3000, 1)) + stream.random.normal(0, 0.3, (3000, 4)))
        )

    first = fit(skewed())
    assert first.divided and 2 <= first.k <= 6
    assert fit(skewed(), first).history == first.history


def test_the_steps_of_a_coarse_sensor_are_not_regimes(stream, fit):
    assert fit(stream.of(stream.random.normal(20, 2, (4000, 1)).round())).k == 1


def test_north_is_one_direction(stream, fit):
    directions = stream.random.choice([0, 180], 2000) + stream.random.normal(0, 10, 2000)
    model = fit(stream.of(directions[:, None] % 360, [Field("wind", circular=360)]))
    assert sorted((model.centres[:, 0] + 90) % 360) == pytest.approx([90, 270], abs=1.5)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_k_can_be_set(stream, fit, k):
    assert fit(stream.blobs(THREE)[0], k=k, method="cmfa").k == k


def test_a_wild_value_moves_nothing(stream, fit):
    panel, which = stream.blobs(THREE)
    panel.values[5, 0], panel.values[9, 1] = 1e300, -1.7e308
    model = fit(panel)
    assert model.k == 3 and np.abs(model.centres).max() < 11
    assert agreement(which, assign(model, panel).cluster) > 0.99
    assert density_labels(model, panel, panel.values)[[5, 9]].tolist() == [-1, -1]


@pytest.mark.parametrize("k", ["auto", 3])
@pytest.mark.parametrize(
    "values",
    [
        [[1.0, 2.0]],
        [[1.0, NAN], [NAN, 2.0]],
        [[NAN, NAN]] * 3,
        [[5.0, 0.0]] * 400,
        [[0.1 + 0.2], [0.3]] * 200,
        [[number % 2, NAN, 7.0] for number in range(400)],
        [[NAN, NAN]] * 50 + [[1.0, 2.0], [3.0, 1.0], [9.0, 4.0]],
        np.empty((4, 0)),
    ],
    ids=[
        "one row",
        "no shared field",
        "no cell",
        "constant",
        "rounding",
        "binary",
        "mostly empty",
        "no field",
    ],
)
def test_any_sample_gives_every_row_a_regime(stream, fit, values, k):
    panel = stream.of(values)
    model = fit(panel, fit(panel, method="cmfa", k=k), method="cmfa", k=k)
    model = RegimeModel.from_arrays(model.to_arrays())
    result = assign(model, panel, completed=panel.values)
    assert set(result.cluster) <= set(model.active_ids) and model.next_id == model.k
    assert ((result.membership > 0) & (result.membership <= 1)).all()
    assert result.memberships.sum(axis=1) == pytest.approx(1)
    assert (density_labels(model, panel, panel.values) >= 0).all()
    assert refine(model, [result.statistics]).shares.sum() == pytest.approx(1)
    assert fit(stream.blobs(THREE)[0], model, k=k).k >= 3


def test_entities_that_share_no_field_share_no_regime(stream, fit):
    panel, which = stream.blobs(np.hstack([THREE, THREE]), dropped=0.1)
    entity = np.arange(len(panel)) % 2
    panel.values[entity == 0, :6] = panel.values[entity == 1, 6:] = NAN
    panel = replace(panel, entities=["pump", "station"], entity=entity)
    first = fit(panel, method="cmfa")
    model = RegimeModel.from_arrays(fit(panel, first).to_arrays())
    assert model.k == 6 and model.history == first.history
    assert agreement(which + 3 * entity, assign(model, panel).cluster) > 0.98
    assert [len(regime.centre) for regime in describe_regimes(model)] == [6] * 6
    panel.values[0, 6] = 90
    outlier = density_labels(model, panel, panel.values) == -1
    assert outlier[0] and outlier.mean() < 0.01
    assert outlier_fields(model, panel.take(slice(1))) == [["f6"]]


@pytest.mark.parametrize(
    ("entities", "fields", "k"), [([0], [3], 3), ([0], [2, 3, 4], 4), ([0, 1, 2], [3], 4)]
)
def test_one_failing_sensor_is_not_a_regime(stream, fit, entities, fields, k):
    panel, which = stream.blobs(THREE, rows=6000)
    panel = replace(panel, entities=list("abcdefgh"), entity=np.arange(len(panel)) % 8)
    panel.values[np.ix_(np.isin(panel.entity, entities) & (which == 0), fields)] -= 9
    assert fit(panel).k == k


def test_fills_place_an_empty_row_but_do_not_outvote_observed_cells(stream, fit):
    model = fit(stream.blobs(THREE)[0])
    ids = assign(model, stream.of(THREE)).cluster
    half = [*THREE[0, :3], NAN, NAN, NAN]
    completed = np.array([THREE[2], [*THREE[0, :3], *THREE[1, 3:]]])
    assert assign(model, stream.of([[NAN] * 6, half]), completed).cluster.tolist() == [ids[2], ids[0]]


def test_shards_sum_to_the_whole_and_move_the_centres(stream, fit):
    model = fit(stream.blobs(THREE, rows=2000)[0])
    panel, _ = stream.blobs(THREE + 1, rows=18_000)
    shards = [assign(model, panel.take(slice(start, None, 3))).statistics for start in range(3)]
    whole = refine(model, [assign(model, panel).statistics])
    assert refine(model, shards).centres == pytest.approx(whole.centres)
    assert whole.centres - model.centres == pytest.approx(0.9, abs=0.15)


def test_the_order_of_fields_changes_nothing(stream, fit):
    panel, _ = stream.blobs(THREE, dropped=0.2)
    mirrored = replace(panel, fields=panel.fields[::-1], values=panel.values[:, ::-1].copy())
    np.testing.assert_equal(fit(mirrored).to_arrays(), fit(panel).to_arrays())


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_a_simulated_fleets_regimes_are_found(fit, seed):
    panel, truth = simulate_panel(Scenario(seed=seed))
    assert agreement(truth.regime, assign(fit(panel, method="cmfa"), panel).cluster) > 0.9


def test_reading_a_model_loads_no_compiler():
    check = "import sys, gapweave.regimes.describe; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(("levels", "noisy_fields"), [(3, 1), (5, 1), (3, 6)])
def test_levels_in_one_field_are_found_beside_fields_of_noise(stream, fit, levels, noisy_fields):
    centres, model = [[12 * level] + [0] * noisy_fields for level in range(levels)], None
    for _ in range(3):
        model = fit(stream.blobs(centres, dropped=0.1)[0], model, method="cmfa")
        assert model.ids.tolist() == list(range(levels))
        assert np.sort(model.centres[:, 0]) == pytest.approx(12 * np.arange(levels), abs=3)


def test_the_true_k_finds_small_regimes_beside_a_large_loose_one(stream, fit):
    which = stream.random.choice(3, 3_000, p=[0.85, 0.1, 0.05])
    spread = np.array([6, 0.3, 0.3])[which, None]
    values = np.array([[60, 60], [0, 0], [12, 12]])[which] + spread * stream.random.normal(size=(3_000, 2))
    assert np.sort(fit(stream.of(values), k=3).centres[:, 0]) == pytest.approx([0, 12, 60], abs=1)


def test_a_set_k_takes_the_plainest_gaps(stream, fit):
    day = np.sin(np.arange(4_000) * np.pi / 12)
    clean = np.column_stack([10.0 * stream.random.integers(2, size=4_000), 5 * day, -8 * day])
    model = fit(stream.of(clean + stream.random.normal(0, 0.4, clean.shape)), k=2)
    assert np.sort(model.centres[:, 0]) == pytest.approx([0, 10], abs=1)
