import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.library_cases import FP8, WIDE_WEIGHT
from tests.support.stand_ins import held_in, install, normalise, quantise, unpacked
from xbench.backends.registry import find_backend

STATIC, GROUP = {"quant": "static", **FP8}, {"quant": "group", "residual": True, **FP8}


def rmsnorm(input, weight, eps, out, enable_pdl, **_):
    assert enable_pdl is None
    return out.copy_(normalise(input, weight, eps)[0])


def fused_add_rmsnorm(input, residual, weight, eps, enable_pdl):
    assert enable_pdl is None
    y, h, _ = normalise(input, weight, eps, residual=residual)
    input.copy_(y)
    residual.copy_(h)


def gemma_rmsnorm(weight, **others):
    return rmsnorm(weight=weight.float() + 1, **others)


def gemma_fused_add_rmsnorm(weight, **others):
    fused_add_rmsnorm(weight=weight.float() + 1, **others)


def rmsnorm_quant(out, input, weight, scale, eps, **_):
    quantise(out, normalise(input, weight, eps)[0], scale)


def fused_add_rmsnorm_quant(out, input, residual, weight, scale, eps, **_):
    y, h, _ = normalise(input, weight, eps, residual=residual)
    residual.copy_(h)
    quantise(out, y, scale)


def layernorm(input, gemma, beta, eps):
    assert (input.dtype, gemma.dtype, beta.dtype) == (torch.bfloat16, *[torch.float32] * 2)
    return normalise(input, gemma, eps, beta)[0].to(input.dtype)


# These two are newer than 0.6.8. Their parameters are those of 0.7.8, whose wheel is 107 MB.
def layernorm_quant(out, input, gemma, beta, scale, eps=1e-6, enable_pdl=None):
    quantise(out, normalise(input, gemma, eps, beta)[0], scale)


def fused_add_rmsnorm_fp8_block_quant(
    out, block_scale, normed_out, input, residual, weight, eps=1e-6, enable_pdl=None
):
    rows, width = input.shape
    assert block_scale.shape == (width // 128, -(-rows // 4) * 4) and block_scale.is_contiguous()
    y, h, _ = normalise(input, weight, eps, residual=residual)
    residual.copy_(h)
    groups = normed_out.copy_(y).float().view(rows, -1, 128)
    scales = block_scale.T[:rows].copy_(groups.abs().amax(-1).clamp_min(1e-4) / 448)
    quantise(out, groups, scales[..., None])


def softmax(logits, temperature, enable_pdl, **_):
    assert temperature is None and enable_pdl is None
    return logits.float().softmax(1)


def silu_and_mul(input, **_):
    return stand_ins.gated(input)


def apply_rope_with_cos_sin_cache_inplace(positions, query, key, head_size, cos_sin_cache, is_neox):
    assert cos_sin_cache.dtype == torch.float32
    for each in (query, key):
        heads = each.view(len(each), -1, head_size)
        tables = cos_sin_cache[positions, None].chunk(2, -1)
        heads.copy_(stand_ins.rotated(heads, *tables, not is_neox))


def single_prefill_with_kv_cache(q, k, v, causal, kv_layout, **_):
    assert kv_layout == "NHD" and q.dim() == 3
    return stand_ins.attend(q, k, v, causal)


@pytest.fixture(autouse=True)
def norms(monkeypatch):
    folder = unpacked("flashinfer-python-0.6.8") / "flashinfer"
    for name, function in (
        ("sampling", softmax),
        ("activation", silu_and_mul),
        ("rope", apply_rope_with_cos_sin_cache_inplace),
        ("prefill", single_prefill_with_kv_cache),
    ):
        install(monkeypatch, f"flashinfer.{name}", **held_in(folder / f"{name}.py", function))
    held = held_in(
        folder / "norm/__init__.py",
        *(rmsnorm, fused_add_rmsnorm, gemma_rmsnorm, gemma_fused_add_rmsnorm),
        *(rmsnorm_quant, fused_add_rmsnorm_quant, layernorm),
    )
    newer = {each.__name__: each for each in (layernorm_quant, fused_add_rmsnorm_fp8_block_quant)}
    return install(monkeypatch, "flashinfer.norm", **held, **newer)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("rmsnorm", {}),
        ("rmsnorm", {"dtype": "bfloat16", "residual": True}),
        ("rmsnorm", {"weight_offset": 1, "row_stride": 384}),
        ("rmsnorm", {"weight_offset": 1, "row_stride": 384, "residual": True}),
        ("rmsnorm", STATIC),
        ("rmsnorm", {"residual": True, **STATIC}),
        ("rmsnorm", {"width": 512, **GROUP}),
        ("layernorm", {"dtype": "bfloat16", **WIDE_WEIGHT}),
        ("layernorm", {"dtype": "bfloat16", **WIDE_WEIGHT, **STATIC}),
        ("softmax", {"dtype": "float32"}),
        ("silu_and_mul", {}),
        ("rope", {}),
        ("rope", {"interleaved": True}),
        ("attention", {}),
        ("attention", {"causal": False}),
    ],
)
def test_calls_fit_its_signatures_and_outputs_pass(op, options):
    assert jobs.check_small("flashinfer", op, **options)


def test_its_padded_scales_are_cut_to_the_rows():
    assert jobs.check("flashinfer", "rmsnorm", (5, 256), "bfloat16", **GROUP)


@pytest.mark.parametrize(
    ("op", "options", "reason"),
    [
        ("rmsnorm", {"dtype": "float32"}, "only float16"),
        ("rmsnorm", {"rstd": True}, "rstd"),
        ("rmsnorm", {"quant": "dynamic"}, "int8"),
        ("rmsnorm", {"quant": "static"}, "static int8"),
        ("rmsnorm", {"weight_offset": 2}, "only weight_offset=1"),
        ("rmsnorm", {"weight_offset": 1, **STATIC}, "has no static fp8"),
        ("rmsnorm", {"row_stride": 132}, "multiple of 8"),
        ("rmsnorm", GROUP, "multiple of 256"),
        ("rmsnorm", {**GROUP, "group": 64}, "group=64"),
        ("rmsnorm", {**GROUP, "residual": False}, "after a residual"),
        ("layernorm", {"dtype": "bfloat16"}, "--weight-dtype float32"),
        ("softmax", {}, "float32"),
        ("softmax", {"dtype": "float32", "axis": 0}, "axis"),
        ("rope", {"heads": 1}, "two heads"),
        ("attention", {"head_dim": 96}, "head_dim=64, 128, 256"),
    ],
)
def test_what_it_lacks_is_unsupported(op, options, reason):
    assert reason in jobs.refusal_of_small("flashinfer", op, **options)


def test_what_only_a_newer_release_has_is_unsupported(norms):
    del norms.fused_add_rmsnorm_fp8_block_quant
    assert "This release" in jobs.refusal_of_small("flashinfer", "rmsnorm", width=256, **GROUP)


def test_its_first_call_is_announced_as_a_build():
    announced, job = [], jobs.cpu_job("softmax", (2, 8), "float32")
    job.context.announce_build = announced.append
    launch = find_backend("flashinfer").kernel(job).bind({"x": torch.ones(2, 8)})
    launch()
    launch()
    assert [bool(text) for text in announced] == [True, False]
