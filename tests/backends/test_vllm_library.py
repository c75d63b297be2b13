"""vLLM without its layers: stand-ins behind the schemas that its real kernel library holds."""

import functools
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.library_cases import FP8, WIDE_WEIGHT
from tests.support.stand_ins import normalise, quantise, unpacked
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable

FILE = "vllm/_C_stable_libtorch.abi3.so"


def _normalised(input, weight, epsilon, residual=None, **_):
    assert weight.dtype == input.dtype
    y, h, _ = normalise(input, weight, epsilon, residual=residual)
    if residual is not None:
        residual.copy_(h)
    return y.to(input.dtype).float()


def _with_own_scales(result, scale, group_size=None, is_scale_transposed=False, **given):
    assert not is_scale_transposed and given["scale_ub"] is None
    groups = _normalised(**given).unflatten(-1, (-1, group_size or result.shape[-1]))
    largest, floor = (127, 2**-23) if result.dtype == torch.int8 else (448, 1 / (448 * 512))
    scale.copy_((groups.abs().amax(-1) / largest).clamp_min(floor))
    quantise(result, groups, scale[..., None])


def _with_given_scale(result, scale, **given):
    assert result.dtype == torch.float8_e4m3fn
    quantise(result, _normalised(**given), scale)


def _rotary(positions, query, key, head_size, cos_sin_cache, is_neox, **_):
    assert key is None and cos_sin_cache.dtype == query.dtype and head_size == query.shape[-1]
    tables = cos_sin_cache[positions, None].chunk(2, -1)
    query.copy_(stand_ins.rotated(query, *tables, not is_neox))


OPERATORS = {
    "rms_norm": lambda result, **given: result.copy_(_normalised(**given)),
    "fused_add_rms_norm": lambda **given: given["input"].copy_(_normalised(**given)),
    "rms_norm_static_fp8_quant": _with_given_scale,
    "fused_add_rms_norm_static_fp8_quant": _with_given_scale,
    "rms_norm_dynamic_per_token_quant": _with_own_scales,
    "rms_norm_per_block_quant": _with_own_scales,
    "silu_and_mul": lambda result, input: result.copy_(stand_ins.gated(input)),
    "rotary_embedding": _rotary,
}


@functools.cache
def schemas():
    binary = (unpacked("vllm-0.35.0") / FILE).read_bytes()
    starts = (binary.index(f"\0{name}(Tensor".encode()) + 1 for name in OPERATORS)
    return [binary[at : binary.index(0, at)].decode() for at in starts]


def by_name(schema, behaviour, *values):
    names = (each.name for each in torch._C.parse_schema(schema).arguments)
    behaviour(**dict(zip(names, values, strict=False)))


@pytest.fixture(autouse=True)
def package(monkeypatch, tmp_path):
    """A package whose Python fails to import, as it does beside another release of PyTorch."""
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").write_text("raise ImportError('built for another torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "vllm", raising=False)
    with torch.library._scoped_library("_C", "DEF") as library:
        for schema in schemas():
            name = library.define(schema)
            library.impl(name, functools.partial(by_name, schema, OPERATORS[name]), "CPU")
        yield tmp_path


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"row_stride": 384},
        {"quant": "static", **FP8},
        {"quant": "dynamic"},
        {"quant": "dynamic", "row_stride": 384, **FP8},
        {"quant": "group", **FP8},
        {"quant": "group", "group": 64},
    ],
)
def test_rmsnorm_fits_the_schemas_and_passes(params, residual):
    assert jobs.check_small("vllm", "rmsnorm", dtype="bfloat16", residual=residual, **params)


@pytest.mark.parametrize(
    ("op", "params"),
    [("rmsnorm", {}), ("silu_and_mul", {}), ("rope", {}), ("rope", {"interleaved": True})],
)
def test_each_op_passes_and_the_row_says_that_no_layer_ran(op, params):
    assert jobs.check_small("vllm", op, **params)
    source, *extra_work = jobs.small_kernel("vllm", op, **params).implementation.split(", ")
    assert (source, bool(extra_work)) == ("kernel library", op == "rope")


@pytest.mark.parametrize(
    ("op", "params", "reason"),
    [
        ("rmsnorm", {"quant": "static"}, "static int8"),
        ("rmsnorm", {"quant": "group", "group": 32}, "group=64, 128"),
        ("rmsnorm", {"row_stride": 130}, "multiple of 8"),
        ("rmsnorm", WIDE_WEIGHT, "float32 weights"),
        ("attention", {}, "another torch"),
    ],
)
def test_what_it_lacks_is_unsupported(op, params, reason):
    assert reason in jobs.refusal_of_small("vllm", op, **params)


def open_on_a_gpu(monkeypatch):
    context, gpu = jobs.context(), SimpleNamespace(torch_device=torch.device("cuda"))
    monkeypatch.setattr(context.devices, "chosen", lambda *vendors: gpu)
    assert find_backend("vllm").device(context) is gpu
    return find_backend("vllm").software(context)


def test_the_library_is_loaded_from_the_package_and_the_report_says_why(monkeypatch, package):
    loaded = []
    (package / FILE).touch()
    monkeypatch.setattr(type(torch.ops), "load_library", lambda _, path: loaded.append(path))
    assert "another torch" in open_on_a_gpu(monkeypatch)["vllm layers"]
    assert loaded == [str(package / FILE)]


def test_without_a_library_that_loads_it_is_unavailable_with_each_cause(monkeypatch, package):
    with pytest.raises(Unavailable, match=r"another torch\.?$"):
        open_on_a_gpu(monkeypatch)
    (package / FILE).touch()
    with pytest.raises(Unavailable, match=r"another torch.* too: .*too short"):
        open_on_a_gpu(monkeypatch)
