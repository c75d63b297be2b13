from typing import Any

import click

from xbench.cli.case_options import CaseCommand
from xbench.cli.formats import format_options
from xbench.cli.options import run_options


@click.command("check", cls=CaseCommand)
@run_options
@click.option(
    "--save-inputs",
    default="xbench-failures",
    show_default=True,
    metavar="FOLDER",
    help="Where the inputs of a failure go.",
)
@click.option(
    "--layouts",
    type=click.Choice(["all", "dense"]),
    help="With dense, a function gets no strided or transposed inputs.  [default: all]",
)
@format_options(["table", "json", "markdown", "csv"])
def command(strict: bool, save_inputs: str, layouts: str | None = None, **flags: Any) -> None:
    """Look for wrong answers, and time nothing.

    With no sizes, it runs odd, tiny and huge shapes in every dtype. Each case also gets hard
    values, and other layouts. A failure is shrunk to a small case, whose inputs are saved.
    """
    from xbench.cli.check_summary import show_check
    from xbench.cli.running import run_command
    from xbench.report.gate import exit_status
    from xbench.runner.planning import make_fuzzing

    fuzzing = make_fuzzing(flags["selection"], flags["config"], save_inputs, layouts)
    report = run_command(
        lambda report: show_check(report, flags["format_name"]),
        fuzzing=fuzzing,
        timed=False,
        cache="hot",
        **flags,
    )
    click.get_current_context().exit(exit_status(report, strict))
