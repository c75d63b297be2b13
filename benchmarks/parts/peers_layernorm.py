"""The sample of aiter-layernorm against the peers."""

from benchmarks.bench import Bench
from benchmarks.peers import against_peers
from benchmarks.samples import layernorm_sample


def measure(bench: Bench) -> None:
    against_peers(bench, "peers-layernorm", layernorm_sample())
