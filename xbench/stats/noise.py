"""How far noise can move a median, for the gates. Sizes are logarithms of ratios."""

import itertools
import math
import statistics
from collections.abc import Sequence

from xbench.stats.rounds import MEDIAN_ERROR, relative_spread

ENOUGH_ROWS = 10
"""To learn about the noise of one backend from its rows alone."""

_EFFICIENCY = 0.86
"""The statistical efficiency of the robust spread, relative to a standard deviation."""
_MOST_BLOCKS = 10
_SHARE_LEFT_OUT = 0.02
_SAFETY_FACTOR = 1.5


def median_error(samples: Sequence[float], least_spread: float = 0.0) -> tuple[float, float]:
    """The standard error of the median of two or more rounds, and its degrees of freedom.

    Neighbouring rounds meet the same burst of other work, so many rounds count as ten blocks.
    """
    # Blocks of one or two rounds would only lose information.
    count = _MOST_BLOCKS if len(samples) >= 3 * _MOST_BLOCKS else len(samples)
    spread = max(relative_spread(_block_medians(samples, count)), least_spread)
    return MEDIAN_ERROR * spread / math.sqrt(count), _EFFICIENCY * (count - 1)


def swing(samples: Sequence[float]) -> float:
    """How far the median moved from the first half of the rounds to the second."""
    return distance(*_block_medians(samples, 2)) if len(samples) > 1 else 0.0


def distance(one: float | None, other: float | None) -> float:
    """0 unless both are positive."""
    if one is None or other is None or min(one, other) <= 0:
        return 0.0
    return abs(math.log(other) - math.log(one))


def allowance(sizes: Sequence[float]) -> float:
    """What noise may do to any one row, given what it was seen to do to each of one or more.

    A burst that covers all of a row's rounds leaves no trace in that row. But bursts cover half of
    a row more often than that, so the other rows show their size. The largest are left out, or one
    erratic case would hide every slowdown.
    """
    left_out = min(math.ceil(len(sizes) * _SHARE_LEFT_OUT), len(sizes) - 1)
    return _SAFETY_FACTOR * sorted(sizes)[-1 - left_out]


def student_quantile(tail: float, freedom: float) -> float:
    """The t with that chance above it, by Wallace's approximation: SciPy is too heavy for this."""
    normal = statistics.NormalDist().inv_cdf(tail) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(normal**2 / freedom))


def _block_medians(samples: Sequence[float], count: int) -> list[float]:
    ends = [len(samples) * block // count for block in range(count + 1)]
    return [statistics.median(samples[start:end]) for start, end in itertools.pairwise(ends)]
