"""From the flags of `compare` or `check` to a printed report and an exit status."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from xbench.cases.selection import Selection, select, select_hard
from xbench.cli.formats import show_cases
from xbench.cli.progress import RunProgress
from xbench.errors import UsageError
from xbench.protocol.plan import Fuzzing
from xbench.runner import planning
from xbench.runner.config import load_config
from xbench.runner.remote.placement import place
from xbench.runner.run import STOP_SIGNALS, Runner
from xbench.schema.case import Case
from xbench.schema.report import Report
from xbench.schema.result import FAILING

RIGHT, WRONG, COULD_NOT_RUN, INTERRUPTED = 0, 1, 3, 130


def run_command(
    show: Callable[[Report], None],
    selection: Selection,
    backends: tuple[str, ...],
    variants: tuple[str, ...],
    config: tuple[Path, ...],
    dry_run: bool,
    output: Path | None,
    format_name: str,
    resume: bool = False,
    hosts: tuple[str, ...] = (),
    ray: str | None = None,
    fuzzing: Fuzzing | None = None,
    **flags: Any,
) -> Report:
    """`flags` are the Settings. After Ctrl-C it shows the finished rows, and exits."""
    tables = load_config(config)
    settings = planning.make_settings({**flags, "inputs": selection.input_files})
    items = [item for text in backends for item in planning.split_backends(text)]
    if backends and not items:
        raise click.UsageError("--backends is empty: name some, or leave it out for all.")
    entries = planning.make_entries(items, planning.parse_variants(variants), tables.backends)
    cases, op_files = (select_hard if fuzzing else select)(selection)
    from_folder = selection.folder is not None
    plan = planning.make_plan(
        cases, entries, settings, op_files, tables.backends, fuzzing, from_folder
    )
    placement = place(hosts, ray, tables.hosts)
    if dry_run:
        show_cases(cases, format_name)
        click.get_current_context().exit()

    runner = Runner(plan, placement, output, resume)
    _interrupt_on_signals()
    try:
        runner.run(_progress)
    except UsageError:
        if runner.progressed:
            show(runner.report)
        raise
    except KeyboardInterrupt:
        show(runner.report)
        if output is not None and runner.report.results:
            click.echo("Interrupted. To go on, repeat the command with --resume.", err=True)
        click.get_current_context().exit(INTERRUPTED)
    show(runner.report)
    return runner.report


def exit_status(report: Report, strict: bool) -> int:
    statuses = {result.status for result in report.results}
    if statuses & set(FAILING):
        return WRONG
    ran, skipped = statuses & {"ok", "unchecked"}, statuses & {"unsupported", "unavailable"}
    return COULD_NOT_RUN if not ran or (strict and skipped) else RIGHT


def _interrupt_on_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)


def _progress(cases: list[Case]) -> RunProgress:
    _interrupt_on_signals()  # Ray installs its own handler, so replace it.
    return RunProgress(cases)
