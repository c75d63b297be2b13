"""Interleaved rounds: samplers run in shuffled order, so that drift affects all equally."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xbench.protocol.plan import Settings
from xbench.stats.rounds import FEWEST_ROUNDS, rounds_needed

_PILOT_ROUNDS = 5
_WARMUP_ROUNDS = 2
# From ten rounds on, an interval survives one outlier on each side.
_PREFERRED_ROUNDS = 10


@dataclass
class Sampler:
    take: Callable[[], float | None]
    """One sample, or None once it has failed."""
    is_ceiling: bool = False
    """Its noise does not decide how many rounds there are."""
    samples_us: list[float] = field(default_factory=list)
    spent_s: float = 0.0
    failed: bool = False

    def close(self) -> None:
        """Keeps the samples, and frees the tensors that they were taken on."""
        self.take = lambda: None


def run_rounds(
    samplers: Sequence[Sampler],
    settings: Settings,
    shuffler: random.Random,
    clock: Callable[[], float] = time.perf_counter,
) -> int:
    """Leaves each sampler with one sample a round, and returns the number of rounds."""

    def one_round() -> None:
        for sampler in shuffler.sample(samplers, len(samplers)):
            if not sampler.failed:
                began = clock()
                time_us = sampler.take()
                sampler.spent_s += clock() - began
                sampler.failed = time_us is None
                sampler.samples_us += [] if time_us is None else [time_us]

    def backends() -> list[Sampler]:
        return [sampler for sampler in samplers if not (sampler.is_ceiling or sampler.failed)]

    def slowest_s() -> float:
        return max((sampler.spent_s for sampler in backends()), default=0.0)

    pilots = settings.warmup
    if pilots is None:
        pilots = _PILOT_ROUNDS if settings.iters is None else _WARMUP_ROUNDS
    done = 0
    while done < pilots and backends():
        one_round()
        done += 1
        if settings.warmup is None and slowest_s() > settings.max_time / 4:
            break

    rounds = settings.iters
    if rounds is None:
        needed = rounds_needed([sampler.samples_us for sampler in backends()])
        rounds = max(needed, _PREFERRED_ROUNDS)
        if slowest_s():
            affordable = (settings.max_time - slowest_s()) / (slowest_s() / done)
            rounds = max(min(rounds, int(affordable)), FEWEST_ROUNDS)
    for sampler in samplers:
        sampler.samples_us = []
    for _ in range(rounds):
        if backends():
            one_round()
    return rounds
