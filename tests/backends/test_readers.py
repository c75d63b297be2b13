"""Reading a time from text, and from the slope of whole runs."""

import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xbench.backends.user.readers import NOT_LINEAR, Slope, Unreadable, read_pattern

DIGITS = r"(?P<time>[0-9.]+) (?P<unit>\w+)"


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-6, 1e6), st.sampled_from(["{:g}", "{:e}", "{:,.6f}", "{!r}"]))
def test_a_time_is_read_whole_or_refused(time_ms, form):
    text = form.format(time_ms)
    try:
        reading = read_pattern([f"took {text} ms"], DIGITS, None, 20)
    except Unreadable:
        assert "e" in text or "," in text
    else:
        assert reading.time_us == pytest.approx(float(text) * 1e3)


def test_a_sign_outside_the_group_counts():
    with pytest.raises(Unreadable, match="above zero"):
        read_pattern(["took -2 ms"], DIGITS, None, 20)


@pytest.mark.parametrize("cost_s", [1e-7, 2e-5, 3e-3, 0.5])
def test_the_slope_cancels_a_long_and_jittery_start(cost_s):
    noise = random.Random(0)
    slope = Slope(lambda iters: 3 * noise.uniform(1, 1.04) + iters * cost_s, 300, None)
    slope.calibrate()
    readings = [slope.sample() for _ in range(6)]
    assert statistics.median(r.time_us for r in readings) == pytest.approx(cost_s * 1e6, rel=0.03)
    assert readings[0].warnings == []


def test_nonlinear_wall_time_is_flagged():
    slope = Slope(lambda iters: 0.1 + 1e-9 * iters**3, 300, None)
    slope.calibrate()
    assert slope.sample().warnings == [NOT_LINEAR]
