import csv
import html
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.needs import needs
from tests.support.reports import case, report, timed, untimed, varied
from xbench.errors import UsageError
from xbench.report.formats import render
from xbench.report.rows import rows

COMPARE = Path("/usr/share/benchmark/compare.py")


def read_csv(whole):
    return list(csv.DictReader(io.StringIO(render(whole, "csv"))))


def test_rows_are_flat_and_alike():
    found = rows(varied())
    assert len(found) == len(varied().results)
    assert all(row.keys() == found[0].keys() for row in found)
    assert {type(v) for row in found for v in row.values()} <= {str, int, float, bool, type(None)}
    expected = {"shape": "16x4096", "device": "NVIDIA H200", "speedup": 1, "axis": None}
    assert expected.items() <= found[0].items()


def test_a_parameter_cannot_overwrite_a_column():
    (row,) = rows(report(timed("a", 1, case(8, 8, status="x"))))
    assert (row["status"], row["params.status"]) == ("ok", "x")


def test_csv_keeps_figures_whole_and_gaps_empty():
    first, second = read_csv(
        report(
            timed("a", 1 / 3, case(8, 8, op="softmax")),
            untimed("b", "failed", 'one,\n"two"'),
        )
    )
    assert (float(first["median_us"]), first["axis"]) == (1 / 3, "-1")
    assert (second["median_us"], second["reason"]) == ("", 'one,\n"two"')


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\n=1"])
def test_a_name_is_not_a_formula(name):
    (row,) = read_csv(report(untimed(name, "failed", name, case(8, 8, **{name: 1}))))
    assert row["backend"] == row["reason"] == f"'{name}"
    assert f"'{name}" in row


@pytest.mark.parametrize(
    "name",
    [
        "a|b",
        "a\\|b",
        "<b>x</b>",
        "*x* _y_ `z` ~~w~~",
        "![x](y)",
        "# x",
        "1. x",
        "- x",
        "&lt;",
        "@x",
    ],
)
def test_a_name_is_not_markdown(name):
    reason = f"{name}\n```\n{name}"
    text = render(report(untimed(name, "failed", reason), timed("cuda_native", 1)), "markdown")
    page = MarkdownIt().enable(["table", "strikethrough"]).render(text).replace("<!-- -->", "")
    tags = {"h3", "p", "table", "thead", "tbody", "tr", "th", "td", "ul", "li", "pre", "code"}
    tags.add("strong")  # The status.
    assert set(re.findall(r"<(\w+)", page)) == tags and page.count("<li>") == 1
    assert page.count("<strong>") == 1
    page = html.unescape(page)
    assert f">{name}</td>" in page and f"<li>{name}: failed. {name}" in page
    assert f"Not ranked: {name} (failed)." in page
    assert f"<code>```\n{name}\n</code>" in page
    assert "| cuda_native |" in text


def test_gbench_has_a_repetition_a_round_and_no_wrong_row():
    data = json.loads(
        render(
            report(timed("a", [2, 4, 9], case(1000, 1000)), timed("b", 1, status="wrong")), "gbench"
        )
    )
    entries = data["benchmarks"]
    assert [entry["real_time"] for entry in entries] == pytest.approx([2, 4, 9, 5, 4, 13**0.5])
    assert entries[0]["name"] == "a/rmsnorm/1000x1000/bfloat16/eps:1e-06/quant:none/residual:False"
    assert (entries[0]["bytes_per_second"], entries[0]["repetitions"]) == (2e12, 3)
    assert [row["status"] for row in data["context"]["xbench_not_timed"]] == ["wrong"]


def test_google_benchmarks_compare_reads_two_runs(tmp_path):
    needs(COMPARE.exists(), "libbenchmark-tools")
    for name, factor in (("old", 1), ("new", 1.25)):
        slowed = timed("mine", [factor * (20 + n / 100) for n in range(9)])
        whole = report(timed("torch", 30), slowed, untimed("gone", "unavailable", "No."))
        (tmp_path / name).write_text(render(whole, "gbench"))
    command = ["/usr/bin/python3", COMPARE, "--dump_to_json", "out", "benchmarks", "old", "new"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    found = {row["name"]: row for row in json.loads((tmp_path / "out").read_text())}
    name = "/rmsnorm/2x4096x3072/bfloat16/eps:1e-06/quant:none/residual:False"
    assert found[f"mine{name}_median"]["measurements"][0]["time"] == pytest.approx(0.25)
    assert found[f"torch{name}_median"]["measurements"][0]["time"] == 0
    assert found[f"mine{name}"]["utest"]["time_pvalue"] < 0.001


def test_an_unknown_format_and_a_missing_library(monkeypatch):
    with pytest.raises(UsageError, match="Did you mean 'markdown'"):
        render(varied(), "markdwn")
    monkeypatch.setattr("xbench.report.formats.find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install plotly"):
        render(varied(), "html")


def test_every_view_gives_the_overlapped_time_beside_the_true_one():
    whole = report(timed("dependent", 3.2, overlapped_us=2.55), timed("plain", 2.85))
    assert [row["overlapped_us"] for row in read_csv(whole)] == ["2.55", ""]
    for view in ("table", "markdown", "html"):
        text = " ".join(render(whole, view).split()).replace("\\u00b5", "µ")
        assert text.count("uses dependent launch") == 1
        assert "It takes 3.20 µs, as shown, and 2.55 µs when each launch overlaps" in text
