"""A bursty load on the CPUs, and small runs beside it. As a program, it is one of the load's."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 0.05
SHAPES = [f"{rows}x{columns}" for rows in range(1, 11) for columns in range(32, 352, 32)]
_MEAN_BURST_S, _MEAN_PAUSE_S = 0.5, 1.5


def flags() -> list[str]:
    """Six rounds are the fewest that a gate takes, and the easiest for one burst to cover."""
    cases = ["softmax", "--shape", ",".join(SHAPES), "--dtype", "float32", "--device", "cpu"]
    return [*cases, "--threads", "1", "--cache", "hot", "--warmup", "0", "--iters", "6"]


@contextmanager
def bursty_load() -> Iterator[None]:
    """A process for each CPU. Each spins for a quarter of the time, in bursts of random length."""
    commands = ([sys.executable, __file__, str(cpu)] for cpu in os.sched_getaffinity(0))
    processes = [subprocess.Popen(command) for command in commands]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _spin(seed: int) -> None:
    chance, parent = random.Random(seed), os.getppid()
    while os.getppid() == parent:
        time.sleep(chance.expovariate(1 / _MEAN_PAUSE_S))
        end = time.monotonic() + chance.expovariate(1 / _MEAN_BURST_S)
        while time.monotonic() < end:
            pass


if __name__ == "__main__":
    _spin(int(sys.argv[1]))
