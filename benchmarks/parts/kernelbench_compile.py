"""torch.compile is right on 30 of KernelBench's problems, evenly spaced over levels 1 and 2."""

from benchmarks.bench import Bench
from benchmarks.kernelbench import QUICK, sample_of, size_flags


def measure(bench: Bench) -> None:
    if (checkout := bench.checkout("kernelbench")) is None:
        return
    flags = ("--dtype", "fp32,bf16", "--backends", "torch_compile", *QUICK, *size_flags(bench))
    rows = bench.compare("kernelbench-compile", sample_of(bench, checkout, 30), *flags).results
    others = [row for row in rows if row.status != "ok"]
    met = all(row.status == "unavailable" for row in others)
    bench.target(met, f"torch_compile is ok on {len(rows) - len(others)} of {len(rows)} cases")
    for row in others:
        bench.note(f"{row.case}: {row.status}: {row.reason}")
