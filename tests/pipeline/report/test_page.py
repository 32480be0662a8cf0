import io
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import gapweave as gw
from gapweave.report.style import FILL, labels, regime_colours
from gapweave.report.survey import survey_of
from gapweave.store import Store

CHARTS = {
    *("timeline", "profiles", "gaps", "series", "outliers", "causes"),
    *("silhouette", "dendrogram", "energy", "backtest", "faults"),
}
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails if it logs anything or asks for anything but itself."""
    page, complaints, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    page.close()


def report(config):
    return gw.write_report(config, config.with_name("report.html"))


def charts_in(path):
    return set(re.findall(r'id="chart-(\w+)"', path.read_text("utf-8")))


def colours_in(chart):
    pixels = np.asarray(Image.open(io.BytesIO(chart.screenshot())).convert("RGB")).astype(int)
    values, counts = np.unique(pixels @ [65_536, 256, 1], return_counts=True)
    return {f"#{value:06x}": count / counts.sum() for value, count in zip(values, counts, strict=True)}


def two_states(minutes=300, seed=0):
    return 10.0 * (np.arange(minutes) // 25 % 2) + np.random.default_rng(seed).normal(0, 0.5, minutes)


def test_each_chart_is_drawn_offline_with_one_colour_for_a_regime(cli, fleet, tmp_path, visit):
    config, truth = fleet
    assert cli("report", config, tmp_path / "out.html").returncode == 0
    page = visit(tmp_path / "out.html")
    assert charts_in(tmp_path / "out.html") == CHARTS
    drawn = {name: colours_in(page.locator(f"#chart-{name} svg")) for name in CHARTS}
    assert {name for name, colours in drawn.items() if colours["#ffffff"] > 0.98} == set()
    regimes = set(regime_colours(gw.read(config.parent / "store")["cluster"].to_pylist()).values())
    assert len(regimes) > 2
    for name in ("timeline", "profiles", "silhouette", "dendrogram"):
        assert regimes <= drawn[name].keys(), name
    assert "mean 0." in page.locator("#chart-silhouette").text_content()
    assert page.locator("h2").first.text_content() == "Summary"
    assert all(entity in page.locator("#health").text_content() for entity, _ in truth.series("stuck"))
    assert "not valid JSON" in page.locator("#rejects").text_content()


def test_names_stay_text(pushed, visit):
    entities = ["<img src=x>", "</svg><b>bold", "$x^{2$", "서울 관측소", "{{ 7*7 }}", "bell\x07"]
    field, regime = "$\\frac$ & <i>", "<u>$a_$</u>"
    data = {
        name: {field: two_states(seed=seed), "温度": two_states(seed=9 + seed)}
        for seed, name in enumerate(entities)
    }
    data[entities[0]][field][200:] = np.nan
    data[entities[1]][field][100] = 500
    page = visit(report(pushed(data, settings=f"[cluster.names]\n0 = '{regime}'")))
    assert page.locator("img, u, script, svg b, td b, td:not(.bar) > i").count() == 0
    lettering = {name: set(page.locator(f"#chart-{name} text").all_text_contents()) for name in CHARTS}
    assert {*entities[:-1], "bell\\x07"} <= lettering["timeline"]
    assert {field, "温度"} <= lettering["gaps"] & lettering["profiles"] & lettering["backtest"]
    assert regime in lettering["silhouette"]
    assert f"{entities[0]} is silent on {field}" in page.locator("#summary").text_content()


def test_an_outage_is_a_gap_and_has_no_regime_in_the_timeline(pushed):
    short, long = two_states(seed=1), two_states(seed=2)
    short[100:130], long[100:200] = np.nan, np.nan  # the first has filled rows, and the second has no rows
    late = np.where(np.arange(300) < 50, np.nan, two_states())
    config = pushed({"late": {"t": late}, "long": {"t": long}, "short": {"t": short}})
    survey = survey_of(Store(config.parent / "store"))
    by_entity, by_field = survey.unmeasured()
    assert np.isnan(by_entity[0, :50]).all()
    assert by_entity[1:].tolist() == np.isnan([long, short]).tolist()
    assert by_field[0, [0, 110, 150]] == pytest.approx([0, 2 / 3, 1 / 3])
    assert sum(survey.regimes_by_line.values())[:3].tolist() == (~np.isnan([late, long, short])).tolist()


def test_a_stray_time_does_not_squeeze_the_charts(pushed):
    stray = {"time": "2001-01-01T00:00:00Z", "entity": "a", "t": 1.0}
    config = pushed({name: {"t": two_states(600)} for name in "abc"}, extra=[stray])
    assert survey_of(Store(config.parent / "store")).bins.width <= 120_000_000
    assert "Not drawn" in report(config).read_text("utf-8")


@pytest.mark.parametrize(
    ("minutes", "settle", "settings", "present", "absent"),
    [
        (1, True, "", {"gaps", "series"}, {"silhouette", "dendrogram", "backtest"}),
        (1, False, "", set(), CHARTS),
        (60, False, "", {"gaps", "series"}, {"timeline", "profiles"}),
        (600, False, "", {"timeline", "profiles", "silhouette"}, set()),
        (300, True, "[cluster]\nk = 1", {"timeline", "dendrogram"}, {"silhouette"}),
    ],
    ids=["one row", "no closed window", "live, before a model", "live", "one regime"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_small_and_young_stores(pushed, minutes, settle, settings, present, absent):
    charts = charts_in(report(pushed({"a": {"t": two_states(minutes)}}, settle=settle, settings=settings)))
    assert present <= charts
    assert not absent & charts


def test_a_store_of_text_alone(pushed):
    config = pushed({}, extra=[{"time": "2025-01-01T00:00:00Z", "entity": "a", "door": "open"}])
    assert "no numeric readings" in report(config).read_text("utf-8")


def test_a_large_fleet_shows_its_failing_entities_among_a_few(pushed):
    config = pushed({f"e{number:03}": {"t": two_states(10, number)} for number in range(300)})
    survey = survey_of(Store(config.parent / "store"), ["e123"])
    assert (len(survey.shown), len(survey.entities), survey.rows) == (30, 300, 3_000)
    assert "e123" in survey.shown
    assert sum(survey.regimes_by_line.values()).sum() == 3_000


def test_mistakes_exit_with_2_and_touch_nothing(cli, tmp_path):
    config = tmp_path / "gapweave.toml"
    config.write_text(text := 'window = "1m"\n[[sources]]\n')
    for out, message in (
        (config, "end in .html"),
        (tmp_path / "no/a.html", "no folder"),
        (tmp_path / "a.html", "no store"),
    ):
        result = cli("report", config, out)
        assert result.returncode == 2
        assert message in result.stderr
    assert list(tmp_path.iterdir()) == [config]
    assert config.read_text() == text


def test_regimes_keep_their_colours_and_share_none():
    assert regime_colours([0, 2])[2] == regime_colours([0, 1, 2, 11])[2]
    for ids in ([0, 9, 18], range(36)):
        assert len(set(regime_colours(ids).values()) - {FILL}) == len(ids)


def test_long_names_are_cut_and_still_told_apart():
    names = [f"Building-North-Wing-Floor-{number}-Air-Handling-Unit" for number in range(25)]
    names += ["x" * 60, "서울특별시 종로구 관측소 제일호기", "short", ""]
    short = labels(names)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 26
    assert short[-2:] == ["short", ""]


def test_the_largest_floats_can_be_drawn(pushed):
    series = two_states()
    series[[280, 290]], series[260:275] = [1.7e308, -1.7e308], np.nan
    assert {"series", "profiles"} <= charts_in(report(pushed({"a": {"t": series}})))


def test_entities_that_share_no_field(pushed):
    config = pushed(
        {"pump": {"rpm": two_states()}, "room": {"t": two_states(seed=1), "rh": two_states(seed=2)}}
    )
    assert {"profiles", "dendrogram", "backtest"} <= charts_in(report(config))
    assert len(gw.sensor_health(config.parent / "store")) == 0
