"""What `xbench check` prints: each backend's counts, and the commands that repeat its failures."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from xbench.cli.formats import show, show_table
from xbench.ops.registry import find_op
from xbench.protocol.plan import NOT_RUN
from xbench.report.blocks import printable
from xbench.runner.reproducers import by_backend_and_host
from xbench.schema.case import as_flags
from xbench.schema.report import Report
from xbench.schema.result import FAILING, Reproducer, Result, symptom

_HEADERS = ("backend", "device", "right", "failing", "not run", "check")


def show_check(report: Report, varied: Sequence[str], format_name: str) -> None:
    counts = []
    paragraphs: list[str] = []
    for (backend, host), rows in by_backend_and_host(report).items():
        label = f"{backend} on {host}" if host else backend
        counts.append((label, *_counts(report, rows)))
        paragraphs += _paragraphs(label, rows, varied)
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


def _paragraphs(label: str, rows: list[Result], varied: Sequence[str]) -> Iterator[str]:
    for row in rows:
        if (found := Reproducer.of(row)) is not None:
            flags = as_flags(find_op(found.case.op).changed(found.case))
            case = " ".join([str(found.case), *flags])
            text = _wrapped(f"{label}: {row.status} on {case}. {found.reason}")
            # The command is not wrapped, so that it can be pasted.
            yield text + (f"\n  To repeat it:\n    {found.command}" if found.command else "")
    gaps = [row for row in rows if row.reason == NOT_RUN or row.status not in ("ok", *FAILING)]
    for row in list({symptom(row.reason or ""): row for row in gaps}.values())[:3]:
        status = "" if row.reason == NOT_RUN else f"{row.status}. "
        yield _wrapped(f"{label}: {status}{row.reason}")
    for warning in dict.fromkeys(warning for row in rows for warning in row.warnings):
        yield _wrapped(f"warning: {label}: {warning}")
    tried = {name for row in rows for name in find_op(row.case.op).changed(row.case)}
    untried = [f"--{name.replace('_', '-')}" for name in varied if name not in tried]
    if untried and any(row.status == "ok" for row in rows):
        yield _wrapped(f"{label}: not checked with {', '.join(untried)}. Give one to check it.")


def _wrapped(text: str) -> str:
    first, *rest = map(printable, text.splitlines())
    return "\n  ".join([textwrap.fill(first, 100, subsequent_indent="  "), *rest])
