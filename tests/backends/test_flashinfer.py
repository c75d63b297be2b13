import pytest
import torch

from tests.support import jobs
from tests.support.stand_ins import held_to, install, normalise, signature, unpacked
from xbench.backends.registry import find_backend


def rmsnorm(input, weight, eps, out, enable_pdl, **_):
    assert enable_pdl is None
    return out.copy_(normalise(input, weight, eps)[0])


def fused_add_rmsnorm(input, residual, weight, eps, enable_pdl):
    assert enable_pdl is None
    y, h, _ = normalise(input, weight, eps, residual=residual)
    input.copy_(y)
    residual.copy_(h)


def softmax(logits, temperature, enable_pdl, **_):
    assert temperature is None and enable_pdl is None
    return logits.float().softmax(1)


@pytest.fixture(autouse=True)
def library(monkeypatch):
    folder = unpacked("flashinfer-python-0.6.8") / "flashinfer"
    for name, file, functions in (
        ("norm", "norm/__init__.py", (rmsnorm, fused_add_rmsnorm)),
        ("sampling", "sampling.py", (softmax,)),
    ):
        held = {f.__name__: held_to(signature(folder / file, f.__name__), f) for f in functions}
        install(monkeypatch, f"flashinfer.{name}", **held)


@pytest.mark.parametrize(
    ("op", "dtype", "params"),
    [
        ("rmsnorm", "float16", {"eps": 1e-3}),
        ("rmsnorm", "bfloat16", {"eps": 1e-3, "residual": True}),
        ("softmax", "float32", {}),
    ],
)
def test_calls_fit_its_signatures_and_outputs_pass(op, dtype, params):
    assert jobs.check("flashinfer", op, (2, 4, 64), dtype, **params)


@pytest.mark.parametrize(
    ("op", "dtype", "params", "reason"),
    [
        ("rmsnorm", "float32", {}, "only float16"),
        ("rmsnorm", "float16", {"rstd": True}, "rstd"),
        ("rmsnorm", "float16", {"quant": "dynamic"}, "int8"),
        ("softmax", "float16", {}, "float32"),
        ("softmax", "float32", {"axis": 0}, "axis"),
    ],
)
def test_what_it_lacks_is_unsupported(op, dtype, params, reason):
    assert reason in jobs.refusal("flashinfer", op, (4, 8), dtype, **params)


def test_its_first_call_is_announced_as_a_build():
    announced, job = [], jobs.cpu_job("softmax", (2, 8), "float32")
    job.context.announce_build = announced.append
    launch = find_backend("flashinfer").kernel(job).bind({"x": torch.ones(2, 8)})
    launch()
    launch()
    assert [bool(text) for text in announced] == [True, False]
