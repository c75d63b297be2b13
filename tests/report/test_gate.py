import pytest

from tests.support.reports import case, report, timed, untimed
from xbench.measure import advice
from xbench.report.gate import doubts, not_judged, slower_rows

BASE = timed("torch", [100] * 6, against="self")


def test_a_slower_row_gets_a_sentence():
    slow = timed("mine", [110, 112, 112, 112, 112, 114], against=BASE)
    assert slower_rows(report(BASE, slow, untimed("gone", "unavailable", "No.")), 0.05) == [
        "mine is 12.0% slower than torch on rmsnorm 2×4096×3072 bfloat16 "
        "(at least 10.0%; 5% is allowed)."
    ]


@pytest.mark.parametrize(
    "samples", [[104.9] * 6, [104, 112, 112, 112, 112, 114], [200] * 5, [50] * 6]
)
def test_a_row_not_known_to_be_that_slow_passes(samples):
    assert slower_rows(report(BASE, timed("mine", samples, against=BASE)), 0.05) == []


def test_the_threshold_is_a_share_of_the_baselines_time():
    assert len(slower_rows(report(BASE, timed("mine", [105.1] * 6, against=BASE)), 0.05)) == 1


def test_a_noisy_row_passes_with_a_warning():
    found = report(BASE, timed("mine", [90, 130, 120, 140, 100, 120], against=BASE))
    assert (slower_rows(found, 0.05), not_judged(found, named=True)) == ([], [])
    assert doubts(found, 0.05) == [
        "mine is too noisy in 1 case to say whether it is over 5% slower (perhaps +40.0%, on "
        "rmsnorm 2×4096×3072 bfloat16). Raise --max-time or --iters."
    ]
    assert doubts(report(BASE, timed("mine", 101, against=BASE)), 0.05) == []


def test_each_host_is_paired_with_its_own_baseline():
    far = timed("torch", [200] * 6, against="self", device="twin")
    rows = timed("mine", 120, against=BASE), timed("mine", 200, against=far, device="twin")
    (sentence,) = slower_rows(report(BASE, far, *rows), 0.05)
    assert "20.0% slower" in sentence


MINE = timed("mine", 100, against=BASE)
OTHER_CASE = case(1, 8)


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        ([BASE, timed("mine", [200] * 5, against=BASE)], "it needs 6 rounds, and got 5 in 1 row."),
        ([BASE], "only the baseline, torch, ran."),
        ([MINE.model_copy(update={"speedup": None})], "torch, was timed on no case. It cannot run"),
        (
            [untimed("torch", "unsupported", "No."), timed("mine", 100)],
            "the baseline, torch, was timed on no case. It is unsupported: No.",
        ),
        ([BASE, MINE, untimed("b", "unavailable", "No.")], "b was compared with torch on no case."),
        ([BASE, MINE, untimed("b", "ok", warnings=[advice.EMULATED])], "It ran in an emulator"),
        ([BASE, MINE, timed("b", 9, OTHER_CASE)], "They were timed on different cases."),
    ],
)
def test_a_gate_that_judged_nothing_says_why(rows, why):
    (reason,) = not_judged(report(*rows, baseline="torch"), named=True)
    assert why in reason


def test_a_backend_may_skip_some_cases_and_one_that_was_not_named_may_skip_all():
    skipped = untimed("mine", "unsupported", "No.", OTHER_CASE)
    assert not_judged(report(BASE, MINE, skipped), named=True) == []
    unnamed = untimed("b", "unsupported", "No.")
    assert not_judged(report(BASE, MINE, unnamed), named=False) == []
    assert not_judged(report(BASE, unnamed), named=False) != []
