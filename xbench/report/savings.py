"""For a captured suite: each backend's time over all the calls that the model made."""

from collections import Counter, defaultdict

from xbench.report import figures
from xbench.report.blocks import GAP, Block, Notes, Table, Title
from xbench.report.grid import Grid, baselines
from xbench.schema.result import Result

_MEANING = "Each case's time counts as often as the model called it. Gaps between kernels do not."


def blocks(grid: Grid) -> list[Block]:
    counted = [row for row in grid.report.results if row.count is not None]
    if not counted or grid.checks_only:
        return []
    calls = Counter[str]()
    for row in {row.case.key: row for row in counted}.values():
        calls.update(dict.fromkeys((row.case.op, "all"), row.count or 0))
    rows = []
    for series in grid.series:
        by_op: dict[str, list[Result]] = defaultdict(list)
        for row in series.results.values():
            if row.count is not None and figures.ranked_timing(row):
                by_op[row.case.op].append(row)
        if len(by_op) > 1:
            by_op["all"] = [row for own in by_op.values() for row in own]
        rows += [[series.name, op, *_figures(own, calls[op])] for op, own in by_op.items()]
    against = baselines(counted)
    headers = [(each,) for each in ("backend", "op", "calls", "time (ms)", "saves (ms)")]
    title = Title("In the captured run", f"vs {', '.join(against)}" if against else "")
    return [title, Table(list(headers), rows, labels=2), Notes([_MEANING])] if rows else []


def _figures(rows: list[Result], possible: int) -> list[str]:
    times_ms = [(r, (r.count or 0) * r.timing.median_us / 1e3) for r in rows if r.timing]
    saved = [
        ms * (row.speedup.ratio - 1) for row, ms in times_ms if row.speedup and figures.verdict(row)
    ]
    noisy = any(figures.verdict(row) == "noisy" for row in rows)
    calls = sum(row.count or 0 for row in rows)
    return [
        str(calls) if calls == possible else f"{calls} of {possible}",
        figures.CEILING_MARK * any(map(figures.above_ceiling, rows))
        + figures.number(sum(ms for _, ms in times_ms)),
        figures.VERDICT_MARKS["noisy"] * noisy + figures.number(sum(saved), 2) if saved else GAP,
    ]
