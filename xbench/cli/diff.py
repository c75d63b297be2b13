from pathlib import Path

import click

from xbench.cli.formats import format_options, pause_garbage_collector, show_text
from xbench.cli.options import Command, Percent


@click.command("diff", cls=Command)
@click.argument("old", type=click.Path(path_type=Path, readable=False))
@click.argument("new", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--threshold",
    type=Percent(),
    default="5%",
    show_default=True,
    help="The smallest change in a row's time that counts.",
)
@format_options(["table", "json", "markdown"])
def command(old: Path, new: Path, threshold: float, format_name: str) -> None:
    """Compare two saved reports, and fail on a regression.

    Exits 1 when a row is slower, or when one that ran has vanished or has a worse status.
    Exits 3 when no pair of rows could be compared.
    """
    from xbench.report.diff import diff
    from xbench.report.diff_layout import render
    from xbench.storage.reports import load

    pause_garbage_collector()
    found = diff(load(old), load(new), threshold)
    show_text(render(found, format_name), format_name)
    if found.regressed:
        raise SystemExit(1)
    if not found.compared:
        click.echo(
            "No pair of rows could be compared: no case and backend is timed in both reports, "
            "with two rounds or more. Make both with the same cases and backends.",
            err=True,
        )
        raise SystemExit(3)
