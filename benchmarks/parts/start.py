"""`xbench compare --help` in under a third of the time of `import torch`."""

import subprocess
import sys
import time

from benchmarks.bench import Bench, command, environment


def measure(bench: Bench) -> None:
    def best_s(words: list[str]) -> float:
        times_s = []
        for _ in range(7):
            began = time.perf_counter()
            subprocess.run(words, env=environment(), check=True, capture_output=True)
            times_s.append(time.perf_counter() - began)
        return min(times_s)

    ours_s, torch_s = (
        best_s(command("compare", "--help")),
        best_s([sys.executable, "-c", "import torch"]),
    )
    bench.target(ours_s < torch_s / 3, f"--help takes {ours_s:.2f} s, import torch {torch_s:.2f} s")
