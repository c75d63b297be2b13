from pathlib import Path

import click

from xbench.cli.formats import format_options, pause_garbage_collector, show
from xbench.cli.options import Command
from xbench.report.formats import FORMATS


@click.command("report", cls=Command)
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@format_options(FORMATS)
@click.option(
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="Also save the merged report here, as JSON.",
)
def command(files: tuple[Path, ...], format_name: str, output: Path | None) -> None:
    """Merge saved reports, and print them in any format.

    \b
    xbench report h100.json mi300.json --output all.json
    xbench report all.json --format html > all.html
    """
    from xbench.report.merging import merge
    from xbench.storage.lock import only_writer
    from xbench.storage.reports import load, save

    pause_garbage_collector()
    report = merge(map(load, files))
    if output is not None:
        with only_writer(output):
            save(report, output)
    show(report, format_name)
