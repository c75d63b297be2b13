"""nvfuser-softmax-dropout against the peers: last axes of 8, 72 and 128, in each form."""

from benchmarks.bench import Bench
from benchmarks.peers import against_peers, cases_of


def measure(bench: Bench) -> None:
    sample = cases_of("nvfuser-softmax-dropout", lambda case: case.shape[-1] in (8, 72, 128))
    against_peers(bench, "peers-dropout", sample)
