"""From a case's samples to its rows."""

import statistics
from dataclasses import dataclass, field

from xbench.measure import advice
from xbench.measure.devices.base import Conditions
from xbench.measure.session import Method
from xbench.measure.timing.rounds import Sampler
from xbench.protocol.plan import Settings
from xbench.schema.result import Result, Timing
from xbench.stats.intervals import median_interval
from xbench.stats.verdicts import speedup

_NOISY = 0.02
_ABOVE_CEILING = 1.1


@dataclass
class Ceilings:
    """The copy and the empty launch of one device."""

    copy: Sampler | None = None
    empty: Sampler | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class Measured:
    samples_us: list[float]
    method: Method
    interleaved: bool = True
    ceilings: Ceilings = field(default_factory=Ceilings)
    conditions: Conditions = field(default_factory=Conditions)


def _median_us(sampler: Sampler | None) -> float | None:
    if sampler is None or sampler.failed or not sampler.samples_us:
        return None
    return _trim(statistics.median(sampler.samples_us))


def _trim(figure: float) -> float:
    """Six digits are more than any timer here resolves, and keep reports small."""
    return float(f"{figure:.6g}")


def add_timing(result: Result, measured: Measured, settings: Settings) -> None:
    samples_us, method = [_trim(sample) for sample in measured.samples_us], measured.method
    interval = median_interval(samples_us)
    # On a CPU, the caller's loop is what was timed.
    wall_us = interval.median if method.name == "clock" else method.wall_us
    timing = result.timing = Timing(
        median_us=_trim(interval.median),
        ci_low_us=interval.low,
        ci_high_us=interval.high,
        confidence=_trim(interval.confidence),
        wall_us=wall_us and _trim(wall_us),
        samples_us=samples_us,
        copy_us=_median_us(measured.ceilings.copy),
        empty_us=_median_us(measured.ceilings.empty),
        method=method.name,
        cache=method.cache,
        launches=method.launches,
        overlapped_us=method.overlapped_us and _trim(method.overlapped_us),
    )
    result.sensors = measured.conditions.sensors
    if result.bytes is not None:
        result.gb_per_s = result.bytes / timing.median_us / 1e3
    if timing.copy_us is not None:
        result.ceiling_share = timing.copy_us / timing.median_us

    warnings = [*method.warnings, *measured.conditions.warnings]
    if not measured.interleaved:
        warnings.append(advice.NOT_INTERLEAVED)
    if interval.confidence < 0.95:
        warnings.append(advice.few_rounds(len(samples_us), interval.confidence))
    elif interval.high - interval.low > 2 * _NOISY * interval.median:
        warnings.append(advice.noisy(settings.iters is not None))
    if (result.ceiling_share or 0) > _ABOVE_CEILING:
        warnings.append(advice.above_ceiling(method.cache))
    warnings += map(advice.no_ceiling, measured.ceilings.problems[:1])
    if settings.profile:
        warnings.append(advice.PROFILED)
    result.warnings += warnings


def add_speedups(results: list[Result], baseline: str) -> None:
    against = next((row.timing for row in results if row.backend == baseline), None)
    for row in results:
        if against is not None and row.timing is not None:
            row.speedup = speedup(baseline, against.samples_us, row.timing.samples_us)
