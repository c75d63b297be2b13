"""Whether two rows of one run differ."""

import math
from collections.abc import Sequence

from xbench.schema.result import Speedup, Verdict
from xbench.stats.intervals import CONFIDENCE, Interval, median_interval
from xbench.stats.rounds import PRECISION

LEAST_RATIO = 1.01
"""Rows closer than this are not told apart, however tight the interval."""
SAME_RATIO = LEAST_RATIO + PRECISION
WIDEST_TIE = 1.05
"""Rows further apart than this are not called tied, however wide the interval."""


def paired_ratio(baseline_us: Sequence[float], row_us: Sequence[float]) -> Interval:
    """The baseline's time over the row's, round by round, so that what drifts for both cancels.

    Rounds that only one of the two ran have no pair, and are left out.
    """
    return median_interval([base / row for base, row in zip(baseline_us, row_us, strict=False)])


def geometric_mean(ratios: Sequence[Interval], weights: Sequence[float]) -> Interval:
    """Of several cases' ratios. Their errors are independent, so they add as squares."""
    total = sum(weights)
    shares = [(each, weight / total) for each, weight in zip(ratios, weights, strict=True)]
    mean = sum(share * math.log(each.median) for each, share in shares)
    below = math.hypot(*(share * math.log(each.median / each.low) for each, share in shares))
    above = math.hypot(*(share * math.log(each.high / each.median) for each, share in shares))
    confidence = min(each.confidence for each in ratios)
    return Interval(math.exp(mean), math.exp(mean - below), math.exp(mean + above), confidence)


def speedup(baseline: str, baseline_us: Sequence[float], row_us: Sequence[float]) -> Speedup:
    ratios = paired_ratio(baseline_us, row_us)
    return Speedup(
        baseline=baseline,
        ratio=ratios.median,
        ci_low=ratios.low,
        ci_high=ratios.high,
        verdict=verdict_of(ratios),
    )


def verdict_of(ratios: Interval) -> Verdict:
    """`same` needs evidence too: a wide interval around 1 is only `noisy`."""
    if ratios.confidence < CONFIDENCE:
        return "noisy"
    if ratios.low > 1 and ratios.median > LEAST_RATIO:
        return "faster"
    if ratios.high < 1 and ratios.median < 1 / LEAST_RATIO:
        return "slower"
    return "same" if ratios.low >= 1 / SAME_RATIO and ratios.high <= SAME_RATIO else "noisy"


def is_tie(behind: Interval) -> bool:
    """`behind` is a row's time over that of the fastest row."""
    return verdict_of(behind) != "faster" and behind.median <= WIDEST_TIE
