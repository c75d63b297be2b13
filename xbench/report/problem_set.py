"""How each backend did on a folder of problems: fast_p, and what `allclose` lets through."""

from xbench.report import figures
from xbench.report.blocks import Block, Notes, Table, Title
from xbench.report.grid import Grid, baselines
from xbench.schema.result import ONLY_PYTORCH, Result

# KernelBench's own.
_SPEEDUPS = (0.5, 0.8, 1.0, 1.5, 2.0)
_MEANING = (
    "fast_p: the share of cases that are right and, with 95% confidence, over p times as fast."
)


def blocks(grid: Grid) -> list[Block]:
    if not (grid.is_problem_set and grid.cases):
        return []
    against = baselines(grid.report.results)
    speedups = _SPEEDUPS if against and len(grid.series) > 1 else ()
    rows = []
    for series in grid.series:
        results = list(series.results.values())
        right = [result for result in results if result.status == "ok"]
        if not (speedups and series.backend in against):
            counts = [len(right), *(sum(_is_over(row, p) for row in right) for p in speedups)]
            shares = [figures.share(count / len(results)) for count in counts]
            rows.append([series.name, f"{len(right)} of {len(results)}", *shares])
    headers = ["backend", "right", *(f"fast_{p:g}" for p in (0, *speedups))]
    versus = f"vs {', '.join(against)}" if speedups else ""
    return [
        Title("Problem set", versus),
        Table([(header,) for header in headers], rows, labels=1),
        Notes([_MEANING, *counts_of(grid)]),
    ]


def _is_over(result: Result, p: float) -> bool:
    if result.speedup is None:
        return False
    return result.speedup.ci_low > p and (p != 1 or figures.verdict(result) == "faster")


def counts_of(grid: Grid) -> list[str]:
    results = grid.report.results
    harnesses = " or ".join(dict.fromkeys(r.allclose.harness for r in results if r.allclose))
    fooling = len({(r.case.op, r.backend) for r in results if r.fools_allclose})
    plain = {
        (r.case.op, r.backend)
        for r in results
        if any(w.startswith(ONLY_PYTORCH) for w in r.warnings)
    }
    lines = []
    if harnesses:
        lines.append(f"Solutions that pass {harnesses}'s own allclose, but are wrong: {fooling}.")
    if above := sum(map(figures.above_ceiling, results)):
        lines.append(f"Rows that are counted, though they are above the ceiling: {above}.")
    if plain:
        lines.append(f"Solutions that are right, but launch only PyTorch's kernels: {len(plain)}.")
    return lines
