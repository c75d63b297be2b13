import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xbench.stats.intervals import median_interval


def exact_confidence(count, rank):
    return 1 - Fraction(2 * sum(math.comb(count, i) for i in range(rank)), 2**count)


@pytest.mark.parametrize(
    ("count", "low", "high"), [(6, 1, 6), (8, 1, 8), (9, 2, 8), (20, 6, 15), (100, 40, 61)]
)
def test_ranks_are_those_of_the_sign_test(count, low, high):
    interval = median_interval(range(count, 0, -1))
    assert interval[:3] == ((count + 1) / 2, low, high)


@pytest.mark.parametrize("count", [*range(6, 80), 1100, 1501])
def test_it_is_the_narrowest_interval_of_95_percent(count):
    interval = median_interval(range(1, count + 1))
    rank = int(interval.low)
    assert interval.confidence == pytest.approx(float(exact_confidence(count, rank)))
    assert exact_confidence(count, rank) >= 0.95 > exact_confidence(count, rank + 1)


@pytest.mark.parametrize(("count", "confidence"), [(1, 0), (2, 0.5), (3, 0.75), (5, 0.9375)])
def test_few_samples_give_their_range_and_its_true_confidence(count, confidence):
    assert median_interval(range(1, count + 1))[1:] == (1, count, confidence)


@pytest.mark.parametrize("samples", [[], [1, math.nan], [math.inf]])
def test_no_interval_is_made_up(samples):
    with pytest.raises(ValueError, match="finite"):
        median_interval(samples)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(1e-3, 1e9), min_size=1, max_size=60))
def test_the_interval_holds_the_median_in_any_order(samples):
    interval = median_interval(samples)
    assert min(samples) <= interval.low <= interval.median <= interval.high <= max(samples)
    assert interval == median_interval(samples[::-1])
