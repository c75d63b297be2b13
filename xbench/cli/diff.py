from pathlib import Path

import click

from xbench.cli.formats import format_options, pause_garbage_collector, show_text
from xbench.cli.options import Percent


@click.command("diff")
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

    Exits 1 when a row is slower, or when one that was ok has vanished or has any other status.
    """
    from xbench.report.diff import diff
    from xbench.report.diff_layout import render
    from xbench.storage.reports import load

    pause_garbage_collector()
    found = diff(load(old), load(new), threshold)
    show_text(render(found, format_name), format_name)
    if found.regressed:
        raise SystemExit(1)
