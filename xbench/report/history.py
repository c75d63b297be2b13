"""Under `--watch`: each row's change from the last run, and from the best so far."""

from xbench.report import figures
from xbench.report.blocks import GAP, Block, Table
from xbench.report.grid import Grid
from xbench.schema.report import Report
from xbench.schema.result import Result, Timing

_Key = tuple[str, str]


class History:
    def __init__(self) -> None:
        self._last: dict[_Key, Result] = {}
        self._best: dict[_Key, Timing] = {}

    def add(self, report: Report) -> list[Block]:
        """Nothing for the first run. An untimed row is shown only if its status has changed."""
        grid, rows = Grid(report), []
        for series in grid.series:
            for case, row in series.results.items():
                key, timing = (series.name, case), figures.ranked_timing(row)
                last, best = self._last.get(key), self._best.get(key)
                if last is not None and (timing or last.status != row.status):
                    was = figures.ranked_timing(last)
                    now: str = row.status
                    if timing:
                        now = f"{figures.time_marks(row)}{figures.time_and_error(timing)[0]} µs"
                    since = _change(timing, was) if timing and was else f"was {last.status}"
                    where = [grid.labels.full(row.case)] * (len(grid.cases) > 1)
                    rows.append([series.name, *where, now, since, _change(timing, best)])
                self._last[key] = row
                trusted = figures.trusted_timing(row)
                if trusted and (best is None or trusted.median_us < best.median_us):
                    self._best[key] = trusted
        labels = ["backend", *["case"] * (len(grid.cases) > 1)]
        headers = [(each,) for each in (*labels, "now", "vs last run", "vs best so far")]
        return [Table(list(headers), rows, labels=len(labels))] if rows else []


def _change(now: Timing | None, then: Timing | None) -> str:
    if now is None or then is None:
        return GAP
    if now.ci_low_us <= then.ci_high_us and then.ci_low_us <= now.ci_high_us:
        return "the same"
    ratio = then.median_us / now.median_us
    return f"{figures.ratio(max(ratio, 1 / ratio))} {'faster' if ratio > 1 else 'slower'}"
