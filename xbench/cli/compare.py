"""`xbench compare`."""

from pathlib import Path
from typing import Any

import click

from xbench.cli.backend_options import backend_options, plan_of
from xbench.cli.case_options import CaseCommand
from xbench.cli.formats import format_options
from xbench.cli.percent import Percent
from xbench.report.formats import FORMATS


@click.command("compare", cls=CaseCommand)
@backend_options
@click.option("--baseline", metavar="BACKEND", help="For speedups.  [default: the first]")
@click.option("--cache", type=click.Choice(["cold", "hot"]), help="[default: cold]")
@click.option(
    "--max-time",
    type=float,
    metavar="SECONDS",
    help="Of rounds, for one backend on one case.  [default: 2]",
)
@click.option("--warmup", "--num-warmup-iters", type=int, help="Fix the rounds that are discarded.")
@click.option("--iters", "--num-iters", type=int, help="Fix the rounds that are kept.")
@click.option("--profile", is_flag=True, help="Also run one launch for an attached profiler.")
@click.option(
    "--fail-slower", type=Percent(), help="Exit 1 if a row is this much slower than the baseline."
)
@click.option("--dry-run", is_flag=True, help="List the cases, and run none.")
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="FILE", help="Save the report as JSON."
)
@click.option("--resume", is_flag=True, help="Do only what the run in --output has left.")
@click.option(
    "--hosts",
    multiple=True,
    metavar="A,B",
    help="Run on each: local, ssh destinations, or hosts of xbench.toml.",
)
@click.option("--ray", metavar="ADDRESS", help="Spread the cases over a Ray cluster, or local.")
@format_options(FORMATS)
def command(
    strict: bool,
    fail_slower: float | None,
    dry_run: bool,
    output: Path | None,
    resume: bool,
    hosts: tuple[str, ...],
    ray: str | None,
    format_name: str,
    **flags: Any,
) -> None:
    """Check and time backends over a sweep.

    OP is rmsnorm, layernorm, softmax, softmax_dropout, or a Python file that defines one.
    """
    from xbench.cli.listing import show_cases
    from xbench.cli.running import run_plan
    from xbench.report.gate import slower_rows
    from xbench.runner.config import load_config
    from xbench.runner.exit_status import WRONG, exit_status
    from xbench.runner.machines.placement import place

    config = load_config(flags.pop("config"))
    plan = plan_of(config, **flags)
    placement = place(hosts, ray, config.hosts)
    if dry_run:
        show_cases(plan.cases, format_name)
        return
    report = run_plan(plan, output, format_name, placement, resume)
    slower = [] if fail_slower is None else slower_rows(report, fail_slower)
    for sentence in slower:
        click.echo(sentence, err=True)
    click.get_current_context().exit(WRONG if slower else exit_status(report, strict))
