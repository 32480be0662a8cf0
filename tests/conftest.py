import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real sensor data. Its sibling `samples` holds the made-up files."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("GAPWEAVE_DATA", default)).resolve()
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set GAPWEAVE_DATA to the real sensor data")
    return folder


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a `gapweave` command in this process, and gives its exit code and output."""
    from gapweave_flows.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gapweave", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        return subprocess.CompletedProcess(arguments, exit.value.code or 0, *capsys.readouterr())

    return run
