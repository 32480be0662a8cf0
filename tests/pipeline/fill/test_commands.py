import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gapweave as gw


def test_a_backtest_scores_hidden_cells_beside_both_baselines(fleet, holes):
    scores = gw.backtest(holes(fleet(windows=700)).assign(never=np.nan)).to_pandas().set_index("field")
    a = scores.loc["a"]
    assert 120 < a["cells"] < 300 and 0.8 < a["coverage"] < 0.98
    # Of a random walk with steps of 1.04: half the variance between two sides, all of it from one.
    assert (a["linear_error"], a["last_value_error"]) == pytest.approx((0.63, 0.92), abs=0.15)
    assert a["error"] < a["linear_error"] / 2
    assert scores.loc["never", "cells"] == 0 and np.isnan(scores.loc["never", "error"])


def test_a_backtest_cannot_see_what_it_hides(fleet):
    noise = fleet(1, 1_500).assign(a=np.random.default_rng(0).normal(size=1_500)).drop(columns="b")
    assert gw.backtest(noise)["error"][0].as_py() > 0.7


def test_a_backtest_of_nothing_has_no_scores():
    assert gw.backtest(pa.table({"time": [1], "v": [1.0]}))["cells"].to_pylist() == [0]


def test_impute_fills_a_file_as_a_logger_saved_it(cli, tmp_path):
    lines = [f"13/05/2024;{hour:02}:00;{'-200' if hour == 7 else f'{hour},5'};=ok" for hour in range(20)]
    (file := tmp_path / "log.csv").write_text("\n".join(["Date;Time;temp;note", *lines, ""]))
    result = cli("impute", file, tmp_path / "out.csv", "--missing", "-200", "--range", "temp", 0, 50)
    assert result.returncode == 0 and "20 rows" in result.stdout and "1 cells filled" in result.stdout
    filled = pd.read_csv(tmp_path / "out.csv")
    assert list(filled["temp"]) == pytest.approx(np.arange(20) + 0.5)
    assert filled["temp__state"][7] == "imputed" and filled["note"][0] == "'=ok"


@pytest.mark.parametrize("name", ["once.csv", "once.parquet"])
def test_filling_a_filled_file_keeps_its_fills_marked(cli, fleet, holes, tmp_path, name):
    (gappy := holes(fleet(2, 40))).to_csv(tmp_path / "in.csv", index=False)
    assert cli("impute", tmp_path / "in.csv", tmp_path / name).returncode == 0
    assert cli("impute", tmp_path / name, tmp_path / "twice.parquet").returncode == 0
    assert ((pd.read_parquet(tmp_path / "twice.parquet")["a__state"] == "imputed") == gappy["a"].isna()).all()


@pytest.mark.parametrize(
    ("text", "out", "options", "message"),
    [
        ("time,v\n2024-01-01,1\n", "in.csv", [], "the file to fill"),
        ("time,v\n2024-01-01,1\n", "out.xlsx", [], ".parquet or .csv"),
        ("time,v\n2024-01-01,1\n", "out.csv", ["--time-format", "%Q"], "year, month and day"),
        ("a,v\nx,1\ny,2\n", "out.csv", [], "--time"),
    ],
)
def test_impute_refuses_with_the_cause_and_writes_nothing(cli, tmp_path, text, out, options, message):
    (file := tmp_path / "in.csv").write_text(text)
    result = cli("impute", file, tmp_path / out, *options)
    assert result.returncode == 2 and message in result.stderr
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == text


def test_backtest_gives_a_store_and_its_file_the_same_scores(cli, fleet, holes, tmp_path):
    holes(fleet(2, 150)).to_csv(file := tmp_path / "in.csv", index=False)
    config = tmp_path / "gapweave.toml"
    config.write_text('window = "1h"\n[[sources]]\npath = "in.csv"\ntime = "time"\nentity = "entity"\n')
    assert cli("ingest", config).returncode == cli("run", config).returncode == 0
    of_file, of_store = cli("backtest", file), cli("backtest", config)
    assert "interpolation" in of_file.stdout and of_file.stdout.count("%") == 3
    assert of_store.stdout == of_file.stdout
