"""The backend's calls go through torch_npu's real schemas, to a stand-in for each operator."""

import itertools
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.torch_npu_source import schema, shape_function
from xbench.errors import Unsupported, Wrong


def npu_rms_norm(x, gamma, epsilon=1e-6):
    rstd = (x.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(x.dtype), rstd


def npu_add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    return *npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2


def npu_add_layer_norm(x1, x2, gamma, beta, epsilon=1e-5, additional_output=False):
    h = x1 + x2
    y, mean, rstd = torch.native_layer_norm(h.float(), gamma.shape, None, None, epsilon)
    return (y * gamma + beta).to(h.dtype), mean, rstd, h if additional_output else h * torch.nan


def npu_dynamic_quant(x, smooth_scales=None):
    assert x.dtype in (torch.float16, torch.bfloat16)
    assert smooth_scales is None or smooth_scales.dtype == x.dtype
    v = x.float() if smooth_scales is None else x.float() * smooth_scales
    scale = v.abs().amax(-1) / 127
    return (v / scale[..., None]).nan_to_num().round().to(torch.int8), scale


def npu_add_rms_norm_dynamic_quant(x1, x2, gamma, smooth_scale1=None, epsilon=1e-6):
    v, _, h = npu_add_rms_norm(x1, x2, gamma, epsilon)
    y, scale = npu_dynamic_quant(v, smooth_scale1)
    return y, y.new_empty(0), h, scale, scale.new_empty(0)


def npu_gemma_rms_norm(x, gamma, epsilon=1e-6):
    return npu_rms_norm(x, gamma.float() + 1, epsilon)


def npu_rms_norm_backward(dy, x, gamma, rstd):
    assert rstd.shape == (*x.shape[:-1], 1)
    dx, dgamma, _ = stand_ins.norm_gradients(x, gamma, dy, rstd[:, 0])
    return dx.to(x.dtype), dgamma


def npu_swiglu(x):
    return stand_ins.gated(x)


def npu_swiglu_backward(grad_output, x):
    gate, up = x.float().chunk(2, -1)
    sigmoid = gate.sigmoid()
    slopes = [up * sigmoid * (1 + gate * (1 - sigmoid)), gate * sigmoid]
    return torch.cat([grad_output * each for each in slopes], -1).to(x.dtype)


def npu_rotary_mul(x, r1, r2, rotary_mode="half"):
    assert r1.shape == r2.shape == (1, x.shape[1], 1, x.shape[3])
    zero, one = torch.zeros(()), torch.ones(())
    quarter_turned = stand_ins.rotated(x, zero, one, rotary_mode == "interleave")
    return (r1.float() * x + r2 * quarter_turned).to(x.dtype)


def npu_fusion_attention(q, k, v, heads, layout, pse=None, padding=None, mask=None, scale=1, *rest):
    assert (heads, layout) == (q.shape[1], "BNSD")
    # The mask marks what is hidden. The last of the rest is then sparse_mode.
    assert mask is None or (rest[-1], mask.shape, mask[0, 1], mask[0, 0]) == (2, (2048, 2048), 1, 0)
    y = stand_ins.attend(q, k, v, mask is not None, scale, tokens_first=False)
    return y, *[y.new_empty(0)] * 3, 0, 0, 0


PLACEHOLDER_ENTRIES = [
    npu_gemma_rms_norm,
    npu_rms_norm_backward,
    npu_swiglu,
    npu_swiglu_backward,
    npu_rotary_mul,
    npu_fusion_attention,
    npu_rms_norm,
    npu_add_rms_norm,
    npu_add_layer_norm,
    npu_dynamic_quant,
    npu_add_rms_norm_dynamic_quant,
]


def kinds(outputs):
    tensors = outputs if isinstance(outputs, tuple) else [outputs]
    return [(each.shape, each.dtype) for each in tensors]


@pytest.fixture
def npu(monkeypatch):
    """PyTorch's dispatcher binds each call to the schema, as it does in the real package."""
    package = SimpleNamespace(calls=[])

    def held_to_real_shapes(stand_in):
        def operator(*args, **keywords):
            package.calls.append(stand_in.__name__)
            outputs = stand_in(*args, **keywords)
            # That one's rule needs the rest of the package.
            if stand_in is not npu_fusion_attention:
                assert kinds(outputs) == kinds(shape_function(stand_in.__name__)(*args, **keywords))
            return outputs

        return operator

    with torch.library._scoped_library("stand_in_npu", "DEF") as library:
        for stand_in in PLACEHOLDER_ENTRIES:
            name = library.define(schema(stand_in.__name__))
            library.impl(name, held_to_real_shapes(stand_in), "CompositeImplicitAutograd")
            setattr(package, name, getattr(torch.ops.stand_in_npu, name))
        monkeypatch.setitem(sys.modules, "torch_npu", package)
        yield package


FORMS = list(itertools.product([False, True], ["none", "dynamic", "smooth"]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("residual", "quant"), FORMS)
@pytest.mark.parametrize("rstd", [False, True])
def test_rmsnorm(npu, dtype, residual, quant, rstd):
    params = {"residual": residual, "quant": quant, "rstd": rstd, "eps": 1e-3}
    jobs.check("torch_npu", "rmsnorm", (2, 33, 257), dtype, **params)
    expected = {"npu_add_rms_norm" if residual else "npu_rms_norm"}
    if quant != "none":
        expected.add("npu_dynamic_quant")
        if residual and not rstd:
            expected = {"npu_add_rms_norm_dynamic_quant"}
    assert set(npu.calls) == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("residual", "quant"), FORMS[1:])
def test_layernorm(npu, dtype, residual, quant):
    params = {"residual": residual, "quant": quant, "eps": 1e-3}
    jobs.check("torch_npu", "layernorm", (2, 33, 257), dtype, **params)
    assert ("npu_add_layer_norm" in npu.calls) == residual


@pytest.mark.parametrize(
    ("op", "params", "called"),
    [
        ("rmsnorm", {"weight_offset": 1, "rstd": True}, "npu_gemma_rms_norm"),
        ("rmsnorm_backward", {}, "npu_rms_norm_backward"),
        ("layernorm_backward", {"residual": True, "dtype": "float32"}, "npu_add_layer_norm"),
        ("silu_and_mul", {}, "npu_swiglu"),
        ("silu_and_mul_backward", {}, "npu_swiglu_backward"),
        ("rope", {}, "npu_rotary_mul"),
        ("rope", {"interleaved": True}, "npu_rotary_mul"),
        ("attention", {"causal": False}, "npu_fusion_attention"),
        ("attention_backward", {}, "npu_fusion_attention"),
    ],
)
def test_the_other_forms_and_ops(npu, op, params, called):
    jobs.check_small("torch_npu", op, **params)
    assert set(npu.calls) == {called}


def test_a_release_without_the_fully_fused_operator(npu):
    del npu.npu_add_rms_norm_dynamic_quant
    jobs.check("torch_npu", "rmsnorm", (5, 64), "float16", residual=True, quant="smooth")
    assert set(npu.calls) == {"npu_add_rms_norm", "npu_dynamic_quant"}


def test_the_checker_would_see_outputs_taken_in_the_wrong_order(npu):
    sound = npu.npu_add_rms_norm
    npu.npu_add_rms_norm = lambda *args, **keywords: sound(*args, **keywords)[::-1]
    with pytest.raises(Wrong):
        jobs.check("torch_npu", "rmsnorm", (5, 64), "float32", residual=True)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "params", "words"),
    [
        ("rmsnorm", (2, 8), "float32", {"quant": "dynamic"}, "only float16 and bfloat16"),
        ("rmsnorm", (8,), "float16", {}, "2 to 8 axes"),
        ("rmsnorm", (0, 8), "float16", {}, "at least one row"),
        ("layernorm", (2, 8), "float16", {}, "use the backend torch"),
        ("rmsnorm", (2, 8), "float16", {"weight_offset": 1, "residual": True}, "residual"),
        ("softmax", (2, 8), "float16", {}, "It has no softmax"),
    ],
)
def test_what_it_lacks_is_unsupported(npu, op, shape, dtype, params, words):
    with pytest.raises(Unsupported, match=words):
        jobs.check("torch_npu", op, shape, dtype, **params)
