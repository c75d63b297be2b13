"""Both gates on simulated runs: how often they fail for nothing, and what they still catch."""

import math
import random

import pytest

from tests.support.reports import case, report, timed
from xbench.report.diff import diff
from xbench.stats.slowdowns import Paired, findings


def normal(rng, rounds, sigma=0.1):
    return [rng.lognormvariate(0, sigma) for _ in range(rounds)]


def interrupted(rng, rounds):
    return [rng.gauss(1, 0.01) * (2 if rng.random() < 0.4 else 1) for _ in range(rounds)]


def wandering(rng, rounds):
    """Each round is much like the one before."""
    level = rng.gauss(0, 0.1)
    return [math.exp(level := 0.8 * level + rng.gauss(0, 0.06)) for _ in range(rounds)]


def bursts(rng, rounds):
    """A burst lasts four rounds on average, and some cover all of a row."""
    busy, times = rng.random() < 0.2, []
    for _ in range(rounds):
        busy = rng.random() < (0.75 if busy else 0.0625)
        times.append(rng.gauss(1, 0.01) * (1.5 if busy else 1))
    return times


def quiet(rng, rounds):
    return normal(rng, rounds, 0.003)


NOISES = [normal, interrupted, wandering, bursts]


def paired(rng, noise, rounds, factor=1.0, backend="mine"):
    pairs = zip(noise(rng, rounds), noise(rng, rounds), strict=True)
    return Paired([factor * own / base for own, base in pairs], backend)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("rows", "rounds", "runs"), [(1, 10, 400), (100, 6, 40), (500, 10, 20)])
def test_equal_backends_fail_at_most_one_run_in_twenty(noise, rows, rounds, runs):
    rng = random.Random(0)
    failed = sum(
        "slower" in findings([paired(rng, noise, rounds) for _ in range(rows)], 0.05)
        for _ in range(runs)
    )
    assert failed <= 0.05 * runs


@pytest.mark.parametrize("backends", [1, 200])
def test_rows_right_at_the_threshold_fail_as_rarely(backends):
    rng = random.Random(1)
    runs = [[paired(rng, quiet, 6, 1.05, str(n % backends)) for n in range(200)] for _ in range(40)]
    assert sum("slower" in findings(rows, 0.05) for rows in runs) <= 2


@pytest.mark.parametrize(("rows", "rounds"), [(1, 6), (100, 6), (2000, 10)])
def test_one_steady_row_ten_percent_slower_is_caught_among_any_number(rows, rounds):
    rng = random.Random(2)
    others = [paired(rng, quiet, rounds) for _ in range(rows - 1)]
    found = findings([paired(rng, quiet, rounds, 1.1), *others], 0.05)
    assert found == ["slower"] + ["within"] * (rows - 1)


@pytest.mark.parametrize(("backend", "erratic"), [("mine", 1), ("other", 20)])
def test_an_erratic_case_or_backend_hides_no_other_row(backend, erratic):
    rng = random.Random(3)
    rows = [paired(rng, quiet, 10, 1.1), *(paired(rng, quiet, 10) for _ in range(20))]
    rows += [Paired([1.0] * 5 + [3.0] * 5, backend)] * erratic
    assert findings(rows, 0.05)[0] == "slower"


@pytest.mark.parametrize("noise", NOISES)
def test_a_backend_that_is_half_as_slow_again_is_caught_through_any_noise(noise):
    rng = random.Random(4)
    for _ in range(5):
        assert "slower" in findings([paired(rng, noise, 6, 1.5) for _ in range(100)], 0.05)


def test_beside_other_work_more_rounds_do_not_make_a_scattered_row_certain():
    ratios = [1.0, 1.5, 1.5, 2.2, 1.5, 0.9, 2.4] * 20
    found = [findings([Paired(ratios, "mine", busy)], 0.05) for busy in (False, True)]
    assert found == [["slower"], ["noisy"]]
    assert findings([Paired([5 * ratio for ratio in ratios], "mine", True)], 0.05) == ["slower"]


def cpu_run(rng, noise, rows, drift, factors=()):
    """Each row also drifts between runs by itself, which its own rounds do not show."""
    results = []
    for row in range(rows):
        time_us = 100 * rng.lognormvariate(0, drift) * (factors[row] if row < len(factors) else 1)
        samples_us = [time_us * each for each in noise(rng, 10)]
        results.append(timed("a", samples_us, case(row + 1, 8), device="cpu", method="clock"))
    return report(*results)


@pytest.mark.parametrize(("noise", "drift"), [(quiet, 0.08), (wandering, 0.03), (bursts, 0)])
def test_unchanged_runs_on_a_cpu_fail_at_most_one_diff_in_twenty(noise, drift):
    rng = random.Random(5)
    runs = [cpu_run(rng, noise, 60, drift) for _ in range(7)]
    failed = [diff(old, new, 0.05).regressed for old in runs for new in runs if old is not new]
    assert sum(failed) <= 0.05 * len(failed)


@pytest.mark.parametrize(
    ("noise", "drift", "factors"),
    [
        (quiet, 0.005, [1.1]),
        (quiet, 0.005, [1.1] * 60),
        (quiet, 0.005, [1.15] + [0.5] * 30),
        (quiet, 0.08, [2.5]),
        (bursts, 0, [3] * 60),
    ],
)
def test_diff_still_catches_a_slowdown_on_a_cpu(noise, drift, factors):
    rng = random.Random(6)
    found = diff(cpu_run(rng, noise, 60, drift), cpu_run(rng, noise, 60, drift, factors), 0.05)
    slower = {n for n, row in enumerate(found.rows) if row.verdict == "slower"}
    assert slower and slower <= {n for n, factor in enumerate(factors) if factor > 1}
