"""From a case's samples to its rows."""

import statistics
from dataclasses import dataclass, field

from xbench.measure import advice
from xbench.measure.devices.base import Conditions
from xbench.measure.session import Method
from xbench.measure.timing.rounds import Sampler
from xbench.protocol.plan import Settings
from xbench.schema.result import CEILING_MARGIN, Result, Timing
from xbench.stats.intervals import median_interval
from xbench.stats.verdicts import speedup

_NOISY = 0.02
_ROOFLINE_MARGIN = 1.05


@dataclass
class Ceilings:
    """Of one device, for one case."""

    copy: Sampler | None = None
    empty: Sampler | None = None
    one_way: Sampler | None = None
    """A read or a write of as many bytes, for an op that does little of the other."""
    tflop_per_s: float | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def samplers(self) -> list[Sampler]:
        return [each for each in (self.copy, self.empty, self.one_way) if each is not None]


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
    memory_us = min(
        filter(None, [timing.copy_us, _median_us(measured.ceilings.one_way)]), default=0
    )
    _add_roofline(result, timing.median_us, memory_us, measured.ceilings.tflop_per_s)

    warnings = [*method.warnings, *measured.conditions.warnings]
    if not measured.interleaved:
        warnings.append(advice.NOT_INTERLEAVED)
    if interval.confidence < 0.95:
        warnings.append(advice.few_rounds(len(samples_us), interval.confidence))
    elif interval.high - interval.low > 2 * _NOISY * interval.median:
        warnings.append(advice.noisy(settings.iters is not None))
    if result.roofline_limit == "compute" and (result.roofline_share or 0) > _ROOFLINE_MARGIN:
        warnings.append(advice.ABOVE_PRODUCT)
    if memory_us > CEILING_MARGIN * timing.median_us:
        warnings.append(advice.above_ceiling(method.cache))
    warnings += map(advice.no_ceiling, measured.ceilings.problems[:1])
    if settings.profile:
        warnings.append(advice.PROFILED)
    result.warnings += warnings


def _add_roofline(result: Result, time_us: float, memory_us: float, peak: float | None) -> None:
    compute_us = 0.0
    if result.flops:
        result.tflop_per_s = result.flops / time_us / 1e6
        if peak is None:
            return
        compute_us = result.flops / peak / 1e6
    if memory_us:
        result.roofline_share = max(compute_us, memory_us) / time_us
        result.roofline_limit = "compute" if compute_us > memory_us else "memory"


def add_speedups(results: list[Result], baseline: str) -> None:
    against = next((row.timing for row in results if row.backend == baseline), None)
    for row in results:
        if against is not None and row.timing is not None:
            row.speedup = speedup(baseline, against.samples_us, row.timing.samples_us)
