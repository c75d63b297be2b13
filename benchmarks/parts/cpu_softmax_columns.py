"""nvfuser-softmax over axis 0, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import cases_of


def measure(bench: Bench) -> None:
    against_cpu_peers(
        bench, "softmax-columns", cases_of("nvfuser-softmax", lambda case: case.params["axis"] == 0)
    )
