import random

import pytest

from tests.support.reports import steady, timed
from xbench.stats.changes import change
from xbench.stats.noise import student_quantile


def compare(old, new, rows=14, threshold=0.05, before=None, after=None):
    one, other = timed("k", old, **before or {}), timed("k", new, **after or {})
    return change(one.timing, other.timing, threshold, rows)


@pytest.mark.parametrize(
    ("tail", "freedom", "table"), [(0.025, 10, 2.228), (0.0005, 5, 6.869), (0.005, 120, 2.617)]
)
def test_student_quantiles_are_near_the_tables_and_err_on_the_safe_side(tail, freedom, table):
    assert table - 0.001 <= student_quantile(tail, freedom) <= 1.025 * table


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (20, 22, "slower"),
        (22, 20, "faster"),
        (20, 20.8, "same"),
        (1.92, 2.24, "same"),  # 17%, but within the card's own 0.4 µs.
        (2, 3, "slower"),
        (steady(20, 5), steady(22, 5), "noisy"),
        (steady(20, 5), steady(20, 5), "noisy"),
        ([20], [40], "noisy"),
        ([20, 20.1, 20.05], [40, 40.2, 40.1], "slower"),
        ([20, 20.1, 19.9, 20, 20.05, 90], 22, "slower"),
    ],
)
def test_verdicts(old, new, verdict):
    assert compare(old, new) == (verdict, False)


def test_drift_is_allowed_even_with_no_threshold():
    assert compare(100, 101.9, threshold=0).verdict == "same"
    assert compare(100, 104, threshold=0).verdict == "slower"


def test_more_rows_need_more_evidence_but_six_steady_rounds_still_suffice():
    old, new = steady(100, 2), steady(109, 2)
    assert [compare(old, new, rows).verdict for rows in (1, 5000)] == ["slower", "noisy"]
    assert compare(100, 110, rows=5000).verdict == "slower"


@pytest.mark.parametrize(
    ("field", "was", "now", "old", "new", "expected"),
    [
        ("copy_us", 80, 92, 100, 115, ("noisy", True)),
        ("copy_us", 92, 80, 115, 100, ("noisy", True)),
        ("empty_us", 0.6, 1.6, 3, 4, ("noisy", True)),
        ("copy_us", 80, 92, 100, 130, ("slower", False)),
        ("copy_us", 1.3, 1.6, 30, 33.3, ("slower", False)),  # A tiny copy explains little.
        ("copy_us", 80, 60, 100, 100, ("same", False)),  # A faster copy adds no change.
    ],
)
def test_a_shift_of_the_whole_device_is_not_the_kernels(field, was, now, old, new, expected):
    assert compare(old, new, before={field: was}, after={field: now}) == expected


TIMES_US = (2, 2.2, 2.6, 3, 3.6, 4.7, 6, 8, 12, 16, 20, 28, 40, 60)


def simulated_run(rng, slowed=None):
    """Each run drifts as a whole, each row has few rounds, and some have an outlier."""
    offset_us, scale = rng.choice([(0, 1), (0.4, 1), (0, 1.02)])
    timings = []
    for time_us in TIMES_US:
        factor = 1.1 if time_us == slowed else 1
        samples = [
            (time_us * factor * scale + offset_us) * rng.gauss(1, 0.004)
            for _ in range(rng.randint(6, 15))
        ]
        if rng.random() < 0.3:
            samples[0] *= rng.uniform(1.1, 3)
        copy_us = (0.85 * time_us * scale + offset_us) * rng.gauss(1, 0.002)
        timings.append(timed("k", samples, copy_us=copy_us, empty_us=0.56 + offset_us).timing)
    return timings


def slower_rows(old, new):
    rows = zip(TIMES_US, old, new, strict=True)
    return [us for us, one, other in rows if change(one, other, 0.05, 14).verdict == "slower"]


def test_ten_percent_of_20_us_is_always_caught_and_unchanged_runs_pass():
    rng = random.Random(3)
    plain = [simulated_run(rng) for _ in range(30)]
    slowed = [simulated_run(rng, slowed=20) for _ in range(30)]
    assert all(slower_rows(old, new) == [20] for old in plain for new in slowed)
    assert not any(slower_rows(old, new) for old in plain for new in plain)
