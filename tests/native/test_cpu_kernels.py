"""The CPU kernels on each instruction set, through the demo, against float64."""

import itertools
import math
import platform
import random
import shutil
import subprocess

import pytest
import torch

from tests.support.demo import CODES, DTYPES, Served
from tests.support.needs import needs
from xbench.toolchain.build import build
from xbench.toolchain.programs import build_tool
from xbench.toolchain.target import sources_root

EPS32 = 2.0**-23
INF = math.inf
NORMS = ["rmsnorm", "layernorm"]
NORM_FORMS = list(itertools.product(NORMS, [False, True], ["none", "dynamic", "smooth"]))


def cross_build(folder):
    needs(shutil.which("aarch64-linux-gnu-g++"), "g++-aarch64-linux-gnu")
    needs(shutil.which("qemu-aarch64"), "qemu-user")
    cmake = build_tool("cmake")
    flags = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    flags += ["-DXBENCH_TARGETS=cpu", "-DXBENCH_WERROR=ON"]
    subprocess.run([cmake, "-S", sources_root(), "-B", folder, *flags], check=True)
    subprocess.run([cmake, "--build", folder, "-j2"], check=True)
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "xbench_cpu_demo"]


X86_ONLY = ["avx2", "avx512", "aarch64"] if platform.machine() == "x86_64" else []


@pytest.fixture(scope="module", params=["portable", *X86_ONLY])
def served(request, tmp_path_factory):
    if request.param == "aarch64":
        isa, command = "portable", cross_build(tmp_path_factory.mktemp("aarch64"))
    else:
        isa, command = request.param, [build("cpu").demo]
    with Served(*command, XBENCH_CPU_ISA=isa) as demo:
        has_isa = demo.ask("--describe")["build"]["architecture"] == isa
        if has_isa:
            yield demo
    if not has_isa:
        pytest.skip(f"this processor has no {isa}")


@pytest.fixture
def compute(served, tmp_path):
    return lambda op, inputs, **params: served.compute(tmp_path, op, inputs, **params)


def assert_rounded(actual, expected, slack):
    """`actual` is the nearest value of its dtype to something within `slack` of `expected`."""
    info = torch.finfo(actual.dtype)
    place = torch.exp2(expected.abs().clamp(min=info.tiny).log2().floor()) * info.eps
    subnormal_step = 2.0**-149
    excess = (actual.double() - expected).abs() - place / 2 - slack - subnormal_step
    assert (excess <= 0).all(), (actual.shape, actual.dtype, excess.max(), excess.argmax())


def norm_inputs(shape, dtype, op, residual, form):
    rows, cols = shape
    scales = torch.exp2(torch.randint(-10, 6, (1, rows, 1)).float())
    x = (torch.randn(1, rows, cols) + 2 * torch.randn(1, rows, 1)) * scales
    x[:, 1::3, :3] *= 40
    weight_dtype = DTYPES.get(form.get("weight_dtype"), dtype)
    inputs = {"x": x.to(dtype), "weight": torch.randn(cols).to(weight_dtype)}
    if op == "layernorm":
        inputs["bias"] = torch.randn(cols).to(weight_dtype)
    if residual:
        inputs["residual"] = (torch.randn(x.shape) * scales).to(dtype)
    return inputs


def check_norm(compute, shape, dtype, op, residual, quant, threads, **form):
    cols, inputs = shape[1], norm_inputs(shape, dtype, op, residual, form)
    largest_code = 448 if form.get("quant_dtype") == "fp8" else 127
    if quant == "smooth":
        inputs["x_scale"] = torch.rand(cols) + 0.5
    if quant == "static":
        inputs["scale"] = (torch.rand(1) + 2) / largest_code  # so that some codes saturate
    rstd_flag = {"rstd": True} if op == "rmsnorm" else {}
    out = compute(op, inputs, eps=1e-5, quant=quant, threads=threads, **rstd_flag, **form)

    h = inputs["x"].float() + inputs.get("residual", 0)
    if residual:
        assert torch.equal(out["residual_out"], h.to(dtype))
    h = h.double()
    if op == "layernorm":
        h = h - h.mean(-1, keepdim=True)
    rstd = (h.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    if rstd_flag:
        assert_rounded(out["rstd"], rstd, 16 * EPS32 * rstd)
    weight = (inputs["weight"].float() + form.get("weight_offset", 0)).double()
    bias = inputs.get("bias", torch.zeros(1)).double()
    smoothing = inputs.get("x_scale", 1)
    v = (h * rstd * weight + bias) * smoothing
    size = (((h * rstd).abs() + (op == "layernorm")) * weight.abs() + bias.abs()) * smoothing
    slack = 16 * EPS32 * size
    if quant == "none":
        assert_rounded(out["y"], v, slack)
        return
    if quant == "static":
        scale = inputs["scale"]
    else:
        group = form.get("group", cols)
        most, most_slack = (it.unflatten(-1, (-1, group)).amax(-1) for it in (v.abs(), slack))
        assert_rounded(out["y_scale"], most / largest_code, most_slack / largest_code)
        scale = out["y_scale"].repeat_interleave(group, -1)
    codes = (v / scale).clamp(-largest_code, largest_code)
    if out["y"].dtype == torch.int8:
        assert ((out["y"] - codes).abs() <= 0.5 + slack / scale).all()
    else:
        assert_rounded(out["y"], codes, slack / scale)


def check_backward(compute, shape, dtype, op, residual, threads, **form):
    """Against autograd, for the rows that a forward saves. Returns the inputs and the outputs."""
    forward, centred = norm_inputs(shape, dtype, op, False, form), op == "layernorm"
    h = forward["x"].double().requires_grad_()
    weight = (forward["weight"].float() + form.get("weight_offset", 0)).double().requires_grad_()
    mean = h.mean(-1, keepdim=True) * centred
    rstd = ((h - mean).square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    normal = (h - mean) * rstd
    grad_y, added = ((torch.randn(h.shape) + 0.5).to(dtype) for _ in range(2))
    (normal * weight).backward(grad_y.double())

    inputs = {"weight": forward["weight"], "grad_y": grad_y, "rstd": rstd.detach().float()}
    if residual:
        inputs |= {"residual_out": forward["x"], "grad_residual_out": added}
    else:
        inputs["x"], added = forward["x"], torch.zeros(())
    if centred:
        inputs["mean"] = mean.detach().float()
    out = compute(f"{op}_backward", inputs, threads=threads, **form)

    with torch.no_grad():
        # The saved mean is rounded, which moves the whole normalised row.
        size, g = normal.abs() + mean.abs() * rstd, (grad_y * weight).abs()
        terms = g + g.mean(-1, keepdim=True) + size * (g * size).mean(-1, keepdim=True)
        assert_rounded(out["grad_x"], h.grad + added, 16 * EPS32 * (terms * rstd + added.abs()))
        grad_y = grad_y.double().flatten(0, 1)
        assert_rounded(
            out["grad_weight"], weight.grad, 16 * EPS32 * (grad_y.abs() * size[0]).sum(0)
        )
        if centred:
            assert_rounded(out["grad_bias"], grad_y.sum(0), 16 * EPS32 * grad_y.abs().sum(0))
    return inputs, out


def random_weights_and_stride(cols):
    return {
        "weight_offset": random.choice([0, 1, -0.25]),
        "weight_dtype": random.choice(["same", "float32"]),
        "row_stride": random.choice([0, cols, cols + 1, 3 * cols]),
    }


def check_softmax(compute, shape, dtype, reduce, dropout, threads):
    axis = 2 if reduce == "hidden" else 1
    x = (torch.randn(shape) * random.choice([0.1, 4, 30])).to(dtype)
    scores = x.float()
    if dropout:
        divisor, drop = random.choice([8, 3, -0.7]), random.choice([0.1, 0.5])
        inputs = {"x": x, "mask": torch.randn(shape).to(dtype)}
        params = {"divisor": divisor, "drop": drop, "reduce": reduce, "threads": threads}
        out = compute("softmax_dropout", inputs, **params)
        scores = (x.double() / torch.tensor(float(divisor))).float() + inputs["mask"]
        assert torch.equal(out["scores"], scores.to(dtype))
    else:
        out = compute("softmax", {"x": x}, reduce=reduce, threads=threads)
    scores = scores.double()
    probs = scores.softmax(axis)
    # Subtracting the maximum rounds in proportion to the difference.
    slack = probs * EPS32 * (32 + scores.amax(axis, keepdim=True) - scores)
    assert_rounded(out["probs" if dropout else "y"], probs, slack)
    if dropout:
        keep, count = out["keep"], x.numel()
        assert keep.max() <= 1
        assert abs(keep.sum() - count * (1 - drop)) <= 3 + 6 * math.sqrt(count * drop * (1 - drop))
        assert_rounded(out["y"], probs * keep / (1 - drop), (slack + 2.0**-149) / (1 - drop))


def size_up_to(most):
    return round(most ** random.random())


@pytest.fixture(autouse=True)
def one_thread():
    # PyTorch's idle threads spin, and would hold the cores that the demo needs.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_every_norm_on_random_shapes(compute, dtype):
    random.seed(str(dtype))
    for form in NORM_FORMS:
        for cols in [random.choice([1, 3, 10, 16, 1001, 4099]), size_up_to(70), size_up_to(40000)]:
            shape = size_up_to(60000 // cols), cols
            check_norm(compute, shape, dtype, *form, threads=random.randint(1, 3))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_serving_forms_on_random_shapes(compute, dtype):
    random.seed(f"serving {dtype}")
    quants = ["none", "none", "dynamic", "smooth", "static", "group"]
    for op, residual, quant, code in itertools.product(NORMS, [False, True], quants, CODES):
        cols = size_up_to(random.choice([70, 9000]))
        form = {} if quant == "none" else {"quant_dtype": code}
        if quant == "group":
            form["group"] = 2 ** random.randint(4, 10)
            cols = form["group"] * size_up_to(9)
        form |= random_weights_and_stride(cols)
        shape = size_up_to(30000 // cols), cols
        check_norm(compute, shape, dtype, op, residual, quant, random.randint(1, 3), **form)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_backward_on_random_shapes(compute, dtype):
    random.seed(f"backward {dtype}")
    for op, residual in itertools.product(NORMS, [False, True]):
        for cols in [random.choice([1, 3, 16, 32, 1001]), *map(size_up_to, [70, 500, 20000])]:
            shape, form = (size_up_to(60000 // cols), cols), random_weights_and_stride(cols)
            check_backward(compute, shape, dtype, op, residual, random.randint(1, 3), **form)


def test_newer_forms_on_rows_that_are_split_or_very_many(compute):
    half = torch.bfloat16
    for group in [16, 1024]:
        form = {"quant_dtype": "fp8", "group": group, "weight_offset": 1}
        check_norm(compute, (1, 67 * 1024), half, "layernorm", True, "group", 3, **form)
    check_norm(compute, (3, 40_001), half, "rmsnorm", False, "static", 2, row_stride=40_002)
    for cols in [128, 129]:
        check_norm(compute, (1027, cols), half, "rmsnorm", False, "none", 2, row_stride=3 * cols)
    for shape in [(1, 270_001), (3, 40_001), (70_000, 8)]:
        check_backward(compute, shape, half, "layernorm", False, 2, weight_dtype="float32")


@pytest.mark.parametrize("op", NORMS)
def test_a_backward_repeats_bit_for_bit(compute, op):
    inputs, first = check_backward(compute, (3000, 40), torch.float32, op, False, threads=3)
    for _ in range(10):
        again = compute(f"{op}_backward", inputs, threads=3)
        assert all(torch.equal(again[name], first[name]) for name in first)


def test_a_backward_over_no_rows_gives_zero_sums(compute):
    rows, each = torch.zeros(1, 0, 37), torch.zeros(0)
    inputs = {"x": rows, "grad_y": rows, "weight": torch.ones(37), "mean": each, "rstd": each}
    out = compute("layernorm_backward", inputs)
    assert out["grad_weight"].tolist() == out["grad_bias"].tolist() == [0] * 37


@pytest.mark.parametrize("code", CODES)
def test_codes_are_rounded_as_pytorch_rounds_them(compute, code):
    # Every bfloat16 holds all the ties of both codes. Their float32 neighbours are the near-ties.
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    values = torch.cat([bits, bits + 1, bits - 1]).view(torch.float32)
    inputs = {"x": torch.ones(1, 1, len(values)), "weight": values, "scale": torch.ones(1)}
    actual = compute("rmsnorm", inputs, eps=0, quant="static", quant_dtype=code)["y"].flatten()
    is_nan = values.isnan()
    if code == "fp8":
        expected = values.clamp(-448, 448).to(actual.dtype)
        assert torch.equal(actual.float().isnan(), is_nan)
    else:
        expected = values.clamp(-127, 127).round().to(actual.dtype)
    assert torch.equal(actual.view(torch.uint8)[~is_nan], expected.view(torch.uint8)[~is_nan])


def test_a_group_of_zeros_or_with_a_nan_spoils_no_other(compute):
    weight = torch.tensor([0.0] * 16 + [math.nan, *[1] * 15] + [-448, *[1] * 15])
    inputs = {"x": torch.ones(1, 1, 48), "weight": weight}
    out = compute("rmsnorm", inputs, eps=0, quant="group", group=16, quant_dtype="fp8")
    zeros, nans, rest = out["y"].float().view(3, 16)
    assert (zeros == 0).all() and nans[0].isnan() and torch.equal(rest, weight[32:])
    assert out["y_scale"].flatten()[::2].tolist() == [0, 1]


def test_any_float32_nan_stays_nan_in_bfloat16(compute):
    nan = torch.full((40,), 0x7FFFFFFF, dtype=torch.int32).view(torch.float32)
    x = torch.ones(1, 1, 40, dtype=torch.bfloat16)
    assert compute("rmsnorm", {"x": x, "weight": nan}, weight_dtype="float32")["y"].isnan().all()
    out = compute("rmsnorm_backward", {"x": x, "grad_y": x, "weight": x[0, 0], "rstd": nan[:1]})
    assert out["grad_x"].isnan().all() and out["grad_weight"].isnan().all()


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("reduce", ["hidden", "seq"])
def test_softmaxes_on_random_shapes(compute, dtype, reduce):
    random.seed(f"{dtype}{reduce}")
    for dropout in [False, True] * 8:
        seq = size_up_to(3000)
        hidden = size_up_to(min(9000, 100000 // seq))
        shape = size_up_to(min(5, 100000 // (seq * hidden))), seq, hidden
        check_softmax(compute, shape, dtype, reduce, dropout, threads=random.randint(1, 3))


@pytest.mark.parametrize("shape", [(1, 1_000_003), (3, 40_001), (70_000, 8)], ids=str)
def test_very_wide_and_very_many_rows(compute, shape):
    check_norm(compute, shape, torch.float32, "layernorm", False, "none", threads=2)
    check_norm(compute, shape, torch.bfloat16, "rmsnorm", True, "smooth", threads=2)
    check_softmax(compute, (1, *shape), torch.float32, "hidden", dropout=True, threads=2)
    check_softmax(compute, (1, *shape), torch.float32, "seq", dropout=False, threads=2)


def test_outputs_larger_than_the_cache_with_unaligned_rows(compute):
    check_norm(compute, (1100, 1001), torch.float32, "layernorm", True, "dynamic", threads=2)
    check_norm(compute, (2200, 1001), torch.float16, "rmsnorm", True, "none", threads=2)
    check_norm(compute, (130, 16411), torch.bfloat16, "layernorm", True, "none", threads=2)
    check_norm(compute, (9, 250_001), torch.float32, "rmsnorm", False, "none", threads=3)
    form = {"quant_dtype": "fp8", "group": 16, "row_stride": 1009}
    check_norm(compute, (1100, 1008), torch.float32, "rmsnorm", True, "group", threads=2, **form)
    check_backward(compute, (2100, 1024), torch.bfloat16, "rmsnorm", True, threads=2)
    for shape, reduce in [((1, 9000, 101), "hidden"), ((1, 300, 3001), "hidden")]:
        check_softmax(compute, shape, torch.float32, reduce, dropout=True, threads=2)
    for shape in [(90, 12, 1001), (1, 1000, 1001)]:
        check_softmax(compute, shape, torch.float32, "seq", dropout=True, threads=2)


def norm(compute, op, values, dtype=torch.float32, *, bias=0.0, more=None, **params):
    x = torch.tensor([[values]], dtype=dtype)
    inputs = {"x": x, "weight": torch.ones(len(values), dtype=dtype), **(more or {})}
    if op == "layernorm":
        inputs["bias"] = torch.full([len(values)], bias, dtype=dtype)
    return {name: it.flatten().tolist() for name, it in compute(op, inputs, **params).items()}


@pytest.mark.parametrize("repeats", [1, 5, 2051])
def test_hard_values_of_the_norms(compute, repeats):
    n = 2 * repeats
    assert norm(compute, "rmsnorm", [300] * n, torch.float16)["y"] == [1] * n
    assert norm(compute, "rmsnorm", [3e37] * n, torch.bfloat16)["y"] == [1] * n
    assert norm(compute, "rmsnorm", [1e-30] * n, torch.bfloat16, eps=0)["y"] == [1] * n
    assert norm(compute, "rmsnorm", [0.001] * n)["y"] == pytest.approx([0.70711] * n, abs=1e-5)
    far = norm(compute, "layernorm", [10000, 10002] * repeats)
    assert far["y"] == pytest.approx([-1, 1] * repeats, abs=1e-5)
    for constant in [0.1, 12345.678, 1e30]:
        assert norm(compute, "layernorm", [constant] * n, bias=0.5, eps=1e-12)["y"] == [0.5] * n

    zeros = norm(compute, "rmsnorm", [0] * n, quant="dynamic")
    assert zeros == {"y": [0] * n, "y_scale": [0]}
    weight = {"weight": torch.tensor([0.5, 1.5, 2.6, -2.6, 127] * repeats)}
    codes = norm(compute, "rmsnorm", [1] * 5 * repeats, more=weight, eps=0, quant="dynamic")
    assert codes == {"y": [0, 2, 3, -3, 127] * repeats, "y_scale": [1]}
    residual = {"residual": torch.full((n,), 0.005859375, dtype=torch.bfloat16)}
    summed = norm(compute, "rmsnorm", [1] * n, torch.bfloat16, more=residual)
    assert summed["residual_out"] == [1.0078125] * n


def test_every_16_bit_value_survives_the_conversions(compute):
    for dtype in [torch.float16, torch.bfloat16]:
        x = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 256, 256)
        residual = x.flatten()[torch.randperm(2**16)].view(x.shape)
        inputs = {"x": x, "residual": residual, "weight": torch.ones(256, dtype=dtype)}
        actual = compute("rmsnorm", inputs)["residual_out"]
        torch.testing.assert_close(actual, x + residual, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("masked", [0, 5000])
def test_hard_values_of_softmax(compute, dtype, masked):
    rows = [[-INF, 0, -INF, 0], [-INF] * 4, [60000, 60000, 0, -60000], [0, math.nan, 0, 0]]
    x = torch.tensor([[[-INF] * masked + row for row in [*rows, [INF, 0, 0, 0]]]], dtype=dtype)
    expected = x.float().softmax(-1).to(dtype)
    assert expected[0, 0, masked:].tolist() == [0, 0.5, 0, 0.5]
    across = compute("softmax", {"x": x})["y"]
    down = compute("softmax", {"x": x.transpose(1, 2)}, reduce="seq")["y"].transpose(1, 2)
    for actual in [across, down]:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("reduce", ["hidden", "seq"])
def test_dropout_masks_are_independent(compute, reduce):
    inputs = {"x": torch.zeros(2, 150, 333), "mask": torch.zeros(2, 150, 333)}
    first, second, reseeded = (
        compute("softmax_dropout", inputs, drop=0.5, reduce=reduce, seed=seed)["keep"].flatten()
        for seed in [0, 0, 1 << 40]
    )
    signs = torch.cat([first, second, reseeded]).double() * 2 - 1
    # The correlation at every lag at once: between neighbours, rows, calls and seeds.
    correlation = torch.fft.irfft(torch.fft.rfft(signs).abs().square())[1:] / len(signs)
    assert correlation.abs().max() < 7 / math.sqrt(len(signs))
    assert compute("softmax_dropout", inputs, drop=0, reduce=reduce)["keep"].all()
