"""What it costs to give each of a user's kernels a process of its own."""

import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import ROOT, Bench, command, environment

FILES = 30
KERNEL = """
import torch

def norm(x, weight, eps, N=0):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
"""
CASE = ("rmsnorm", "--shape", "1024x2048", "--dtype", "bfloat16")


def _seconds(bench: Bench, root: Path, flags: Sequence[str]) -> float:
    """A small run comes first, so that neither pays for compiling."""
    variables = environment()
    variables["PYTHONPATH"] = f"{root}:{variables['PYTHONPATH']}"
    for words in ((*CASE, "--backends", "torch", "--iters", 1), flags):
        began = time.monotonic()
        options = {"cwd": bench.scratch, "env": variables, "capture_output": True}
        subprocess.run(command("compare", *words), check=True, **options)
    return time.monotonic() - began


def measure(bench: Bench) -> None:
    if (released := bench.checkout("released")) is None:
        return
    paths = [bench.scratch / f"k{number}.py" for number in range(FILES)]
    for path in paths:
        path.write_text(KERNEL)
    flags = (*CASE, "--backends", ",".join(f"{path}:norm" for path in paths))
    before_s, now_s = (_seconds(bench, root, flags) for root in (released, ROOT))
    text = f"{FILES} files take {now_s:.1f} s, and {before_s:.1f} s in the release's one process"
    bench.target(now_s <= 2 * before_s, f"{text} (at most twice)")
