"""pytest examples/test_norm.py --xbench-output run.json"""

import pytest
import torch


def my_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


@pytest.mark.parametrize("hidden", [256, 1000])
def test_my_norm(xbenchmark, hidden):
    xbenchmark.check("rmsnorm", [my_norm], shape=(8, hidden), dtype="bfloat16")


def test_it_is_timed_beside_pytorch(xbenchmark):
    report = xbenchmark.compare("rmsnorm", ["torch", my_norm], shape=(8, 256), iters=6)
    assert [row["backend"] for row in report.rows()] == ["torch", "my_norm"]
