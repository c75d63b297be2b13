"""What the terminal and Markdown both show of a Report, in order."""

from xbench.report import (
    explanations,
    notes,
    problem_set,
    savings,
    single,
    summary,
    sweep,
    variants,
)
from xbench.report.blocks import Block, Notes
from xbench.report.grid import Grid
from xbench.schema.report import Report


def layout(report: Report) -> list[Block]:
    grid = Grid(report)
    tables: list[Block]
    if not grid.cases:
        tables = [Notes(["This report has no results."])]
    elif len(grid.cases) == 1:
        tables = single.blocks(grid)
    else:
        tables = [*sweep.blocks(grid), *summary.blocks(grid)]
    return [
        *tables,
        *savings.blocks(grid),
        *variants.blocks(grid),
        Notes(notes.legend(grid)),
        Notes(notes.reasons(grid)),
        Notes([f"warning: {warning}" for warning in notes.warnings(grid)]),
        *explanations.blocks(grid),
        *problem_set.blocks(grid),
    ]
