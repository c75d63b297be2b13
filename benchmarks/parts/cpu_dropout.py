"""The sample of nvfuser-softmax-dropout, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import dropout_sample


def measure(bench: Bench) -> None:
    against_cpu_peers(bench, "dropout", dropout_sample())
