"""Inputs that have gone wrong in widely used libraries. Our kernels must give the exact values."""

import math
import random

import pytest
import torch

import xbench
from tests.support.kernels import (
    DEVICES,
    DTYPES,
    FORMS,
    GPU_DEMO,
    GPU_LAUNCHER,
    OWN,
    assert_right,
    device_of,
)

own = pytest.mark.parametrize("backend", OWN)
INF = math.inf


def run(op, backend, x, dtype=torch.float32, **more):
    """Weights are 1 and biases 0 unless given."""
    x = torch.as_tensor(x, dtype=dtype).to(device_of(backend))
    if op.endswith("norm"):
        more = {"weight": 1.0, **({"bias": 0.0} if op == "layernorm" else {}), **more}
    for name, shape in (("weight", x.shape[-1:]), ("bias", x.shape[-1:]), ("residual", x.shape)):
        if name in more:
            more[name] = torch.as_tensor(more[name], dtype=dtype).expand(shape).to(x.device)
    if op == "softmax_dropout":
        more.setdefault("mask", torch.zeros_like(x))
    return {name: tensor.cpu() for name, tensor in xbench.run(op, backend, x=x, **more).items()}


@own
@pytest.mark.parametrize("value", [300.0, -60000.0])
@pytest.mark.parametrize("width", [8, 4096, 70001])
def test_squares_may_overflow_the_dtype(backend, value, width):
    y = run("rmsnorm", backend, torch.full((3, width), value), torch.float16)["y"]
    assert (y == math.copysign(1, value)).all()


@own
@pytest.mark.parametrize("width", [2, 4096, 65536])
def test_a_far_mean_does_not_cancel_the_variance(backend, width):
    y = run("layernorm", backend, torch.tensor([[10000.0, 10002.0]]).repeat(2, width // 2))["y"]
    expected = torch.tensor([[-1.0, 1.0]]).repeat(2, width // 2)
    torch.testing.assert_close(y, expected, rtol=0, atol=1e-5)


@own
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [1, 10, 1001, 4096, 50001])
def test_a_row_with_no_variance_gives_the_bias(backend, dtype, width):
    x = torch.tensor([[0.1], [3.7], [-1234.5]]).repeat(1, width)
    assert (run("layernorm", backend, x, dtype, eps=1e-12, bias=0.5)["y"] == 0.5).all()


@own
def test_eps_decides_the_answer(backend):
    outputs = run("rmsnorm", backend, torch.full((2, 256), 0.001), eps=1e-6, rstd=True)
    assert outputs["y"].flatten().tolist() == pytest.approx([0.70711] * 512, abs=1e-5)
    assert outputs["rstd"].tolist() == pytest.approx([707.107] * 2, rel=1e-5)


@own
@pytest.mark.parametrize("width", [1, 3, 10, 1001, 4099])
def test_widths_that_no_vector_divides(backend, width):
    for number, (op, params) in enumerate(FORMS):
        assert_right(backend, op, (5, width), DTYPES[(number + width) % 3], params)


@own
@pytest.mark.parametrize("shape", [(1, 1_000_003), (70_000, 8)])
@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"rstd": True}),
        ("layernorm", {"residual": True, "quant": "smooth"}),
        ("softmax", {"axis": 0}),
        ("softmax", {"axis": 1}),
        ("softmax_dropout", {}),
    ],
)
def test_very_wide_rows_and_very_many(backend, shape, op, params):
    assert_right(backend, op, shape, "bfloat16", params)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unaligned_rows_of_a_case_that_a_cpu_streams_past_its_cache(dtype):
    assert_right("cpu_launcher", "layernorm", (1100, 4099), dtype, {"residual": True})


@pytest.mark.gpu
@pytest.mark.parametrize("backend", [GPU_DEMO, GPU_LAUNCHER, "triton"])
def test_more_than_2_to_the_31_elements(backend, much_gpu_memory):
    if torch.cuda.get_device_properties(0).total_memory < 30e9:
        pytest.skip("needs a GPU with 30 GB")
    x = torch.ones(175_000, 12288, dtype=torch.bfloat16, device="cuda")
    x[-1] = torch.linspace(-3, 5, 12288)
    y = xbench.run("rmsnorm", backend, x=x, weight=x[0].clone())["y"]
    last = x[-1].double()
    expected = last * (last.square().mean() + 1e-6).rsqrt()
    torch.testing.assert_close(y[-1].double(), expected, rtol=2**-8, atol=0)
    assert (y[:-1] == 1).all()


@own
@pytest.mark.parametrize(("op", "params"), [form for form in FORMS if form[1].get("axis") != 0])
def test_no_rows(backend, op, params):
    assert_right(backend, op, (0, 4096), "float16", params)


@own
def test_a_strided_input_reads_as_its_dense_copy(backend):
    x = torch.randn(96, 40, generator=torch.Generator().manual_seed(1)).to(device_of(backend))
    weight = torch.linspace(1, 2, 192, device=x.device)[::2]
    strided = xbench.run("rmsnorm", backend, x=x.t(), weight=weight)["y"]
    dense = xbench.run("rmsnorm", backend, x=x.t().contiguous(), weight=weight.contiguous())["y"]
    assert torch.equal(strided, dense)
    torch.testing.assert_close(dense, torch.nn.functional.rms_norm(x.t(), (96,), weight, 1e-6))


@own
def test_mixed_dtypes_are_refused(backend):
    x = torch.ones(2, 8, dtype=torch.bfloat16, device=device_of(backend))
    with pytest.raises(ValueError, match=r"weight has dtype float16.*must be bfloat16"):
        xbench.run("rmsnorm", backend, x=x, weight=x[0].half())


@own
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("padding", [0, 40000])
def test_masked_logits(backend, axis, padding):
    x = torch.tensor([[-INF] * padding + row for row in ([-INF, 0, -INF, 0], [-INF] * 4)])
    y = run("softmax", backend, x if axis else x.t(), axis=axis)["y"]
    y = y if axis else y.t()
    assert y[0].tolist() == [0] * padding + [0, 0.5, 0, 0.5]
    assert y[1].isnan().all()


@own
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("value", [60000.0, -60000.0])
def test_large_logits(backend, axis, value):
    y = run("softmax", backend, torch.full((2, 2), value), torch.float16, axis=axis)["y"]
    assert (y == 0.5).all()


@own
def test_quantising_rounds_to_nearest_even(backend):
    # With weights of zero, v is the bias exactly.
    bias = [0.5, 1.5, 2.6, -2.6, 127]
    outputs = run("layernorm", backend, [[1, 2, 3, 4, 5]], weight=0.0, bias=bias, quant="dynamic")
    assert outputs["y_scale"].tolist() == [1.0]
    assert outputs["y"].tolist() == [[0, 2, 3, -3, 127]]


@own
@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_quantising_a_row_of_zeros(backend, op):
    outputs = run(op, backend, torch.zeros(2, 64), quant="dynamic")
    assert not outputs["y"].any()
    assert outputs["y_scale"].isfinite().all()


@own
@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_the_residual_sum_is_rounded(backend, op):
    outputs = run(op, backend, torch.ones(2, 67), torch.bfloat16, residual=0.005859375)
    assert (outputs["residual_out"] == 1.0078125).all()


@own
@pytest.mark.parametrize("axis", [0, 1])
def test_dropout_does_not_repeat_itself(backend, axis):
    first, second = (
        run("softmax_dropout", backend, torch.zeros(256, 512), drop=0.25, axis=axis)["keep"]
        for _ in range(2)
    )
    assert not torch.equal(first, second)
    assert len(first.unique(dim=0)) == 256
    assert float(first.float().mean()) == pytest.approx(0.75, abs=0.01)


@own
def test_dropout_differs_between_the_launches_and_replays_that_are_timed(backend):
    report = xbench.compare("softmax_dropout", [backend], (64, 512), warmup=0, iters=1)
    assert [(row.status, row.reason) for row in report.results] == [("ok", None)]


def random_case(seed):
    chance = random.Random(seed)
    op, params = chance.choice(FORMS)
    shape = [chance.choice([1, 2, 3, 7, 16]) for _ in range(chance.randrange(3))]
    width = int(2 ** chance.uniform(0, 17)) // max(math.prod(shape) // 4, 1)
    shape.append(max(width - width % chance.choice([1, 1, 8, 128]), 1))
    if op.endswith("norm"):
        params = {**params, "eps": chance.choice([1e-8, 1e-6, 1e-5, 1e-2])}
    else:
        chance.shuffle(shape)
        params = {"axis": chance.randrange(-len(shape), len(shape))}
    if op == "softmax_dropout":
        params |= {
            "drop": chance.choice([0, 0.1, 0.5, 0.9]),
            "divisor": chance.choice([1, 8, 11.3]),
        }
    return op, tuple(shape), chance.choice(DTYPES), params


@own
@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_cases_match_the_reference(backend, first):
    for seed in range(first, first + 25):
        assert_right(backend, *random_case(seed), seed=seed)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["torch", "torch_eager"])
def test_pytorch_passes_on_random_cases(backend, device):
    for seed in range(100, 200):
        assert_right(backend, *random_case(seed), device=device, seed=seed)
