"""Every case of aiter-layernorm that moves 32 MB or more, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import cases_of


def measure(bench: Bench) -> None:
    cases = cases_of(
        "aiter-layernorm",
        lambda case: case.shape[0] * case.shape[1] * (8 if case.params["residual"] else 4) >= 32e6,
    )
    against_cpu_peers(bench, "layernorm-large", cases)
