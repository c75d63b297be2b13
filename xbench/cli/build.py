"""`xbench build native`."""

import click

from xbench.toolchain.target import RUN_MODES


@click.group("build")
def command() -> None:
    """Build the demos and the launchers' libraries."""


@command.command()
@click.option(
    "--target",
    "targets",
    metavar="A,B",
    help="Any of cpu, cuda, hip and ascendc.  [default: all that have a toolchain]",
)
@click.option(
    "--arch",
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
@click.option(
    "--format", "form", type=click.Choice(["table", "json"]), default="table", show_default=True
)
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def native(targets: str | None, arch: str | None, run_mode: str, form: str, as_json: bool) -> None:
    """Build each target's demo and launcher into the cache, whether or not its device is here."""
    import dataclasses
    import json

    from xbench.toolchain.outcomes import build_targets, exit_status, outcome_table

    names = None if targets is None else [name.strip() for name in targets.split(",")]
    outcomes = build_targets(names, arch, run_mode, lambda line: click.echo(line, err=True))
    if as_json or form == "json":
        click.echo(json.dumps([dataclasses.asdict(outcome) for outcome in outcomes], indent=2))
    else:
        click.echo(outcome_table(outcomes))
    click.get_current_context().exit(exit_status(outcomes))
