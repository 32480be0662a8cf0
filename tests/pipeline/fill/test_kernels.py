import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapweave._kernels import fill_guides, fill_learner
from gapweave.fill import holdout
from gapweave.fill.intervals import calibrate, classify
from gapweave.fill.layout import Layout
from gapweave.fill.learner import correct, learn
from oracles import fill as oracle

seeds = st.integers(0, 2**32)


@given(seeds, st.lists(st.integers(1, 12), min_size=1, max_size=4))
def test_bridge_follows_the_guide_plus_a_line_between_its_misses(seed, lengths):
    random, starts = np.random.default_rng(seed), np.cumsum([0, *lengths])
    values, guide = random.normal(size=(2, starts[-1])).astype(np.float32)
    values[random.random(len(values)) < 0.5] = np.nan
    position, out = np.cumsum(random.uniform(0.1, 3, len(values))), np.empty_like(values)
    fill_guides.bridge(values, guide, position, starts, out)
    for own in np.split(np.arange(len(values)), starts[1:-1]):
        blank = np.isnan(values[own]).all()
        expected = 0 if blank else guide[own] + oracle.interpolate((values - guide)[own], position[own])
        assert out[own] == pytest.approx(expected, abs=1e-5)


@given(seeds, st.integers(1, 9), st.booleans())
def test_trace_equals_its_twin(seed, length, in_step):
    random, rows = np.random.default_rng(seed), np.arange(2 * length)
    filled, starts = random.normal(size=(3, len(rows))).astype(np.float32), np.array([0, length, 2 * length])
    near = np.array([rows, np.roll(rows, length) if in_step else random.permutation(rows)])
    aligned = np.array([[True, True], [in_step, in_step]])
    slots = random.integers([0, 0, -10], [2, 3, 11], (6, 3))
    weights = random.normal(size=(2, 6)).astype(np.float32)
    traced = fill_guides.trace(filled, near, aligned, starts, slots, weights)
    assert traced == pytest.approx(oracle.guide(filled, near, starts, slots, weights), abs=1e-4)


@pytest.mark.parametrize("reach", [1, 8])
def test_a_guide_finds_the_weights_despite_outliers_and_owes_nothing_to_hidden_cells(reach):
    random, rows = np.random.default_rng(0), np.arange(600)
    series = np.cumsum(random.normal(size=(4, 600)), axis=1).astype(np.float32)
    series[3] = 2 * series[0] - series[1] + random.normal(0, 0.05, 600)
    series[3, 400::60] += 5
    series[3, :200] += 3 * (series[2, :200] - series[2, 200])  # only in the cells that pass 0 hides
    hidden, weights = (rows < 210).astype(np.int64), np.zeros((2, 1, 3), np.float32)
    slots = np.array([(0, channel, 0) for channel in range(4)])
    fill_guides.fit_guide(series, series, rows[None], rows, np.array([0, 600]), hidden, slots, reach, weights)
    assert weights[0, 0] == pytest.approx([2, -1, 0], abs=0.08)
    assert weights[1, 0, 2] > 0.15


def test_the_learner_finds_when_to_trust_each_candidate_and_predicts_as_its_twin():
    random = np.random.default_rng(0)
    examples = random.normal(size=(8_000, 32)).astype(np.float32)
    target = np.where(examples[:, 30] > 0, examples[:, 0], examples[:, 1]).astype(np.float64)
    checking = np.arange(len(target)) < 1_000
    learner = learn(examples, 26, target, np.ones(len(target)), checking, random)
    corrections = correct(learner, examples)[0]
    best_linear = np.abs(examples[:, :2].mean(axis=1) - target).mean()
    assert np.abs(corrections - target)[checking].mean() < 0.5 * best_linear
    parts = [array[0] for array in learner[:5]]
    twins = [oracle.correction(example, *parts, fill_learner.CONTRASTS) for example in examples[:30]]
    assert corrections[:30] == pytest.approx(twins, abs=1e-4)


def test_intervals_are_calibrated_for_each_gap_length():
    random = np.random.default_rng(0)
    distance = random.choice([0.5, 2, 20], 6_000)
    error, fresh = random.laplace(0, distance, (2, len(distance)))
    covered = np.abs(fresh) <= calibrate(error, np.ones(len(error)), distance)[classify(distance)]
    assert [covered[distance == one].mean() for one in (0.5, 2, 20)] == pytest.approx([0.9] * 3, abs=0.03)


def test_fields_that_fail_together_are_hidden_together(fleet, as_panel):
    frame = fleet(entities=1, windows=2_000)
    frame.loc[frame.index % 100 < 10, ["a", "b"]] = np.nan
    layout = Layout.of(as_panel(frame), 1)
    observed = ~np.isnan(layout.values)
    hidden = holdout.hide(layout, observed, 5, np.random.default_rng(0))
    assert hidden.any() and not hidden[~observed].any()
    assert (hidden[0] == hidden[1]).all()
