"""The Ascend C kernels through the real harness: on the host model, and on any NPU."""

import math
import random

import pytest
import torch

import xbench
from tests.support.command import by_backend, compare
from tests.support.kernels import reference_for
from xbench.errors import Unsupported
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet

INF, NAN = math.inf, math.nan
DTYPES = ["float16", "bfloat16", "float32"]
QUANTS = ["none", "dynamic", "smooth"]
BOTH = [False, True]
# More rows than cores, so that tiles hold several; and rows on both sides of the unified buffer.
SHAPES = [(3, 1), (83, 3), (2, 41, 10), (121, 65), (3, 1001), (2, 4099), (2, 17001)]


@pytest.fixture(params=["cpu", pytest.param("npu", marks=pytest.mark.npu)], ids=["model", "npu"])
def home(request):
    """Where a caller keeps its tensors."""
    if request.param == "cpu":
        request.getfixturevalue("on_model")
    return request.param


@pytest.fixture
def sweep(home):
    def sweep(op, count, shapes, dtypes, **params):
        report = xbench.compare(op, ["ascendc"], shapes, dtypes, iters=1, threads=1, **params)
        faults = [(str(row.case), row.reason) for row in report.results if row.status != "ok"]
        assert faults == []
        assert len(report.results) == count
        for row in report.results:
            assert (row.timing is None) == (home == "cpu" or row.case.elements == 0)

    return sweep


@pytest.fixture
def run(home):
    def run(op, x, **rest):
        ones = torch.ones(x.shape[-1], dtype=x.dtype)
        usual = {"rmsnorm": {"weight": ones}, "layernorm": {"weight": ones, "bias": ones * 0}}
        given = {"x": x, **usual.get(op, {}), **rest}
        given = {k: v.to(home) if torch.is_tensor(v) else v for k, v in given.items()}
        return {name: it.cpu() for name, it in xbench.run(op, "ascendc", **given).items()}

    return run


def test_every_form_of_rmsnorm(sweep):
    sweep("rmsnorm", 126, SHAPES, DTYPES, residual=BOTH, quant=QUANTS, rstd=True)


def test_every_form_of_layernorm(sweep):
    sweep("layernorm", 126, SHAPES, DTYPES, residual=BOTH, quant=QUANTS)


def test_softmax_over_either_axis(sweep):
    shapes = [*SHAPES, (3, 600, 131), (50, 2, 300)]
    sweep("softmax", 54, shapes, DTYPES, axis=[-1, -2])


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "softmax"])
def test_extreme_and_random_shapes(sweep, op):
    draw = random.Random(op)
    widths = [round(2 ** draw.uniform(0, 14)) for _ in range(8)]
    drawn = {(draw.randint(1, 40_000 // width), width) for width in widths}
    shapes = [(1, 1_000_003), (70_000, 8), (0, 4096), (81, 2048), *sorted(drawn)]
    sweep(op, len(shapes), shapes, "float16")


def test_squares_that_overflow_the_dtype(run):
    assert (run("rmsnorm", torch.full((2, 1001), 300.0).half())["y"] == 1).all()


def test_a_mean_far_from_zero(run):
    y = run("layernorm", torch.tensor([10000.0, 10002.0]).repeat(2, 2050))["y"]
    torch.testing.assert_close(y, torch.tensor([-1.0, 1.0]).repeat(2, 2050), rtol=0, atol=1e-5)


@pytest.mark.parametrize("width", [3, 1001, 17001])
def test_no_variance(run, width):
    x = torch.tensor([[0.1], [-3.3], [12345.678]]).repeat(1, width)
    assert (run("layernorm", x, bias=torch.full((width,), 0.5), eps=1e-12)["y"] == 0.5).all()


def test_eps_decides_the_answer(run):
    y = run("rmsnorm", torch.full((2, 10), 0.001), eps=1e-6)["y"]
    torch.testing.assert_close(y, torch.full((2, 10), 0.70711), rtol=0, atol=1e-5)


def test_a_transposed_input(run):
    x = torch.arange(70.0).view(10, 7).t()
    assert torch.equal(run("rmsnorm", x)["y"], run("rmsnorm", x.contiguous())["y"])


@pytest.mark.parametrize("axis", [-1, 0])
def test_masked_and_large_logits(run, axis):
    x = torch.tensor([[-INF, 0, -INF, 0], [-INF] * 4, [60000, 60000, 0, 0]]).half()
    expected = torch.tensor([[0, 0.5, 0, 0.5], [NAN] * 4, [0.5, 0.5, 0, 0]]).half()
    y = run("softmax", x.movedim(-1, axis), axis=axis)["y"].movedim(axis, -1)
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)


def test_a_wide_row_whose_first_pieces_are_all_masked(run):
    x = torch.full((1, 40000), -INF)
    x[0, -2:] = 7
    assert torch.equal(run("softmax", x)["y"], (x == 7) / 2)


def test_quantising_rounds_once_to_even(run):
    # Rounded to half first, 100.51 would be a tie, and so become 100.
    v = torch.tensor([0.5, 1.5, 2.6, -2.6, 100.51, 127])
    outputs = run("layernorm", torch.zeros(1, 6), bias=v, quant="dynamic")
    assert outputs["y"].tolist() == [[0, 2, 3, -3, 101, 127]]
    assert outputs["y_scale"].tolist() == [1]


def test_quantising_a_row_of_zeros(run):
    outputs = run("rmsnorm", torch.zeros(2, 70).half(), quant="dynamic")
    assert not outputs["y"].any()
    assert outputs["y_scale"].isfinite().all()


def test_the_residual_sum_is_rounded(run):
    x = torch.ones(1, 3).bfloat16()
    assert (run("rmsnorm", x, residual=x * 0.005859375)["residual_out"] == 1.0078125).all()


def test_an_emulated_row_is_checked_and_has_no_time(on_model):
    flags = ["rmsnorm", "--backends", "ascendc", "--shape", "3x65"]
    report = compare(*flags)
    row = by_backend(report)["ascendc"]
    assert row["status"] == "ok"
    assert [row[key] for key in ("timing", "gb_per_s", "ceiling_share", "speedup")] == [None] * 4
    assert any("emulator" in warning for warning in row["warnings"])
    assert report["devices"][row["device"]]["vendor"] == "ascend"


def test_compare_takes_arch_and_run_mode(toolkit, model_demo):
    flags = ["compare", "softmax", "--backends", "ascendc", "--shape", "3x65"]
    done = toolkit.xbench(*flags, "--run-mode", "sim", "--arch", "Ascend910B4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "(simulated)" in done.stdout


def test_an_op_that_it_lacks_is_unsupported(on_model):
    with pytest.raises(Unsupported, match="It has no softmax_dropout"):
        xbench.run("softmax_dropout", "ascendc", x=torch.ones(2, 8), mask=torch.ones(2, 8))


@pytest.mark.parametrize(
    ("op", "params"), [("rmsnorm", {"quant": "dynamic"}), ("layernorm", {}), ("softmax", {})]
)
def test_nan_infinity_and_the_largest_values(run, op, params):
    for dtype in DTYPES:
        case = reference_for(op, (17, 65), dtype, params).op_case
        inputs = InputSet(case, 0, hard=True).tensors(torch.device("cpu"))
        assert Reference(case, inputs).check(run(op, **inputs, **params))["y"].worst_share <= 1
