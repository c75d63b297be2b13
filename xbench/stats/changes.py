"""Whether a row changed between two runs, whose rounds cannot be paired.

Order statistics do not work here. With six rounds against six, the smallest p-value is 1 in 924,
which proves nothing once hundreds of rows are compared, and one outlier hides any change. So the
medians get a robust standard error and Student's t, and the threshold and the drift allowance
cover noise that is not normally distributed.
"""

import math
import statistics
from typing import NamedTuple

from xbench.schema.result import Timing, Verdict
from xbench.stats.intervals import CONFIDENCE
from xbench.stats.rounds import MEDIAN_ERROR, relative_spread

DRIFT_US = 0.4
DRIFT_SHARE = 0.02
"""Between runs, times on an idle card drift by the larger of these two."""

_EFFICIENCY = 0.86
"""The statistical efficiency of the robust spread, relative to a standard deviation."""
_LEAST_SPREAD = 0.001
"""Rounds that agree exactly show the timer's resolution, not the absence of noise."""


class Change(NamedTuple):
    verdict: Verdict
    device_moved: bool
    """The row did move, but the copy or the empty launch moved with it."""


def change(old: Timing, new: Timing, threshold: float, rows: int) -> Change:
    """One of `rows` comparisons. The chance of a false change in any of them is at most 5%."""
    margin_us = _margin_us(old, new, (1 - CONFIDENCE) / rows)
    drift_us = max(DRIFT_US, DRIFT_SHARE * old.median_us)
    allowed_us = max(threshold * old.median_us, drift_us)

    def is_significant(size_us: float) -> bool:
        return size_us > allowed_us and size_us - margin_us > drift_us

    moved_us = abs(new.median_us - old.median_us)
    direction = 1 if new.median_us > old.median_us else -1
    if is_significant(moved_us - _device_shift_us(old, new, direction)):
        return Change("slower" if direction > 0 else "faster", device_moved=False)
    if max(moved_us, margin_us) <= allowed_us:
        return Change("same", device_moved=False)
    return Change("noisy", device_moved=is_significant(moved_us))


def _device_shift_us(old: Timing, new: Timing, direction: int) -> float:
    """How much of a change in that direction the whole device explains. Never negative."""
    shifts = [0.0]
    if old.empty_us is not None and new.empty_us is not None:
        shifts.append(direction * (new.empty_us - old.empty_us))
    if old.copy_us and new.copy_us and old.copy_us > 0:
        copy_shift_us = direction * (new.copy_us - old.copy_us)
        # A tiny copy's 0.2 µs is 15% of it, but is launch cost, and cannot explain 15% of a long
        # kernel. Only what exceeds the ordinary drift is taken to scale with time.
        scaling = max(0.0, copy_shift_us - DRIFT_US) / old.copy_us
        shifts.append(copy_shift_us + scaling * (old.median_us - old.copy_us))
    return max(shifts)


def _margin_us(old: Timing, new: Timing, chance: float) -> float:
    """The difference of medians that noise exceeds with that chance (Welch's approximation)."""
    variances, weights = [], []
    for timing in (old, new):
        rounds = len(timing.samples_us)
        if rounds < 2:
            return math.inf
        spread = max(relative_spread(timing.samples_us), _LEAST_SPREAD)
        # Relative to the old time, so that no size of figure overflows.
        error = MEDIAN_ERROR * spread * min(timing.median_us / old.median_us, 1e9)
        variances.append(error**2 / rounds)
        weights.append(variances[-1] ** 2 / (_EFFICIENCY * (rounds - 1)))
    freedom = sum(variances) ** 2 / sum(weights)
    return student_quantile(chance / 2, freedom) * math.sqrt(sum(variances)) * old.median_us


def student_quantile(tail: float, freedom: float) -> float:
    """The t with that chance above it, by Wallace's approximation: SciPy is too heavy for this."""
    normal = statistics.NormalDist().inv_cdf(tail) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(normal**2 / freedom))
