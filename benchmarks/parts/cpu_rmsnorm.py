"""The three RMSNorm suites, whole, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.samples import cases_of


def measure(bench: Bench) -> None:
    for suite in ("vllm-rmsnorm", "ltx-rmsnorm", "ascend-rmsnorm"):
        against_cpu_peers(bench, suite, cases_of(suite))
