import random
from collections import Counter

import pytest

from xbench.runner.rounds import Taker, play
from xbench.schema.plan import Settings
from xbench.stats.verdicts import speedup


class Game:
    """Takers on a clock that only their turns move."""

    def __init__(self, seed=0):
        self.now_s, self.order, self.chance = 0.0, [], random.Random(seed)

    def taker(self, name, cost_s=0.001, noise=0.0, figure=lambda: 10.0, **options):
        def take():
            self.now_s += cost_s
            self.order.append(name)
            value = figure()
            return value and value * self.chance.lognormvariate(0, noise)

        return Taker(take, **options)

    def play(self, takers, **settings):
        return play(takers, Settings(**settings), self.chance, lambda: self.now_s)


def test_each_takes_one_turn_a_round_in_shuffled_order():
    game = Game()
    takers = [game.taker(name) for name in "abc"]
    assert game.play(takers, warmup=3, iters=300) == 300
    rounds = [game.order[at : at + 3] for at in range(0, len(game.order), 3)]
    assert len(rounds) == 303
    assert all(sorted(each) == ["a", "b", "c"] for each in rounds)
    assert min(Counter(each[0] for each in rounds).values()) > 70
    assert [len(taker.samples_us) for taker in takers] == [300] * 3


@pytest.mark.parametrize(
    ("cost_s", "noise", "least", "most"),
    [(0.001, 0, 10, 10), (0.001, 0.03, 30, 1000), (0.1, 0.3, 14, 15), (60, 0.3, 6, 6)],
)
def test_noise_adds_rounds_until_the_time_is_spent(cost_s, noise, least, most):
    game = Game()
    takers = [game.taker("a", cost_s, noise), game.taker("b")]
    assert least <= game.play(takers) <= most
    assert len(takers[0].samples_us) == len(takers[1].samples_us) >= least


def test_a_noisy_yardstick_adds_none():
    game = Game()
    assert game.play([game.taker("a"), game.taker("copy", noise=0.5, yardstick=True)]) == 10


def test_one_that_drops_out_leaves_the_others_whole():
    game, figures = Game(), iter([10.0] * 8)
    takers = [game.taker("a"), game.taker("b", figure=lambda: next(figures, None))]
    game.play(takers)
    assert (len(takers[0].samples_us), takers[1].out) == (10, True)
    assert game.order.count("b") == 9


def test_drift_and_going_first_favour_nobody():
    called_different = 0
    for seed in range(200):
        game = Game(seed)

        def drifting(game=game):
            return (10 + 20 * game.now_s) * (0.97 if len(game.order) % 2 else 1)

        a, b = (game.taker(name, noise=0.003, figure=drifting) for name in "ab")
        game.play([a, b])
        called_different += speedup("a", a.samples_us, b.samples_us).verdict in ("faster", "slower")
    assert called_different <= 10
