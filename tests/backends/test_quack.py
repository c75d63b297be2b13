import pytest

from tests.support import jobs
from tests.support.stand_ins import definitions, held_to, install, normalise, signature, unpacked
from xbench.backends.registry import find_backend

OLD, NEW = "0.2.2", "0.6.5"


def rmsnorm_fwd(x, weight, residual, eps, store_rstd, **_):
    y, h, rstd = normalise(x, weight, eps, residual=residual)
    return y.to(x.dtype), h.to(x.dtype), rstd if store_rstd else None


def layernorm_fwd(x, weight, bias, eps, **_):
    return normalise(x, weight, eps, bias)[0]


def softmax_fwd(x):
    return x.float().softmax(1).to(x.dtype)


@pytest.fixture
def release(request, monkeypatch):
    folder = unpacked(f"quack-kernels-{request.param}") / "quack"
    install(monkeypatch, "quack", __version__=request.param)
    for name, functions in (("rmsnorm", (rmsnorm_fwd, layernorm_fwd)), ("softmax", (softmax_fwd,))):
        path = folder / f"{name}.py"
        present = {f.__name__: f for f in functions if f.__name__ in definitions(path)}
        held = {key: held_to(signature(path, key), f) for key, f in present.items()}
        install(monkeypatch, f"quack.{name}", **held)


@pytest.mark.parametrize("release", [OLD, NEW], indirect=True)
@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"eps": 1e-3}),
        ("rmsnorm", {"residual": True}),
        ("rmsnorm", {"residual": True, "rstd": True}),
        ("rmsnorm", {"rstd": True}),
        ("softmax", {}),
    ],
)
def test_calls_fit_its_signatures_and_outputs_pass(release, op, params):
    assert jobs.check("quack", op, (2, 4, 64), "bfloat16", **params)


@pytest.mark.parametrize("release", [NEW], indirect=True)
def test_the_current_release_has_a_float32_layernorm_of_any_width(release):
    assert jobs.check("quack", "layernorm", (2, 4, 63), "float32", eps=1e-3)


@pytest.mark.parametrize(
    ("release", "op", "shape", "params", "reason"),
    [
        (OLD, "layernorm", (2, 8), {}, "no bias"),
        (NEW, "layernorm", (2, 8), {}, "float32"),
        (OLD, "rmsnorm", (2, 12), {}, "multiple of 8"),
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
