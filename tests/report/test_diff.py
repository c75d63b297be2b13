import pytest

from tests.support.reports import case, report, timed, untimed, varied
from xbench.errors import UsageError
from xbench.measure import advice
from xbench.report.diff import diff
from xbench.report.diff_layout import render
from xbench.report.merging import merge


def verdicts(old, new):
    found = diff(old, new, 0.05)
    return [row.verdict for row in found.rows], found.regressed


def test_a_report_against_itself():
    found = diff(varied(), varied(), 0.05)
    assert (found.regressed, found.warnings, len(found.rows)) == (False, [], 70)


@pytest.mark.parametrize("status", ["wrong", "unsupported", "unavailable", "failed", "timeout"])
def test_an_ok_row_that_takes_another_status_is_a_regression(status):
    correct, other = report(timed("a", 20)), report(untimed("a", status, "Why."))
    assert verdicts(correct, other) == (["broken"], True)
    assert verdicts(other, correct) == (["fixed"], False)
    assert verdicts(other, other) == (["untimed"], False)


def test_losing_the_check_is_a_regression_even_when_faster():
    new = report(timed("a", 5, status="unchecked"))
    assert verdicts(report(timed("a", 20)), new) == (["broken"], True)


def test_rows_that_come_and_go():
    one, two = report(timed("a", 20)), report(timed("a", 20), timed("b", 9))
    assert verdicts(two, one) == (["same", "vanished"], True)
    assert verdicts(one, two) == (["same", "added"], False)
    skipped = report(timed("a", 20), untimed("b", "unavailable", "No."))
    assert verdicts(skipped, one) == (["same", "removed"], False)


def test_rows_pair_by_device_whatever_its_id_or_order():
    old = report(timed("a", 20), timed("a", 40, device="amd"))
    new = report(timed("a", 40, device="amd"), timed("a", 20, device="twin"))
    assert verdicts(old, new) == (["same", "same"], False)
    assert verdicts(old, report(timed("a", 40, device="amd"))) == (["same", "vanished"], True)


def test_the_latest_of_repeated_rows_counts_even_across_an_upgrade():
    first, second = report(timed("a", 10)), report(timed("a", 20, run="s"))
    second.runs["s"].created = "2027-01-01T00:00:00Z"
    second.devices["gpu"].software["torch"] = "2.13"
    found = diff(merge([second, first]), second, 0.05)
    assert [row.verdict for row in found.rows] == ["same"]
    assert "several times" in found.warnings[0]


def test_what_else_differs_is_said_once():
    old = report(*(timed("a", 20, case(n, 8)) for n in (1, 2)))
    other = {"device": "amd", "method": "gate", "cache": "hot"}
    new = report(*(timed("a", 20, case(n, 8), **other) for n in (1, 2)), complete=False)
    assert diff(old, new, 0.05).warnings == [
        "the new report is incomplete: a run in it was interrupted.",
        "the device differs: it was NVIDIA H200, and is AMD Instinct MI300X.",
        "the host differs: it was one, and is three.",
        "the software (torch) differs: it was 2.11, and is not recorded.",
        "the timing method of a differs: it was graph, and is gate.",
        "the cache differs: it was cold, and is hot.",
    ]


def test_a_shift_of_the_device_is_a_warning():
    found = diff(report(timed("a", 100, copy_us=90)), report(timed("a", 120, copy_us=108)), 0.05)
    assert not found.regressed and "the whole device moved" in found.warnings[0]


def test_a_gate_that_could_not_fail_is_refused():
    with pytest.raises(UsageError, match="no results"):
        diff(report(), varied(), 0.05)


def test_markdown_puts_regressions_first_and_fits_a_comment():
    old = report(*(timed("a", 20, case(n, 8)) for n in range(900)))
    new = report(*old.results[:-1], timed("a", 30, case(899, 8)))
    text = render(diff(old, new, 0.05), "markdown")
    assert text.startswith("### 1 regression\n\n1 slower, 899 same\n")
    assert text.splitlines()[6] == "| rmsnorm 899×8 bfloat16 | a | 20.0 | 30.0 | +50.0% | slower |"
    assert len(text) < 65_536 and "800 more rows" in text


@pytest.mark.parametrize("status", ["wrong", "unsupported", "unavailable", "failed", "timeout"])
def test_an_unchecked_program_that_stops_running_is_a_regression(status):
    ran, other = report(timed("a", 20, status="unchecked")), report(untimed("a", status, "Why."))
    assert verdicts(ran, other) == (["broken"], True)
    assert f"a: was unchecked, is now {status}" in render(diff(ran, other, 0.05), "table")
    assert verdicts(other, ran) == (["fixed"], False)


def test_an_unchecked_program_that_is_gone_is_a_regression():
    old = report(timed("a", 20), timed("b", 9, status="unchecked"))
    assert verdicts(old, report(timed("a", 20))) == (["same", "vanished"], True)


@pytest.mark.parametrize(
    ("device", "was", "now", "verdict"),
    [
        ("cpu", [], [], "slower"),
        ("cpu", [], [advice.BUSY_CPUS], "noisy"),
        ("cpu", [advice.BUSY_CPUS], [], "noisy"),
        ("cpu", [advice.BUSY_CPUS], [advice.BUSY_CPUS], "noisy"),
        ("gpu", [], [advice.SHARED_DEVICE], "noisy"),
        ("gpu", [advice.SHARED_DEVICE], [advice.SHARED_DEVICE], "slower"),
    ],
)
def test_a_row_that_saw_other_work_is_noisy(device, was, now, verdict):
    old, new = timed("a", 20, warnings=was), timed("a", 40, warnings=now)
    old.device = new.device = device
    found = diff(report(old), report(new), 0.05)
    assert [row.verdict for row in found.rows] == [verdict]
    assert ("other processes were using" in " ".join(found.warnings)) == (verdict == "noisy")
