"""Every case of aiter-layernorm that moves 32 MB or more, on the CPU."""

from benchmarks.bench import Bench
from benchmarks.cpu_peers import against_cpu_peers
from benchmarks.groups import LARGE_BYTES
from benchmarks.samples import cases_of
from xbench.ops.registry import find_op


def measure(bench: Bench) -> None:
    moved_bytes = find_op("layernorm").bytes_moved
    cases = cases_of("aiter-layernorm", lambda case: moved_bytes(case) >= LARGE_BYTES)
    against_cpu_peers(bench, "layernorm-large", cases)
