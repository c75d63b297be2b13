"""The winner of each case among the rows that `--set` made of one kernel."""

from collections import defaultdict

from xbench.report import figures
from xbench.report.blocks import Block, Notes
from xbench.report.grid import Grid
from xbench.report.labels import VARIANT
from xbench.schema.result import FAILING, Result, Timing
from xbench.stats.verdicts import speedup


def blocks(grid: Grid) -> list[Block]:
    """A win needs the same evidence as a speedup, so variants that may be as fast are named."""
    groups: defaultdict[tuple[object, ...], dict[str, Result]] = defaultdict(dict)
    for row in grid.report.results:
        if named := VARIANT.fullmatch(row.backend):
            groups[named[1], row.run, row.device, row.case.key][named[2]] = row
    failing = {(r.backend, r.device, r.case.op) for r in grid.report.results if r.status in FAILING}
    lines = []
    for (kernel, *_), rows in groups.items():
        timings = {
            name: timing
            for name, row in rows.items()
            if (timing := figures.trusted_timing(row))
            and (row.backend, row.device, row.case.op) not in failing
        }
        if len(rows) > 1 and any(map(figures.ranked_timing, rows.values())):
            case = next(iter(rows.values())).case
            where = f" on {grid.labels.full(case)}" if len(grid.cases) > 1 else ""
            lines.append(f"Winner for {kernel}{where}: {_winner(timings)}.")
    return [Notes(lines)] if lines else []


def _winner(timings: dict[str, Timing]) -> str:
    if not timings:
        return "none can be ranked"
    best = min(timings, key=lambda name: timings[name].median_us)
    return best + _margin(best, timings)


def _margin(best: str, timings: dict[str, Timing]) -> str:
    over = {
        name: speedup(name, timing.samples_us, timings[best].samples_us)
        for name, timing in timings.items()
        if name != best
    }
    if not over:
        return ", the only one that can be ranked"
    if close := [name for name, found in over.items() if found.verdict != "faster"]:
        more = f" and {len(close) - 3} more" if len(close) > 3 else ""
        return f", but not clearly ahead of {'; '.join(close[:3])}{more}"
    second = min(over, key=lambda name: over[name].ratio)
    return f", {figures.ratio(over[second].ratio)} as fast as {second}"
