"""What `xbench check` prints: each backend's counts, and the commands that repeat its failures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click

from xbench.cli.formats import show, show_table, wrapped
from xbench.ops.registry import find_op
from xbench.protocol.plan import NOT_RUN
from xbench.report.grid import Grid
from xbench.report.notes import run_warnings
from xbench.report.problem_set import counts_of
from xbench.runner.reproducers import Row, by_backend_and_host
from xbench.schema.case import Case
from xbench.schema.report import Report
from xbench.schema.result import FAILING, LeftOut, Reproducer, Result, symptom

_HEADERS = ("backend", "device", "right", "failing", "not run", "check")
_FACTS = (
    ("repeatable", "repeat bit for bit", "change from call to call"),
    ("batch_invariant", "do not depend on the batch", "depend on the batch"),
)


def show_check(report: Report, format_name: str) -> None:
    counts = []
    paragraphs: list[str] = []
    failures: list[str] = []
    listed = [each for run in report.runs.values() for each in run.left_out]
    left_out = by_backend_and_host(report, listed)
    for (backend, host), rows in by_backend_and_host(report, report.results).items():
        label = f"{backend} on {host}" if host else backend
        counts.append((label, *_counts(report, rows)))
        notes = [
            *_facts(rows),
            *_layouts(rows),
            *_left_out(rows, left_out.get((backend, host), [])),
        ]
        paragraphs += [wrapped(f"{label}: {note}") for note in notes]
        paragraphs += _gaps(label, rows)
        failures += _failures(label, rows)
    paragraphs += failures
    if format_name != "markdown":
        grid = Grid(report)
        paragraphs += counts_of(grid) if grid.is_problem_set else []
        paragraphs += [wrapped(f"warning: {text}") for text in run_warnings(grid)]
    if format_name == "table":
        show_table(counts, _HEADERS, *paragraphs)
        return
    show(report, format_name)
    for paragraph in paragraphs:
        click.echo(paragraph, err=True)


def _counts(report: Report, rows: list[Result]) -> tuple[object, ...]:
    counts: Counter[str] = Counter(row.status for row in rows if row.reason != NOT_RUN)
    failing = sum(counts[status] for status in FAILING)
    worst = next((s for s in (*FAILING, "unchecked", "ok") if counts[s]), rows[0].status)
    device = next((report.devices.get(row.device) for row in rows if row.device), None)
    not_run = len(rows) - failing - counts["ok"]
    return device.name if device else "–", counts["ok"], failing, not_run, worst


def _failures(label: str, rows: list[Result]) -> Iterator[str]:
    # Another worker, on another device or after a crash, may have found the same failure.
    seen = set()
    for row in rows:
        if (found := Reproducer.of(row)) is None or (row.case.op, symptom(found.reason)) in seen:
            continue
        seen.add((row.case.op, symptom(found.reason)))
        after = f", only after {_some(found.after)}" if found.after else ""
        text = wrapped(f"{label}: {row.status} on {_name(found.case)}{after}. {found.reason}")
        if found.reason.startswith("on a view"):
            text += "\n  If it takes no views, raise an exception on one, or use --layouts dense."
        if not found.fails_again:
            text += "\n  No command repeats it. If it has a race, it fails only on some runs."
        # The command is not wrapped, so that it can be pasted.
        yield text + (f"\n  To repeat it:\n    {found.command}" if found.command else "")


def _gaps(label: str, rows: list[Result]) -> Iterator[str]:
    gaps = [row for row in rows if row.reason == NOT_RUN or row.status not in ("ok", *FAILING)]
    for alike in _by_symptom(gaps):
        row, cases = alike[0], [each.case for each in alike]
        status = "not run" if row.reason == NOT_RUN else row.status
        which = "" if len(alike) == len(rows) else f" on {_some(cases)}"
        yield wrapped(f"{label}: {status}{which}. {row.reason}")
    for warning in dict.fromkeys(warning for row in rows for warning in row.warnings):
        cases = [row.case for row in rows if warning in row.warnings]
        which = "" if len(cases) == len(rows) else f" on {_some(cases)}"
        yield wrapped(f"warning: {label}{which}: {warning}")


def _facts(rows: list[Result]) -> Iterator[str]:
    checks = [(row.case, row.check) for row in rows if row.check is not None]
    sentences = []
    for name, holds, broken in _FACTS:
        known = {case: fact for case, check in checks if (fact := getattr(check, name)) is not None}
        if known:
            cases = [case for case, fact in known.items() if not fact]
            sentences.append(f"{broken} on {_some(cases)}" if cases else holds)
    if sentences:
        yield f"results {', and '.join(sentences)}."


def _layouts(rows: list[Result]) -> Iterator[str]:
    gaps: dict[tuple[str, str], list[tuple[Case, str | None]]] = {}
    for row in rows:
        for kind, found in row.check.layouts.items() if row.check else ():
            if found.status != "ok":
                gaps.setdefault((found.status, kind), []).append((row.case, found.reason))
    for (status, kind), each in gaps.items():
        yield f"{status} in the layout {kind} on {_some([case for case, _ in each])}: {each[0][1]}"


def _left_out(rows: list[Result], left_out: list[LeftOut]) -> Iterator[str]:
    if all(row.status == "unavailable" for row in rows):
        return
    every = (find_op(each.case.op).flag_of(name) for each in left_out for name in each.case.params)
    untaken = {LeftOut.not_taken(flag): flag for flag in every}
    if flags := [flag for why, flag in untaken.items() if any(e.reason == why for e in left_out)]:
        count = sum(each.reason in untaken for each in left_out)
        yield (
            f"not checked with {', '.join(flags)} ({count} cases), as it does not name them. "
            "If it has one of those forms anyway, give its flag."
        )
    for alike in _by_symptom(each for each in left_out if each.reason not in untaken):
        yield f"left out {_some([each.case for each in alike])}. {alike[0].reason}"


def _by_symptom(rows: Iterable[Row]) -> Iterable[list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(symptom(row.reason or ""), []).append(row)
    return groups.values()


def _some(cases: Sequence[Case]) -> str:
    """The JSON report lists them all."""
    return _name(cases[0]) + (f" and {len(cases) - 1} more" if len(cases) > 1 else "")


def _name(case: Case) -> str:
    op = find_op(case.op)
    return " ".join([str(case), *op.flags_of(op.changed(case))])
