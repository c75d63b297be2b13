"""Shapes that reach every tiling of native/gpu, and values whose results are known exactly."""

import itertools
import math
import random

import torch

from tests.native.gpu_model.driver import KernelCase
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op

DTYPES = ("float16", "bfloat16", "float32")
NORMS = [
    (op, {"residual": residual, "quant": quant, **extra})
    for op, extra in (("rmsnorm", {"rstd": True}), ("layernorm", {}))
    for residual in (False, True)
    for quant in ("none", "dynamic", "smooth")
]
SOFTMAXES = [("softmax", {}), ("softmax_dropout", {})]
ROW_SHAPES = [
    *((5, width) for width in (1, 3, 10, 21, 29, 100, 301, 1001)),
    *(
        (70, 8),
        (33, 40),
        (9, 256),
        (9, 656),
        (40, 768),
        (9, 2880),
        (3, 4099),
        (5, 7168),
        (3, 12289),
    ),
]
WIDE_SHAPES = [(2, 50257), (2, 65536), (1, 128256)]
COLUMN_SHAPES = [
    *((1, 1, 8), (2, 3, 5), (3, 12, 800), (1, 8, 656), (2, 100, 24), (50, 7, 2), (2, 33, 67)),
    *((1, 700, 40), (1, 1500, 3), (2, 4099, 16), (1, 9000, 8), (1, 20011, 2), (2, 2100, 40)),
]
# Tilings that a random dtype or alignment could miss. On a small device the longest axes use the
# shared-memory kernel, and do not fit its ring buffer.
ALIGNED = [
    *(
        KernelCase("softmax", shape, dtype, {"axis": 1})
        for shape, dtype in (
            ((100, 656), "bfloat16"),
            ((48, 656), "float32"),
            ((1, 40, 24), "float16"),
            ((2, 100, 10), "bfloat16"),
            ((1, 300, 8), "float32"),
            ((1, 600, 18), "float16"),
            ((1, 1100, 16), "float32"),
            ((1, 2500, 10), "bfloat16"),
            ((1, 4500, 64), "float16"),
            ((2, 3001, 32), "float32"),
            ((1, 30011, 8), "bfloat16"),
            ((2, 70, 301), "float16"),
            ((1, 1100, 13), "bfloat16"),
        )
    ),
    *(KernelCase("layernorm", (rows, 512), "float16", {}) for rows in (3, 300)),
    KernelCase("rmsnorm", (40, 1024), "bfloat16", {}),
    # Weights at every shift, with biases that share it and that do not.
    *(KernelCase("layernorm", (96, 3001), "bfloat16", {}, bias_shift=shift) for shift in (0, 1, 2)),
    KernelCase("layernorm", (132, 4099), "float16", {"quant": "smooth"}),
    KernelCase("layernorm", (2, 32768), "float16", {}),
]
FP8 = {"quant_dtype": "fp8"}
# "gap" is added to the width, to give the
# row stride.
SERVING_QUANTS = [
    *({"quant": quant, **FP8} for quant in ("dynamic", "smooth", "static", "group")),
    *({"quant": quant} for quant in ("static", "group")),
    {"quant": "dynamic", "weight_offset": 1},
]
SERVING_OPTIONS = [{"weight_offset": 1}, {"weight_dtype": "float32"}, {"gap": 64}, {"gap": 3}]
SERVING_SHAPES = [
    *((5, 1), (5, 29), (3, 101), (3, 1001), (2, 4099)),
    *((9, 16), (35, 64), (33, 128), (21, 192), (9, 256), (3, 512), (9, 1024)),
    *((4, 2048), (2, 4096), (3, 5120), (1, 16384), (1, 24576)),
]
# Each kind of scale on every aligned tiling. Some of those are for a device that is full.
SERVING_ALIGNED = [
    *(
        KernelCase(op, shape, dtype, {"weight_offset": 1, "quant": quant, **FP8, **extra})
        for op, shape, dtype, extra in (
            ("rmsnorm", (35, 128), "bfloat16", {"row_stride": 384}),
            ("layernorm", (3, 768), "float16", {"residual": True}),
            ("layernorm", (2, 2560), "bfloat16", {}),
            ("rmsnorm", (1, 7168), "bfloat16", {"residual": True}),
            ("rmsnorm", (1, 9216), "float16", {}),
            ("layernorm", (3, 1280), "float16", {"weight_dtype": "float32"}),
            ("rmsnorm", (65, 768), "bfloat16", {}),
            ("rmsnorm", (25, 2048), "float16", {"row_stride": 2112}),
            ("layernorm", (6, 8320), "bfloat16", {}),
        )
        for quant in ("static", "dynamic", "group")
    ),
    KernelCase("layernorm", (6, 8320), "float16", {"weight_dtype": "float32"}),
    KernelCase("layernorm", (33, 1536), "bfloat16", {"residual": True, "row_stride": 2112}),
]
ALIGNMENTS = [(0, 0), (0, 0), (0, 0), (1, 0), (3, 0), (6, 0), (0, 1)]


def random_cases(forms, shapes, seed, each):
    """Every form on every shape, in `each` of the dtypes, at a random alignment."""
    rng = random.Random(seed)
    for (op, params), shape in itertools.product(forms, shapes):
        axis = {"axis": 1} if len(shape) == 3 else {}
        for dtype in rng.sample(DTYPES, each):
            yield KernelCase(op, shape, dtype, {**params, **axis}, *rng.choice(ALIGNMENTS))


def serving_case(rng, shape, quant, alignments=ALIGNMENTS):
    """`quant` with a random norm, group, dtype and alignment, and some of the other options."""
    op, params = rng.choice(NORMS[::3])
    options = rng.sample(SERVING_OPTIONS, rng.choice((0, 0, 1, 2) if quant else (1, 1, 2, 3)))
    params = params | quant | {name: value for each in options for name, value in each.items()}
    if "gap" in params:
        params["row_stride"] = shape[-1] + params.pop("gap")
    if params["quant"] == "group":
        if groups := [2**n for n in range(4, 11) if shape[-1] % 2**n == 0]:
            params["group"] = rng.choice(groups)
        else:
            params["quant"] = "static"
    return KernelCase(op, tuple(shape), rng.choice(DTYPES), params, *rng.choice(alignments))


def serving_cases(shapes, seed, each):
    """On every shape, `each` cases with codes and half as many without. Most are aligned."""
    rng = random.Random(seed)
    for shape in shapes:
        for quant in rng.sample(SERVING_QUANTS, each) + [{}] * (each // 2):
            yield serving_case(rng, shape, quant, ALIGNMENTS + [(0, 0)] * 5)


def _run(driver, op, dtype, x, params=None, **inputs):
    x = torch.as_tensor(x, dtype=torch.float64)
    kernel_case = KernelCase(op, tuple(x.shape), dtype, params or {})
    outputs = driver.run(kernel_case, {"x": x, "weight": 1.0, "bias": 0.0, "mask": 0.0, **inputs})
    return {name: tensor.cpu().double() for name, tensor in outputs.items()}


def _check_layernorm(driver, dtype, x):
    inputs = {"x": x, "weight": torch.ones(x.shape[1]), "bias": torch.zeros(x.shape[1])}
    driver.check(
        KernelCase("layernorm", tuple(x.shape), dtype, {}),
        {name: value.to(driver.device, getattr(torch, dtype)) for name, value in inputs.items()},
    )


def squares_do_not_overflow(driver):
    assert _run(driver, "rmsnorm", "float16", torch.full((2, 4096), 300))["y"].eq(1).all()


def a_large_mean_does_not_cancel(driver):
    for pairs in (1, 500, 2048):
        y = _run(driver, "layernorm", "float32", [[10000, 10002] * pairs])["y"]
        assert (y - torch.tensor([-1, 1] * pairs)).abs().max() < 1e-5


def a_large_mean_passes_in_every_dtype(driver):
    for dtype, width, offset in itertools.product(DTYPES, (100, 4096, 12289, 40000), (-20, 1000)):
        x = offset + torch.randn(3, width, generator=torch.Generator().manual_seed(width))
        _check_layernorm(driver, dtype, x)


def an_outlier_in_the_middle_does_not_cancel(driver):
    for dtype, width in itertools.product(DTYPES, (9, 256, 4099, 8192, 40000)):
        x = torch.rand(3, width, generator=torch.Generator().manual_seed(width))
        x[1, width // 2] = 30000
        _check_layernorm(driver, dtype, x)


def a_constant_row_gives_the_bias(driver):
    for dtype, width in itertools.product(DTYPES, (1, 3, 10, 768, 1001, 12289, 40000)):
        x = torch.tensor([[0.1], [-1234.567], [6e4 if dtype == "float16" else 1e30]])
        for bias in (0, 0.5):
            y = _run(driver, "layernorm", dtype, x.expand(3, width), {"eps": 1e-12}, bias=bias)["y"]
            assert y.eq(bias).all(), (dtype, width)


def a_constant_row_without_eps_gives_nan(driver):
    for dtype, width in itertools.product(DTYPES[:2], (10, 1024, 4099, 40000)):
        assert _run(driver, "layernorm", dtype, torch.ones(3, width), {"eps": 0})["y"].isnan().all()


def eps_is_added(driver):
    y = _run(driver, "rmsnorm", "float32", torch.full((1, 64), 0.001))["y"]
    assert (y - math.sqrt(0.5)).abs().max() < 1e-6


def no_rows_is_no_error(driver):
    for op, params in (*NORMS, *SOFTMAXES):
        assert _run(driver, op, "float16", torch.empty(0, 4096), params)["y"].numel() == 0


def masked_and_large_logits(driver):
    inf = math.inf
    for dtype, repeats, axis in itertools.product(DTYPES, (1, 2048), (0, 1)):
        x = torch.tensor([[-inf, 0, -inf, 0], [-inf] * 4, [60000, 60000, -60000, -inf]] * 8)
        x = x.repeat_interleave(repeats, 1)[: 8 if axis == 0 else 3]
        y = _run(driver, "softmax", dtype, x if axis else x.T, {"axis": axis})["y"]
        y = (y if axis else y.T) * repeats
        assert y[0, ::repeats].tolist() == [0, 0.5, 0, 0.5]
        assert y[1].isnan().all()
        assert y[2, ::repeats].tolist() == [0.5, 0.5, 0, 0]


def quantising_rounds_to_nearest_even(driver):
    bias = [0.5, 1.5, 2.6, -2.6, 127, 2.5, -0.5, -127]
    out = _run(driver, "layernorm", "float32", torch.ones(1, 8), {"quant": "dynamic"}, bias=bias)
    assert out["y_scale"].item() == 1
    assert out["y"].tolist() == [[0, 2, 3, -3, 127, 2, 0, -127]]


def quantising_zeros(driver):
    out = _run(driver, "rmsnorm", "float16", torch.zeros(2, 100), {"quant": "dynamic"})
    assert out["y"].eq(0).all()
    assert out["y_scale"].isfinite().all()


def _static_codes(driver, values, params):
    """Of values that a layernorm passes on as they are, as the bias of a constant row."""
    x, params = torch.ones(1, len(values)), {"quant": "static", **params}
    return _run(driver, "layernorm", "float32", x, params, bias=values, scale=1.0)["y"][0]


def fp8_rounds_to_nearest_even_and_saturates(driver):
    """Every code, every tie, their neighbours in float32, and what is out of range."""
    codes = torch.arange(128, dtype=torch.uint8).view(driver.fp8).float()
    codes = codes[~codes.isnan()]
    points = torch.cat([codes, (codes[1:] + codes[:-1]) / 2])
    beyond = torch.tensor([1e-30, 250, 464, 465, 480, 1e30, math.inf, math.nan])
    values = torch.cat([points, points.nextafter(points + 1), points.nextafter(points - 1), beyond])
    values = torch.cat([values, -values])
    expected = values.clamp(-codes.max(), codes.max()).to(driver.fp8).double()
    torch.testing.assert_close(
        _static_codes(driver, values, FP8), expected, rtol=0, atol=0, equal_nan=True
    )


def a_static_scale_saturates_int8(driver):
    values = [126.5, 127.5, 1e9, math.inf, -127.5, -128, -1e9, 2.5]
    assert _static_codes(driver, values, {}).tolist() == [126, 127, 127, 127, -127, -127, -127, 2]


def each_group_has_its_own_scale(driver):
    largest = torch.finfo(driver.fp8).max
    for dtype, group, rows in itertools.product(DTYPES[1:], (16, 128, 256, 512, 1024), (1, 9)):
        # Each group's largest weight is at another place, and is the only one that is not 0.
        scales = 2.0 ** (torch.arange(3072 // group) % 7)
        places = torch.arange(len(scales)) * 347 % group
        codes = torch.nn.functional.one_hot(places, group) * largest
        params = {"quant": "group", "group": group, "eps": 0, **FP8}
        weight = (codes * scales[:, None]).flatten()
        out = _run(driver, "rmsnorm", dtype, torch.ones(rows, 3072), params, weight=weight)
        assert (out["y_scale"] / scales - 1).abs().max() < 1e-6, (dtype, group)
        assert out["y"].eq(codes.flatten()).all(), (dtype, group)


def tiny_rows_and_zeros_get_finite_codes(driver):
    x = torch.tensor([[0], [1e-37]]).expand(2, 256)
    for quant in ("dynamic", "group"):
        out = _run(driver, "rmsnorm", "float32", x, {"quant": quant, "eps": 1e-30, **FP8})
        assert out["y"][0].eq(0).all() and out["y_scale"].isfinite().all()
        assert out["y"][1].eq(torch.finfo(driver.fp8).max).all()


def hard_values_in_the_serving_forms(driver):
    rng = random.Random(0)
    for quant, width in itertools.product((*SERVING_QUANTS, {}), (128, 1536)):
        kernel_case = serving_case(rng, (5, width), quant)
        op_case = find_op(kernel_case.op).for_case(kernel_case.case)
        hard = InputSet(op_case, 0, rng.randrange(13), hard=True)
        driver.check(kernel_case, hard.tensors(driver.device))


def the_residual_sum_is_rounded(driver):
    x = torch.ones(1, 67)
    out = _run(driver, "rmsnorm", "bfloat16", x, {"residual": True}, residual=0.005859375)
    assert out["residual_out"].eq(1.0078125).all()


def dropout_does_not_repeat(driver):
    for axis in (0, 1):
        first, second = (
            _run(driver, "softmax_dropout", "float16", torch.zeros(64, 512), {"axis": axis})["keep"]
            for _ in range(2)
        )
        assert abs(first.mean() - 0.9) < 0.01
        # Independent masks differ in 2 × 0.9 × 0.1 of their places.
        assert abs((first != second).double().mean() - 0.18) < 0.015
        assert len(first.unique(dim=0)) == len(first)


def nan_infinity_and_the_largest_values(driver):
    for (op, params), (dtype, width) in itertools.product(
        (*NORMS[1::3], *SOFTMAXES), zip(DTYPES, (10, 1024, 4099), strict=True)
    ):
        kernel_case = KernelCase(op, (5, width), dtype, params)
        if "softmax" in op and width == 1024:
            kernel_case = KernelCase(op, (width, 5), dtype, {**params, "axis": 0})
        # The last kinds of hard value.
        hard = InputSet(find_op(op).for_case(kernel_case.case), 0, 12, hard=True)
        driver.check(kernel_case, hard.tensors(driver.device))


EXACT = [
    nan_infinity_and_the_largest_values,
    squares_do_not_overflow,
    a_large_mean_does_not_cancel,
    a_large_mean_passes_in_every_dtype,
    an_outlier_in_the_middle_does_not_cancel,
    a_constant_row_gives_the_bias,
    a_constant_row_without_eps_gives_nan,
    eps_is_added,
    no_rows_is_no_error,
    masked_and_large_logits,
    quantising_rounds_to_nearest_even,
    quantising_zeros,
    fp8_rounds_to_nearest_even_and_saturates,
    a_static_scale_saturates_int8,
    each_group_has_its_own_scale,
    tiny_rows_and_zeros_get_finite_codes,
    hard_values_in_the_serving_forms,
    the_residual_sum_is_rounded,
    dropout_does_not_repeat,
]
