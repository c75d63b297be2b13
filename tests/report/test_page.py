"""The HTML page in a real browser."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.support.needs import needs
from tests.support.reports import case, report, scattered, sweep, timed, untimed, varied
from xbench.report import summary
from xbench.report.formats import render
from xbench.report.grid import Grid
from xbench.report.page import _data
from xbench.report.ranking import Ranks
from xbench.schema.result import Check, Explanation, OutputError, Step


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
    def open_page(whole, width=1300, theme="light"):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": theme}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        (tmp_path / "page.html").write_text(render(whole, "html"), encoding="utf-8")
        browser.get((tmp_path / "page.html").as_uri())
        settle(browser)
        return browser

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def settle(page):
    WebDriverWait(page, 60, 0.02).until(lambda _: texts(page, "body[aria-busy=false] h1"))


def texts(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return page.execute_script(script, selector)


def column(page, header, section="results"):
    return texts(page, f"#{section} td[data-label='{header}']")


def pick(page, name, choice):
    Select(page.find_element("name", name)).select_by_visible_text(choice)
    settle(page)


def press(page, name, choice):
    page.find_element("xpath", f"//button[@name='{name}' and .='{choice}']").click()
    settle(page)


def traces(page, section):
    script = "return [...document.querySelectorAll(arguments[0])].map((chart) => chart.data)"
    return page.execute_script(script, f"#{section} .js-plotly-plot")


def everything():
    """`varied`, with a matrix product that was explained."""
    whole = varied()
    whole.devices["gpu"].peak_tflop_per_s = {"bfloat16": 800}
    steps = [Step(name="gemm<128, 64>" * 9, kind="kernel", count=1, time_us=30, registers=96)]
    steps.append(Step(name="reduce", kind="kernel", count=2, time_us=10))
    for size, backend in ((256, "torch"), (4096, "kernels/a_long_folder_name/matmul.py:kernel")):
        row = timed(backend, 40, case(size, 4096, op="matmul"), copy_us=5, flops=size * 10**6)
        row.tflop_per_s, row.roofline_share = row.flops / 40e6, 0.5
        row.explanation = Explanation(steps=steps, summary="It spills.")
        row.check = Check(outputs={"y": OutputError(worst_share=0.31, over_torch=1.5)})
        whole.results.append(row)
    return whole


def test_charts_table_gaps_and_environment(visit):
    whole = varied()
    whole.runs["r"].settings |= {"profile": False, "run_mode": "npu", "inputs": {"a": "a.st"}}
    page = visit(whole)
    assert texts(page, "#bandwidth h3") == [
        f"{op} on {device}"
        for op in ("rmsnorm", "softmax")
        for device in ("NVIDIA H200", "AMD Instinct MI300X")
    ]
    assert len(texts(page, "#bandwidth .scatterlayer .point")) == 56
    assert sum("×" in text for text in texts(page, "#speedups .heat")) == 56
    assert len(texts(page, "#spread path.box")) == 6
    assert "y[3, 512] is 0, but 0.0012 was expected." in texts(page, "#gaps .notes")
    assert {"three", "2.11", "0.1.0", "a: a.st"} <= set(texts(page, "#environment dd"))
    assert {"profile", "run mode", "threads"}.isdisjoint(texts(page, "#environment dt"))
    hover = traces(page, "bandwidth")[0][1]["hovertext"][0]
    assert "rmsnorm 16×4096 bfloat16" in hover and "µs" in hover and "GB/s" in hover

    for descending in (False, True):
        page.find_element("xpath", "//th[button='time (µs)']").click()
        cells = column(page, "time (µs)")
        times = [float(cell.lstrip("*•").split()[0]) for cell in cells[:56]]
        assert times == pytest.approx(sorted(times, reverse=descending), rel=0.03)
        assert cells[56:] == ["–"] * 14

    page.find_element("css selector", "#results input").send_keys("WRONG 512x656")
    assert column(page, "backend") == ["mine.py:norm"]

    pick(page, "op", "softmax")
    pick(page, "shape", "512×656")
    assert set(texts(page, "#spread .xtitle")) == {"time (µs)"}
    moved = 4 * 512 * 656
    ceiling = traces(page, "bandwidth")[0][0]["y"]
    assert ceiling == [pytest.approx(moved / (1.3 + moved / 4e6) / 1e3)]


def test_the_summary_follows_exact_filters_and_the_baseline_and_they_survive_a_reload(visit):
    page = visit(sweep({"torch": [8, 8], "torch_compile": [2, 16], "mine": [4, 4]}))
    shade = "return document.querySelector('#speedups td[data-label=mine]').style.background"
    colour = page.execute_script(shade)
    assert texts(page, ".lead") == ["mine is fastest over 2 cases, 1.41× as fast as torch_compile."]
    pick(page, "shape", "1×64")
    assert texts(page, ".lead") == ["torch_compile is fastest, 2.00× as fast as mine."]
    assert colour and page.execute_script(shade) == colour

    press(page, "backend", "torch")
    assert column(page, "backend") == ["torch"]
    press(page, "backend", "mine")
    pick(page, "baseline", "mine")
    for _ in range(2):
        assert texts(page, ".lead") == ["mine is fastest, 2.00× as fast as torch."]
        assert column(page, "vs mine", "summary") == ["1.00×", "0.50×"]
        assert column(page, "speedup") == ["0.50×", "1.00×"]
        page.refresh()
        settle(page)


def test_the_count_of_wrong_rows_links_to_them_and_no_filter_gives_them_a_rank(visit):
    page = visit(sweep({"torch": [8, 8], "a": [4, 4], "mine": [2, "wrong"]}))
    page.find_element("link text", "1 wrong").click()
    settle(page)
    assert (column(page, "backend"), column(page, "case")) == (["mine"], ["rmsnorm 2×64 bfloat16"])
    press(page, "status", "wrong")
    press(page, "status", "ok")
    pick(page, "shape", "1×64")
    assert column(page, "rank", "summary") == ["1", "2", "wrong"]
    assert column(page, "note", "summary")[-1] == "wrong in 1 of 2"


def test_the_page_and_the_terminal_give_the_same_verdicts(visit):
    """Each report's data goes through the page's own functions, as loading a page is slow."""
    page = visit(varied())
    script = """
        const {cases, series, rows} = arguments[0];
        series.forEach((one, place) => Object.assign(one, {place}));
        for (const row of rows) [row.case, row.series] = [cases[row.case], series[row.series]];
        const groups = groupsOf(rows, rows);
        const placed = (entry) => [entry.series.name, entry.place];
        return [
          groups.map((group) => leadOf(group, cases.length > 1)).filter(Boolean),
          groups.flatMap((g) => g.rankings.flatMap((r) => r.entries.map(placed))),
          rows.map((row) => row.best),
        ];
    """
    for seed in range(100):
        ranks = Ranks(grid := Grid(scattered(seed)))
        rankings = [ranking for group in ranks.groups for ranking in group.rankings]
        assert page.execute_script(script, _data(grid)) == [
            summary.lead(ranks),
            [[s.name, place] for r in rankings for s, place in r.places.items()],
            [ranks.is_best(s, key) for key in grid.cases for s in grid.series if key in s.results],
        ], seed


@pytest.mark.parametrize(
    ("values", "labels"),
    [([6e7, 3e8], ["60 MB", "300 MB"]), ([3e7, 3e8], ["10 MB", "20 MB", "50 MB", "100 MB"])],
)
def test_every_label_of_a_size_has_its_unit(visit, values, labels):
    script = "return logAxis('', arguments[0], 'B').ticktext"
    assert visit(everything()).execute_script(script, values)[:4] == labels


def test_the_roofline_the_accuracy_and_what_a_call_runs(visit):
    page = visit(everything())
    pick(page, "op", "matmul")
    ((roof, small, large),) = traces(page, "roofline")
    assert roof["y"][1:] == [800, 800]
    assert (small["x"], small["y"]) == ([pytest.approx(256e6 / (4 * 256 * 4096))], [6.4])
    assert small["marker"]["color"] != large["marker"]["color"]
    assert column(page, "error / bound") == ["31%"] * 2
    assert column(page, "error vs PyTorch") == ["1.50×"] * 2
    assert column(page, "registers", "explanations")[:2] == ["96", "–"]
    script = "return [...document.querySelector('.bar').children].map((e) => e.style.width)"
    assert page.execute_script(script) == ["75%", "25%"]
    assert texts(page, "#explanations article > p")[0].endswith("It spills.")


def test_no_two_series_look_alike_and_a_row_above_the_ceiling_is_marked(visit):
    page = visit(sweep({f"b{n}": [0.5 + n] for n in range(32)}))
    ((_, *curves),) = traces(page, "bandwidth")
    assert len({curve["marker"]["color"] for curve in curves}) == 32
    assert [curve["marker"]["symbol"][0].endswith("open") for curve in curves[:2]] == [True, False]
    assert [cell[0] for cell in column(page, "time (µs)")[:2]] == ["^", "•"]
    assert texts(page, "#speedups td.heat")[0].startswith("^")
    assert len(column(page, "backend", "speedups")) == 32
    assert not page.find_element("name", "backend").is_displayed()


def test_in_a_merge_each_run_keeps_its_own_baseline(visit):
    rows = []
    for run, sizes, time_us in (("r", (1, 2), 8), ("later", (1,), 6)):
        for size in sizes:
            base = timed("torch", time_us, case(size, 8), against="self", run=run)
            rows += [base, timed("a", 2, base.case, against=base, run=run)]
    page = visit(report(*rows))
    assert sorted(column(page, "speedup")) == ["1.00×"] * 3 + ["3.00×", "4.00×", "4.00×"]


# Each line of each text that is drawn, with its box.
BOXES = """
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
      const node = walker.currentNode, parent = node.parentElement, range = new Range();
      if (!node.data.trim() || !parent.checkVisibility()) continue;
      if (parent.matches("details:not([open]), #js-plotly-tester *")) continue;
      range.selectNode(node);
      for (const {left, top, right, bottom} of range.getClientRects()) {
        found.push([node.data, left, top, right, bottom]);
      }
    }
    return found;
"""


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_on_a_phone_no_labels_overlap_or_hide_and_a_swipe_scrolls(visit, theme):
    page = visit(everything(), 390, theme)
    boxes = sorted(page.execute_script(BOXES), key=lambda box: box[2])
    assert len(boxes) > 400
    assert [text for text, left, _, right, _ in boxes if left < 0 or right > 390] == []
    for place, (text, left, _, right, bottom) in enumerate(boxes):
        for other, other_left, top, other_right, _ in boxes[place + 1 :]:
            if top >= bottom - 1:
                break
            assert min(right, other_right) - max(left, other_left) < 1, (text, other)

    script = "return getComputedStyle(document.querySelector(arguments[0])).backgroundColor"
    for selector in ("#results", "#bandwidth .main-svg"):
        red = int(page.execute_script(script, selector).removeprefix("rgb(").split(",")[0])
        assert (red < 64) == (theme == "dark")

    page.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    page.execute_script("document.querySelector('.js-plotly-plot').scrollIntoView()")
    state = "return [scrollY, document.querySelector('.js-plotly-plot').layout.yaxis.range]"
    top, span = page.execute_script(state)
    for kind, heights in [("Start", [250]), *(("Move", [y]) for y in (220, 150, 60)), ("End", [])]:
        touch = {"type": f"touch{kind}", "touchPoints": [{"x": 200, "y": y} for y in heights]}
        page.execute_cdp_cmd("Input.dispatchTouchEvent", touch)
    WebDriverWait(page, 30, 0.02).until(lambda _: page.execute_script(state)[0] > top + 50)
    page.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    assert page.execute_script(state)[1] == span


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
    assert texts(page, "img, a[href]:not(.status), svg a") == []
    places = ("#results td", "#spread h3", ".annotation-text", "#speedups th", "#gaps td", "dd")
    for place in (*places, "#summary td", "#filters button"):
        assert name in texts(page, place)


def test_a_long_report_with_no_times_has_no_charts_and_shows_more_on_request(visit):
    page = visit(report(*(untimed("a", "ok", None, case(n, 8)) for n in range(250)), timed=False))
    assert not page.find_element("id", "bandwidth").is_displayed()
    assert texts(page, "#results .tally") == ["200 of 250 rows"]
    page.find_element("css selector", "#results .more").click()
    assert len(column(page, "case")) == 250
