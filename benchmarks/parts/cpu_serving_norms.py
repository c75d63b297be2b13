"""The 24 cases of the part `serving-norms`, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import covering_sample


def measure(bench: Bench) -> None:
    against_cpu_peers(
        bench, "serving-norms", covering_sample("serving-norms"), has_share_target=False
    )
