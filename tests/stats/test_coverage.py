"""The whole procedure on simulated devices: pilots, then a count of rounds, then intervals."""

import math
import random
import statistics

import pytest

from xbench.stats.intervals import median_interval
from xbench.stats.rounds import rounds_needed
from xbench.stats.verdicts import speedup

TRIALS = 2500
TIME_CAP_IN_ROUNDS = 60


def two_states(rng):
    return (1.15 if rng.random() < 0.3 else 1) * rng.gauss(1, 0.002)


def heavy_tails(rng):
    cauchy = rng.gauss(0, 1) / rng.gauss(0, 1)
    return math.exp(0.003 * max(-300, min(300, cauchy)))


def interrupted(rng):
    return rng.gauss(1, 0.003) * (rng.uniform(1.5, 9) if rng.random() < 0.1 else 1)


NOISE = {
    "steady": lambda rng: rng.gauss(1, 0.001),
    "normal": lambda rng: rng.gauss(1, 0.01),
    "skewed": lambda rng: 1 + rng.expovariate(70),
    "heavy tails": heavy_tails,
    "two states": two_states,
    "interrupted": interrupted,
    "coarse clock": lambda rng: round(rng.gauss(1, 0.005), 2),
}


def run(noise, rng, factor=1.0):
    def rounds(count):
        return [noise(rng) for _ in range(count)], [factor * noise(rng) for _ in range(count)]

    return rounds(min(rounds_needed(rounds(5)), TIME_CAP_IN_ROUNDS))


@pytest.mark.parametrize("name", NOISE)
def test_intervals_cover_the_truth_and_equal_backends_are_not_told_apart(name):
    noise, rng = NOISE[name], random.Random(1)
    truth = statistics.median(noise(rng) for _ in range(50_001))
    times = ratios = told_apart = 0
    for _ in range(TRIALS):
        one, other = run(noise, rng)
        interval, found = median_interval(one), speedup("one", one, other)
        times += interval.low <= truth <= interval.high
        ratios += found.ci_low <= 1 <= found.ci_high
        told_apart += found.verdict in ("faster", "slower")
    assert times / TRIALS >= 0.95
    assert ratios / TRIALS >= 0.95
    assert told_apart / TRIALS <= 0.05


def test_the_rounds_chosen_usually_reach_one_percent_and_find_a_gain_of_three():
    rng = random.Random(2)
    found = [speedup("one", *run(NOISE["normal"], rng, factor=1 / 1.03)) for _ in range(500)]
    within = [(row.ci_high - row.ci_low) / 2 / row.ratio <= 0.01 for row in found]
    assert statistics.mean(within) >= 0.8
    assert statistics.mean(row.verdict == "faster" for row in found) >= 0.95
