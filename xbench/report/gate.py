"""Whether one run passes: its statuses, and for `--fail-slower` its rows against the baseline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xbench.report import figures
from xbench.report.grid import Grid
from xbench.schema.report import Report
from xbench.schema.result import FAILING, Result, Speedup
from xbench.stats.rounds import FEWEST_ROUNDS
from xbench.stats.slowdowns import Finding, Paired, findings

RIGHT, WRONG, COULD_NOT_RUN = 0, 1, 3


def exit_status(report: Report, strict: bool) -> int:
    statuses = {result.status for result in report.results}
    if statuses & set(FAILING):
        return WRONG
    ran, skipped = statuses & {"ok", "unchecked"}, statuses & {"unsupported", "unavailable"}
    return COULD_NOT_RUN if not ran or (strict and skipped) else RIGHT


class _Pair(NamedTuple):
    """A timed row whose baseline was timed too."""

    name: str
    row: Result
    speedup: Speedup
    rounds: Paired

    @property
    def has_enough_rounds(self) -> bool:
        return len(self.rounds.ratios) >= FEWEST_ROUNDS


def slower_rows(report: Report, threshold: float) -> list[str]:
    """A sentence for each row that is shown to be over `threshold` (a fraction) slower."""
    grid = Grid(report)
    return [
        f"{name} is {1 / speedup.ratio - 1:.1%} slower than {speedup.baseline} "
        f"on {grid.labels.full(row.case)} (at least {1 / speedup.ci_high - 1:.1%}; "
        f"{threshold * 100:g}% is allowed)."
        for (name, row, speedup, _), finding in _judge(grid, threshold)
        if finding == "slower" and figures.verdict(row) == "slower"
    ]


def doubts(report: Report, threshold: float) -> list[str]:
    """A sentence for each backend with rows that passed only because they are noisy."""
    grid = Grid(report)
    noisy: dict[str, list[_Pair]] = defaultdict(list)
    for pair, finding in _judge(grid, threshold):
        if finding == "noisy":
            noisy[pair.name].append(pair)
    sentences = []
    for name, pairs in noisy.items():
        worst = min(pairs, key=lambda pair: pair.speedup.ci_low)
        busy = any(pair.rounds.saw_other_work for pair in pairs)
        sentences.append(
            f"{name} is too noisy in {figures.count(len(pairs), 'case')} to say whether it is over "
            f"{threshold * 100:g}% slower (perhaps {1 / worst.speedup.ci_low - 1:+.1%}, on "
            f"{grid.labels.full(worst.row.case)}). "
            + ("Stop the other work on the machine." if busy else "Raise --max-time or --iters.")
        )
    return sentences


def not_judged(report: Report, named: bool) -> list[str]:
    """Why the gate cannot pass, if it cannot. `named` is whether the user chose the backends."""
    pairs = list(_pairs(Grid(report)))
    if few := [len(pair.rounds.ratios) for pair in pairs if not pair.has_enough_rounds]:
        return [
            f"it needs {FEWEST_ROUNDS} rounds, and got {min(few)} in "
            f"{figures.count(len(few), 'row')}. Use --iters {FEWEST_ROUNDS} or more."
        ]
    rows: dict[str, list[Result]] = defaultdict(list)
    for row in report.results:
        rows[row.backend].append(row)
    chosen = (run.settings.get("baseline") for run in report.runs.values())
    baseline = str(next(filter(None, chosen), None) or next(iter(rows), ""))
    if why := _why_untimed(rows.pop(baseline, [])):
        return [f"the baseline, {baseline}, was timed on no case. {why}"]
    if not rows:
        return [f"only the baseline, {baseline}, ran. Add another backend to --backends."]
    judged = {pair.row.backend for pair in pairs}
    return [
        f"{name} was compared with {baseline} on no case. "
        + (_why_untimed(own) or "They were timed on different cases.")
        for name, own in rows.items()
        if name not in judged and (named or not judged)
    ]


def _why_untimed(rows: list[Result]) -> str | None:
    if any(map(figures.ranked_timing, rows)):
        return None
    if not rows:
        return "It cannot run here: see `xbench backends`."
    return f"It is {rows[0].status}: {rows[0].reason or ' '.join(rows[0].warnings)}"


def _judge(grid: Grid, threshold: float) -> Iterator[tuple[_Pair, Finding]]:
    pairs = [pair for pair in _pairs(grid) if pair.has_enough_rounds]
    return zip(pairs, findings([pair.rounds for pair in pairs], threshold), strict=True)


def _pairs(grid: Grid) -> Iterator[_Pair]:
    hosts = {key: device.host for key, device in grid.report.devices.items()}
    timed = {
        (row.run, row.case.key, row.backend, hosts.get(row.device or "")): row
        for row in grid.report.results
        if figures.ranked_timing(row)
    }
    for series in grid.series:
        for row in series.results.values():
            speedup, timing = row.speedup, figures.ranked_timing(row)
            if not (speedup and timing) or speedup.baseline == row.backend:
                continue
            base = timed.get((row.run, row.case.key, speedup.baseline, hosts.get(row.device or "")))
            if base and base.timing:
                rounds = zip(timing.samples_us, base.timing.samples_us, strict=False)
                ratios = [own_us / base_us for own_us, base_us in rounds]
                busy = row.saw_other_work or base.saw_other_work
                yield _Pair(series.name, row, speedup, Paired(ratios, series.name, busy))
