"""Ops from a reference, through the Python functions. cli/test_any_op.py has the commands."""

import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import xbench
from tests.support.command import ROOT
from tests.support.references import REFERENCES
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op

QUICK = {"warmup": 0, "iters": 1, "cache": "hot", "threads": 1, "device": "cpu"}


def make_x(rows=16, cols=64, dtype=torch.float32):
    return {"x": torch.randn(rows, cols, dtype=dtype)}


def make_scaled(rows=16, cols=64, eps=0.5, dtype=torch.float32):
    return {"x": torch.randn(rows, cols, dtype=dtype), "w": torch.randn(cols, dtype=dtype)}


def scaled(x, w, eps):
    return x * w + eps


def row_of(op, backend, **options):
    (row,) = xbench.compare(op, [backend], **QUICK, **options).results
    return row


def into(a, b, eps, out):
    out.copy_(a * b + eps)


TAKES_THE_ARGUMENTS = {
    "by name, in another order": lambda eps, w, x: x * w + eps,
    "in order": lambda a, b, c: a * b + c,
    "without the scalar": lambda a, b: a * b + 0.5,
    "a scalar of another name": lambda x, w, epsilon=9.0: x * w + epsilon,
    "a tuning constant": lambda x, w, BLOCK=8.0: x * w + BLOCK / 16,
    "a default of another type": lambda x, w, warps=4: x * w + warps / 8,
    "a size": lambda a, b, eps, COLS: a * b + eps * COLS / 64,
    "args": lambda *args: scaled(*args),
    "kwargs": lambda **kwargs: scaled(**kwargs),
    "both": lambda x, *args, **kwargs: scaled(x, *args, **kwargs),
    "a named buffer": lambda x, w, eps, y: y.copy_(x * w + eps),
    "a buffer in order": into,
}


@pytest.mark.parametrize("how", TAKES_THE_ARGUMENTS)
def test_a_function_gets_the_references_arguments(how):
    row = row_of(xbench.op(scaled, make_scaled), TAKES_THE_ARGUMENTS[how])
    assert (row.status, row.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda w, a: a * w, "names w, but in order that is where x goes"),
        (lambda x: x, r"does not take\. It should take \(x, w, eps\)"),
        (lambda x, w, eps, out, more: x, "needs 'more', but scaled offers only x, w, eps, rows"),
    ],
)
def test_a_function_that_does_not_fit_is_not_guessed_at(function, reason):
    row = row_of(xbench.op(scaled, make_scaled), function)
    assert row.status == "unsupported" and re.search(reason, row.reason), row.reason


def test_pytorchs_own_functions_and_modules_are_references_and_backends():
    op = xbench.op(F.gelu, make_x)
    report = xbench.compare(op, ["torch", torch.nn.GELU(), torch.relu], **QUICK)
    assert [row.status for row in report.results] == ["ok", "ok", "wrong"]
    assert report.results[0].case.op == "gelu"
    assert [row["error_over_torch"] for row in report.rows()] == [1.0, 1.0, None]
    assert "error: as a multiple" in repr(report)


@pytest.mark.parametrize(
    "name",
    [
        *("adam", "cache_update", "transposed_view", "on_views", "fp8_product", "fp8_codes"),
        *("hash", "threshold", "scalar_tensor", "sum", "fft", "top_k", "experts", "in_float64"),
    ],
)
def test_operands_of_every_kind_are_checked_and_timed(name):
    report = xbench.compare(REFERENCES[name][0], ["torch"], **QUICK | {"cache": "cold", "iters": 2})
    (row,) = report.results
    assert (row.status, row.reason) == ("ok", None) and row.timing.median_us > 0


def test_a_kernel_gets_the_strides_that_make_inputs_gave():
    seen = set()

    def spy(a, b):
        seen.add((a.stride(), b.stride()))
        return a * b

    assert row_of(REFERENCES["on_views"][0], spy).status == "ok"
    assert seen == {((0, 1), (1, 24))}


def test_only_an_input_that_the_reference_changes_may_be_changed():
    def clears_new(cache, new, slots):
        cache[slots] = new
        new.zero_()

    op = REFERENCES["cache_update"][0]
    assert row_of(op, lambda cache, new, slots: cache.index_copy_(0, slots, new)).status == "ok"
    assert "changed its input new" in row_of(op, clears_new).reason
    assert row_of(op, lambda cache, new, slots: None).status == "wrong"


def test_a_changed_input_that_is_not_returned_is_named():
    row = row_of(xbench.op(lambda x: x.mul_(2).sum(0), make_x), "torch")
    assert row.status == "ok" and "changes its input x" in " ".join(row.warnings)


def test_a_kernel_may_refuse_inputs_that_the_reference_refuses():
    def make_inputs():
        half = torch.randn(3, 3)
        return half @ half.T + torch.diag(torch.tensor([1.0, 30.0, 900.0]))

    assert (
        row_of(xbench.op(lambda a: torch.linalg.cholesky(a), make_inputs), "torch").status == "ok"
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: x @ x, "the reference fails: RuntimeError .*test_any_op.py, line"),
        (lambda x: F.dropout(x), "is random"),
        (lambda x: x * random.random(), "is random"),
        (lambda x: x * np.random.rand(), "is random"),
        (lambda x: None, "returns no tensor"),
        (lambda x: x.sum().item(), "returns no tensor"),
        (lambda x: (x, 3), "returns y1 with the type int"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "cannot be traced"),
        (lambda x, bias: x, "takes bias, but make_inputs returns only x"),
        (lambda x: x.to_sparse(), "torch.sparse_coo"),
    ],
)
def test_a_bad_reference_is_the_ops_error_and_no_backends(reference, message):
    with pytest.raises(ValueError, match=f"mine: .*({message})"):
        xbench.compare(xbench.op(reference, make_x, name="mine"), [torch.exp], **QUICK)


@pytest.mark.parametrize(
    ("make_inputs", "message"),
    [
        (lambda n: torch.ones(n), "give make_inputs's n a default"),
        (lambda n=4: torch.ones(-n), "make_inputs fails with n=4"),
        (lambda: {"x": 3}, "returns no tensor"),
        (lambda: {"x": np.ones(3)}, "returns x with the type ndarray"),
    ],
)
def test_a_bad_make_inputs(make_inputs, message):
    with pytest.raises(ValueError, match=message):
        xbench.compare(xbench.op(lambda x: x, make_inputs), ["torch"], **QUICK)


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        (lambda x: x.softmax(-1).sum(-1), "constant within its bound"),
        (lambda x: F.layer_norm(x, (64,)).mean(-1), "zero within its bound"),
        (lambda x: x.abs() >= 0, "is constant"),
    ],
)
def test_an_output_that_cannot_tell_says_so(reference, why):
    row = row_of(xbench.op(reference, make_x), "torch")
    assert row.status == "ok" and re.search(f"cannot tell right.*{why}", " ".join(row.warnings))


@pytest.mark.parametrize("value", [0, 1])
def test_compare_warns_of_a_constant_input_and_check_moves_it(value):
    def make_inputs():
        return {"x": torch.randn(4, 64), "weight": torch.full((64,), float(value))}

    def reference(x, weight):
        return x + weight

    op = xbench.op(reference, make_inputs)
    # A timed row may also warn of noise, or of other work on the CPUs.
    warnings = row_of(op, "torch").warnings
    assert sum("all ones or all zeros" in text for text in warnings) == 1
    assert not any("cannot tell right" in text for text in warnings)
    report = xbench.check(op, [reference, lambda x, weight: x + value], dtype="float32")
    assert [(row.status, row.warnings) for row in report.results] == [("ok", []), ("wrong", [])]


@pytest.mark.parametrize("order", [("values", "scores"), ("scores", "values")])
def test_check_gives_hard_values_to_an_input_wherever_it_comes(order):
    def reference(values, scores):
        return (scores.softmax(-1) * values).sum(-1)

    def from_a_maximum_of(start):
        def kernel(values, scores):
            weights = (scores - start(scores)).exp()
            return (weights * values).sum(-1) / weights.sum(-1)

        return kernel

    references = {
        "values": reference,
        "scores": lambda scores, values: reference(values, scores),
    }
    op = xbench.op(references[order[0]], lambda: {name: torch.randn(8, 16) for name in order})
    right = from_a_maximum_of(lambda scores: scores.amax(-1, True))
    assert xbench.check(op, [right], dtype="float32")
    report = xbench.check(op, [from_a_maximum_of(lambda scores: 0)], dtype="float32")
    assert not report and re.match(r"with scores \d+ times as large", report.results[0].reason)


@pytest.mark.parametrize("temperature", [1, 0.7])
def test_either_of_two_tied_tokens_may_be_masked(temperature):
    def top_p(x, stable=False, p=0.9):
        x = x / temperature if temperature != 1 else x
        values, order = x.sort(dim=-1, descending=True, stable=stable)
        shares = values.float().softmax(-1)
        dropped = shares.cumsum(-1) - shares > p
        return x.masked_fill(dropped.scatter(-1, order, dropped), -torch.inf)

    # So few values that most rows have a tie at their last token.
    op = xbench.op(lambda x: top_p(x), lambda: {"x": (torch.randn(16, 64) * 4).round() / 4})
    kernels = {
        "first": lambda x: top_p(x, stable=True),
        "last": lambda x: top_p(x.flip(-1), stable=True).flip(-1),
        "fewer": lambda x: top_p(x, p=0.85),
        "more": lambda x: top_p(x, p=0.95),
        "other_values": lambda x: top_p(x).where(
            top_p(x).isfinite(), top_p(x.flip(-1)).flip(-1) * 2
        ),
    }
    rows = xbench.compare(op, kernels, dtype="float32", **QUICK).results
    assert [row.status for row in rows] == ["ok", "ok", "wrong", "wrong", "wrong"]


def test_a_wrong_row_says_when_its_output_was_matched_by_order():
    op = xbench.op(lambda x, w: x * w, lambda: {"x": torch.randn(4, 8), "w": torch.randn(4, 8)})
    row = row_of(op, lambda out, a, b: torch.mul(a, b, out=out))
    assert row.status == "wrong" and "matched in order (out=x, a=w, b=y)" in row.reason
    assert "matched in order" not in row_of(op, lambda a, b: a + b).reason


def test_a_widened_bound_is_named_and_still_catches_a_wrong_scale():
    op, reference = REFERENCES["conv_transpose"][0], REFERENCES["conv_transpose"][0].reference
    backends = [
        "torch",
        lambda x, w: reference(x.float(), w.float()).bfloat16(),
        lambda x, w: reference(x, w) * 1.05,
    ]
    own, better, off = xbench.compare(op, backends, dtype="bf16", **QUICK).results
    assert (own.status, better.status, off.status) == ("ok", "ok", "wrong")
    assert better.check.outputs["y"].widened is None and better.check.outputs["y"].over_torch <= 1
    # Only some of PyTorch's CPU kernels add in 16 bits.
    assert (own.check.outputs["y"].widened is not None) == ("widened" in " ".join(own.warnings))


def test_precision_is_suggested_and_then_allowed():
    def tf32(a, b):
        a, b = ((each.view(torch.int32) & -8192).view(torch.float32) for each in (a, b))
        return a @ b

    case = {"size": "m=32,n=48,k=64", "dtype": "fp32"}
    assert "give --precision tf32" in row_of("matmul", tf32, **case).reason
    report = xbench.compare("matmul", [tf32], precision="tf32", **case, **QUICK)
    assert report.results[0].status == "ok" and "--precision" in repr(report)
    assert torch.get_float32_matmul_precision() == "highest" and torch.backends.cudnn.allow_tf32


def test_the_callers_own_precision_is_put_back():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        assert row_of(xbench.op(torch.exp, make_x), "torch").status == "ok"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


def signature(op, **params):
    op = find_op(op) if isinstance(op, str) else op
    return op.for_case(op.case((), "float32", params)).signature


def test_flops_and_bytes_are_counted():
    matmul = signature("matmul", m=3, n=5, k=7)
    assert (matmul.flops, matmul.bytes_moved) == (2 * 3 * 5 * 7, 4 * (21 + 35 + 15))
    sizes = {"batch": 1, "heads": 2, "kv_heads": 1, "seq": 4, "head_dim": 8}
    assert signature("attention", **sizes, causal=False).flops == 4 * 2 * 16 * 8
    assert signature("attention", **sizes).flops == 4 * 2 * 10 * 8
    assert signature(REFERENCES["conv2d"][0]).flops == 2 * (2 * 6 * 12 * 12) * (4 * 3 * 3)
    assert signature("rope").flops is None
    assert signature(REFERENCES["gather"][0]).bytes_moved == 24 * 5 * (4 + 8 + 4)
    stated = signature(xbench.op(torch.exp, make_x, flops=lambda rows: 10 * rows, bytes_moved=7))
    assert (stated.flops, stated.bytes_moved) == (160, 7)


def test_the_roofline_is_the_limit_that_binds():
    report = xbench.compare("matmul", [torch.mm], m=[1, 256], n=256, k=256, dtype="fp32", **QUICK)
    (device,) = report.devices.values()
    assert list(device.peak_tflop_per_s) == ["float32"]
    for row in report.results:
        compute_us = row.flops / device.peak_tflop_per_s["float32"] / 1e6
        assert row.tflop_per_s == pytest.approx(row.flops / row.timing.median_us / 1e6)
        assert row.roofline_share >= 0.999 * compute_us / row.timing.median_us
        assert row.ceiling_share == pytest.approx(row.timing.copy_us / row.timing.median_us)
        if row.roofline_limit == "compute":
            assert row.roofline_share == pytest.approx(compute_us / row.timing.median_us)
    assert "TFLOP/s, share of the roofline" in repr(report)


def test_inputs_follow_the_seed_and_leave_the_callers_generators_alone():
    def make_inputs():
        return torch.randn(4, device="cuda") + random.random() + float(np.random.rand())

    op = xbench.op(torch.exp, make_inputs)
    before, op_case = torch.get_rng_state(), op.for_case(op.case((), "float32", {}))
    drawn = [
        InputSet(op_case, *key).tensors("cpu")["x0"] for key in ((0, 0), (0, 0), (0, 1), (1, 0))
    ]
    assert [torch.equal(each, drawn[0]) for each in drawn] == [True, True, False, False]
    assert torch.equal(torch.get_rng_state(), before)


def test_a_make_inputs_that_seeds_itself_still_gets_a_second_set():
    def make_inputs():
        return torch.randn(64, generator=torch.Generator().manual_seed(1))

    first = make_inputs().exp()
    assert row_of(xbench.op(torch.exp, make_inputs), lambda x: first.clone()).status == "wrong"


def test_run_finds_the_sizes_from_the_tensors():
    a, b = torch.randn(3, 5), torch.randn(5, 7)
    assert torch.equal(xbench.run("matmul", "torch", a=a, b=b)["y"], a @ b)
    with pytest.raises(ValueError, match=r"has shape \[3, 5\]"):
        xbench.run("matmul", "torch", a=a, b=torch.randn(6, 7))


def test_a_built_in_op_is_back_after_a_file_of_its_name():
    options = {"m": 2, "n": 2, "k": 2, "dtype": "fp32"}
    assert "linear" not in row_of(ROOT / "examples/matmul.py", torch.mm, **options).case.params
    assert "linear" in row_of("matmul", torch.mm, **options).case.params


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda x, up: F.silu(x) * up, "ok"),
        (lambda x, up: x * torch.sigmoid(x) * up, "ok"),
        (lambda x, up: F.gelu(x) * up, "wrong"),
        (lambda x, up: F.silu(x) * up * 1.01, "wrong"),
    ],
)
def test_a_plugin_with_the_default_bound_gets_the_replays(function, status):
    row = row_of(str(ROOT / "examples/swiglu.py"), function, shape=(64, 4096), dtype="float16")
    assert row.status == status, row.reason


def test_a_conjugate_is_not_lost():
    def make_inputs():
        return [torch.randn(64, dtype=torch.complex64) for _ in range(2)]

    op = xbench.op(lambda a, b: a * b.conj(), make_inputs)
    kernels = ["torch", lambda a, b: (a.conj() * b).conj(), lambda a, b: a * b]
    rows = xbench.compare(op, kernels, warmup=0, iters=1, device="cpu").results
    assert [row.status for row in rows] == ["ok", "ok", "wrong"]
