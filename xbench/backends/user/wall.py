"""The time of one iteration from whole runs: the slope over their number, so start-up cancels."""

from collections.abc import Callable

from xbench.backends.user.readers import Reading, Unreadable
from xbench.schema.config import MAX_ITERS

_LEAST_SPAN_S = 0.25
_GROWTH = 16
# The short run has iterations of its own, so that their warming up cancels too.
_SHORT_SHARE = 8
_ATTEMPTS = 3
_BEND = 0.2
# A case takes about this many spans, and they must fit in --timeout.
_SPANS = 40

NOT_LINEAR = (
    "Its wall time is not a straight line in {iters}, so the slope may not be one iteration's. "
    "Quiet the machine, or have it print its own time."
)


class Slope:
    def __init__(self, run: Callable[[int], float], timeout_s: float, most_iters: int | None):
        """`run` gives the seconds that a process took for so many iterations."""
        self._run, self._timeout_s, self._most = run, timeout_s, most_iters or MAX_ITERS
        self._counts: tuple[int, int] | None = None
        self._short_first = True
        self._warnings: list[str] = []

    def calibrate(self) -> None:
        """Find counts whose runs differ by about a start-up, as its jitter grows with it."""
        # The first run may read the program from a disk.
        start_s = min(self._run(1), self._run(1))
        span_s = max(min(start_s, self._timeout_s / _SPANS), _LEAST_SPAN_S)
        iters, extra_s = 1, 0.0
        while extra_s < span_s and iters < self._most:
            growth = 1.3 * span_s / extra_s if extra_s > span_s / _GROWTH else _GROWTH
            iters = min(max(round(iters * min(growth, _GROWTH)), iters + 1), self._most)
            extra_s = self._run(iters) - start_s
            if extra_s >= span_s:
                # One slow start must not pass for work.
                extra_s = min(extra_s, self._run(iters) - start_s)
        if iters == 1 or extra_s < span_s / (_GROWTH if self._most < MAX_ITERS else 2):
            raise Unreadable(
                f"its wall time does not grow with {{iters}}: 1 took {start_s:.3g} s, and "
                f"{iters:,} took {start_s + extra_s:.3g} s"
            )
        self._counts = max(iters // _SHORT_SHARE, 1), iters
        middle = (1 + iters) // 2
        expected_s = start_s + extra_s * (middle - 1) / (iters - 1)
        if all(abs(self._run(middle) - expected_s) > _BEND * extra_s for _ in range(2)):
            self._warnings.append(NOT_LINEAR)

    def sample(self) -> Reading:
        assert self._counts is not None
        short, long = self._counts
        for _ in range(_ATTEMPTS):
            order = (short, long) if self._short_first else (long, short)
            self._short_first = not self._short_first
            seconds = {iters: self._run(iters) for iters in order}
            if (slope_s := (seconds[long] - seconds[short]) / (long - short)) > 0:
                return Reading(slope_s * 1e6, "wall", warnings=self._warnings)
        raise Unreadable(
            f"its wall time does not grow with {{iters}}: {short:,} took {seconds[short]:.3g} s, "
            f"and {long:,} took {seconds[long]:.3g} s"
        )
