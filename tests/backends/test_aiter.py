import functools
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.library_cases import FP8
from tests.support.stand_ins import (
    definitions,
    held_in,
    held_to,
    install,
    normalise,
    signature,
    unpacked,
)
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable, Wrong
from xbench.ops.builtin.quantise import TRUNCATES

ASM_FORM = {"residual": True, "quant": "smooth"}


def any_form(narrow, input, weight, **given):
    """All its norms name their arguments alike."""
    epsilon = given["epsilon"] if "epsilon" in given else given["eps"]
    y, h, _ = normalise(input, weight, epsilon, given.get("bias"), given.get("residual_in"))
    if "out" not in given:
        return y.to(input.dtype)
    if "residual_out" in given:
        given["residual_out"].copy_(h)
    if "yscale" in given:
        y = y * given.get("xscale", 1)
        is_int8 = given["out"].dtype == torch.int8
        y = y / given["yscale"].copy_(y.abs().amax(-1, keepdim=True) / (127 if is_int8 else 448))
        y = narrow(y) if is_int8 else y
    given["out"].copy_(y)
    return None


def silu_and_mul(out, input):
    out.copy_(stand_ins.gated(input))


def rope_cached_fwd(input, cos, sin, rotate_style, reuse_freqs_front_part, **_):
    assert reuse_freqs_front_part and cos.shape == (len(input), 1, 1, input.shape[3] // 2)
    return stand_ins.rotated(input, cos, sin, rotate_style == 1).to(input.dtype)


def flash_attn_func(q, k, v, causal, return_lse, **_):
    assert return_lse or not q.requires_grad
    y = stand_ins.attend(q, k, v, causal)
    return (y, None) if return_lse else y


def mm(self, inp, weights, **_):
    assert weights.is_contiguous()
    return (inp.float() @ weights.float().T).to(inp.dtype)


def install_aiter(monkeypatch, narrow=torch.trunc, triton="aiter.ops.triton.norm", **more):
    ops = unpacked("amd-aiter-0.1.7.post2.dev18") / "aiter" / "ops"

    def functions(path):
        names = [name for name in definitions(path) if name.startswith(("layer", "rms"))]
        behaviour = functools.partial(any_form, narrow)
        return {name: held_to(signature(path, name), behaviour) for name in names}

    compiled = {**functions(ops / "norm.py"), **functions(ops / "rmsnorm.py")}
    install(monkeypatch, triton, **functions(ops / "triton" / "norm.py"))
    rmsnorm = functions(ops / "triton" / "rmsnorm.py")
    install(monkeypatch, triton.removesuffix("norm") + "rmsnorm", **rmsnorm)
    others = {"activation": silu_and_mul, "rope": rope_cached_fwd, "mha": flash_attn_func}
    for module, function in others.items():
        compiled |= held_in(ops / f"{module}.py", function)
    held = held_to(signature(ops.parent / "tuned_gemm.py", "TunedGemm", "mm"), mm)
    install(monkeypatch, "aiter.tuned_gemm", tgemm=type("TunedGemm", (), {"mm": held})())
    return install(monkeypatch, "aiter", **compiled, **more)


def pretend_gpu(monkeypatch, name):
    properties = SimpleNamespace(gcnArchName=name)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)


@pytest.mark.parametrize("op", ["layernorm", "rmsnorm"])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("quant", ["none", "dynamic", "smooth"])
def test_calls_fit_its_signatures_and_outputs_pass(monkeypatch, op, residual, quant):
    install_aiter(monkeypatch)
    assert jobs.check("aiter", op, (2, 4, 256), "float16", residual=residual, quant=quant, eps=1e-3)


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"quant": "dynamic", "residual": True, **FP8}),
        ("layernorm", {"quant": "smooth", "row_stride": 384, **FP8}),
        ("rmsnorm", {"row_stride": 384}),
        ("rmsnorm_backward", {}),
        ("layernorm_backward", {}),
        ("silu_and_mul", {}),
        ("rope", {}),
        ("rope", {"interleaved": True}),
        ("attention", {}),
        ("attention_backward", {"causal": False}),
        ("matmul", {"linear": True}),
    ],
)
def test_the_other_forms_and_ops(monkeypatch, op, params):
    install_aiter(monkeypatch)
    assert jobs.check_small("aiter", op, **params)


def test_dynamic_layernorm_comes_from_triton_and_the_report_says_so(monkeypatch):
    install_aiter(monkeypatch, triton="aiter.ops.triton.normalization.norm")
    assert jobs.check("aiter", "layernorm", (2, 9000), "float32", quant="dynamic")
    assert "Triton" in find_backend("aiter").software(jobs.context()).values()


def test_the_habit_is_a_different_check_and_not_a_wider_one(monkeypatch):
    install_aiter(monkeypatch, narrow=torch.round)
    with pytest.raises(Wrong):
        jobs.check("aiter", "layernorm", (8, 256), "float16", quant="smooth")


@pytest.mark.parametrize(
    ("op", "width", "quant", "truncates"),
    [
        ("layernorm", 64, "none", False),
        ("layernorm", 64, "smooth", True),
        ("rmsnorm", 64, "smooth", False),
        ("rmsnorm", 8192, "dynamic", True),
        ("rmsnorm", 8200, "dynamic", False),
    ],
)
def test_only_the_paths_that_truncate_declare_it(monkeypatch, op, width, quant, truncates):
    install_aiter(monkeypatch, rms_norm_opus=object())
    case = jobs.cpu_job(op, (2, width), "float16", quant=quant).case
    assert (TRUNCATES in find_backend("aiter").habits_for(case)) is truncates


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "params", "reason"),
    [
        ("layernorm", (2, 8), "float32", {}, "only float16"),
        ("layernorm", (2, 8200), "float16", {"quant": "smooth"}, "8192"),
        ("rmsnorm", (2, 8), "float16", {"rstd": True}, "rstd"),
        ("rmsnorm", (0, 8), "float16", {}, "one row"),
        ("rmsnorm_backward", (2, 8), "float16", {"residual": True}, "residual"),
        ("matmul", (), "float16", {}, "--linear"),
    ],
)
def test_what_it_lacks_is_unsupported(monkeypatch, op, shape, dtype, params, reason):
    install_aiter(monkeypatch)
    assert reason in jobs.refusal("aiter", op, shape, dtype, **params)


def test_the_unrelated_package_of_the_same_name_is_unavailable(monkeypatch):
    install(monkeypatch, "aiter")
    with pytest.raises(Unavailable, match="unrelated"):
        find_backend("aiter").import_library()


def test_an_import_that_fails_without_rocm_is_unavailable_with_its_cause(monkeypatch, tmp_path):
    (tmp_path / "aiter.py").write_text("raise RuntimeError('no ROCm here')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "aiter", raising=False)
    with pytest.raises(Unavailable, match="no ROCm here"):
        find_backend("aiter").import_library()


def test_asm_calls_the_assembly_kernel(monkeypatch):
    del install_aiter(monkeypatch).layernorm2d_fwd_with_add_smoothquant
    pretend_gpu(monkeypatch, "gfx942:sramecc+:xnack-")
    assert jobs.check("aiter_asm", "layernorm", (2, 8192), "bfloat16", **ASM_FORM)


@pytest.mark.parametrize(
    ("shape", "dtype", "params", "reason"),
    [
        ((2, 8192), "bfloat16", {"residual": True}, "one form"),
        ((3, 8192), "bfloat16", ASM_FORM, "even"),
        ((2, 4096), "bfloat16", ASM_FORM, "8192"),
        ((2, 8192), "float16", ASM_FORM, "bfloat16"),
        ((2, 8192), "bfloat16", ASM_FORM, "this GPU is gfx90a"),
    ],
)
def test_asm_is_unsupported_outside_its_shapes(monkeypatch, shape, dtype, params, reason):
    install_aiter(monkeypatch)
    pretend_gpu(monkeypatch, "gfx90a")
    assert reason in jobs.refusal("aiter_asm", "layernorm", shape, dtype, **params)


def test_asm_is_unavailable_in_releases_that_dropped_it(monkeypatch):
    del install_aiter(monkeypatch).layernorm2d_with_add_smoothquant_asm
    with pytest.raises(Unavailable, match=r"before 0\.1\.12"):
        find_backend("aiter_asm").import_library()


def test_only_the_import_and_the_first_call_are_announced_as_builds(monkeypatch):
    events = []
    aiter = install_aiter(monkeypatch)
    rms_norm = aiter.rms_norm
    aiter.rms_norm = lambda *arguments: events.append("call") or rms_norm(*arguments)
    job, backend = jobs.cpu_job("rmsnorm", (2, 8), "float16"), find_backend("aiter")
    job.context.announce_build = lambda text: events.append("build" if text else "end")
    monkeypatch.setattr(job.context.devices, "of", lambda vendor: job.device)
    monkeypatch.setattr(type(backend), "import_library", lambda self: events.append("import"))
    backend.device(job.context)
    operands = {"x": torch.ones(2, 8), "weight": torch.ones(8)}
    kernel = backend.kernel(job)
    kernel.bind(operands)()
    kernel.bind(operands)()
    assert events == ["build", "import", "end", "build", "call", "end", "call"]
