"""A bound that is widened for PyTorch's own error is no wider than that error needs."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import xbench
from xbench.errors import Wrong
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet, ReferenceCache


def make_inputs(dtype=torch.bfloat16):
    return {"x": torch.randn(8, 8, 6, 6, dtype=dtype), "w": torch.randn(8, 8, 5, 5, dtype=dtype)}


def adds_in_16_bits(x, w, step):
    """A transposed convolution as PyTorch's col2im adds it: one tap at a time, into the output."""
    y = 0
    for row, column in itertools.product(range(5), repeat=2):
        tap = torch.zeros_like(w, dtype=torch.float32)
        tap[..., row, column] = w[..., row, column]
        y = y + F.conv_transpose2d(x.float(), tap, stride=step, dilation=step).to(x.dtype)
    return y


# With a step of 3, eight elements in nine are exact zeros.
@pytest.mark.parametrize("step", [1, 3])
def test_a_sum_in_16_bits_does_not_excuse_a_scale_that_is_1_percent_off(step):
    def reference(x, w):
        # PyTorch adds in 16 bits on only some CPUs. The traced runs get a subclass of Tensor.
        if type(x) is torch.Tensor:
            return adds_in_16_bits(x, w, step)
        return F.conv_transpose2d(x, w, stride=step, dilation=step)

    op = xbench.op(reference, make_inputs)
    op_case = op.for_case(op.case((), "bfloat16", {}))
    inputs = InputSet(op_case, 0).tensors(torch.device("cpu"))
    check = Reference(op_case, inputs, cache=ReferenceCache(1 << 30)).check
    own = reference(**inputs)
    sound = F.conv_transpose2d(inputs["x"].float(), inputs["w"].float(), stride=step, dilation=step)

    assert check({"y": sound.bfloat16()})["y"].widened is None
    assert 1 < check({"y": own})["y"].widened < 20
    assert not op_case.warnings
    with pytest.raises(Wrong):
        check({"y": (sound * 1.01).bfloat16()})
