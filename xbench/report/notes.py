"""The sentences around the tables: how rows were timed, why some are missing, what to distrust."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from xbench.report import figures
from xbench.report.grid import Grid
from xbench.report.ranking import Ranks
from xbench.schema.result import Result

_FIGURE = re.compile(r"-?\d[\d.]*(?:e[-+]?\d+)?(?:(?:×|x|, )\d+)*")
_MOST_VARIANTS = 3

_Remark = tuple[str, str]
"""A heading such as a status, which may be empty, and what there is to say."""


def how_timed(results: Iterable[Result]) -> str:
    """Such as `cold cache, graph replay`."""
    rows = list(results)
    timings = [timing for result in rows if (timing := figures.ranked_timing(result))]
    if not timings:
        checked = any(result.status in ("ok", "wrong") for result in rows)
        return "checked, not timed" if checked else ""
    caches = " and ".join(sorted({timing.cache for timing in timings if timing.cache}))
    methods = dict.fromkeys(figures.METHODS.get(t.method, "own timer") for t in timings)
    return ", ".join([f"{caches} cache", *methods] if caches else methods)


def marks(ranks: Ranks) -> list[str]:
    """The meaning of each mark that the tables use."""
    grid = ranks.grid
    contested = any(any(group.behind.values()) for group in ranks.groups)
    results = [result for result in grid.report.results if figures.ranked_timing(result)]
    verdicts = set(map(figures.verdict, results))
    own = any(row.timing and row.timing.method not in figures.METHODS for row in results)
    unchecked = len(grid.cases) > 1 and any(row.status == "unchecked" for row in results)
    meanings = (
        (contested, figures.BEST_MARK, "the fastest of its case, or tied with it"),
        (any(map(figures.above_ceiling, results)), figures.CEILING_MARK, "above the ceiling"),
        ("same" in verdicts, figures.VERDICT_MARKS["same"], "the same as the baseline"),
        ("noisy" in verdicts, figures.VERDICT_MARKS["noisy"], "too noisy to call"),
        (own, figures.OWN_METHOD_MARK, "timed by the program's own method"),
        (unchecked, figures.UNCHECKED_MARK, "unchecked"),
    )
    used = "; ".join(f"{mark} {meaning}" for is_used, mark, meaning in meanings if is_used)
    return [f"Marks: {used}."] if used else []


def legend(ranks: Ranks) -> list[str]:
    """The marks, and what `wall`, `error` and `run 1` stand for."""
    grid, lines = ranks.grid, marks(ranks)
    if grid.shared_parts:
        lines.append(f"The tables leave out what labels share: {' and '.join(grid.shared_parts)}")
    if len(grid.cases) == 1 and any(map(figures.slow_caller_us, grid.report.results)):
        lines.append("wall: what a caller's loop sees per call, where that is over twice the time.")
    if len(grid.cases) == 1 and any(figures.over_torch(r) is not None for r in grid.report.results):
        lines.append("error: as a multiple of that of the reference, as PyTorch runs it.")
    if any(series.run for series in grid.series):
        for key, label in grid.runs.items():
            run = grid.report.runs.get(key)
            origin = (run.settings.get("test") or f"{key}, {run.created}") if run else key
            lines.append(f"{label}: {origin}")
    return lines


def reasons(grid: Grid) -> list[str]:
    """A reason for each gap, and what a row's `ok` does not say."""

    def remarks(result: Result) -> Iterable[_Remark]:
        is_file = grid.is_problem_set and result.implementation
        if result.status != "ok":
            fooled = result.allclose.harness if result.allclose and result.fools_allclose else None
            though = f", though it passes {fooled}'s allclose" if fooled else ""
            file = f"In {result.implementation}: " if is_file else ""
            yield result.status + though, file + (result.reason or "")
        elif result.timing is None and not grid.checks_only:
            yield "checked, not timed", result.reason or ""
        if result.implementation and not is_file:
            yield "implementation", result.implementation
        if result.check and result.check.habits:
            yield "checked against its library's habit", "; ".join(result.check.habits)
        if overlap := figures.overlap(result):
            yield "uses dependent launch", overlap

    return _once_each(grid, remarks) + (_slow_callers(grid) if len(grid.cases) > 1 else [])


def run_warnings(grid: Grid) -> list[str]:
    """Why an `ok` may mean less than it seems to."""
    found = []
    for key, run in grid.report.runs.items():
        name = grid.runs[key] + f" ({key})" if len(grid.runs) > 1 else "this run"
        if not run.complete:
            found.append(f"{name} is incomplete: it was interrupted, so some rows are missing.")
        tolerance = run.settings.get("tolerance")
        if isinstance(tolerance, int | float) and tolerance > 1:
            found.append(f"{name} widened the error bound {tolerance:g} times (--tolerance).")
        if (precision := run.settings.get("precision", "float32")) != "float32":
            found.append(f"{name} let float32 products use {precision} (--precision).")
    return found


def warnings(grid: Grid) -> list[str]:
    found = run_warnings(grid) + _other_inputs(grid) + _mixed_timers(grid)
    return found + _once_each(grid, lambda result: (("", text) for text in result.warnings))


def _once_each(grid: Grid, remarks: Callable[[Result], Iterable[_Remark]]) -> list[str]:
    """One note for a remark that several cases or backends have, even if its numbers differ."""
    kinds: dict[_Remark, dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for series in grid.series:
        for key, result in series.results.items():
            for heading, text in dict.fromkeys(remarks(result)):
                kinds[heading, _FIGURE.sub("#", text)][text].append((series.name, key))
    notes = []
    for (heading, _), texts in kinds.items():
        by_name: dict[str, dict[str, str]] = defaultdict(dict)
        for text, rows in texts.items():
            for name, key in rows:
                by_name[name].setdefault(key, text)
        if len(texts) <= _MOST_VARIANTS:
            notes += [_note(grid, heading, text, rows) for text, rows in texts.items()]
        elif len(by_name) > _MOST_VARIANTS:
            every = [row for rows in texts.values() for row in rows]
            notes.append(_note(grid, heading, next(iter(texts)), every, example=True))
        else:
            for name, said in by_name.items():
                rows = [(name, key) for key in said]
                alike = len(set(said.values())) == 1
                notes.append(_note(grid, heading, said[rows[0][1]], rows, example=not alike))
    return notes


def _note(
    grid: Grid, heading: str, text: str, rows: list[tuple[str, str]], example: bool = False
) -> str:
    names = figures.some(list(dict.fromkeys(name for name, _ in rows)))
    keys = list(dict.fromkeys(key for _, key in rows))
    first = grid.labels.full(grid.cases[keys[0]])
    where = ""
    if len(grid.cases) > 1:
        where = first if len(keys) == 1 else figures.count(len(keys), "case")
        where = f" ({where}, such as {first})" if example else f" ({where})"
    if heading:
        return f"{names}: {heading}{where}. {text}"
    return f"{names}{where}: {text}"


def _slow_callers(grid: Grid) -> list[str]:
    slow = [
        (series.name, key, us)
        for series in grid.series
        for key, row in series.results.items()
        if (us := figures.slow_caller_us(row))
    ]
    names = list(dict.fromkeys(name for name, _, _ in slow))
    notes = []
    for some in [names] if len(names) > _MOST_VARIANTS else [[name] for name in names]:
        own = [(key, us) for name, key, us in slow if name in some]
        notes.append(
            f"{figures.some(some)}: a caller's loop sees {figures.span([us for _, us in own])} µs "
            "a call (wall time), over twice the time shown, in "
            f"{figures.count(len(dict(own)), 'case')}."
        )
    return notes


def _other_inputs(grid: Grid) -> list[str]:
    """`make_inputs` is the user's code, and PyTorch's random numbers differ between processors."""
    digests: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for series in grid.series:
        for key, result in series.results.items():
            device = grid.report.devices.get(result.device or "")
            if device and result.check and result.check.inputs_digest:
                digests[result.run, key].setdefault(result.check.inputs_digest, device.host)
    differing = {key: hosts for (_, key), hosts in digests.items() if len(hosts) > 1}
    if not differing:
        return []
    key, hosts = next(iter(differing.items()))
    return [
        f"{' and '.join(dict.fromkeys(hosts.values()))} made different inputs for "
        f"{figures.count(len(differing), 'case')}, such as {grid.labels.full(grid.cases[key])}. "
        "Each row was checked on its own. For the same bytes everywhere, use --inputs."
    ]


def _mixed_timers(grid: Grid) -> list[str]:
    """Timers differ by microseconds, and a hot cache by more: such rows are not comparable."""
    used: dict[str | None, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for series in grid.series:
        for result in series.results.values():
            if timing := figures.ranked_timing(result):
                method = figures.METHODS.get(timing.method, f"own timer: {timing.method}")
                way = f"{method}, hot cache" if timing.cache == "hot" else method
                used[series.device][way][series.backend_and_run] = None
    return [
        f"rows on {device or 'one device'} were timed by different methods, so small differences "
        "may be the timers': "
        + "; ".join(f"{figures.some(list(names))} ({way})" for way, names in ways.items())
        + "."
        for device, ways in used.items()
        if len(ways) > 1
    ]
