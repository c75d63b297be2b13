"""Which rows of one run are slower than their baselines, when many are judged together.

A 95% interval misses for one row in twenty, and order statistics cannot make it much surer: ten
rounds reach 1 in 1024. They also take the rounds to be independent, which a burst of other work
breaks. So a row whose interval is past the threshold needs more evidence, of either of two kinds:
it is past by more than the run's noise explains, or too many of its backend's rows are past too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from xbench.stats.intervals import CONFIDENCE, Interval, median_interval
from xbench.stats.noise import ENOUGH_ROWS, allowance, median_error, student_quantile, swing
from xbench.stats.rounds import relative_spread

Finding = Literal["slower", "within", "noisy"]

_CHANCE = (1 - CONFIDENCE) / 2
"""Of a false alarm in a run, for each kind of evidence."""


class Paired(NamedTuple):
    ratios: Sequence[float]
    """The row's time over the baseline's, round by round. An interval needs six."""
    backend: str
    saw_other_work: bool = False


def findings(rows: Sequence[Paired], threshold: float) -> list[Finding]:
    """`within` is a row whose whole 95% interval is within the threshold, which is a fraction."""
    limit = 1 + threshold
    intervals = [median_interval(row.ratios) for row in rows]
    often_slower = _often_slower([row.backend for row in rows], intervals, limit)
    # A few rows show little of the run's bursts, so their own margins must be wider.
    chance = _CHANCE / max(len(rows), ENOUGH_ROWS)

    def finding(row: Paired, interval: Interval, allowed: float) -> Finding:
        if interval.low <= limit:
            return "within" if interval.high <= limit else "noisy"
        error, freedom = median_error(row.ratios)
        margin = student_quantile(chance, freedom) * error
        is_beyond_noise = math.log(interval.median / limit) > max(margin, allowed)
        return "slower" if is_beyond_noise or row.backend in often_slower else "noisy"

    return list(map(finding, rows, intervals, _allowances(rows)))


def _allowances(rows: Sequence[Paired]) -> list[float]:
    """For each row, from the rows that met the same noise: its own backend's, if they suffice."""
    swings: dict[tuple[str | None, bool], list[float]] = defaultdict(list)
    for row in rows:
        size = swing(row.ratios)
        if row.saw_other_work:
            # The scheduler can interrupt one backend in most rounds and the other in few, from
            # start to end. More rounds do not average that out.
            size = max(size, relative_spread(row.ratios))
        for backend in (row.backend, None):
            swings[backend, row.saw_other_work].append(size)
    allowed = {
        key: allowance(sizes)
        for key, sizes in swings.items()
        if key[0] is None or len(sizes) >= ENOUGH_ROWS
    }
    return [allowed.get((backend, busy), allowed[None, busy]) for _, backend, busy in rows]


def _often_slower(backends: list[str], intervals: list[Interval], limit: float) -> set[str]:
    """For a backend at the limit, noise of any kind puts as many intervals above it as below."""
    above = Counter(b for b, each in zip(backends, intervals, strict=True) if each.low > limit)
    below = Counter(b for b, each in zip(backends, intervals, strict=True) if each.high <= limit)
    count = len(set(backends))
    return {name for name in above if _sign_test(above[name], below[name]) <= _CHANCE / count}


def _sign_test(heads: int, tails: int) -> float:
    """The chance of that many heads or more from a fair coin."""
    tosses = heads + tails
    ways = total = 1
    for fewer in range(tails):
        ways = ways * (tosses - fewer) // (fewer + 1)
        total += ways
    return total / (1 << tosses)
