from typing import Any

import click

from xbench.cli.case_options import CaseCommand
from xbench.cli.formats import format_options, show
from xbench.cli.options import Percent, run_options
from xbench.report.formats import FORMATS


@click.command("compare", cls=CaseCommand)
@run_options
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
@click.option("--explain", is_flag=True, help="Also list what one call launches, and its memory.")
@click.option("--profile", is_flag=True, help="Also run one launch for an attached profiler.")
@click.option(
    "--fail-slower",
    type=Percent(),
    help="Exit 1 if a row is this much slower than the baseline, or 3 if that cannot be judged.",
)
@format_options(FORMATS)
def command(strict: bool, fail_slower: float | None, **flags: Any) -> None:
    """Check and time backends over a sweep.

    OP is rmsnorm, layernorm, softmax, softmax_dropout, matmul, attention, rope, silu_and_mul or
    cross_entropy; or a Python file with the functions `reference` and `make_inputs`; or a problem
    of KernelBench, flashinfer-bench or SOL-ExecBench, or a folder of those.
    """
    from xbench.cli.running import run_command
    from xbench.report.gate import (
        COULD_NOT_RUN,
        WRONG,
        doubts,
        exit_status,
        not_judged,
        slower_rows,
    )

    if flags.get("watch") and fail_slower is not None:
        raise click.UsageError("--watch never ends, so --fail-slower could not fail: drop one.")
    report = run_command(lambda report: show(report, flags["format_name"]), **flags)
    status = exit_status(report, strict)
    if fail_slower is not None:
        slower = slower_rows(report, fail_slower)
        reasons = not_judged(report, named=bool(flags["backends"]))
        for line in (
            *slower,
            *(f"warning: {doubt}" for doubt in doubts(report, fail_slower)),
            *(f"--fail-slower cannot pass: {reason}" for reason in reasons),
        ):
            click.echo(line, err=True)
        if slower:
            status = WRONG
        elif reasons and status != WRONG:
            status = COULD_NOT_RUN
    click.get_current_context().exit(status)
