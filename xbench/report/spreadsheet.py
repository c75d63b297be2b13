"""CSV: one line a result."""

import csv
import io

from xbench.report.blocks import printable
from xbench.report.rows import columns, rows
from xbench.schema.report import Report


def render(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns(report)))
    writer.writerows(map(_cell, row.values()) for row in rows(report))
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = "\n".join(map(printable, value.split("\n")))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
