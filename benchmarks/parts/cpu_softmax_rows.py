"""nvfuser-softmax over axis 1, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import cases_of


def measure(bench: Bench) -> None:
    against_cpu_peers(
        bench, "softmax-rows", cases_of("nvfuser-softmax", lambda case: case.params["axis"] == 1)
    )
