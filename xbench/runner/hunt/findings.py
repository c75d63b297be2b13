"""A hunt's report for a reader: each backend's tally, and the commands that repeat its failures."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from xbench.ops.registry import find_op
from xbench.runner.hunt.watching import NOT_RUN
from xbench.schema.case import Case
from xbench.schema.flags import as_flags
from xbench.schema.plan import Entry, Plan, Settings
from xbench.schema.repeat import Repeat, symptom
from xbench.schema.report import Report
from xbench.schema.result import Result

HEADERS = ("backend", "device", "right", "failing", "not run", "check")
_FAILING = ("wrong", "failed", "timeout")
_REPEATED_SETTINGS = ("device", "threads", "seed", "tolerance", "timeout", "arch", "run_mode")


def add_commands(report: Report, plan: Plan, op: str | None, flags: Sequence[str]) -> None:
    """`op` is as the user typed it, and `flags` are those that the Plan does not keep."""
    entries = {entry.label: entry for entry in plan.entries}
    for label, rows in _by_backend(report).items():
        failing = [row for row in rows if row.status in _FAILING and row.reason != NOT_RUN]
        # A crash ends a backend's hunt, and leaves no worker to shrink it.
        last = failing[-1:] if any(row.reason == NOT_RUN for row in rows) else []
        for row in [row for row in failing if Repeat.of(row)] + failing[:1] + last:
            repeat = Repeat.of(row) or Repeat(
                case=row.case, reason=row.reason or "", inputs=plan.settings.inputs
            )
            own = op or next((f for f in plan.op_files if find_op(f).name == row.case.op), None)
            entry = entries.get(label) or Entry(label=label, spec=label)
            words = _words(own or row.case.op, repeat, entry, plan.settings)
            repeat.command = shlex.join([*words, *flags])
            repeat.attach(row)


def _words(op: str, repeat: Repeat, entry: Entry, settings: Settings) -> list[str]:
    case = repeat.case
    words = ["xbench", "check", op, "--backends", entry.spec]
    for name, value in entry.variant.items():
        words += ["--set", f"{name}={value}"]
    if repeat.inputs is not None:
        words += ["--inputs", repeat.inputs]
    else:
        words += ["--shape", "x".join(map(str, case.shape)), "--dtype", case.dtype]
    changed = {
        name: value
        for name in _REPEATED_SETTINGS
        if (value := getattr(settings, name)) != Settings.model_fields[name].default
    }
    return words + as_flags({**find_op(case.op).changed(case), **changed})


def tallies(report: Report) -> Iterator[tuple[object, ...]]:
    """A line of HEADERS for each backend."""
    for label, rows in _by_backend(report).items():
        counts: Counter[str] = Counter(row.status for row in rows if row.reason != NOT_RUN)
        failing = sum(counts[status] for status in _FAILING)
        worst = next((s for s in (*_FAILING, "unchecked", "ok") if counts[s]), rows[0].status)
        device = next((report.devices.get(row.device) for row in rows if row.device), None)
        skipped = len(rows) - failing - counts["ok"]
        yield label, device.name if device else "–", counts["ok"], failing, skipped, worst


def notes(report: Report, varied: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Paragraphs, each perhaps with a command."""
    for label, rows in _by_backend(report).items():
        for row in rows:
            if (repeat := Repeat.of(row)) is not None:
                yield (
                    f"{label}: {row.status} on {_named(repeat.case)}. {repeat.reason}",
                    repeat.command,
                )
        gaps = [r for r in rows if r.reason == NOT_RUN or r.status not in ("ok", *_FAILING)]
        for row in list({symptom(row.reason or ""): row for row in gaps}.values())[:3]:
            status = "" if row.reason == NOT_RUN else f"{row.status}. "
            yield f"{label}: {status}{row.reason}", None
        for warning in dict.fromkeys(warning for row in rows for warning in row.warnings):
            yield f"warning: {label}: {warning}", None
        tried = {name for row in rows for name in find_op(row.case.op).changed(row.case)}
        untried = [f"--{name.replace('_', '-')}" for name in varied if name not in tried]
        if untried and any(row.status == "ok" for row in rows):
            yield f"{label}: not checked with {', '.join(untried)}. Give one to check it.", None


def _named(case: Case) -> str:
    return " ".join([str(case), *as_flags(find_op(case.op).changed(case))])


def _by_backend(report: Report) -> dict[str, list[Result]]:
    rows: dict[str, list[Result]] = {}
    for result in report.results:
        rows.setdefault(result.backend, []).append(result)
    return rows
