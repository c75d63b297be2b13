"""Every suite on `torch` and `cuda_native`: all right, near the copy, and soon done."""

import statistics
import time

from benchmarks.bench import Bench, by_case, name_of, timing
from benchmarks.groups import GROUPS, check_share
from xbench.schema.result import Result


def _tight(result: Result) -> bool:
    interval = timing(result)
    return interval.ci_high_us - interval.ci_low_us <= 0.02 * interval.median_us


def measure(bench: Bench) -> None:
    began = time.monotonic()
    report = bench.compare("suites", "--suite", "all", "--backends", "torch,cuda_native")
    elapsed_s, rows = time.monotonic() - began, len(report.results)
    right = [row for row in report.results if row.status == "ok"]
    bench.target(len(right) == rows == 888, f"{len(right)} of {rows} rows are ok")
    for row in report.results:
        if row.status != "ok":
            bench.note(f"{name_of(row.case)}, {row.backend}: {row.status}: {row.reason}")
    bench.target(elapsed_s <= 300, f"the run takes {elapsed_s:.0f} s, target 300 s")
    bench.note(f"{sum(map(_tight, right))} of {len(right)} intervals are within 1%")

    cases = {c: own for c, own in by_case(report).items() if all(r.timing for r in own.values())}
    for group in GROUPS:
        ours = [own["cuda_native"] for case, own in cases.items() if group.holds(case)]
        if not ours:
            continue
        ratios = [row.speedup.ratio for row in ours if row.speedup]
        mean = statistics.geometric_mean(ratios)
        bench.note(f"{group.name}: {mean:.2f}× torch, {min(ratios):.2f}× at worst")
        check_share(bench, group, ours)
