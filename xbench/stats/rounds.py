"""How many rounds to run.

The count is fixed from pilot rounds, which are then thrown away. Stopping as soon as an interval
looks tight would keep just those intervals that are tight by luck, and they miss too often.
"""

import math
from collections.abc import Sequence

from xbench.stats.spread import MEDIAN_ERROR, relative_spread

FEWEST_ROUNDS = 6
"""With fewer, even the whole range covers the median less than 95% of the time."""
MOST_ROUNDS = 1000
PRECISION = 0.01

# Above the normal 1.96: whole ranks overshoot 95%, and five pilots often understate the noise.
_STANDARD_ERRORS = 2.8


def rounds_needed(pilots: Sequence[Sequence[float]]) -> int:
    """The rounds, for all backends together, that should put every 95% interval within 1%."""
    # The widest interval is that of the ratio between the two noisiest backends.
    spread = math.hypot(*sorted(map(relative_spread, pilots))[-2:])
    rounds = math.ceil((_STANDARD_ERRORS * MEDIAN_ERROR * spread / PRECISION) ** 2)
    return min(max(rounds, FEWEST_ROUNDS), MOST_ROUNDS)
