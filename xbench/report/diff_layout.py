"""What the terminal and Markdown show of a Diff: the verdict first, then the rows, worst first."""

from collections import Counter, defaultdict

from xbench.report import figures
from xbench.report.blocks import GAP, Block, Notes, Table, Title
from xbench.report.diff import REGRESSIONS, Diff, Outcome, Row
from xbench.report.labels import CaseLabels
from xbench.report.markdown import as_markdown
from xbench.report.terminal import as_text
from xbench.stats.changes import DRIFT_SHARE, DRIFT_US

_ORDER: tuple[Outcome, ...] = (
    *("broken", "vanished", "slower", "faster", "fixed"),
    *("noisy", "added", "removed", "same", "untimed"),
)
_MOST_ROWS = 100
"""A pull request's comment holds 65,536 characters."""


def render(found: Diff, format_name: str) -> str:
    if format_name == "json":
        return found.model_dump_json(indent=1) + "\n"
    if format_name == "markdown":
        return as_markdown(_layout(found, _MOST_ROWS))
    return as_text(_layout(found, len(found.rows)))


def _layout(found: Diff, most_rows: int) -> list[Block]:
    rows = sorted(found.rows, key=lambda row: (_ORDER.index(row.verdict), -abs(row.change or 0)))
    counts = Counter(row.verdict for row in rows)
    regressions = sum(counts[verdict] for verdict in REGRESSIONS)
    notes = [
        f"A row is slower or faster when it moved by over {found.threshold * 100:g}%, and by more "
        f"than its noise and the device's own drift ({DRIFT_US} µs or {DRIFT_SHARE:.0%}; on a CPU, "
        "what the two runs show) explain."
    ]
    if counts["noisy"]:
        notes.append("noisy: too noisy to say. Raise --max-time or --iters, on a quiet device.")
    if len(rows) > most_rows:
        notes.append(f"{len(rows) - most_rows} more rows are in --format table and json.")
    passed = "No regressions" if found.compared else "Nothing was compared"
    return [
        Title(
            figures.count(regressions, "regression") if regressions else passed,
            ", ".join(f"{amount} {verdict}" for verdict, amount in counts.items()),
        ),
        _table(rows[:most_rows], CaseLabels([row.case for row in rows])),
        Notes(notes),
        Notes(_reasons(rows)),
        Notes([f"warning: {warning}" for warning in found.warnings]),
    ]


def _table(rows: list[Row], labels: CaseLabels) -> Table:
    named = {
        "case": [labels.full(row.case) for row in rows],
        "backend": [row.backend for row in rows],
    }
    if len({row.device for row in rows if row.device}) > 1:
        named["device"] = [row.device or GAP for row in rows]
    columns = named | {
        "old (µs)": [_side(row.old_us, row.old_status) for row in rows],
        "new (µs)": [_side(row.new_us, row.new_status) for row in rows],
        "change": [GAP if row.change is None else f"{row.change:+.1%}" for row in rows],
        "verdict": [row.verdict for row in rows],
    }
    cells = [list(line) for line in zip(*columns.values(), strict=True)]
    return Table([(header,) for header in columns], cells, labels=len(named), remarks=1)


def _side(time_us: float | None, status: str | None) -> str:
    return figures.number(time_us) if time_us else status or GAP


def _reasons(rows: list[Row]) -> list[str]:
    broken: dict[tuple[str, str | None, str | None], list[Row]] = defaultdict(list)
    for row in rows:
        if row.verdict == "broken":
            broken[row.backend, row.old_status, row.new_status].append(row)
    return [
        f"{backend}: was {was}, is now {status} "
        + (f"({len(found)} cases, such as {found[0].case})" if found[1:] else f"({found[0].case})")
        + f". {found[0].reason or ''}"
        for (backend, was, status), found in broken.items()
    ]
