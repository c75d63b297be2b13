"""The formats that a Report renders to. Each loads only when used, so that `--help` is quick."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xbench.schema.report import Report

_MODULES = {
    "table": "terminal",
    "markdown": "markdown",
    "csv": "rows",
    "gbench": "gbench",
    "html": "page",
}
FORMATS = ("table", "json", "markdown", "csv", "gbench", "html")


def render(report: Report, format_name: str) -> str:
    """The whole document, ending in a newline."""
    if format_name == "json":
        return report.model_dump_json(indent=1) + "\n"
    if format_name not in _MODULES:
        from xbench.errors import unknown

        raise unknown("format", format_name, FORMATS)
    require(format_name)
    text: str = importlib.import_module(f"xbench.report.{_MODULES[format_name]}").render(report)
    return text


def require(format_name: str) -> None:
    """Refuse a format whose library is missing, before the long work rather than after it."""
    if format_name == "html" and find_spec("plotly") is None:
        from xbench.errors import UsageError

        raise UsageError(
            "--format html draws with Plotly, which is not installed: "
            "run `pip install plotly`, or install xbench with its `html` extra."
        )
