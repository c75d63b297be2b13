"""The harness's own cost: the time for a result, beside nvbench's, and memory over a sweep."""

import statistics
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pynvml

from benchmarks.bench import Bench, seconds_each
from benchmarks.samples import cases_of
from xbench.ops.registry import find_op
from xbench.schema.case import Case

BACKENDS = ("torch", "cuda_native")
# It prints the seconds that nvbench spends on the kernel with its default settings.
NVBENCH = """
import sys, time, torch, cuda.bench as bench

def rmsnorm(state):
    x = torch.randn(*map(int, sys.argv[1:]), device="cuda", dtype=torch.bfloat16)
    weight = x[0].clone()

    def launch(launch):
        with torch.cuda.stream(torch.cuda.ExternalStream(launch.get_stream().addressof())):
            torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)

    torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)
    torch.cuda.synchronize()
    began = time.monotonic()
    state.exec(launch)
    print("seconds", time.monotonic() - began, file=sys.stderr)

bench.register(rmsnorm)
bench.run_all_benchmarks(["nvbench"])
"""
NVBENCH_SHAPES = ((1, 4096), (1024, 2048), (4096, 8192))


def _rmsnorm(*shape: int) -> Case:
    return find_op("rmsnorm").case(shape, "bfloat16", {})


def measure(bench: Bench) -> None:
    median_s = statistics.median(seconds_each(bench, cases_of("all")[::12], BACKENDS))
    bench.target(median_s <= 0.2, f"a result takes a median of {median_s:.3f} s, target 0.2 s")

    cases = [_rmsnorm(7, 256), *(_rmsnorm(*shape) for shape in NVBENCH_SHAPES)]
    for case, ours_s in zip(cases[1:], seconds_each(bench, cases, ["torch"]), strict=True):
        words = [sys.executable, "-c", NVBENCH, *map(str, case.shape)]
        errors = subprocess.run(words, capture_output=True, text=True).stderr
        if "seconds " not in errors:
            bench.target(False, f"nvbench did not run (pip install cuda-bench): {errors[-200:]}")
            break
        theirs_s = float(errors.partition("seconds ")[2].split()[0])
        bench.target(ours_s <= theirs_s / 10, f"{case}: {ours_s:.2f} s, nvbench {theirs_s:.2f} s")
    _memory(bench)


def _memory(bench: Bench) -> None:
    pynvml.nvmlInit()
    gpu, done = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event()
    peaks_mb: list[list[float]] = [[0.0, 0.0]]

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.Error):
                host = sum(p.memory_info().rss for p in psutil.Process().children(recursive=True))
                used = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
                peaks_mb[-1] = [
                    max(pair) for pair in zip(peaks_mb[-1], (used / 1e6, host / 1e6), strict=True)
                ]

    # A tiny case first shows what the contexts and the eviction buffers take.
    cases = [_rmsnorm(7, 256), *(_rmsnorm(8192 - step, 8192) for step in range(12))]
    threading.Thread(target=watch, daemon=True).start()
    seconds_each(bench, cases, BACKENDS, lambda: peaks_mb.append([0.0, 0.0]))
    done.set()
    case_mb = find_op("rmsnorm").bytes_moved(cases[1]) / 1e6
    for column, place in enumerate(("device", "host")):
        base_mb, *sweep_mb = (peak[column] for peak in peaks_mb[: len(cases)])
        early_mb, late_mb = max(sweep_mb[:4]), max(sweep_mb[-4:])
        times = (max(sweep_mb) - base_mb) / case_mb / len(BACKENDS)
        bench.target(
            times <= 8 and late_mb <= 1.05 * early_mb,
            f"{place} memory: {times:.1f}× the case's tensors a backend; "
            f"{base_mb:.0f} MB at rest, {early_mb:.0f} MB early in a sweep, {late_mb:.0f} MB late",
        )
