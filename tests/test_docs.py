"""The manual's examples run, its configs parse, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

from gapweave.config import Config, load_config, parse_config

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


def test_configs_parse():
    examples = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    configs = [parse_config(settings) for settings in examples if "window" in settings]
    configs += [load_config(path) for path in ROOT.glob("docs/examples/*.toml")]
    assert len(configs) > 4


def test_every_top_level_setting_is_documented():
    page = (ROOT / "docs/config.md").read_text()
    assert [name for name in Config.model_fields if not re.search(rf"`\[*{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
