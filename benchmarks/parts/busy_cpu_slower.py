"""The gates still catch a backend that really is slower, beside the same load."""

import itertools

from benchmarks.bench import Bench, by_case, timing
from benchmarks.busy import THRESHOLD, bursty_load, flags
from xbench.report.diff import diff
from xbench.report.gate import slower_rows
from xbench.schema.report import Report

RUNS = 3
KERNELS = """
import torch

def plain(x):
    return torch.softmax(x, -1)

def twice(x):
    plain(x)
    return plain(x)

def four_times(x):
    twice(x)
    return twice(x)
"""
NAMES = ("plain", "twice", "four_times")


def measure(bench: Bench) -> None:
    (file := bench.scratch / "repeated.py").write_text(KERNELS)
    backends = ",".join(f"{name}={file}:{name}" for name in NAMES)
    with bursty_load():
        reports = [
            bench.compare(f"busy-cpu-slower-{run}", *flags(), "--backends", backends)
            for run in range(RUNS)
        ]
    rows = [row for report in reports for row in report.results if timing(row)]
    busy = sum(row.saw_other_work for row in rows)
    bench.note(f"{busy} of {len(rows)} rows saw other work, and diff judges only the others")

    caught = sum(bool(slower_rows(_only(each, "plain", "twice"), THRESHOLD)) for each in reports)
    bench.target(
        caught == RUNS, f"--fail-slower 5% catches twice the work in {caught} of {RUNS} runs"
    )
    pairs = list(itertools.permutations(reports, 2))
    caught = sum(
        diff(_only(old, "plain"), _as_plain(new, "four_times"), THRESHOLD).regressed
        for old, new in pairs
    )
    bench.target(
        caught == len(pairs), f"diff catches four times the work in {caught} of {len(pairs)} pairs"
    )


def _only(report: Report, *names: str) -> Report:
    rows = [row for row in report.results if row.backend in names]
    return report.model_copy(update={"results": rows})


def _as_plain(report: Report, name: str) -> Report:
    rows = [each[name].model_copy(update={"backend": "plain"}) for each in by_case(report).values()]
    return report.model_copy(update={"results": rows})
