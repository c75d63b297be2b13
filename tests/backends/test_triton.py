"""Our Triton kernels in Triton's interpreter."""

import math
import random

import pytest
import torch

from tests.support import jobs, triton_interpreted
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable
from xbench.ops.builtin.dropout_mask import check_mask, check_mask_is_new

DTYPES = ["float16", "bfloat16", "float32"]
STAGED = 16385
"""The narrowest row that is spread over programs."""


@pytest.fixture(scope="module")
def interpreter():
    with jobs.own_process(TRITON_INTERPRET="1") as process:
        yield lambda function, *args, **kwargs: process.submit(function, *args, **kwargs).result()


@pytest.fixture
def run(interpreter):
    """The outputs for x, with weights of 1 and biases of 0 unless they are given."""

    def run(op, x, inputs=(), **params):
        columns = {"rmsnorm": {"weight": 1}, "layernorm": {"weight": 1, "bias": 0}}.get(op, {})
        given = {name: x.new_full(x.shape[-1:], value) for name, value in columns.items()}
        return interpreter(jobs.run, "triton", op, {"x": x, **given, **dict(inputs)}, **params)[0]

    return run


def random_cases():
    rng = random.Random(0)
    for op in ("rmsnorm", "layernorm"):
        for residual in (False, True):
            for quant in ("none", "dynamic", "smooth"):
                params = {"residual": residual, "quant": quant}
                params.update({"rstd": rng.random() < 0.5} if op == "rmsnorm" else {})
                for dtype in DTYPES:
                    width = rng.choice([1, 3, 10, 64, 200, rng.randint(1, 500)])
                    yield op, (rng.randint(2, 3), 3, width), dtype, params
    for op in ("softmax", "softmax_dropout"):
        for axis in range(3):
            for dtype in DTYPES:
                shape = tuple(rng.choice([1, 3, 8, 12, 20]) for _ in range(3))
                more = {"divisor": rng.choice([3, 8]), "drop": rng.choice([0, 0.1, 0.5])}
                yield op, shape, dtype, {"axis": axis, **(more if "dropout" in op else {})}


def random_forms():
    rng = random.Random(1)

    def form(width):
        return {
            "residual": rng.random() < 0.5,
            "weight_offset": rng.choice([0, 1]),
            "weight_dtype": rng.choice(["same", "float32"]),
            "row_stride": rng.choice([0, width + 3, width + 64]),
        }

    for op in ("rmsnorm", "layernorm"):
        for quant in ("none", "dynamic", "smooth", "static", "group"):
            for codes in ("int8", "int8" if quant == "none" else "fp8"):
                group = rng.choice([16, 128]) if quant == "group" else 1
                width = rng.randint(1, 600 // group) * group
                params = {"quant": quant, "quant_dtype": codes, **form(width)}
                params |= {"group": group} if quant == "group" else {}
                yield op, (3, 3, width), rng.choice(DTYPES), params
        # The interpreter has few cores, so each program takes several tiles.
        for shape in ((1, 1), (0, 64), (3, 50, 200), (21, 1001), (5, 5120), (3, 8200)):
            yield f"{op}_backward", shape, rng.choice(DTYPES), form(shape[-1])


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "params"),
    [
        *random_cases(),
        *random_forms(),
        ("rmsnorm", (2, 16512), "bfloat16", {"quant": "group", "quant_dtype": "fp8"}),
        ("layernorm", (2, STAGED), "float16", {"quant": "static", "row_stride": 16400}),
        ("rmsnorm", (8, 1001), "bfloat16", {}),
        ("layernorm", (3, 4099), "float16", {}),
        ("rmsnorm", (0, 4096), "float16", {"rstd": True}),
        ("softmax_dropout", (4, 0), "float16", {"axis": 0}),
        # Rows in stages. The second has more chunks than are merged at once.
        ("rmsnorm", (2, STAGED), "bfloat16", {"residual": True, "rstd": True}),
        ("layernorm", (1, 33 * 4096 - 5), "float32", {"quant": "smooth"}),
        ("softmax_dropout", (1, STAGED), "float16", {}),
        # Strided rows in stages. The second has a launch that merges.
        ("softmax", (2, 1100, 24), "float16", {"axis": 1}),
        ("softmax", (2100, 9), "float32", {"axis": 0}),
    ],
    ids=str,
)
def test_outputs_pass_the_check_and_are_not_timed(interpreter, op, shape, dtype, params):
    assert interpreter(jobs.check, "triton", op, shape, dtype, **params) is False


@pytest.mark.parametrize(
    ("op", "shape", "params"),
    [
        ("layernorm", (1, STAGED), {}),
        ("layernorm_backward", (2, 8200), {"row_stride": 8208}),
        ("softmax_dropout", (3, 5, 8), {"axis": 1}),
    ],
)
def test_64_bit_addressing_gives_the_same(interpreter, op, shape, params):
    assert interpreter(triton_interpreted.check_as_huge, op, shape, "float16", **params) is False


def test_interpreted_bfloat16_casts_are_those_of_pytorch(interpreter):
    """Every bfloat16, with the float32 values on and beside the tie that follows it."""
    high = torch.arange(-(2**15), 2**15, dtype=torch.int32)[:, None] << 16
    wide = (high + torch.tensor([0, 0x7FFF, 0x8000, 0x8001], dtype=torch.int32)).view(torch.float32)
    got = interpreter(triton_interpreted.through_bfloat16, wide.flatten())
    torch.testing.assert_close(
        got, wide.flatten().bfloat16().float(), rtol=0, atol=0, equal_nan=True
    )


def test_fp8_in_integers_is_that_of_pytorch(interpreter):
    """Every bfloat16 in range, which includes each tie, with the float32 values beside it."""
    high = torch.arange(-(2**15), 2**15, dtype=torch.int32)[:, None] << 16
    wide = (high + torch.tensor([0, 1, 0x8000, 0xFFFF], dtype=torch.int32)).view(torch.float32)
    wide = wide.flatten().clamp(-463, 463)
    got = interpreter(triton_interpreted.e4m3fn_bits, wide).view(torch.float8_e4m3fn).float()
    expected = wide.to(torch.float8_e4m3fn).float()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_squares_may_overflow_the_dtype(run):
    assert run("rmsnorm", torch.full((1, 64), 300, dtype=torch.float16))["y"].eq(1).all()


def test_eps_can_decide_the_answer(run):
    y = run("rmsnorm", torch.full((1, 64), 0.001), eps=1e-6)["y"]
    assert y.sub(0.70711).abs().max() < 1e-5


@pytest.mark.parametrize("pairs", [1, 500, STAGED // 2 + 1])
def test_a_far_mean_does_not_cancel_the_variance(run, pairs):
    y = run("layernorm", torch.tensor([[10000.0, 10002.0] * pairs]), eps=0)["y"]
    assert y.sub(torch.tensor([-1.0, 1.0] * pairs)).abs().max() <= 1e-5


@pytest.mark.parametrize("width", [3, 1001, STAGED])
def test_a_constant_row_gives_the_bias_exactly(run, width):
    x, bias = torch.tensor([[0.1], [12345.678]]).repeat(1, width), torch.full((width,), 0.5)
    assert run("layernorm", x, {"bias": bias}, eps=1e-12)["y"].eq(0.5).all()


@pytest.mark.parametrize(("width", "axis"), [(4, 1), (4, 0), (STAGED, 1), (1100, 0)])
def test_masked_and_large_logits(run, width, axis):
    x = torch.full((3, width), -math.inf, dtype=torch.float16)
    x[0, 1], x[0, -1], x[1, :2] = 0, 0, 60000
    x = x if axis else x.t().contiguous()
    expected = x.float().softmax(axis).half()
    y = run("softmax", x, axis=axis)["y"]
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)


def test_quantising_rounds_to_even_and_survives_zeros_and_nan(run):
    x, weight = torch.tensor([[1.0], [0.0], [math.nan]]), torch.tensor([0.5, 1.5, 2.6, -2.6, 127])
    out = run("rmsnorm", x.repeat(1, 5), {"weight": weight}, eps=1e-30, quant="dynamic")
    assert out["y"][:2].tolist() == [[0, 2, 3, -3, 127], [0] * 5]
    assert out["y_scale"][0] == 1 and out["y_scale"][1].isfinite() and out["y_scale"][2].isnan()


def test_the_residual_sum_is_rounded(run):
    x = torch.ones(1, 8, dtype=torch.bfloat16)
    out = run("rmsnorm", x, {"residual": x * 0.005859375}, residual=True)
    assert out["residual_out"].eq(1.0078125).all()


def test_dropout_differs_between_launches_and_between_calls(interpreter):
    inputs = {"x": torch.zeros(32, 128), "mask": torch.zeros(32, 128)}
    first, second = interpreter(jobs.run, "triton", "softmax_dropout", inputs, 2, drop=0.3)
    (again,) = interpreter(jobs.run, "triton", "softmax_dropout", inputs, drop=0.3)
    for later in (second, again):
        check_mask(later["keep"], 0.3)
        check_mask_is_new(later["keep"], first["keep"], 0.3)


def test_without_a_gpu_it_is_unavailable(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Unavailable, match="NVIDIA GPU"):
        find_backend("triton").device(jobs.context())
