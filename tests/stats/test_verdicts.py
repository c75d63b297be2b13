import pytest

from xbench.stats.verdicts import speedup

DRIFTING = [10, 14, 11, 20, 10, 17]


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [(0.5, "faster"), (0.98, "faster"), (0.995, "same"), (1.005, "same"), (1.02, "slower")],
)
def test_drift_that_both_share_cancels(factor, verdict):
    found = speedup("torch", DRIFTING, [figure * factor for figure in DRIFTING])
    assert (found.baseline, found.verdict) == ("torch", verdict)
    assert (found.ci_low, found.ratio, found.ci_high) == pytest.approx([1 / factor] * 3)


def test_a_wide_interval_around_one_is_not_the_same():
    assert speedup("torch", [10] * 6, [9, 11, 10, 10, 9.5, 10.5]).verdict == "noisy"


def test_a_large_gain_with_one_round_of_six_against_it_is_not_yet_a_verdict():
    assert speedup("torch", [10] * 6, [5, 5, 5, 5, 5, 11]).verdict == "noisy"


@pytest.mark.parametrize("rounds", range(1, 6))
def test_no_verdict_below_95_percent(rounds):
    found = speedup("torch", [10] * rounds, [1] * rounds)
    assert (found.ratio, found.verdict) == (10, "noisy")


def test_rounds_without_a_pair_are_left_out():
    assert speedup("torch", [10] * 6 + [99] * 9, [5] * 6).ratio == 2
