"""The tables of many cases: one for each op, with a cell for each case and backend."""

from collections import defaultdict

from xbench.report import figures, labels
from xbench.report.blocks import GAP, Block, Notes, Table, Title, styled
from xbench.report.grid import Series, baselines
from xbench.report.notes import how_timed
from xbench.report.ranking import Ranks
from xbench.schema.case import Case
from xbench.schema.result import Result

_MOST_BACKEND_COLUMNS = 8
_Place = tuple[Series, str]
"""A series, and the key of a case."""


def blocks(ranks: Ranks) -> list[Block]:
    grid = ranks.grid
    if grid.is_problem_set:
        return _op_blocks(ranks, grid.cases)
    by_op: dict[str, dict[str, Case]] = defaultdict(dict)
    for key, case in grid.cases.items():
        by_op[case.op][key] = case
    return [block for cases in by_op.values() for block in _op_blocks(ranks, cases)]


def _op_blocks(ranks: Ranks, cases: dict[str, Case]) -> list[Block]:
    grid = ranks.grid
    shown = [series for series in grid.series if not series.results.keys().isdisjoint(cases)]
    results = [series.results[key] for series in shown for key in cases if key in series.results]
    devices = list(dict.fromkeys(series.device for series in shown if series.device))
    shown.sort(key=lambda series: [*devices, None].index(series.device))
    ranked = [result for result in results if figures.ranked_timing(result)]
    against = baselines(ranked)
    # With several devices, or with no speedups, rows are compared by their share of the copy.
    with_share = len(devices) > 1 or not any(map(figures.verdict, ranked))
    with_share |= any(result.tflop_per_s for result in ranked)

    first = next(iter(cases.values()))
    named = {"shape": [labels.shape(case) for case in cases.values()]}
    subject, shared = [first.op], grid.labels.shared(first)
    if grid.is_problem_set:
        named = {"problem": [case.op for case in cases.values()]}
        subject, shared = [figures.count(len(set(named["problem"])), "problem")], []
    if any(case.dtype != first.dtype for case in cases.values()):
        named["dtype"] = [case.dtype for case in cases.values()]
    else:
        subject.append(first.dtype)
    if any(own := [" ".join(grid.labels.own(case)) for case in cases.values()]):
        named["parameters"] = own

    backends = {"backend": [series.shortened(series.backend_and_run) for series in shown]}
    if len(devices) > 1:
        backends["device"] = [series.device or "" for series in shown]

    def by_backend() -> Table:
        columns = [_column(ranks, [(s, key) for s in shown], with_share) for key in cases]
        return _table(backends, named, columns)

    if len(shown) > _MOST_BACKEND_COLUMNS:
        table = by_backend()
    else:
        columns = [_column(ranks, [(s, key) for key in cases], with_share) for s in shown]
        table = _table(named, backends, columns, by_backend() if len(shown) > len(cases) else None)
    remarks = [*(devices if len(devices) == 1 else ()), how_timed(results)]
    return [
        Title("  ".join(subject + shared), ", ".join(filter(None, remarks))),
        table,
        Notes([_cell_legend(ranked, against, with_share)] if ranked else []),
    ]


def _table(
    down: dict[str, list[str]],
    across: dict[str, list[str]],
    columns: list[list[str]],
    turned: Table | None = None,
) -> Table:
    """`down` and `across` hold the parts of each row's label, and of each column's."""
    headers: list[tuple[str, ...]] = [(header,) for header in down]
    headers += [tuple(filter(None, parts)) for parts in zip(*across.values(), strict=True)]
    rows = [list(cells) for cells in zip(*down.values(), *columns, strict=True)]
    return Table(headers, rows, labels=len(down), turned=turned)


def _cell_legend(ranked: list[Result], against: list[str], with_share: bool) -> str:
    parts = ["time in µs"]
    if any(result.tflop_per_s for result in ranked):
        parts.append("TFLOP/s")
    if with_share and any(figures.limit_share(result) is not None for result in ranked):
        parts.append(f"share of the {figures.limit_name(ranked)}")
    if any(map(figures.verdict, ranked)):
        parts.append(f"speedup vs {against[0] if len(against) == 1 else 'its own baseline'}")
    return f"Each cell: {', '.join(parts)}."


def _column(ranks: Ranks, places: list[_Place], with_share: bool) -> list[str]:
    """Cells whose parts line up down the column. A part that no cell has takes no room."""
    results = [series.results.get(key) for series, key in places]
    best = [ranks.is_best(*place) for place in places]
    parts = {
        row: _parts(result, best[row], with_share)
        for row, result in enumerate(results)
        if result and figures.ranked_timing(result)
    }
    # Times have as many decimals as were measured, so they line up on the point.
    tails = {row: len("".join(time.partition(".")[1:])) for row, (time, *_) in parts.items()}
    longest = max(tails.values(), default=0)
    for row, (time, *rest) in parts.items():
        parts[row] = (time + " " * (longest - tails[row]), *rest)
    widths = [max(map(len, part)) for part in zip(*parts.values(), strict=True)]
    texts = [
        "  ".join(
            (part or GAP).rjust(width)
            for part, width in zip(parts[row], widths, strict=True)
            if width
        )
        if row in parts
        else _outcome(result)
        for row, result in enumerate(results)
    ]
    return [
        styled(text, figures.style(result, is_best) if result else None)
        for text, result, is_best in zip(texts, results, best, strict=True)
    ]


def _parts(result: Result, best: bool, with_share: bool) -> tuple[str, ...]:
    assert result.timing
    marks = figures.UNCHECKED_MARK * (result.status == "unchecked")
    marks += figures.time_marks(result, best)
    has_share = with_share and figures.limit_share(result) is not None
    return (
        marks + figures.time_and_error(result.timing)[0],
        figures.number(result.tflop_per_s) if result.tflop_per_s else "",
        figures.share(figures.limit_share(result)) if has_share else "",
        figures.speedup(result) if figures.verdict(result) else "",
    )


def _outcome(result: Result | None) -> str:
    if result is None:
        return ""
    return GAP if result.status in ("unavailable", "unsupported") else result.status
