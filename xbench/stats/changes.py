"""Whether a row changed between two runs, whose rounds cannot be paired.

Order statistics do not work here. With six rounds against six, the smallest p-value is 1 in 924,
which proves nothing once hundreds of rows are compared, and one outlier hides any change. So the
medians get a robust standard error and Student's t, and the threshold and the drift allowance
cover noise that is not normally distributed.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from xbench.schema.result import Timing, Verdict
from xbench.stats.intervals import CONFIDENCE
from xbench.stats.noise import (
    ENOUGH_ROWS,
    allowance,
    distance,
    median_error,
    student_quantile,
    swing,
)

DRIFT_US = 0.4
DRIFT_SHARE = 0.02
"""Between runs, times on an idle card drift by the larger of these two."""

_LEAST_SPREAD = 0.001
"""Rounds that agree exactly show the timer's resolution, not the absence of noise."""
_QUARTILE_GAP_IN_SIGMAS = 0.4506
_MOST_CHANGES = 200
_DRIFT_CHANCE = 0.005
"""Well under 5%, as drift has heavier tails than normal noise does."""


class Change(NamedTuple):
    verdict: Verdict
    device_moved: bool
    """The row did move, but the copy or the empty launch moved with it."""


def change(old: Timing, new: Timing, threshold: float, rows: int, drift: float = 0.0) -> Change:
    """One of `rows` comparisons. The chance of a false change in any of them is at most 5%.

    `drift` is from `seen_drift`.
    """
    margin_us = _margin_us(old, new, (1 - CONFIDENCE) / rows)
    drift_us = max(DRIFT_US, DRIFT_SHARE * old.median_us)
    allowed_us = max(threshold * old.median_us, drift_us)

    def is_significant(size_us: float) -> bool:
        return size_us > allowed_us and size_us - margin_us > drift_us

    moved_us = abs(new.median_us - old.median_us)
    direction = 1 if new.median_us > old.median_us else -1
    is_past_drift = moved_us > drift * min(old.median_us, new.median_us)
    if is_past_drift and is_significant(moved_us - _device_shift_us(old, new, direction)):
        return Change("slower" if direction > 0 else "faster", device_moved=False)
    if max(moved_us, margin_us) <= allowed_us:
        return Change("same", device_moved=False)
    return Change("noisy", device_moved=is_significant(moved_us))


def seen_drift(pairs: Sequence[tuple[Timing, Timing]], rows: int) -> float:
    """The share by which one backend's times may move by themselves on a device that is shared.

    A CPU's speed depends on work that no process here can see, and on where a run's memory lies.
    That shows in the copy and the empty launch, which never change; within the rows' own rounds;
    and in how differently the rows moved.
    """
    sizes = [
        max(
            distance(old.copy_us, new.copy_us),
            distance(old.empty_us, new.empty_us),
            swing(old.samples_us),
            swing(new.samples_us),
        )
        for old, new in pairs
    ]
    size = allowance(sizes)
    if len(pairs) >= ENOUGH_ROWS:
        some = pairs[:: math.ceil(len(pairs) / _MOST_CHANGES)]
        moves = [math.log(new.median_us) - math.log(old.median_us) for old, new in some]
        # Rousseeuw and Croux's Qn, which stays small if up to half of the rows really changed.
        gaps = (abs(one - other) for one, other in itertools.combinations(moves, 2))
        spread = statistics.quantiles(gaps)[0] / _QUARTILE_GAP_IN_SIGMAS
        size = max(size, spread * student_quantile(_DRIFT_CHANCE / rows, len(some) - 1))
    return math.expm1(min(size, 100))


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
        if len(timing.samples_us) < 2:
            return math.inf
        error, freedom = median_error(timing.samples_us, _LEAST_SPREAD)
        # Relative to the old time, so that no size of figure overflows.
        variances.append((error * min(timing.median_us / old.median_us, 1e9)) ** 2)
        weights.append(variances[-1] ** 2 / freedom)
    freedom = sum(variances) ** 2 / sum(weights)
    return student_quantile(chance / 2, freedom) * math.sqrt(sum(variances)) * old.median_us
