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
from xbench.report.ranking import Ranks
from xbench.schema.report import Report

_CASES_ON_A_SCREEN = 10


def layout(report: Report) -> list[Block]:
    grid = Grid(report)
    ranks = Ranks(grid)
    lead = Notes(summary.lead(ranks), leads=True)
    tables: list[Block]
    if not grid.cases:
        tables = [Notes(["This report has no results."])]
    elif len(grid.cases) == 1:
        tables = single.blocks(ranks)
    else:
        tables = [*sweep.blocks(ranks), *summary.blocks(ranks)]
        tables += [lead] * (len(grid.cases) > _CASES_ON_A_SCREEN)
    return [
        lead,
        *tables,
        *savings.blocks(grid),
        *variants.blocks(grid),
        Notes(notes.legend(ranks)),
        Notes(notes.reasons(grid)),
        Notes([f"warning: {warning}" for warning in notes.warnings(grid)]),
        *explanations.blocks(grid),
        *problem_set.blocks(grid),
    ]
