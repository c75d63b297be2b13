"""`xbench check` of three functions in one dtype takes under 30 s on two cores."""

import os
import subprocess
import time

from benchmarks.bench import ROOT, Bench, command, environment

FUNCTIONS = ("my_norm", "into_buffer", "fused_add")


def measure(bench: Bench) -> None:
    backends = ",".join(f"examples/kernels.py:{name}" for name in FUNCTIONS)
    flags = ("--dtype", "float16", "--device", "cpu", "--threads", 2, "--backends", backends)
    cores = sorted(os.sched_getaffinity(0))[:2]
    began = time.perf_counter()
    subprocess.run(
        command("check", "rmsnorm", *flags),
        cwd=ROOT,
        env=environment(),
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    elapsed_s = time.perf_counter() - began
    bench.target(elapsed_s < 30, f"three functions in float16 take {elapsed_s:.1f} s")
