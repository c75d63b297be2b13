"""Saving the inputs of `xbench check`'s failures, and the commands that repeat them."""

import base64
import json
import shlex
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from xbench.ops.registry import find_op, forward_name, is_object
from xbench.ops.traced.op import TracedOp
from xbench.protocol.events import CaseFinished
from xbench.protocol.plan import NOT_RUN, Entry, Plan, Settings
from xbench.protocol.spec import PICKLED
from xbench.runner.remote.placement import Placement
from xbench.schema.case import Case, as_flags
from xbench.schema.report import Report
from xbench.schema.result import FAILING, LeftOut, Reproducer, Result

Row = TypeVar("Row", Result, LeftOut)
_REPEATED_SETTINGS = (
    "device",
    "threads",
    "seed",
    "tolerance",
    "precision",
    "timeout",
    "arch",
    "run_mode",
)


def save_inputs(finished: CaseFinished, folder: Path) -> None:
    for row in finished.results:
        if (reproducer := Reproducer.of(row)) is None:
            continue
        case = reproducer.case
        try:
            if reproducer.inputs is not None:
                content = base64.b64decode(finished.inputs[reproducer.inputs])
                reproducer.inputs = _save(folder / Path(reproducer.inputs).name, content)
            elif any(e.model_copy(update={"shape": case.shape}) != case for e in reproducer.after):
                content = _suite([*reproducer.after, case]).encode()
                reproducer.suite = _save(folder / f"cases-{zlib.crc32(content):08x}.toml", content)
        except OSError as error:
            alone = not reproducer.after
            reproducer = Reproducer(case=row.case, reason=row.reason or "", fails_again=alone)
            row.warnings.append(
                f"Its inputs could not be saved in {folder}: {error.strerror}. "
                "Choose another folder with --save-inputs."
            )
        reproducer.attach(row)


def _save(path: Path, content: bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return str(path)


def _suite(cases: Sequence[Case]) -> str:
    """A JSON string, number or boolean is valid TOML too."""
    return "\n".join(
        f"[[sweeps]]\nop = {json.dumps(case.op)}\nshapes = [{list(case.shape)}]\n"
        f"dtypes = {json.dumps(case.dtype)}\n"
        + "".join(f"params.{name} = {json.dumps(value)}\n" for name, value in case.params.items())
        for case in cases
    )


def by_backend_and_host(
    report: Report, listed: Iterable[Row]
) -> dict[tuple[str, str | None], list[Row]]:
    """The host is None without --hosts."""
    on_hosts = any("hosts" in run.settings for run in report.runs.values())
    rows: dict[tuple[str, str | None], list[Row]] = {}
    for result in listed:
        device = report.devices.get(result.device or "")
        host = device.host if device and on_hosts else None
        rows.setdefault((result.backend, host), []).append(result)
    return rows


def add_commands(report: Report, plan: Plan, placement: Placement) -> None:
    entries = {entry.label: entry for entry in plan.entries}
    op_files = {find_op(file).name: file for file in plan.op_files}
    for (label, host), rows in by_backend_and_host(report, report.results).items():
        where = {k: v for k, v in (("hosts", host), ("ray", placement.ray)) if v is not None}
        failing = [row for row in rows if row.status in FAILING and row.reason != NOT_RUN]
        # After a crash the backend is not run again, so that failure was not shrunk.
        last = failing[-1:] if any(row.reason == NOT_RUN for row in rows) else []
        firsts = list({row.case.op: row for row in reversed(failing)}.values())
        firsts = firsts if plan.problems else failing[:1]
        for row in [row for row in failing if Reproducer.of(row)] + firsts + last:
            reproducer = Reproducer.of(row) or Reproducer(
                case=row.case, reason=row.reason or "", inputs=plan.settings.inputs_of(row.case)
            )
            if not reproducer.fails_again:
                continue
            entry = entries.get(label) or Entry(label=label, spec=label)
            op = op_files.get(name := forward_name(row.case.op), row.case.op)
            if (problem := plan.problems.get(row.case.op)) is not None:
                op = problem.file or op
                entry = (
                    Entry(label=label, spec=problem.spec_of(label))
                    if label in problem.solutions
                    else entry
                )
            # No command can name a Python object.
            if not (entry.spec[:1] == "<" or is_object(op) or PICKLED in entry.spec + op):
                words = ["xbench", "compare" if plan.settings.timed else "check"]
                words += _arguments(op, reproducer, entry, plan.settings)
                words += ["--backward"] * (name != row.case.op != op)
                flags = plan.fuzzing.flags if plan.fuzzing else []
                reproducer.command = shlex.join([*words, *flags, *as_flags(where)])
            reproducer.attach(row)


def _arguments(op: str, reproducer: Reproducer, entry: Entry, settings: Settings) -> list[str]:
    case = reproducer.case
    words = [op, "--backends", entry.typed]
    for name, value in entry.variant.items():
        words += ["--set", f"{name}={value}"]
    params = (found := find_op(forward_name(case.op))).changed(case)
    if reproducer.inputs is not None:
        words += ["--inputs", reproducer.inputs]
    elif reproducer.suite is not None:
        words, params = [*words, "--suite", reproducer.suite], {}
    elif isinstance(found, TracedOp) and found.sizes:
        params |= {name: case.params[name] for name in found.sizes}
        words += ["--dtype", case.dtype]
    else:
        shapes = ("x".join(map(str, each.shape)) for each in (*reproducer.after, case))
        words += ["--shape", ",".join(shapes), "--dtype", case.dtype]
    changed = {
        name: value
        for name in _REPEATED_SETTINGS
        if (value := getattr(settings, name)) != Settings.model_fields[name].default
    }
    return words + found.flags_of(params) + as_flags(changed)
