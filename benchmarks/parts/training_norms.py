"""24 cases of `training-norms`, against the peers and every library that runs here."""

from benchmarks.bench import Bench
from benchmarks.peers import sample_against_libraries


def measure(bench: Bench) -> None:
    sample_against_libraries(bench, "training-norms")
