"""The gates raise no false alarms: one backend under two names, beside a bursty load."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bench import Bench, timing
from benchmarks.busy import THRESHOLD, bursty_load, flags
from xbench.report.diff import diff
from xbench.report.gate import not_judged, slower_rows
from xbench.schema.report import Report

RUNS = 20
MOST_FAILURES = 2


def measure(bench: Bench) -> None:
    def run(number: int) -> Report:
        twins = ("--backends", "torch,again=torch")
        return bench.compare(f"busy-cpu-{number}", *flags(), *twins)

    # Two at a time, to fit in 8 minutes. Each is more load for the other.
    with bursty_load(), ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(run, range(RUNS)))
    rows = [row for report in reports for row in report.results if timing(row)]
    bench.note(f"{sum(row.saw_other_work for row in rows)} of {len(rows)} rows saw other work")

    failed = sum(bool(slower_rows(each, THRESHOLD) or not_judged(each, True)) for each in reports)
    bench.target(failed <= MOST_FAILURES, f"--fail-slower 5% fails {failed} of {RUNS} runs")
    # Runs that were side by side met the same bursts, so each is compared with a later one.
    later = itertools.islice(itertools.cycle(reports), 3, None)
    diffs = [diff(old, new, THRESHOLD) for old, new in zip(reports, later, strict=False)]
    failed = sum(found.regressed or not found.compared for found in diffs)
    bench.target(failed <= MOST_FAILURES, f"diff fails {failed} of {RUNS} pairs of runs")
