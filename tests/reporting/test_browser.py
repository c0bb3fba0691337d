"""A map in a real browser. It needs Chromium, its driver and `pip install selenium`."""

import os
import shutil

import pytest

from tests.studies.test_part_maps import mapped, tiny_llama

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="there is no chromedriver"),
]
QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@pytest.fixture
def browser(monkeypatch):
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    for name in [*QUIET.split(), *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{name}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.mark.parametrize("width", [1200, 500])
def test_pointing_at_a_cell_shows_its_figures_and_verdict(browser, tmp_path, width):
    from selenium.webdriver import ActionChains

    result = mapped(tiny_llama(), parts=["heads", "mlp"], edit_at="all", top=6, out=tmp_path)
    browser.set_window_size(width, 900)
    browser.get((tmp_path / "report.html").as_uri())
    cells, measured = browser.find_elements("css selector", ".map td"), {x.layer: x for x in result.layers}

    def shown():
        return [tip for tip in browser.find_elements("css selector", ".tip") if tip.is_displayed()]

    assert shown() == []
    for cell, estimate in zip(cells, result.estimates, strict=True):
        ActionChains(browser, duration=0).move_to_element(cell).perform()
        (tip,) = shown()
        if finding := measured.get(estimate.layer):
            assert f"{finding.conditions['patch'].log_odds:z.3f} [" in tip.text
            assert f"Verdict: {finding.verdict.outcome}" in tip.text
        else:
            assert f"Estimate by gradient: {estimate.estimate:z.3f}" in tip.text
        assert 0 <= tip.rect["x"] <= browser.execute_script("return innerWidth") - tip.rect["width"]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
