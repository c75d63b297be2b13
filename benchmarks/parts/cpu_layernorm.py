"""The sample of aiter-layernorm, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import layernorm_sample


def measure(bench: Bench) -> None:
    against_cpu_peers(bench, "layernorm", layernorm_sample())
