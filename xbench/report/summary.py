"""The end of a sweep: how each backend did over all of its cases."""

import statistics
from collections import Counter, defaultdict

from xbench.report import figures
from xbench.report.blocks import Block, Table, Title
from xbench.report.grid import Grid, baselines
from xbench.schema.result import Result


def blocks(grid: Grid) -> list[Block]:
    if grid.checks_only:
        return [Title("Summary"), _checks(grid)]
    table = speedups(grid)
    if not table.rows:
        return []
    against = baselines(filter(figures.verdict, grid.report.results))
    subject = f"Speedup vs {against[0]}" if len(against) == 1 else "Speedup"
    return [Title(subject, "over the cases that both ran"), table]


def speedups(grid: Grid) -> Table:
    """Best first. A win is a case that was faster than the baseline, with 95% confidence."""
    groups: dict[tuple[str, str], list[tuple[float, Result]]] = defaultdict(list)
    for series in grid.series:
        for result in series.results.values():
            if figures.verdict(result) and result.speedup and result.speedup.ratio > 0:
                groups[series.name, result.speedup.baseline].append((result.speedup.ratio, result))
    several = len({baseline for _, baseline in groups}) > 1
    one_op = len({case.op for case in grid.cases.values()}) == 1
    scored = []
    for (name, baseline), found in groups.items():
        mean = statistics.geometric_mean(ratio for ratio, _ in found)
        _, worst = min(found, key=lambda pair: pair[0])
        wins = sum(figures.verdict(result) == "faster" for _, result in found)
        mark = figures.UNCHECKED_MARK * any(result.status == "unchecked" for _, result in found)
        where = grid.labels.full(worst.case)
        row = [
            f"{name} vs {baseline}" if several else name,
            mark + figures.ratio(mean),
            f"{wins} of {len(found)}",
            figures.speedup(worst),
            where.removeprefix(f"{worst.case.op} ") if one_op else where,
        ]
        scored.append((mean, row))
    rows = [row for _, row in sorted(scored, key=lambda pair: -pair[0])]
    headers = ("backend", "geomean", "wins", "worst", "worst case")
    return Table([(header,) for header in headers], rows, labels=1, remarks=1)


def _checks(grid: Grid) -> Table:
    statuses = list(dict.fromkeys(["ok", "wrong", *(row.status for row in grid.report.results)]))
    rows = []
    for series in grid.series:
        results = list(series.results.values())
        counts: Counter[str] = Counter(result.status for result in results)
        tally = [str(counts[status]) for status in statuses]
        rows.append([series.name, *tally, figures.worst_error(results)])
    headers = ["backend", *statuses, "error / bound"]
    return Table([(header,) for header in headers], rows, labels=1, splits=True)
