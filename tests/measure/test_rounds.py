import random
from collections import Counter

import pytest

from xbench.measure.timing.rounds import Sampler, run_rounds
from xbench.protocol.plan import Settings
from xbench.stats.verdicts import speedup


class Rounds:
    """Samplers on a clock that only their turns move."""

    def __init__(self, seed=0):
        self.now_s, self.order, self.chance = 0.0, [], random.Random(seed)

    def sampler(self, name, cost_s=0.001, noise=0.0, figure=lambda: 10.0, **options):
        def take():
            self.now_s += cost_s
            self.order.append(name)
            value = figure()
            return value and value * self.chance.lognormvariate(0, noise)

        return Sampler(take, **options)

    def run_rounds(self, samplers, **settings):
        return run_rounds(samplers, Settings(**settings), self.chance, lambda: self.now_s)


def test_each_takes_one_turn_a_round_in_shuffled_order():
    bench = Rounds()
    samplers = [bench.sampler(name) for name in "abc"]
    assert bench.run_rounds(samplers, warmup=3, iters=300) == 300
    rounds = [bench.order[at : at + 3] for at in range(0, len(bench.order), 3)]
    assert len(rounds) == 303
    assert all(sorted(each) == ["a", "b", "c"] for each in rounds)
    assert min(Counter(each[0] for each in rounds).values()) > 70
    assert [len(sampler.samples_us) for sampler in samplers] == [300] * 3


@pytest.mark.parametrize(
    ("cost_s", "noise", "least", "most"),
    [(0.001, 0, 10, 10), (0.001, 0.03, 30, 1000), (0.1, 0.3, 14, 15), (60, 0.3, 6, 6)],
)
def test_noise_adds_rounds_until_the_time_is_spent(cost_s, noise, least, most):
    bench = Rounds()
    samplers = [bench.sampler("a", cost_s, noise), bench.sampler("b")]
    assert least <= bench.run_rounds(samplers) <= most
    assert len(samplers[0].samples_us) == len(samplers[1].samples_us) >= least


def test_a_noisy_ceiling_adds_none():
    bench = Rounds()
    assert (
        bench.run_rounds([bench.sampler("a"), bench.sampler("copy", noise=0.5, is_ceiling=True)])
        == 10
    )


def test_one_that_drops_out_leaves_the_others_whole():
    bench, figures = Rounds(), iter([10.0] * 8)
    samplers = [bench.sampler("a"), bench.sampler("b", figure=lambda: next(figures, None))]
    bench.run_rounds(samplers)
    assert (len(samplers[0].samples_us), samplers[1].failed) == (10, True)
    assert bench.order.count("b") == 9


def test_drift_and_order_favour_no_sampler():
    called_different = 0
    for seed in range(200):
        bench = Rounds(seed)

        def drifting(bench=bench):
            return (10 + 20 * bench.now_s) * (0.97 if len(bench.order) % 2 else 1)

        a, b = (bench.sampler(name, noise=0.003, figure=drifting) for name in "ab")
        bench.run_rounds([a, b])
        called_different += speedup("a", a.samples_us, b.samples_us).verdict in ("faster", "slower")
    assert called_different <= 10
