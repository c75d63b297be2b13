"""The 24 cases of the part `training-norms`, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import covering_sample


def measure(bench: Bench) -> None:
    against_cpu_peers(
        bench, "training-norms", covering_sample("training-norms"), has_share_target=False
    )
