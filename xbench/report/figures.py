"""Numbers as text, with no more digits than were measured."""

import math
from collections.abc import Iterable, Sequence

from xbench.report.blocks import GAP, Style
from xbench.schema.result import (
    ABOVE_CEILING,
    ABOVE_ROOFLINE,
    CEILING_MARGIN,
    FAILING,
    Result,
    Timing,
    Verdict,
)
from xbench.stats.intervals import CONFIDENCE, Interval
from xbench.stats.verdicts import verdict_of

METHODS = {
    "graph": "graph replay",
    "gate": "gated launches",
    "events": "event pairs",
    "clock": "CPU clock",
}
"""xbench's own timers. Any other method is a program's."""
VERDICT_MARKS: dict[Verdict | None, str] = {"same": "=", "noisy": "?"}
OWN_METHOD_MARK = "*"
UNCHECKED_MARK = "!"
CEILING_MARK = "^"
BEST_MARK = "•"
_MOST_NAMES = 3


def ranked_timing(result: Result) -> Timing | None:
    """The timing of a row that may be ranked. A wrong row has none, however fast it was."""
    return result.timing if result.status in ("ok", "unchecked") else None


def above_ceiling(result: Result) -> bool:
    """Whether its time is shorter than the device allows, so that it may not be the kernel's."""
    return ranked_timing(result) is not None and (
        (limit_share(result) or 0) > CEILING_MARGIN
        or any(text.startswith((ABOVE_CEILING, ABOVE_ROOFLINE)) for text in result.warnings)
    )


def trusted_timing(result: Result) -> Timing | None:
    """The timing of a row that may be called the fastest."""
    return None if above_ceiling(result) else ranked_timing(result)


def time_marks(result: Result, best: bool = False) -> str:
    own_method = result.timing is not None and result.timing.method not in METHODS
    return BEST_MARK * best + CEILING_MARK * above_ceiling(result) + OWN_METHOD_MARK * own_method


def style(result: Result, best: bool = False) -> Style | None:
    if result.status in FAILING:
        return "failing"
    if result.status == "unchecked" or above_ceiling(result):
        return "doubtful"
    return "best" if best else None


def verdict(result: Result) -> Verdict | None:
    """How a ranked row compares with the baseline. The baseline itself has no verdict."""
    speedup = result.speedup
    if not ranked_timing(result) or speedup is None:
        return None
    if speedup.baseline == result.backend and speedup.ratio == 1:
        return None
    ratios = Interval(speedup.ratio, speedup.ci_low, speedup.ci_high, CONFIDENCE)
    return speedup.verdict or verdict_of(ratios)


def overlap(result: Result) -> str | None:
    """The two times of a kernel that uses dependent launch."""
    timing = ranked_timing(result)
    if timing is None or timing.overlapped_us is None:
        return None
    return (
        f"It takes {number(timing.median_us)} µs, as shown, and {number(timing.overlapped_us)} µs "
        "when each launch overlaps the one before."
    )


def slow_caller_us(result: Result) -> float | None:
    """The wall time, where it is over twice the device time."""
    timing = ranked_timing(result)
    if timing and timing.wall_us and timing.wall_us > 2 * timing.median_us:
        return timing.wall_us
    return None


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def _fixed(value: float, decimals: int) -> str:
    if not 1e-6 <= abs(value) < 1e12 and value:
        return f"{value:.2g}"
    return f"{round(value, decimals):.{max(decimals, 0)}f}"


def number(value: float | None, digits: int = 3) -> str:
    """At least that many significant digits, and all of those before the point."""
    return GAP if value is None else _fixed(value, max(0, digits - 1 - _exponent(value)))


def span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(number, (min(values), max(values)))))


def time_and_error(timing: Timing) -> tuple[str, str]:
    """The median, up to its first uncertain digit, and the larger half-width of its interval.

    The median keeps two to four digits. The error is rounded up, and one round has none.
    """
    median, size = timing.median_us, _exponent(timing.median_us)
    error = min(max(timing.ci_high_us - median, median - timing.ci_low_us), 1e100)
    if error <= 0 and len(timing.samples_us) < 2:
        return _fixed(median, 2 - size), ""
    error = max(error * (1 - 1e-9), 10.0 ** max(size - 3, -100))  # 27.1 - 27.0 is just over 0.1.
    step = 10.0 ** _exponent(error)
    error = math.ceil(error / step - 1e-10) * step
    decimals = max(-_exponent(error * (1 + 1e-9)), 1 - size)
    return _fixed(median, decimals), _fixed(error, decimals)


def share(fraction: float | None) -> str:
    if fraction is None:
        return GAP
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def ratio(value: float) -> str:
    return f"{number(value, 2 if value < 1 else 3)}×" if round(value, 2) != 1 else "1.00×"


def speedup(result: Result) -> str:
    if not ranked_timing(result) or result.speedup is None:
        return GAP
    return VERDICT_MARKS.get(verdict(result), "") + ratio(result.speedup.ratio)


def worst_error(results: Sequence[Result]) -> str:
    """The largest error of any output, as a share of its bound."""
    shares = [
        output.worst_share
        for result in results
        if result.check
        for output in result.check.outputs.values()
    ]
    if None in shares:
        return "not finite"
    worst = max((value for value in shares if value is not None), default=None)
    return ratio(worst) if worst and worst >= 10 else share(worst)


def limit_share(result: Result) -> float | None:
    """Of the roofline. A row that an earlier release saved has only that of the copy."""
    return (
        result.ceiling_share
        if result.flops is None and not result.roofline_limit
        else result.roofline_share
    )


def limit_name(results: Iterable[Result | None]) -> str:
    """The copy is the roofline of an op that has no FLOPs, and that both reads and writes."""
    timed = [each for each in results if each and each.timing]
    is_copy = all(not each.flops and limit_share(each) == each.ceiling_share for each in timed)
    return "copy" if is_copy else "roofline"


def over_torch(result: Result) -> float | None:
    """The largest of any output."""
    outputs = result.check.outputs.values() if result.check else ()
    return max((each.over_torch for each in outputs if each.over_torch is not None), default=None)


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"


def some(names: Sequence[str], noun: str = "backend") -> str:
    """A few names in full, and many as a count."""
    if len(names) > _MOST_NAMES:
        return f"{count(len(names), noun)}, such as {names[0]}"
    return ", ".join(names)
