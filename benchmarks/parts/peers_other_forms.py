"""The training and serving forms on shapes that no suite has, against the suites' own targets."""

from benchmarks.bench import Bench
from benchmarks.peers import LIBRARIES, NORM_PEERS, against_peers
from xbench.ops.registry import find_op

_FP8 = {"quant_dtype": "fp8"}
CASES = [
    find_op(op).case(shape, "bfloat16", params)
    for op, shape, params in (
        ("rmsnorm_backward", (40, 2560), {}),
        ("rmsnorm_backward", (6000, 2560), {}),
        ("rmsnorm_backward", (30000, 640), {}),
        ("rmsnorm_backward", (2500, 10240), {"residual": True}),
        ("layernorm_backward", (777, 3072), {}),
        ("layernorm_backward", (12000, 1152), {}),
        ("layernorm_backward", (3000, 14336), {}),
        ("layernorm_backward", (3000, 4099), {}),
        ("rmsnorm", (3, 2560), {"residual": True, "quant": "static", **_FP8}),
        ("rmsnorm", (200, 6656), {"residual": True, "quant": "dynamic", **_FP8}),
        ("rmsnorm", (6000, 2560), {"quant": "dynamic", **_FP8}),
        ("rmsnorm", (3000, 12288), {"residual": True, "quant": "group", **_FP8}),
        ("rmsnorm", (5, 1152), {"weight_offset": 1}),
        ("rmsnorm", (5000, 4608), {"residual": True, "weight_offset": 1}),
        ("layernorm", (6000, 3072), {"weight_dtype": "float32"}),
        ("rmsnorm", (100000, 128), {"row_stride": 384}),
    )
]


def measure(bench: Bench) -> None:
    against_peers(bench, "peers-other-forms", CASES, NORM_PEERS, LIBRARIES)
