"""`--watch` and the pytest fixture save the start-up, and `--explain`'s times add up."""

import statistics
import subprocess
import sys
import time

import torch

from benchmarks.bench import Bench, command, environment, timing

KERNEL = """import torch
def kernel(x, weight, eps):
    return torch.rms_norm(x, x.shape[-1:], weight, eps)  # %d
"""
TESTS = """import pytest
from mine import kernel
@pytest.mark.parametrize("hidden", range(64, 64 * 21, 64))
def test_norm(xbenchmark, hidden):
    xbenchmark.compare("rmsnorm", ["torch", kernel], shape=(8, hidden), iters=6, warmup=0)
"""
FLAGS = ("rmsnorm", "--shape", "64x1024", "--backends", "torch,mine.py:kernel")
SMALL = ("rmsnorm", "--shape", "8x640", *FLAGS[3:], "--iters", 6, "--warmup", 0)
SAVES = 7


def _seconds(bench: Bench, words: list[str]) -> float:
    began = time.monotonic()
    done = subprocess.run(
        words, cwd=bench.scratch, env=environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.monotonic() - began


def _after_saves_s(bench: Bench) -> list[float]:
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    words, times_s = command("compare", *FLAGS, "--watch"), []
    with subprocess.Popen(words, cwd=bench.scratch, env=environment(), **pipes) as run:
        for number in range(SAVES + 1):
            began = time.monotonic()
            next(line for line in run.stderr if line.startswith("Watching"))
            times_s.append(time.monotonic() - began)
            time.sleep(0.5)
            (bench.scratch / "mine.py").write_text(KERNEL % (number + 1))
        run.terminate()
    return times_s[1:]


def _explain(bench: Bench) -> None:
    flags = ("--shape", "8192x4096", "--backends", "torch_eager,cuda_native", "--explain")
    for row in bench.compare("explain", "rmsnorm", *flags).results:
        steps = row.explanation.steps if row.explanation else []
        count, share = (
            sum(s.count for s in steps),
            sum(s.time_us for s in steps) / timing(row).median_us,
        )
        met = (count == 1) == (row.backend == "cuda_native") and abs(share - 1) <= 0.1
        bench.target(
            met, f"{row.backend}: {count} kernels, which add up to {share:.0%} of its time"
        )


def measure(bench: Bench) -> None:
    (bench.scratch / "mine.py").write_text(KERNEL % 0)
    (bench.scratch / "test_mine.py").write_text(TESTS)
    bench.compare("daily-loop", "rmsnorm", "--shape", "64x1024", "--backends", "torch")
    fresh_s = statistics.median(_seconds(bench, command("compare", *FLAGS)) for _ in range(3))
    save_s, on_gpu = statistics.median(_after_saves_s(bench)), torch.cuda.is_available()
    text = f"a verdict {save_s:.2f} s after a save, and {fresh_s:.2f} s for a fresh command"
    bench.target(save_s <= (1.5 if on_gpu else fresh_s / 3), text)
    fresh_s = statistics.median(_seconds(bench, command("compare", *SMALL)) for _ in range(3))
    tests_s = _seconds(bench, [sys.executable, "-m", "pytest", "test_mine.py"])
    text = f"20 tests take {tests_s:.1f} s, as long as {tests_s / fresh_s:.1f} fresh commands"
    bench.target(tests_s < 4 * fresh_s, text)
    if on_gpu:
        _explain(bench)
