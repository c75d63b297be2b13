"""A flag's value such as `5%`."""

import math
from typing import TYPE_CHECKING

import click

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
