"""The HTML page in a real browser."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.support.needs import needs
from tests.support.reports import case, report, timed, untimed, varied
from xbench.report.formats import render


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    needs(chromium and driver, "Chromium")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # CI runs as root, where the sandbox cannot start. No name resolves: the page is offline.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1300,900"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture
def visit(browser, tmp_path):
    def open_page(whole):
        (tmp_path / "page.html").write_text(render(whole, "html"), encoding="utf-8")
        browser.get((tmp_path / "page.html").as_uri())
        settle(browser)
        return browser

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def settle(page):
    WebDriverWait(page, 60, 0.05).until(lambda _: texts(page, "body[aria-busy=false] h1"))


def texts(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return page.execute_script(script, selector)


def column(page, number):
    return texts(page, f"#results td:nth-child({number})")


def test_charts_table_gaps_and_environment(visit):
    page = visit(varied())
    assert texts(page, "#bandwidth .gtitle") == ["NVIDIA H200", "AMD Instinct MI300X"]
    assert texts(page, "#bandwidth .legendtext").count("copy (ceiling)") == 2
    assert len(texts(page, "#bandwidth .scatterlayer .point")) == 56
    assert sum("×" in text for text in texts(page, "#speedups .heatmap-label")) == 36
    assert len(texts(page, "#spread path.box")) == 6
    assert "y[3, 512] is 0, but 0.0012 was expected." in texts(page, "#gaps .notes")
    assert {"three", "2.11", "0.1.0"} <= set(texts(page, "#environment dd"))

    header = page.find_element("xpath", "//th[button='time (µs)']")
    for descending in (False, True):
        header.click()
        cells = column(page, 4)
        times = [float(cell.lstrip("*").split()[0]) for cell in cells[:56]]
        assert times == pytest.approx(sorted(times, reverse=descending), rel=0.03)
        assert cells[56:] == ["–"] * 14

    page.find_element("css selector", "#results input").send_keys("WRONG 512x656")
    assert column(page, 2) == ["mine.py:norm"]

    for name, choice in (("op", "softmax"), ("shape", "512×656")):
        Select(page.find_element("name", name)).select_by_visible_text(choice)
        settle(page)
    assert texts(page, "#spread .xtitle") == ["time (µs)"]
    ceiling = page.execute_script("return document.querySelector('.js-plotly-plot').data.at(-1).y")
    moved = 4 * 512 * 656
    assert ceiling == [pytest.approx(moved / (1.3 + moved / 4e6) / 1e3)]


def test_names_stay_text(visit):
    name = "</script><img src=x><a href='x'>%{x} & {{ 7 * 7 }}</a><!--"
    on = case(8, 8, op=name, **{name: name})
    base = timed("torch", 9, on, against="self")
    rows = [
        base,
        timed(name, 5, on, against=base, warnings=[name]),
        untimed("b", "wrong", name, on),
    ]
    whole = report(*rows, **{name: name})
    whole.devices["gpu"].name = name
    page = visit(whole)
    assert texts(page, "img, a[href], svg a") == []
    for place in ("#results td", ".legendtext", ".gtitle", "#speedups .xtick", "#gaps td", "dd"):
        assert name in texts(page, place)


def test_a_long_report_with_no_times_has_no_charts_and_shows_more_on_request(visit):
    page = visit(report(*(untimed("a", "ok", None, case(n, 8)) for n in range(250)), timed=False))
    assert not page.find_element("id", "bandwidth").is_displayed()
    assert texts(page, ".tally") == ["200 of 250 rows"]
    page.find_element("css selector", ".more").click()
    assert len(column(page, 1)) == 250
