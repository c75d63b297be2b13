"""Interleaved rounds: takers go in shuffled order, so that drift falls on all alike."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xbench.schema.plan import Settings
from xbench.stats.rounds import FEWEST_ROUNDS, rounds_needed

_PILOT_ROUNDS = 5
_WARMUP_ROUNDS = 2
# From ten rounds on, an interval survives one wild round on each side.
_PREFERRED_ROUNDS = 10


@dataclass
class Taker:
    take: Callable[[], float | None]
    """One turn's figure, or None once it is out."""
    yardstick: bool = False
    """It has no say in how many rounds there are."""
    samples_us: list[float] = field(default_factory=list)
    spent_s: float = 0.0
    out: bool = False


def play(
    takers: Sequence[Taker],
    settings: Settings,
    shuffler: random.Random,
    clock: Callable[[], float] = time.perf_counter,
) -> int:
    """Leaves each taker with one figure a round, and returns the number of rounds."""

    def play_round() -> None:
        for taker in shuffler.sample(takers, len(takers)):
            if not taker.out:
                began = clock()
                figure = taker.take()
                taker.spent_s += clock() - began
                taker.out = figure is None
                taker.samples_us += [] if figure is None else [figure]

    def contenders() -> list[Taker]:
        return [taker for taker in takers if not (taker.yardstick or taker.out)]

    def slowest_s() -> float:
        return max((taker.spent_s for taker in contenders()), default=0.0)

    pilots = settings.warmup
    if pilots is None:
        pilots = _PILOT_ROUNDS if settings.iters is None else _WARMUP_ROUNDS
    played = 0
    while played < pilots and contenders():
        play_round()
        played += 1
        if settings.warmup is None and slowest_s() > settings.max_time / 4:
            break

    rounds = settings.iters
    if rounds is None:
        rounds = max(rounds_needed([taker.samples_us for taker in contenders()]), _PREFERRED_ROUNDS)
        if slowest_s():
            affordable = (settings.max_time - slowest_s()) / (slowest_s() / played)
            rounds = max(min(rounds, int(affordable)), FEWEST_ROUNDS)
    for taker in takers:
        taker.samples_us = []
    for _ in range(rounds):
        if contenders():
            play_round()
    return rounds
