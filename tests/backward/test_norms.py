"""The norms' backward passes: their operands, their exact values and their bounds."""

import itertools

import pytest
import torch

import xbench
from tests.support import jobs
from tests.support.backward import reasons
from tests.support.gallery import backward as gallery
from tests.support.kernels import DTYPES, reference_for, results_of
from xbench.cases.suite import find_suites
from xbench.ops.bound import SUMS_IN_16_BITS

OPS = ["rmsnorm_backward", "layernorm_backward"]
QUICK = {"cache": "hot", "threads": 1, "device": "cpu"}


def test_operands_come_in_the_documented_order_and_only_those_read_are_counted():
    op_case = jobs.cpu_job("layernorm_backward", (3, 8), "float16", residual=True).op_case
    assert " ".join(op_case.inputs) == (
        "x weight bias residual grad_y grad_residual_out residual_out mean rstd"
    )
    assert list(op_case.outputs) == ["grad_x", "grad_weight", "grad_bias"]
    assert op_case.bytes_moved == 4 * 3 * 8 * 2 + 3 * 8 * 2 + 2 * 3 * 4


@pytest.mark.parametrize("op", OPS)
def test_float64_autograd_is_well_within_float32s_bound(op):
    params = {"residual": True, "weight_offset": 1, "eps": 1e-3, "row_stride": 400}
    # More rows than one block holds.
    reference = reference_for(op, (2, 300, 257), "float32", params)
    given = {name: each.double().requires_grad_() for name, each in reference.inputs.items()}
    h, gain = given["x"] + given["residual"], given["weight"] + 1
    if "bias" in given:
        y = torch.nn.functional.layer_norm(h, [257], gain, given["bias"], 1e-3)
    else:
        y = torch.nn.functional.rms_norm(h, [257], gain, 1e-3)
    torch.autograd.backward([y, h], [given["grad_y"], given["grad_residual_out"]])
    outputs = {name: given[name[5:]].grad.float() for name in reference.op_case.outputs}
    assert max(error.worst_share for error in reference.check(outputs).values()) < 0.5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "direct"), [(OPS[0], gallery.rms_direct), (OPS[1], gallery.layer_direct)]
)
def test_pytorch_and_a_direct_kernel_pass_on_hard_rows(op, direct, dtype):
    for shape, params in (
        ((13, 3), {"residual": True, "weight_offset": 1}),
        ((13, 257), {"eps": 1e-12}),
        ((1, 64), {"weight_dtype": "float32", "row_stride": 70}),
    ):
        found = reasons(["torch", "torch_eager", direct], op, shape, dtype, hard=True, **params)
        assert found == [None] * 3, (shape, params)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_normalised_row_may_be_rounded_on_hard_rows(dtype):
    for shape in ((13, 3), (13, 257), (40, 4096)):
        found = reasons([gallery.rounds_the_normalised_row], OPS[0], shape, dtype, hard=True)
        assert found == [None], shape


def test_a_nan_does_not_hide_the_weights_gradient_on_hard_rows():
    def wrong_on_zeros(x, weight, grad_y, rstd):
        grad_x, grad_weight = gallery.rms_with(x, weight, grad_y, rstd)
        return grad_x, grad_weight * (1 + ((x == 0).all(-1).any() & x.isfinite().all()))

    (reason,) = reasons([wrong_on_zeros], OPS[0], (40, 64), "float32", hard=True)
    assert reason.startswith("grad_weight")


def test_only_the_backend_that_declares_it_may_sum_in_16_bits():
    def mine(x, weight, bias, eps):
        return torch.nn.functional.layer_norm(x, [64], weight, bias, eps)

    rows = results_of(OPS[1], ["torch", mine], (512, 64), "bfloat16", iters=1, **QUICK)
    assert (rows["torch"].status, rows["torch"].check.habits) == ("ok", [SUMS_IN_16_BITS])
    assert "as PyTorch's own layer_norm keeps it on a CPU" in rows["mine"].reason


def test_a_sum_by_atomics_is_checked_after_every_sample(monkeypatch):
    from xbench.measure.kernel_session import KernelSession

    samples, taken, take = itertools.count(1), [0], KernelSession.samples

    def counted(session, count):
        taken[0] = next(samples)
        times = take(session, count)
        taken[0] = 0
        return times

    def loses_an_add(x, weight, grad_y, rstd):
        rows = torch.randperm(32)[taken[0] == 3 :]
        return gallery.rms_with(x, weight, grad_y, rstd, lambda t: gallery.running_sum(t[rows]))

    monkeypatch.setattr(KernelSession, "samples", counted)
    (row,) = results_of(OPS[0], [loses_an_add], (32, 96), **QUICK).values()
    assert row.reason.startswith("it is right on some calls only: grad_weight")


def test_run_makes_what_a_forward_saves():
    x, weight, grad_y = torch.randn(4, 32), torch.randn(32), torch.randn(4, 32)
    given = {"x": x, "weight": weight, "grad_y": grad_y}
    direct = xbench.run("rmsnorm", gallery.rms_direct, backward=True, **given)
    torch.testing.assert_close(direct, xbench.run("rmsnorm_backward", "torch", **given))


def test_the_suite_has_every_form_of_both_norms():
    (suite,) = find_suites("training-norms")
    assert len(suite.cases) == 40
    for op, (name, plain) in itertools.product(
        OPS, [("residual", False), ("weight_offset", 0), ("weight_dtype", "same")]
    ):
        assert {c.params[name] == plain for c in suite.cases if c.op == op} == {False, True}
