import json
from dataclasses import replace

import numpy as np
import pytest

import gapweave as gw
from gapweave_sim import NO_FAULTS, Faults, Scenario, read_truth, simulate_panel, write_simulation
from gapweave_sim.scoring import precision_and_recall, score

SMALL = Scenario(seed=3, entities=4, windows=120)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def uniform(**rates):
    return Scenario(entities=20, windows=1500, fleet="uniform", faults=Faults.only(**rates))


def records(scenario, folder):
    write_simulation(replace(scenario, windows=100), folder)
    return [json.loads(line) for line in (folder / "raw/records.jsonl").read_text().splitlines()]


def test_the_seed_decides_every_byte(tmp_path):
    for name, scenario in {"a": SMALL, "b": SMALL, "c": replace(SMALL, seed=4)}.items():
        write_simulation(scenario, tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_the_pipeline_reads_back_what_was_sent(tmp_path):
    scenario = replace(SMALL, faults=Faults(damaged=0.02, clock_skew=0.5, delayed=0.2, spike=0.003))
    written = write_simulation(scenario, tmp_path)
    with gw.Pipeline.from_config(written.config) as pipeline:
        ledger = pipeline.run()[0].ledger
    assert written.duplicates and written.damaged
    assert (ledger["read"], ledger["duplicate"], ledger["rejected"]) == (
        written.records,
        written.duplicates,
        written.damaged,
    )
    panel, truth = simulate_panel(scenario)
    np.testing.assert_equal(vars(read_truth(tmp_path)), vars(truth))
    fused = gw.read(tmp_path / "store").sort_by([("time", "ascending"), ("entity", "ascending")])
    for field, expected in zip(truth.fields, panel.values.T, strict=True):
        observed = np.array(fused[f"{field}__state"].to_pylist()) == "observed"
        assert fused[field].to_numpy()[observed] == pytest.approx(expected[~np.isnan(expected)])

    perfect = fused.set_column(fused.column_names.index("cluster"), "cluster", [truth.regime + 7])
    for field, true in zip(truth.fields, truth.values.T, strict=True):
        perfect = perfect.set_column(perfect.column_names.index(field), field, [true])
    result = score(perfect, truth)
    assert (result.rows, result.agreement, result.fill_error) == (len(panel), 1, 0)
    assert result.interpolation_error > 0.1


def test_without_faults_readings_follow_the_truth():
    panel, truth = simulate_panel(replace(SMALL, faults=NO_FAULTS))
    assert np.isnan(panel.values).mean(axis=0).tolist() == [0] * 8 + [0.5] * 3
    assert np.nanmax(np.abs(panel.values - truth.values) / truth.values.std(axis=0)) < 0.3
    assert not truth.episodes


@pytest.mark.parametrize(
    ("fault", "gaps", "run"), [("dropped", 0.04, 1.04), ("dropped_in_bursts", 0.2, 9), ("outage", 0.2, 13.5)]
)
def test_gaps_come_at_their_rate_and_length(fault, gaps, run):
    missing = np.isnan(simulate_panel(uniform(**{fault: 0.2}))[0].values).reshape(1500, -1)
    assert missing.mean() == pytest.approx(gaps, rel=0.12)
    assert missing.sum() / (missing[1:] & ~missing[:-1]).sum() == pytest.approx(run, rel=0.15)


def test_high_values_can_be_the_ones_dropped():
    panel, truth = simulate_panel(uniform(dropped_when_high=0.15))
    assert truth.values[np.isnan(panel.values[:, 0]), 0].min() > np.median(truth.values[:, 0])


def test_sensor_faults_are_where_the_truth_says():
    rates = {"silent": 0.05, "stuck": 0.05, "dropping": 0.05, "drifting": 0.05, "spike": 0.001}
    panel, truth = simulate_panel(uniform(**rates))
    silent, stuck, dropping, drifting, spike = map(truth.cells, rates)
    error = np.abs(panel.values - truth.values) / np.tile([2, 4, 6, 8], 4)
    assert [len(truth.series(kind)) for kind in list(rates)[:4]] == [16] * 4
    assert np.isnan(error[silent]).all() and not np.isnan(error[~silent & ~dropping]).any()
    assert np.isnan(error[dropping]).mean() == pytest.approx(0.49, abs=0.03)
    assert len(np.unique(panel.values[stuck].round(6))) == 16
    assert np.median(error[drifting]) == pytest.approx(1.25, abs=0.05)
    assert error[spike].min() > 7 and np.nanmax(error[~(stuck | drifting | spike)]) < 0.15


def test_a_new_regime_waits_for_its_time():
    _, truth = simulate_panel(replace(uniform(), new_regime_at=0.5))
    before, after = np.split(truth.regime, 2)
    assert (before.max(), after.max()) == (3, 4)


@pytest.mark.parametrize(
    ("rates", "least", "most"),
    [({}, 0, 300), ({"delayed": 0.1}, 1800, 50_000), ({"wrong_clock": 0.01}, 86_400, 87_000)],
)
def test_lines_are_out_of_order_as_the_faults_say(tmp_path, rates, least, most):
    time = np.array([record["time"][:-1] for record in records(uniform(**rates), tmp_path)], "M8[ms]")
    assert len(time) == 20 * 100 * 4 * 2
    assert least < (np.maximum.accumulate(time) - time).max() / np.timedelta64(1, "s") < most


def test_precision_and_recall():
    assert precision_and_recall({1, 2}, {2, 3, 4, 5}) == (0.5, 0.25)


def test_the_command_takes_fault_rates(cli, tmp_path):
    result = cli("simulate", tmp_path, "--windows", 50, "--only", "--fault", "dropped=0.5")
    assert "3,000 records: 0 duplicates, 0 damaged, 50% of fields dropped" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "droped=0.1"], "is not one of dropped"),
        (["--fault", "stuck"], "stuck=0.1"),
        (["--fault", "stuck=2"], "from 0 to 1"),
        (["--entities", 0], "from 1 to 100,000"),
        (["--window", "soon"], "should be a duration"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, arguments, message):
    result = cli("simulate", tmp_path, *arguments)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("command", [["simulate"], ["demo", "--out"]])
def test_a_folder_in_use_is_left_alone(cli, tmp_path, command):
    (tmp_path / "gapweave.toml").write_text("mine")
    before = contents(tmp_path)
    assert cli(*command, tmp_path).returncode == 2
    assert contents(tmp_path) == before
