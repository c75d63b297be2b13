"""Every subtly wrong kernel is caught, with a reason that names its cause. No correct one is."""

import re

import pytest
import torch

import xbench
from tests.support.gallery import backward, norms, serving_norms, side_effects, softmaxes  # noqa: F401
from tests.support.gallery.entry import KERNELS

WRONG = [name for name, kernel in KERNELS.items() if kernel.cause]
CORRECT = [name for name, kernel in KERNELS.items() if not kernel.cause]


def rows_of(name):
    kernel = KERNELS[name]
    quick = {"warmup": 0, "iters": 1, "cache": "hot", "threads": 1, "device": "cpu"}
    return xbench.compare(kernel.op, [kernel.function], **kernel.case, **quick).results


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_caught_and_explained(name):
    (row,) = rows_of(name)
    assert (row.status, row.timing, row.speedup) == ("wrong", None, None), row.reason
    assert re.search(KERNELS[name].cause, row.reason), row.reason


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_passes_in_every_dtype(name):
    assert {(row.status, row.reason) for row in rows_of(name)} == {("ok", None)}


def layernorm_by_running_sums(x, weight, bias, eps):
    def mean(values):
        return torch.from_numpy(values.numpy().cumsum(-1, dtype="float32")[:, -1:]) / x.shape[-1]

    centred = x.float() - mean(x.float())
    return (centred * (mean(centred**2) + eps).rsqrt() * weight + bias).to(x.dtype)


@pytest.mark.parametrize(
    ("op", "kernel"), [("rmsnorm", norms.running_sum), ("layernorm", layernorm_by_running_sums)]
)
def test_a_running_sum_is_right_on_rows_of_equal_values(op, kernel):
    shapes = [(13, 4096), (13, 16385)]
    report = xbench.check(op, [kernel], shape=shapes, dtype=["float16", "float32"], device="cpu")
    assert {(row.status, row.reason) for row in report.results} == {("ok", None)}
