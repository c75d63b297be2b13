"""The three RMSNorm suites, whole, against the peers."""

from benchmarks.bench import Bench
from benchmarks.peers import against_peers
from benchmarks.samples import cases_of


def measure(bench: Bench) -> None:
    against_peers(bench, "peers-rmsnorm", cases_of("vllm-rmsnorm,ltx-rmsnorm,ascend-rmsnorm"))
