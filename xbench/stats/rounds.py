"""How far a few rounds scatter, and from that, how many rounds to run.

The count is fixed from pilot rounds, which are then thrown away. Stopping as soon as an interval
looks tight would keep just those intervals that are tight by luck, and they miss too often.
"""

import itertools
import math
from collections.abc import Sequence

MEDIAN_ERROR = math.sqrt(math.pi / 2)
"""The standard error of a median over that of a mean, for normal noise."""

_MEDIAN_GAP_IN_SIGMAS = 0.9539
_MOST_SAMPLES = 64


def relative_spread(samples: Sequence[float]) -> float:
    """The standard deviation of the logarithms, from the median gap between two samples.

    This is Shamos's estimator. On five or six samples it varies far less than the median absolute
    deviation does. Fewer than two positive samples give 0.
    """
    logs = sorted(math.log(sample) for sample in samples if sample > 0)
    if len(logs) > _MOST_SAMPLES:  # Evenly spaced quantiles keep the cost from being quadratic.
        logs = [logs[int((i + 0.5) * len(logs) / _MOST_SAMPLES)] for i in range(_MOST_SAMPLES)]
    gaps = sorted(high - low for low, high in itertools.combinations(logs, 2))
    if not gaps:
        return 0.0
    # Under five samples, half of the gaps can involve a single outlier: stay below those.
    without_outlier = max(1, math.comb(len(logs) - 1, 2))
    return gaps[min(len(gaps) // 2, without_outlier - 1)] / _MEDIAN_GAP_IN_SIGMAS


FEWEST_ROUNDS = 6
"""With fewer, even the whole range covers the median less than 95% of the time."""
MOST_ROUNDS = 1000
PRECISION = 0.01

# Above the normal 1.96: integer ranks overshoot 95%, and five pilots often understate the noise.
_STANDARD_ERRORS = 2.8


def rounds_needed(pilots: Sequence[Sequence[float]]) -> int:
    """The rounds, for all backends together, that should put every 95% interval within 1%."""
    # The widest interval is that of the ratio between the two noisiest backends.
    spread = math.hypot(*sorted(map(relative_spread, pilots))[-2:])
    rounds = math.ceil((_STANDARD_ERRORS * MEDIAN_ERROR * spread / PRECISION) ** 2)
    return min(max(rounds, FEWEST_ROUNDS), MOST_ROUNDS)
