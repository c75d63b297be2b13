"""The intervals are valid: one backend under two names, ten runs, and `diff` between them."""

import itertools
import statistics
from collections.abc import Sequence

from benchmarks.bench import Bench, by_case, timing
from xbench.report.diff import diff
from xbench.schema.case import Case
from xbench.schema.report import Report
from xbench.stats.verdicts import speedup

RUNS = 10
THRESHOLD = 0.05
TWINS = (("torch", "torch again"), ("cuda_native", "cuda_native again"))
UNCHANGED = ("torch", "cuda_native")
# `torch`, followed by a spin of a tenth of its time.
SLOWED = """
import torch

def norm(x, weight, eps):
    y = torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
    torch.cuda._sleep({cycles}[x.numel()])
    return y
"""


def measure(bench: Bench) -> None:
    suite = ("--suite", "ltx-rmsnorm", "--backends")
    cycles = {}
    for row in bench.compare("repeats-pilot", *suite, "torch").results:
        spin_us = 0.1 * timing(row).median_us - (timing(row).empty_us or 0)
        cycles[row.case.elements] = max(int(spin_us * row.sensors["clock_mhz"]), 0)
    (kernel := bench.scratch / "slowed.py").write_text(SLOWED.format(cycles=cycles))
    backends = [f"{name},{twin}={name}" for name, twin in TWINS] + [f"slowed={kernel}:norm"]
    reports = [bench.compare(f"repeats-{run}", *suite, ",".join(backends)) for run in range(RUNS)]
    _twins(bench, reports)
    _agreement(bench, reports)
    _gate(bench, reports)


def _twins(bench: Bench, reports: Sequence[Report]) -> None:
    verdicts = [
        speedup(a, timing(rows[a]).samples_us, timing(rows[b]).samples_us).verdict
        for report in reports
        for rows in by_case(report).values()
        for a, b in TWINS
    ]
    apart = sum(verdict in ("faster", "slower") for verdict in verdicts)
    bench.target(apart <= 0.05 * len(verdicts), f"{apart} of {len(verdicts)} twins are told apart")


def _agreement(bench: Bench, reports: Sequence[Report]) -> None:
    runs = [by_case(report) for report in reports]
    spreads = []
    for case, backend in itertools.product(runs[0], UNCHANGED):
        times_us = [timing(run[case][backend]).median_us for run in runs]
        spread_us, middle_us = max(times_us) - min(times_us), statistics.median(times_us)
        spreads.append((spread_us / max(0.4, 0.02 * middle_us), spread_us, middle_us))
    share, spread_us, middle_us = max(spreads)
    bench.target(
        share <= 1,
        f"{RUNS} runs agree within 2% or 0.4 µs: at worst {spread_us:.2f} µs of {middle_us:.1f} µs",
    )


def _as_saved(report: Report, slowed: Case | None = None) -> Report:
    """The rows of a plain run. In one case, the slowed kernel may stand in for `torch`."""
    results = [
        rows["slowed" if (case, name) == (slowed, "torch") else name].model_copy(
            update={"backend": name}
        )
        for case, rows in by_case(report).items()
        for name in UNCHANGED
    ]
    return report.model_copy(update={"results": results})


def _gate(bench: Bench, reports: Sequence[Report]) -> None:
    pairs = list(itertools.permutations(reports, 2))
    alarms = sum(diff(_as_saved(old), _as_saved(new), THRESHOLD).regressed for old, new in pairs)
    bench.target(
        alarms <= 0.05 * len(pairs), f"diff fails {alarms} of {len(pairs)} unchanged pairs"
    )
    for case, rows in by_case(reports[0]).items():
        before_us, after_us = (timing(rows[name]).median_us for name in ("torch", "slowed"))
        if before_us >= 20:
            caught = sum(
                diff(_as_saved(old), _as_saved(new, case), THRESHOLD).regressed
                for old, new in pairs
            )
            bench.target(
                caught == len(pairs),
                f"{case}, {before_us:.1f} µs made {after_us / before_us - 1:.1%} slower: "
                f"diff catches it in {caught} of {len(pairs)} pairs",
            )
