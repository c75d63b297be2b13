"""PyTorch passes the suites of the ops from a reference, quickly and under the roofline."""

import statistics

from benchmarks.bench import ROOT, Bench, seconds_each
from xbench.cases.suite import find_suites
from xbench.schema.result import Result

SUITES = "matmul,attention,rope,silu_and_mul,cross_entropy"
# The first two have no float32.
KERNELS = {"bfloat16": ("flash", "cudnn", "efficient"), "float32": ("efficient",)}


def _widened(row: Result) -> bool:
    return row.check is not None and any(each.widened for each in row.check.outputs.values())


def _name(row: Result) -> str:
    return f"{row.backend} on {row.case} {row.case.params}"


def _judge(bench: Bench, what: str, rows: list[Result]) -> None:
    bad = [row for row in rows if row.status != "ok" or _widened(row)]
    bench.target(not bad, f"{what}: {len(rows) - len(bad)} of {len(rows)} are ok, and not widened")
    for row in bad:
        bench.note(f"{_name(row)}: {row.status}: {row.reason or row.warnings}")
    top = max(rows, key=lambda row: row.roofline_share or 0)
    share = top.roofline_share or 0
    bench.target(0 < share <= 1.05, f"{what}: at most {share:.0%} of the roofline ({_name(top)})")


def measure(bench: Bench) -> None:
    report = bench.compare("any-op", "--suite", SUITES, "--backends", "torch,torch_compile")
    _judge(bench, "torch and torch_compile", report.results)
    for device in report.devices.values():
        bench.note(f"the best products, in TFLOP/s: {device.peak_tflop_per_s}")

    for dtype, names in KERNELS.items():
        backends = ",".join(f"{name}={ROOT}/examples/attention.py:{name}" for name in names)
        flags = ("--suite", "attention", "--dtype", dtype, "--backends", backends)
        _judge(bench, f"attention in {dtype}", bench.compare(f"attention-{dtype}", *flags).results)

    # Two backends that compile nothing, and that share each case's inputs and reference.
    cases = [case for suite in find_suites(SUITES) for case in suite.cases]
    median_s = statistics.median(seconds_each(bench, cases, ("torch", "torch_eager")))
    bench.target(median_s <= 1, f"a checked, timed row takes a median of {median_s:.2f} s")
