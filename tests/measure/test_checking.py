"""The figures that the error bound is designed against."""

import pytest
import torch

from tests.support.kernels import DTYPES, reference_for
from xbench.errors import Wrong
from xbench.ops.bound import TRUNCATES_BFLOAT16
from xbench.ops.builtin.quantise import TRUNCATES, quantise

F = torch.nn.functional
HALVES = ["float16", "bfloat16"]


def truncated(values, dtype):
    nearest = values.to(dtype)
    too_far = nearest.float().abs() > values.abs()
    return (nearest.view(torch.int16) - too_far.to(torch.int16)).view(dtype)


def rmsnorm(inputs, eps=1e-6, summed=slice(None)):
    x = inputs["x"].float()
    mean_square = x[:, summed].square().sum(-1, keepdim=True) / x.shape[-1]
    return x * (mean_square + eps).rsqrt() * inputs["weight"].float()


def fails(reference, cause, **outputs):
    with pytest.raises(Wrong, match=cause):
        reference.check(outputs)


@pytest.mark.parametrize("dtype", HALVES)
def test_correct_rmsnorm_passes_and_truncating_fails(dtype):
    reference = reference_for("rmsnorm", (64, 4096), dtype)
    wide, kind = rmsnorm(reference.inputs), getattr(torch, dtype)
    error = reference.check({"y": wide.to(kind)})["y"]
    assert 0.4 < error.worst_share < 0.55
    assert abs(error.bias_share) < 0.3
    fails(reference, r"bias of -0.3\d .*truncating", y=truncated(wide, kind))


def test_a_declared_habit_allows_truncating_only_to_bfloat16():
    habits = frozenset([TRUNCATES_BFLOAT16])
    reference = reference_for("rmsnorm", (64, 4096), "bfloat16", habits=habits)
    reference.check({"y": truncated(rmsnorm(reference.inputs), torch.bfloat16)})
    fails(reference, "bias", y=truncated(rmsnorm(reference.inputs) * 0.997, torch.bfloat16))
    half = reference_for("rmsnorm", (64, 4096), "float16", habits=habits)
    fails(half, "truncating", y=truncated(rmsnorm(half.inputs), torch.float16))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 64])
def test_the_inputs_expose_a_skipped_step(dtype, rows):
    reference = reference_for("rmsnorm", (rows, 8192), dtype)
    inputs, kind = reference.inputs, getattr(torch, dtype)
    fails(reference, "near eps", y=rmsnorm(inputs, eps=0).to(kind))
    fails(reference, "near eps", y=rmsnorm(inputs, eps=1e-5).to(kind))
    fails(reference, "y", y=rmsnorm(inputs, summed=slice(0, -8)).to(kind))
    fails(reference, "y", y=rmsnorm(inputs, summed=slice(1, None)).to(kind))
    fails(reference, "y", y=rmsnorm({**inputs, "weight": torch.ones(())}).to(kind))


@pytest.mark.parametrize(
    ("dtype", "width"), [("float16", 256), ("bfloat16", 256), ("float32", 8192)]
)
def test_a_variance_divided_by_n_minus_1_fails(dtype, width):
    reference = reference_for("layernorm", (64, width), dtype)
    x, weight, bias = (tensor.float() for tensor in reference.inputs.values())
    y = (x - x.mean(-1, keepdim=True)) * (x.var(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias
    fails(reference, "y", y=y.to(getattr(torch, dtype)))


def test_pytorchs_float32_passes_where_its_sums_are_worst():
    down = reference_for("softmax", (32768, 16), "float32", {"axis": 0})
    assert down.check({"y": down.inputs["x"].softmax(0)})["y"].worst_share < 0.7
    offset = reference_for("layernorm", (16, 4096), "float32")
    x, weight, bias = offset.inputs.values()
    x.copy_(torch.randn(x.shape, generator=torch.Generator().manual_seed(0)) + 100)
    assert offset.check({"y": F.layer_norm(x, (4096,), weight, bias)})["y"].worst_share < 0.5


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_probabilities_count(dtype):
    reference = reference_for("softmax", (8, 4096), dtype)
    x = reference.inputs["x"]
    y = x.softmax(-1)
    reference.check({"y": y})
    for wrong in (torch.zeros_like(x), torch.full_like(x, 1 / 4096), x, y * (y > 1e-6)):
        fails(reference, r"y\[\d+, \d+\] is .*, expected", y=wrong)


def test_int8_codes_may_come_from_a_rounded_result_but_not_by_truncating():
    reference = reference_for("layernorm", (32, 2048), "bfloat16", {"quant": "dynamic"})
    x, weight, bias = reference.inputs.values()
    v = F.layer_norm(x, (2048,), weight, bias)
    outputs = quantise(v, None)
    reference.check(outputs)
    cut = {**outputs, "y": (v / outputs["y_scale"]).to(torch.int8)}
    fails(reference, "y", **cut)
    habitual = reference_for(
        "layernorm", (32, 2048), "bfloat16", {"quant": "dynamic"}, habits=frozenset([TRUNCATES])
    )
    habitual.check(cut)
    fails(habitual, "y", **outputs)


def test_the_reason_names_the_output_the_index_and_both_values():
    reference = reference_for("softmax", (3, 5, 7), "float32", {"axis": 1})
    y = reference.inputs["x"].softmax(1)
    right = float(y[2, 3, 4])
    y[2, 3, 4] = 9
    with pytest.raises(Wrong, match=r"^y\[2, 3, 4\] is 9, expected") as caught:
        reference.check({"y": y})
    assert float(str(caught.value).split()[6]) == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_number_that_is_not_one_fails(value):
    reference = reference_for("rmsnorm", (4, 64), "float32")
    y = rmsnorm(reference.inputs)
    y[1, 1] = value
    fails(reference, r"y\[1, 1\] is (nan|inf)", y=y)


def test_tolerance_scales_the_bound():
    y = rmsnorm(reference_for("rmsnorm", (8, 256), "float32").inputs) * 1.0001
    fails(reference_for("rmsnorm", (8, 256), "float32"), "y", y=y)
    reference_for("rmsnorm", (8, 256), "float32", tolerance=100).check({"y": y})


def test_an_rmsnorm_row_with_an_infinity_may_be_nan_throughout_but_not_zero():
    reference = reference_for("rmsnorm", (1, 8), "float32")
    reference.inputs["x"][0, 3] = torch.inf
    reference.check({"y": torch.full((1, 8), torch.nan)})
    with pytest.raises(Wrong, match="it hides a NaN"):
        reference.check({"y": torch.zeros(1, 8)})


def test_a_softmax_may_be_zero_beside_an_infinity_but_not_at_it():
    reference = reference_for("softmax", (1, 8), "float32")
    x = reference.inputs["x"]
    x[0, 3] = torch.inf
    for y in (x.softmax(-1), (x - x.logsumexp(-1)).exp()):
        reference.check({"y": y})
    with pytest.raises(Wrong, match="it hides a NaN"):
        reference.check({"y": torch.zeros(1, 8)})
