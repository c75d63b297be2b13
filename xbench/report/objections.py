"""Why a report is not `ok`, as the message of a failing test."""

from collections import defaultdict

from xbench.report.gate import COULD_NOT_RUN, exit_status, not_judged, slower_rows
from xbench.report.grid import Grid
from xbench.schema.report import Report
from xbench.schema.result import FAILING, Reproducer, Result

_MOST_ROWS = 3


def objections(report: Report, fail_slower: float | None = None) -> list[str]:
    """Stricter than the exit status: a backend that was named must have run on some case."""
    named = any(run.settings.get("named") for run in report.runs.values())
    by_backend: dict[str, list[Result]] = defaultdict(list)
    for row in report.results:
        by_backend[row.backend].append(row)
    must_run, grid = named or exit_status(report, strict=False) == COULD_NOT_RUN, Grid(report)
    found = []
    for name, rows in by_backend.items():
        if failing := [row for row in rows if row.status in FAILING]:
            shown = ([row for row in failing if Reproducer.of(row)] or failing)[:_MOST_ROWS]
            found += [_failure(row, grid) for row in shown]
            found += [f"{name} fails {len(failing)} of {len(rows)} cases."] * (
                len(failing) > len(shown)
            )
        elif must_run and not any(row.status in ("ok", "unchecked") for row in rows):
            found.append(f"{name} ran on no case: {rows[0].status}. {rows[0].reason}")
    if not report.results:
        found.append("There are no results.")
    if not all(run.complete for run in report.runs.values()):
        found.append("The run was interrupted, so some rows are missing.")
    untimed = [run.settings.get("timed") is False for run in report.runs.values()]
    if fail_slower is not None and untimed and all(untimed):
        found.append("fail_slower cannot pass: check times nothing. Use compare.")
    elif fail_slower is not None:
        found += slower_rows(report, fail_slower)
        found += [f"fail_slower cannot pass: {why}" for why in not_judged(report, named)]
    return found


def _failure(row: Result, grid: Grid) -> str:
    own = Reproducer.of(row) or Reproducer(case=row.case, reason=row.reason or "")
    text = f"{row.backend}: {row.status} on {grid.labels.full(own.case)}. {own.reason}"
    return text + (f"\n  To repeat it:\n    {own.command}" if own.command else "")
