"""Remakes demo.png from the demo's report. It needs Playwright and Chromium.

gapweave demo && python docs/images/demo.py gapweave-demo/report.html
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Keeps the regimes over time, and the first two of the filled series.
EXCERPT = """() => {
    const kept = ["#regimes .legend", "#chart-timeline", "#fills .legend", "#chart-series"];
    const parts = kept.map(selector => document.querySelector(selector));
    parts[3].style.cssText = `height: ${parts[3].clientHeight / 2}px; overflow: hidden`;
    document.body.replaceChildren(...parts);
    document.body.style.cssText = "width: 1094px; padding: 10px 20px; background: white";
}"""

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_page(viewport={"width": 1180, "height": 900}, device_scale_factor=1.5, offline=True)
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.evaluate(EXCERPT)
    picture = Image.open(io.BytesIO(page.locator("body").screenshot()))
picture.save(Path(__file__).with_name("demo.png"), optimize=True)
