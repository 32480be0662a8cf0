import re

import pytest

from gapweave.errors import InputError
from gapweave_sim import Scenario
from gapweave_sim.demo_folder import write_demo


def test_the_demo_replaces_an_earlier_one_and_meets_its_bars(cli, tmp_path):
    earlier = write_demo(Scenario(seed=1, entities=2, windows=30), tmp_path)
    assert cli("ingest", earlier.config).returncode == 0
    (tmp_path / "notes.txt").write_text("mine")

    result = cli("demo", "--out", tmp_path)

    def figure(pattern):
        return float(re.search(pattern, result.stdout)[1].replace(",", ""))

    assert result.returncode == 0, result.stderr
    assert figure(r"Simulated (\S+) records") == figure(r"Ledger: (\S+) read")
    assert figure(r"(\d+)% of fields dropped") >= 20
    assert figure(r"Rand index (\S+)") >= 0.9
    assert figure(r"\((\S+)x as large") >= 1.5
    assert figure(r"(\d+)% of spikes") >= 90 and figure(r"(\S+)% of clean rows") < 2
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["gapweave.toml", "raw/mine.csv"])
def test_a_demo_that_the_user_has_built_on_is_kept(tmp_path, name):
    write_demo(scenario := Scenario(windows=5), tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        write_demo(scenario, tmp_path)
    assert (tmp_path / name).read_text() == "mine"
