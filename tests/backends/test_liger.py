import pytest

from tests.support import jobs, liger_interpreted
from tests.support.library_cases import WIDE_WEIGHT, small
from tests.support.stand_ins import install, unpacked
from xbench.errors import Unavailable


@pytest.fixture(scope="module")
def interpreter():
    with jobs.own_process([unpacked("liger-kernel-0.8.7")], TRITON_INTERPRET="1") as process:
        yield process


# Not bfloat16, which the interpreter truncates.
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"eps": 1e-3}),
        ("rmsnorm", {"residual": True}),
        ("rmsnorm", {"rstd": True}),
        ("rmsnorm", {"residual": True, "rstd": True}),
        ("layernorm", {"eps": 1e-3}),
        ("softmax", {"axis": 2}),
    ],
)
def test_its_real_kernels_pass_the_check_and_are_not_timed(interpreter, op, params, dtype):
    timed = interpreter.submit(liger_interpreted.check, op, (2, 4, 100), dtype, **params).result()
    assert timed is False


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"weight_offset": 1, "residual": True}),
        ("rmsnorm", {"weight_offset": 0.5, "row_stride": 131, **WIDE_WEIGHT}),
        ("rmsnorm", {"row_stride": 384, "residual": True}),
        ("layernorm", WIDE_WEIGHT),
        ("layernorm", {"row_stride": 384}),
        ("rmsnorm_backward", {}),
        ("rmsnorm_backward", {"residual": True}),
        ("rmsnorm_backward", {"weight_offset": 1, "row_stride": 384, **WIDE_WEIGHT}),
        ("layernorm_backward", {}),
        ("layernorm_backward", WIDE_WEIGHT),
        ("softmax_backward", {}),
        ("silu_and_mul", {}),
        ("silu_and_mul_backward", {}),
        ("rope", {}),
        ("cross_entropy", {}),
    ],
)
def test_its_real_kernels_pass_in_the_other_forms_and_ops(interpreter, op, params):
    case, params = small(op, **params)
    assert interpreter.submit(liger_interpreted.check, *case, **params).result() is False


@pytest.mark.parametrize(
    ("op", "shape", "params", "reason"),
    [
        ("rmsnorm", (2, 8), {"quant": "dynamic"}, "int8"),
        ("layernorm", (2, 8), {"residual": True}, "residual"),
        ("layernorm", (2, 65537), {}, "65536"),
        ("softmax", (2, 8), {"axis": 0}, "axis"),
    ],
)
def test_what_it_lacks_is_unsupported(monkeypatch, op, shape, params, reason):
    install(monkeypatch, "liger_kernel.ops")
    assert reason in jobs.refusal("liger", op, shape, "float16", **params)


@pytest.mark.parametrize(
    ("op", "width", "params", "variables", "expected"),
    [
        ("rmsnorm", 64, {}, {}, "CuTe DSL"),
        ("rmsnorm", 64, {"residual": True}, {}, "CuTe DSL"),
        ("layernorm", 64, {}, {}, "CuTe DSL"),
        ("softmax", 64, {}, {}, "CuTe DSL"),
        # Twice, as Liger warns of a fallback only the first time.
        ("rmsnorm", 63, {}, {}, "Triton"),
        ("rmsnorm", 65, {}, {}, "Triton"),
        ("rmsnorm", 64, {"rstd": True}, {}, "Triton"),
        ("softmax", 64, {}, {"LIGER_KERNEL_BACKEND": "triton"}, "Triton"),
    ],
)
def test_it_runs_what_liger_picks_and_says_which(
    interpreter, op, width, params, variables, expected
):
    future = interpreter.submit(liger_interpreted.with_cutedsl, op, width, variables, **params)
    assert future.result() == (expected, expected == "CuTe DSL")


def test_an_implementation_that_cannot_run_here_is_unavailable(interpreter):
    variables = {"LIGER_KERNEL_BACKEND": "cutile"}
    with pytest.raises(Unavailable, match="nvidia-cutile"):
        interpreter.submit(liger_interpreted.with_cutedsl, "softmax", 8, variables).result()


def test_a_release_without_a_dispatcher_runs_its_autograd_function(monkeypatch):
    class Softmax:
        apply = staticmethod(lambda x: x.float().softmax(1).to(x.dtype))

    install(monkeypatch, "liger_kernel")
    install(monkeypatch, "liger_kernel.ops", LigerSoftmaxFunction=Softmax)
    assert jobs.check("liger", "softmax", (2, 4, 8), "float16")
