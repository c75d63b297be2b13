"""`xbench check`."""

from __future__ import annotations

import os
import signal
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbench.cli.backend_options import backend_options, plan_of
from xbench.cli.case_options import CaseCommand
from xbench.cli.formats import format_options, show

if TYPE_CHECKING:
    from xbench.schema.events import Event
    from xbench.schema.plan import Plan
    from xbench.schema.report import Report
    from xbench.suites.selection import Selection


@click.command("check", cls=CaseCommand)
@backend_options
@click.option(
    "--save-inputs",
    default="xbench-failures",
    show_default=True,
    metavar="FOLDER",
    help="Where the inputs of a failure go.",
)
@click.option("--dry-run", is_flag=True, help="List the cases, and run none.")
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="FILE", help="Save the report as JSON."
)
@format_options(["table", "json", "markdown", "csv"])
def command(
    selection: Selection,
    config: Path | None,
    strict: bool,
    save_inputs: str,
    dry_run: bool,
    output: Path | None,
    format_name: str,
    **flags: Any,
) -> None:
    """Hunt for wrong answers, and time nothing.

    With no sizes, it runs odd, tiny and huge shapes in every dtype. Each case also gets hard
    values. A failure is shrunk to a small case, whose inputs are saved.
    """
    from xbench.cli.listing import show_cases
    from xbench.report.files import save
    from xbench.runner.config import load_config
    from xbench.runner.exit_status import INTERRUPTED, exit_status
    from xbench.runner.hunt.cases import hard_cases, names_sizes, open_parameters
    from xbench.runner.hunt.findings import add_commands
    from xbench.runner.output import check_writable
    from xbench.schema.plan import Hunt

    plan = plan_of(
        load_config(config), selection, choose=hard_cases, timed=False, cache="hot", **flags
    )
    if dry_run:
        show_cases(plan.cases, format_name)
        return
    if output is not None:
        check_writable(output)
    varied = open_parameters(selection)
    hunt = Hunt(folder=save_inputs, varied=varied, own_shapes=names_sizes(selection))
    report = _hunt(plan.model_copy(update={"hunt": hunt}))
    add_commands(report, plan, selection.op, ["--config", str(config)] if config else [])
    try:
        if output is not None and report.results:
            save(report, output)
    finally:
        _show(report, varied, format_name)
    complete = report.runs[plan.run].complete
    click.get_current_context().exit(exit_status(report, strict) if complete else INTERRUPTED)


def _hunt(plan: Plan) -> Report:
    from xbench.cli.progress import RunProgress
    from xbench.runner.collector import Collector
    from xbench.runner.hunt.watching import supervise_hunt

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nothing is timed, and a pool that spins must be waited for after every launch.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    collector = Collector(plan)
    try:
        with RunProgress(plan.cases) as progress:

            def listen(event: Event) -> None:
                collector(event)
                progress(event)

            supervise_hunt(plan, listen)
    except KeyboardInterrupt:
        return collector.report
    return collector.finish()


def _show(report: Report, varied: list[str], format_name: str) -> None:
    from xbench.cli.listing import show_table
    from xbench.report.blocks import printable
    from xbench.runner.hunt.findings import HEADERS, notes, tallies

    paragraphs = []
    for text, repeating in notes(report, varied):
        first, *rest = map(printable, text.splitlines())
        lines = [textwrap.fill(first, 100, subsequent_indent="  "), *(f"  {line}" for line in rest)]
        # Unwrapped, so that it can be pasted.
        paragraphs.append(
            "\n".join([*lines, *([f"  To repeat it:\n    {repeating}"] if repeating else [])])
        )
    if format_name == "table":
        show_table(list(tallies(report)), HEADERS, *paragraphs)
        return
    show(report, format_name)
    for paragraph in paragraphs:
        click.echo(paragraph, err=True)
