"""Our Triton kernels as the compiler sees them: ahead of time, and on a GPU where there is one."""

import re

import pytest

import xbench
from tests.support import jobs
from tests.support.triton_targets import compile_case, steps_of

WIDE_LOADS = {"sm_90": ("ptx", r"ld\.global\S*\.v4\.b32"), "gfx942": ("amdgcn", "load_dwordx4")}
FP8, WIDE = {"quant_dtype": "fp8"}, {"weight_offset": 1, "weight_dtype": "float32"}
# Between them: every kernel, every stage, and every operand both present and absent.
CASES = [
    ("rmsnorm", (175000, 12288), "bfloat16", {"rstd": True}),
    ("layernorm", (256, 8192), "float16", {"residual": True, "quant": "smooth"}),
    ("layernorm", (4, 65536), "bfloat16", {"residual": True, "quant": "dynamic"}),
    ("rmsnorm", (4096, 1536), "float16", {"quant": "group", "row_stride": 2112, **FP8}),
    ("layernorm", (8, 1024), "float16", {"quant": "static", **FP8, **WIDE}),
    ("rmsnorm_backward", (4096, 1024), "float16", {"row_stride": 2048, **WIDE}),
    ("layernorm_backward", (4096, 12288), "float16", {"residual": True}),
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


def test_the_backward_loads_ahead_and_has_no_atomics(compiler):
    case = "layernorm_backward", (8192, 8192), "bfloat16"
    launches = compiler.submit(compile_case, "sm_90", *case, residual=True).result()
    assert "cp.async.cg" in launches[0]["ptx"]
    assert not any(re.search(r"\b(atom|red)\.", code["ptx"]) for code in launches)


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
        ("rmsnorm", (3, 32768), {"quant": "group", **FP8}),
        ("layernorm_backward", (700, 12289), {"residual": True}),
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


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "params"),
    [
        *(("rmsnorm", {"quant": quant, **FP8}) for quant in ("static", "dynamic", "group")),
        ("layernorm", {"residual": True, "row_stride": 8192, **WIDE}),
        ("rmsnorm_backward", {"row_stride": 8192, **WIDE}),
        ("layernorm_backward", {"residual": True}),
    ],
    ids=str,
)
def test_the_serving_forms_and_the_backward_pass_the_check(op, params):
    report = xbench.check(op, ["triton"], shape=[(13, 384), (1100, 7168)], dtype="bf16", **params)
    found = [(row.status, row.reason, row.check and row.check.repeatable) for row in report.results]
    assert found == [("ok", None, True)] * 2
