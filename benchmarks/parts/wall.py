"""`wall` reads a program with a known cost and a long start-up to within 5%."""

import sys

from benchmarks.bench import Bench, timing

PROGRAM = """
import sys, time
time.sleep(1)
end = time.perf_counter() + int(sys.argv[1]) * float(sys.argv[2]) * 1e-6
while time.perf_counter() < end:
    pass
"""
CONFIG = """
[backends.known]
command = ['{python}', "known.py", "{{iters}}", "{cost_us}"]
reads = "wall"
ops = ["rmsnorm"]
dtypes = ["float16"]
shapes = ["1x8"]
device = "cpu"
"""


def measure(bench: Bench) -> None:
    (bench.scratch / "known.py").write_text(PROGRAM)
    config = bench.scratch / "known.toml"
    for cost_us in (20, 5000):
        config.write_text(CONFIG.format(python=sys.executable, cost_us=cost_us))
        flags = ("--shape", "1x8", "--config", config, "--backends", "known")
        (row,) = bench.compare(f"wall-{cost_us}", "rmsnorm", *flags).results
        ratio = timing(row).median_us / cost_us
        bench.target(
            abs(ratio - 1) <= 0.05, f"{cost_us} µs an iteration reads as {ratio:.3f} of that"
        )
