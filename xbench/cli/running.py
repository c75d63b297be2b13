"""Carrying out a Plan from the command line: progress, Ctrl-C, and saving."""

import os
import signal
from pathlib import Path

import click

from xbench.cli.formats import show
from xbench.cli.progress import RunProgress
from xbench.report.files import save
from xbench.runner.collector import Collector
from xbench.runner.exit_status import INTERRUPTED
from xbench.runner.supervisor import supervise
from xbench.schema.errors import UsageError
from xbench.schema.events import Event
from xbench.schema.plan import Plan
from xbench.schema.report import Report


def check_writable(path: Path) -> None:
    folder = path.resolve().parent
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder. Name a file in it.")
    if not folder.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {folder}. Make it first.")
    if path.exists() and not path.is_file():
        return
    probe = folder / f".xbench-{os.getpid()}.tmp"
    try:
        probe.touch()
        probe.unlink()
        if path.exists():
            path.open("ab").close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another.") from None


def run_plan(plan: Plan, output: Path | None, format_name: str) -> Report:
    """Prints and saves the report. After Ctrl-C it does so for the finished rows, and exits."""
    if output is not None:
        check_writable(output)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    collector, interrupted = Collector(plan), False
    try:
        with RunProgress(plan.cases) as progress:

            def listen(event: Event) -> None:
                collector(event)
                progress(event)

            supervise(plan, listen)
        collector.finish()
    except KeyboardInterrupt:
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    report = collector.report
    try:
        # A run that got nowhere is not worth an earlier one's file.
        if output is not None and (report.results or not output.exists()):
            save(report, output)
    finally:
        show(report, format_name)
    if interrupted:
        click.get_current_context().exit(INTERRUPTED)
    return report
