import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gapweave as gw

ROOT = Path(__file__).parents[2]
BEIJING = """
window = "1h"

[[sources]]
path = {path}
time = ["year", "month", "day", "hour"]
time_format = "%Y %m %d %H"
timezone = "Asia/Shanghai"
entity = "station"
ignore = ["No"]
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "roof.csv").write_text(
        "time,v\n2024-05-01 00:00,1\n2024-05-01 01:00,\n2024-05-01 02:00,oops\n2024-05-01 03:00,4\n"
    )
    (tmp_path / "c.toml").write_text('window = "1h"\n[[sources]]\npath = "roof.csv"\ntime = "time"\n')
    return tmp_path / "c.toml"


def test_ingest_recluster_and_export(cli, config, tmp_path):
    assert "Read 4 records: 4 merged (0 late)" in cli("ingest", config).stdout
    assert "Settled 4 rows" in cli("recluster", config).stdout
    assert cli("maintain", config).returncode == cli("rebuild", config).returncode == 0
    cli("export", config, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet") == gw.read(tmp_path / "store")
    cli("export", config, tmp_path / "out.csv", "--start", "2024-05-01T02:00", "--entity", "roof")
    assert pd.read_csv(tmp_path / "out.csv")["v__state"].tolist() == ["imputed", "observed"]
    cli("export", config, tmp_path / "bad.csv", "--rejects")
    assert pd.read_csv(tmp_path / "bad.csv")[["origin", "line", "text"]].values.tolist() == [
        ["roof.csv", 4, "oops"]
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.toml"], "Cannot read the config"),
        (["run", "roof.csv"], "not valid TOML"),
        (["export", "c.toml", "out.xlsx"], ".parquet or .csv"),
        (["export", "c.toml", "absent/out.csv"], "no folder"),
        (["export", "c.toml", "roof.csv"], "one of the sources"),
        (["export", "c.toml", "out.csv", "--field", "w"], "no field 'w'"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message(cli, config, monkeypatch, arguments, message):
    monkeypatch.chdir(config.parent)
    cli("run", config)
    result = cli(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from gapweave_flows.cli import gapweave;"
        "gapweave(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "recluster" in printed
    assert not {"numpy", "pyarrow", "prefect", "pydantic"} & set(printed.split())


@pytest.mark.parametrize("stations", ["Ding*", pytest.param("*", marks=pytest.mark.slow)])
def test_beijing(cli, real_data, tmp_path, stations):
    pattern = f"beijing/PRSA_Data_{stations}.csv"
    config = tmp_path / "beijing.toml"
    config.write_text(BEIJING.format(path=json.dumps(str(real_data / pattern))))
    assert cli("run", config).returncode == 0
    table = gw.read(tmp_path / "store")
    files = pd.concat(pd.read_csv(path) for path in sorted(real_data.glob(pattern)))
    count = 420_768 if stations == "*" else 35_064
    ledger = json.loads(cli("status", config, "--json").stdout)["records"]
    assert ledger == {"read": count, "merged": count, "duplicate": 0, "rejected": 0, "late": 0}
    assert table["entity"].to_pylist() == files["station"].tolist()
    utc = pd.to_datetime(files[["year", "month", "day", "hour"]]) - pd.Timedelta(hours=8)
    assert np.array_equal(table["time"].to_numpy(), utc.to_numpy())
    for name in ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]:
        given, values = files[name].to_numpy(float), table[name].to_numpy()
        gaps = np.isnan(given)
        assert np.array_equal(values[~gaps], given[~gaps])
        assert np.isfinite(values).all()
        assert np.array_equal(table[f"{name}__state"].to_numpy(), np.where(gaps, "imputed", "observed"))
    assert table["cluster"].null_count == 0
    assert pc.mean(pc.equal(table["density_cluster"], -1).cast("int8")).as_py() < 0.1
    assert "Nothing new" in cli("run", config).stdout
    assert gw.read(tmp_path / "store") == table


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_when_installed_elsewhere(tmp_path, way):
    uv = Path(sys.executable).with_name("uv")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        )

    package = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(uv, "venv", "--python", sys.executable, "env")
    run(uv, "pip", "install", "--python", "env", package)
    assert "Rand index" in run(tmp_path / "env/bin/gapweave", "demo").stdout


def test_names_beyond_the_terminals_encoding_are_printed_as_escapes(tmp_path):
    (tmp_path / "log.csv").write_text("time,station,temp\n2024-05-01 00:00,Süd,20\n", "utf-8")
    command = [sys.executable, "-c", "from gapweave_flows.cli import main; main()", "init", "log.csv"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, cwd=tmp_path, env=ascii_only, capture_output=True, check=True)
    assert rb"S\xfcd" in result.stdout
