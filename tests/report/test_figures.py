import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reports import steady, timed
from xbench.report import figures


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        (steady(27, 0.1), ("27.0", "0.1")),
        (steady(27.04321, 0.00001), ("27.04", "0.01")),
        (steady(27.04321, 0.021), ("27.04", "0.03")),
        (steady(27.04321, 0.095), ("27.0", "0.1")),
        (steady(33587, 340), ("33600", "400")),
        (steady(0.5612, 0.004), ("0.561", "0.004")),
        ([25, 25, 25, 25, 25, 3000], ("25", "3000")),
        ([27.04321], ("27.0", "")),
    ],
)
def test_a_time_has_the_digits_that_were_measured(samples, text):
    assert figures.time_and_error(timed("k", samples).timing) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(0.01, 1e8), st.floats(1e-6, 0.9))
def test_the_error_shown_is_never_smaller_than_the_interval(median_us, share):
    timing = timed("k", steady(median_us, median_us * share)).timing
    median, error = map(float, figures.time_and_error(timing))
    assert error >= median_us * share * (1 - 1e-6)
    assert abs(median - median_us) <= error


@pytest.mark.parametrize(
    ("ratio", "text"),
    [(1.2037, "1.20×"), (0.998, "1.00×"), (0.681, "0.68×"), (0.00181, "0.0018×"), (552.1, "552×")],
)
def test_ratios(ratio, text):
    assert figures.ratio(ratio) == text
