"""Widths that no suite has, against the peers and the suites' own targets."""

from benchmarks.bench import Bench
from benchmarks.peers import against_peers
from xbench.ops.registry import find_op

WIDTHS = (768, 2880, 5120, 7168, 12289)
VOCABULARIES = (50257, 128256)


def measure(bench: Bench) -> None:
    shapes = [
        *(("rmsnorm", rows, width) for rows in (16, 4096) for width in WIDTHS),
        *(("layernorm", rows, width) for rows in (256, 4096) for width in WIDTHS),
        *(("softmax", rows, width) for rows in (8, 1024) for width in VOCABULARIES),
    ]
    cases = [
        find_op(op).case(shape, "bfloat16", {"axis": 1} if op == "softmax" else {})
        for op, *shape in shapes
    ]
    against_peers(bench, "peers-other", cases)
