"""An interval for a median that assumes nothing about the shape of the noise."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95


class Interval(NamedTuple):
    median: float
    low: float
    high: float
    confidence: float
    """How often an interval made this way covers the true median."""


def median_interval(samples: Sequence[float], confidence: float = CONFIDENCE) -> Interval:
    """The narrowest pair of order statistics that covers the median at least that often.

    Too few samples for any pair to do so (under six, for 95%) give their whole range, with its
    true, lower confidence.
    """
    if len(samples) == 0 or not all(map(math.isfinite, samples)):
        raise ValueError("an interval needs at least one sample, and only finite ones")
    ordered = sorted(map(float, samples))
    trimmed, reached = _trim(len(ordered), confidence)
    return Interval(statistics.median(ordered), ordered[trimmed], ordered[-1 - trimmed], reached)


@functools.lru_cache(maxsize=1024)
def _trim(count: int, confidence: float) -> tuple[int, float]:
    """How many samples may go from each end, and the confidence that is left.

    The number of samples below the true median is Binomial(count, 1/2), and the interval misses
    when that is at most the number trimmed, on either side. Logarithms, since 2**-count underflows.
    """
    log_scale = math.lgamma(count + 1) - count * math.log(2)
    trimmed, missed = 0, 2.0 ** (1 - count)
    while True:
        below = trimmed + 1
        step = 2 * math.exp(log_scale - math.lgamma(below + 1) - math.lgamma(count - below + 1))
        if 1 - missed - step < confidence:
            return trimmed, 1 - missed
        trimmed, missed = below, missed + step
