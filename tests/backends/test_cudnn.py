import pytest

from tests.support import cudnn_on_cpu, jobs
from tests.support.library_cases import FP8, WIDE_WEIGHT
from tests.support.stand_ins import install, unpacked
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable, Unsupported


@pytest.fixture(scope="module")
def check():
    with jobs.own_process([unpacked("nvidia-cudnn-frontend-1.35.1")]) as process:
        yield lambda op, **options: process.submit(cudnn_on_cpu.check, op, **options).result()


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "rmsnorm_backward", "layernorm_backward"])
@pytest.mark.parametrize("params", [{}, {"weight_offset": 1, "dtype": "bfloat16", **WIDE_WEIGHT}])
def test_the_norms_graphs_are_valid_and_compute_the_op(check, op, params):
    assert check(op, **params)


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_only_a_forward_has_a_residual(check, op):
    assert check(op, residual=True)
    with pytest.raises(Unsupported, match="no fused residual add"):
        check(f"{op}_backward", residual=True)


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"rstd": True}),
        ("rmsnorm", {"quant": "static", "residual": True, **FP8}),
        ("layernorm", {"quant": "static", **FP8}),
        ("matmul", {}),
        ("matmul", {"linear": True}),
        ("attention", {}),
        ("attention", {"causal": False}),
    ],
)
def test_the_other_graphs(check, op, params):
    assert check(op, **params)


@pytest.mark.parametrize(
    ("op", "options", "reason"),
    [
        ("rmsnorm", {"width": 1}, "no engine for this graph: no plan for one column"),
        ("rmsnorm", {"weight_offset": 2}, "only weight_offset=1"),
        ("rmsnorm", {"quant": "dynamic", **FP8}, "dynamic fp8"),
        ("matmul", {"dtype": "float32"}, "--precision tf32"),
    ],
)
def test_what_it_lacks_is_unsupported(check, op, options, reason):
    with pytest.raises(Unsupported, match=reason):
        check(op, **options)


def test_another_module_of_that_name_is_unavailable(monkeypatch):
    install(monkeypatch, "cudnn")
    with pytest.raises(Unavailable, match="not NVIDIA's"):
        find_backend("cudnn").import_library()
