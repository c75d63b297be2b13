"""Whether two rows of one run differ."""

from collections.abc import Sequence

from xbench.schema.result import Speedup, Verdict
from xbench.stats.intervals import CONFIDENCE, Interval, median_interval
from xbench.stats.rounds import PRECISION

_LEAST_RATIO = 1.01
"""Rows closer than this are not told apart, however tight the interval."""


def speedup(baseline: str, baseline_us: Sequence[float], row_us: Sequence[float]) -> Speedup:
    """The baseline's time over the row's, round by round, so that what drifts for both cancels.

    Rounds that only one of the two ran have no pair, and are left out.
    """
    ratios = median_interval([base / row for base, row in zip(baseline_us, row_us, strict=False)])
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
    if ratios.low > 1 and ratios.median > _LEAST_RATIO:
        return "faster"
    if ratios.high < 1 and ratios.median < 1 / _LEAST_RATIO:
        return "slower"
    near = _LEAST_RATIO + PRECISION
    return "same" if 1 / near <= ratios.low and ratios.high <= near else "noisy"
