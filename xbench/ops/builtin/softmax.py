"""y = exp(x)/Σ exp(x) along one axis."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from pydantic import Field

from xbench.dtypes import FACTS
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error, sum_error
from xbench.ops.interface import Function, Operand, Parameters
from xbench.ops.rowwise.op import Op, Rows, reduced_axis
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor


class SoftmaxParameters(Parameters):
    axis: int = Field(-1, description="The axis to reduce.")


def softmax_steps(x: Tensor, axis: int) -> Tensor:
    wide = x.float()
    powers = (wide - wide.detach().amax(axis, keepdim=True)).exp()
    return (powers / powers.sum(axis, keepdim=True)).to(x.dtype)


def expect_softmax(logits: Tensor, size: Tensor, case: Case) -> Expected:
    """`size` is that of the float32 terms which each logit was summed from."""
    import torch

    probs = logits.softmax(-1)
    # An error in an exponent is a relative error in its power. Kernels that scale by log2(e) do so
    # before or after subtracting the maximum, so both sizes count.
    below = logits.amax(-1, keepdim=True) - logits
    # Equal logits have equal errors, which cancel. At the dtype's largest, any result would pass.
    equal = ((below == 0) | below.isinf()).all(-1, keepdim=True)
    size = torch.where(equal, size.clamp_max(2 * FACTS["float16"].largest), size)
    own = (probs * (size + 2 * below)).nan_to_num_(0.0, 0.0, 0.0) * EPS32
    # A running float32 sum drops a term that is under half an ulp of the sum.
    dropped = probs.masked_fill(probs > EPS32 / 2, 0.0)
    whole_row = (own + dropped).sum(-1, keepdim=True) + sum_error(logits.shape[-1])
    slack = own + probs * whole_row
    if reduced_axis(case) == len(case.shape) - 1:
        return Expected(probs, slack=slack)
    # Along an outer axis, PyTorch's CPU kernel stores the exponentials in y, which rounds them.
    powers = below.neg_().exp_()
    shift = rounding_error(powers, case.dtype) / powers.sum(-1, keepdim=True)
    rounding = probs * half_ulp(case.dtype) + FACTS[case.dtype].smallest_step
    return Expected(probs, rounding, slack, (shift,))


class Softmax(Op):
    name = "softmax"
    Parameters = SoftmaxParameters

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": Operand(case.shape, case.dtype, fill="logits")}

    def reference(self, case: Case, rows: Rows) -> dict[str, Expected]:
        x = rows.inputs["x"]
        y = expect_softmax(x, x.abs(), case)
        # Beside a +inf, whose own result is NaN, the others are NaN or their limit of 0.
        beside = x.amax(-1, keepdim=True).isposinf() & ~x.isposinf()
        return {
            "y": dataclasses.replace(y, value=y.value.masked_fill(beside, 0), may_be_nan=beside)
        }

    def steps(self, case: Case) -> Function:
        axis = int(case.params["axis"])
        return lambda x: softmax_steps(x, axis)

    def fused(self, case: Case) -> Function:
        axis = int(case.params["axis"])
        return lambda x: x.softmax(axis)

    def for_autograd(self, case: Case) -> Function:
        """A kernel may differentiate the peak too. That gradient is 0 but for float32's errors."""
        axis = int(case.params["axis"])
        if case.dtype != "float32":
            return self.fused(case)

        def through_the_peak(x: Tensor) -> Tensor:
            # With the other sign, or on a row of equal values it would cancel the sum's error.
            peak = x.amax(axis, keepdim=True)
            return (x - (peak.detach() + (peak.detach() - peak))).softmax(axis)

        return through_the_peak


OP = Softmax()
