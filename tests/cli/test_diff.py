import json

import click
import pytest

from tests.support.report_commands import saved, xbench
from tests.support.reports import report, steady, timed, untimed
from xbench.cli.options import Percent


def test_a_slowdown_fails_unless_the_threshold_allows_it(tmp_path):
    paths = saved(tmp_path, report(timed("a", 20)), report(timed("a", 22)))
    done = xbench("diff", *paths)
    assert done.returncode == 1 and done.stdout.startswith("1 regression")
    assert "+10.0%  slower" in done.stdout
    done = xbench("diff", *paths, "--threshold", "15%", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["regressed"], found["rows"][0]["verdict"]) == (0, False, "same")


def test_a_broken_row_fails_with_its_reason(tmp_path):
    paths = saved(tmp_path, report(timed("a", 20)), report(untimed("a", "wrong", "y is 0.")))
    done = xbench("diff", *paths, "--format", "markdown")
    assert done.returncode == 1
    assert "- a: was ok, is now wrong (rmsnorm 2×4096×3072 bfloat16). y is 0." in done.stdout


def test_a_missing_file_is_not_a_regression(tmp_path):
    done = xbench("diff", *saved(tmp_path, report(timed("a", 20))), tmp_path / "new.json")
    assert done.returncode == 2 and "new.json: No such file" in done.stderr


@pytest.mark.parametrize(
    ("text", "fraction"), [("5%", 0.05), ("5", 0.05), (" 0.5 % ", 0.005), ("0", 0), ("200%", 2)]
)
def test_percentages(text, fraction):
    assert Percent()(text) == pytest.approx(fraction)


@pytest.mark.parametrize("text", ["", "five", "-5%", "nan", "inf%", "5%%", "0.05"])
def test_what_is_not_clearly_a_percentage_is_refused(text):
    with pytest.raises(click.BadParameter, match="5%"):
        Percent()(text)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (report(untimed("a", "unavailable", "No.")), report(timed("a", 20)), 3),
        (report(timed("a", 20)), report(untimed("a", "ok")), 3),
        (report(timed("a", [20])), report(timed("a", [90])), 3),
        (report(timed("a", 20)), report(timed("b", 20)), 1),
        (report(timed("a", 20, status="unchecked")), report(untimed("a", "failed", "Crash.")), 1),
        (report(untimed("a", "ok"), timed=False), report(untimed("a", "ok"), timed=False), 0),
    ],
)
def test_a_diff_that_compared_no_times_does_not_pass_in_silence(tmp_path, old, new, status):
    done = xbench("diff", *saved(tmp_path, old, new))
    assert done.returncode == status
    assert ("No pair of rows could be compared" in done.stderr) == (status == 3)
    assert ("No regressions" in done.stdout) == (status == 0)


def test_a_noisy_row_passes_with_a_warning(tmp_path):
    paths = saved(tmp_path, report(timed("a", steady(20, 5))), report(timed("a", steady(23, 5))))
    done = xbench("diff", *paths)
    assert done.returncode == 0 and "warning: 1 row took longer, but too noisily" in done.stdout
