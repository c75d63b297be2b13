import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.library_cases import WIDE_WEIGHT
from tests.support.stand_ins import held_in, install, norm_gradients, normalise, unpacked
from xbench.backends.registry import find_backend

OLD, NEW = "0.2.2", "0.6.5"


def rmsnorm_fwd(x, weight, residual, eps, store_rstd, weight_offset=0, **_):
    y, h, rstd = normalise(x, weight.float() + weight_offset, eps, residual=residual)
    return y.to(x.dtype), h.to(x.dtype), rstd if store_rstd else None


def rmsnorm_bwd(x, weight, dout, rstd, dresidual_out, weight_offset=0, **_):
    dx, dw, _ = norm_gradients(x, weight.float() + weight_offset, dout, rstd)
    dx = dx if dresidual_out is None else dx + dresidual_out
    return dx.to(x.dtype), dw.to(weight.dtype), None, None


def layernorm_fwd(x, weight, bias, eps, **_):
    assert weight.dtype == bias.dtype == torch.float32
    return normalise(x, weight, eps, bias)[0].to(x.dtype)


def layernorm_bwd(x, weight, dout, rstd, mean, **_):
    dx, dw, db = norm_gradients(x, weight, dout, rstd, mean)
    return dx.to(x.dtype), dw.to(weight.dtype), db.to(weight.dtype)


def softmax(x):
    return x.float().softmax(1).to(x.dtype)


def softmax_fwd(x):
    return softmax(x.detach())


def cross_entropy(x, target, ignore_index, reduction, **_):
    options = {"ignore_index": ignore_index, "reduction": reduction}
    return torch.nn.functional.cross_entropy(x.float(), target, **options)


def cross_entropy_fwd(x, target, ignore_index, **_):
    return cross_entropy(x.detach(), target, ignore_index, "none")


def apply_rotary(x, cos, sin, interleaved, **_):
    assert x.dim() == 4 and cos.dim() == 2
    return stand_ins.rotated(x, cos[:, None], sin[:, None], interleaved).to(x.dtype)


def gemm(A, B, **_):
    return (A.float() @ B.float()).to(A.dtype)


@pytest.fixture
def release(request, monkeypatch):
    folder = unpacked(f"quack-kernels-{request.param}") / "quack"
    install(monkeypatch, "quack", __version__=request.param, __path__=[])
    for name, *functions in (
        ("rmsnorm", rmsnorm_fwd, rmsnorm_bwd, layernorm_fwd, layernorm_bwd),
        ("softmax", softmax, softmax_fwd),
        ("cross_entropy", cross_entropy, cross_entropy_fwd),
        ("rotary", apply_rotary),
        ("gemm_interface", gemm),
    ):
        if (path := folder / f"{name}.py").exists():
            install(monkeypatch, f"quack.{name}", **held_in(path, *functions))


@pytest.mark.parametrize("release", [OLD, NEW], indirect=True)
@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"eps": 1e-3}),
        ("rmsnorm", {"residual": True}),
        ("rmsnorm", {"residual": True, "rstd": True}),
        ("rmsnorm", {"rstd": True}),
        ("rmsnorm", {"row_stride": 384, **WIDE_WEIGHT}),
        ("rmsnorm_backward", {"row_stride": 384, **WIDE_WEIGHT}),
        ("softmax", {}),
        ("softmax_backward", {}),
        ("cross_entropy", {}),
        ("cross_entropy_backward", {}),
        ("matmul", {"linear": True}),
    ],
)
def test_calls_fit_its_signatures_and_outputs_pass(release, op, params):
    assert jobs.check_small("quack", op, dtype="bfloat16", **params)


@pytest.mark.parametrize("release", [NEW], indirect=True)
@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"weight_offset": 1}),
        ("rmsnorm_backward", {"weight_offset": 1, "residual": True}),
        ("layernorm", WIDE_WEIGHT),
        ("layernorm_backward", {}),
        ("rope", {}),
        ("rope", {"interleaved": True}),
    ],
)
def test_what_the_current_release_adds(release, op, params):
    assert jobs.check_small("quack", op, **params)


@pytest.mark.parametrize("release", [NEW], indirect=True)
def test_the_current_release_has_a_float32_layernorm_of_any_width(release):
    assert jobs.check("quack", "layernorm", (2, 4, 63), "float32", eps=1e-3)


@pytest.mark.parametrize(
    ("release", "op", "shape", "params", "reason"),
    [
        (OLD, "layernorm", (2, 8), {}, "no bias"),
        (OLD, "layernorm_backward", (2, 8), {}, "no layernorm_bwd"),
        (OLD, "rmsnorm", (2, 8), {"weight_offset": 1}, "upgrade"),
        (OLD, "rmsnorm_backward", (2, 8), {"residual": True}, "not to grad_x"),
        (OLD, "rope", (), {}, "no apply_rotary"),
        (NEW, "rmsnorm", (2, 8), {"row_stride": 9}, "multiple of 8"),
        (NEW, "layernorm", (2, 8), {}, "float32"),
        (OLD, "rmsnorm", (2, 12), {}, "multiple of 8"),
        (NEW, "rmsnorm", (2, 63), {}, "multiple of 2"),
        (NEW, "layernorm_backward", (2, 63), {}, "multiple of 2"),
        (NEW, "softmax", (2, 12), {}, "multiple of 8"),
        (NEW, "softmax", (8, 8), {"axis": 0}, "axis"),
        (NEW, "rmsnorm", (2, 8), {"quant": "smooth"}, "int8"),
        (NEW, "rmsnorm", (0, 8), {}, "one row"),
        (NEW, "rmsnorm", (1, 2**19), {}, "at most"),
    ],
    indirect=["release"],
)
def test_what_it_lacks_is_unsupported(release, op, shape, params, reason):
    assert reason in jobs.refusal("quack", op, shape, "float16", **params)


@pytest.mark.parametrize("release", [NEW], indirect=True)
@pytest.mark.parametrize(
    ("capability", "op", "dtype", "params", "widest", "too_wide"),
    [
        (90, "rmsnorm", "float32", {"residual": True}, 28672, 28676),
        (90, "rmsnorm", "float32", {"residual": True}, 28672, 32768),
        # From here two blocks share a row.
        (90, "rmsnorm", "float32", {"residual": True, "rstd": True}, 57344, 65536),
        (100, "rmsnorm", "float32", {"residual": True}, 229376, 262144),
        (80, "softmax", "bfloat16", {}, 81920, 81928),
        (89, "layernorm", "float32", {}, 24576, 24580),
        (120, "rmsnorm", "float16", {"residual": True}, 196608, 262144),
        (120, "softmax", "float32", {}, 196608, 262144),
    ],
)
def test_a_row_must_fit_in_shared_memory(
    release, monkeypatch, capability, op, dtype, params, widest, too_wide
):
    monkeypatch.setattr(jobs.context().devices.of("cpu"), "capability", capability)
    assert find_backend("quack").kernel(jobs.cpu_job(op, (1, widest), dtype, **params))
    assert "KiB of shared memory" in jobs.refusal("quack", op, (1, too_wide), dtype, **params)
