"""`cuda_native` against `torch` on three bfloat16 RMSNorm shapes."""

from benchmarks.bench import Bench, by_case, timing
from benchmarks.groups import LARGE_BYTES


def measure(bench: Bench) -> None:
    report = bench.compare(
        *("rmsnorm", "rmsnorm", "--backends", "torch,cuda_native", "--dtype", "bfloat16"),
        *("--shape", "1024x2048,8192x3072,4096x8192"),
    )
    for case, rows in by_case(report).items():
        ours, theirs = rows["cuda_native"], timing(rows["torch"]).median_us
        share = ours.ceiling_share or 0.0
        faster = ours.speedup is not None and ours.speedup.verdict == "faster"
        bench.target(
            faster and (share >= 0.9 or (ours.bytes or 0) < LARGE_BYTES),
            f"{case}: {timing(ours).median_us:.2f} µs, torch {theirs:.2f} µs, "
            f"{share:.0%} of the copy",
        )
