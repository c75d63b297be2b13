import pytest

from tests.support import jobs, liger_interpreted
from tests.support.stand_ins import install, unpacked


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
