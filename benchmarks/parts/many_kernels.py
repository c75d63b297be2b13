"""What it costs to give each of a user's kernels a process of its own."""

import subprocess
import sys
import time

from benchmarks.bench import Bench, environment

FILES, ROWS = 30, 256
KERNEL = """
import torch

def norm(x, weight, eps, N=0):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
"""
IN_ONE_PROCESS = f"""
import importlib, xbench

kernels = {{f"k{{n}}": importlib.import_module(f"k{{n}}").norm for n in range({FILES})}}
report = xbench.compare("rmsnorm", kernels, (1024, 2048), "bfloat16")
assert all(row.status == "ok" for row in report.results)
"""
CASE = ("rmsnorm", "--shape", "1024x2048", "--dtype", "bfloat16")


def measure(bench: Bench) -> None:
    paths = [bench.scratch / f"k{number}.py" for number in range(FILES)]
    for path in paths:
        path.write_text(KERNEL)
    began = time.monotonic()
    command = [sys.executable, "-c", IN_ONE_PROCESS]
    subprocess.run(command, cwd=bench.scratch, env=environment(), check=True)
    shared_s, began = time.monotonic() - began, time.monotonic()
    bench.compare("files", *CASE, "--backends", ",".join(f"{path}:norm" for path in paths))
    isolated_s = time.monotonic() - began
    text = (
        f"{FILES} files take {isolated_s:.1f} s, and as callables in one process {shared_s:.1f} s"
    )
    bench.target(isolated_s <= 2 * shared_s, f"{text} (at most twice)")

    variants = ("--set", "N=" + ",".join(map(str, range(ROWS))), "--max-time", 0.1)
    began = time.monotonic()
    report = bench.compare("variants", *CASE, "--backends", f"{paths[0]}:norm", *variants)
    right = sum(row.status == "ok" for row in report.results)
    bench.target(
        right == ROWS, f"{right} of {ROWS} variants are ok, in {time.monotonic() - began:.0f} s"
    )
