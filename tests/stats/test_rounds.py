import pytest

from xbench.stats.rounds import MOST_ROUNDS, rounds_needed

STEADY = [100, 100.1, 99.9, 100.05, 99.95]
NOISY = [100, 102, 98, 101, 99]


@pytest.mark.parametrize("pilots", [[], [[]], [[5]], [[5, 5]], [STEADY, STEADY], [[0, 0, 0]]])
def test_six_rounds_at_the_least(pilots):
    assert rounds_needed(pilots) == 6


@pytest.mark.parametrize("count", [3, 4, 5])
@pytest.mark.parametrize("outlier", [10, 5000])
def test_one_outlier_among_the_pilots_changes_nothing(count, outlier):
    assert rounds_needed([[outlier, *STEADY[: count - 1]], STEADY]) == 6


def test_the_noisiest_pair_decides():
    alone = rounds_needed([NOISY])
    assert alone > 20
    assert rounds_needed([NOISY, NOISY]) == pytest.approx(2 * alone, abs=1)
    assert rounds_needed([STEADY, NOISY, STEADY, NOISY]) == rounds_needed([NOISY, NOISY])


def test_the_unit_does_not_matter():
    assert rounds_needed([[figure / 1024 for figure in NOISY]]) == rounds_needed([NOISY])


def test_hopeless_noise_still_ends():
    assert rounds_needed([[1, 1000]]) == MOST_ROUNDS
