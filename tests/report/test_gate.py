import pytest

from tests.support.reports import report, timed, untimed
from xbench.report.gate import slower_rows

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
