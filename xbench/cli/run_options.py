"""The flags that `compare` and `check` share: which backends to run, where, and what to save."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own programs and machines.  [default: xbench.toml]",
)
_OPTIONS = [
    click.option(
        "--backends",
        multiple=True,
        metavar="A,B",
        help="Names, FILE.py:FUNCTION, source files or demos, each perhaps as LABEL=…  "
        "[default: all that can run here]",
    ),
    click.option(
        "--set",
        "variants",
        multiple=True,
        metavar="NAME=A,B",
        help="A row of your kernel for each value: a keyword argument, or a C definition.",
    ),
    config_option,
    click.option("--device", help="cpu, cuda, cuda:N, npu or npu:N.  [default: the best]"),
    click.option("--threads", type=int, help="On a CPU, for every backend.  [default: the cores]"),
    click.option("--seed", type=int, help="Of the inputs.  [default: 0]"),
    click.option("--tolerance", type=float, metavar="FACTOR", help="Widen the error bound."),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="For one backend on one case.  [default: 300]",
    ),
    click.option("--arch", metavar="A,B", help="What to build for, such as sm_90 or Ascend910B4."),
    click.option(
        "--run-mode",
        type=click.Choice(["npu", "sim"]),
        help="Run Ascend kernels on the device, or in CANN's simulator.",
    ),
    click.option("--strict", is_flag=True, help="Exit 3 if anything asked for could not run."),
    click.option("--dry-run", is_flag=True, help="List the cases, and run none."),
    click.option(
        "--output", type=click.Path(path_type=Path), metavar="FILE", help="Save the report as JSON."
    ),
    click.option("--resume", is_flag=True, help="Do only what the run in --output has left."),
    click.option(
        "--hosts",
        multiple=True,
        metavar="A,B",
        help="Run on each: local, ssh destinations, or hosts of xbench.toml.",
    ),
    click.option("--ray", metavar="ADDRESS", help="Spread the cases over a Ray cluster, or local."),
]


def run_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
