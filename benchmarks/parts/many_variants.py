"""256 variants of a user's kernel, each in a process of its own, fit on one device."""

from benchmarks.bench import Bench
from benchmarks.parts.many_kernels import CASE, KERNEL

ROWS = 256


def measure(bench: Bench) -> None:
    (path := bench.scratch / "variants.py").write_text(KERNEL)
    variants = ("--set", "N=" + ",".join(map(str, range(ROWS))), "--max-time", 0.1)
    report = bench.compare("variants", *CASE, "--backends", f"{path}:norm", *variants)
    right = sum(row.status == "ok" for row in report.results)
    bench.target(right == ROWS, f"{right} of {ROWS} variants are ok")
