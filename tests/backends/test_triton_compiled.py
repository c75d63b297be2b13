"""Our Triton kernels as the compiler sees them: ahead of time, and on a GPU where there is one."""

import re

import pytest

import xbench
from tests.support import jobs
from tests.support.triton_targets import compile_case, steps_of

WIDE_LOADS = {"sm_90": ("ptx", r"ld\.global\S*\.v4\.b32"), "gfx942": ("amdgcn", "load_dwordx4")}
# Between them: every kernel, every stage, and every operand both present and absent.
CASES = [
    ("rmsnorm", (175000, 12288), "bfloat16", {"rstd": True}),
    ("layernorm", (256, 8192), "float16", {"residual": True, "quant": "smooth"}),
    ("layernorm", (4, 65536), "bfloat16", {"residual": True, "quant": "dynamic"}),
    ("softmax", (4, 128256), "float32", {}),
    ("softmax", (32768, 656), "float16", {"axis": 0}),
    ("softmax_dropout", (256, 12, 100, 24), "bfloat16", {"axis": 1}),
]


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("triton"))
    with jobs.own_process(TRITON_INTERPRET="0", TRITON_CACHE_DIR=cache) as process:
        yield process


@pytest.mark.parametrize("target", WIDE_LOADS)
@pytest.mark.parametrize(("op", "shape", "dtype", "params"), CASES, ids=str)
def test_they_compile_to_16_byte_loads(compiler, target, op, shape, dtype, params):
    launches = compiler.submit(compile_case, target, op, shape, dtype, **params).result()
    stage, wide_load = WIDE_LOADS[target]
    for code in (launches[0], launches[-1]):
        assert re.search(wide_load, code[stage])
    if target == "gfx942":
        assert all("ScratchSize: 0" in code["amdgcn"] for code in launches)
    elif dtype == "bfloat16":
        # The interpreter's casts in integers stay out of compiled code. An add rounds to nearest.
        assert re.search(r"(cvt\.rn|add(\.rn)?)\.bf16", launches[0]["ptx"])


@pytest.mark.parametrize(("rows", "huge"), [(4096, False), (175000, True)])
def test_only_huge_cases_pay_for_64_bit_addresses(rows, huge):
    assert steps_of("rmsnorm", (rows, 12288), "float16")[0].arguments["huge"] is huge


def test_a_sweep_compiles_few_kernels():
    constants = ("height", "block", "vector", "num_warps", "preload", "stage")
    kernels = {
        tuple(step.arguments[name] for name in constants)
        for rows in range(1, 257, 15)
        for width in range(4096, 65537, 4096)
        for step in steps_of("layernorm", (rows, width), "float16")
    }
    assert len(kernels) <= 10


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "shape", "params"),
    [
        ("layernorm", (3, 200_001), {"residual": True, "quant": "smooth"}),
        ("softmax", (2, 1_000_003), {}),
        ("softmax", (20_000, 24), {"axis": 0}),
        ("softmax_dropout", (2, 3000, 40), {"axis": 1}),
    ],
)
def test_staged_launches_are_right_when_a_graph_replays_them(op, shape, params):
    report = xbench.compare(op, backends=["triton"], shape=shape, dtype="bfloat16", **params)
    (result,) = report.results
    assert (result.status, result.reason) == ("ok", None)
    assert result.timing.method == "graph"
