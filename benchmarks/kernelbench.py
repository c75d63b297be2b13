"""Folders of KernelBench's problems, from the user's own checkout."""

import shutil
from pathlib import Path

from natsort import natsorted

from benchmarks.bench import Bench

QUICK = ("--iters", 1, "--warmup", 0, "--cache", "hot")


def sample_of(bench: Bench, checkout: Path, count: int | None) -> Path:
    """A folder with problems of levels 1 and 2, evenly spaced in their order."""
    files = natsorted(checkout.glob("KernelBench/level[12]/*.py"), key=str)
    if not files:
        raise SystemExit(f"{checkout} has no KernelBench/level1.")
    count = min(count or len(files), len(files))
    folder = bench.scratch / f"problems-{count}"
    folder.mkdir(exist_ok=True)
    for at in range(count):
        shutil.copy(files[at * len(files) // count], folder)
    return folder


def size_flags(bench: Bench) -> list[str]:
    return [word for size in bench.options.get("size", ()) for word in ("--size", size)]
