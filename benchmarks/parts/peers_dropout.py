"""The sample of nvfuser-softmax-dropout against the peers."""

from benchmarks.bench import Bench
from benchmarks.peers import against_peers
from benchmarks.samples import dropout_sample


def measure(bench: Bench) -> None:
    against_peers(bench, "peers-dropout", dropout_sample())
