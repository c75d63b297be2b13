"""The sample of nvfuser-softmax-dropout over axis 1, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import dropout_sample


def measure(bench: Bench) -> None:
    cases = [case for case in dropout_sample() if case.params["axis"] == 1]
    against_cpu_peers(bench, "dropout-columns", cases)
