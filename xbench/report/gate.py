"""The gate of `compare --fail-slower`: rows against their baseline, within one run."""

from xbench.report import figures
from xbench.report.grid import Grid
from xbench.schema.report import Report


def slower_rows(report: Report, threshold: float) -> list[str]:
    """A sentence for each row whose whole 95% interval is over `threshold` (a fraction) slower."""
    grid = Grid(report)
    sentences = []
    for series in grid.series:
        for result in series.results.values():
            speedup = result.speedup
            if speedup is None or figures.verdict(result) != "slower" or speedup.ratio <= 0:
                continue
            if 0 < speedup.ci_high < 1 / (1 + threshold):
                sentences.append(
                    f"{series.name} is {1 / speedup.ratio - 1:.1%} slower than {speedup.baseline} "
                    f"on {grid.labels.full(result.case)} (at least {1 / speedup.ci_high - 1:.1%}; "
                    f"{threshold * 100:g}% is allowed)."
                )
    return sentences
