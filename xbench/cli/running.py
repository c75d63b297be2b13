"""Carrying out a Plan from the command line: progress, Ctrl-C, and saving."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from xbench.cli.formats import show
from xbench.cli.progress import RunProgress
from xbench.runner.conduct import Conduct
from xbench.runner.exit_status import INTERRUPTED
from xbench.runner.machines.placement import Placement
from xbench.schema.case import Case
from xbench.schema.errors import UsageError
from xbench.schema.plan import Plan
from xbench.schema.report import Report

_STOPS = (signal.SIGINT, signal.SIGTERM)


def run_plan(
    plan: Plan,
    output: Path | None,
    format_name: str,
    placement: Placement | None = None,
    resume: bool = False,
) -> Report:
    """Prints and saves the report. After Ctrl-C it does so for the finished rows, and exits."""
    conduct = Conduct(plan, placement or Placement(), output, resume)
    report, interrupted = conduct.report, False
    _catch_stops()
    try:
        conduct.run(_progress)
    except KeyboardInterrupt:
        interrupted = True
    except UsageError:
        if conduct.progressed:
            # On a full disk this fails too, and the first error has the advice.
            with suppress(UsageError):
                conduct.save()
            show(report, format_name)
        raise
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    try:
        conduct.save()
    finally:
        _catch_stops()
        show(report, format_name)
    if interrupted:
        resumable = output is not None and report.results and plan.hunt is None
        if resumable:
            click.echo("Interrupted. To go on, repeat the command with --resume.", err=True)
        click.get_current_context().exit(INTERRUPTED)
    return report


def _catch_stops() -> None:
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler)


def _progress(cases: list[Case]) -> RunProgress:
    _catch_stops()  # Ray has put in a handler of its own.
    return RunProgress(cases)
