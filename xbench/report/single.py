"""The table of one case: a row for each backend, fastest first."""

import math

from xbench.report import figures, labels
from xbench.report.blocks import GAP, Block, Table, Title, styled
from xbench.report.grid import baselines
from xbench.report.notes import how_timed
from xbench.report.ranking import Ranks
from xbench.schema.result import Result

_ORDER = ("ok", "unchecked", "wrong", "failed", "timeout", "unsupported", "unavailable")
_LONGEST_BASELINE = 16


def blocks(ranks: Ranks) -> list[Block]:
    grid = ranks.grid
    ((key, case),) = grid.cases.items()
    order = sorted(grid.series, key=lambda series: _rank(series.results[key]))
    results = [series.results[key] for series in order]
    best = [ranks.is_best(series, key) for series in order]
    subject = "  ".join([case.op, labels.shape(case), case.dtype, *grid.labels.shared(case)])
    remarks = [how_timed(results)]

    if grid.checks_only:
        measured = {"error / bound": [figures.worst_error([result]) for result in results]}
    elif any(map(figures.ranked_timing, results)):
        measured = _times(results, best, {s.backend: s.short_backend for s in order}, remarks)
    else:
        measured = {}
    errors = [figures.over_torch(result) for result in results]
    if any(error is not None for error in errors):
        measured["error"] = [GAP if e is None else f"{e:.2f}×" for e in errors]
    measured["check"] = [styled(_check(result), figures.style(result)) for result in results]
    named = {
        "backend": [series.shortened(series.backend_and_run) for series in order],
        "device": [series.device or GAP for series in order],
    }
    devices = {series.device for series in order if series.device}
    if len(devices) < 2:
        del named["device"]
        remarks[:0] = devices
    columns = named | measured
    rows = [list(cells) for cells in zip(*columns.values(), strict=True)]
    return [
        Title(subject, ", ".join(filter(None, remarks))),
        Table([(header,) for header in columns], rows, labels=len(named)),
    ]


def _rank(result: Result) -> tuple[bool, float, int]:
    timing = figures.ranked_timing(result)
    time_us = timing.median_us if timing else math.inf
    return figures.trusted_timing(result) is None, time_us, _ORDER.index(result.status)


def _times(
    results: list[Result], best: list[bool], short: dict[str, str], remarks: list[str]
) -> dict[str, list[str]]:
    ranked = [result if figures.ranked_timing(result) else None for result in results]
    columns = {"time (µs)": _time_cells(results, best)}
    if any(walls := [figures.slow_caller_us(result) for result in results]):
        columns["wall (µs)"] = [figures.number(wall) if wall else "" for wall in walls]
    if any(row and row.tflop_per_s for row in ranked):
        columns["TFLOP/s"] = [figures.number(row.tflop_per_s if row else None) for row in ranked]
    if not any(row and row.roofline_limit == "compute" for row in ranked):
        columns["GB/s"] = [figures.number(row.gb_per_s if row else None) for row in ranked]
    shares = [figures.share(figures.limit_share(row) if row else None) for row in ranked]
    columns[f"of {figures.limit_name(ranked)}"] = shares
    against = [short.get(name, name) for name in baselines(filter(None, ranked))]
    speedups = [
        figures.CEILING_MARK * bool(row.speedup and figures.above_ceiling(row))
        + figures.speedup(row)
        for row in results
    ]
    if len(against) > 1:
        columns["speedup"] = speedups
        columns["vs"] = [row.speedup.baseline if row and row.speedup else GAP for row in ranked]
    elif against and len(against[0]) > _LONGEST_BASELINE:
        columns["speedup"] = speedups
        remarks.append(f"speedup vs {against[0]}")
    elif against:
        columns[f"vs {against[0]}"] = speedups
    return columns


def _time_cells(results: list[Result], best: list[bool]) -> list[str]:
    timings = [figures.ranked_timing(result) for result in results]
    parts = [figures.time_and_error(timing) if timing else (GAP, "") for timing in timings]
    width = max(len(error) for _, error in parts)
    return [
        styled(
            figures.time_marks(row, is_best)
            + (f"{median} ± {error:<{width}}" if error else median),
            figures.style(row, is_best),
        )
        if timing
        else GAP
        for row, is_best, timing, (median, error) in zip(results, best, timings, parts, strict=True)
    ]


def _check(result: Result) -> str:
    if result.status in ("unavailable", "unsupported"):
        return GAP
    habits = result.status == "ok" and result.check and result.check.habits
    return "ok (habit)" if habits else result.status
