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
from xbench.protocol.plan import Fuzzing, Plan
from xbench.runner import planning
from xbench.runner.config import DEFAULT_PATH, load_config
from xbench.runner.remote.placement import Placement, place
from xbench.runner.run import STOP_SIGNALS, Runner
from xbench.schema.case import Case
from xbench.schema.report import Report

INTERRUPTED = 130
_WATCHING_MAX_TIME_S = 0.2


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
    watch: bool = False,
    hosts: tuple[str, ...] = (),
    ray: str | None = None,
    fuzzing: Fuzzing | None = None,
    **flags: Any,
) -> Report:
    """`flags` are the Settings. After Ctrl-C it shows the finished rows, and exits."""
    if watch and resume:
        raise click.UsageError("--watch runs everything again, so it cannot --resume: drop one.")
    if watch and not flags.get("max_time"):
        flags["max_time"] = _WATCHING_MAX_TIME_S
    items = [item for text in backends for item in planning.split_backends(text)]
    if backends and not items:
        raise click.UsageError("--backends is empty: name some, or leave it out for all.")

    def make_plan() -> tuple[Plan, Placement]:
        tables = load_config(config)
        settings = planning.make_settings({**flags, "inputs": selection.input_files})
        entries = planning.make_entries(items, planning.parse_variants(variants), tables.backends)
        cases, op_files = (select_hard if fuzzing else select)(selection)
        plan = planning.make_plan(
            cases, entries, settings, op_files, tables.backends, fuzzing, selection
        )
        return plan, place(hosts, ray, tables.hosts)

    plan, placement = make_plan()
    if dry_run:
        show_cases(plan.cases, format_name)
        click.get_current_context().exit()
    if watch:
        from xbench.cli.watch import keep_running

        _interrupt_on_signals()
        named = [*(config or [DEFAULT_PATH]), *selection.files]
        keep_running(make_plan, items, named, output, _progress, show, format_name == "table")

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


def _interrupt_on_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)


def _progress(cases: list[Case]) -> RunProgress:
    _interrupt_on_signals()  # Ray installs its own handler, so replace it.
    return RunProgress(cases)
