"""Flags that several commands share: which backends to run, where, and what to save."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click


class Command(click.Command):
    """Warns when a flag that takes one value is given several. As is usual, the last one counts."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.params if isinstance(each, click.Option)]
        # click keeps only the last value, so a second parser collects them all.
        collectors = [
            click.Option(
                [str(each.name), *each.opts, *(f" /{off}" for off in each.secondary_opts)],
                multiple=True,
                is_flag=each.is_flag or None,
            )
            for each in options
        ]
        typed = list(args)
        rest = super().parse_args(ctx, args)
        given = click.Command(None, params=[*collectors]).make_parser(ctx).parse_args(typed)[0]
        for option in options:
            if not option.multiple and len(set(values := given.get(str(option.name), []))) > 1:
                from xbench.errors import warn

                flag = option.opts[0]
                on, off = (flag, option.secondary_opts[0]) if option.is_flag else (None, None)
                *dropped, last = (f"{flag} {v}" if on is None else on if v else off for v in values)
                others = ", ".join(dict.fromkeys(str(each) for each in dropped if each != last))
                warn(f"{last} replaces {others}, as this flag takes one value.")
        return rest


def joined(ctx: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> str | None:
    """The callback of a flag that takes a comma list, and may be repeated."""
    return ",".join(lists) if lists else None


config_option = click.option(
    "--config",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own programs and machines.  [default: xbench.toml]",
)
_OPTIONS = [
    click.option(
        "--backends",
        multiple=True,
        metavar="A,B",
        help="Names, FILE.py:FUNCTION, source files, demos, solutions or folders of those, each "
        "perhaps as LABEL=…  "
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
        "--precision",
        type=click.Choice(["float32", "tf32", "float16", "bfloat16"]),
        help="How narrow a float32 op's matrix products may be.  [default: float32]",
    ),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="For one backend on one case.  [default: 300]",
    ),
    click.option(
        "--arch",
        multiple=True,
        callback=joined,
        metavar="A,B",
        help="What to build for, such as sm_90 or Ascend910B4.",
    ),
    click.option(
        "--run-mode",
        type=click.Choice(["npu", "sim"]),
        help="Run Ascend kernels on the device, or in CANN's simulator.",
    ),
    click.option("--strict", is_flag=True, help="Exit 3 if anything asked for could not run."),
    click.option("--watch", is_flag=True, help="Run again whenever a kernel's file is saved."),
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


if TYPE_CHECKING:
    _ParamType = click.ParamType[float]
else:  # Older releases of click do not take the subscript.
    _ParamType = click.ParamType


class Percent(_ParamType):
    """Gives a fraction: `5%` and `5` are 0.05. A bare number under 1 could mean either."""

    name = "percent"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if isinstance(value, float):  # Already a fraction: click may convert a value twice.
            return value
        text = str(value).strip()
        try:
            percent = float(text.removesuffix("%"))
        except ValueError:
            percent = math.nan
        if not 0 <= percent < math.inf:
            self.fail(f"{text!r} is not a percentage of zero or more, such as 5%.", param, ctx)
        if 0 < percent < 1 and not text.endswith("%"):
            self.fail(f"{text!r} is ambiguous: write {percent * 100:g}% or {text}%.", param, ctx)
        return percent / 100
