from functools import partial

import click

from xbench.cli.formats import format_options, show_json, show_table
from xbench.cli.options import Command, joined
from xbench.toolchain.target import RUN_MODES


@click.group("build")
def command() -> None:
    """Build the demos and the launchers' libraries."""


@command.command(cls=Command)
@click.option(
    "--target",
    "targets",
    multiple=True,
    callback=joined,
    metavar="A,B",
    help="Any of cpu, cuda, hip and ascendc.  [default: all that have a toolchain]",
)
@click.option(
    "--arch",
    multiple=True,
    callback=joined,
    metavar="A,B",
    help="Such as sm_90, gfx942 or Ascend910B4.  [default: those of the devices present]",
)
@click.option(
    "--run-mode",
    type=click.Choice(RUN_MODES),
    default="npu",
    show_default=True,
    help="Build ascendc for the device, or for CANN's simulator.",
)
@format_options(["table", "json"])
def native(targets: str | None, arch: str | None, run_mode: str, format_name: str) -> None:
    """Build each target's demo and launcher into the cache, whether or not its device is here."""
    from xbench.errors import Failed, Unavailable
    from xbench.toolchain.build import build
    from xbench.toolchain.targets import archs_for, find_target, target_names

    names = target_names() if targets is None else [name.strip() for name in targets.split(",")]
    # A misspelt name stops it before any build.
    for name in names:
        archs_for(find_target(name), arch)
    rows, progress = [], partial(click.echo, err=True)
    for name in dict.fromkeys(names):
        row = {"target": name, "status": "built", "reason": None, "demo": None, "library": None}
        try:
            built = build(name, arch=arch, run_mode=run_mode, progress=progress)
            row.update(demo=str(built.demo), library=str(built.library))
        except (Unavailable, Failed) as error:
            status = "failed" if isinstance(error, Failed) else "skipped"
            row.update(status=status, reason=str(error))
        rows.append(row)
    if format_name == "json":
        show_json(rows)
    else:
        cells = [(row["target"], row["status"], row["demo"] or "–") for row in rows]
        reasons = ["{target}: {status}. {reason}".format(**row) for row in rows if row["reason"]]
        show_table(cells, ["target", "status", "demo"], *reasons)
    statuses = {row["status"] for row in rows}
    click.get_current_context().exit(1 if "failed" in statuses else 0 if "built" in statuses else 3)
