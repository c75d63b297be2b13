"""Backward passes on a real GPU: graphs of autograd, cold saved tensors, and PyTorch's kernels."""

import pytest
import torch
import torch.nn.functional as F

import xbench
from tests.support.backward import MODEL
from tests.support.command import ROOT, compare
from tests.support.gallery import backward as gallery
from tests.support.kernels import DTYPES, reference_for, results_of
from xbench.backends.registry import named_backends
from xbench.ops.bits import digest

pytestmark = pytest.mark.gpu
RMS, SHAPE = "rmsnorm_backward", (2048, 4096)


def outcomes(rows):
    return {(row.status, row.reason, row.timing and row.timing.method) for row in rows}


def test_inputs_are_the_same_bytes_as_on_the_cpu():
    case = "layernorm_backward", (300, 1001), "bfloat16", {"residual": True}
    assert digest(reference_for(*case).inputs) == digest(reference_for(*case, "cuda").inputs)


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_pytorch_passes_on_hard_rows(op):
    shapes, direct = (
        [(13, 1001), (13, 4096), (1031, 96)],
        {"rmsnorm": gallery.rms_direct, "layernorm": gallery.layer_direct},
    )
    backends = ["torch", "torch_eager", direct[op]]
    report = xbench.check(
        op, backends, shapes, DTYPES, backward=True, residual=[False, True], layouts="dense"
    )
    assert outcomes(report.results) == {("ok", None, None)}
    assert not any(row.check.habits for row in report.results)


def test_every_kind_of_kernel_is_timed_by_graph_replay():
    kernels = ["torch", "torch_eager", gallery.rms_direct, gallery.Module, gallery.OverwritesAll]
    for shape, cache in (((4, 4096), "cold"), (SHAPE, "cold"), (SHAPE, "hot")):
        rows = results_of(RMS, kernels, shape, "bfloat16", cache=cache)
        assert outcomes(rows.values()) == {("ok", None, "graph")}


def test_torch_compile_donates_its_buffers_and_a_users_process_captures_too():
    flags = ("--backward", "--shape", "16384x8192", "--dtype", "bf16", "--iters", 6)
    backends = f"torch_compile,{ROOT}/examples/backward.py:RmsNorm"
    rows = compare("rmsnorm", *flags, "--backends", backends)["results"]
    flags = ("--backward", "--shape", "2048x4096", "--residual", "--iters", 6)
    rows += compare("layernorm", *flags, "--backends", "torch_compile")["results"]
    assert [(row["status"], row["timing"]["method"]) for row in rows] == [("ok", "graph")] * 3


def test_the_forward_is_outside_the_timer_even_if_it_cannot_be_captured():
    """The forwards spin for 5 ms or more, which is hundreds of times what the backward takes."""

    def slow(x, weight, eps):
        torch.cuda._sleep(10_000_000)
        return F.rms_norm(x, [4096], weight, eps)

    def slow_and_synchronising(x, weight, eps):
        y = slow(x, weight, eps)
        torch.cuda.current_stream().synchronize()
        return y

    rows = results_of(RMS, [slow, slow_and_synchronising], SHAPE, "bfloat16")
    assert outcomes([rows["slow"]]) == {("ok", None, "graph")}
    assert outcomes([rows["slow_and_synchronising"]]) == {("ok", None, "gate")}
    assert max(row.timing.median_us for row in rows.values()) < 3000


def test_atomics_pass_and_wrong_kernels_do_not():
    def by_atomics(x, weight, grad_y, rstd):
        def add(terms):
            first = torch.zeros(len(terms), dtype=torch.long, device=x.device)
            return terms.new_zeros(1, terms.size(1)).index_add_(0, first, terms)[0]

        return gallery.rms_with(x, weight, grad_y, rstd, add)

    kernels = [by_atomics, gallery.no_last_row, gallery.rstd_detached]
    rows = results_of(RMS, kernels, (4096, 512)).values()
    assert [row.status for row in rows] == ["ok", "wrong", "wrong"], outcomes(rows)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_other_ops_and_a_model(tmp_path, dtype):
    (tmp_path / "net.py").write_text(MODEL)
    for op, sizes in (
        ("softmax", {"shape": (256, 1000)}),
        ("matmul", {"m": 256, "n": 512, "k": 384}),
        ("attention", {"seq": 128}),
        ("cross_entropy", {"tokens": 64}),
        (str(tmp_path / "net.py"), {}),
    ):
        # As a Backend object it runs in this process, which saves starting one for each.
        own = named_backends()["torch"]
        report = xbench.compare(op, [own], dtype=dtype, backward=True, warmup=0, iters=6, **sizes)
        assert outcomes(report.results) == {("ok", None, "graph")}, op
