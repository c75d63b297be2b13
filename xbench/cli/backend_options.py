"""The flags that say which backends to run, and on what."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from xbench.runner.config import Config
    from xbench.schema.case import Case
    from xbench.schema.plan import Plan
    from xbench.suites.selection import Selection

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
]


def backend_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def plan_of(
    config: Config,
    selection: Selection,
    backends: tuple[str, ...],
    variants: tuple[str, ...],
    choose: Callable[[Selection], tuple[list[Case], list[str]]] | None = None,
    **settings: object,
) -> Plan:
    from xbench.runner import planning
    from xbench.suites.selection import select

    inputs = selection.inputs and str(selection.inputs)
    checked = planning.make_settings({**settings, "inputs": inputs})
    items = [item for text in backends for item in planning.split_backends(text)]
    if backends and not items:
        raise click.UsageError("--backends is empty: name some, or leave it out for all.")
    entries = planning.make_entries(items, planning.parse_variants(variants), config.backends)
    cases, op_files = (choose or select)(selection)
    return planning.make_plan(cases, entries, checked, op_files, config.backends)
